"""uBLU with shares that were measured in a few samples, and an outcome that depends on the shares.

    uv run python models/ublu_known_shares.py

No sample is near a vertex, so the expression alone would leave the shares' size uncertain.
"""

import os

import arviz as az
import numpy as np
import pymc as pm

import nobias_ppl as nb

QUICK = os.environ.get("NOBIAS_QUICK") == "1"
TRUE_MEANS = np.array([2.0, 0.0, -1.0])

if __name__ == "__main__":
    matrix, truth = nb.simulate_mixtures(1000, 30, n_factors=3, concentration=4, random_seed=1)
    rng = np.random.default_rng(1)
    counted = rng.normal(truth.scores[:6], 0.02)  # as by flow cytometry, in the first six samples
    outcome = rng.normal(truth.scores @ TRUE_MEANS, 0.2)
    subspace = nb.project(nb.as_expression(matrix, "linear"), factors=3)

    with pm.Model():
        vertices = nb.Vertices("vertices", subspace, 3)
        scores = pm.Dirichlet("scores", [4, 4, 4], shape=(30, 3))
        variance = pm.LogNormal("variance", np.log(subspace.noise_variance), 1)
        nb.LinearMixture(
            "expression", subspace, 3, vertices, scores, variance, observed=subspace.observed
        )
        # These two give the factors their meaning, so they keep this order in every result.
        pm.Normal("counted", scores[:6], 0.02, observed=counted)
        means = pm.Normal("means", 0, 3, shape=3)  # the outcome of a sample of one type
        pm.Normal("outcome", scores @ means, pm.HalfNormal("scatter", 1), observed=outcome)

        length = {"draws": 30, "tune": 20, "chains": 2, "cores": 1} if QUICK else {}
        sampled = nb.sample(random_seed=1, **length)

    print(az.summary(sampled, var_names=["means", "scatter"]))
    print("Truth: means", TRUE_MEANS, "scatter 0.2")
    idata = nb.factor_result(sampled, subspace)
    shares = nb.score_tables(idata)["mean"].to_numpy()
    print(f"RMSE of the shares: {np.sqrt(((shares - truth.scores) ** 2).mean()):.3f}")
    print("Converged:", bool(sampled.attrs["converged"]))
