"""``nobias batch`` as a user runs it, on one small experiment that each test copies."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nobias_ppl.cli.main import main
from nobias_ppl.files.result_folder import load_result, load_summary
from nobias_ppl.tracks.conditions import batch
from nobias_ppl.tracks.conditions.effects import joint_effects

RELEASED = sorted((Path(__file__).parents[1] / "fixtures").glob("released_*/batch"))
SHARES = (0.8, 0.75, 0.2, 0.25)
BATCH = (
    "batch sheet.csv --out out --unit um --frame-interval 0.04 --exposure 0.04 --chains 1 "
    "--draws 40 --max-states 3 --motion brownian --no-classify --no-report"
)


def nobias(line):
    return main(line.split())


def simulate(number, share):
    design = f"--D 0.02 2 --occupancy {share} {1 - share} --tracks 120 --seed {number}"
    assert nobias(f"simulate tracks {design} --out cell{number}.csv --overwrite") == 0


def write_sheet(count=4):
    rows = [f"cell{i}.csv,{'=<b>wt' if x > 0.5 else 'mutant'},{i}" for i, x in enumerate(SHARES)]
    Path("sheet.csv").write_text("\n".join(["file,condition,dose (µM)", *rows[:count]]))


def fitted():
    paths = Path("out/cells").glob("*/posterior.nc")
    return {path.parent.name[:5]: path.stat().st_mtime_ns for path in paths}


def refitted(before):
    return {name for name, time in fitted().items() if before.get(name) != time}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The first run meets an empty file, and the second finishes the batch."""
    folder = tmp_path_factory.mktemp("batch")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_sheet()
        Path("cell3.csv").write_text("")
        for number in (0, 1, 2):
            simulate(number, SHARES[number])
        status = nobias(BATCH)
        first, before = load_summary("out"), fitted()
        simulate(3, SHARES[3])
        assert nobias(f"{BATCH} --resume") == 0
        return folder, status, first, refitted(before)


@pytest.fixture(autouse=True)
def in_a_copy(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished[0], tmp_path / "copy"))


def test_a_bad_file_is_listed_and_resuming_fits_only_that_cell(finished):
    _, status, first, again = finished
    [failure] = first["failed"]
    assert (status, again) == (2, {"cell3"}) and "cell3.csv: the file is empty" in failure["error"]
    summary = load_summary("out")
    assert (len(summary["cells"]), summary["failed"], summary["seed"]) == (4, [], first["seed"])
    assert pd.read_csv("out/conditions.csv")["condition"][0] == "'=<b>wt"


def test_adding_a_cell_gives_what_a_fresh_run_does():
    """With only one cell's fit gone, that and the search must come out as they did."""
    resumed, before = load_summary("out"), fitted()
    shutil.rmtree(Path("out", resumed["cells"][0]["folder"]))
    for name in resumed["output_files"]:
        Path("out", name).unlink()
    assert nobias(f"{BATCH} --resume --seed {resumed['seed']}") == 0
    fresh = load_summary("out")
    assert refitted(before) == {"cell0"}
    assert all(fresh[name] == resumed[name] for name in ("search", "joint", "cells"))


def test_the_joint_model_finds_the_change():
    joint = load_summary("out")["joint"]
    assert [state["D"]["mean"] for state in joint["states"]] == pytest.approx([0.02, 2], rel=0.2)
    assert joint["n_states_posterior"]["2"] > 0.99
    table = pd.read_csv("out/effects.csv")
    assert table["shift"].tolist() == [effect["shift"] for effect in joint["effects"]]
    bound, of_D = table.iloc[0], table[table["quantity"] == "D"]
    assert bound["quantity"] == "slow_share" and bound["shift"]
    assert bound["lower"] < -0.55 < bound["upper"] and not of_D["shift"].any()
    stored = load_result("out")[0]
    again = joint_effects(stored["joint"], stored["cell_estimates"])
    assert again["mean"].tolist() == pytest.approx(table["mean"].tolist(), rel=0.05)
    assert stored["cell_estimates"]["sheet_dose_µM"].data.tolist() == ["0", "1", "2", "3"]


def test_the_limit_is_moved_without_fitting_and_a_state_on_it_is_named(monkeypatch):
    monkeypatch.setattr("nobias_ppl.tracks.fit.fit_tracks", None)
    before = load_summary("out")
    free = before["joint"]["states"][1]["D"]["mean"]
    moved = batch.rewrite_batch("out", free)
    assert moved["joint"]["conditions"][1]["slow_share"]["mean"] > 0.4
    assert any(text.startswith("State 1 straddles") for text in moved["warnings"])
    cell = moved["cells"][2]
    own = load_summary(Path("out", cell["folder"]))["slow_share"]
    assert cell["slow_share"] == pytest.approx(own)
    assert nobias(f"{BATCH} --resume --slow-below {free}") == 0
    for name in ("search", "other_columns"):
        assert load_summary("out")[name] == before[name]


def test_a_state_that_one_condition_has_is_found_and_its_cells_are_fitted_again(capsys):
    sheet = ["file,condition", "cell0.csv,=<b>wt", "cell1.csv,=<b>wt"]
    for number in (4, 5):
        design = f"--D 0.02 0.25 2 --tracks 300 --seed {number}"
        assert nobias(f"simulate tracks {design} --out cell{number}.csv") == 0
        sheet.append(f"cell{number}.csv,treated")
    Path("sheet.csv").write_text("\n".join(sheet))
    before = fitted()
    assert nobias(f"{BATCH} --resume --overwrite") == 0 and len(refitted(before)) == 4
    joint = load_summary("out")["joint"]
    assert [len(state["found_in"]) for state in joint["states"]] == [2, 1, 2]
    shares = [row["states"][1]["occupancy"] for row in joint["conditions"]]
    assert shares[0]["mean"] < 0.05 and shares[1]["lower"] < 1 / 3 < shares[1]["upper"]
    of_state = (e for e in joint["effects"] if (e["quantity"], e["state"]) == ("occupancy", 1))
    assert [effect["shift"] for effect in of_state] == [True]
    assert "is found only in treated" in capsys.readouterr().out


