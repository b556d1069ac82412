"""Which step method gets which variable."""

from importlib import import_module
from typing import Any

import pymc as pm
from pymc.sampling.mcmc import assign_step_methods
from pymc.step_methods.compound import CompoundStep, flatten_steps

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.samplers.base import BlockStep

_STEPS = {
    "camera.step": "CameraStep",
    "blocked.step": "HDPHMMStep",
    "reversible_jump": "ReversibleJump",
}


def assign_steps(model: pm.Model, given: Any = None) -> list[Any]:
    """The given steps, ours for its block, and PyMC's choice (NUTS) for the rest. Ours is last."""
    listed = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    steps = flatten_steps(CompoundStep(listed))
    if not any(isinstance(step, BlockStep) for step in steps):
        steps.append(_our_step(model))
    for method, variables in assign_step_methods(model, steps)[1].items():
        steps += flatten_steps(method(vars=variables, model=model))
    return sorted(steps, key=lambda step: isinstance(step, BlockStep))


def _our_step(model: pm.Model) -> BlockStep:
    for module, name in _STEPS.items():
        step = getattr(import_module(f"nobias_ppl.samplers.{module}"), name)
        if step.claims(model):
            return step(model=model)
    raise UnsupportedModelError("The model holds no likelihood of nobias_ppl. Use pm.sample.")


def describe_updates(model: pm.Model, steps: list[Any]) -> dict[str, str]:
    """For each free variable, the update that it gets."""
    updates = {}
    for step in steps:
        names = [model.values_to_rvs[value].name for value in step.vars]
        ours = isinstance(step, BlockStep)
        updates.update(step.updates if ours else dict.fromkeys(names, type(step).__name__))
    return updates
