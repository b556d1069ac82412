import gc
import os
from pathlib import Path

import pytest

# The workers already fill the cores, and BLAS threads that wait for one another cost up to tenfold.
os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
gc.set_threshold(200_000)  # as the command does, or each compilation scans millions of objects


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party data, which is no part of the project."""
    folder = Path(os.environ.get("NOBIAS_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip("the shared data are absent: set NOBIAS_SHARED to their folder")
    return folder
