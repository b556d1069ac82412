"""A changed prior, a Potential and a hyperprior each move the answer, and to the right place.

The reference is importance sampling from priors written again in NumPy. Each test also drops each
change from the reference in turn, to show that a step which ignored it would fail.
"""

import json

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import nobias_ppl as nb
from tests.tracks.small import Z_LIMIT, random_walks, weighted_mean, z_score

TRACKS = random_walks([5] * 4, dims=1, scales=(0.5, 1.6))
RUN = {"chains": 1, "random_seed": 0, "progressbar": False}


def check(found, reference, changes):
    """``reference(dropped)`` gives draws of each quantity, and their log-weights."""

    def worst(dropped):
        values, log_weights = reference(dropped)
        return max(abs(z_score(found[k], *weighted_mean(values[k], log_weights))) for k in found)

    assert worst(None) < Z_LIMIT
    for dropped in changes:
        assert worst(dropped) > Z_LIMIT, dropped


def two_state_rows(rng, stickiness):
    """β ~ Dirichlet(2, 2) and α = 3. Returns π₀ and π."""
    weight = rng.beta(2, 2, len(stickiness))[:, None]
    first = rng.beta(
        3 * weight + np.outer(stickiness, [0, 1, 0]),
        3 * (1 - weight) + np.outer(stickiness, [0, 0, 1]),
    )
    rows = np.stack([first, 1 - first], axis=-1)
    return rows[:, 0], rows[:, 1:]


def hmm_log_likelihood(initial, transition, log_emission):
    total = 0
    for track in np.diff(TRACKS.positions.reshape(4, 6), axis=1):
        predicted = initial
        for step in track:
            joint = predicted * np.exp(log_emission(step)) + 1e-300
            total = total + np.log(joint.sum(axis=1))
            predicted = np.einsum(
                "nj,njk->nk", joint / joint.sum(axis=1, keepdims=True), transition
            )
    return total


def hdp(stickiness):
    weights = nb.StateWeights("weights", 4, 2)
    return {
        "initial": nb.InitialStates("initial", weights, 3),
        "transition": nb.StickyTransitions("transition", weights, 3, stickiness),
    }


def test_conjugate_emissions_with_a_potential_a_hyperprior_and_any_stickiness():
    with pm.Model():
        scale = pm.LogNormal("scale", 0, 0.7)
        covariance = nb.InverseWishart("covariance", 3, scale * np.eye(1), 2)
        mean = nb.StepMeans("mean", covariance, 20)
        pm.Potential("belief", -2 * ((pt.log(covariance) - 0.7) ** 2).sum())
        nb.GaussianSteps(
            "steps", TRACKS, mean=mean, covariance=covariance, **hdp(pm.Uniform("kappa", 0.5, 4))
        )
        idata = nb.sample(1500, tune=150, step=nb.HDPHMMStep(sweeps=2, jumps=4), **RUN)
    updates = json.loads(idata.attrs["updates"])
    assert updates["scale"] == "NUTS"
    assert "Metropolis" in updates["covariance"]

    def reference(dropped, n=200_000):
        rng = np.random.default_rng(1)
        scale = np.exp(rng.normal(0, 0.7, n) * (dropped != "hyperprior"))
        variance = scale[:, None] / rng.chisquare(3, (n, 2))
        mean = rng.normal(0, np.sqrt(variance / 20))
        kappa = rng.gamma(2, 10, n) if dropped == "prior" else rng.uniform(0.5, 4, n)
        weights = hmm_log_likelihood(
            *two_state_rows(rng, kappa), stats.norm(mean, np.sqrt(variance)).logpdf
        )
        weights -= 2 * ((np.log(variance) - 0.7) ** 2).sum(axis=1) * (dropped != "potential")
        return {
            "scale": np.log(scale),
            "kappa": kappa,
            "variance": np.log(variance).mean(axis=1),
        }, weights

    posterior = idata["posterior"]
    found = {
        "scale": np.log(posterior["scale"]),
        "kappa": posterior["kappa"],
        "variance": np.log(posterior["covariance"].data).mean(axis=(2, 3, 4)),
    }
    check(found, reference, ["prior", "potential", "hyperprior"])


