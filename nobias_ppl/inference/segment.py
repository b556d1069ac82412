"""A stretch of iterations that takes a chain up where the last stretch left it."""

import threading
import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
from threadpoolctl import threadpool_limits

from nobias_ppl.inference.model_graph import Point
from nobias_ppl.inference.pymc_internals import ARVIZ_STAT_NAMES, CompoundStep, compile_graph

Draws = dict[str, dict[str, np.ndarray]]
"""Group, then variable, then a (chain, draw, ...) array."""

# PyTensor's flags and caches are global, and a Dask worker runs tasks in threads.
ONE_AT_A_TIME = threading.Lock()
_REPORT_SECONDS = 0.2


@dataclass
class Chain:
    """Everything that decides a chain's future."""

    point: Point
    steps: Any = field(repr=False)
    iteration: int = 0


class Sampler:
    """Step methods, the length of their warm-up, and the variables to keep of each draw."""

    def __init__(self, model: pm.Model, steps: list[Any], tune: int, stored: list[str]) -> None:
        self.steps, self.tune = steps, tune
        self._compound = CompoundStep(steps)
        self._inputs = [value.name for value in model.value_vars]
        self._as_drawn = [name for name in stored if name in self._inputs]
        self._derived = [name for name in stored if name not in self._inputs]
        # This only undoes transforms and fills Deterministics, which is not worth machine code.
        self._derive = compile_graph(
            model.value_vars,
            model.replace_rvs_by_values([model[name] for name in self._derived]),
            mode="FAST_COMPILE",
            on_unused_input="ignore",
        )

    def start(self, points: Sequence[Point], seed: int, warm: bool = True) -> list[Chain]:
        """A chain at each point. Without ``warm``, they lack the shared warm-up."""
        with _one_blas_thread():
            memory = self.steps[-1].shared_memory(points[0], seed) if warm else {}
        chains = []
        for index, point in enumerate(points):
            self._compound.setup_chain(np.random.default_rng([seed, index]), self.tune, 1)
            self._compound.reset_tuning()
            self.steps[-1].memory |= deepcopy(memory)
            chains.append(Chain(point, self._compound.sampling_state))
        return chains

    def advance(
        self, task: tuple[Chain, int], report: Callable[[int], None]
    ) -> tuple[Draws, Chain]:
        """Run a chain for some more iterations. ``report`` hears how many were done meanwhile."""
        (chain, length), compound = task, self._compound
        compound.sampling_state = chain.steps
        point = {name: np.array(value) for name, value in chain.point.items()}
        values: dict[str, np.ndarray] = {}
        stats = [_empty_stats(step, length) for step in self.steps]
        reported, reported_at = 0, time.monotonic()
        with _one_blas_thread():
            for index in range(length):
                if chain.iteration + index == self.tune:
                    compound.stop_tuning()
                point, found = compound.step(point)
                for name, value in self._values(point).items():
                    if not index:
                        values[name] = np.empty((1, length, *value.shape), value.dtype)
                    values[name][0, index] = value
                for arrays, new in zip(stats, found, strict=True):
                    for name in arrays.keys() & new.keys():
                        arrays[name][0, index] = new[name]
                if index + 1 == length or time.monotonic() > reported_at + _REPORT_SECONDS:
                    report(index + 1 - reported)
                    reported, reported_at = index + 1, time.monotonic()
        end = Chain(deepcopy(point), compound.sampling_state, chain.iteration + length)
        posterior = dict(sorted(values.items()))
        return {"posterior": posterior, "sample_stats": self._merged(stats)}, end

    def _values(self, point: Point) -> dict[str, np.ndarray]:
        derived = self._derive(*(point[name] for name in self._inputs)) if self._derived else []
        pairs = [
            *((k, point[k]) for k in self._as_drawn),
            *zip(self._derived, derived, strict=True),
        ]
        return {name: np.asarray(value) for name, value in pairs}

    def _merged(self, stats: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """One name for each stat. Where two steps share one, the earlier step's is prefixed."""
        merged: dict[str, np.ndarray] = {}
        for index, arrays in reversed(list(enumerate(stats))):
            for name, array in arrays.items():
                name = ARVIZ_STAT_NAMES.get(name, name)
                if name == "diverging":
                    merged[name] = array.astype(bool) | merged.get(name, False)
                else:
                    merged[f"step_{index}_{name}" if name in merged else name] = array
        return dict(sorted(merged.items()))

    def advance_on(self, client: Any, tasks: list[tuple[Chain, int]]) -> list[tuple[Draws, Chain]]:
        """``advance`` on a Dask cluster, one task a chain."""
        packed = cloudpickle.dumps(self)
        return client.gather([client.submit(_advance, packed, *task, pure=False) for task in tasks])


def _advance(packed: bytes, chain: Chain, length: int) -> tuple[Draws, Chain]:
    with ONE_AT_A_TIME:
        return cloudpickle.loads(packed).advance((chain, length), lambda _: None)


def _one_blas_thread() -> Any:
    """BLAS rounds differently on more threads, which would tie the draws to the machine."""
    return threadpool_limits(1, "blas")


def _empty_stats(step: Any, length: int) -> dict[str, np.ndarray]:
    """Room for a step's numeric stats. The log density of an earlier step is out of date."""
    return {
        name: np.zeros((1, length, *(shape or ())), dtype)
        for name, (dtype, shape) in step.stats_dtypes_shapes.items()
        if np.dtype(dtype) != object and name not in ("tune", "model_logp")
    }


def join(parts: list[Draws], axis: int) -> Draws:
    """Concatenate along chains (0) or draws (1)."""
    return {
        group: {name: np.concatenate([part[group][name] for part in parts], axis) for name in names}
        for group, names in parts[0].items()
    }
