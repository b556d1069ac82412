"""The posterior of a model whose scores are integrated out."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from nobias_ppl.inference.model_graph import ModelFactors, Point, slice_sample
from nobias_ppl.unmixing.distributions import padded
from nobias_ppl.unmixing.integrated_mixture import Layouts
from nobias_ppl.unmixing.kernels.integrated import Layout, log_densities
from nobias_ppl.unmixing.sampler.block import Block, value_of
from nobias_ppl.unmixing.subspace.simplex import lift


@dataclass(frozen=True)
class State:
    """One chain's position, and what the model makes of it.

    The unnamed factors stay in their anchors' order. Every other order has the same density.
    """

    vertices: np.ndarray  # (R, K)
    point: Point  # every other variable
    variance: float
    layout: Layout
    other_density: float  # of the factors that the kernels do not compute
    own_density: float

    @property
    def count(self) -> int:
        return len(self.vertices)

    @property
    def density(self) -> float:
        return self.other_density + self.own_density


class Target:
    """The model's density. `free` are the scalars and yields to move with the block."""

    def __init__(self, model: pm.Model, block: Block, free: list[Any]) -> None:
        self.block, self.subspace = block, block.subspace
        self.scalar_names = [model.rvs_to_values[rv].name for rv in free if not rv.ndim]
        self.yield_names = [model.rvs_to_values[rv].name for rv in free if rv.ndim]
        moved = [*free, *block.needed]
        self._factors = ModelFactors(model, moved, skip=block.own_factors, outputs=block.parameters)
        self._observed = model.rvs_to_values[block.mixture]
        self.read_data()

    def read_data(self) -> None:
        """Take the observations afresh, as ``pm.set_data`` may have changed them."""
        self._layouts = Layouts(self.subspace, value_of(self._observed), self.block.weight)

    def at(self, vertices: np.ndarray, point: Point) -> State:
        """The state there. Its density is minus infinity where the model allows none."""
        count = len(vertices)
        if (variable := self.block.count) is not None:
            point = point | {variable.name: np.array(count, dtype=variable.dtype)}
        other, parameters = self._factors(point)
        layout = self._layouts(count, *parameters)
        if layout is None or not other > -np.inf:
            return State(vertices, point, np.nan, None, -np.inf, -np.inf)  # type: ignore[arg-type]
        own = log_densities(vertices[None], layout, self.subspace.candidates[count].prior)[0]
        return State(vertices, point, float(parameters[0]), layout, other, own)

    def own_densities(self, state: State, batch: np.ndarray) -> np.ndarray:
        """Of other vertices (size, R, K), with all else as in `state`."""
        return log_densities(batch, state.layout, self.subspace.candidates[state.count].prior)

    def move_yields(self, rng: np.random.Generator, state: State) -> tuple[State, np.ndarray]:
        """Slice-sample what the yields come from, which the samples say nothing of.

        Returns the next state, and its yields.
        """
        point = dict(state.point)

        def log_density(vector: np.ndarray, place: int, value: float) -> float:
            vector[place] = value
            return self._factors(point)[0]

        for name in self.yield_names:
            vector = point[name] = point[name].copy()
            for place, value in enumerate(vector):
                vector[place] = slice_sample(partial(log_density, vector, place), value, rng, 12)
        other, parameters = self._factors(point)
        return replace(state, point=point, other_density=other), parameters[-1][: state.count]

    def scalars(self, point: Point) -> np.ndarray:
        return np.array([float(point[name]) for name in self.scalar_names])

    def unpack(self, point: Point) -> State:
        block = self.block
        count = block.counts[0] if block.count is None else int(point[block.count.name])
        vertices = point[block.vertices.name][:count, : count - 1].copy()
        prior = self.subspace.candidates[count].prior
        unnamed = vertices[prior.n_named :]
        if len(unnamed):
            unnamed[:] = unnamed[
                (lift(unnamed) @ prior.to_shares)[:, prior.n_named :].argmax(axis=0)
            ]
        return self.at(vertices, point)

    def pack(self, state: State) -> Point:
        most = self.subspace.max_factors
        return state.point | {self.block.vertices.name: padded(state.vertices, (most, most - 1))}
