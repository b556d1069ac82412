"""The model's own factors, read from its graph, so that a step never assumes a prior."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from nobias_ppl.inference.pymc_internals import compile_graph, rewrite_pregrad

Point = dict[str, np.ndarray]


def parents(model: pm.Model, tensors: Iterable[Any]) -> list[Any]:
    """The free variables that the tensors are deterministic functions of."""
    found = set(ancestors(list(tensors), blockers=model.basic_RVs))
    return [variable for variable in model.free_RVs if variable in found]


def value_parents(model: pm.Model, tensors: Iterable[Any]) -> list[Any]:
    """The free variables whose entries in a point decide the tensors.

    Beyond ``parents``, these are the variables that set a parent's bounds: a point holds
    ``Uniform(0, upper)`` as a share of ``upper``, so a move of ``upper`` moves both.
    """
    found = set(ancestors(model.replace_rvs_by_values([pt.as_tensor(t) for t in tensors])))
    return [variable for variable in model.free_RVs if model.rvs_to_values[variable] in found]


def dependants(model: pm.Model, variables: Sequence[Any]) -> list[Any]:
    """The random variables and Potentials whose density reads any of ``variables``.

    A free variable with a transform passes the dependence on, because its bounds may move with
    its parents while its transformed value stays put.
    """
    reached, found = set(variables), []
    for factor in (*model.free_RVs, *model.observed_RVs, *model.potentials):
        reads = [factor] if factor in model.potentials else factor.owner.inputs
        if reached.intersection(parents(model, reads)):
            found.append(factor)
            if getattr(model.rvs_to_transforms.get(factor), "args_fn", None) is not None:
                reached.add(factor)
    return found


def _strict_arithmetic() -> Any:
    """With fast math, two processes may compile one graph to code that rounds differently."""
    return pytensor.config.change_flags(numba__fastmath=False)


class ModelFactors:
    """The log density of every factor that involves some variables, compiled.

    It is a density over the values in a point, so it includes the Jacobians of transforms.

    Args:
        variables: the free variables that the step moves.
        skip: factors that the step computes itself, such as its likelihood.
        outputs: tensors to evaluate beside the density, such as that likelihood's parameters.
        wrt: variables for which ``pullback`` gives gradients. Outputs then need static shapes.
    """

    def __init__(
        self,
        model: pm.Model,
        variables: Sequence[Any],
        *,
        skip: Sequence[Any] = (),
        outputs: Sequence[Any] = (),
        wrt: Sequence[Any] = (),
        mode: Any = None,
    ) -> None:
        involved = dict.fromkeys([*variables, *dependants(model, variables)])
        factors = [factor for factor in involved if factor not in skip]
        density = model.logp(factors) if factors else pt.constant(0.0, dtype="float64")
        results = [density, *model.replace_rvs_by_values([pt.as_tensor(o) for o in outputs])]
        self._n_outputs = len(outputs)
        self._zeros: list[np.ndarray] = []
        cotangents = []
        if wrt:
            cotangents = [pt.tensor(dtype="float64", shape=o.type.shape) for o in results[1:]]
            self._zeros = [np.zeros(cotangent.type.shape) for cotangent in cotangents]
            results = rewrite_pregrad(results)
            pairs = zip(cotangents, results[1:], strict=True)
            total = results[0] + sum((cotangent * output).sum() for cotangent, output in pairs)
            values = [model.rvs_to_values[variable] for variable in wrt]
            gradients = pytensor.grad(total, values, disconnected_inputs="ignore")
            results.append(pt.concatenate([gradient.ravel() for gradient in gradients]))
        used = set(ancestors(results))
        inputs = [value for value in model.value_vars if value in used]
        self.names = [value.name for value in inputs]
        with _strict_arithmetic():
            self._function = compile_graph(
                [*inputs, *cotangents],
                results,
                mode=mode,
                on_unused_input="ignore",
                trust_input=True,
            )
        self._compiled = False

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(self.__dict__ | {"_compiled": False})

    def __setstate__(self, state: bytes) -> None:
        with _strict_arithmetic():  # Unpickling links the function again.
            self.__dict__ = cloudpickle.loads(state)

    def _run(self, point: Point, cotangents: Sequence[np.ndarray]) -> list[np.ndarray]:
        arguments = [*(point[name] for name in self.names), *cotangents]
        if self._compiled:
            return self._function(*arguments)
        self._compiled = True
        with _strict_arithmetic():  # numba compiles at the first call.
            return self._function(*arguments)

    def __call__(self, point: Point) -> tuple[float, list[np.ndarray]]:
        """The log density and the outputs. Values must be arrays of their variable's dtype."""
        results = self._run(point, self._zeros)
        return float(results[0]), results[1 : 1 + self._n_outputs]

    def pullback(self, point: Point, cotangents: Sequence[np.ndarray] | None) -> np.ndarray:
        """The flat gradient of the log density plus the sum of each output times its cotangent."""
        if not self._zeros:
            return np.empty(0)
        return self._run(point, cotangents or self._zeros)[-1]


def slice_sample(
    log_density: Callable[[float], float], start: float, rng: np.random.Generator, width: float = 3
) -> float:
    """One slice-sampling move (Neal 2003) in a window of fixed width, placed at random."""
    level = log_density(start) - rng.exponential()
    low = start - width * rng.random()
    high = low + width
    while high - low > 1e-12:
        candidate = rng.uniform(low, high)
        if log_density(candidate) > level:
            return candidate
        low, high = (candidate, high) if candidate < start else (low, candidate)
    return start
