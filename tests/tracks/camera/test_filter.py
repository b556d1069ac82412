"""The camera likelihood against dense Gaussians, and its fast kernel against float64."""

import itertools

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp

import nobias_ppl as nb
from nobias_ppl.tracks.camera.kernels.moments import Camera
from nobias_ppl.tracks.camera.kernels.packed_links import PackedCamera
from nobias_ppl.tracks.camera.kernels.reference_filter import run_filter
from nobias_ppl.tracks.links import Links
from tests.tracks.small import Z_LIMIT, random_walks


def blurred_covariance(frames, variances, exposure, noise):
    """The covariance of displacements, integrated from Brownian motion on a fine time grid.

    ``variances`` holds λ for each frame, and each point is the mean position during its exposure.
    """
    fine = 2000
    time = (np.arange(len(variances) * fine) + 0.5) / fine
    reach = np.clip((frames[:, None] + exposure - time) / max(exposure, 1e-12), 0, 1)
    points = reach * np.repeat(variances, fine) / fine @ reach.T + np.diag(noise)
    difference = np.diff(np.eye(len(frames)), axis=0)
    return difference @ points @ difference.T


def packed(links):
    return PackedCamera(links.displacement, links.starts, links.span, links.noise, links.floor)


@pytest.mark.parametrize("exposure", [0.0, 0.3, 1.0])
def test_one_state_is_a_dense_gaussian(exposure):
    frames, D = np.array([0, 1, 2, 4, 5, 9, 10]), np.array([0.7, 1.9])
    errors = np.random.default_rng(0).uniform(0.2, 1, (7, 2))
    tracks = random_walks([6], frames=[frames], errors=errors)
    with pm.Model() as model:
        nb.CameraTracks(
            "steps",
            tracks,
            initial=[1],
            transition=[[1]],
            D=D[None],
            localization_error=0.4,
            exposure=0.5 * exposure,
        )
    median = np.median(np.append(errors[1:], errors[:-1]))
    expected = sum(
        stats.multivariate_normal(
            cov=blurred_covariance(
                frames, np.full(11, D[a]), exposure, (0.4 * errors[:, a] / median) ** 2
            )
        ).logpdf(np.diff(tracks.positions[:, a]))
        for a in range(2)
    )
    assert model.compile_logp(mode="FAST_COMPILE")({}) == pytest.approx(expected, abs=1e-4)


def frame_state_camera(initial, transition, variances, exposure, error):
    """The ``switch_time`` at which states change only on the boundaries of frames."""
    time = (1 - 5 * exposure / 6) / (1 - 2 * exposure / 3)
    return Camera(
        initial,
        transition,
        variances[:, None] * np.ones(2),
        np.zeros(len(initial)),
        error,
        exposure,
        time,
        0.0,
        1.0,
    )


def path_log_likelihood(steps, path, variances, exposure, error):
    covariance = blurred_covariance(
        np.arange(len(path)), variances[list(path)], exposure, np.full(len(path), error**2)
    )
    return stats.multivariate_normal(cov=covariance).logpdf(steps.T).sum()


def test_a_known_path_of_states_is_a_dense_gaussian():
    links, variances = Links.from_tracks(random_walks([6])), np.array([0.2, 3.0, 0.9])
    camera = frame_state_camera(np.eye(3)[0], np.roll(np.eye(3), 1, axis=1), variances, 0.8, 0.3)
    expected = path_log_likelihood(links.displacement, np.arange(7) % 3, variances, 0.8, 0.3)
    assert packed(links).total(camera) == pytest.approx(expected, abs=1e-4)


def test_collapsing_stays_close_to_the_sum_over_paths():
    """The one approximation, for states 30-fold apart under full blur and noise."""
    variances, transition = np.array([0.1, 3.0]), np.array([[0.9, 0.1], [0.1, 0.9]])
    camera = frame_state_camera(np.full(2, 0.5), transition, variances, 1.0, 0.2)
    links = Links.from_tracks(random_walks([4] * 40))
    steps, ours = run_filter(
        camera, 0.0, links.starts, links.span, links.noise, np.random.default_rng(0)
    )
    paths = list(itertools.product(range(2), repeat=5))
    prior = [np.log(0.5 * transition[path[:-1], path[1:]].prod()) for path in paths]
    exact = [
        logsumexp(
            [
                p + path_log_likelihood(track, path, variances, 1.0, 0.2)
                for p, path in zip(prior, paths, strict=True)
            ]
        )
        for track in steps.reshape(-1, 4, 2)
    ]
    assert np.abs(ours - exact).mean() / 4 < 0.01


