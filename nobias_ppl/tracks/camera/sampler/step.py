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
from nobias_ppl.tracks.camera.sampler.growth import Fitter
from nobias_ppl.tracks.camera.sampler.moves import Pace, sweep
from nobias_ppl.tracks.camera.sampler.proposal import Member, Proposal, Weighed
from nobias_ppl.tracks.camera.sampler.records import Recorder
from nobias_ppl.tracks.camera.sampler.reference import Reference, pick
from nobias_ppl.tracks.camera.sampler.search import Findings, search
from nobias_ppl.tracks.camera.sampler.sketch import Sketch
from nobias_ppl.tracks.camera.sampler.target import Target
from nobias_ppl.tracks.camera.sampler.tilt import Tilt
from nobias_ppl.tracks.camera.sampler.variables import Block
from nobias_ppl.tracks.camera.sampler.weighing import Weighing
from nobias_ppl.tracks.hdp.block import parameters
from nobias_ppl.tracks.stepping.track_step import Record, TrackStep

_SECOND_SEARCH = 20
_STUCK = 10
"""A point is too heavy if it would last for this many draws."""
_GROWTH_ALONE, _MOST_GROWTH = 4, 30
"""A chain adds a member at such a point. After a few of them it also makes local moves."""
_TUNED_TRAJECTORIES = 30


