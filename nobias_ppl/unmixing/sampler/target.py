"""The posterior that the reversible-jump step samples, read from the user's model."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph import Constant
from pytensor.graph.traversal import ancestors

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.model_graph import ModelFactors, Point, dependants, parents
from nobias_ppl.unmixing.distributions import (
    ImbalanceRV,
    LinearMixtureRV,
    ScoresRV,
    VerticesRV,
    padded,
)
from nobias_ppl.unmixing.kernels.scores import Samples, sample_log_density
from nobias_ppl.unmixing.kernels.vertices import vertex_log_density
from nobias_ppl.unmixing.subspace.record import Subspace


@dataclass
class State:
    """One chain's position. The arrays are unpadded, and `point` holds every other variable."""

    vertices: np.ndarray  # (R, K)
    scores: np.ndarray  # (samples, R)
    imbalance: np.ndarray  # (R,)
    point: Point
    # What the model makes of `point`, kept by ``Target.evaluate``.
    other_density: float = 0.0
    imbalance_sd: float = 0.0
    samples: Samples = field(default=None)  # type: ignore[assignment]

    @property
    def count(self) -> int:
        return len(self.vertices)

    def copy(self) -> "State":
        arrays = {name: getattr(self, name).copy() for name in ("vertices", "scores", "imbalance")}
        return replace(self, point=dict(self.point), **arrays)  # type: ignore[arg-type]


def mixtures_in(model: pm.Model) -> list[Any]:
    return [rv for rv in model.basic_RVs if isinstance(rv.owner.op, LinearMixtureRV)]


class Target:
    """The model's density, split into what the kernels compute and all its other factors.

    Args:
        scalars: the free scalars to move with the block. By default, every continuous one that
            the noise, the concentration, the imbalance or the number of factors descends from.
    """

    def __init__(self, model: pm.Model, scalars: list[Any] | None = None) -> None:
        self.mixture = _only_mixture(model)
        self.subspace: Subspace = self.mixture.owner.op.subspace
        count, self.vertices, self.scores, variance = self.mixture.owner.inputs[2:]
        _require_own(model, self.vertices, VerticesRV, self.mixture)
        _require_own(model, self.scores, ScoresRV, self.mixture)
        concentration, self.imbalance = self.scores.owner.inputs[3:]
        self.blocks, imbalance_sd = [self.vertices, self.scores], 0.0
        if parents(model, [self.imbalance]) or _value(self.imbalance).any():
            _require_own(model, self.imbalance, ImbalanceRV, self.mixture)
            self.blocks.append(self.imbalance)
            imbalance_sd = self.imbalance.owner.inputs[3]
        self.count = _count_variable(model, count, self.blocks)
        self.counted = [] if self.count is None else [self.count]
        self.counts = list(self.subspace.candidates) if self.counted else [int(_value(count))]
        if self.counts[0] not in self.subspace.candidates:
            raise UnsupportedModelError(
                f"The model has {self.counts[0]} factors, which its subspace does not allow. "
                "Give that number to project()."
            )

        given = [variance, concentration, imbalance_sd]
        ours = [*self.blocks, self.mixture]
        _refuse_other_readers(model, self.blocks, ours, [variance, concentration])
        above = set(ancestors([*ours, count]))
        self.scalars = [
            rv
            for rv in model.free_RVs
            if rv.ndim == 0
            and rv.dtype.startswith("float")
            and rv in (above if scalars is None else scalars)
        ]
        self.scalar_names = [model.rvs_to_values[rv].name for rv in self.scalars]
        self.score_scalars = {
            model.rvs_to_values[rv].name for rv in parents(model, [concentration])
        }
        moved = [*self.scalars, *self.counted]
        self._factors = ModelFactors(model, moved, skip=ours, outputs=given)
        self._observed = model.rvs_to_values[self.mixture]
        self.read_data()

    def read_data(self) -> None:
        """Take the observations afresh, as ``pm.set_data`` may have changed them."""
        observed = _value(self._observed)
        self._samples = {n: samples_at(self.subspace, observed, n) for n in self.counts}

    def evaluate(self, state: State) -> State:
        """Bring the state's cached values in line with its point and its number of factors."""
        if self.counted:
            state.point[self.count.name] = np.array(state.count, dtype=self.count.dtype)
        state.other_density, (variance, concentration, sd) = self._factors(state.point)
        if not (variance.min() > 0 and concentration.min() > 0):
            state.other_density = -np.inf
        state.imbalance_sd = float(sd)
        fixed = self._samples[state.count][:-2]
        state.samples = Samples(*fixed, variance.copy(), concentration.copy())  # type: ignore[call-arg, arg-type]
        return state

    def upper_density(self, state: State) -> float:
        """Every log factor that is not a sample's own, nor the vertices'."""
        sd = state.imbalance_sd
        if self.imbalance not in self.blocks:
            return state.other_density
        if not sd > 0:
            return -np.inf
        squares = state.imbalance @ state.imbalance / sd**2
        return state.other_density - (squares + state.count * np.log(2 * np.pi * sd**2)) / 2

    def vertex_density(self, state: State) -> float:
        return vertex_log_density(state.vertices, self.subspace.candidates[state.count].prior)

    def sample_density(self, state: State) -> float:
        return sample_log_density(
            state.vertices, state.scores, state.imbalance, state.samples
        ).sum()

    def unpack(self, point: Point) -> State:
        count = int(point[self.count.name]) if self.counted else self.counts[0]
        imbalance = point[self.imbalance.name] if self.imbalance in self.blocks else np.zeros(count)
        vertices = point[self.vertices.name][:count, : count - 1].copy()
        scores = point[self.scores.name][:, :count].copy()
        return self.evaluate(State(vertices, scores, imbalance[:count].copy(), dict(point)))

    def pack(self, state: State) -> Point:
        arrays = zip(self.blocks, (state.vertices, state.scores, state.imbalance), strict=False)
        return {
            **state.point,
            **{rv.name: padded(a, rv.owner.op.padded_shape()) for rv, a in arrays},
        }


