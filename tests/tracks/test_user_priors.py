"""A changed prior, a Potential and a hyperprior each move the answer, and to the right place.

The reference is importance sampling from priors written again in NumPy. Each test also drops each
change from the reference in turn, to show that a step which ignored it would fail.
"""

import json

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from nobias_ppl.tracks.camera.kernels.moments import Camera
from scipy import stats

import nobias_ppl as nb
from nobias_ppl.tracks.camera.kernels.packed_links import PackedCamera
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


def hdp(stickiness, n_states=None):
    weights = nb.StateWeights("weights", 4, 2, n_states)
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
        idata = nb.sample(1500, tune=150, step=nb.HDPHMMStep(sweeps=2), **RUN)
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


def test_camera_with_a_bounded_prior_a_potential_and_a_hyperprior():
    with pm.Model():
        n_states = pm.DiscreteUniform("n_states", 1, 2)
        centre = pm.Normal("centre", 1, 1)
        D = pm.LogNormal("D", centre, 0.8, shape=2)
        error = pm.Uniform("error", 0.25, 0.45)
        pm.Potential("belief", -1.5 * n_states)
        nb.CameraTracks(
            "steps", TRACKS, D=D, localization_error=error, exposure=0.4, **hdp(5, n_states)
        )
        idata = nb.sample(1500, tune=100, **RUN)
    updates = json.loads(idata.attrs["updates"])
    assert updates["centre"] == "NUTS"
    assert "Hamiltonian" in updates["D"]
    links = nb.CameraTracks.links_of(TRACKS)
    data = PackedCamera(links.displacement, links.starts, links.span, links.noise, 0.0)

    def reference(dropped, n=30_000):
        rng = np.random.default_rng(1)
        counts, centre = rng.integers(1, 3, n), 1 + rng.normal(size=n) * (dropped != "hyperprior")
        D = rng.lognormal(centre[:, None, None], 0.8, (n, 2, 1))
        error = np.abs(rng.normal(0, 0.1, n)) if dropped == "prior" else rng.uniform(0.25, 0.45, n)
        initial, transition = two_state_rows(rng, np.full(n, 5))
        initial[counts == 1], transition[counts == 1] = 1, 1
        weights = [
            data.total(
                Camera(
                    initial[i, :k].copy(),
                    transition[i, :k, :k].copy(),
                    D[i, :k],
                    np.zeros(k),
                    error[i],
                    0.8,
                    0.5,
                    0.0,
                    1.0,
                )
            )
            for i, k in enumerate(counts)
        ]
        values = {
            "n_states": counts,
            "centre": centre,
            "error": error,
            "D": np.log(D).mean(axis=(1, 2)),
        }
        return values, weights - 1.5 * counts * (dropped != "potential")

    found = {name: idata["posterior"][name] for name in ("n_states", "centre", "error")}
    check(
        found | {"D": np.log(idata["posterior"]["D"].data).mean(axis=-1)},
        reference,
        ["prior", "potential", "hyperprior"],
    )


def test_densities_match_scipy():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        count = nb.StateCount("count", 0.7, 4)
        weights = nb.StateWeights("weights", 5, 4, count)
        nb.InitialStates("initial", weights, 2)
        nb.StickyTransitions("transition", weights, 3, 7)
        nb.StepMeans("mean", nb.InverseWishart("covariance", 4, [[2, 1], [1, 3]], 4), 6)
    rows, transition = np.pad(rng.dirichlet(np.ones(3), 5), [(0, 0), (0, 1)]), np.eye(4)
    transition[:3] = rows[2:]
    covariance, mean = (
        stats.invwishart(5, np.eye(2)).rvs(4, random_state=rng),
        rng.normal(size=(4, 2)),
    )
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
            stats.dirichlet(3 * beta + 7 * np.eye(3)[j]).logpdf(transition[j, :3]) for j in range(3)
        ),
        sum(stats.invwishart(4, [[2, 1], [1, 3]]).logpdf(c) for c in covariance),
        sum(
            stats.multivariate_normal(cov=c / 6).logpdf(m)
            for m, c in zip(mean, covariance, strict=True)
        ),
    ]
    assert model.compile_logp(sum=False, mode="FAST_COMPILE")(point) == pytest.approx(expected)