class CameraStep(TrackStep):
    """Proposals from a mixture of the modes, for models with ``CameraTracks`` likelihoods.

    It owns the sticky HDP, the state count, and every continuous, Bernoulli or Categorical variable
    that the likelihoods' parameters are functions of, under whatever priors and Potentials the
    model gives them. Warm-up searches for the posterior's modes, from ``initvals`` if given, and
    weighs them. Hamiltonian moves help as much as the proposal needs.

    Args:
        vars: the variables to own, if not all of those.
        named_states: the priors say which state is which. The search then only climbs from their
            centres, and the states are reported in the model's order.
        reuse: a key shared by models that differ only in their ``pm.Data`` and tracks. Their steps
            share one compiled graph, so only the newest of them may run.
    """

    name = "camera"
    default_tune_steps = 5
    first_draws = 200
    max_draws, gives_up_from = 4000, 1000
    stats_dtypes_shapes = {
        "sweeps": (int, []),
        "block_logp": (float, []),
        "energy": (float, []),
        "diverging": (bool, []),
        "hamiltonian_acceptance": (float, []),
        "weight": (float, []),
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
            variable.name: "independent proposals"
            + " and Hamiltonian Monte Carlo" * variable.dtype.startswith("float")
            for variable in owned
        }
        self.seconds_per_draw = 2e-3 + 4e-7 * target.n_links
        self._built: tuple[Any, Proposal] | None = None

    def shared_memory(self, point: Point, seed: int) -> dict[str, Any]:
        return {} if self.given_start else self._warm_up(point, np.random.default_rng(seed))

    def _search(self, point: Point, rng: np.random.Generator, here: bool = False) -> Findings:
        self.target.take_in(point)
        here = here or bool(self.given_start.intersection(self.updates))
        start = self.target.from_point(point)
        return search(self.target, start, rng, here=here, widely=not self.keep_order)

    @np.errstate(all="ignore")  # A point without a density is rejected.
    def _warm_up(
        self, point: Point, rng: np.random.Generator, here: bool = False
    ) -> dict[str, Any]:
        before, found = self.target.evaluations, self._search(point, rng, here)
        proposal, pace = Weighing(self.target, found, rng).run(self.target_accept)
        return {
            "members": proposal.members,
            "tilt": proposal.tilt,
            "reference": found.reference,
            "pace": pace,
            **dict.fromkeys(("grown", "heavy", "trajectories"), 0),
            "log_evidence": found.log_evidence,
            "price": found.price,
            "owed": self.target.evaluations - before,
        }

    def _proposal(self) -> Proposal:
        """The one in ``memory``, whose records come back from a checkpoint as plain tuples."""
        stored = self.memory["members"]
        if self._built is None or self._built[0] is not stored:
            members = [Member(Sketch(*sketch), *rest) for sketch, *rest in stored]
            reference = Reference(*self.memory["reference"])
            tilt = Tilt(*self.memory["tilt"])
            self._built = stored, Proposal(self.target, reference, members, tilt)
        return self._built[1]

    @np.errstate(all="ignore")
    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        target, rng, memory = self.target, self.rng, self.memory
        iteration = memory["iteration"] = memory.get("iteration", -1) + 1
        # Hyperparameters that another step owns have left their starts by the second search.
        again = self.tune and iteration == _SECOND_SEARCH and target.reads_others
        if again or "members" not in memory:
            memory |= self._warm_up(point, rng, here=again)
        before, proposal = target.evaluations - memory.pop("owed", 0), self._proposal()
        target.take_in(point)
        state = target.from_point(point)
        if again or not iteration:
            here = proposal.sample(1, state, rng)[0]
        else:
            if len(memory["order"]) == state.n:  # The same order spares a pass over the links.
                state = target.reorder(state, list(memory["order"]))
            here = proposal.weigh(state) or proposal.weigh(target.sort(target.evaluate(state)))  # type: ignore[assignment]
            here = here or proposal.sample(1, state, rng)[0]
        pace, left = Pace(*memory["pace"]), memory.get("left") or rng.random()
        here, memory["left"], stats = sweep(proposal, here, left, pace, rng)
        self._adapt(here, pace, stats)
        state, memory["order"] = here.state, here.state.slots
        stats |= self.recorded(self._recorder(state, memory["log_evidence"], memory["price"], rng))
        stats |= {"sweeps": target.evaluations - before, "block_logp": state.log_density}
        return {**point, **target.to_point(state)}, [stats]

    def _adapt(self, here: Weighed, pace: Pace, stats: dict[str, Any]) -> None:
        """Mend what warm-up missed. Each change is made a limited number of times."""
        memory = self.memory
        if not np.isnan(acceptance := stats["hamiltonian_acceptance"]):
            memory["trajectories"] += 1
            if self.tune or memory["trajectories"] <= _TUNED_TRAJECTORIES:
                pace = pace.tuned(acceptance - self.target_accept)
        heavy = pace.renewing and stats["weight"] > _STUCK * pace.proposals
        memory["heavy"] = memory["heavy"] + 1 if heavy else 0
        # Local moves get a few chances to lead out first.
        if memory["heavy"] > (pace.local and 2 / pace.local) and memory["grown"] < _MOST_GROWTH:
            (fitter := Fitter(self._proposal(), 0, self.rng)).grow(here)
            memory |= {"members": fitter.proposal.members, "grown": memory["grown"] + 1, "heavy": 0}
            if memory["grown"] == _GROWTH_ALONE:
                pace = pace._replace(local=min(1, 0.2 + 1000 / self.target.n_links))
        memory["pace"] = pace

    @np.errstate(all="ignore")
    def approximate(self, point: Point, draws: int, seed: int) -> dict[str, np.ndarray]:
        """(1, draws, ...) records resampled by their weights from the first proposal."""
        rng = np.random.default_rng(seed)
        found = self._search(point, rng)
        proposal = Weighing(self.target, found, rng).proposal
        points = proposal.sample(2 * draws, found.peaks[0].state, rng)
        logs = np.array([point.log_weight for point in points])
        # The largest weights are cut down (Ionides 2008), or a few points could be all there is.
        logs = np.minimum(logs, np.logaddexp.reduce(logs) - np.log(len(logs)) / 2)
        stats = [
            self.recorded(self._recorder(points[i].state, found.log_evidence, found.price, rng))
            for i in pick(np.tile(logs, (draws, 1)), rng)
        ]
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
