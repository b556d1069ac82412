"""The commands for tracks, as a user runs them."""

import json
import subprocess
import sys
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest

from nobias_ppl.cli.main import COMMANDS, main
from nobias_ppl.files.result_folder import load_summary

SLAB = "--frame-interval 0.01 --exposure 0.001 --focal-depth 0.7"
QUICK = "--unit um --chains 1 --draws 60 --tune 60 --no-classify"


def nobias(line):
    return main(line.split())


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from nobias_ppl.cli.main import COMMANDS, build_parser\n"
        "print(sum('usage' in build_parser(name).format_help() for name in COMMANDS))\n"
        "assert 'numpy' not in sys.modules"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script])) == len(COMMANDS)


@pytest.mark.parametrize(
    ("options", "mend"),
    [
        ("--unit um", "--frame-interval"),
        ("--frame-interval 0.01", "--unit"),
        ("--unit um --frame-interval 0.01 --focal-depth 0", "--focal-depth"),
        ("--unit um --frame-interval 0.01 --out tracks.csv/out", "writable"),
    ],
)
def test_bad_input_is_one_message_and_status_2(capsys, options, mend):
    nobias("simulate tracks --tracks 5")
    assert nobias(f"fit tracks.csv --out out {options}") == 2
    [message] = capsys.readouterr().err.splitlines()
    assert mend in message


def test_simulate_repeats_its_seed_and_replaces_nothing_unasked():
    assert nobias("simulate tracks --tracks 5") == 0
    first = Path("tracks.csv").read_bytes()
    assert nobias("simulate tracks --tracks 5") == 2
    seed = json.loads(Path("tracks.json").read_text())["seed"]
    assert nobias(f"simulate tracks --tracks 5 --seed {seed} --overwrite") == 0
    assert Path("tracks.csv").read_bytes() == first


def test_simulated_mixtures_are_their_truth_plus_noise():
    assert nobias("simulate mixtures --genes 300 --samples 20 --snr 30 --seed 1") == 0
    truth = json.loads(Path("mixtures.json").read_text())
    signal = np.array(truth["signatures"]) @ np.array(truth["scores"]).T
    noise = pd.read_csv("mixtures.csv", index_col="gene").to_numpy() - signal
    assert noise.var() == pytest.approx(np.mean(signal**2) / 1000, rel=0.1)


def test_fit_corrects_a_slab_simulation_and_says_that_it_did_not_converge(capsys):
    design = "--D 0.02 10 --occupancy 0.3 0.7 --tracks 15000 --steps 4 --geometric"
    nobias(f"simulate tracks {design} {SLAB} --seed 1")
    fit = f"fit tracks.csv --out out {SLAB} {QUICK} --seed 1 --no-report"
    fit = fit.replace(" --no-classify", "")
    assert nobias(fit) == 0
    printed = capsys.readouterr()
    assert "These are unsettled: " in printed.out
    assert "NOT CONVERGED" in printed.out and "NOT CONVERGED" in printed.err

    summary = load_summary("out")
    assert summary["converged"] is False
    assert summary["output_files"] == sorted(path.name for path in Path("out").iterdir())
    states = pd.read_csv("out/states.csv")
    slow = states.query("D < 0.1")
    assert slow["occupancy"].sum() > 0.38
    assert slow["occupancy_corrected"].sum() == pytest.approx(0.3, abs=0.05)
    corrected = [state["occupancy_corrected"]["mean"] for state in summary["states"]]
    np.testing.assert_allclose(states["occupancy_corrected"], corrected)
    attrs = az.from_netcdf("out/posterior.nc").attrs
    assert attrs["input_checksum"] == summary["input_checksum"]
    assert json.loads(attrs["settings"])["focal_depth"] == 0.7

    assert nobias(fit) == 2
    assert nobias(f"{fit} --resume --max-states 3") == 2
    assert nobias(f"{fit} --resume") == 0
    assert load_summary("out") == summary


def test_the_demo_converges_on_its_truth():
    command = [sys.executable, "-m", "nobias_ppl", "demo"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    summary = load_summary("nobias_demo")
    assert "Beside the truth" in printed and summary["converged"]
    found = [state["D"]["mean"] for state in summary["states"]]
    np.testing.assert_allclose(found, [0.02, 0.05, 3.0], rtol=0.2)
    assert [state["motion"] for state in summary["states"]] == ["brownian", "directed", "brownian"]
    assert summary["fit_check"]["passed"]
    assert all("diffusion_type" in state for state in summary["states"])
    assert Path("nobias_demo/report.html").exists()
