"""The paper's likelihood and label draws against enumeration, hmmlearn and float64."""

import itertools

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hmmlearn.hmm import GaussianHMM
from pytensor.gradient import verify_grad
from scipy import stats
from scipy.special import logsumexp

import nobias_ppl as nb
from nobias_ppl.tracks.paper.kernels import hdp, hmm_reference
from nobias_ppl.tracks.paper.kernels.gaussian import (
    NormalInverseWishart,
    draw_emissions,
    log_emissions,
)
from nobias_ppl.tracks.paper.kernels.gaussian_hmm import (
    draw_labels,
    pack_steps,
    piece_log_likelihoods,
)
from nobias_ppl.tracks.paper.likelihood import HMMLogLikelihood
from tests.tracks.small import Z_LIMIT, random_walks


def parameters(states, dims, seed=0):
    rng = np.random.default_rng(seed)
    rows = rng.dirichlet(np.ones(states), states + 1)
    roots = rng.normal(size=(states, dims, dims + 2)) * np.geomspace(0.3, 1, states)[:, None, None]
    return rows, 0.3 * rng.normal(size=(states, dims)), roots @ roots.transpose(0, 2, 1)


def enumerate_paths(steps, rows, mean, covariance):
    """Every path, and the log of its joint density with the steps."""
    table = np.transpose(
        [
            stats.multivariate_normal(m, c).logpdf(steps)
            for m, c in zip(mean, covariance, strict=True)
        ]
    )
    paths = np.array(list(itertools.product(range(len(mean)), repeat=len(steps))))
    joint = np.log(rows[-1, paths[:, 0]]) + np.log(rows[paths[:, :-1], paths[:, 1:]]).sum(axis=1)
    return paths, joint + table[np.arange(len(steps)), paths].sum(axis=1)


def lane_pass(steps, starts, rows, mean, covariance, seed=0):
    labels = np.empty(len(steps), np.int8)
    packed = pack_steps(steps, np.asarray(starts))
    return labels, draw_labels(np.random.default_rng(seed), packed, rows, mean, covariance, labels)


def reference_log_likelihood(steps, starts, rows, mean, covariance):
    table = log_emissions(steps, mean, covariance)
    return hmm_reference.log_likelihoods(table, np.asarray(starts), rows[-1], rows[:-1]).sum()


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_model_logp_sums_every_path_of_each_track(dims):
    rows, mean, covariance = parameters(3, dims)
    # The second track has a gap, at which the chain starts again.
    tracks = random_walks([4, 5], dims, frames=[np.arange(5), np.array([0, 1, 2, 4, 5, 6])])
    with pm.Model() as model:
        nb.GaussianSteps(
            "steps",
            tracks,
            initial=rows[-1],
            transition=rows[:-1],
            mean=mean,
            covariance=covariance,
        )
    steps = np.diff(tracks.positions, axis=0)
    pieces = [
        logsumexp(enumerate_paths(steps[part], rows, mean, covariance)[1])
        for part in (slice(4), slice(5, 7), slice(8, 10))
    ]
    [by_track] = model.compile_logp(sum=False, mode="FAST_COMPILE")({})
    np.testing.assert_allclose(by_track, [pieces[0], pieces[1] + pieces[2]], rtol=1e-10)


