"""The robust model's likelihood, in which the scores are integrated out."""

from functools import lru_cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorLike, TensorVariable

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.ops import KernelOp, as_float
from nobias_ppl.inference.pymc_internals import register_logp
from nobias_ppl.unmixing.distributions import STEP_METHOD, OnSubspace, register
from nobias_ppl.unmixing.kernels.integrated import Layout, corrections, log_ratios
from nobias_ppl.unmixing.subspace.record import Subspace


def cloud_variances(subspace: Subspace) -> np.ndarray:
    """(samples, axes) of the cloud: the samples' own spread, widened by each one's noise."""
    return 1 + np.outer(subspace.sample_noise, subspace.axis_noise)


def log_cloud(subspace: Subspace, coordinates: np.ndarray) -> np.ndarray:
    """(samples,) the cloud's log density of the first few `coordinates`."""
    variances = cloud_variances(subspace)[:, : coordinates.shape[1]]
    return -(coordinates**2 / variances + np.log(2 * np.pi * variances)).sum(axis=1) / 2


def axis_variance(subspace: Subspace, count: int, variance: float, misfit: float) -> np.ndarray:
    noise = subspace.axis_noise[: count - 1] * (variance / subspace.noise_variance)
    return noise + misfit * subspace.candidates[count].misfit


class Layouts:
    """The kernels' view of some coordinates, for any number of factors and any parameters."""

    def __init__(self, subspace: Subspace, coordinates: np.ndarray, weight: float = 1.0) -> None:
        self.subspace, self._fixed = subspace, {}
        for count in subspace.candidates:
            points = np.ascontiguousarray(coordinates[:, : count - 1], dtype=float)
            cloud = log_cloud(subspace, points)
            self._fixed[count] = points, subspace.sample_noise, cloud, weight

    def __call__(self, count: int, *parameters: np.ndarray) -> Layout | None:
        """None if the parameters, in the order of ``IntegratedMixture``, are out of bounds."""
        variance, misfit, concentration, purity, cloud = map(float, parameters[:5])
        positive = variance > 0 and misfit >= 0 and 0 < concentration < np.inf
        if not (count in self._fixed and positive and 0 <= purity < 1 and 0 <= cloud <= 1):
            return None
        return Layout(
            *self._fixed[count],
            axis_variance(self.subspace, count, variance, misfit),
            concentration,
            max(purity, 1e-300),
            min(max(cloud, 1e-300), 1 - 1e-16),
            _corrections(concentration, count),
        )


_corrections = lru_cache(maxsize=32)(corrections)


class IntegratedMixtureRV(OnSubspace):
    name = "integrated_mixture"
    signature = "(),(r,k),(),(),(),(),(),(r)->(n,k)"
    _print_name = ("IntegratedMixture", r"\operatorname{IntegratedMixture}")
    step_method = STEP_METHOD

    def padded_shape(self) -> tuple[int, ...]:
        return self.subspace.coordinates.shape

    def draw(self, rng: np.random.Generator, count: int, *parameters: Any) -> np.ndarray:
        vertices, variance, misfit, concentration, purity, cloud, _ = parameters
        space, n_samples = self.subspace, len(self.subspace.samples)
        coordinates = rng.normal(0, np.sqrt(cloud_variances(space)))
        scores = rng.dirichlet(np.full(count, concentration), n_samples)
        pure = rng.random(n_samples) < purity
        scores[pure] = np.eye(count)[rng.integers(count, size=pure.sum())]
        noise = np.outer(space.sample_noise, axis_variance(space, count, variance, misfit))
        mixed = rng.normal(scores @ vertices[:count, : count - 1], np.sqrt(noise))
        inside = pure | (rng.random(n_samples) >= cloud)
        coordinates[inside, : count - 1] = mixed[inside]
        return coordinates


