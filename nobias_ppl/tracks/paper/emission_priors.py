"""The normal-inverse-Wishart prior of the paper's emissions, as two distributions."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from scipy.stats import invwishart

from nobias_ppl.inference.ops import NumpyRV, as_float


def log_determinant(matrices: Any) -> Any:
    return 2 * pt.log(pt.diagonal(pt.linalg.cholesky(matrices), axis1=-2, axis2=-1)).sum(axis=-1)


class InverseWishartRV(NumpyRV):
    name = "inverse_wishart"
    signature = "(k),(k,d,d)->(k,d,d)"
    _print_name = ("InverseWishart", "\\operatorname{InverseWishart}")

    def rng_fn(self, rng: Any, df: Any, scale: Any, size: Any) -> Any:
        draws = [invwishart.rvs(*pair, random_state=rng) for pair in zip(df, scale, strict=True)]
        return np.reshape(draws, scale.shape)


class InverseWishart(pm.Continuous):
    """(components, dims, dims) covariances of a step, in µm². Only ``HDPHMMStep`` samples them.

    Args:
        df: degrees of freedom, above dims - 1: one number, or one for each component.
        scale: (dims, dims) or (components, dims, dims).
        max_states: the number of components.
    """

    rv_op = InverseWishartRV()

    @classmethod
    def dist(cls, df: Any, scale: Any, max_states: int, **kwargs: Any) -> Any:
        ones = np.ones(max_states)
        return super().dist([as_float(df) * ones, as_float(scale) * ones[:, None, None]], **kwargs)

    def support_point(rv: Any, *parameters: Any) -> Any:
        return parameters[-1] / parameters[-2][:, None, None]

    def logp(value: Any, df: Any, scale: Any) -> Any:
        dims = value.shape[-1]
        density = df * (log_determinant(scale) - dims * np.log(2)) / 2
        density -= (df + dims + 1) * log_determinant(value) / 2
        density -= (scale * pt.linalg.inv(value)).sum(axis=(1, 2)) / 2
        axis = pt.arange(dims)
        density -= (pt.gammaln((df[:, None] - axis) / 2) + axis * np.log(np.pi) / 2).sum(axis=1)
        return check_parameters(density.sum(), df > dims - 1)


class StepMeansRV(NumpyRV):
    name = "step_means"
    signature = "(k,d,d),(k)->(k,d)"
    _print_name = ("StepMeans", "\\operatorname{StepMeans}")

    def rng_fn(self, rng: Any, covariance: Any, strength: Any, size: Any) -> Any:
        roots = np.linalg.cholesky(covariance / strength[:, None, None])
        return np.einsum("kab,kb->ka", roots, rng.normal(size=covariance.shape[:2]))


class StepMeans(pm.Continuous):
    """(components, dims) mean steps, each Normal(0, Σ / strength).

    Args:
        covariance: Σ, an ``InverseWishart`` variable.
        strength: how many steps' worth of belief that there is no drift.
    """

    rv_op = StepMeansRV()

    @classmethod
    def dist(cls, covariance: Any, strength: Any, **kwargs: Any) -> Any:
        ones = np.ones(covariance.type.shape[0])
        return super().dist([covariance, as_float(strength) * ones], **kwargs)

    def support_point(rv: Any, *parameters: Any) -> Any:
        return pt.zeros_like(parameters[-2][:, 0])

    def logp(value: Any, covariance: Any, strength: Any) -> Any:
        square = (value[:, :, None] * pt.linalg.inv(covariance) * value[:, None]).sum(axis=(1, 2))
        density = value.shape[-1] * pt.log(strength / (2 * np.pi)) - log_determinant(covariance)
        return check_parameters((density - strength * square).sum() / 2, strength > 0)
