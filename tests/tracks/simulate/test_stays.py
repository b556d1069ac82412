"""Fractional, confined and directed states against the closed forms of their MSD."""

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.simulate.switching import simulate_tracks

INTERVAL = 0.02


def positions(D, n_tracks=8000, n_steps=6, **keywords):
    settings = {"frame_interval": INTERVAL, "localization_error": 0, "random_seed": 0} | keywords
    tracks, _ = simulate_tracks(D, n_tracks=n_tracks, n_steps=n_steps, **settings)
    return tracks.positions.reshape(n_tracks, n_steps + 1, -1)


def assert_mean(values, expected):
    assert abs(values.mean() - expected) <= 4 * values.std() / np.sqrt(len(values))


def assert_filmed_msd(seen, msd, exposure):
    def blurred(u, t):
        return (1 - abs(u)) * (msd(abs(t + u * exposure)) - msd(abs(u * exposure)))

    for lag in (1, 2, 6):
        expected = integrate.quad(blurred, -1, 1, (lag * INTERVAL,), points=[0])[0]
        assert_mean(((seen[:, lag:] - seen[:, :-lag]) ** 2).mean(axis=(1, 2)), expected)


def corral_msd(D, radius, dims):
    """The series over the modes of an interval, a disc or a ball."""
    n = np.arange(1, 200)
    if dims == 1:
        zeros = (n - 0.5) * np.pi
    elif dims == 2:
        zeros = special.jnp_zeros(1, len(n))
    else:
        slope = lambda x: special.spherical_jn(1, x, derivative=True)  # noqa: E731
        zeros = np.array([optimize.brentq(slope, (k - 0.5) * np.pi, k * np.pi) for k in n])
    weights = 4 * radius**2 / (zeros**2 * (zeros**2 - dims + 1))
    return lambda t: weights @ -np.expm1(-(zeros**2) * D * t / radius**2)


@pytest.mark.parametrize("shutter", [0, 0.01, 0.137, 1])
@pytest.mark.parametrize("exponent", [0.3, 1.7])
def test_fractional_msd(exponent, shutter):
    seen = positions([0.05], exponent=[exponent], exposure=shutter * INTERVAL)
    assert_filmed_msd(seen, lambda t: 0.1 * t**exponent, shutter * INTERVAL)


@pytest.mark.parametrize(("dims", "shutter"), [(1, 1), (2, 0), (2, 0.4), (2, 1), (3, 1)])
def test_confined_msd(dims, shutter):
    seen = positions([0.25], radius=[0.12], dims=dims, exposure=shutter * INTERVAL)
    assert_filmed_msd(seen, corral_msd(0.25, 0.12, dims), shutter * INTERVAL)


def test_a_corral_is_never_left():
    seen = positions([50.0], n_tracks=1, n_steps=300, radius=[0.01], exposure=0)[0]
    assert 0.019 < np.linalg.norm(seen - seen[:, None], axis=2).max() <= 0.02


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_directed_msd(dims):
    seen = positions([0.03], speed=[2.5], dims=dims)
    assert_filmed_msd(seen, lambda t: 0.06 * t + (2.5 * t) ** 2 / dims, INTERVAL)


def test_runs_have_one_speed_and_any_direction():
    steps = np.diff(positions([0], speed=[2.5]), axis=1)
    np.testing.assert_allclose(np.linalg.norm(steps, axis=2), 2.5 * INTERVAL)
    heading = np.arctan2(*steps[:, 0].T)
    assert stats.kstest(heading, "uniform", (-np.pi, 2 * np.pi)).pvalue > 1e-3


