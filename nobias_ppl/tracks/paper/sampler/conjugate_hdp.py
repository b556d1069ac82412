"""The sticky HDP's conjugate draws, and its concentrations under whatever priors they have."""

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
    parents,
    slice_sample,
    value_parents,
)
from nobias_ppl.tracks.hdp.block import is_a, parameters
from nobias_ppl.tracks.hdp.distributions import (
    InitialStatesRV,
    StateWeightsRV,
    StickyTransitionsRV,
)
from nobias_ppl.tracks.paper.kernels import hdp as kernels
from nobias_ppl.tracks.paper.kernels.hdp import Concentrations


def hdp_variables(model: pm.Model) -> list[Any]:
    """The model's free β, π₀ and π."""
    kinds = (StateWeightsRV, InitialStatesRV, StickyTransitionsRV)
    found = [v for v in model.free_RVs if any(is_a(v, kind) for kind in kinds)]
    for variable in found:
        count = parameters(variable)[1]
        if random := parents(model, [count]):
            raise UnsupportedModelError(
                f"'{random[0].name}' is a prior on the number of states, but with nb.GaussianSteps "
                "and nb.CustomSteps the count is that of the occupied components. Leave n_states "
                "out and give the concentration of nb.StateWeights a prior, or use nb.CameraTracks."
            )
        if count.eval(mode="FAST_COMPILE") != variable.type.shape[0]:
            raise UnsupportedModelError(
                f"'{variable.name}' has n_states, but HDPHMMStep uses every component. "
                "Leave n_states out, and lower max_states."
            )
        if model.rvs_to_transforms[variable] is not None:
            raise UnsupportedModelError(
                f"'{variable.name}' has a transform, but may hold exact zeros. Remove it."
            )
    return found


class ConjugateHDP:
    """Draws β, π₀ and π given the transition counts. Any of the three may be absent or fixed.

    The concentrations are slice-sampled with π integrated out. π holds exact zeros, so its density
    cannot inform them, and that is why NUTS cannot have them.
    """

    def __init__(self, model: pm.Model, likelihood: Any, variables: list[Any]) -> None:
        initial, transition = parameters(likelihood)[:2]
        weights = parameters(variables[-1])[0]
        self.variables, length = variables, weights.type.shape[0]
        self._weights, self._initial, self._transition = (
            v.name if v in variables else None for v in (weights, initial, transition)
        )
        self.is_whole = len(variables) == 3
        gamma = parameters(weights)[0] if self._weights else pt.constant(1.0)
        first = parameters(initial)[2] if self._initial else 1.0
        alpha, kappa = parameters(transition)[2:] if self._transition else (1.0, 0.0)
        hyper = pt.concatenate([pt.stack([gamma, first, alpha]), kappa * np.ones(length)])
        self.concentrations = value_parents(model, [hyper])
        for variable in self.concentrations:
            if not variable.dtype.startswith("float"):
                raise UnsupportedModelError(
                    f"'{variable.name}' sets a concentration, but is discrete. "
                    "Give it a continuous prior."
                )
            if likelihood in dependants(model, [variable]):
                raise UnsupportedModelError(
                    f"'{variable.name}' sets both a concentration and another parameter of "
                    f"'{likelihood.name}'. Use two variables."
                )
        outputs = [hyper] if self._weights else [hyper, weights]
        self._factors = ModelFactors(model, self.concentrations, skip=variables, outputs=outputs)
        behind_gamma = value_parents(model, [gamma])
        self._sets_gamma = {
            model.rvs_to_values[v].name: v in behind_gamma for v in self.concentrations
        }
        self._counted = np.array([bool(self._transition)] * length + [bool(self._initial)])[:, None]

    @classmethod
    def find(cls, model: pm.Model, likelihood: Any, variables: list[Any]) -> "ConjugateHDP | None":
        """None unless ``variables`` lead straight to the likelihood, and to nothing else."""
        initial, transition, *emission = parameters(likelihood)
        kinds = ((initial, InitialStatesRV), (transition, StickyTransitionsRV))
        rows = [v for v, kind in kinds if v in variables and is_a(v, kind)]
        if not rows or len({parameters(v)[0] for v in rows}) > 1:
            return None
        weights = parameters(rows[0])[0]
        block = [weights, *rows] if weights in variables else rows
        others = [v for v in (initial, transition) if v not in rows] + emission
        others += [parameter for v in rows for parameter in parameters(v)[1:]]
        if (
            set(block) != set(variables)
            or set(dependants(model, block)) - {*rows, likelihood}
            or set(parents(model, others)) & set(block)
        ):
            return None
        return cls(model, likelihood, block)

    def weights(self, point: Point) -> np.ndarray:
        return np.array(point[self._weights] if self._weights else self._factors(point)[1][1])

    def values(self, point: Point) -> Concentrations:
        return _named(self._factors(point)[1][0])

    def update(
        self, point: Point, counts: np.ndarray, weights: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Steps 3 to 5, in ``point``. π comes last, as the others have it integrated out."""
        counts = counts * self._counted
        self._move(point, False, lambda hyper: kernels.log_counts(counts, weights, hyper), rng)
        tables, overrides = kernels.draw_tables(rng, counts, weights, self.values(point))
        if self._weights:
            self._move(
                point, True, lambda hyper: kernels.log_tables(counts, tables, overrides, hyper), rng
            )
        hyper, rows = self.values(point), np.empty(counts.shape)
        if self._weights:
            kernels.draw_weights(rng, tables, hyper, weights)
        kernels.draw_rows(rng, counts, hyper, np.arange(len(weights)), weights, rows)
        drawn = {self._weights: weights, self._initial: rows[-1], self._transition: rows[:-1]}
        point.update({name: value for name, value in drawn.items() if name})

    def _move(
        self,
        point: Point,
        sets_gamma: bool,
        log_likelihood: Callable[[Concentrations], float],
        rng: np.random.Generator,
    ) -> None:
        for name in (name for name, flag in self._sets_gamma.items() if flag == sets_gamma):
            point[name] = value = np.array(point[name])
            for index in np.ndindex(value.shape):

                def log_density(x: float, value: np.ndarray = value, index: Any = index) -> float:
                    value[index] = x
                    log_prior, [found, *_] = self._factors(point)
                    if not (log_prior > -np.inf and found[:3].all() and found.min() >= 0):
                        return -np.inf
                    return log_prior + log_likelihood(_named(found))

                value[index] = slice_sample(log_density, float(value[index]), rng, width=8)


def _named(values: np.ndarray) -> Concentrations:
    gamma, first, alpha = values[:3].tolist()
    return Concentrations(gamma, first, alpha, values[3:].copy())
