import numpy as np
import pytest
from scipy import integrate, stats

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.simulate.switching import simulate_tracks


def displacements(tracks):
    """(tracks, steps, dims) for tracks of one length."""
    return np.diff(tracks.positions.reshape(tracks.n_tracks, -1, tracks.dims), axis=1)


def assert_mean(values, expected):
    """Rows of ``values`` are independent; allow four standard errors."""
    error = values.std(axis=0) / np.sqrt(len(values))
    assert np.all(np.abs(values.mean(axis=0) - expected) <= 4 * error)


@pytest.mark.parametrize("shutter", [0.0, 0.3, 1.0])
def test_steps_have_the_covariance_of_blur_and_noise(shutter):
    D, interval, error = np.array([0.5, 0.1, 2.0]), 0.02, 0.03
    tracks, _ = simulate_tracks(
        [D],
        dims=3,
        n_tracks=50_000,
        n_steps=3,
        frame_interval=interval,
        exposure=shutter * interval,
        localization_error=error,
        random_seed=1,
    )
    steps = displacements(tracks)
    blur = 2 * D * interval * shutter / 6
    assert_mean(steps[:, 0] ** 2, 2 * D * interval - 2 * blur + 2 * error**2)
    assert_mean(steps[:, 0] * steps[:, 1], blur - error**2)
    assert_mean(steps[:, 0] * steps[:, 2], 0)


def test_switches_fall_inside_frames():
    """A molecule starts still, and is freed for good at an exponential time."""
    rate = 1.5
    tracks, _ = simulate_tracks(
        [0, 0.5],
        rates=[[0, rate], [0, 0]],
        population=[1, 0],
        n_tracks=100_000,
        n_steps=1,
        frame_interval=1,
        localization_error=0,
        dims=1,
        random_seed=2,
    )
    variance = integrate.quad(lambda t: (1 - abs(t - 1)) ** 2 * (1 - np.exp(-rate * t)), 0, 2)[0]
    assert_mean(displacements(tracks)[:, 0] ** 2, variance)


def test_states_follow_the_transition_matrix():
    matrix = np.array([[0.9, 0.07, 0.03], [0.1, 0.8, 0.1], [0.02, 0.08, 0.9]])
    tracks, truth = simulate_tracks(
        transition_matrix=matrix, n_tracks=60_000, n_steps=2, random_seed=3
    )
    first, second = truth.state[tracks.steps].reshape(-1, 2).T
    np.testing.assert_allclose(truth.transition_matrix, matrix, atol=1e-12)
    np.testing.assert_allclose(truth.population @ matrix, truth.population)
    assert_mean(np.eye(3)[first], truth.population)
    for state in range(3):
        assert_mean(np.eye(3)[second[first == state]], matrix[state])


def test_labels_belong_to_the_steps_that_start_on_their_rows():
    tracks, truth = simulate_tracks([0, 1], exposure=0, localization_error=0, random_seed=4)
    still = (displacements(tracks) == 0).all(axis=2).ravel()
    labels = truth.state[tracks.steps]
    assert (labels[still] == 0).all()
    assert still[labels == 0].mean() > 0.85


def test_geometric_lengths_and_missing_frames():
    tracks, _ = simulate_tracks(n_tracks=20_000, n_steps=4, geometric_lengths=True, random_seed=5)
    assert_mean(np.diff(tracks.starts) - 1, 4)
    assert_mean(np.diff(tracks.starts) == 1, 0.2)
    tracks, _ = simulate_tracks(n_tracks=1, n_steps=50_000, missing=0.25, random_seed=5)
    assert_mean(np.diff(tracks.frames) > 1, 0.25)


def test_wrong_links_are_uniform_in_a_disc_and_move_no_other_step():
    tracks, truth = simulate_tracks(
        [0], localization_error=0, wrong_links=0.1, link_radius=2, random_seed=6
    )
    length = np.linalg.norm(displacements(tracks), axis=2).ravel()
    wrong = truth.wrong_link[tracks.steps]
    assert_mean(wrong, 0.1)
    assert length[~wrong].max() < 1e-9
    assert stats.kstest((length[wrong] / 2) ** 2, "uniform").pvalue > 1e-3


def test_the_slab_sees_every_state_alike_but_links_fast_molecules_less():
    tracks, _ = simulate_tracks(
        [3.0],
        n_tracks=100_000,
        n_steps=1,
        frame_interval=0.01,
        exposure=0,
        focal_depth=0.7,
        random_seed=7,
    )
    spread = np.sqrt(2 * 3.0 * 0.01)
    stays = integrate.quad(lambda z: np.diff(stats.norm.cdf([0, 0.7], z, spread))[0], 0, 0.7)[0]
    assert stats.binomtest(int((tracks.frames == 1).sum()), 100_000, 0.7 / 4).pvalue > 1e-3
    assert stats.binomtest(len(tracks.steps), 100_000, stays / 4).pvalue > 1e-3


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"exposure": 1.0}, "exposure"),
        ({"D": [-1.0]}, "every D"),
        ({"D": [1, 2], "transition_matrix": [[0.1, 0.9], [0.9, 0.1]]}, "continuous time"),
        ({"n_tracks": 10**9}, "at most"),
    ],
)
def test_impossible_settings_are_refused(keywords, cause):
    with pytest.raises(InputError, match=cause):
        simulate_tracks(**keywords)
