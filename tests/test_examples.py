"""The model gallery, the notebooks and the API reference, at small size."""

import runpy
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import nobias_ppl as nb

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setenv("NOBIAS_QUICK", "1")


@pytest.mark.parametrize("path", sorted(ROOT.glob("models/*.py")), ids=lambda path: path.stem)
def test_gallery_model_finds_its_truth(path):
    names = runpy.run_path(str(path), run_name="__main__")
    idata = names["idata"]
    if idata.attrs["kind"] == "tracks":
        assert nb.summarize(idata)["D"].tolist() == pytest.approx(names["truth"].D, rel=0.4)
    else:
        assert nb.unmixing_summary(idata)["n_factors"] == names["truth"].scores.shape[1]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs(path):
    notebook = NotebookClient(
        nbformat.read(path, 4), resources={"metadata": {"path": path.parent}}
    ).execute()
    assert any(cell.get("outputs") for cell in notebook.cells)


def test_the_api_reference_lists_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in nb.__all__ if getattr(nb, name) and f"`{name}" not in page] == []
