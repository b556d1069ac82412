"""Finding a model's sticky HDP, and refusing the uses of it that our steps cannot honour."""

from dataclasses import dataclass
from typing import Any

import pymc as pm

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.tracks.hdp.distributions import InitialStatesRV, StateWeightsRV, StickyTransitionsRV


def parameters(variable: Any) -> list[Any]:
    return list(variable.owner.op.dist_params(variable.owner))


def is_a(variable: Any, op: type) -> bool:
    return variable.owner is not None and isinstance(variable.owner.op, op)


@dataclass(frozen=True)
class HDPBlock:
    """A model's β, and each free π₀ and π that it is the base of."""

    weights: Any
    initials: list[Any]
    transitions: list[Any]

    @property
    def variables(self) -> list[Any]:
        return [self.weights, *self.initials, *self.transitions]

    @property
    def n_states(self) -> Any:
        return parameters(self.weights)[1]

    @property
    def hyper(self) -> list[tuple[Any, Any]]:
        """For each of ``variables``, its concentration and its stickiness."""
        return [
            (parameters(self.weights)[0], 0.0),
            *((parameters(initial)[2], 0.0) for initial in self.initials),
            *((parameters(rows)[2], parameters(rows)[3]) for rows in self.transitions),
        ]

    @classmethod
    def find(cls, model: pm.Model) -> "HDPBlock | None":
        """None if the model has no variable of the HDP."""
        weights, initials, transitions = (
            [variable for variable in model.free_RVs if is_a(variable, op)]
            for op in (StateWeightsRV, InitialStatesRV, StickyTransitionsRV)
        )
        bases = list(dict.fromkeys([*weights, *(parameters(x)[0] for x in initials + transitions)]))
        if not bases:
            return None
        if len(bases) > 1 or not weights:
            raise UnsupportedModelError(
                f"'{bases[-1]}' is not the model's one free nb.StateWeights variable. "
                "Give every nb.InitialStates and nb.StickyTransitions the same one."
            )
        block = cls(weights[0], initials, transitions)
        for variable in block.variables:
            if model.rvs_to_transforms[variable] is not None:
                raise UnsupportedModelError(
                    f"'{variable.name}' has a transform, but holds exact zeros. Remove it."
                )
        return block
