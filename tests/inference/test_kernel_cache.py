"""A kernel's cache follows the source of everything that it calls, and nothing else."""

import importlib
import os
import subprocess
import sys

import numba
import pytest

from nobias_ppl.inference import jit
from tests.files.test_result_folder import files_limited_to

FILES = {
    "__init__.py": "",
    "unrelated.py": "",
    "constants.py": "FACTOR = 2",
    "maths.py": (
        "from nobias_ppl.inference.jit import inner\nfrom toy.constants import FACTOR\n"
        "@inner\ndef scale(x): return FACTOR * x"
    ),
    "outer.py": (
        "from nobias_ppl.inference.jit import kernel\nfrom toy import maths\n"
        "@kernel\ndef run(x): return maths.scale(x)"
    ),
}


@pytest.fixture
def toy(tmp_path, monkeypatch):
    (tmp_path / "toy").mkdir()
    for name, source in FILES.items():
        (tmp_path / "toy" / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return tmp_path / "toy"


def run_afresh():
    """The kernel's answer as a new process would find it, and whether it came from the cache."""
    for name in [name for name in sys.modules if name.split(".")[0] == "toy"]:
        del sys.modules[name]
    jit._read.cache_clear()
    jit._source_key.cache_clear()
    run = importlib.import_module("toy.outer").run
    return run(10), bool(run.stats.cache_hits)


def test_only_a_change_to_imported_source_compiles_again(toy):
    assert run_afresh() == (20, False)
    (toy / "unrelated.py").write_text("CHANGED = True")
    assert run_afresh() == (20, True)
    (toy / "constants.py").write_text("FACTOR = 3")
    assert run_afresh() == (30, False)
    assert run_afresh() == (30, True)
    assert len(list(toy.glob("__pycache__/*.nbi"))) == 1


def test_a_full_disk_costs_only_the_cache(toy):
    with files_limited_to(0):
        assert run_afresh() == (20, False)
    assert run_afresh() == (20, False)


def test_a_home_that_takes_no_files_does_not_stop_compiling_or_plotting(tmp_path):
    (tmp_path / "file").touch()  # no folder can be made under it, even by root
    hidden = ("XDG_", "PYTENSOR", "MPL", "NUMBA")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(hidden)}
    environment |= {"HOME": str(tmp_path / "file" / "home"), "TMPDIR": str(tmp_path)}
    script = (
        "import os, nobias_ppl\n"
        "assert not any(name.startswith('nobias') for name in os.listdir(os.environ['TMPDIR']))\n"
        "nobias_ppl.InputError\n"
        "import matplotlib, pytensor, pytensor.tensor as pt\n"
        "matplotlib.get_cachedir()\n"
        "x = pt.dscalar(); print(pytensor.function([x], 2 * x)(21))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("42.0\n", "")
    [folder] = tmp_path.glob("nobias-cache-*")
    assert folder.stat().st_mode & 0o777 == 0o700
