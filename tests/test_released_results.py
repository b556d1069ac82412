"""Results that released versions stored. Never regenerate the files in ``fixtures``."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import nobias_ppl as nb
from nobias_ppl.cli.main import main
from nobias_ppl.tracks.fit_folder import rewrite_fit
from nobias_ppl.tracks.states.summary import summary_dict
from tests.draft_figures import draft_figures  # noqa: F401

FIXTURES = Path(__file__).parent / "fixtures"
RESULTS = {
    str(path.parent.relative_to(FIXTURES)): json.loads(path.read_bytes())["kind"]
    for path in sorted(FIXTURES.rglob("summary.json"))
    if "shared_fits" not in path.parts  # A batch's notes to itself.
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
    table = nb.summarize(idata).reset_index()
    stored = pd.read_csv(FIXTURES / name / "states.csv")
    newer = table.filter(regex="^(apparent_D|slow_part)").columns.difference(stored.columns)
    missing = assert_table(table.drop(columns=newer), FIXTURES / name / "states.csv")
    added_by_the_command = ("occupancy_corrected", "diffusion_type", "p_", "alpha")
    assert all(column.startswith(added_by_the_command) for column in missing)
    assert not assert_table(nb.step_table(idata), FIXTURES / name / "steps.csv")
    again = summary_dict(idata)
    for key in ("n_states", "n_states_posterior", "transition_matrix", "rates", "exposure"):
        assert again[key] == summary[key]


@pytest.mark.parametrize("name", [name for name in of_kind("unmix") if "released" in name])
def test_an_unmixing_gives_its_tables(name):
    folder = FIXTURES / name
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


@pytest.mark.usefixtures("draft_figures")
@pytest.mark.parametrize("name", [name for name in RESULTS if not re.search("cells.c[234]", name)])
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


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("model", ["camera", "paper"])
def test_the_limit_moves_and_the_draws_stay(version, model, tmp_path):
    source = FIXTURES / f"released_v{version}" / model
    folder, (idata, before) = shutil.copytree(source, tmp_path / "fit"), nb.load_result(source)
    D = idata["states"].get("apparent_D", idata["states"]["D"]).data
    rewrite_fit(folder, 10 * D.max())
    assert nb.load_result(folder)[1]["slow_share"]["mean"] == pytest.approx(1)

    limit = float(np.sqrt(np.median(D[..., -2]) * np.median(D[..., -1])))
    rewrite_fit(folder, limit)
    again, after = nb.load_result(folder)
    shares = [s.get("occupancy_corrected", s["occupancy"])["mean"] for s in before["states"]]
    share = (limit > D).mean(axis=(0, 1)) @ shares
    assert after["slow_share"]["mean"] == pytest.approx(share, abs=0.01)
    assert after["settings"]["slow_below"] == after["request"]["slow_below"] == limit
    assert set(before["states"][0]) <= set(after["states"][0])
    assert after["output_files"] == before["output_files"]
    assert (folder / "steps.csv").read_bytes() == (source / "steps.csv").read_bytes()
    xr.testing.assert_identical(again["components"].to_dataset(), idata["components"].to_dataset())
    assert_table(nb.summarize(again).reset_index(), folder / "states.csv")


@pytest.mark.usefixtures("draft_figures")
def test_the_command_moves_the_limit_or_says_why_not(tmp_path, capsys):
    folder = shutil.copytree(FIXTURES / "released_v2" / "camera", tmp_path / "fit")
    stored = (folder / "summary.json").read_bytes()
    assert main(["report", str(folder), "--slow-below", "0"]) == 2
    assert main(["report", str(FIXTURES / "released_v2" / "unmix"), "--slow-below", "1"]) == 2
    assert "has no bound fraction" in capsys.readouterr().err
    assert (folder / "summary.json").read_bytes() == stored
    assert main(["report", str(folder), "--slow-below", "0.0625"]) == 0
    assert "straddles the limit of 0.0625 µm²/s" in (folder / "report.html").read_text("utf-8")
