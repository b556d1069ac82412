"""What PyMC and ArviZ users do with a model, on the paper's."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hmmlearn.hmm import GaussianHMM
from scipy import stats

import nobias_ppl as nb
from tests.tracks.small import Z_LIMIT, chain_error, random_walks, z_score

TRACKS = random_walks([10] * 20, scales=(0.2, 1.5))
STEPS = nb.GaussianSteps.links_of(TRACKS).displacement
RUN = {"chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}
QUICK = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}


def mean_log_variance(idata):
    posterior = idata["posterior"]
    logs = np.log(posterior["covariance"].sel(axis="x", other_axis="x"))
    return (posterior["initial"] * logs).sum("slot").to_numpy()


@pytest.fixture(scope="module")
def model():
    return nb.paper_model(TRACKS, max_states=3)


@pytest.fixture(scope="module")
def idata(model):
    return nb.sample(200, model=model, **RUN)


def test_plain_pm_sample_agrees_with_ours(model, idata):
    plain = pm.sample(200, model=model, **RUN)
    ours = mean_log_variance(idata)
    assert abs(z_score(mean_log_variance(plain), ours.mean(), chain_error(ours))) < Z_LIMIT
    assert (plain["posterior"]["alpha"].std("draw") > 0.3).all()


def test_log_likelihood_matches_hmmlearn_and_feeds_prior_sensitivity(model, idata):
    stored = idata["log_likelihood"]["steps"]
    assert np.isfinite(az.loo(idata).elpd)
    idata = pm.compute_log_likelihood(idata.drop_nodes("log_likelihood"), model=model, **QUICK)
    np.testing.assert_allclose(stored, idata["log_likelihood"]["steps"], atol=1e-3)
    draw = idata["posterior"].to_dataset().isel(chain=1, draw=7)
    other = GaussianHMM(3, "full")
    other.startprob_, other.transmat_ = draw["initial"].data, draw["transition"].data
    other.means_, other.covars_ = draw["mean"].data, draw["covariance"].data
    expected = [other.score(track) for track in STEPS.reshape(20, 10, 2)]
    np.testing.assert_allclose(idata["log_likelihood"]["steps"][1, 7], expected, rtol=1e-6)

    pm.stats.compute_log_prior(idata, var_names=["alpha"], model=model, **QUICK)
    expected = stats.lognorm(0.5, scale=2).logpdf(idata["posterior"]["alpha"])
    np.testing.assert_allclose(idata["log_prior"]["alpha"], expected, atol=1e-6)
    assert az.psense(idata, var_names=["alpha"], group="prior")["alpha"] > 0.05


def test_observe_replaces_the_steps(model, idata):
    doubled = nb.sample(100, model=pm.observe(model, {"steps": 2 * STEPS}), **RUN)
    ratio = nb.summarize(doubled)["D"].iloc[-1] / nb.summarize(idata)["D"].iloc[-1]
    assert ratio == pytest.approx(4, rel=0.1)


def test_do_fixes_a_concentration_or_the_transitions(model):
    fixed = nb.sample(200, model=pm.do(model, {"extra_kappa": 1e5, "gamma": 0.01}), **RUN)
    staying = np.diagonal(fixed["posterior"]["transition"], axis1=2, axis2=3)
    assert staying.min() > 0.999
    assert "gamma" not in fixed["posterior"]
    still = pm.do(model, {"transition": np.eye(3), "extra_kappa": 1.0})
    assert nb.summarize(nb.sample(50, model=still, **RUN))["D"].iloc[-1] == pytest.approx(2.25, 0.3)


def test_observe_replaces_the_steps_of_custom_emissions():
    with pm.Model() as model:
        D = pm.InverseGamma("D", 2, 1, shape=1)
        nb.CustomSteps(
            "steps",
            TRACKS,
            initial=[1.0],
            transition=[[1.0]],
            log_emission=lambda steps: -(steps**2).sum(axis=1)[:, None] / (2 * D) - pt.log(D),
            D=D,
        )
    found = nb.sample(300, tune=200, model=pm.observe(model, {"steps": 3 * STEPS}), **RUN)
    exact = stats.invgamma(2 + len(STEPS), scale=1 + ((3 * STEPS) ** 2).sum() / 2)
    assert abs(z_score(found["posterior"]["D"][..., 0], exact.mean())) < Z_LIMIT
    steps = (3 * STEPS) ** 2
    D = found["posterior"]["D"][..., 0]
    expected = -steps.sum() / (2 * D) - len(STEPS) * np.log(D)
    np.testing.assert_allclose(found["sample_stats"]["log_likelihood"], expected)
    np.testing.assert_allclose(found["log_likelihood"]["steps"].data.sum(axis=2), expected, 1e-5)
