"""Which spots are measurements, and what of their movement is the stage's."""

import numpy as np
import pandas as pd
import pytest

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.readers.read_tracks import read_tracks

UM = {"unit": "um", "frame_interval": 0.02}
XY = ["x", "y"]


def with_gaps(table, share=0.15):
    """The table with some inner positions missing, and which are."""
    inner = table["track"].diff().eq(0) & table["track"].diff(-1).eq(0)
    lost = inner & (np.random.default_rng(1).random(len(table)) < share)
    table = table.copy()
    table.loc[lost, XY] = np.nan
    return table, lost.to_numpy()


ROUNDINGS = {
    "none": lambda xy: xy,
    "3 decimals": lambda xy: xy.round(3),
    "single precision": lambda xy: xy.astype(np.float32),
    "5 digits": lambda xy: xy.map(lambda value: float(f"{value:.5g}")),
    "rounded, then scaled": lambda xy: (xy / 0.107).round(3) * 0.107,
}


@pytest.mark.parametrize("share", [0.02, 0.6])
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_interpolated_spots_become_gaps_again(walks, rounding, share):
    table, lost = with_gaps(walks(), share)
    table[XY] = ROUNDINGS[rounding](table[XY].interpolate())
    tracks = read_tracks(table, covariates="frame", **UM)
    kept = np.isin(np.arange(len(table)), 20 * tracks.track_of_point + tracks.frames)
    # A step that is no longer than the file's last digit shows no direction.
    visible = table[XY].diff().abs().max(axis=1) > 0.0015
    assert not (kept & lost & visible).any()
    assert (~kept & ~lost).sum() <= 2
    np.testing.assert_array_equal(tracks.covariates["frame"], tracks.frames)


def test_spots_between_whole_pixels_are_found(walks):
    table, lost = with_gaps(walks(step=1.5).round())
    table[XY] = table[XY].interpolate()
    tracks = read_tracks(table, **UM)
    assert (tracks.positions % 1 == 0).all()
    assert len(tracks.frames) >= (~lost).sum()


def test_a_gap_filled_with_the_last_position_is_a_gap(walks):
    table, lost = with_gaps(walks())
    np.testing.assert_array_equal(read_tracks(table.ffill(), **UM).frames, table["frame"][~lost])


def test_a_session_is_linked_across_its_interpolated_spots(walks, tmp_path):
    table, lost = with_gaps(walks(n=10))
    spots = "".join(
        f'<Spot ID="{s.Index}" FRAME="{s.frame}" POSITION_X="{s.x}" POSITION_Y="{s.y}"/>'
        for s in table.interpolate().itertuples()
    )
    edge = '<Edge SPOT_SOURCE_ID="{}" SPOT_TARGET_ID="{}"/>'
    tracks = "".join(
        f'<Track TRACK_ID="{k}">{"".join(edge.format(i, i + 1) for i in rows.index[:-1])}</Track>'
        for k, rows in table.groupby("track")
    )
    (tmp_path / "session.xml").write_text(f"<TrackMate>{spots}{tracks}</TrackMate>")
    read = read_tracks(tmp_path / "session.xml", **UM)
    assert read.n_tracks == 10
    np.testing.assert_array_equal(read.positions, table[XY][~lost])


@pytest.mark.parametrize("fill", [pd.DataFrame.interpolate, pd.DataFrame.ffill])
@pytest.mark.parametrize(("decimals", "correction"), [(2, 0), (4, 0.002)])
def test_filled_gaps_are_found_when_blurred(walks, fill, decimals, correction):
    table, lost = with_gaps(walks())
    shifts = correction * np.random.default_rng(2).normal(size=(20, 2)).cumsum(axis=0)
    table[XY] = (fill(table[XY]) + shifts[table["frame"]]).round(decimals)
    tracks = read_tracks(table, **UM)
    kept = np.isin(np.arange(len(table)), 20 * tracks.track_of_point + tracks.frames)
    assert kept[lost].mean() < 0.02 and kept[~lost].mean() > 0.98


@pytest.mark.parametrize("kind", ["flights", "waits"])
def test_straight_or_still_stretches_of_a_molecule_stay(walks, kind):
    table, rng = walks(), np.random.default_rng(3)
    turns = rng.random((100, 20)) < 0.5
    angle = 2 * np.pi * (turns * rng.random((100, 20))).cumsum(axis=1)
    steps = 0.1 * np.stack([np.cos(angle), np.sin(angle)], axis=2)
    steps = steps if kind == "flights" else steps * turns[..., None]
    table[XY] = steps.cumsum(axis=1).reshape(-1, 2)
    np.testing.assert_array_equal(read_tracks(table, **UM).positions, table[XY])


@pytest.mark.parametrize(("velocity", "scale"), [(0, 1), (0, 0.16), (1, 0.16), (3, 1), (7.5, 0.16)])
@pytest.mark.parametrize("step", [0.05, 0.4, 3, 12])
def test_whole_pixel_tracks_keep_every_spot(walks, step, velocity, scale):
    table = walks(step=step, noise=0.1, velocity=(velocity, 0), movie=10_000).round()
    table[XY] = (table[XY] * scale).round(6)
    np.testing.assert_array_equal(read_tracks(table, keep_drift=True, **UM).positions, table[XY])