def test_custom_emissions_under_nuts():
    with pm.Model():
        D = pm.LogNormal("D", [-1.5, 1.5], 0.5)
        nb.CustomSteps(
            "steps",
            TRACKS,
            log_emission=lambda steps: -pt.abs(steps) / pt.sqrt(D) - pt.log(4 * D) / 2,
            D=D,
            **hdp(5),
        )
        idata = nb.sample(1000, tune=150, **RUN)
    assert json.loads(idata.attrs["updates"])["D"] == "NUTS"
    np.testing.assert_allclose(idata["steps"]["probability"].sum("state"), 1, rtol=1e-5)

    def reference(dropped, n=100_000):
        rng = np.random.default_rng(1)
        D = rng.lognormal([-1.5, 1.5], 0.5, (n, 2))
        initial, transition = two_state_rows(rng, np.full(n, 5))
        weights = hmm_log_likelihood(initial, transition, stats.laplace(0, np.sqrt(D)).logpdf)
        return {"D": np.log(D[:, 1]), "initial": initial[:, 0]}, weights * (dropped != "likelihood")

    found = {
        "D": np.log(idata["posterior"]["D"][..., 1]),
        "initial": idata["posterior"]["initial"][..., 0],
    }
    check(found, reference, ["likelihood"])


VARIANCES = np.array([0.3, 2.5])
FIXED_EMISSIONS = stats.norm(0, np.sqrt(VARIANCES)).logpdf


def test_plain_pm_sample_with_rates_and_a_constant_start():
    def rows(leaving, stack):
        return stack([stack([1 - leaving[0], leaving[0]]), stack([leaving[1], 1 - leaving[1]])])

    with pm.Model() as model:
        rate = pm.LogNormal("rate", 0, 1, shape=2)
        transition = rows(1 - pt.exp(-0.5 * rate), pt.stack)
        nb.GaussianSteps(
            "steps", TRACKS, initial=[0.8, 0.2], transition=transition, covariance=VARIANCES
        )
    idata = pm.sample(1000, tune=200, model=model, target_accept=0.9, **RUN)
    np.testing.assert_array_equal(idata["sample_stats"]["component_frames"].sum().item(), 20_000)

    def reference(dropped, n=100_000):
        rate = np.random.default_rng(1).lognormal(0, 1, (2, n))
        transition = rows(1 - np.exp(-0.5 * rate), np.stack).transpose(2, 0, 1)
        weights = hmm_log_likelihood(np.tile([0.8, 0.2], (n, 1)), transition, FIXED_EMISSIONS)
        return dict(enumerate(np.log(rate))), weights * (dropped != "likelihood")

    found = {k: np.log(idata["posterior"]["rate"][..., k]) for k in range(2)}
    check(found, reference, ["likelihood"])


def test_sticky_transitions_inside_an_expression_and_under_a_potential():
    damping = np.array([[1, 0.1], [1, 1]])
    with pm.Model():
        rows = hdp(2)
        pm.Potential("belief", 3 * rows["initial"][0])
        damped = rows["transition"] * damping
        rows["transition"] = pm.Deterministic("damped", damped / damped.sum(axis=1, keepdims=True))
        nb.GaussianSteps("steps", TRACKS, covariance=VARIANCES, **rows)
        idata = nb.sample(1500, **RUN)
    assert "slice" in json.loads(idata.attrs["updates"])["transition"]

    def reference(dropped, n=200_000):
        initial, transition = two_state_rows(np.random.default_rng(1), np.full(n, 2))
        damped = transition * (1 if dropped == "expression" else damping)
        damped /= damped.sum(axis=2, keepdims=True)
        weights = hmm_log_likelihood(initial, damped, FIXED_EMISSIONS)
        weights += 3 * initial[:, 0] * (dropped != "potential")
        return {"initial": initial[:, 0], "leaving": transition[:, 0, 1]}, weights

    posterior = idata["posterior"]
    found = {"initial": posterior["initial"][..., 0], "leaving": posterior["transition"][..., 0, 1]}
    check(found, reference, ["expression", "potential"])