def ragged(dims, states=3):
    rng = np.random.default_rng(1)
    lengths = rng.geometric(0.15, 70)
    frames = [np.cumsum(rng.choice([1, 2, 5], n + 1, p=[0.8, 0.15, 0.05])) for n in lengths]
    errors = rng.uniform(0.5, 2, (lengths.sum() + 70, dims))
    links = Links.from_tracks(
        random_walks(lengths, dims, scales=(0.3, 1, 3), frames=frames, errors=errors), max_span=11
    )
    transition = 0.7 * np.eye(states) + 0.3 * rng.dirichlet(np.ones(states), states)
    variance = np.geomspace(0.1, 9, states)[:, None] * rng.uniform(0.5, 2, (states, dims))
    return links, Camera(
        rng.dirichlet(np.ones(states)),
        transition,
        variance,
        np.linspace(-1, 1, states),
        0.3,
        0.6,
        0.7,
        0.02,
        8.0,
    )


def reference(links, camera):
    return run_filter(
        camera, links.floor, links.starts, links.span, links.noise, links.displacement
    )[1]


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_lanes_match_float64_and_so_does_the_gradient(dims):
    links, camera = ragged(dims)
    data, rng = packed(links), np.random.default_rng(2)
    np.testing.assert_allclose(data.by_piece(camera), reference(links, camera), atol=1e-4)
    weights = rng.uniform(size=len(links.starts) - 1)
    gradient = data.with_gradient(camera, weights)[1]
    for name, value in camera._asdict().items():
        change = 1e-5 * value * rng.normal(size=np.shape(value))
        up, down = (
            weights @ reference(links, camera._replace(**{name: value + sign * change}))
            for sign in (1, -1)
        )
        change = change / value if name in ("initial", "transition") else change
        assert np.sum(getattr(gradient, name) * change) == pytest.approx(
            (up - down) / 2, rel=2e-3, abs=1e-9
        ), name


@pytest.mark.parametrize("wrong_share", [0.0, 0.02])
def test_an_outlier_of_a_thousand_deviations(wrong_share):
    links, camera = ragged(2)
    # With wrong links switched off, the floor of exp is felt on the link after such an outlier.
    links.displacement[5 if wrong_share else links.starts[1] - 1] = 3000
    camera = camera._replace(wrong_share=wrong_share, wrong_scale=8.0 if wrong_share else 1.0)
    np.testing.assert_allclose(
        packed(links).by_piece(camera), reference(links, camera), rtol=1e-5, atol=1e-4
    )


def test_label_probabilities_are_calibrated_against_their_draws_and_the_prior():
    links, camera = ragged(2)
    data, rng = packed(links), np.random.default_rng(3)
    expected = links.span @ data.probabilities([(camera, np.eye(3))], 3)[:, :3]
    drawn = np.array([data.draw_frames(camera, rng) for _ in range(2000)])
    assert np.abs(stats.ttest_1samp(drawn, expected).statistic).max() < Z_LIMIT

    # Averaged over data from the model, the posterior of a label is its prior.
    links = Links.from_tracks(random_walks([3] * 20_000))
    camera = camera._replace(switch_time=1.0, exposure=0.0)
    steps = run_filter(camera, 0.0, links.starts, links.span, links.noise, rng)[0]
    found = PackedCamera(steps, links.starts, links.span, links.noise, 0.0).probabilities(
        [(camera, np.eye(3))], 3
    )
    second = 0.98 * camera.initial @ camera.transition + 0.02 * camera.initial
    assert np.abs(stats.ttest_1samp(found[1::3], [*second, 0.02]).statistic).max() < Z_LIMIT


def test_the_models_gradient_matches_finite_differences():
    links, camera = ragged(2)
    with pm.Model() as model:
        D, error = pm.LogNormal("D", shape=3), pm.HalfNormal("error")
        nb.CameraTracks(
            "steps",
            links,
            initial=pm.Dirichlet("initial", [2, 3, 4]),
            transition=camera.transition,
            D=D * [0.1, 1, 9],
            localization_error=error,
            exposure=0.2,
        )
    point, logp = model.initial_point(), model.compile_logp(mode="FAST_COMPILE")
    gradient = model.compile_dlogp(mode="FAST_COMPILE")(point)
    numeric = [
        (logp(point | {name: value + step}) - logp(point | {name: value - step})) / 0.02
        for name, value in point.items()
        for step in 0.01 * np.eye(value.size).reshape(-1, *value.shape)
    ]
    np.testing.assert_allclose(gradient, numeric, rtol=2e-3, atol=5e-3)
