"""The step samples the model's posterior, or refuses by name."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import special, stats

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.sampling import sample
from nobias_ppl.tracks.residence.model import observe_stays, residence_model
from nobias_ppl.tracks.residence.sampler.step import ResidenceStep
from nobias_ppl.tracks.residence.summary import residence_summary
from tests.tracks.residence.experiments import simulated_stays
from tests.tracks.small import Z_LIMIT, weighted_mean, z_score


@pytest.fixture(scope="module")
def step():
    """So few tracks that the count is in doubt, and the prior is a fair proposal."""
    stays = simulated_stays(([1.5, 12], [0.6, 0.4]), n_cells=2, n_events=48, n_frames=100)
    return ResidenceStep(model=residence_model(stays, max_classes=2))


def test_the_step_has_the_density_and_gradient_of_the_model(step):
    model, target = step.model, step.target
    x, first = target.read(model.initial_point())
    x = x + np.random.default_rng(0).normal(0, 0.3, len(x))
    for setting in (first._replace(counts=(1,)), first._replace(counts=(2,))):
        point, (density, gradient) = target.point(x, setting), target(x, setting)
        assert density == pytest.approx(model.compile_logp(mode="FAST_COMPILE")(point))
        expected = model.compile_dlogp([model["log_weight"]], mode="FAST_COMPILE")(point)
        assert target.point(gradient, setting)["log_weight"].ravel() == pytest.approx(expected)


def prior_draws(n, rng):
    """The manual's priors, as the model's transformed values, and the log weights of the draws.

    The bleaching and the count come from narrower laws, which the weights undo.
    """
    first, ratio = (
        rng.normal(m, s, n) + rng.exponential(2.5, n) for m, s in [(0, 0.6), (1.2, 0.4)]
    )
    bleaching, count = rng.normal(np.log(0.02), 0.4, n), rng.integers(1, 3, n)
    draws = {
        "n_classes": count[:, None],
        "log_time_factor": np.stack([first, ratio], 1)[:, None],
        "log_weight": rng.normal(0, 1.5, (n, 1, 2)),
        "bleaching_log__": bleaching[:, None],
        "bleaching_cv_variance__": np.log(np.expm1(20 * (0.6 * rng.weibull(2, n)) ** 2)),
        "earlier_light_logit": rng.normal(-3, 2.5, n),
        "bleaching_score": rng.normal(size=(n, 4)),
    }
    draws |= {f"{name}_score": rng.normal(size=(n, 2, 2)) for name in ("time", "share")}
    for name, median in {"time": 0.15, "share": 0.2, "bleaching": 0.1}.items():
        draws[f"{name}_sd_log__"] = rng.normal(np.log(median), 0.7, (n, 1))
    wide, narrow = (stats.norm.logpdf(bleaching, np.log(0.02), sd) for sd in (2, 0.4))
    return draws, wide - narrow - 2.0 * count


def test_the_posterior_matches_importance_sampling(step):
    draws, log_weights = prior_draws(40_000, np.random.default_rng(0))
    for index in range(len(log_weights)):
        x, setting = step.target.read({name: values[index] for name, values in draws.items()})
        counts = np.array([0, 0, *setting.counts * 2])
        terms = step.target.likelihood(counts, step.target.parameters(x, setting))[0]
        log_weights[index] += terms.sum()
    assert 1 / (special.softmax(log_weights) ** 2).sum() > 150

    idata = sample(500, model=step.model, step=step, cores=1, random_seed=0, progressbar=False)
    ours = {name: array.data for name, array in idata["posterior"].data_vars.items()}
    pairs = {
        "count": (ours["n_classes"][..., 0], draws["n_classes"][:, 0]),
        "time": (ours["log_time_factor"][..., 0, 0], draws["log_time_factor"][:, 0, 0]),
        "ratio": (ours["log_time_factor"][..., 0, 1], draws["log_time_factor"][:, 0, 1]),
        "bleaching": (np.log(ours["bleaching"][..., 0]), draws["bleaching_log__"][:, 0]),
        "cv": (20 * ours["bleaching_cv"] ** 2, np.logaddexp(0, draws["bleaching_cv_variance__"])),
        "spread": (np.log(ours["time_sd"][..., 0]), draws["time_sd_log__"][:, 0]),
        "score": (ours["time_score"][..., 0, 0], draws["time_score"][:, 0, 0]),
    }
    assert 1.1 < pairs["count"][0].mean() < 1.9, "the jumps must matter"
    for name, (chains, values) in pairs.items():
        for feature in (np.asarray, lambda x, chains=chains: (x - chains.mean()) ** 2):
            expected = weighted_mean(feature(values), log_weights)
            assert abs(z_score(feature(chains), *expected)) < Z_LIMIT, name


def test_a_users_own_scalar_priors_are_summarised(step):
    with pm.Model(), pytensor.config.change_flags(mode="FAST_COMPILE"):
        count, bleaching = pm.DiscreteUniform("n_classes", 1, 1), pm.Beta("bleaching", 200, 800)
        fixed = dict.fromkeys(("time_sd", "share_sd", "bleaching_sd", "bleaching_cv"), 0.1)
        observe_stays(step.stays, max_classes=1, n_classes=count, bleaching=bleaching, **fixed)
        idata = sample(5, tune=0, chains=1, random_seed=0, progressbar=False)
    summary = residence_summary(idata)
    assert summary["conditions"]["WT"]["n_classes_posterior"] == {"1": 1.0}
    assert summary["bleaching_per_frame"]["lower"] > 0.04  # the data alone say 0.02
    assert not summary["converged"] and summary["diagnostics"]["unsettled"]


def test_models_that_the_step_would_get_wrong_are_refused(step):
    with pm.Model(), pytest.raises(UnsupportedModelError, match="does not order the classes"):
        observe_stays(step.stays, max_classes=2, residence_time=pm.LogNormal("t", 1, 2, shape=2))
    with pm.Model(), pytest.raises(UnsupportedModelError, match="Pass it as bleaching="):
        observe_stays(step.stays, bleaching=2 * pm.Beta("bleaching", 1, 9))
    with pm.Model(), pytensor.config.change_flags(mode="FAST_COMPILE"):
        observe_stays(step.stays, max_classes=2, n_classes=1 + pm.Bernoulli("extra", 0.5))
        with pytest.raises(UnsupportedModelError, match="computed from 'extra'"):
            ResidenceStep()
