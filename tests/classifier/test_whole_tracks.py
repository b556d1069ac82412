import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from nobias_ppl.classifier import network
from nobias_ppl.classifier.kinds import FREE_TYPES
from nobias_ppl.classifier.whole_tracks import classify_tracks
from nobias_ppl.classifier.windows import cut
from nobias_ppl.cli.main import main
from nobias_ppl.tracks.simulate.anomalous import Motion, simulate_mixture

PROBABILITIES = [f"p_{name}" for name in FREE_TYPES]
ANSWERS = [*PROBABILITIES, "alpha", "confinement"]


def simulate(motion, n_tracks=200, n_steps=40, exposure=0.0, error=0.0, dims=2):
    """Steps of size 1 when D is 0.5. The tracks state their camera."""
    camera = {"exposure": exposure, "localization_error": error}
    tracks, _ = simulate_mixture(
        [motion],
        n_tracks=n_tracks,
        n_steps=n_steps,
        frame_interval=1,
        dims=dims,
        random_seed=0,
        **camera,
    )
    return replace(tracks, **camera)


def keep_points(tracks, keep):
    counts = np.bincount(tracks.track_of_point[keep], minlength=tracks.n_tracks)
    starts = np.concatenate([[0], np.cumsum(counts)])
    return replace(
        tracks, positions=tracks.positions[keep], frames=tracks.frames[keep], starts=starts
    )


def share_called(tracks, kind):
    return (classify_tracks(tracks)["most_probable"] == kind).mean()


@pytest.mark.parametrize(
    ("kind", "alpha"), [("BM", 1), ("FBM", 0.4), ("FBM", 1.6), ("CTRW", 0.7), ("LW", 1.5)]
)
def test_each_type_and_its_exponent_are_recognised(kind, alpha):
    table = classify_tracks(simulate(Motion(kind, 0.5, alpha), n_steps=60, error=0.1))
    assert (table["most_probable"] == kind).mean() > 0.85
    assert abs(table["alpha"].median() - alpha) < 0.2
    np.testing.assert_allclose(table[PROBABILITIES].sum(axis=1), 1)


def test_a_corral_is_told_from_subdiffusion():
    tracks = simulate(Motion("confined", 0.5, radius=2), n_steps=80, exposure=1, error=0.2)
    assert classify_tracks(tracks)["confinement"].mean() > 0.85
    tracks = simulate(Motion("FBM", 0.5, 0.5), n_steps=80, exposure=1, error=0.2)
    assert classify_tracks(tracks)["confinement"].mean() < 0.15


def test_a_stated_camera_keeps_brownian_motion_brownian():
    for camera, false in [({"exposure": 1}, "exposure"), ({"error": 0.6}, "localization_error")]:
        tracks = simulate(Motion("BM", 0.5), **camera)
        assert share_called(tracks, "BM") > 0.8
        assert share_called(replace(tracks, **{false: 0.0}), "BM") < 0.6


def test_errors_of_each_point_stand_in_for_one_stated_error():
    tracks = simulate(Motion("BM", 0.5), 10, np.arange(5, 15), error=0.5)
    per_point = replace(
        tracks, localization_error=None, errors=np.full(tracks.positions.shape, 0.5)
    )
    pd.testing.assert_frame_equal(classify_tracks(per_point), classify_tracks(tracks), atol=1e-5)


@pytest.mark.parametrize(("motion", "error"), [(("FBM", 1, 0.7), 0.4), (("CTRW", 1, 0.3), 0.0)])
@pytest.mark.parametrize("unit", [1e-6, 1e3])
def test_rotation_reflection_shift_and_unit_change_nothing(motion, error, unit):
    tracks = simulate(Motion(*motion), n_tracks=30, n_steps=15, error=error)
    turn = np.array([[0.6, 0.8], [0.8, -0.6]])
    moved = replace(
        tracks,
        positions=(tracks.positions @ turn + [700, -40]) * unit,
        localization_error=error * unit,
    )
    pd.testing.assert_frame_equal(classify_tracks(moved), classify_tracks(tracks), atol=1e-3)


def test_an_answer_does_not_depend_on_the_other_tracks():
    tracks = simulate(Motion("FBM", 0.5, 0.8), 2, np.array([7, 90]), error=0.3)
    alone = keep_points(tracks, tracks.track_of_point == 0)
    alone = replace(alone, starts=alone.starts[:2], names=alone.names[:1], files=alone.files[:1])
    together = classify_tracks(tracks)[ANSWERS][:1]
    np.testing.assert_allclose(classify_tracks(alone)[ANSWERS], together, atol=1e-5)


