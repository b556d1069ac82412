"""Bayesian models in PyMC that work out how many hidden components the data hold.

``__init__.pyi`` lists the public names. They load on first use, so that ``nobias --help`` does not
wait for PyMC.
"""

from typing import Any

import lazy_loader

__version__ = "0.3.0"
FORMAT_VERSION = 3

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name in __all__:
        from nobias_ppl.files.cache_folders import redirect_caches_if_needed

        redirect_caches_if_needed()  # before the name's module imports PyTensor
    return _load(name)
