"""The adapters of the benchmarks. Those that need a peer skip unless its variable is set."""

import argparse
import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io

from benchmarks import common, track_accuracy, track_peers
from benchmarks.peers import adapters
from benchmarks.peers.answers import (
    Answer,
    confusion,
    label_accuracy,
    read_smaug,
    read_vbspt,
    score,
)
from benchmarks.track_fits import matched_states
from nobias_ppl.cli.main import build_parser, main
from nobias_ppl.cli.track_options import add_track_options, track_keywords
from nobias_ppl.errors import InputError
from nobias_ppl.tracks.simulate.switching import simulate_tracks


@pytest.fixture(scope="module")
def simulated():
    tracks, truth = simulate_tracks(
        [0.02, 2.0], n_tracks=30, exposure=0, localization_error=0, missing=0.05, random_seed=1
    )
    return tracks, Answer(truth.D, truth.occupancy, labels=truth.state[tracks.steps])


def installed(variable):
    if variable not in os.environ:
        pytest.skip(f"set {variable} to the path of an installed copy")
    return Path(os.environ[variable])


def test_runs_hold_the_steps_in_order(simulated):
    tracks, _ = simulated
    steps = np.concatenate([np.diff(run, axis=0) for run in adapters.gapless_runs(tracks)])
    assert len(tracks.steps) < len(tracks.links)
    np.testing.assert_array_equal(steps, np.diff(tracks.positions, axis=0)[tracks.steps])


def test_scores_match_states_by_D_and_skip_unlabelled_steps():
    truth = Answer(np.array([0.1, 1.0]), np.array([0.5, 0.5]), labels=np.array([0, 0, 1, 1, 1]))
    interval = np.array([[1.1, 1.3], [0.05, 0.2]])
    found = Answer(np.array([1.2, 0.1]), truth.occupancy, interval, np.array([1, 0, 0, 0, -1]))
    record = score(found, truth)
    assert (record["covered"], record["label_accuracy"]) == (1, 0.75)
    assert record["D_error"] == pytest.approx(0.1)


def test_labels_are_matched_by_the_steps_that_states_share():
    counts = confusion(np.array([1, 1, 0, 0, 0, -1, 0]), np.array([0, 0, 0, 1, 1, 1, -1]))
    np.testing.assert_array_equal(counts, [[1, 2], [2, 0]])
    order, accuracy = matched_states({"n_states": 2, "confusion": counts})
    assert (list(order), accuracy, label_accuracy(counts)) == ([1, 0], 0.8, 0.8)
    assert matched_states({"n_states": 3, "confusion": counts}) is None


@pytest.mark.parametrize(
    ("figures", "met"),
    [((1.05, 1.04, 1.06), True), ((1.5, 0.9, None), True), ((1.2, 1.1, 1.3), False)],
)
def test_a_criterion_is_met_by_the_mean_or_by_the_interval(figures, met):
    found = dict(zip(("mean", "lower", "upper"), figures, strict=True))
    assert track_accuracy.near("D", 1.0, found, slack=0.1).met is met


def test_a_python_peer_runs_in_its_own_process(simulated):
    tracks, truth = simulated
    answer, cost = adapters.run_python_peer("hmmlearn", Path(sys.executable), tracks, truth.D)
    assert score(answer, truth)["label_accuracy"] > 0.8
    assert cost.cpu_seconds > 0


def test_absent_peers_are_not_run(simulated, tmp_path):
    tracks, truth = simulated
    with pytest.raises(adapters.NotRun, match="no vbSPT"):
        adapters.run_vbspt(tmp_path, tracks)
    with pytest.raises(adapters.NotRun, match="no ExaTrack"):
        adapters.run_exatrack(tmp_path, Path(sys.executable), tracks, ["brownian"])
    with pytest.raises(adapters.NotRun, match="not found"):
        adapters.run_python_peer("extrack", tmp_path / "python", tracks, truth.D)


def test_vbspt_under_octave(simulated):
    tracks, truth = simulated
    answer, _ = adapters.run_vbspt(installed("NOBIAS_VBSPT"), tracks, restarts=1)
    assert score(answer, truth)["label_accuracy"] > 0.8
    assert answer.D.max() == pytest.approx(2.0, rel=0.3)


def test_smaug_under_octave(simulated):
    tracks, truth = simulated
    answer, _ = adapters.run_smaug(installed("NOBIAS_SMAUG"), tracks, sweeps=40)
    assert score(answer, truth)["label_accuracy"] > 0.8
    assert answer.D @ answer.occupancy == pytest.approx(truth.D @ truth.occupancy, rel=0.5)


def test_exatrack_finds_the_speed_of_runs():
    places = installed("NOBIAS_EXATRACK"), installed("NOBIAS_EXATRACK_PYTHON")
    camera = {"frame_interval": 0.02, "exposure": 0, "random_seed": 1}
    tracks, truth = simulate_tracks([0.03, 0.3], speed=[4, None], n_tracks=100, n_steps=7, **camera)
    answer, _ = adapters.run_exatrack(*places, tracks, truth.motion, points=5, epochs=40)
    assert np.mean(answer.labels == truth.state[tracks.steps]) > 0.75
    assert answer.details["speed"][0] == pytest.approx(4, rel=0.2)


