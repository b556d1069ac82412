"""A modeler's variables on the factors: they stay whole, and R can still move."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.special import gammaln

import nobias_ppl as nb

QUICK = {"chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def problem():
    frame, truth = nb.simulate_mixtures(300, 30, 3, snr_db=25, random_seed=1)
    return nb.as_expression(frame, "linear"), truth


def mixture(subspace, count=3, concentration=1.0):
    vertices = nb.Vertices("vertices", subspace, count)
    scores = nb.Scores("scores", subspace, count, concentration)
    variance = pm.HalfNormal("variance", 0.1)
    nb.LinearMixture(
        "expression", subspace, count, vertices, scores, variance, observed=subspace.observed
    )
    return vertices, scores


def true_order(idata, truth):
    scores = nb.score_tables(idata)["mean"].to_numpy()
    return linear_sum_assignment(((scores[:, :, None] - truth[:, None]) ** 2).sum(axis=0))[1]


@pytest.mark.parametrize("sample", [nb.sample, pm.sample])
def test_a_deterministic_of_the_vertices_follows_its_factors_to_the_summary(problem, sample):
    (expression, truth), gene = problem, problem[1].signatures.std(axis=1).argmax()
    subspace = nb.project(expression, factors=3)
    with pm.Model():
        pm.Deterministic("level", subspace.signature(f"gene_{gene}", mixture(subspace)[0]))
        sampled = sample(100, tune=20, step=nb.ReversibleJump(pilot_sweeps=100), **QUICK)
    idata = nb.factor_result(sampled, subspace)
    level, expected = idata["posterior"]["level"], truth.signatures[gene]
    close = {"atol": 0.1 * expected.max()}
    found = level.mean(("chain", "draw"))
    np.testing.assert_allclose(found, expected[true_order(idata, truth.scores)], **close)
    if sample is nb.sample:
        drawn = sampled["posterior"]
        np.testing.assert_allclose(drawn["level"].mean(("chain", "draw")), found)
        np.testing.assert_allclose(
            drawn["level"], subspace.signature(f"gene_{gene}", drawn["vertices"].data)
        )
    summary = nb.unmixing_summary(idata)
    assert summary["n_factors"] == 3 and not summary["converged"]


def test_a_dirichlet_regression_on_the_scores_matches_that_on_the_true_shares():
    rng = np.random.default_rng(0)
    dose, slopes = np.linspace(-1, 1, 40), np.array([1.0, 0, -1])
    shares = np.array([rng.dirichlet(alpha) for alpha in 2 * np.exp(np.outer(dose, slopes))])
    signatures = nb.simulate_mixtures(300, 4, 3, signatures="sparse", random_seed=0)[1].signatures
    matrix = nb.as_expression(rng.normal(signatures @ shares.T, 1), "linear")
    subspace = nb.project(matrix, factors=3)
    with pm.Model():
        slope = pm.Normal("slope", shape=3)
        mixture(subspace, concentration=2 * pt.exp(dose[:, None] * slope))
        step = nb.ReversibleJump(pilot_sweeps=100)
        idata = nb.factor_result(nb.sample(100, tune=50, step=step, **QUICK), subspace)
    draws = idata["posterior"]["slope"].to_numpy()

    tried = rng.normal(size=(40_000, 1, 3))
    alpha = 2 * np.exp(dose[:, None] * tried)
    logs = (gammaln(alpha.sum(2)) + ((alpha - 1) * np.log(shares) - gammaln(alpha)).sum(2)).sum(1)
    weights, tried = np.exp(logs - logs.max()), tried[:, 0, true_order(idata, shares)]
    mean = np.average(tried, axis=0, weights=weights)
    sd = np.average((tried - mean) ** 2, axis=0, weights=weights) ** 0.5
    # Each chain by itself. Switched labels would put the outer slopes 1 apart, which is 3 sd.
    assert (abs(draws.mean(axis=1) - mean) < sd).all()
    assert (abs(np.log(draws.std(axis=(0, 1)) / sd)) < 0.4).all()


def test_jumps_are_accepted_beside_a_likelihood_on_every_samples_scores(problem):
    expression, truth = problem
    subspace = nb.project(expression, max_factors=4)
    with pm.Model():
        count = pm.DiscreteUniform("n_factors", 2, 4)
        pm.Potential("occam", pt.as_tensor(subspace.occam)[count])
        measured = np.random.default_rng(0).normal(truth.scores[:, 0], 0.01)
        pm.Normal("measured", mixture(subspace, count)[1][:, 0], 0.01, observed=measured)
        sampled = nb.sample(100, tune=20, step=nb.ReversibleJump(pilot_sweeps=400), **QUICK)
    idata = nb.factor_result(sampled, subspace)
    summary = nb.unmixing_summary(idata)
    assert summary["chains_started_at"] == [2, 4] and summary["n_factors_posterior"] == {"3": 1.0}
    assert summary["acceptance_rates"]["switch"] > 0.03
    assert abs(nb.score_tables(idata)["mean"]["factor_0"] - truth.scores[:, 0]).mean() < 0.01
    idata.attrs["max_rhat"] = 1.8e308
    assert "R-hat is over 100 " in nb.unmixing_summary(idata)["warnings"][0]
