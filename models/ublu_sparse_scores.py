"""uBLU with a sparse prior on the scores, for samples that each hold few of the factors.

    uv run python models/ublu_sparse_scores.py

To use your own matrix, replace the simulation with ``nb.read_expression("matrix.txt")``.
"""

import os

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt

import nobias_ppl as nb

QUICK = os.environ.get("NOBIAS_QUICK") == "1"
TRUE_CONCENTRATION = 0.3

if __name__ == "__main__":
    matrix, truth = nb.simulate_mixtures(
        500, 60, n_factors=4, concentration=TRUE_CONCENTRATION, random_seed=1
    )
    # The principal axes, the prior of the signatures and the Occam term all come from the matrix.
    subspace = nb.project(nb.as_expression(matrix, "linear"), model="paper", max_factors=6)

    with pm.Model():
        # Each further factor is half as likely. Entries 0 and 1 are counts that cannot occur.
        odds = np.where(np.arange(7) < 2, 0, 0.5 ** np.arange(7))
        n_factors = pm.Categorical("n_factors", odds / odds.sum())
        pm.Potential("occam", pt.as_tensor(subspace.occam)[n_factors])

        # The paper fixes this at 1. Below 1, most of a sample goes to one or two factors.
        concentration = pm.LogNormal("concentration", np.log(0.3), 0.7)
        # The matrix is scaled to a mean square of 1, so this is the noise relative to the signal.
        noise = pm.HalfNormal("noise", 0.5)

        vertices = nb.Vertices("vertices", subspace, n_factors)
        scores = nb.Scores("scores", subspace, n_factors, concentration)
        nb.LinearMixture(
            "expression",
            subspace,
            n_factors,
            vertices,
            scores,
            noise**2,
            observed=subspace.observed,
        )
        length = {"draws": 30, "tune": 20, "chains": 2, "cores": 1} if QUICK else {}
        sampled = nb.sample(random_seed=1, **length)

    idata = nb.factor_result(sampled, subspace)
    print(az.summary(idata, var_names=["concentration", "noise_sd"]))
    print(f"Truth: concentration {TRUE_CONCENTRATION}, noise_sd {truth.noise_variance**0.5:.1f}")
    print("Number of factors (truth 4):", nb.unmixing_summary(idata)["n_factors_posterior"])
    print("Converged:", bool(idata.attrs["converged"]))
    print(nb.score_tables(idata)["mean"].head().round(2))
