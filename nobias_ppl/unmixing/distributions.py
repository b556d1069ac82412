"""The distributions of the unmixing model.

PyMC variables have fixed shapes, so each is padded with zeros to the subspace's largest number of
factors. Its density is over the entries in use, and is normalised for each number of factors.
"""

import warnings
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import generate_fallback_impl, numba_funcify
from pytensor.tensor.random.op import RandomVariable

from nobias_ppl.unmixing.kernels.scores import PURE_CONCENTRATION, SMALLEST_SCORE
from nobias_ppl.unmixing.kernels.vertices import draw_vertices, vertex_log_density
from nobias_ppl.unmixing.subspace.record import Subspace


class _OnSubspace(RandomVariable):
    """One unbatched variable whose first parameter is the number of factors."""

    __props__ = (*RandomVariable.__props__, "subspace")
    dtype = "floatX"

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


class VerticesRV(_OnSubspace):
    name = "vertices"
    signature = "()->(r,k)"
    _print_name = ("Vertices", r"\operatorname{Vertices}")

    def padded_shape(self) -> tuple[int, ...]:
        return self.subspace.max_factors, self.subspace.max_factors - 1

    def draw(self, rng: np.random.Generator, count: int, *parameters: Any) -> np.ndarray:
        return draw_vertices(rng, self.subspace.candidates[count].prior)


class ImbalanceRV(_OnSubspace):
    name = "imbalance"
    signature = "(),()->(r)"
    _print_name = ("Imbalance", r"\operatorname{Imbalance}")

    def padded_shape(self) -> tuple[int, ...]:
        return (self.subspace.max_factors,)

    def draw(self, rng: np.random.Generator, count: int, *parameters: Any) -> np.ndarray:
        return rng.normal(0, parameters[0], count)


class ScoresRV(_OnSubspace):
    name = "scores"
    signature = "(),(n),(r)->(n,r)"
    _print_name = ("Scores", r"\operatorname{Scores}")

    def padded_shape(self) -> tuple[int, ...]:
        return len(self.subspace.samples), self.subspace.max_factors

    def draw(self, rng: np.random.Generator, count: int, *parameters: Any) -> np.ndarray:
        concentration, imbalance = parameters
        alpha = np.outer(concentration, np.exp(imbalance[:count] - imbalance[:count].mean()))
        alpha[self.subspace.candidates[count].pure] = PURE_CONCENTRATION
        return np.maximum([rng.dirichlet(row) for row in alpha], 2 * SMALLEST_SCORE)


class LinearMixtureRV(_OnSubspace):
    name = "linear_mixture"
    signature = "(),(r,k),(n,r),(n)->(n,r)"
    _print_name = ("LinearMixture", r"\operatorname{LinearMixture}")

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
        return np.column_stack([coordinates, outside])


def _register(name: str, op: _OnSubspace, n_factors: Any, *parameters: Any, **keywords: Any) -> Any:
    count = pt.as_tensor(n_factors)
    _, variable = op(count, *parameters, rng=pt.random.shared_rng(seed=None), return_next_rng=True)
    return pm.modelcontext(None).register_rv(variable, name, **keywords)


def _for_each_sample(subspace: Subspace, value: Any, what: str) -> Any:
    value = pt.as_tensor(value).astype("float64")
    if value.ndim > 1 or value.type.shape not in ((), (None,), (len(subspace.samples),)):
        raise ValueError(f"The {what} must be one number, or one for each sample.")
    return value * np.ones(len(subspace.samples))


def Vertices(name: str, subspace: Subspace, n_factors: Any) -> Any:
    """The signatures in whitened principal coordinates, (factors, axes).

    The subspace holds their prior. The robust model's vote of the genes is in the density, and
    prior draws ignore it as they do a Potential.
    """
    return _register(name, VerticesRV(subspace), n_factors)


def Imbalance(name: str, subspace: Subspace, n_factors: Any, sigma: Any = 0.3) -> Any:
    """Independent normal logs of how abundant each factor is: (factors,)."""
    return _register(name, ImbalanceRV(subspace), n_factors, pt.as_tensor(sigma).astype("float64"))


def Scores(
    name: str, subspace: Subspace, n_factors: Any, concentration: Any = 1.0, imbalance: Any = None
) -> Any:
    """Each sample's shares of the factors, (samples, factors), from a Dirichlet.

    Args:
        concentration: one number, or one a sample. 1 is uniform, and less is sparse.
        imbalance: an ``Imbalance``. Less its mean, it is added to the log concentration.

    Samples that the subspace takes for pure have a concentration of 0.1 instead.
    """
    imbalance = np.zeros(subspace.max_factors) if imbalance is None else imbalance
    concentration = _for_each_sample(subspace, concentration, "concentration")
    return _register(name, ScoresRV(subspace), n_factors, concentration, imbalance)


