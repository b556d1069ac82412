import gc
import os
from pathlib import Path

import pytest

# The workers already fill the cores, and BLAS threads that wait for one another cost up to tenfold.
os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# Half of the tests' time is compilation. The lighter code stays out of the usual caches.
CACHE = Path(__file__).parents[1] / ".ci" / "cache"
os.environ |= {"NUMBA_OPT": "1", "NUMBA_CACHE_DIR": str(CACHE / "numba")}
os.environ["PYTENSOR_FLAGS"] = f"base_compiledir='{CACHE / 'pytensor'}'"
gc.set_threshold(200_000)  # as the command does, or each compilation scans millions of objects


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party data, which is no part of the project."""
    folder = Path(os.environ.get("NOBIAS_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip("the shared data are absent: set NOBIAS_SHARED to their folder")
    return folder
