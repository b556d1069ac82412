"""The posterior of a model with explicit scores, split into the kernels' part and the rest."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm

from nobias_ppl.inference.model_graph import ModelFactors, Point, parents
from nobias_ppl.unmixing.distributions import padded
from nobias_ppl.unmixing.kernels.scores import Samples, sample_log_density
from nobias_ppl.unmixing.kernels.vertices import vertex_log_density
from nobias_ppl.unmixing.sampler.block import Block, value_of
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


class Target:
    """The model's density. `scalars` are the free scalars to move with the block."""

    def __init__(self, model: pm.Model, block: Block, scalars: list[Any]) -> None:
        self.block, self.subspace = block, block.subspace
        self.scalar_names = [model.rvs_to_values[rv].name for rv in scalars]
        self.score_scalars = {
            model.rvs_to_values[rv].name for rv in parents(model, block.parameters[1:2])
        }
        self._names = [model.rvs_to_values[rv].name for rv in block.arrays]
        self._in_logs = isinstance(block.scores.owner.op, pm.Dirichlet)
        moved = [*scalars, *block.needed]
        self._factors = ModelFactors(model, moved, skip=block.own_factors, outputs=block.parameters)
        self._observed = model.rvs_to_values[block.mixture]
        self.read_data()

    def read_data(self) -> None:
        """Take the observations afresh, as ``pm.set_data`` may have changed them."""
        observed = value_of(self._observed)
        self._samples = {n: samples_at(self.subspace, observed, n) for n in self.block.counts}

    def evaluate(self, state: State) -> State:
        """Bring the state's cached values in line with the rest of it."""
        if (count := self.block.count) is not None:
            state.point[count.name] = np.array(state.count, dtype=count.dtype)
        point = self.pack(state) if self.block.readers else state.point
        state.other_density, (variance, concentration, sd) = self._factors(point)
        concentration = concentration[:, : state.count].copy()
        if not (variance.min() > 0 and concentration.min() > 0):
            state.other_density = -np.inf
        state.imbalance_sd = float(sd)
        fixed = self._samples[state.count][:-2]
        state.samples = Samples(*fixed, variance.copy(), concentration)  # type: ignore[call-arg, arg-type]
        return state

    def upper_density(self, state: State) -> float:
        """Every log factor that is not a sample's own, nor the vertices'."""
        sd = state.imbalance_sd
        if self.block.imbalance is None:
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

    def density(self, state: State) -> float:
        total = self.upper_density(state) + self.vertex_density(state)
        return total + self.sample_density(state) if np.isfinite(total) else -np.inf

    def unpack(self, point: Point) -> State:
        block = self.block
        count = block.counts[0] if block.count is None else int(point[block.count.name])
        vertices, scores, imbalance = [*(point[name] for name in self._names), np.zeros(count)][:3]
        if self._in_logs:
            logs = np.column_stack([scores, -scores.sum(axis=1)])
            scores = np.exp(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True))
        vertices, scores = vertices[:count, : count - 1], scores[:, :count]
        return self.evaluate(
            State(vertices.copy(), scores.copy(), imbalance[:count].copy(), dict(point))
        )

    def pack(self, state: State) -> Point:
        most = self.subspace.max_factors
        scores = padded(state.scores, (len(state.scores), most))
        if self._in_logs:  # PyMC's simplex transform
            scores = np.log(scores[:, :-1]) - np.log(scores).mean(axis=1, keepdims=True)
        arrays = padded(state.vertices, (most, most - 1)), scores, padded(state.imbalance, (most,))
        return state.point | dict(zip(self._names, arrays, strict=False))


def samples_at(subspace: Subspace, observed: np.ndarray, count: int) -> Samples:
    """The observations under `count` factors, at unit variance and concentration."""
    candidate, spread = subspace.candidates[count], subspace.spread[: count - 1]
    return Samples(
        coordinates=np.ascontiguousarray(observed[:, : count - 1] / spread),
        axis_precision=spread**2 / candidate.inflation,
        outside=(observed[:, count - 1 : -1] ** 2).sum(axis=1) + observed[:, -1],
        n_genes=int(subspace.n_genes),
        log_inflation=float(np.log(candidate.inflation)),
        variance=np.ones(len(observed)),
        concentration=np.ones((len(observed), count)),
    )
