"""Which step method gets which variable."""

from importlib import import_module
from typing import Any

import pymc as pm
from pymc.model.core import ValueGradFunction
from pymc.sampling.mcmc import assign_step_methods
from pymc.step_methods.compound import CompoundStep, flatten_steps

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.block_step import BlockStep
from nobias_ppl.inference.model_graph import dependants

_STEPS = {
    "tracks.camera.sampler.step": "CameraStep",
    "tracks.paper.sampler.step": "HDPHMMStep",
    "unmixing.sampler.step": "ReversibleJump",
}


def assign_steps(model: pm.Model, given: Any = None) -> list[Any]:
    """The given steps, ours for its block, and PyMC's choice (NUTS) for the rest. Ours is last."""
    listed = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    steps = flatten_steps(CompoundStep(listed))
    if not any(isinstance(step, BlockStep) for step in steps):
        steps.append(_our_step(model))
    for method, variables in assign_step_methods(model, steps)[1].items():
        options = {"logp_dlogp_func": _own_factors(model, variables)} if method is pm.NUTS else {}
        steps += flatten_steps(method(vars=variables, model=model, **options))
    return sorted(steps, key=lambda step: isinstance(step, BlockStep))


def _own_factors(model: pm.Model, values: list[Any]) -> ValueGradFunction:
    """Only the factors that involve ``values``. A hyperprior then costs no pass over the data."""
    variables = [model.values_to_rvs[value] for value in values]
    density = model.logp(list(dict.fromkeys([*variables, *dependants(model, variables)])))
    start = model.initial_point(random_seed=0)
    fixed = {v: start[v.name] for v in model.value_vars if v not in values}
    function = ValueGradFunction(
        [density],
        values,
        fixed,
        model=model,
        initial_point=start,
        ravel_inputs=True,
        on_unused_input="ignore",
    )
    function.set_extra_values(start)
    return function


def _our_step(model: pm.Model) -> BlockStep:
    for module, name in _STEPS.items():
        step = getattr(import_module(f"nobias_ppl.{module}"), name)
        if step.claims(model):
            return step(model=model)
    raise UnsupportedModelError("The model holds no likelihood of nobias_ppl. Use pm.sample.")


def describe_updates(model: pm.Model, steps: list[Any]) -> dict[str, str]:
    """For each free variable, the update that it gets."""
    updates: dict[str, str] = {}
    for step in steps:
        names = [model.values_to_rvs[value].name for value in step.vars]
        ours = isinstance(step, BlockStep)
        updates.update(step.updates if ours else dict.fromkeys(names, type(step).__name__))
    return updates