def LinearMixture(
    name: str,
    subspace: Subspace,
    n_factors: Any,
    vertices: Any,
    scores: Any,
    variance: Any,
    *,
    observed: Any = None,
) -> Any:
    """Samples that are the scores' mixtures of the signatures, plus normal noise in every gene.

    Args:
        variance: of the noise: one number, or one a sample.
        observed: ``subspace.observed``, which is all that the likelihood needs of the matrix.
    """
    variance = _for_each_sample(subspace, variance, "variance")
    op = LinearMixtureRV(subspace)
    return _register(name, op, n_factors, vertices, scores, variance, observed=observed)


class _VertexDensity(Op):
    __props__ = ("subspace",)

    def __init__(self, subspace: Subspace) -> None:
        self.subspace = subspace

    def make_node(self, vertices: Any, count: Any) -> Apply:
        return Apply(self, [pt.as_tensor(vertices), pt.as_tensor(count)], [pt.dscalar()])

    def perform(self, node: Apply, inputs: list[Any], outputs: list[Any]) -> None:
        vertices, count = inputs[0], int(inputs[1])
        density = -np.inf
        if candidate := self.subspace.candidates.get(count):
            density = vertex_log_density(vertices[:count, : count - 1].copy(), candidate.prior)
        outputs[0][0] = np.asarray(density)


@numba_funcify.register(_VertexDensity)
def _call_from_numba(op: _VertexDensity, node: Apply, **keywords: Any) -> Any:
    # The work is in a compiled kernel already, so the warning about object mode would mislead.
    with warnings.catch_warnings(action="ignore"):
        return generate_fallback_impl(op, node)


@_logprob.register(VerticesRV)
def _vertices_logp(op: VerticesRV, values: Any, rng: Any, size: Any, count: Any, **_: Any) -> Any:
    return _VertexDensity(op.subspace)(values[0], count)


@_logprob.register(ImbalanceRV)
def _imbalance_logp(
    op: ImbalanceRV, values: Any, rng: Any, size: Any, count: Any, sigma: Any, **_: Any
) -> Any:
    return (pm.logp(pm.Normal.dist(0, sigma), values[0]) * op.in_use(count)).sum()


@_logprob.register(ScoresRV)
def _scores_logp(op: ScoresRV, values: Any, rng: Any, size: Any, *inputs: Any, **_: Any) -> Any:
    (scores,), (count, concentration, imbalance) = values, inputs
    used = op.in_use(count)
    alpha = concentration[:, None] * pt.exp(imbalance - (imbalance * used).sum() / count)
    alpha = pt.where(op.by_count("pure", count)[:, None], PURE_CONCENTRATION, alpha)
    terms = (alpha - 1) * pt.log(pt.where(used, scores, 1)) - pt.gammaln(alpha)
    density = pt.gammaln((alpha * used).sum(axis=1)) + (terms * used).sum(axis=1)
    on_simplex = pt.eq(scores > 0, used).all(axis=1) & (abs(scores.sum(axis=1) - 1) < 1e-6)
    density = pt.where(on_simplex, density, -np.inf)
    return check_parameters(density, concentration > 0, msg="concentration > 0")


@_logprob.register(LinearMixtureRV)
def _mixture_logp(
    op: LinearMixtureRV, values: Any, rng: Any, size: Any, *inputs: Any, **_: Any
) -> Any:
    (observed,), (count, vertices, scores, variance) = values, inputs
    space = op.subspace
    inflation = pt.where(op.in_use(count)[1:], op.by_count("inflation", count), 1)
    along = pm.Normal.dist(scores @ vertices * space.spread, pt.sqrt(variance[:, None] * inflation))
    outside = pm.Gamma.dist((space.n_genes - len(space.spread)) / 2, 1 / (2 * variance))
    return pm.logp(along, observed[:, :-1]).sum(axis=1) + pm.logp(outside, observed[:, -1])


@_support_point.register(_OnSubspace)
def _start(op: _OnSubspace, variable: Any, rng: Any, size: Any, count: Any, *_: Any) -> Any:
    if isinstance(op, ScoresRV):
        return pt.ones(op.padded_shape()) * op.in_use(count) / count
    if isinstance(op, VerticesRV):
        starts = np.zeros((op.subspace.max_factors + 1, *op.padded_shape()))
        for known, candidate in op.subspace.candidates.items():
            starts[known] = padded(candidate.start, op.padded_shape())
        return pt.as_tensor(starts)[pt.clip(count, 0, len(starts) - 1)]
    return pt.full(op.padded_shape(), float(isinstance(op, LinearMixtureRV)), dtype="float64")
