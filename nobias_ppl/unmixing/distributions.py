"""The distributions of the unmixing model.

PyMC variables have fixed shapes, so each is padded with zeros to the subspace's largest number of
factors. Its density is over the entries in use, and is normalised for each number of factors.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pytensor.tensor import TensorLike, TensorVariable
from scipy import stats

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.ops import KernelOp, NumpyRV, as_float
from nobias_ppl.inference.pymc_internals import register_logp, register_support_point
from nobias_ppl.unmixing.kernels.scores import SMALLEST_SCORE
from nobias_ppl.unmixing.kernels.vertices import (
    anchored_density,
    draw_anchored,
    draw_normal,
    vertex_log_density,
)
from nobias_ppl.unmixing.subspace.record import Subspace

STEP_METHOD = "nobias_ppl.unmixing.sampler.step:ReversibleJump"


class OnSubspace(NumpyRV):
    """One unbatched variable whose first parameter is the number of factors."""

    __props__ = (*NumpyRV.__props__, "subspace")

    def __init__(self, subspace: Subspace, **properties: Any) -> None:
        self.subspace = subspace
        super().__init__(**properties)

    def padded_shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, count: int, *parameters: Any) -> np.ndarray:
        raise NotImplementedError

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> Any:
        return self.padded_shape()

    def rng_fn(self, rng: np.random.Generator, count: Any, *parameters: Any) -> np.ndarray:
        if int(count) not in self.subspace.candidates:
            raise ValueError(
                f"The prior drew {count} factors, but the subspace allows "
                f"{self.subspace.min_factors} to {self.subspace.max_factors}. Truncate the prior."
            )
        return padded(self.draw(rng, int(count), *parameters[:-1]), self.padded_shape())

    def in_use(self, count: Any) -> Any:
        return pt.arange(self.subspace.max_factors) < count

    def by_count(self, field: str, count: Any) -> Any:
        """A field of the candidate with `count` factors."""
        candidates = self.subspace.candidates
        table = np.array([getattr(candidates[known], field) for known in sorted(candidates)])
        return pt.as_tensor(table)[pt.clip(count - min(candidates), 0, len(table) - 1)]


def padded(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """`array` in the leading corner of zeros."""
    whole = np.zeros(shape)
    whole[tuple(map(slice, array.shape))] = array
    return whole


class VerticesRV(OnSubspace):
    name = "vertices"
    signature = "()->(r,k)"
    _print_name = ("Vertices", r"\operatorname{Vertices}")

    def padded_shape(self) -> tuple[int, ...]:
        return self.subspace.max_factors, self.subspace.max_factors - 1

    def draw(self, rng: np.random.Generator, count: int, *parameters: Any) -> np.ndarray:
        prior = self.subspace.candidates[count].prior
        if not self.subspace.anchored:
            return draw_normal(rng, prior)
        vertices = draw_anchored(rng, prior)
        while anchored_density(vertices, prior, vertices.copy()) == -np.inf:
            vertices = draw_anchored(rng, prior)
        vertices[prior.n_named :] = rng.permutation(vertices[prior.n_named :])
        return vertices


class ScoresRV(OnSubspace):
    name = "scores"
    signature = "(),(n,r)->(n,r)"
    _print_name = ("Scores", r"\operatorname{Scores}")
    __props__ = (*OnSubspace.__props__, "by_factor")

    def __init__(self, subspace: Subspace, by_factor: bool, **properties: Any) -> None:
        self.by_factor = by_factor
        super().__init__(subspace, **properties)

    def padded_shape(self) -> tuple[int, ...]:
        return len(self.subspace.samples), self.subspace.max_factors

    def draw(self, rng: np.random.Generator, count: int, *parameters: Any) -> np.ndarray:
        alpha = parameters[0][:, :count]
        return np.maximum([rng.dirichlet(row) for row in alpha], 2 * SMALLEST_SCORE)


class LinearMixtureRV(OnSubspace):
    name = "linear_mixture"
    signature = "(),(r,k),(n,r),(n)->(n,r)"
    _print_name = ("LinearMixture", r"\operatorname{LinearMixture}")
    step_method = STEP_METHOD

    def padded_shape(self) -> tuple[int, ...]:
        return self.subspace.observed.shape

    def draw(self, rng: np.random.Generator, count: int, *parameters: Any) -> np.ndarray:
        vertices, scores, variance = parameters
        space = self.subspace
        inflation = np.ones(len(space.spread))
        inflation[: count - 1] = space.candidates[count].inflation
        coordinates = rng.normal(
            scores @ vertices * space.spread, np.sqrt(np.outer(variance, inflation))
        )
        outside = variance * rng.chisquare(space.n_genes - len(space.spread), len(variance))
        if space.gene_map is not None and count < space.max_factors:
            coordinates[:, count - 1 :], outside = _principal_noise(rng, space, count, variance)
        return np.column_stack([coordinates, outside])


def _principal_noise(
    rng: np.random.Generator, subspace: Subspace, count: int, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fresh noise along its own principal axes, and each sample's squared distance from those.

    A matrix's axes beyond its factors are those along which its noise happens to be largest. The
    likelihood reads only a sample's sum of squares over them and the rest, which this leaves
    chi-squared.
    """
    n_samples, n_free = len(variance), subspace.n_genes - count + 1
    if n_free < n_samples:
        root = rng.normal(size=(n_samples, n_free))
        gram = root @ root.T
    else:
        gram = stats.wishart.rvs(n_free, np.eye(n_samples), random_state=rng)
    scales, n_axes = np.sqrt(variance / subspace.sample_noise), subspace.max_factors - count
    squares, vectors = np.linalg.eigh(gram * np.outer(scales, scales))
    along = (vectors * np.sqrt(np.maximum(squares, 0)))[:, : -n_axes - 1 : -1]
    along *= rng.choice([-1, 1], n_axes) * np.sqrt(subspace.sample_noise)[:, None]
    return along, variance * gram.diagonal() - (along**2).sum(axis=1)


