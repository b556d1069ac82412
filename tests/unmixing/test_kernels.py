"""The unmixing kernels and fixed settings, each against an independent calculation."""

import numpy as np
import pytest
from scipy import stats
from sklearn.decomposition._pca import _assess_dimension

from nobias_ppl.unmixing.kernels.faces import rock_faces
from nobias_ppl.unmixing.kernels.scores import Samples, propose_scores
from nobias_ppl.unmixing.kernels.truncated_normal import draw_truncated, log_mass
from nobias_ppl.unmixing.kernels.vertices import (
    draw_normal,
    is_positive,
)
from nobias_ppl.unmixing.results.alignment import matching_orders
from nobias_ppl.unmixing.results.psrf import psrf
from nobias_ppl.unmixing.subspace.occam import minka_evidence
from nobias_ppl.unmixing.subspace.paper import log_prior_mass
from nobias_ppl.unmixing.subspace.record import normal_prior
from nobias_ppl.unmixing.subspace.simplex import vertex_components


@pytest.mark.parametrize("limits", [(-3, 4), (-0.5, 1), (2, 2.2), (1, 9), (-60, -45), (35, 35.01)])
def test_truncated_normal_matches_scipy(limits):
    rng, law = np.random.default_rng(0), stats.truncnorm(*limits)
    lower, upper = map(float, limits)
    draws = [draw_truncated(rng, lower, upper) for _ in range(3000)]
    assert stats.kstest(draws, law.cdf).pvalue > 1e-3
    expected = stats.norm.logpdf(draws[0]) - law.logpdf(draws[0])
    assert log_mass(lower, upper - lower) == pytest.approx(expected, abs=1e-3)


def test_positivity_agrees_with_checking_every_limit():
    rng = np.random.default_rng(0)
    limits = rng.normal(size=(1300, 6))
    limits = limits[np.argsort(-np.linalg.norm(limits, axis=1))]
    prior = normal_prior(np.eye(7, 6))
    prior = prior._replace(limits=limits.T.copy(), limit_norms=np.linalg.norm(limits, axis=1))
    vertices = rng.normal(0, 0.13, (2000, 6))
    expected = (1 + vertices @ limits.T >= 0).all(axis=1)
    assert 0.2 < expected.mean() < 0.8
    assert [is_positive(vertex, prior) for vertex in vertices] == list(expected)


@pytest.mark.parametrize("alpha", [[1.0, 1, 1], [0.8, 1.5, 3, 1.2]])
def test_rocking_the_faces_keeps_the_samples_in_place_and_the_prior_as_it_is(alpha):
    rng, count, n = np.random.default_rng(0), len(alpha), 4000
    prior = normal_prior(np.eye(count, count - 1), 1.0)
    prior = prior._replace(limits=np.eye(count - 1, 1), limit_norms=np.ones(1))
    vertices = rng.normal(prior.mean, 1, (4 * n, count, count - 1))
    vertices = vertices[vertices[..., 0].min(axis=1) > -1][:n]
    scores, alphas = rng.dirichlet(alpha, (n, 12)), np.tile(alpha, (12, 1))

    def statistics():
        edge = np.linalg.norm(vertices[:, 0] - vertices[:, 1], axis=1)
        return np.column_stack([np.log(scores.min(axis=1)), scores.mean(axis=1), np.log(edge)])

    before, positions = statistics(), scores @ vertices
    for pair in zip(vertices, scores, strict=True):
        for _ in range(10):
            rock_faces(rng, *pair, alphas, prior, np.arange(count))
    change = statistics() - before
    np.testing.assert_allclose(scores @ vertices, positions, atol=1e-9)
    assert vertices[..., 0].min() > -1 and (change[:, 0].std() > before[:, 0].std())
    assert (np.abs(change.mean(axis=0)) < 4 * stats.sem(change)).all()


