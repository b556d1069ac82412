"""What is set aside or changed before the likelihood sees tracks, and what must not matter."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nobias_ppl as nb
from nobias_ppl.tracks.camera.kernels.packed_links import PackedCamera, Value
from nobias_ppl.tracks.links import Links
from tests.tracks.small import random_walks, tracks_from


def test_a_huge_gap_cuts_the_track_and_allocates_nothing():
    tracks = random_walks([5], frames=[np.array([0, 1, 3, 4, 10**9, 10**9 + 1])])
    links = nb.CameraTracks.links_of(tracks)
    assert (links.span.tolist(), links.starts.tolist()) == ([1, 2, 1, 1], [0, 3, 4])
    assert "cut at 1 gaps" in links.notes[0]
    assert nb.GaussianSteps.links_of(tracks).starts.tolist() == [0, 1, 2, 3]


def test_long_tracks_become_even_pieces_of_one_track():
    links = nb.CameraTracks.links_of(random_walks([300, 128]))
    assert np.diff(links.starts).tolist() == [100, 100, 100, 128]
    assert links.track_of_piece.tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("grid", [0, 1])
def test_frozen_stretches_are_set_aside(grid):
    rng = np.random.default_rng(0)
    paths = [rng.normal(size=(11, 2)).cumsum(axis=0) for _ in range(200)]
    paths.append(np.vstack([paths[0], np.tile(paths[0][-1], (60, 1))]))
    links = Links.from_tracks(tracks_from([path.round() for path in paths] if grid else paths))
    assert len(links.point) == 2010
    assert "60 frozen steps" in links.notes[0]
    assert links.floor == pytest.approx(grid / 12)
    assert links.displacement.all()


def test_only_frozen_tracks_are_refused():
    with pytest.raises(nb.InputError, match="test: No step is left.*frozen"):
        nb.fit_tracks(tracks_from([np.ones((30, 2))]))


def test_four_decimals_are_no_grid():
    tracks = random_walks([10] * 500, scales=(0.02,))
    assert Links.from_tracks(replace(tracks, positions=tracks.positions.round(4))).notes == ()


def log_likelihood(table):
    links = nb.CameraTracks.links_of(nb.read_tracks(table, unit="um", frame_interval=0.1))
    data = PackedCamera(links, links.displacement, (2,))
    named = {"initial": 0.5, "transition": [[0.9, 0.1], [0.2, 0.8]], "D": [[0.5], [10]]}
    named |= {
        "localization_error": 0.2,
        "exposure": 0.07,
        "outlier_share": 0.01,
        "outlier_scale": 5,
    }
    return data.total(Value(2, data.layout(2).pack(named)))


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**32 - 1),
    names=st.lists(
        st.text("abXY019_", min_size=1, max_size=4), min_size=8, max_size=8, unique=True
    ),
    shift=st.tuples(st.floats(-1e4, 1e4), st.floats(-1e4, 1e4)),
    rounded=st.booleans(),
)
def test_row_order_names_and_translation_leave_the_likelihood(seed, names, shift, rounded):
    rng = np.random.default_rng(seed)
    tracks = random_walks([12] * 8, seed=seed)
    positions = tracks.positions + 100 * tracks.track_of_point[:, None]
    table = pd.DataFrame(positions.round() if rounded else positions, columns=["x", "y"])
    table = table.assign(track=tracks.track_of_point, frame=tracks.frames)[
        rng.random(len(table)) > 0.1
    ]
    changed = table.assign(
        track=[f"t{names[k]}" for k in table["track"]],
        x=table["x"] + shift[0],
        y=table["y"] + shift[1],
    )
    assert log_likelihood(changed.sample(frac=1, random_state=rng)) == pytest.approx(
        log_likelihood(table), abs=1e-3
    )


def test_crowding_counts_the_other_spots_in_nearby_frames():
    """Single points count. Two pairs have 30 and 0 of them within 20 frames."""
    frames = [[50, 51], [150, 151], [0], [200], *[[60]] * 30]
    paths = [np.eye(len(f), 2) for f in frames]
    crowding = Links.from_tracks(tracks_from(paths, list(map(np.array, frames)))).crowding
    np.testing.assert_allclose(np.exp(crowding), np.array([31, 1]) / 16)