@pytest.mark.parametrize("in_lanes", [True, False])
def test_label_draws_follow_the_enumerated_posterior(in_lanes):
    rows, mean, covariance = parameters(3, 2)
    rng = np.random.default_rng(1)
    long, short, copies = rng.normal(size=(4, 2)), rng.normal(size=(2, 2)), 20_001
    steps = np.tile(np.vstack([long, short]), (copies, 1))
    starts = np.cumsum([0, *[4, 2] * copies])
    if in_lanes:
        labels = lane_pass(steps, starts, rows, mean, covariance)[0]
    else:
        table = log_emissions(steps, mean, covariance)
        hmm_reference.log_likelihoods(table, starts, rows[-1], rows[:-1])
        labels = hmm_reference.sample_labels(table, starts, rows[:-1], rng.random(len(steps)))[0]
    labels = labels.reshape(copies, 6)
    for piece, drawn in ((long, labels[:, :4]), (short, labels[:, 4:])):
        paths, joint = enumerate_paths(piece, rows, mean, covariance)
        seen = np.bincount(np.ravel_multi_index(drawn.T, (3,) * len(piece)), minlength=len(paths))
        chance = np.exp(joint - logsumexp(joint))
        tails = np.minimum(
            stats.binom.cdf(seen, copies, chance), stats.binom.sf(seen - 1, copies, chance)
        )
        assert tails.min() > stats.norm.sf(Z_LIMIT)


