"""The two unmixing models. They differ in their ``Subspace`` too: see ``project``."""

from typing import Any

import pymc as pm
import pytensor.tensor as pt

from nobias_ppl.unmixing.distributions import Imbalance, LinearMixture, Scores, Vertices
from nobias_ppl.unmixing.subspace.record import Subspace


def paper_unmixing_model(subspace: Subspace) -> pm.Model:
    """uBLU as its supplement has it, equations 5 to 8, with the Occam term."""
    with pm.Model() as model:
        n_factors = _number_of_factors(subspace)
        _mix(subspace, n_factors, Scores("scores", subspace, n_factors))
    return model


def robust_unmixing_model(subspace: Subspace) -> pm.Model:
    """uBLU for real matrices, whose samples need not fill the simplex, nor centre on it."""
    with pm.Model() as model:
        n_factors = _number_of_factors(subspace)
        # Below 1, replicates of any extreme mixture would be taken for a pure factor.
        concentration = pm.Pareto("concentration", alpha=1, m=1, initval=1.5)
        imbalance = Imbalance("imbalance", subspace, n_factors, sigma=0.3)
        _mix(subspace, n_factors, Scores("scores", subspace, n_factors, concentration, imbalance))
    return model


def _number_of_factors(subspace: Subspace) -> Any:
    if subspace.min_factors == subspace.max_factors:
        return subspace.max_factors
    n_factors = pm.DiscreteUniform("n_factors", subspace.min_factors, subspace.max_factors)
    pm.Potential("occam", pt.as_tensor(subspace.occam)[n_factors])
    return n_factors


def _mix(subspace: Subspace, n_factors: Any, scores: Any) -> None:
    # ν = 2, and p(γ) ∝ 1/γ over a range that no matrix of mean square 1 can leave.
    log_gamma = pm.Uniform("log_gamma", -40, 10, initval=-4)
    variance = pm.InverseGamma("noise_variance", alpha=1, beta=pt.exp(log_gamma) / 2)
    vertices = Vertices("vertices", subspace, n_factors)
    LinearMixture(
        "expression", subspace, n_factors, vertices, scores, variance, observed=subspace.observed
    )
