"""The model gallery, the notebooks and the README, at small size."""

import math
import re
import runpy
import subprocess
import sys
from pathlib import Path

import cloudpickle
import nbformat
import pytest
from nbclient import NotebookClient

import nobias_ppl as nb
from nobias_ppl.cli.main import main
from nobias_ppl.inference import sampling
from nobias_ppl.inference.workers import Workers

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.examples


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setenv("NOBIAS_QUICK", "1")


@pytest.fixture(scope="module")
def spawned():
    """One spawned process for the whole gallery, since each would take seconds to import PyMC."""
    with Workers(lambda job, report: cloudpickle.loads(job[0])(job[1], report), 2, "spawn") as pool:

        class InThatProcess(Workers):
            def map(self, tasks, report):
                packed = cloudpickle.dumps(self._work)
                return [pool.map([(packed, task)], report)[0] for task in tasks]

        yield InThatProcess


def test_the_readme_example_runs_under_spawn_as_it_is(tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1]
    tracks = tmp_path / re.search(r'read_tracks\("(.*?)"', example)[1]
    main(["simulate", "tracks", "--tracks=100", "--D", "0.05", "2", "--seed=1", f"--out={tracks}"])
    start = "import multiprocessing; multiprocessing.set_start_method('spawn'); print('once')\n"
    (tmp_path / "script.py").write_text(start + example, "utf-8")
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("once") == 1
    assert len(done.stdout.splitlines()) > 3  # and the table of states


@pytest.mark.parametrize("path", sorted(ROOT.glob("models/*.py")), ids=lambda path: path.stem)
def test_gallery_model_finds_its_truth_under_spawn(path, spawned, monkeypatch):
    monkeypatch.setattr(sampling, "Workers", spawned)
    names = runpy.run_path(str(path), run_name="__main__")
    idata = names["idata"]
    if path.stem == "dose_response":
        slope = idata["posterior"]["slope"].sel(parameter="leaving_rate_0")
        assert abs(slope.mean() - names["TRUE_SLOPE"]) < 3 * slope.std()
        assert slope.std() < 0.25  # The prior's is 0.7, and would hold the truth too.
    elif path.stem == "own_msd":
        [D], [radius] = names["truth"].D, names["truth"].radius
        assert float(idata["posterior"]["D_micro"].mean()) == pytest.approx(D, rel=0.4)
        lag = float(idata["states"]["apparent_lag"].mean())
        msd = radius**2 / 2 * (1 - math.exp(-4 * D * lag / radius**2))
        assert nb.summarize(idata)["D"].item() == pytest.approx(msd / (2 * lag), rel=0.2)
    elif idata.attrs["kind"] == "tracks":
        assert nb.summarize(idata)["D"].tolist() == pytest.approx(names["truth"].D, rel=0.4)
    elif idata.attrs["kind"] == "residence":
        slope = float(idata["posterior"]["slope"].mean())
        assert slope == pytest.approx(names["TRUE_SLOPE"], abs=0.25)
    else:
        assert nb.unmixing_summary(idata)["n_factors"] == names["truth"].scores.shape[1]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs(path):
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for cell in code:
        cell.outputs = []
    NotebookClient(notebook, resources={"metadata": {"path": path.parent}}).execute()
    assert any(output.get("data") for cell in code for output in cell.outputs)
