"""The posterior of a model with explicit scores, split into the kernels' part and the rest."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm
from pytensor.gradient import NullTypeGradError, grad

from nobias_ppl.inference.model_graph import ModelFactors, Point, dependants, parents
from nobias_ppl.unmixing.distributions import padded
from nobias_ppl.unmixing.kernels.scores import UNGUIDED, Samples, sample_log_density
from nobias_ppl.unmixing.kernels.vertices import vertex_log_density
from nobias_ppl.unmixing.sampler.block import Block, value_of
from nobias_ppl.unmixing.subspace.record import Subspace


@dataclass
class State:
    """One chain's position. The arrays are unpadded, and `point` holds every other variable."""

    vertices: np.ndarray  # (R, K)
    scores: np.ndarray  # (samples, R)
    point: Point
    # What the model makes of `point`, kept by ``Target.evaluate``.
    other_density: float = 0.0
    samples: Samples = field(default=None)  # type: ignore[assignment]

    @property
    def count(self) -> int:
        return len(self.vertices)

    def copy(self) -> "State":
        vertices, scores = self.vertices.copy(), self.scores.copy()
        return replace(self, vertices=vertices, scores=scores, point=dict(self.point))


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
        self.anchors: dict[int, State] = {}
        self._slopes = None
        readers = [f for f in dependants(model, [block.scores]) if f in block.readers]
        if readers and not self._in_logs:
            with suppress(NotImplementedError, NullTypeGradError):  # The guide is only a help.
                value = model.rvs_to_values[block.scores]
                slopes = grad(model.logp(readers), value, disconnected_inputs="ignore")
                self._slopes = ModelFactors(model, [], outputs=[slopes])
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
        state.other_density, (variance, concentration) = self._factors(point)
        concentration = concentration[:, : state.count].copy()
        if not (variance.min() > 0 and concentration.min() > 0):
            state.other_density = -np.inf
        fixed = self._samples[state.count][:-2]
        state.samples = Samples(*fixed, variance.copy(), concentration)  # type: ignore[call-arg, arg-type]
        return state

    def guide(self, state: State) -> np.ndarray:
        """A normal stand-in for what the user's factors say of each sample's scores.

        It is their expansion about where the pilot's scores ended, so it does not depend
        on the state's own arrays. ``propose_scores`` describes the result.
        """
        if self._slopes is None or state.count == 1 or state.count not in self.anchors:
            return UNGUIDED
        anchor = replace(self.anchors[state.count], point=state.point)
        moves = np.eye(state.count)[:-1] - np.eye(state.count)[-1]

        def slopes(shift: np.ndarray) -> np.ndarray:
            point = self.pack(replace(anchor, scores=anchor.scores + shift))
            return self._slopes(point)[1][0][:, : state.count] @ moves.T  # type: ignore[misc]

        here = slopes(0 * moves[0])
        bends = np.stack([here - slopes(1e-6 * move) for move in moves], axis=1) / 1e-6
        sizes, vectors = np.linalg.eigh(np.nan_to_num(bends + bends.swapaxes(1, 2)) / 2)
        bends = vectors * np.maximum(sizes, 0)[:, None] @ vectors.swapaxes(1, 2)
        pull = np.nan_to_num(here) + np.matvec(bends, anchor.scores[:, :-1])
        return np.concatenate([bends, pull[:, None]], axis=1)

    def vertex_density(self, state: State) -> float:
        return vertex_log_density(state.vertices, self.subspace.candidates[state.count].prior)

    def sample_density(self, state: State) -> float:
        return sample_log_density(state.vertices, state.scores, state.samples).sum()

    def density(self, state: State) -> float:
        total = state.other_density + self.vertex_density(state)
        return total + self.sample_density(state) if np.isfinite(total) else -np.inf

    def unpack(self, point: Point) -> State:
        block = self.block
        count = block.counts[0] if block.count is None else int(point[block.count.name])
        vertices, scores = (point[name] for name in self._names)
        if self._in_logs:
            logs = np.column_stack([scores, -scores.sum(axis=1)])
            scores = np.exp(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True))
        vertices, scores = vertices[:count, : count - 1], scores[:, :count]
        return self.evaluate(State(vertices.copy(), scores.copy(), dict(point)))

    def pack(self, state: State) -> Point:
        most = self.subspace.max_factors
        scores = padded(state.scores, (len(state.scores), most))
        if self._in_logs:  # PyMC's simplex transform
            scores = np.log(scores[:, :-1]) - np.log(scores).mean(axis=1, keepdims=True)
        arrays = padded(state.vertices, (most, most - 1)), scores
        return state.point | dict(zip(self._names, arrays, strict=True))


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
