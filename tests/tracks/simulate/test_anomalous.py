import numpy as np
import pytest
from scipy import integrate, stats

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.simulate import anomalous
from nobias_ppl.tracks.simulate.anomalous import Motion, simulate_mixture


def assert_mean(per_track, expected, bias=0.0):
    """Tracks are independent, so their spread gives the Monte Carlo error."""
    assert abs(per_track.mean() - expected) < 4.5 * stats.sem(per_track) + bias


def positions_of(motion, n_tracks=2000, n_steps=20, **options):
    tracks, _ = simulate_mixture(
        [motion], n_tracks=n_tracks, n_steps=n_steps, frame_interval=1, random_seed=0, **options
    )
    return tracks.positions.reshape(n_tracks, n_steps + 1, -1)


def step_covariance(positions, lag):
    steps = np.diff(positions, axis=1)
    return (steps[:, lag:] * steps[:, : steps.shape[1] - lag]).mean(axis=(1, 2))


@pytest.mark.parametrize(("exposure", "error"), [(0, 0), (1, 0), (0.35, 0.6)])
def test_brownian_steps_have_berglunds_covariance(exposure, error):
    positions = positions_of(Motion("BM", 0.5), exposure=exposure, localization_error=error)
    assert_mean(step_covariance(positions, 0), 1 - exposure / 3 + 2 * error**2)
    assert_mean(step_covariance(positions, 1), exposure / 6 - error**2)
    assert_mean(step_covariance(positions, 2), 0)


@pytest.mark.parametrize("alpha", [0.1, 0.5, 1.5, 1.9])
def test_fbm_has_the_covariance_of_fractional_noise(alpha):
    positions = positions_of(Motion("FBM", 0.5, alpha))
    for lag in (0, 1, 2, 10):
        expected = ((lag + 1) ** alpha - 2 * lag**alpha + abs(lag - 1) ** alpha) / 2
        assert_mean(step_covariance(positions, lag), expected)
    steps = np.diff(positions, axis=1)
    assert_mean((steps[..., 0] * steps[..., 1]).mean(axis=1), 0)


@pytest.mark.parametrize("alpha", [0.7, 1.5])
def test_blurred_fbm_matches_quadrature(alpha):
    def mean_square(lag):
        return integrate.quad(lambda u: (1 - abs(u)) * abs(lag + u) ** alpha, -1, 1, points=[0])[0]

    positions = positions_of(Motion("FBM", 0.5, alpha), exposure=1)
    assert_mean(step_covariance(positions, 0), mean_square(1) - mean_square(0))


@pytest.mark.parametrize("alpha", [0.2, 0.8])
def test_ctrw_waits_are_pareto(alpha):
    rng = np.random.default_rng(0)
    jumps = anomalous.continuous_time_walk(rng, np.full(4000, alpha), 30, 2, 1, shortest=2, age=0)
    assert not jumps[:, :2].any()
    for time in (3, 10, 30):
        assert_mean(~jumps[:, :time].any(axis=(1, 2)), (time / 2) ** -alpha)
    assert stats.kstest(jumps[jumps != 0], "norm").pvalue > 1e-4


def test_ctrw_spreads_as_the_renewal_theorem_says():
    alpha, time = 0.4, 1000
    rng = np.random.default_rng(0)
    jumps = anomalous.continuous_time_walk(rng, np.full(2000, alpha), time, 2, 1, age=0)
    # E[jumps] = t^α / Γ(1 + α)Γ(1 - α) - 1, up to terms that fall as t^(2α - 1).
    expected = time**alpha * np.sinc(alpha) - 1
    assert_mean((jumps.sum(axis=1) ** 2).mean(axis=1), expected, bias=time ** (2 * alpha - 1))


@pytest.mark.parametrize("alpha", [1.2, 1.8])
def test_levy_flights_keep_one_speed_for_a_pareto_time(alpha):
    rng = np.random.default_rng(0)
    moves = anomalous.levy_walk(rng, np.full(4000, alpha), 20, 2, 4)
    np.testing.assert_allclose(np.linalg.norm(moves, axis=2), np.sqrt(2) / 4)
    for time in (2, 5, 20):
        straight = (moves[:, : 4 * time] == moves[:, :1]).all(axis=(1, 2))
        assert_mean(straight, time ** (alpha - 3))
    heading = np.arctan2(*moves[:, -1].T)
    assert stats.kstest(heading, stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 1e-4


def test_whole_frame_flights_turn_between_frames():
    rng = np.random.default_rng(0)
    moves = anomalous.levy_walk(rng, np.full(50, 1.3), 20, 2, 5, whole_frames=True)
    steps = np.diff(anomalous.film(moves, 5, 0.0), axis=1)
    np.testing.assert_allclose(np.linalg.norm(steps, axis=2), np.sqrt(2))


def test_film_shows_steady_motion_at_mid_exposure():
    exposure = np.array([0, 0.13, 0.5, 1])
    positions = anomalous.film(np.full((4, 12, 1), 0.25), 4, exposure)
    np.testing.assert_allclose(positions[..., 0], np.arange(3) + exposure[:, None] / 2)


def test_mixture_returns_the_state_of_each_step():
    motions = [Motion("FBM", 0.045, 0.5), Motion("BM", 0.9), Motion("FBM", 3, 1.2)]
    lengths = np.arange(600) % 40 + 1
    tracks, states = simulate_mixture(
        motions, n_tracks=600, n_steps=lengths, switching=0.1, random_seed=0
    )
    np.testing.assert_array_equal(np.diff(tracks.starts), lengths + 1)
    start = tracks.steps
    assert_mean(states[start] != states[start + 1], 0.1)
    apparent = (np.diff(tracks.positions, axis=0)[start] ** 2).mean(axis=1) / (2 * 0.04)
    for state, motion in enumerate(motions):
        assert_mean(apparent[states[start] == state], motion.D)


@pytest.mark.parametrize(
    "arguments", [("SBM", 1), ("BM", 1, 0.5), ("FBM", 1, 2), ("CTRW", 1), ("LW", -1, 1.5)]
)
def test_impossible_motions_are_refused(arguments):
    with pytest.raises(InputError):
        Motion(*arguments)