def test_labels_of_equal_steps_are_independent_between_tracks_and_between_draws():
    """With ten alike states, each label is a digit of its uniform number."""
    n, rng, rows = 64_000, np.random.default_rng(8), np.full((11, 10), 0.1)
    packed, labels = pack_steps(np.zeros((n, 1)), np.arange(n + 1)), np.empty((2, n), np.int8)
    for drawn in labels:
        draw_labels(rng, packed, rows, np.zeros((10, 1)), np.ones((10, 1, 1)), drawn)
    # Neighbouring lanes, the two halves of one random word, and two calls.
    for first, second in (labels[0].reshape(-1, 2).T, labels[0].reshape(2, -1), labels):
        pairs = np.bincount(10 * first + second, minlength=100)
        assert stats.chisquare(pairs).pvalue > stats.norm.sf(Z_LIMIT)


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_ragged_tracks_match_hmmlearn_and_their_own_labels(dims):
    rows, mean, covariance = parameters(5, dims)
    rng = np.random.default_rng(2)
    lengths = np.append(rng.geometric(0.15, 300), 700)
    steps, starts = rng.normal(size=(lengths.sum(), dims)), np.cumsum([0, *lengths])
    peer = GaussianHMM(5, covariance_type="full")
    peer.startprob_ = rows[-1]
    peer.transmat_ = rows[:-1]
    peer.means_ = mean
    peer.covars_ = covariance
    expected, smoothed = peer.score_samples(steps, lengths)

    table = log_emissions(steps, mean, covariance)
    assert hmm_reference.log_likelihoods(table, starts, rows[-1], rows[:-1]).sum() == pytest.approx(
        expected, rel=1e-10
    )
    hmm_reference.smooth(table, starts, rows[:-1], np.ones(len(lengths)))
    np.testing.assert_allclose(table, smoothed, atol=1e-8)

    labels, found = lane_pass(steps, starts, rows, mean, covariance)
    assert found.log_likelihood == pytest.approx(expected, rel=1e-6)
    steps[0] *= 1000  # an outlier, which float32 may not hold
    by_piece = piece_log_likelihoods(pack_steps(steps, starts), rows, mean, covariance)
    pieces = np.split(steps, starts[1:-1])
    np.testing.assert_allclose(by_piece, [peer.score(piece) for piece in pieces], rtol=1e-5)
    steps[0] /= 1000
    previous = np.roll(labels, 1)
    previous[starts[:-1]] = 5
    np.testing.assert_array_equal(
        found.counts.ravel(), np.bincount(previous * 5 + labels, minlength=30)
    )
    padded = np.column_stack([steps, np.ones(len(steps))])
    moments = [np.tril(padded[labels == k].T @ padded[labels == k]) for k in range(5)]
    np.testing.assert_allclose(found.moments, moments, rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("lengths", [[1_000_000], [10_000] * 100])
def test_a_million_steps_keep_their_precision(lengths):
    rows, mean, covariance = parameters(3, 2)
    steps, starts = np.random.default_rng(3).normal(size=(1_000_000, 2)), np.cumsum([0, *lengths])
    peer = GaussianHMM(3, covariance_type="full")
    peer.startprob_ = rows[-1]
    peer.transmat_ = rows[:-1]
    peer.means_ = mean
    peer.covars_ = covariance
    found = lane_pass(steps, starts, rows, mean, covariance)[1]
    assert found.log_likelihood == pytest.approx(peer.score(steps, lengths), rel=2e-7)
    assert found.counts.sum() == found.moments[:, 2, 2].sum() == 1_000_000


@pytest.mark.parametrize("widest_is_reachable", [True, False])
def test_an_outlier_of_a_thousand_deviations(widest_is_reachable):
    covariance = np.array([0.01, 1, 1e4])[:, None, None] * np.eye(2)
    rows = np.full((4, 3), 1 / 3) if widest_is_reachable else np.tile([0.5, 0.5, 0], (4, 1))
    steps, mean = np.random.default_rng(4).normal(size=(6, 2)), np.zeros((3, 2))
    steps[3, 0] = 1000
    labels, found = lane_pass(steps, [0, 6], rows, mean, covariance)
    with np.errstate(divide="ignore"):
        expected = logsumexp(enumerate_paths(steps, rows, mean, covariance)[1])
    assert found.log_likelihood == pytest.approx(expected, rel=1e-6)
    assert reference_log_likelihood(steps, [0, 6], rows, mean, covariance) == pytest.approx(
        expected, rel=1e-12
    )
    assert labels[3] == (2 if widest_is_reachable else 1)


def test_the_ops_gradient_matches_finite_differences():
    rng, rows = np.random.default_rng(5), parameters(3, 1)[0]
    starts = pt.as_tensor(np.array([0, 4, 5, 9]))
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        verify_grad(
            lambda *x: HMMLogLikelihood()(*x, starts),
            [rng.normal(size=(9, 3)), rows[-1], rows[:-1]],
            rng=rng,
        )


def test_table_counts_have_the_chinese_restaurants_mean():
    rng, weights = np.random.default_rng(6), np.array([0.3, 0.7])
    counts = np.array([[5000.0, 40], [1, 3], [0, 900]])
    hyper = hdp.Concentrations(1.0, 2.0, 4.0, np.full(2, 30.0))
    drawn = np.array([hdp.draw_tables(rng, counts, weights, hyper)[0] for _ in range(4000)])
    for (j, k), customers in np.ndenumerate(counts):
        served = (2 if j == 2 else 4) * weights[k]
        chances = served / (np.arange(customers) + served + 30 * (j == k))
        error = np.sqrt((chances * (1 - chances)).sum() / len(drawn))
        assert abs(drawn[:, j, k].mean() - chances.sum()) <= Z_LIMIT * error


def test_emission_draws_match_scipys_inverse_wishart():
    rng, n, dims = np.random.default_rng(7), 20_000, 3
    steps, scale = rng.normal(1, 1, (6, dims)), parameters(1, dims)[2][0]
    padded = np.column_stack([steps, np.ones(6)])
    prior = NormalInverseWishart(np.full(n, 5.0), np.tile(scale, (n, 1, 1)), np.full(n, 2.0))
    mean, covariance = np.empty((n, dims)), np.empty((n, dims, dims))
    draw_emissions(
        rng, prior, np.tile(np.tril(padded.T @ padded), (n, 1, 1)), np.arange(n), mean, covariance
    )
    centre = steps.mean(axis=0)
    scatter = scale + (steps - centre).T @ (steps - centre) + 2 * 6 / 8 * np.outer(centre, centre)
    peer = stats.invwishart(11, scatter).rvs(n, random_state=rng)
    limit = stats.norm.sf(Z_LIMIT)
    for a, b in zip(*np.tril_indices(dims), strict=True):
        assert stats.ks_2samp(covariance[:, a, b], peer[:, a, b]).pvalue > limit
    white = np.linalg.solve(np.linalg.cholesky(covariance / 8), (mean - 6 / 8 * centre)[..., None])
    assert stats.kstest(white.ravel(), "norm").pvalue > limit