def test_one_stickiness_for_each_state_with_a_fixed_start():
    with pm.Model():
        kappa = pm.LogNormal("kappa", [0, 1], 1.5)
        transition = nb.StickyTransitions("transition", nb.StateWeights("weights", 4, 2), 3, kappa)
        nb.GaussianSteps(
            "steps", TRACKS, initial=[0.5, 0.5], transition=transition, covariance=VARIANCES
        )
        idata = nb.sample(2000, **RUN)
    assert "conjugate" in json.loads(idata.attrs["updates"])["transition"]

    def reference(dropped, n=200_000):
        rng = np.random.default_rng(1)
        kappa, weight = rng.lognormal([0, 1], 1.5, (n, 2)), rng.beta(2, 2, (n, 1))
        first = rng.beta(3 * weight + kappa * [1, 0], 3 * (1 - weight) + kappa * [0, 1])
        transition = np.stack([first, 1 - first], axis=-1)
        weights = hmm_log_likelihood(np.full((n, 2), 0.5), transition, FIXED_EMISSIONS)
        return dict(enumerate(np.log(kappa.T))), weights * (dropped != "likelihood")

    found = {k: np.log(idata["posterior"]["kappa"][..., k]) for k in range(2)}
    check(found, reference, ["likelihood"])


def test_a_bound_on_gamma_that_has_a_prior_of_its_own():
    """Two states are certain, so the likelihood is proportional to γ, and p(upper) to upper."""
    tracks = random_walks([20] * 4, dims=1, scales=(0.1, 10))
    with pm.Model():
        gamma = pm.Uniform("gamma", 0, pm.Uniform("upper", 0, 0.002))
        weights = nb.StateWeights("weights", gamma, 2)
        nb.GaussianSteps(
            "steps",
            tracks,
            initial=nb.InitialStates("initial", weights, 3),
            transition=nb.StickyTransitions("transition", weights, 3, 5),
            covariance=[0.01, 100],
        )
        idata = nb.sample(1500, step=nb.HDPHMMStep(sweeps=1, jumps=0), **RUN)
    assert abs(z_score(idata["posterior"]["upper"], 0.002 * 2 / 3)) < Z_LIMIT


def test_densities_match_scipy():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        count = nb.StateCount("count", 0.7, 4)
        weights = nb.StateWeights("weights", 5, 4, count)
        nb.InitialStates("initial", weights, 2)
        nb.StickyTransitions("transition", weights, 3, [7, 1, 4, 2])
        nb.StepMeans("mean", nb.InverseWishart("covariance", 4, [[2, 1], [1, 3]], 4), 6)
    rows, transition = np.pad(rng.dirichlet(np.ones(3), 5), [(0, 0), (0, 1)]), np.eye(4)
    transition[:3] = rows[2:]
    covariance = stats.invwishart(5, np.eye(2)).rvs(4, random_state=rng)
    mean = rng.normal(size=(4, 2))
    point = {
        "count": 3,
        "weights": rows[0],
        "initial": rows[1],
        "transition": transition,
        "covariance": covariance,
        "mean": mean,
    }
    beta = rows[0, :3]
    expected = [
        stats.boltzmann(0.7, 4, loc=1).logpmf(3),
        stats.dirichlet(np.full(3, 5 / 3)).logpdf(beta),
        stats.dirichlet(2 * beta).logpdf(rows[1, :3]),
        sum(
            stats.dirichlet(3 * beta + np.diag([7, 1, 4])[j]).logpdf(transition[j, :3])
            for j in range(3)
        ),
        sum(stats.invwishart(4, [[2, 1], [1, 3]]).logpdf(c) for c in covariance),
        sum(
            stats.multivariate_normal(cov=c / 6).logpdf(m)
            for m, c in zip(mean, covariance, strict=True)
        ),
    ]
    assert model.compile_logp(sum=False, mode="FAST_COMPILE")(point) == pytest.approx(expected)