def register(name: str, op: OnSubspace, n_factors: Any, *parameters: Any, **keywords: Any) -> Any:
    count = pt.as_tensor(n_factors)
    if count.ndim or not count.dtype.startswith(("int", "uint")):
        raise UnsupportedModelError(
            f"The number of factors of {name!r} is {count}, which is not one whole number. Give a "
            "constant, or a discrete variable such as pm.DiscreteUniform or pm.Poisson."
        )
    _, variable = op(count, *parameters, rng=pt.random.shared_rng(seed=None), return_next_rng=True)
    return pm.modelcontext(None).register_rv(variable, name, **keywords)


def _shape_of(value: TensorVariable) -> tuple[int, ...]:
    shape = value.type.shape
    return tuple(value.shape.eval(mode="FAST_COMPILE") if None in shape else shape)


def Vertices(name: str, subspace: Subspace, n_factors: TensorLike) -> TensorVariable:
    """The signatures in whitened coordinates, (factors, axes). The subspace holds their prior."""
    return register(name, VerticesRV(subspace), n_factors)


def Scores(
    name: str,
    subspace: Subspace,
    n_factors: TensorLike,
    concentration: TensorLike = 1.0,
) -> TensorVariable:
    """Each sample's shares of the factors, (samples, factors), from a Dirichlet.

    Args:
        concentration: one number, one a sample, one a factor, or (samples, factors). 1 is uniform,
            and less is sparse.
    """
    whole = len(subspace.samples), subspace.max_factors
    alpha = as_float(concentration)
    shape = _shape_of(alpha)
    if shape == whole[:1] != whole[1:]:
        alpha, shape = alpha[:, None], (*shape, 1)
    if (
        shape == whole[:1]
        or len(shape) > 2
        or any(n not in (1, m) for n, m in zip(shape[::-1], whole[::-1], strict=False))
    ):
        raise ValueError(
            f"The concentration of {name!r} has the shape {shape}. Give one number, or a shape "
            f"that broadcasts to {whole}: the samples, and the subspace's most factors."
        )
    op = ScoresRV(subspace, by_factor=shape[-1:] == whole[1:])
    return register(name, op, n_factors, pt.specify_shape(alpha, _shape_of(alpha)) * np.ones(whole))


