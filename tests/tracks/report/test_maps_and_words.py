import dataclasses

import numpy as np
import pytest
import xarray as xr

from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.report import wording
from nobias_ppl.tracks.report.spot_table import spot_table
from nobias_ppl.tracks.report.track_map import density_plot, track_plot
from nobias_ppl.tracks.states import distributions

# A track near the top left of the movie, with a gap, and one near the bottom right.
TRACKS = Tracks(
    positions=np.array([[0, 0], [0.1, 0], [0.2, 0.1], [0.3, 0.1], [8, 4], [8.1, 4.1]]),
    frames=np.array([3, 4, 5, 7, 0, 1]),
    starts=np.array([0, 4, 6]),
    names=np.array(["a", "b"], dtype=object),
    files=np.array(["cell.csv"] * 2, dtype=object),
    frame_interval=0.01,
)
PROBABILITY = np.array([[1.0, 0.0], [0.9, 0.1], [0.2, 0.8]])


def test_the_spots_are_in_the_files_units_and_in_naparis_order():
    tracks = dataclasses.replace(TRACKS, file_scale=np.full((2, 2), 0.1))
    steps = {"point": ("step", tracks.steps), "probability": (("step", "state"), PROBABILITY)}
    idata = xr.DataTree.from_dict({"tracks": tracks.to_dataset(), "steps": xr.Dataset(steps)})
    table = spot_table(idata)
    assert list(table)[:4] == ["track_id", "frame", "y", "x"]
    np.testing.assert_allclose(table.iloc[-1, :4].astype(float), [1, 1, 41, 81])
    assert table["state"].tolist() == [0, 0, 0, -1, 1, 1]


def test_maps_are_the_same_way_up_as_the_movie():
    assert track_plot(TRACKS, TRACKS.steps, PROBABILITY, "ab").figure.axes[0].yaxis_inverted()
    plot = density_plot(TRACKS, TRACKS.steps, PROBABILITY, "ab")
    panels = [axes for axes in plot.figure.axes if axes.images]
    first, second = (axes.images[0].get_array() for axes in panels)
    assert panels[0].yaxis_inverted() and panels[0].images[0].origin == "upper"
    assert (first[0, 0], second[-1, -1]) == pytest.approx((1.9, 0.8))
    assert plot.data["steps_in_state_1"].sum() == pytest.approx(0.9)


def test_the_spectrum_has_each_states_share_centre_and_spread():
    values = {"D": [[0.01, 3.0]], "spread": [[0.0, 0.8]]}
    draws = xr.Dataset({name: (("sample", "state"), x) for name, x in values.items()})
    parts = distributions.spectrum(draws, np.array([[0.3, 0.7]]))
    np.testing.assert_allclose(parts.sum(axis=1), [0.3, 0.7])
    log_D = np.log(distributions.middles(distributions.D_EDGES) / 3)
    assert parts[1] @ log_D == pytest.approx(0, abs=1e-3)
    assert np.sqrt(parts[1] @ log_D**2 / 0.7) == pytest.approx(0.8, abs=0.02)


def test_states_are_put_into_words():
    confined = {"motion": "confined", "radius": {"mean": 0.1204}}
    directed = {"motion": "directed", "speed": {"mean": 2.51}}
    assert wording.motion_words(confined) == "confined to 120 nm"
    assert wording.motion_words(directed) == "moving at 2.5 µm/s"
    stay = {
        "dwell_time": {"mean": 20, "lower": 4, "upper": None},
        "dwell_time_is_lower_bound": True,
    }
    assert (wording.dwell_time(stay), wording.leaving_rate(stay)) == ("at least 4", "below 0.25")
