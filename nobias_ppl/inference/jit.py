"""The ways in which kernels compile.

numba's own cache watches only the file of the function that Python calls. Ours also watches every
module of the package that this file imports, directly or through others.
"""

import ast
import hashlib
import inspect
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from numba import njit

from nobias_ppl.inference.numba_internals import WITHOUT_REFERENCE_COUNTS, cache_under

_UNWRAPPED = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

inner = njit(**_UNWRAPPED)
"""Called from kernels only, so it may take and return lanes. A call from Python crashes."""
leaf = njit(**_UNWRAPPED, **WITHOUT_REFERENCE_COUNTS)
"""Like ``inner``, but it counts no references to arrays, so it may neither make nor return one."""
inline = njit(inline="always")
"""Called in a hot loop."""


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Called from Python, and cached. ``@kernel(fastmath=...)`` passes options to ``njit``."""
    if function is None:
        return partial(kernel, **options)
    dispatcher = njit(**{"error_model": "numpy", "nogil": True, **options})(function)
    cache_under(dispatcher, _source_key(Path(inspect.getfile(function)), function.__module__))
    return dispatcher


@cache
def _source_key(path: Path, module: str) -> str:
    package = path.parents[module.count(".") - 1]
    digests, waiting = {}, [path]
    while waiting:
        if (file := waiting.pop()) not in digests:
            digests[file], imported = _read(file, package)
            waiting += imported
    return hashlib.sha256(b"".join(sorted(digests.values()))).hexdigest()[:16]


@cache
def _read(path: Path, package: Path) -> tuple[bytes, list[Path]]:
    """A file's digest, and the files of ``package`` that it imports by their full names."""
    source, names = path.read_bytes(), []
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    ours = [name.split(".") for name in names if name.split(".")[0] == package.name]
    stems = [package.parent.joinpath(*parts) for parts in ours]
    files = [file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py")]
    return hashlib.sha256(source).digest(), [file for file in files if file.is_file()]
