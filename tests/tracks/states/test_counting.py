"""The rule that counts the states of the paper's model, and their alignment across draws."""

import numpy as np
import pytest
import xarray as xr
from arviz_base import dict_to_dataset

from nobias_ppl.tracks.states.counting import group_components
from nobias_ppl.tracks.states.draws import find_states


def grouped(variances, frames):
    variance = np.array(variances, float).reshape(1, len(frames), -1)
    return (
        group_components(variance, np.array([frames]), np.eye(len(frames))[None]).state[0].tolist()
    )


def test_the_rule():
    assert grouped([10, 1, 1.4, 100], [300, 300, 300, 0]) == [1, 0, 0, 1]
    assert grouped([1, 1.6], [500, 500]) == [0, 1]
    assert grouped([1, 10, 40], [600, 395, 5]) == [0, 1, 1]
    assert grouped([1, 10, 40], [600_000, 400_000, 600]) == [0, 1, 2]
    assert grouped([[1, 3], [3, 1.1]], [500, 500]) == [0, 1]


def components(variance, frames, transition):
    return {
        "variance": variance,
        "D": variance,
        "frames": frames[:, :, None],
        "transition": transition,
    }


def report_states(records, interval):
    records |= {"frame_interval": np.full((*records["D"].shape[:2], 1), interval)}
    stats = dict_to_dataset({f"component_{name}": values for name, values in records.items()})
    idata = find_states(xr.DataTree.from_dict({"sample_stats": stats}))
    return idata["states"].to_dataset(), idata["sample_stats"]


def test_shuffled_and_duplicated_components_give_the_same_states():
    rng = np.random.default_rng(0)
    variance, frames = np.array([[1.0], [9], [11], [90]]), np.array([500, 300, 195, 5])
    transition = np.array(
        [[0.9, 0.04, 0.06, 0], [0.2, 0.5, 0.3, 0], [0.2, 0.1, 0.7, 0], [1, 0, 0, 0]]
    )
    order = rng.permuted(np.tile(np.arange(4), (2, 30, 1)), axis=2)
    shuffled = components(
        variance[order], frames[order], transition[order[..., None], order[..., None, :]]
    )
    states, every = report_states(shuffled, 0.1)
    assert (every["n_states"] == 2).all()
    for name, expected in {
        "D": [1, (300 * 9 + 195 * 11) / 495],
        "occupancy": [0.5, 0.5],
        "transition_matrix": [[0.9, 0.1], [0.2, 0.8]],
        "dwell_time": -0.1 / np.log([0.9, 0.8]),
    }.items():
        np.testing.assert_allclose(states[name], np.broadcast_to(expected, states[name].shape))


def test_states_with_one_mean_D_stay_apart_by_their_axes():
    variance = np.array([[1, 4], [4, 1]]) * np.random.default_rng(0).lognormal(
        0, 0.05, (2, 50, 2, 2)
    )
    states, _ = report_states(
        components(variance, np.full((2, 50, 2), 100), np.full((2, 50, 2, 2), 0.5)), 1
    )
    assert np.log(states["D_x"]).std(("chain", "draw")).max() == pytest.approx(0.05, abs=0.02)


def test_figures_condition_on_the_most_probable_count():
    variance = np.tile([[1.0], [10]], (2, 10, 1, 1))
    variance[0, :3, 1] = 1.1
    states, every = report_states(
        components(variance, np.full((2, 10, 2), 100), np.full((2, 10, 2, 2), 0.5)), 1
    )
    assert (every["n_states"] == 1).sum() == 3
    assert states["D"].shape == (2, 10, 2)
    assert (states["D"][..., 1] == 10).all()


def test_a_switch_in_progress_is_no_state():
    variance, frames = np.array([[0.001], [0.2], [4.0]]), np.array([450, 100, 450])
    transition = np.array([[0.9, 0.1, 0], [0.2, 0.2, 0.6], [0, 0.2, 0.8]])
    arrays = (np.broadcast_to(x, (1, 4, *x.shape)) for x in (variance, frames, transition))
    states = report_states(components(*arrays), 1)[0].isel(chain=0, draw=0)
    np.testing.assert_allclose(states["occupancy"], [0.475, 0.525])
    np.testing.assert_allclose(states["transition_matrix"], [[0.925, 0.075], [0.05, 0.95]])
    np.testing.assert_allclose(states["D"], [0.001, (450 * 4 + 100 * 0.2) / 525])
