"""Every use of numba's private parts. tests/inference/test_internals.py fails if they change."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core import cgutils
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.np.arrayobj import populate_array

__all__ = ["WITHOUT_REFERENCE_COUNTS", "cache_under", "cgutils", "populate_array"]

WITHOUT_REFERENCE_COUNTS = {"_nrt": False}


class _KeyedCache(FunctionCache):
    """numba's cache, with a key in the name of each file. A failed read or write costs only time.

    Under another key not even the index is opened, since it may name classes that are gone.
    """

    def __init__(self, function: Callable[..., Any], key: str) -> None:
        super().__init__(function)
        base, self._key = self._impl.filename_base, key
        self._any_version = f"{base.rpartition('-')[0]}-*.nb[ci]"
        self._cache_file = IndexDataCacheFile(self.cache_path, f"{base}.{key}", key)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            for path in Path(self.cache_path).glob(self._any_version):
                if self._key not in path.name:
                    path.unlink(missing_ok=True)
            super().save_overload(signature, compiled)


def cache_under(dispatcher: Any, key: str) -> None:
    """Keep a function's machine code on disk for as long as ``key`` stays the same."""
    with suppress(RuntimeError):  # numba found no folder that it may write to
        dispatcher._cache = _KeyedCache(dispatcher.py_func, key)