@pytest.mark.parametrize("value", [-9999, -999.9, -1, 0, 9999, 65535, -12345, 1e6])
@pytest.mark.parametrize("rows", [[0], [25, 26, 27], list(range(50, 60)), list(range(0, 2000, 3))])
def test_placeholders_are_missing_positions(walks, value, rows):
    table = walks()
    table.loc[rows, XY] = value
    np.testing.assert_array_equal(read_tracks(table, **UM).positions, table[XY].drop(rows))


def test_tracks_that_start_at_the_origin_or_touch_a_wall_are_whole(walks):
    table = walks()
    table[XY] -= table.groupby("track")[XY].transform("first")
    table["x"] = table["x"].clip(lower=0)
    np.testing.assert_array_equal(read_tracks(table, **UM).positions, table[XY])


@pytest.mark.parametrize(
    ("name", "real", "other"),
    [("is_interpolated", False, True), ("Visible", "TRUE", "FALSE"), ("vld", 1, 0)],
)
def test_flagged_spots_are_dropped(walks, tmp_path, name, real, other):
    table = walks(n=3)
    table[name] = np.where(table.index % 7 == 3, other, real)
    table.to_csv(tmp_path / "cell.csv", index=False)
    for source in (table, tmp_path / "cell.csv"):
        np.testing.assert_allclose(
            read_tracks(source, **UM).positions, table[XY][table[name] == real]
        )
    with pytest.raises(InputError, match=f"{name}.*every spot"):
        read_tracks(table.assign(**{name: other}), **UM)


DRIFTS = {
    "steady": lambda t: np.outer(t, [0.01, -0.005]),
    "settling": lambda t: np.outer(1 - np.exp(-t / 60), [0, 2]),
    "to and fro": lambda t: np.outer(np.sin(t / 15), [0.4, 0.2]),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", DRIFTS)
def test_smooth_drift_is_removed(walks, shape, seed):
    table = walks(n=400, step=np.tile([0.01, 0.3], 200), movie=200, seed=seed)
    drift = DRIFTS[shape](table["frame"].to_numpy())
    table[XY] += drift
    # A steady drift this slow does not show in the free molecules, which leaves it open.
    tracks = read_tracks(table, remove_drift=shape == "steady", **UM)
    true, found = (np.diff(path, axis=0)[tracks.steps] for path in (drift, tracks.drift))
    assert ((true - found) ** 2).sum() < 0.15 * (true**2).sum()
    assert "Removed a drift" in tracks.notes[-1]
    np.testing.assert_allclose(tracks.file_positions(), table[XY])
    np.testing.assert_array_equal(read_tracks(table, keep_drift=True, **UM).positions, table[XY])


def test_each_movie_of_a_table_has_its_own_drift(walks):
    table = walks(n=120, step=0.02)
    table["movie"] = np.where(table["track"] < 60, "a", "b")
    table["x"] += 0.03 * table["frame"] * (table["movie"] == "a")
    drift = read_tracks(table, **UM).drift
    assert drift[19, 0] == pytest.approx(0.57, abs=0.06)
    assert not drift[1200:].any()


SPEEDS = np.random.default_rng(2).normal(0.05, 0.01, 200)
NO_DRIFT = {
    "diffusion": {},
    "motors of many speeds": {"velocity": np.outer(SPEEDS, [1, 0])},
    "motors among free molecules": {"velocity": np.outer(np.arange(200) % 5 > 0, [0.03, 0.04])},
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", NO_DRIFT)
def test_other_motion_is_unchanged(walks, name, seed):
    table = walks(n=200, step=0.03, seed=seed, **NO_DRIFT[name])
    np.testing.assert_array_equal(read_tracks(table, **UM).positions, table[XY])


OPEN = {
    "one speed in a fixed field": {"velocity": (0.05, 0), "step": 0.03, "movie": 300},
    "a sparse movie": {"velocity": (0.05, 0), "step": 0.03, "movie": 10_000},
    "free molecules too fast to tell": {"velocity": (0.015, 0), "step": np.tile([0.01, 1], 100)},
}


@pytest.mark.parametrize("name", OPEN)
def test_a_motion_that_could_be_either_is_a_question(walks, name):
    with pytest.raises(InputError, match="--remove-drift.*--keep-drift"):
        read_tracks(walks(n=200, **OPEN[name]), **UM)


@pytest.mark.parametrize("seed", range(5))
def test_slow_motors_beside_free_molecules_are_never_removed(walks, seed):
    motor = np.arange(300) % 3 == 0
    velocity, step = np.outer(motor, [0.016, 0]), np.where(motor, 0.01, 0.2)
    table = walks(n=300, length=15, step=step, velocity=velocity, movie=300, seed=seed)
    try:
        assert read_tracks(table, **UM).drift is None
    except InputError as error:
        assert "--keep-drift" in str(error)
