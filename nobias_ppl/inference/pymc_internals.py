"""Every use of the undocumented parts of PyMC and PyTensor.

tests/inference/test_internals.py fails if they change.
"""

import inspect
import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import pymc as pm
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations
from pymc.distributions.distribution import _support_point
from pymc.initial_point import make_initial_point_fns_per_chain
from pymc.logprob.abstract import _logprob
from pymc.model.core import ValueGradFunction
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import rewrite_pregrad
from pymc.sampling.mcmc import assign_step_methods, get_default_tune_steps
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import (
    BlockedStep,
    Competence,
    CompoundStep,
    StepMethodState,
    flatten_steps,
)
from pymc.step_methods.state import dataclass_state
from pytensor.link.numba.dispatch.basic import (
    generate_fallback_impl,
    register_funcify_default_op_cache_key,
)

__all__ = [
    "ARVIZ_STAT_NAMES",
    "BlockedStep",
    "CompoundStep",
    "StepMethodState",
    "ValueGradFunction",
    "call_back_from_numba",
    "compile_graph",
    "coords_and_dims_for_inferencedata",
    "dataclass_state",
    "find_constants",
    "find_observations",
    "flatten_steps",
    "get_default_tune_steps",
    "make_initial_point_fns_per_chain",
    "offer_to_pm_sample",
    "pymc_choice",
    "register_logp",
    "register_support_point",
    "rewrite_pregrad",
]

ARVIZ_STAT_NAMES = {
    "mean_tree_accept": "acceptance_rate",
    "depth": "tree_depth",
    "tree_size": "n_steps",
}
"""The stats of NUTS that ``pm.sample`` renames."""

register_logp = _logprob.register
"""``@register_logp(Op)`` on a function of ``(op, values, rng, size, *parameters, **_)``."""
register_support_point = _support_point.register
"""``@register_support_point(Op)`` on a function of ``(op, variable, rng, size, *parameters)``."""


def call_back_from_numba[OpClass: type](op_class: OpClass) -> OpClass:
    """Have compiled graphs call the ``perform`` of such Ops in Python, without a warning."""

    @register_funcify_default_op_cache_key(op_class)
    def call_back(op: Any, node: Any, **_: Any) -> Any:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return generate_fallback_impl(op, node)

    return op_class


def pymc_choice(model: pm.Model, taken: list[Any]) -> dict[Any, list[Any]]:
    """PyMC's own choice of step class for each value variable that is not ``taken``."""
    methods = [method for method in STEP_METHODS if issubclass(method, BlockedStep)]
    placeholder = CompoundStep(
        [SimpleNamespace(vars=taken, stats_dtypes=[], stats_dtypes_shapes={})]
    )
    return assign_step_methods(model, placeholder, methods)[1]


def offer_to_pm_sample(
    wants: Callable[[pm.Model, list[Any]], bool], build: Callable[..., list[Any]]
) -> None:
    """Let ``build(model, value_vars, start, **nuts_options)`` choose the steps of some models.

    ``wants(model, given_steps)`` says which. Every other model is sampled as before.
    """

    class Offer:
        name = "nuts"  # so that pm.sample hands over target_accept

        @staticmethod
        def _competence(variable: Any, has_gradient: bool) -> list[int]:
            # PyMC shows a step class one variable, from which there is no way back to its model.
            frame = inspect.currentframe()
            while frame is not None and frame.f_code is not assign_step_methods.__code__:
                frame = frame.f_back
            if frame is None:
                return [Competence.INCOMPATIBLE]
            model, given = frame.f_locals["model"], frame.f_locals["provided_steps"]
            wanted = wants(model, flatten_steps(CompoundStep(given)))
            return [Competence.IDEAL + 1 if wanted else Competence.INCOMPATIBLE]

        def __new__(
            cls, vars: Any, model: Any, initial_point: Any, compile_kwargs: Any, **options: Any
        ) -> Any:
            return CompoundStep(build(model, vars, initial_point, **options))

    STEP_METHODS.append(Offer)
