"""What PyMC and ArviZ users do with any model, done with the two unmixing models."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import nobias_ppl as nb

BUILD = {"paper": nb.paper_unmixing_model, "robust": nb.robust_unmixing_model}
QUICK = {"tune": 20, "chains": 1, "random_seed": 0, "progressbar": False}
PYTHON = {"compile_kwargs": {"mode": "FAST_COMPILE"}, "progressbar": False}
pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("short_pilots")]


@pytest.fixture(scope="module", params=BUILD)
def problem(request):
    frame, truth = nb.simulate_mixtures(200, 16, 3, signatures="sparse", random_seed=0)
    subspace = nb.project(nb.as_expression(frame, "linear"), model=request.param, max_factors=4)
    return subspace, BUILD[request.param](subspace), truth


def test_plain_pm_sample_finds_the_truth_and_feeds_arviz(problem):
    subspace, model, truth = problem
    idata = pm.sample(200, model=model, compute_convergence_checks=False, **QUICK)
    scores = nb.score_tables(nb.factor_result(idata, subspace))["mean"].to_numpy()
    assert abs(np.sort(scores, axis=1) - np.sort(truth.scores, axis=1)).mean() < 0.04

    pm.compute_log_likelihood(idata, model=model, **PYTHON)
    pm.stats.compute_log_prior(idata, model=model, **PYTHON)
    assert np.isfinite(idata["log_likelihood"]["expression"]).all()
    assert np.isfinite(az.psense(idata, var_names=["noise_variance"])["noise_variance"])
    if not subspace.anchored:
        last = idata["posterior"].isel(chain=0, draw=-1)
        variance = float(last["noise_variance"])
        fitted = last["scores"].values @ last["vertices"].values
        along = stats.norm.logpdf(
            subspace.observed[:, :-1], fitted * subspace.spread, variance**0.5
        )
        outside = stats.chi2.logpdf(subspace.observed[:, -1], subspace.n_genes - 3, scale=variance)
        np.testing.assert_allclose(
            idata["log_likelihood"]["expression"][0, -1], along.sum(1) + outside
        )


def test_do_fixes_the_count_and_observe_replaces_the_data(problem):
    subspace, model, _ = problem
    data = model.rvs_to_values[model["expression"]].data
    fixed = pm.do(model, {"n_factors": np.int64(3)})
    first, second = (
        nb.factor_result(nb.sample(100, model=each, **QUICK), subspace)["factors"]["scores"]
        for each in (fixed, pm.observe(fixed, {"expression": data[::-1].copy()}))
    )
    assert first.sizes["factor"] == 3
    first, second = (np.sort(scores.mean(("chain", "draw")), axis=1) for scores in (first, second))
    assert abs(first - second[::-1]).mean() < 0.02 < 0.05 < abs(first - second).mean()


def test_loo_repeats_at_low_noise_and_gives_the_better_model_its_weight():
    frame, _ = nb.simulate_mixtures(500, 40, 3, snr_db=50, random_seed=0)
    options = {"model": "paper", "scale": "linear", "draws": 300, **QUICK}
    fits = {
        (count, seed): nb.unmix(frame, factors=count, **options | {"random_seed": seed})
        for count, seed in ((3, 0), (3, 1), (2, 0))
    }
    assert abs(az.loo(fits[3, 0]).elpd - az.loo(fits[3, 1]).elpd) < 10
    assert az.compare({"right": fits[3, 0], "too few": fits[2, 0]})["weight"]["right"] > 0.99