def test_short_tracks_are_blank_and_motionless_ones_are_answered():
    tracks = simulate(Motion("BM", 0), 4, np.array([4, 5, 1, 250]))
    for error in (None, 0.0, 0.03):
        table = classify_tracks(replace(tracks, localization_error=error))
        assert table["track"].tolist() == ["0", "1", "2", "3"]
        assert table[ANSWERS].notna().sum(axis=1).tolist() == [0, 6, 0, 6]
        assert table["most_probable"][[1, 3]].tolist() == ["CTRW", "CTRW"]
    assert classify_tracks(simulate(Motion("BM", 1), 3, 4))[ANSWERS].isna().all(axis=None)


def test_a_gap_is_not_mistaken_for_a_jump():
    tracks = simulate(Motion("BM", 0.5), n_steps=70)
    assert share_called(keep_points(tracks, (tracks.frames - 10) % 35 > 19), "BM") > 0.8


@pytest.mark.parametrize("dims", [1, 3])
def test_one_and_three_dimensions(dims):
    for motion in (Motion("BM", 0.5), Motion("FBM", 0.5, 0.3), Motion("LW", 0.5, 1.5)):
        assert share_called(simulate(motion, 100, 60, dims=dims), motion.kind) > 0.75


def test_long_runs_are_split_without_losing_a_step():
    windows = cut(np.array([0, 10, 200, 400]), np.array([4, 100, 101, 305]), np.arange(4))
    assert windows.owner.tolist() == [1, 2, 2, 3, 3, 3, 3]
    assert windows.first.tolist() == [10, 200, 250, 400, 476, 552, 628]
    assert windows.length.tolist() == [100, 50, 51, 76, 76, 76, 77]


def test_stated_probabilities_come_true():
    rng = np.random.default_rng(0)
    alphas = rng.permutation(np.concatenate([np.linspace(0.1, 0.9, 20), np.linspace(1.1, 1.9, 20)]))
    parts = [simulate(Motion("BM", 0.5), 1000, 10)]
    options = {"n_tracks": 25, "n_steps": 10, "frame_interval": 1, "random_seed": rng}
    parts += [simulate_mixture([Motion("FBM", 0.5, alpha)], **options)[0] for alpha in alphas]
    both = simulate(Motion("BM", 0.5), 2000, 10)
    table = classify_tracks(replace(both, positions=np.vstack([part.positions for part in parts])))
    stated = (table["p_BM"] / (table["p_BM"] + table["p_FBM"])).to_numpy()
    surprise = (np.arange(2000) < 1000) - stated
    for rows in np.array_split(np.argsort(stated), 4):
        assert abs(surprise[rows].mean()) < 4 * stats.sem(surprise[rows]) + 0.01


def test_weights_are_small_and_cannot_carry_code(tmp_path):
    assert 0 < sum(path.stat().st_size for path in network.WEIGHTS.iterdir()) < 2_000_000
    np.savez(tmp_path / "objects.npz", np.array([{}], dtype=object))
    with pytest.raises(ValueError, match="allow_pickle"):
        network.load_weights(tmp_path / "objects.npz")


def test_classifying_needs_no_tensorflow():
    code = (
        "import sys, nobias_ppl as nb; nb.classify_states; "
        "nb.classify_tracks(nb.simulate_tracks(n_tracks=2)[0]); "
        "assert not {'keras', 'tensorflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def command(folder, tracks, *options):
    x, y = tracks.positions.T
    table = pd.DataFrame(
        {"track": tracks.track_of_point + 7, "frame": tracks.frames, "x": x, "y": y}
    )
    table.to_csv(folder / "cell.csv", index=False)
    words = ["classify", folder / "cell.csv", "--out", folder / "out", "--frame-interval", "1"]
    return main([*map(str, words), "--unit", "um", *options])


def test_the_command_writes_what_python_returns(tmp_path):
    tracks = simulate(Motion("FBM", 0.5, 0.3), 20, np.arange(20) + 3, exposure=0.5, error=0.2)
    camera = ("--exposure", "0.5", "--localization-error", "0.2")
    assert command(tmp_path, tracks, *camera) == 0
    table = pd.read_csv(tmp_path / "out/tracks.csv")
    assert table["track"].tolist() == list(range(7, 27))
    np.testing.assert_allclose(table[ANSWERS], classify_tracks(tracks)[ANSWERS], atol=1e-4)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert sum(found["n_tracks"] for found in summary["types"].values()) == 18
    assert "18 of 20 tracks" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert command(tmp_path, tracks, *camera) == 2


def test_the_command_explains_why_it_cannot_run(tmp_path, capsys):
    assert command(tmp_path, simulate(Motion("BM", 1), 20, 4)) == 2
    assert "cell.csv: no track has 5 steps" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