@pytest.mark.parametrize("concentration", [0.3, 1.0, 4.0])
def test_integrating_the_scores_matches_plain_monte_carlo(concentration):
    rng = np.random.default_rng(0)
    vertices, tilts = np.array([[2.0, 0], [-1, 1.5], [-1, -1]]), np.exp([0.3, 0, -0.3])
    points, ones = np.array([[0.0, 0], [2.1, 0.1], [-1.2, 0.3]]), np.ones(3)
    samples = Samples(
        points, np.ones(2), 0 * ones, 2, 0.0, 0.09 * ones, np.tile(concentration * tilts, (3, 1))
    )
    # A guide changes only the proposal.
    guide = np.tile([[4.0, 1], [1, 2], [2, 1]], (3 * (concentration == 1), 1, 1))
    scores = np.empty((3, 3))
    ours = np.exp(
        [propose_scores(rng, True, vertices, scores, samples, guide) for _ in range(20_000)]
    )
    fitted = rng.dirichlet(concentration * tilts, 400_000) @ vertices
    plain = stats.norm.pdf(points[:, None], fitted, 0.3).prod(axis=2).T
    error = np.hypot(stats.sem(ours), stats.sem(plain))
    assert (abs(ours.mean(axis=0) - plain.mean(axis=0)) < 4 * error).all()


def test_truncated_prior_has_the_mass_and_draws_of_rejection():
    rng = np.random.default_rng(0)
    limits = np.array([[0.9, 0.2], [-0.3, 0.6], [-0.1, -0.4]])
    prior = normal_prior(np.array([[1.0, 0], [0, 1], [-1, -1]]), 4.0)
    prior = prior._replace(limits=limits.T.copy(), limit_norms=np.linalg.norm(limits, axis=1))
    free = rng.normal(prior.mean, 2, (200_000, 3, 2))
    inside = (1 + free @ limits.T >= 0).all(axis=2)
    assert log_prior_mass(prior, 100_000) == pytest.approx(np.log(inside.mean(0)).sum(), abs=0.02)
    draws = np.array([draw_normal(rng, prior) for _ in range(2000)])
    assert stats.ks_2samp(draws[:, 0, 0], free[inside[:, 0], 0, 0]).pvalue > 1e-3


def test_minka_evidence_matches_scikit_learn():
    variances = np.array([30, 12, 5, *np.linspace(1.3, 0.8, 9)])
    ours = [minka_evidence(500 * variances, 500, k) for k in (1, 2, 3)]
    np.testing.assert_allclose(ours, [_assess_dimension(variances, k, 500) for k in (1, 2, 3)])


def test_vca_finds_pure_samples():
    rng = np.random.default_rng(0)
    scores = np.vstack([rng.dirichlet(np.ones(4), 30), np.eye(4)])
    assert set(vertex_components(scores @ rng.normal(size=(4, 3)))) == {30, 31, 32, 33}


def test_alignment_undoes_shuffled_labels():
    rng = np.random.default_rng(0)
    vertices = rng.normal([[2, 0], [-1, 2], [-1, -2]], 0.2, (100, 3, 2))
    orders = rng.permuted(np.tile(np.arange(3), (100, 1)), axis=1)
    orders[:60] = np.arange(3)
    shuffled = np.take_along_axis(vertices, orders[..., None], 1)
    found = np.take_along_axis(shuffled, matching_orders(shuffled)[..., None], 1)
    np.testing.assert_array_equal(found, vertices)
    assert (matching_orders(shuffled, n_named=1)[:, 0] == 0).all()


def test_psrf_tells_chains_apart_from_models():
    values = np.array([[1.0, 3, 11, 13], [2, 4, 12, 14]])
    models = np.array([[2, 2, 3, 3], [2, 2, 3, 3]])
    assert psrf(values, models) == pytest.approx(((210 / 7) / (208 / 6), (10 / 6) / (8 / 4)))
    noise = np.random.default_rng(0).normal(size=(2, 2000))
    apart = np.array([[2], [3]]) + np.zeros(2000, int)
    first, second = psrf(noise + 2 * apart, apart)
    assert first == pytest.approx(2, abs=0.15) and second == pytest.approx(1)
