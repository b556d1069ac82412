"""The posterior of a model whose scores are integrated out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm

from nobias_ppl.inference.model_graph import ModelFactors, Point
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
    """The model's density. `scalars` are the free scalars to move with the block."""

    def __init__(self, model: pm.Model, block: Block, scalars: list[Any]) -> None:
        self.block, self.subspace = block, block.subspace
        self.scalar_names = [model.rvs_to_values[rv].name for rv in scalars]
        moved = [*scalars, *block.needed]
        self._factors = ModelFactors(model, moved, skip=block.own_factors, outputs=block.parameters)
        self._observed = model.rvs_to_values[block.mixture]
        self.read_data()

    def read_data(self) -> None:
        """Take the observations afresh, as ``pm.set_data`` may have changed them."""
        self._layouts = Layouts(self.subspace, value_of(self._observed))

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
