"""The two unmixing models. They differ in their ``Subspace`` too: see ``project``."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from nobias_ppl.unmixing.distributions import LinearMixture, Scores, Vertices
from nobias_ppl.unmixing.integrated_mixture import IntegratedMixture
from nobias_ppl.unmixing.subspace.record import Subspace


def paper_unmixing_model(subspace: Subspace) -> pm.Model:
    """uBLU as its supplement has it, equations 5 to 8, with the Occam term."""
    with pm.Model() as model:
        n_factors = _number_of_factors(subspace, subspace.occam)
        scores = Scores("scores", subspace, n_factors)
        # ν = 2, and p(γ) ∝ 1/γ over a range that no matrix of mean square 1 can leave.
        log_gamma = pm.Uniform("log_gamma", -40, 10)
        variance = pm.InverseGamma("noise_variance", alpha=1, beta=pt.exp(log_gamma) / 2)
        vertices = Vertices("vertices", subspace, n_factors)
        LinearMixture(
            "expression",
            subspace,
            n_factors,
            vertices,
            scores,
            variance,
            observed=subspace.observed,
        )
    return model


def robust_unmixing_model(subspace: Subspace) -> pm.Model:
    """uBLU for real matrices, whose genes misfit and whose samples need not fill the simplex."""
    with pm.Model() as model:
        n_factors = _number_of_factors(subspace, subspace.evidence)
        # What the residuals say of the noise. The likelihood sees only the coordinates.
        half_freedom = subspace.n_genes * max(len(subspace.samples) - subspace.max_factors, 1) / 2
        variance = pm.InverseGamma(
            "noise_variance", half_freedom, half_freedom * subspace.noise_variance
        )
        IntegratedMixture(
            "expression",
            subspace,
            n_factors,
            Vertices("vertices", subspace, n_factors),
            variance=variance,
            misfit=pm.LogNormal("misfit", 0, 0.75),
            concentration=pm.LogNormal("concentration", np.log(2.5), 0.7),
            purity=pm.Beta("purity", 1, 2),
            cloud=pm.Beta("cloud", 1, 1),
            observed=subspace.coordinates,
        )
    return model


def _number_of_factors(subspace: Subspace, log_factors: np.ndarray) -> TensorVariable | int:
    if subspace.min_factors == subspace.max_factors:
        return subspace.max_factors
    n_factors = pm.DiscreteUniform("n_factors", subspace.min_factors, subspace.max_factors)
    pm.Potential("occam", pt.as_tensor(log_factors)[n_factors])
    return n_factors
