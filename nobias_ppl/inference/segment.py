"""One call of ``pm.sample`` that takes chains up where the last one left them."""

import threading
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
from pymc.step_methods.compound import CompoundStep
from threadpoolctl import threadpool_limits

from nobias_ppl.inference.model_graph import Point

Draws = dict[str, dict[str, np.ndarray]]
"""Group, then variable, then a (chain, draw, ...) array."""

# PyTensor's flags and caches are global, and a Dask worker runs tasks in threads.
ONE_AT_A_TIME = threading.Lock()


@dataclass
class Chain:
    """Everything that decides a chain's future."""

    point: Point
    steps: Any = field(repr=False)
    iteration: int = 0


class _Resumed(CompoundStep):
    """Restores each chain before its first draw, and hands it back with its last."""

    def __init__(self, methods: list[Any], chains: list[Chain], tune: int) -> None:
        super().__init__(methods)
        self.stats_dtypes.append({"chain_state": object})
        self._chains, self._tune = chains, tune

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        # A spawned process loads SciPy's BLAS with the steps, after PyMC has limited the threads.
        threadpool_limits(1, "blas")

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        # PyMC spawns one generator for each chain, and tells a step nothing else about which.
        self._chain = self._chains[rng.bit_generator.seed_seq.spawn_key[-1]]  # type: ignore[attr-defined]
        self._iteration = self._chain.iteration
        self._end = self._iteration + draws

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        if self._iteration == self._chain.iteration:
            self.sampling_state = self._chain.steps
            point = {name: self._chain.point[name].copy() for name in point}
        if self._iteration == self._tune:
            self.stop_tuning()
        point, stats = super().step(point)
        self._iteration += 1
        state = None
        if self._iteration == self._end:
            copied = {name: np.array(value) for name, value in point.items()}
            state = Chain(copied, self.sampling_state, self._iteration)
        return point, [*stats, {"chain_state": state}]

    def _make_progressbar_update_functions(self) -> list[Callable[[Any], Any]]:
        return [*super()._make_progressbar_update_functions(), lambda _: {}]


@dataclass
class Sampler:
    """A model, its step methods and the length of warm-up."""

    model: pm.Model
    steps: list[Any]
    tune: int
    stored: list[str]

    def start(self, seed: int, n_chains: int, warm: bool = True) -> list[Chain]:
        """Chains at their first iteration. Without ``warm``, they lack the shared warm-up."""
        compound, chains = CompoundStep(self.steps), []
        point = self.model.initial_point(random_seed=seed)
        with threadpool_limits(1, "blas"):
            memory = self.steps[-1].shared_memory(point, seed) if warm else {}
        for index in range(n_chains):
            compound.setup_chain(np.random.default_rng([seed, index]), self.tune, 1)
            compound.reset_tuning()
            self.steps[-1].memory = deepcopy(memory)
            chains.append(Chain(point, compound.sampling_state))
        return chains

    def advance(
        self, chains: list[Chain], length: int, **options: Any
    ) -> tuple[Draws, list[Chain]]:
        """Run each chain for ``length`` more iterations. ``options`` go to ``pm.sample``."""
        # The steps are compiled already. What is left only copies values into the trace.
        # BLAS rounds differently on more threads, which would tie the draws to the machine.
        with pytensor.config.change_flags(mode="FAST_COMPILE"), threadpool_limits(1, "blas"):
            try:
                idata = pm.sample(
                    length,
                    tune=0,
                    chains=len(chains),
                    step=_Resumed(self.steps, chains, self.tune),
                    model=self.model,
                    var_names=self.stored,
                    random_seed=0,
                    quiet=True,
                    compute_convergence_checks=False,
                    blas_cores=options["cores"],
                    **options,
                )
            except ValueError as error:
                if "Not enough samples" not in str(error):
                    raise
                raise KeyboardInterrupt from None
        # pm.sample swallows Ctrl-C, and returns what it has.
        if (
            idata["posterior"].sizes["chain"] * idata["posterior"].sizes["draw"]
            < len(chains) * length
        ):
            raise KeyboardInterrupt
        draws = {
            group: {
                name: array.to_numpy() for name, array in sorted(idata[group].data_vars.items())
            }
            for group in ("posterior", "sample_stats")
        }
        return draws, list(draws["sample_stats"].pop("chain_state")[:, -1].ravel())

    def advance_on(
        self, client: Any, chains: list[Chain], length: int
    ) -> tuple[Draws, list[Chain]]:
        """The same on a Dask cluster, one task a chain."""
        packed = cloudpickle.dumps(self)
        tasks = [
            client.submit(_advance_packed, packed, chain, length, pure=False) for chain in chains
        ]
        results = client.gather(tasks)
        return join([draws for draws, _ in results], axis=0), [end[0] for _, end in results]


def _advance_packed(packed: bytes, chain: Chain, length: int) -> tuple[Draws, list[Chain]]:
    with ONE_AT_A_TIME:
        return cloudpickle.loads(packed).advance([chain], length, cores=1)


def join(parts: list[Draws], axis: int) -> Draws:
    """Concatenate along chains (0) or draws (1)."""
    return {
        group: {name: np.concatenate([part[group][name] for part in parts], axis) for name in names}
        for group, names in parts[0].items()
    }
