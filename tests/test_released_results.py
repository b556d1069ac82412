"""Results that released versions stored. Never regenerate the files in ``fixtures``."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

import nobias_ppl as nb
from nobias_ppl.tracks.states.summary import summary_dict

FIXTURES = Path(__file__).parent / "fixtures"
RESULTS = {
    str(path.parent.relative_to(FIXTURES)): json.loads(path.read_bytes())["kind"]
    for path in sorted(FIXTURES.rglob("summary.json"))
}


def of_kind(*kinds):
    return [name for name, kind in RESULTS.items() if kind in kinds]


def assert_table(found, path):
    stored = pd.read_csv(path, dtype=dict.fromkeys(("file", "track"), str))
    found = found.set_axis(found.columns.astype(str), axis=1)
    pd.testing.assert_frame_equal(
        found, stored[found.columns], check_dtype=False, rtol=1e-4, atol=1e-6
    )
    return set(stored) - set(found)


@pytest.mark.parametrize("name", of_kind("tracks", "unmix", "batch"))
def test_every_stored_array_opens(name):
    idata, summary = nb.load_result(FIXTURES / name)
    assert summary == json.loads((FIXTURES / name / "summary.json").read_bytes())
    for node in xr.load_datatree(FIXTURES / name / "posterior.nc").subtree:
        xr.testing.assert_identical(idata[node.path].to_dataset(), node.to_dataset())


@pytest.mark.parametrize("name", of_kind("tracks"))
def test_fits_give_their_tables(name):
    idata, summary = nb.load_result(FIXTURES / name)
    missing = assert_table(nb.summarize(idata).reset_index(), FIXTURES / name / "states.csv")
    added_by_the_command = ("occupancy_corrected", "diffusion_type", "p_", "alpha")
    assert all(column.startswith(added_by_the_command) for column in missing)
    assert not assert_table(nb.step_table(idata), FIXTURES / name / "steps.csv")
    again = summary_dict(idata)
    for key in ("n_states", "n_states_posterior", "transition_matrix", "rates", "exposure"):
        assert again[key] == summary[key]


def test_an_unmixing_gives_its_tables():
    folder = FIXTURES / "released_v1" / "unmix"
    idata, _ = nb.load_result(folder)
    scores = nb.score_tables(idata)
    tables = {
        "scores": scores["mean"].reset_index(),
        "scores_lower": scores["lower"].reset_index(),
        "scores_upper": scores["upper"].reset_index(),
        "signatures": nb.signature_table(idata).reset_index(),
        "markers": nb.marker_table(idata),
    }
    for name, table in tables.items():
        assert not assert_table(table, folder / f"{name}.csv")


@pytest.mark.parametrize("name", of_kind("unmix"))
def test_an_unmixing_gives_its_summary(name):
    idata, summary = nb.load_result(FIXTURES / name)
    assert nb.unmixing_summary(idata)["largest_scores"] == pytest.approx(summary["largest_scores"])


@pytest.mark.parametrize("name", RESULTS)
def test_the_report_is_rebuilt_and_no_result_changes(name, tmp_path):
    folder = shutil.copytree(FIXTURES / name, tmp_path / "result")
    assert "<table" in nb.rebuild_report(folder).read_text("utf-8")
    for path in (FIXTURES / name).glob("*.*"):
        if path.name != "summary.json":
            assert (folder / path.name).read_bytes() == path.read_bytes()
    before, after = (
        json.loads((f / "summary.json").read_bytes()) for f in (FIXTURES / name, folder)
    )
    assert after == before | {"output_files": after["output_files"]}
