"""``nobias residence``, from a simulated sheet to its folder."""

import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from nobias_ppl.cli.main import main
from nobias_ppl.files.result_folder import load_result, load_summary, plain
from nobias_ppl.tracks.residence.summary import residence_summary

RUN = ["--unit=um", "--seed=1", "--cores=1"]


def holds(value, truth, within=0.0):
    return value["lower"] <= truth <= value["upper"] or abs(value["mean"] / truth - 1) < within


@pytest.fixture
def sheet(tmp_path):
    path = tmp_path / "sheet.csv"
    options = ["--shares", "7", "3", "--cells=2", "--free=1", "--cell-sd=0", "--seed=1"]
    assert main(["simulate", "residence", *options, f"--out={path}"]) == 0
    return path


def test_the_command_finds_the_truth_and_writes_it_all(sheet, tmp_path, capsys):
    sheet.write_text(sheet.read_text().replace("WT", "=<b>$x$"))
    out = tmp_path / "out"
    command = ["residence", str(sheet), *RUN, "--control=H2B", "--max-classes=2", f"--out={out}"]
    assert main(command) == 0
    idata, summary = load_result(out)
    assert (summary["kind"], summary["converged"]) == ("residence", True)
    assert summary["diagnostics"]["unsettled"] == []
    found = summary["conditions"]["=<b>$x$"]
    for one, time, share in zip(found["classes"], (1.5, 20), (0.7, 0.3), strict=True):
        assert holds(one["residence_time"], time) and not one["is_lower_bound"]
        assert holds(one["share_of_events"], share)
        assert holds(one["share_of_bound"], time * share / 7.05)
    assert holds(found["mean_residence_time"], 7.05)
    assert holds(summary["bleaching_per_frame"], 0.02)
    assert plain(residence_summary(idata))["conditions"] == summary["conditions"]

    assert "=<b>$x$ has 2 kinds of stay" in capsys.readouterr().out
    assert "=&lt;b&gt;$x$ has 2 kinds of stay" in (out / "report.html").read_text("utf-8")
    assert pd.read_csv(out / "classes.csv")["condition"].tolist() == ["'=<b>$x$"] * 2
    assert "H2B" in set(pd.read_csv(out / "figures" / "survival.csv")["condition"])
    assert main(command) == 2
    assert main([*command, "--resume"]) == 0
    assert load_summary(out) == summary


def test_bad_input_is_refused_before_anything_is_written(sheet, tmp_path, capsys):
    command = ["residence", str(sheet), *RUN, f"--out={tmp_path / 'out'}"]
    assert main(command) == 2
    assert f"{sheet}: nothing measures the bleaching" in capsys.readouterr().err
    (tmp_path / "sheet_cells" / "cell02.csv").unlink()
    assert main([*command, "--control=H2B"]) == 2
    assert "cell02.csv" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
    assert main(["simulate", "residence", f"--out={sheet}"]) == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["control", "passers", "time_lapse"])
def test_an_independent_simulator(name, shared, tmp_path):
    folder = shared / "data" / "residence" / name
    truths = json.loads((folder / "truth.json").read_text())["conditions"]
    control = ["--control=H2B"] if "H2B" in truths else []
    assert main(["residence", str(folder / "sheet.csv"), *RUN, *control, f"--out={tmp_path}"]) == 0
    summary = load_summary(tmp_path)
    assert summary["converged"] and not summary["warnings"]
    for condition, found in summary["conditions"].items():
        for one, time in zip(found["classes"], truths[condition]["residence_time"], strict=True):
            assert holds(one["residence_time"], time, within=0.15)
    changed = [(e["quantity"], e["class"]) for e in summary["effects"] if e["shift"]]
    assert changed == [("residence_time", 1), ("mean_residence_time", None)] * (name == "control")


@pytest.mark.slow
def test_the_manual_runs_as_printed(tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs" / "residence.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    for line in re.search(r"```sh\n(.*?)```", page, re.S)[1].splitlines():
        assert main(shlex.split(line)[1:]) == 0
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], names)
    assert names["summary"]["conditions"]["WT"]["n_classes"] == 2