@pytest.mark.slow
def test_the_papers_model_gets_its_verdict_from_the_joint_model():
    line = BATCH.replace("--max-states 3", "--model paper --tune 30 --max-states 4 --overwrite")
    assert nobias(line) == 0
    joint = load_summary("out")["joint"]
    effects = {effect["quantity"]: effect for effect in joint["effects"]}
    assert not joint["states"] and effects["slow_share"]["shift"]
    assert effects["mobile_D"]["lower"] < 1 < effects["mobile_D"]["upper"]


@pytest.mark.parametrize("stored", RELEASED, ids=lambda path: path.parent.name)
def test_the_limit_of_a_released_batch_can_be_moved(stored):
    shutil.copytree(stored, "old")
    before, moved = load_summary("old"), batch.rewrite_batch("old", 0.1)
    for old, new in zip(before["cells"], moved["cells"], strict=True):
        assert new["slow_share"]["mean"] == pytest.approx(old["slow_share"]["mean"], abs=0.01)
    assert moved["joint"]["effects"][0]["quantity"] == "slow_share"


def test_a_finished_batch_is_left_alone_and_no_cell_is_dropped_unasked():
    before = Path("out/summary.json").stat().st_mtime_ns
    assert nobias(f"{BATCH} --resume") == 0
    write_sheet(3)
    assert nobias(f"{BATCH} --resume") == 2
    assert Path("out/summary.json").stat().st_mtime_ns == before


def test_the_report_links_to_its_cells_and_says_what_is_unsettled():
    assert nobias("report out") == 0
    page, summary = Path("out/report.html").read_text(), load_summary("out")
    assert "&lt;b&gt;wt" in page and "<b>wt" not in page
    for cell in summary["cells"]:
        assert f'href="./{cell["folder"]}/summary.json"' in page
    assert "fell short in all 4 cells" in page
    assert f"unsettled: {summary['diagnostics']['unsettled'][0]}" in page
    for name in ("effects", "bound_fraction", "spectrum", "jump_lengths", "maps", "conditions"):
        assert Path(f"out/figures/{name}.pdf").read_bytes().startswith(b"%PDF")
        assert len(pd.read_csv(f"out/figures/{name}.csv")) > 4
    spectrum = pd.read_csv("out/figures/spectrum.csv")
    below = spectrum.loc[spectrum["D"] < 0.1, "mean of mutant"].sum()
    assert below / spectrum["mean of mutant"].sum() == pytest.approx(0.225, abs=0.08)


def test_a_batch_killed_after_a_corrected_cell_shows_no_old_comparison(monkeypatch, capsys):
    def kill(*_):
        raise KeyboardInterrupt

    simulate(1, 0.4)
    with monkeypatch.context() as patch:
        patch.setattr(batch, "summarize_batch", kill)
        assert nobias(f"{BATCH} --resume --overwrite") == 130
    assert nobias("report out") == 2 and "did not finish" in capsys.readouterr().err
    before = fitted()
    assert nobias(f"{BATCH} --resume --overwrite") == 0 and not refitted(before)
    assert load_summary("out")["cells"][1]["slow_share"]["mean"] == pytest.approx(0.4, abs=0.12)


def test_damaged_results_are_made_again(capsys):
    [posterior], [table] = Path().glob("out/*/cell1*/*.nc"), Path().glob("out/*/cell2*/steps.csv")
    posterior.write_bytes(posterior.read_bytes()[:5000])
    table.unlink()
    Path("out/cells.csv").unlink()
    before, summary = fitted(), load_summary("out")
    assert nobias(f"{BATCH} --resume") == 0
    assert refitted(before) == {"cell1", "cell2"} and "is damaged" in capsys.readouterr().out
    assert load_summary("out")["cells"] == summary["cells"] and Path("out/cells.csv").exists()


def test_each_row_has_its_own_calibration_and_a_pixel_size_spares_micrometres():
    """The same tracks twice: in µm, and in pixels from a movie that is said to be twice as fast."""
    table = pd.read_csv("cell0.csv")
    table.rename(columns={"x": "x (µm)", "y": "y (µm)"}).to_csv("um.csv", index=False)
    table.assign(x=table["x"] / 0.16, y=table["y"] / 0.16).to_csv("px.csv", index=False)
    Path("sheet.csv").write_text(
        "file,condition,frame_interval,exposure\num.csv,a,,\npx.csv,b,0.02,0.02\n"
    )
    assert nobias(BATCH.replace("--unit um", "--pixel-size 0.16 --overwrite")) == 0
    summary = load_summary("out")
    assert summary["cells"][0]["mobile_D"]["mean"] == pytest.approx(2, rel=0.3)
    cells = load_result("out")[0]["cell_estimates"].to_dataset()
    change = np.diff(cells["estimate"], axis=0)[0]
    wanted = np.log(np.where(cells["quantity"].isin(["slow_share", "occupancy"]), 1, 2))
    # Each mean of 40 draws has a Monte Carlo error of about a fifth of its posterior's width.
    assert (np.abs(change - wanted) < cells["error"].max("cell")).all()
