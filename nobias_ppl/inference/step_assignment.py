"""Which step method gets which variable, in ``sample`` and in plain ``pm.sample``."""

from pkgutil import resolve_name
from typing import Any

import pymc as pm

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.block_step import BlockStep
from nobias_ppl.inference.model_graph import Point, dependants
from nobias_ppl.inference.pymc_internals import (
    CompoundStep,
    ValueGradFunction,
    flatten_steps,
    pymc_choice,
)


def assign_steps(model: pm.Model, given: Any, start: Point, **nuts_options: Any) -> list[Any]:
    """The given steps, ours for its block, and PyMC's choice (NUTS) for the rest. Ours is last."""
    listed = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    steps = flatten_steps(CompoundStep(listed))
    taken = {value for step in steps for value in step.vars}
    free = [value for value in model.value_vars if value not in taken]
    ours = next((step for step in steps if isinstance(step, BlockStep)), None)
    others = [step for step in steps if step is not ours]
    return others + steps_for(model, free, start, ours, **nuts_options)


def lacks_our_step(model: pm.Model, given: list[Any]) -> bool:
    """Whether the model needs a step of ours that is not among those given."""
    return bool(_named_steps(model)) and not any(isinstance(step, BlockStep) for step in given)


def steps_for(
    model: pm.Model,
    free: list[Any],
    start: Point,
    ours: BlockStep | None = None,
    **nuts_options: Any,
) -> list[Any]:
    """Steps for the value variables ``free``, with ours last."""
    ours = ours or _our_step(model, free)
    ours.target_accept = nuts_options.get("target_accept", ours.target_accept)
    taken = [value for value in model.value_vars if value in ours.vars or value not in free]
    steps = []
    for method, values in pymc_choice(model, taken).items():
        options: dict[str, Any] = {}
        if method is pm.NUTS:
            options = nuts_options | {"logp_dlogp_func": _own_factors(model, values, start)}
        steps += flatten_steps(method(vars=values, model=model, initial_point=start, **options))
    return [*steps, ours]


def _named_steps(model: pm.Model) -> list[str]:
    ops = (variable.owner.op for variable in model.observed_RVs)
    names = (getattr(op, "step_method", None) for op in ops)
    return list(dict.fromkeys(filter(None, names)))


def _our_step(model: pm.Model, free: list[Any]) -> BlockStep:
    methods = [resolve_name(name) for name in _named_steps(model)]
    if not methods:
        raise UnsupportedModelError("The model holds no likelihood of nobias_ppl. Use pm.sample.")
    if len(methods) > 1:
        raise UnsupportedModelError(
            f"The model's likelihoods need {' and '.join(m.__name__ for m in methods)}, which "
            "cannot share a model. Use one kind of likelihood."
        )
    step = methods[0](model=model)
    if set(step.vars) <= set(free):
        return step
    if not (left := [value for value in step.vars if value in free]):
        raise UnsupportedModelError(
            f"Only {methods[0].__name__} can sample {list(step.updates)}. "
            "Give them to no other step."
        )
    return methods[0](left, model=model)


def _own_factors(model: pm.Model, values: list[Any], start: Point) -> ValueGradFunction:
    """Only the factors that involve ``values``. A hyperprior then costs no pass over the data."""
    variables = [model.values_to_rvs[value] for value in values]
    density = model.logp(list(dict.fromkeys([*variables, *dependants(model, variables)])))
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


def describe_updates(model: pm.Model, steps: list[Any]) -> dict[str, str]:
    """For each free variable, the update that it gets."""
    updates: dict[str, str] = {}
    for step in steps:
        names = [model.values_to_rvs[value].name for value in step.vars]
        ours = isinstance(step, BlockStep)
        updates.update(step.updates if ours else dict.fromkeys(names, type(step).__name__))
    return updates