@pytest.mark.parametrize(
    ("D", "kind", "msd"),
    [
        (0.5, {"exponent": [None, 1.5]}, lambda t: t**1.5),
        (0.5, {"exponent": [None, 0.5]}, lambda t: t**0.5),
        (0.5, {"radius": [None, 1]}, corral_msd(0.5, 1, 1)),
        (0, {"speed": [None, 1]}, lambda t: t**2),
    ],
)
def test_each_kind_starts_within_a_frame_and_is_blurred(D, kind, msd):
    """A still molecule is freed at time s. Its step is the path against a square wave."""
    once = {"rates": [[0, 1.5], [0, 0]], "population": [1, 0], "frame_interval": 1, "dims": 1}
    steps = np.diff(positions([0, D], n_tracks=30_000, n_steps=1, **once, **kind), axis=1)
    t = (np.arange(400) + 0.5) / 200
    wave = np.where(t < 1, -1, 1) / 200
    table = np.array([msd(lag / 400) for lag in range(801)])
    variance = []
    for s in range(400):
        age = np.maximum(2 * (np.arange(400) - s), 0)
        variance.append(-wave @ table[np.abs(age - age[:, None])] @ wave / 2)
    assert_mean(steps.ravel() ** 2, stats.expon.pdf(t, scale=1 / 1.5) @ variance / 200)


@pytest.mark.parametrize("kind", [{}, {"exponent": [0.9, 0.9]}, {"radius": [50, 50]}])
def test_a_molecule_keeps_its_own_D_for_each_state(kind):
    tracks, truth = simulate_tracks(
        [0.1, 0.1], spread=[0.5, 0], n_tracks=200, n_steps=200, frame_interval=1, exposure=0,
        rates=[[0, 0.05], [0.05, 0]], localization_error=0, random_seed=1, **kind,
    )  # fmt: skip
    logs = np.log(truth.track_D / 0.1)
    assert stats.kstest(logs[:, 0], stats.norm(0, 0.5).cdf).pvalue > 1e-3
    assert not logs[:, 1].any()
    step = tracks.steps
    squares = (np.diff(tracks.positions, axis=0)[step] ** 2).mean(axis=1)
    ratio = squares / (2 * truth.track_D[tracks.track_of_point[step], truth.state[step]])
    assert ratio.mean() == pytest.approx(1, abs=0.03)
    assert ratio.std() == pytest.approx(1, abs=0.05)


def test_noise_differs_between_axes_and_molecules():
    errors = [0.02, 0.02, 0.06]
    seen = positions([0], 300, 400, dims=3, localization_error=errors, error_spread=0.4)
    logs = np.log(seen.std(axis=1, ddof=1) / errors)
    assert stats.kstest(logs.mean(axis=1), stats.norm(0, 0.4).cdf).pvalue > 1e-3
    assert np.abs(logs - logs.mean(axis=1, keepdims=True)).max() < 0.15


def test_a_stray_spot_moves_no_other_point():
    clean, _ = simulate_tracks(random_seed=2)
    tracks, truth = simulate_tracks(stray_spots=0.1, link_radius=2, random_seed=2)
    distance = np.linalg.norm(tracks.positions - clean.positions, axis=1)
    assert_mean(truth.stray_spot, 0.1)
    assert not distance[~truth.stray_spot].any()
    assert stats.kstest((distance[truth.stray_spot] / 2) ** 2, "uniform").pvalue > 1e-3


def test_the_truth_names_each_kind_and_a_slab_keeps_confined_molecules():
    tracks, truth = simulate_tracks(
        [1, 1, 1, 1], exponent=[1, 0.5, None, None], radius=[None, None, 0.02, None],
        speed=[None, None, None, 3], rates=np.zeros((4, 4)), focal_depth=0.7, random_seed=3,
    )  # fmt: skip
    assert truth.motion == ("brownian", "fractional", "confined", "directed")
    np.testing.assert_array_equal(truth.radius, [np.nan, np.nan, 0.02, np.nan])
    lengths, first = np.diff(tracks.starts), truth.state[tracks.starts[:-1]]
    assert lengths[first == 2].mean() > 9 > 5 > lengths[first == 0].mean()


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"exponent": [0.5]}, "one exponent for each D"),
        ({"exponent": [2, 1, 1]}, "between 0 and 2"),
        ({"radius": [0, None, None]}, "radius must be positive"),
        ({"radius": [1, None, None], "speed": [1, 0, 0]}, "only one"),
        ({"spread": -1}, "spreads"),
        ({"localization_error": [0.1, 0.1, 0.1]}, "one an axis"),
    ],
)
def test_impossible_kinds_are_refused(keywords, cause):
    with pytest.raises(InputError, match=cause):
        simulate_tracks(**keywords)
