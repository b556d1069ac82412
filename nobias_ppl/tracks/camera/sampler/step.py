"""The PyMC step method of the camera model."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import xarray as xr
from pytensor.tensor import TensorVariable

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.model_graph import Point, parents
from nobias_ppl.tracks.camera.fit_check import check_fit
from nobias_ppl.tracks.camera.kernels.packed_links import Value
from nobias_ppl.tracks.camera.sampler.mode_search import first_state, search
from nobias_ppl.tracks.camera.sampler.pilot import run_pilot
from nobias_ppl.tracks.camera.sampler.records import Recorder
from nobias_ppl.tracks.camera.sampler.sweep import sweep
from nobias_ppl.tracks.camera.sampler.target import Target
from nobias_ppl.tracks.camera.sampler.variables import Block
from nobias_ppl.tracks.hdp.block import parameters
from nobias_ppl.tracks.hdp.track_step import Record, TrackStep

_SECOND_SEARCH = 20


class CameraStep(TrackStep):
    """Hamiltonian Monte Carlo and reversible jumps for models with ``CameraTracks`` likelihoods.

    It owns the sticky HDP, the state count, and every continuous, Bernoulli or Categorical variable
    that the likelihoods' parameters are functions of, under whatever priors and Potentials the
    model gives them. Warm-up searches for the posterior's modes, from ``initvals`` if given.

    Args:
        vars: the variables to own, if not all of those.
        named_states: the priors say which state is which. The search then only climbs from their
            centres, and the states are reported in the model's order.
        reuse: a key shared by models that differ only in their ``pm.Data`` and tracks. Their steps
            share one compiled graph, so only the newest of them may run.
    """

    name = "camera"
    default_tune_steps = 10
    first_draws = 160
    max_draws, gives_up_from = 4000, 1000
    stats_dtypes_shapes = {
        "sweeps": (int, []),
        "block_logp": (float, []),
        "energy": (float, []),
        "diverging": (bool, []),
        "hamiltonian_acceptance": (float, []),
        "redraw_acceptance": (float, []),
        "jump_acceptance": (float, []),
        "split_merge_acceptance": (float, []),
        "birth_death_acceptance": (float, []),
        "choice_acceptance": (float, []),
    }

    def __init__(
        self,
        vars: Sequence[TensorVariable] | None = None,
        *,
        model: pm.Model | None = None,
        named_states: bool = False,
        reuse: Hashable = None,
    ) -> None:
        model = pm.modelcontext(model)
        block = Block.find(model)
        owned = self.choose(model, vars, block.needed, block.inputs)
        if not owned:
            raise UnsupportedModelError("The likelihoods read no free variable for CameraStep.")
        self.target = target = Target(model, block, owned, reuse)
        self._recorder = Recorder(target)
        super().__init__(owned, model, block.likelihoods, target.max_states, self._recorder.dims)
        self.keep_order = named_states
        self.updates = {
            variable.name: "reversible jumps"
            + " and Hamiltonian Monte Carlo" * variable.dtype.startswith("float")
            for variable in owned
        }
        self.seconds_per_draw = 2e-3 + 4e-7 * target.n_links

    def shared_memory(self, point: Point, seed: int) -> dict[str, Any]:
        return {} if self.given_start else self._search(point, np.random.default_rng(seed))

    @np.errstate(all="ignore")  # A point without a density is rejected.
    def _search(
        self, point: Point, rng: np.random.Generator, here: bool = False, pilot: bool = True
    ) -> dict[str, Any]:
        self.target.take_in(point)
        before, start = self.target.evaluations, self.target.from_point(point)
        here = here or bool(self.given_start.intersection(self.updates))
        found = search(self.target, start, rng, here=here, widely=not self.keep_order)
        if pilot:
            run_pilot(self.target, found, start, rng, self.target_accept, self.planned_draws // 8)
        return {**found, "owed": self.target.evaluations - before}

    @np.errstate(all="ignore")
    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        target, rng, memory = self.target, self.rng, self.memory
        iteration = memory["iteration"] = memory.get("iteration", -1) + 1
        # Hyperparameters that another step owns have left their starts by the second search.
        again = self.tune and iteration == _SECOND_SEARCH and target.reads_others
        if again or "sketches" not in memory:
            memory |= self._search(point, rng, here=again)
        before = target.evaluations - memory.pop("owed", 0)
        target.take_in(point)
        state = target.from_point(point)
        if again or not iteration:
            state = first_state(target, memory["sketches"], memory["reference"], state, rng, 1.3)
        elif len(memory["order"]) == state.n:
            state = target.reorder(state, list(memory["order"]))
        state = target.sort(target.evaluate(state))
        tune_to = self.target_accept if self.tune else None
        state, stats = sweep(target, state, memory["sketches"], memory["reference"], rng, tune_to)
        memory["order"] = state.slots
        stats |= self.recorded(self._recorder(state, memory["log_evidence"], memory["price"], rng))
        stats |= {"sweeps": target.evaluations - before, "block_logp": state.log_density}
        return {**point, **target.to_point(state)}, [stats]

    def approximate(self, point: Point, draws: int, seed: int) -> dict[str, np.ndarray]:
        """(1, draws, ...) records drawn from the sketches of the modes, with no chain."""
        rng = np.random.default_rng(seed)
        found = self._search(point, rng, pilot=False)
        like, stats = self.target.from_point(point), []
        for _ in range(10 * draws):
            state = first_state(self.target, found["sketches"], found["reference"], like, rng, None)
            record = self._recorder(state, found["log_evidence"], found["price"], rng)
            if np.isfinite(record["frames"]).all():  # Far from the mode, the filter may overflow.
                stats.append(self.recorded(record))
            if len(stats) == draws:
                break
        return {name: np.array([[row[name] for row in stats]], float) for name in stats[0]}

    def _values(self, index: int, records: Iterator[Record]) -> Iterator[Value]:
        """One likelihood's parameters at some draws."""
        setup, factors = self.target.setups[index], parameters(self.likelihoods[index])[2]
        inputs = parents(self.model, [factors]) if setup.by_link else []
        compute = pytensor.function(inputs, factors, mode="FAST_COMPILE") if setup.by_link else None
        for record in records:
            found = (
                compute(*(record[f"model_{v.name}"] for v in inputs)) if compute else np.empty(0)
            )
            yield setup.in_use(record["n_components"], self._recorder.vector(record, index), found)

    def probabilities(
        self, draws: Iterator[tuple[Record, np.ndarray]], n_states: int, index: int = 0
    ) -> np.ndarray:
        data, (records, members) = self.target.data[index], zip(*draws, strict=True)
        sums = np.zeros((len(self.links[index].point), n_states + 1), np.float32)
        for value, states in zip(self._values(index, iter(records)), members, strict=True):
            columns = [*states[:, : value.states].argmax(axis=1), value.states]
            sums += data.probabilities(value)[:, columns]
        return sums / len(records)

    def log_likelihoods(self, records: Iterator[Record], index: int = 0) -> Iterator[np.ndarray]:
        return map(self.target.data[index].by_piece, self._values(index, records))

    def checks(self, draws: Iterator[tuple[Record, np.ndarray]], index: int = 0) -> xr.Dataset:
        records, members = zip(*draws, strict=True)
        values = list(self._values(index, iter(records)))
        return check_fit(self.target.setups[index], self.target.data[index], values, members)