def LinearMixture(
    name: str,
    subspace: Subspace,
    n_factors: TensorLike,
    vertices: TensorVariable,
    scores: TensorVariable,
    variance: TensorLike,
    *,
    observed: TensorLike | None = None,
) -> TensorVariable:
    """Samples that are the scores' mixtures of the signatures, plus normal noise in every gene.

    Args:
        scores: from ``Scores`` or, if the number of factors is fixed, from ``pm.Dirichlet``.
        variance: of the noise: one number, or one a sample. It multiplies the subspace's own
            ``sample_noise``.
        observed: ``subspace.observed``, which is all that the likelihood needs of the matrix.
    """
    noise = as_float(variance)
    if _shape_of(noise) not in ((), subspace.sample_noise.shape):
        raise ValueError("The variance must be one number, or one for each sample.")
    parameters = vertices, scores, noise * subspace.sample_noise
    return register(name, LinearMixtureRV(subspace), n_factors, *parameters, observed=observed)


class _VertexDensity(KernelOp):
    __props__ = ("subspace",)

    def __init__(self, subspace: Subspace) -> None:
        self.subspace = subspace

    def output_ndims(self, inputs: list[Any]) -> list[int]:
        return [0]

    def compute(self, *inputs: np.ndarray) -> list[Any]:
        vertices, count = inputs[0], int(inputs[1])
        if candidate := self.subspace.candidates.get(count):
            return [vertex_log_density(vertices[:count, : count - 1].copy(), candidate.prior)]
        return [-np.inf]


@register_logp(VerticesRV)
def _vertices_logp(op: VerticesRV, values: Any, rng: Any, size: Any, count: Any, **_: Any) -> Any:
    return _VertexDensity(op.subspace)(values[0], count)


@register_logp(ScoresRV)
def _scores_logp(op: ScoresRV, values: Any, rng: Any, size: Any, *inputs: Any, **_: Any) -> Any:
    (scores,), (count, alpha) = values, inputs
    used = op.in_use(count)
    terms = (alpha - 1) * pt.log(pt.where(used, scores, 1)) - pt.gammaln(alpha)
    density = pt.gammaln((alpha * used).sum(axis=1)) + (terms * used).sum(axis=1)
    on_simplex = pt.eq(scores > 0, used).all(axis=1) & (abs(scores.sum(axis=1) - 1) < 1e-6)
    density = pt.where(on_simplex, density, -np.inf)
    return check_parameters(density, alpha > 0, msg="concentration > 0")


@register_logp(LinearMixtureRV)
def _mixture_logp(
    op: LinearMixtureRV, values: Any, rng: Any, size: Any, *inputs: Any, **_: Any
) -> Any:
    (observed,), (count, vertices, scores, variance) = values, inputs
    space = op.subspace
    inflation = pt.where(op.in_use(count)[1:], op.by_count("inflation", count), 1)
    along = pm.Normal.dist(scores @ vertices * space.spread, pt.sqrt(variance[:, None] * inflation))
    outside = pm.Gamma.dist((space.n_genes - len(space.spread)) / 2, 1 / (2 * variance))
    return pm.logp(along, observed[:, :-1]).sum(axis=1) + pm.logp(outside, observed[:, -1])


@register_support_point(OnSubspace)
def _start(op: OnSubspace, variable: Any, rng: Any, size: Any, count: Any, *_: Any) -> Any:
    if isinstance(op, ScoresRV):
        return pt.ones(op.padded_shape()) * op.in_use(count) / count
    if isinstance(op, VerticesRV):
        starts = np.zeros((op.subspace.max_factors + 1, *op.padded_shape()))
        for known, candidate in op.subspace.candidates.items():
            starts[known] = padded(candidate.start, op.padded_shape())
        return pt.as_tensor(starts)[pt.clip(count, 0, len(starts) - 1)]
    return pt.full(op.padded_shape(), float(isinstance(op, LinearMixtureRV)), dtype="float64")
