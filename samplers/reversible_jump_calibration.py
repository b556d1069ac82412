"""Simulation-based calibration of the reversible-jump step.

    uv run python -m samplers.reversible_jump_calibration [--bug labellings]

It writes a rank plot beside itself, and exits with status 1 if the ranks are not uniform.
"""

import argparse
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pymc as pm

import nobias_ppl as nb
from nobias_ppl.unmixing.sampler.explicit import moves
from nobias_ppl.unmixing.subspace.paper import log_prior_mass
from nobias_ppl.unmixing.subspace.record import normal_prior
from samplers.ranks import KEPT_DRAWS, conclude, rank

N_SAMPLES, N_GENES, MAX_FACTORS = 6, 8, 4
# None of these depends on the factors' labels.
QUANTITIES = ("factors", "noise", "concentration", "reach", "top score", "fit")


def fixed_subspace():
    """Proper priors that owe nothing to the data, with a positivity limit that binds."""
    priors = []
    for count in range(2, MAX_FACTORS + 1):
        limits = np.full((count - 1, 1), 0.5)
        prior = normal_prior(np.eye(count)[:, 1:], variance=1.0)
        prior = prior._replace(limits=limits, limit_norms=np.linalg.norm(limits, axis=0))
        priors.append(prior._replace(log_constant=log_prior_mass(prior, 200_000)))
    return nb.Subspace.fixed(N_SAMPLES, N_GENES, priors)


def build_model(subspace):
    with pm.Model() as model:
        count = pm.DiscreteUniform("n_factors", 2, MAX_FACTORS)
        variance = pm.LogNormal("variance", np.log(0.15), 0.5)
        concentration = pm.LogNormal("concentration", 0, 0.5)
        scores = nb.Scores("scores", subspace, count, concentration)
        vertices = nb.Vertices("vertices", subspace, count)
        data = pm.Data("data", subspace.observed)
        nb.LinearMixture("expression", subspace, count, vertices, scores, variance, observed=data)
    return model


def quantities(values, data):
    fitted = values["scores"] @ values["vertices"]
    return [
        values["n_factors"],
        values["variance_log__"],
        values["concentration_log__"],
        np.linalg.norm(values["vertices"], axis=1).max(),
        values["scores"][0].max(),
        ((data[:, :-1] - fitted) ** 2).sum(),
    ]


def planted(bug):
    """A wrong acceptance ratio: one that forgets the R! labellings."""
    if bug == "labellings":
        return patch.object(moves, "gammaln", lambda count: 0.0)
    return nullcontext()


def ranks(replicates, thin, jumps=3, bug=None, seed=0):
    """(replicates, quantities) ranks from 0 to KEPT_DRAWS, with ties broken at random."""
    rng = np.random.default_rng(seed)
    model = build_model(fixed_subspace())
    variables = [*model.free_RVs, model["expression"]]
    truths = pm.draw(variables, replicates, random_seed=rng, mode="FAST_COMPILE")
    step = nb.ReversibleJump(model=model, sweeps=2, jumps=jumps, pilot_sweeps=4 * thin * jumps)
    start, found = model.initial_point(), []
    with planted(bug):
        for drawn in zip(*truths, strict=True):
            truth = {variable.name: value for variable, value in zip(variables, drawn, strict=True)}
            truth |= {
                f"{name}_log__": np.log(truth[name]) for name in ("variance", "concentration")
            }
            data = truth["expression"]
            pm.set_data({"data": data}, model=model)
            step.fit_proposals()
            step.setup_chain(rng.spawn(1)[0], 0, 0)
            point, draws = start, []
            for _ in range(3 + KEPT_DRAWS):
                for _ in range(thin):
                    point, _ = step.step(point)
                draws.append(quantities(point, data))
            found.append(rank(quantities(truth, data), draws, rng))
    return np.array(found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--thin", type=int, default=6)
    parser.add_argument("--jumps", type=int, default=12)
    parser.add_argument("--bug", choices=["labellings"])
    args = parser.parse_args()
    found = ranks(args.replicates, args.thin, args.jumps, args.bug)
    conclude(found, QUANTITIES, "reversible_jump", args.bug)