def samples_at(subspace: Subspace, observed: np.ndarray, count: int) -> Samples:
    """The observations under `count` factors, at unit variance and concentration."""
    candidate, spread = subspace.candidates[count], subspace.spread[: count - 1]
    return Samples(
        coordinates=np.ascontiguousarray(observed[:, : count - 1] / spread),
        axis_precision=spread**2 / candidate.inflation,
        outside=(observed[:, count - 1 : -1] ** 2).sum(axis=1) + observed[:, -1],
        n_genes=int(subspace.n_genes),
        log_inflation=float(np.log(candidate.inflation)),
        pure=candidate.pure,
        variance=np.ones(len(observed)),
        concentration=np.ones(len(observed)),
    )


def _value(tensor: Any) -> np.ndarray:
    if isinstance(tensor, SharedVariable):
        return tensor.get_value()
    return tensor.data if isinstance(tensor, Constant) else tensor.eval(mode="FAST_COMPILE")


def _only_mixture(model: pm.Model) -> Any:
    found = mixtures_in(model)
    if len(found) != 1 or found[0] not in model.observed_RVs:
        raise UnsupportedModelError(
            f"The model needs one LinearMixture, with observed data, and it has {found}. "
            "Join the matrices into one, and pass observed=subspace.observed."
        )
    return found[0]


def _require_own(model: pm.Model, variable: Any, kind: Any, mixture: Any) -> None:
    wanted = kind.__name__.removesuffix("RV")
    if variable not in model.free_RVs or type(variable.owner.op) is not kind:
        names = [rv.name for rv in parents(model, [variable])] or "a constant"
        raise UnsupportedModelError(
            f"The {wanted.lower()} of {mixture.name!r} come from {names}, which the step "
            f"cannot move between numbers of factors. Pass nb.{wanted}(...) as it is."
        )
    if variable.owner.op.subspace is not mixture.owner.op.subspace:
        raise UnsupportedModelError(
            f"{variable.name!r} and {mixture.name!r} are on different subspaces. Use one."
        )


def _count_variable(model: pm.Model, count: Any, blocks: list[Any]) -> Any:
    """The free variable that is the number of factors, or None if that is a constant."""
    sources = parents(model, [count])
    if sources and (count not in model.free_RVs or not count.dtype.startswith("int")):
        raise UnsupportedModelError(
            f"The number of factors is computed from {[rv.name for rv in sources]}. Make it a "
            "discrete variable itself, such as pm.Categorical or pm.Truncated, or a constant."
        )
    for block in blocks:
        own = block.owner.inputs[2]
        if own is not count and (sources or parents(model, [own]) or _value(own) != _value(count)):
            raise UnsupportedModelError(
                f"{block.name!r} has another number of factors than the likelihood. Use one."
            )
    return count if sources else None


def _refuse_other_readers(
    model: pm.Model, blocks: list[Any], ours: list[Any], given: list[Any]
) -> None:
    for block in blocks:
        readers = [factor.name for factor in dependants(model, [block]) if factor not in ours]
        if block in parents(model, given):
            readers.append("the noise or the concentration")
        if readers:
            raise UnsupportedModelError(
                f"{readers} depend on {block.name!r}, whose size and labels change as the chain "
                "jumps. Put the knowledge into priors on the noise, the concentration or the "
                "number of factors, or relate it to the aligned scores after sampling."
            )
