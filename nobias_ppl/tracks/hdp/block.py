"""Finding a model's sticky HDP, and refusing the uses of it that our steps cannot honour."""

from dataclasses import dataclass
from typing import Any

import pymc as pm

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.model_graph import dependants, parents
from nobias_ppl.tracks.hdp.distributions import InitialStatesRV, StickyTransitionsRV


def parameters(variable: Any) -> list[Any]:
    return list(variable.owner.op.dist_params(variable.owner))


def is_a(variable: Any, op: type) -> bool:
    return variable.owner is not None and isinstance(variable.owner.op, op)


@dataclass(frozen=True)
class HDPBlock:
    """The β that the likelihoods share, and each distinct π₀ and π that they use."""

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
    def max_states(self) -> int:
        return self.weights.type.shape[0]

    @property
    def hyper(self) -> list[tuple[Any, Any]]:
        """For each of ``variables``, its concentration and its stickiness."""
        return [
            (parameters(self.weights)[0], 0.0),
            *((parameters(initial)[2], 0.0) for initial in self.initials),
            *((parameters(rows)[2], parameters(rows)[3]) for rows in self.transitions),
        ]

    @classmethod
    def find(
        cls, model: pm.Model, uses: dict[Any, tuple[Any, Any]], others: list[Any]
    ) -> "HDPBlock":
        """``uses`` maps each likelihood to its π₀ and π. ``others`` are their other parameters."""
        kinds = (
            (InitialStatesRV, "initial", "InitialStates"),
            (StickyTransitionsRV, "transition", "StickyTransitions"),
        )
        for likelihood, pair in uses.items():
            for variable, (op, role, name) in zip(pair, kinds, strict=True):
                if variable not in model.free_RVs or not is_a(variable, op):
                    raise UnsupportedModelError(
                        f"The {role} of '{likelihood.name}' is '{variable}'. "
                        f"Pass a free nb.{name} variable itself."
                    )
        initials, transitions = (list(dict.fromkeys(x)) for x in zip(*uses.values(), strict=True))
        weights, *more = dict.fromkeys(parameters(rows)[0] for rows in initials + transitions)
        if more or weights not in model.free_RVs:
            raise UnsupportedModelError(
                f"'{(more or [weights])[0]}' is not the model's one free nb.StateWeights variable. "
                "Give every nb.InitialStates and nb.StickyTransitions the same one."
            )
        block = cls(weights, initials, transitions)
        read = parents(model, [*others, *(x for pair in block.hyper for x in pair if x != 0.0)])
        for variable in block.variables:
            if model.rvs_to_transforms[variable] is not None:
                raise UnsupportedModelError(
                    f"'{variable.name}' has a transform, but holds exact zeros. Remove it."
                )
            extra = [f for f in dependants(model, [variable]) if f not in (*block.variables, *uses)]
            if extra or variable in read:
                reader = f"'{extra[0].name}'" if extra else "another parameter of the likelihood"
                raise UnsupportedModelError(
                    f"'{variable.name}' is read by {reader}, which its update would ignore. "
                    "State that belief through the concentrations or the stickiness instead."
                )
        return block
