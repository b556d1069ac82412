"""Bayesian models in PyMC that work out how many hidden components the data hold.

``__init__.pyi`` lists the public names. They load on first use, so that ``nobias --help`` does not
wait for PyMC.
"""

import lazy_loader

from nobias_ppl.files.cache_folders import redirect_caches_if_needed

__version__ = "0.2.0"
FORMAT_VERSION = 2

redirect_caches_if_needed()
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
