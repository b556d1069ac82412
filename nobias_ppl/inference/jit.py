"""The ways in which the track kernels compile.

numba's cache watches only the file of the function that Python calls. After editing a function
that it uses from another file, delete ``kernels/__pycache__``.
"""

from numba import njit

kernel = njit(cache=True, error_model="numpy", nogil=True)
"""Called from Python."""
inner = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
"""Called from kernels only, so it may take and return lanes. A call from Python crashes."""
leaf = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
"""Like ``inner``, but it counts no references to arrays, so it may neither make nor return one."""
inline = njit(inline="always")
"""Called in a hot loop."""
