"""The concentrations and the stickiness, under whatever priors the model gives them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.model_graph import (
    ModelFactors,
    Point,
    dependants,
    slice_sample,
    value_parents,
)
from nobias_ppl.tracks.hdp.block import HDPBlock
from nobias_ppl.tracks.paper.kernels import hdp as kernels
from nobias_ppl.tracks.paper.kernels.hdp import Concentrations


class ConcentrationUpdate:
    """Slice sampling given the transition counts, with π integrated out.

    π holds exact zeros, so its density cannot inform them. That is why NUTS cannot have them.
    """

    def __init__(self, model: pm.Model, hdp: HDPBlock, likelihood: Any) -> None:
        (gamma, _), (initial, _), (alpha, kappa) = hdp.hyper
        self.variables = value_parents(model, [gamma, initial, alpha, kappa])
        for variable in self.variables:
            if not variable.dtype.startswith("float"):
                raise UnsupportedModelError(
                    f"'{variable.name}' sets a concentration, but is discrete. "
                    "Give it a continuous prior."
                )
            if likelihood in dependants(model, [variable]):
                raise UnsupportedModelError(
                    f"'{variable.name}' sets both a concentration and the emissions. "
                    "Use two variables."
                )
        self._factors = ModelFactors(
            model,
            self.variables,
            skip=hdp.variables,
            outputs=[pt.stack([gamma, initial, alpha, kappa])],
        )
        self._names = {
            model.rvs_to_values[v].name: v in value_parents(model, [gamma]) for v in self.variables
        }

    def values(self, point: Point) -> Concentrations:
        return Concentrations(*self._factors(point)[1][0].tolist())

    def update(
        self, point: Point, counts: np.ndarray, weights: np.ndarray, rng: np.random.Generator
    ) -> tuple[Concentrations, np.ndarray]:
        """Move the variables in ``point``. Returns their values and the tables that β served."""
        self._move(point, False, lambda hyper: kernels.log_counts(counts, weights, hyper), rng)
        tables, overrides = kernels.draw_tables(rng, counts, weights, self.values(point))
        self._move(
            point, True, lambda hyper: kernels.log_tables(counts, tables, overrides, hyper), rng
        )
        return self.values(point), tables

    def _move(
        self,
        point: Point,
        sets_gamma: bool,
        log_likelihood: Callable[[Concentrations], float],
        rng: np.random.Generator,
    ) -> None:
        for name in (name for name, flag in self._names.items() if flag == sets_gamma):
            point[name] = value = np.array(point[name])
            for index in np.ndindex(value.shape):

                def log_density(x: float, value: np.ndarray = value, index: Any = index) -> float:
                    value[index] = x
                    log_prior, [found] = self._factors(point)
                    if not (log_prior > -np.inf and found[:3].min() > 0 and found[3] >= 0):
                        return -np.inf
                    return log_prior + log_likelihood(Concentrations(*found.tolist()))

                value[index] = slice_sample(log_density, float(value[index]), rng)