def IntegratedMixture(
    name: str,
    subspace: Subspace,
    n_factors: TensorLike,
    vertices: TensorVariable,
    *,
    variance: TensorLike,
    misfit: TensorLike,
    concentration: TensorLike,
    purity: TensorLike,
    cloud: TensorLike,
    yields: TensorLike | None = None,
    replicates: float | None = None,
    observed: TensorLike | None = None,
) -> TensorVariable:
    """The samples' coordinates, with their scores integrated out. The step draws those afterwards.

    The first five parameters are each one number.

    Args:
        variance: of a gene's noise. The residuals put it at ``subspace.noise_variance``.
        misfit: multiplies the error that the subspace expects from patterns that are no factors.
        concentration: of the symmetric Dirichlet that mixed samples' scores may follow.
        purity: the chance that a sample holds a single factor.
        cloud: the chance that a mixed sample follows the samples' own normal spread instead of the
            Dirichlet, and so says only that the simplex contains it.
        yields: (most factors,) the signal that a unit of each factor gives. The samples show shares
            of signal, and the scores are those over the yields. By default they are log-normal,
            from the standard normal variable ``yield_errors`` that this adds to the model.
        replicates: how many samples count as one, by default ``subspace.replicates``. Above 1, a
            Potential named like the likelihood and ``_replicates`` takes that discount.
        observed: ``subspace.coordinates``.
    """
    if not subspace.anchored:
        raise UnsupportedModelError(f"{name!r} needs the robust model's subspace, not the paper's.")
    parameters = [as_float(p) for p in (variance, misfit, concentration, purity, cloud)]
    if any(parameter.ndim for parameter in parameters):
        raise UnsupportedModelError(
            f"Each parameter of {name!r} must be one number. To set them by sample or by factor, "
            "use nb.Scores and nb.LinearMixture."
        )
    op = IntegratedMixtureRV(subspace)
    if yields is None:
        errors = pm.Normal("yield_errors", shape=subspace.max_factors)
        yields = pt.exp(op.by_count("yield_sd", n_factors) * errors)
    parameters.append(as_float(yields) * np.ones(subspace.max_factors))
    mixture = register(name, op, n_factors, vertices, *parameters, observed=observed)
    weight = 1 / (subspace.replicates if replicates is None else replicates)
    if observed is not None and weight != 1:
        discount = Discount(subspace, weight)(mixture, *mixture.owner.inputs[2:])
        pm.Potential(f"{name}_replicates", discount)
    return mixture


class _LogDensity(KernelOp):
    __props__ = ("subspace",)

    def __init__(self, subspace: Subspace) -> None:
        self.subspace = subspace

    def output_ndims(self, inputs: list[Any]) -> list[int]:
        return [1]

    def compute(self, *inputs: np.ndarray) -> list[Any]:
        return [_log_ratios(self.subspace, *inputs) + log_cloud(self.subspace, inputs[0])]


class Discount(KernelOp):
    """What leaves each sample only `weight` of its log ratio to the cloud's density."""

    __props__ = ("subspace", "weight")

    def __init__(self, subspace: Subspace, weight: float) -> None:
        self.subspace, self.weight = subspace, weight

    def output_ndims(self, inputs: list[Any]) -> list[int]:
        return [0]

    def compute(self, *inputs: np.ndarray) -> list[Any]:
        total = _log_ratios(self.subspace, *inputs).sum()
        return [(self.weight - 1) * total if np.isfinite(total) else 0.0]


def _log_ratios(subspace: Subspace, coordinates: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
    count, vertices, nothing = int(inputs[0]), inputs[1], np.empty((0, 1))
    if (layout := Layouts(subspace, coordinates)(count, *inputs[2:])) is None:
        return np.full(len(coordinates), -np.inf)
    return log_ratios(vertices[:count, : count - 1].copy(), layout, nothing, nothing)


@register_logp(IntegratedMixtureRV)
def _logp(op: IntegratedMixtureRV, values: Any, rng: Any, size: Any, *inputs: Any, **_: Any) -> Any:
    return _LogDensity(op.subspace)(values[0], *inputs)