def test_a_vbspt_result_in_nanometres_is_imported(tmp_path):
    found = {"DdtMean": [3e3, 9e3], "Ddtstd": [0.0, 300.0], "Ptot": [0.4, 0.6]}
    scipy.io.savemat(tmp_path / "vb.mat", {"Wbest": {"est": found}, "options": {"timestep": 0.003}})
    answer = read_vbspt(tmp_path / "vb.mat", 1e-3)
    np.testing.assert_allclose(answer.D, [1, 3])
    np.testing.assert_allclose(answer.interval[1], [2.804, 3.196])
    with pytest.raises(InputError, match="out.Dvals"):
        read_smaug(tmp_path / "vb.mat")


def test_a_smaug_result_of_version_7_3_is_imported(tmp_path):
    """MATLAB stores a cell array as references to datasets, after a 512-byte header."""
    draws = {
        "Dvals": [[9.0], [9.0], [9.0], [1.0, 0.1], [0.3, 2.0], [1.0, 2.0, 3.0]],
        "Pi": [[1.0], [1.0], [1.0], [0.3, 0.7], [0.5, 0.5], [0.2, 0.3, 0.5]],
    }
    with h5py.File(tmp_path / "smaug.mat", "w", userblock_size=512) as file:
        for name, cells in draws.items():
            stored = [
                [file.create_dataset(f"#refs#/{name}{i}", data=[cell]).ref]
                for i, cell in enumerate(cells)
            ]
            file.create_dataset(f"out/{name}", data=stored, dtype=h5py.ref_dtype)
    answer = read_smaug(tmp_path / "smaug.mat")
    np.testing.assert_allclose(answer.D, [0.2, 1.5])
    np.testing.assert_allclose(answer.occupancy, [0.6, 0.4])


@pytest.mark.parametrize(
    "words",
    [
        "",
        "--keep-drift --frames 100: --columns track=ID,x=A --exposure 0 --channel 0",
        "--remove-drift --keep-filled --frames :5 --dims 3 --mask a.tif",
    ],
)
def test_every_reading_option_reaches_the_fit(words):
    add_track_options(parser := argparse.ArgumentParser())
    keywords = track_keywords(parser.parse_args(words.split()))
    assert track_keywords(parser.parse_args(track_peers.option_words(keywords))) == keywords


def test_the_manuals_comparison_runs_as_printed(simulated, tmp_path, monkeypatch):
    """The peers' files are mocks, and one short fit answers for all of ours."""
    page = (Path(__file__).parents[1] / "docs/migrating.md").read_text(encoding="utf-8")
    printed = re.search(r"python -m benchmarks\.track_peers (.*?)```", page, re.DOTALL)[1]
    tracks, _ = simulated
    monkeypatch.chdir(tmp_path)
    spots = {"track": tracks.track_of_point, "frame": tracks.frames}
    pd.DataFrame(spots | dict(zip("xy", tracks.positions.T, strict=True))).to_csv("cell.csv")
    found = {"DdtMean": [0.001, 0.08], "Ddtstd": [0.0, 0.0], "Ptot": [0.4, 0.6]}
    scipy.io.savemat("vbspt.mat", {"Wbest": {"est": found}, "options": {"timestep": 0.04}})
    draws = {"Dvals": np.array([0.03, 2.1]), "Pi": np.array([0.5, 0.5])}
    cells = {name: np.fromiter([draw] * 4, dtype=object) for name, draw in draws.items()}
    scipy.io.savemat("smaug.mat", {"out": cells})

    def short_fit(command, **_):
        words = command[command.index("fit") :]
        out = build_parser("fit").parse_args(words).out
        if not Path("fit").exists():
            short = "--model=paper --chains=1 --draws=8 --tune=8 --out=fit"
            assert main([*words, *short.split()]) == 0
        shutil.copytree("fit", out, dirs_exist_ok=True)
        return common.Cost(1.0, 1.0, 100.0)

    monkeypatch.setattr(common, "run_measured", short_fit)
    monkeypatch.setattr(sys, "argv", ["track_peers", *shlex.split(printed.replace("\\\n", ""))])
    for variable in [name for name in os.environ if name.startswith("NOBIAS_")]:
        monkeypatch.delenv(variable)
    track_peers.main()
    result = json.loads(Path("comparison/track_peers.json").read_text())["sets"]["your_tracks"]
    assert result["imported"]["vbSPT"]["D"] == pytest.approx([0.025, 2.0])
    assert result["imported"]["SMAUG"]["D"] == pytest.approx([0.03, 2.1])
    assert result["n_steps"] == len(tracks.steps)
    assert "nobias camera" in Path("comparison/track_peers.md").read_text(encoding="utf-8")
