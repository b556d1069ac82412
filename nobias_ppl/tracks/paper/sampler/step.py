"""The PyMC step method of the paper's model."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pytensor.graph import graph_replace

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.model_graph import ModelFactors, Point, parents
from nobias_ppl.tracks.hdp.block import is_a, parameters
from nobias_ppl.tracks.likelihood import observed_links
from nobias_ppl.tracks.paper.blur import NeighbourProducts
from nobias_ppl.tracks.paper.kernels import hmm_reference
from nobias_ppl.tracks.paper.kernels.blocked_sweep import (
    Parameters,
    label_among,
    occupied,
    sweep_occupied,
)
from nobias_ppl.tracks.paper.kernels.gaussian import NormalInverseWishart, log_emissions
from nobias_ppl.tracks.paper.kernels.gaussian_hmm import (
    Labelling,
    pack_steps,
    piece_log_likelihoods,
)
from nobias_ppl.tracks.paper.kernels.split_merge import split_and_merge
from nobias_ppl.tracks.paper.likelihood import CustomStepsRV, GaussianStepsRV, table_at
from nobias_ppl.tracks.paper.sampler.conjugate_hdp import ConjugateHDP, hdp_variables
from nobias_ppl.tracks.paper.sampler.crowded import CROWDED, Crowded, survey_sweeps
from nobias_ppl.tracks.paper.sampler.emissions import ConjugateEmissions
from nobias_ppl.tracks.paper.sampler.modes import Mode
from nobias_ppl.tracks.paper.sampler.seeds import elongated_tracks
from nobias_ppl.tracks.paper.sampler.sliced_hdp import SlicedHDP
from nobias_ppl.tracks.paper.sampler.start import scattered_covariances
from nobias_ppl.tracks.stepping.track_step import Record, TrackStep

_RECORDS = {
    "frames": ("likelihood", "slot"),
    "initial": ("slot",),
    "transition": ("slot", "next_slot"),
    "variance": ("slot", "axis"),
    "D": ("slot", "axis"),
}
_GAUSSIAN_RECORDS = {
    "mean": ("slot", "axis"),
    "covariance": ("slot", "axis", "other_axis"),
}
_WARM_UP_JUMPS, _SURVEYED_AT = 24, 30
_MODE_JUMPS, _WARM_UP_MODE_JUMPS = 4, 80
_NO_PRIOR = NormalInverseWishart(np.empty(0), np.empty((0, 0, 0)), np.empty(0))


def _likelihoods(model: pm.Model) -> list[Any]:
    return [v for v in model.observed_RVs if is_a(v, GaussianStepsRV) or is_a(v, CustomStepsRV)]


def _reached(rows: np.ndarray) -> np.ndarray:
    """The components in which a track can start, or to which it can switch."""
    return np.flatnonzero((rows > np.eye(*rows.shape)).any(axis=0))


def _check_probabilities(rows: np.ndarray) -> None:
    for name, part in (("transition", rows[:-1]), ("initial", rows[-1:])):
        if not (part.min() >= 0 and np.allclose(part.sum(axis=1), 1)):
            raise UnsupportedModelError(
                f"The likelihood's {name} starts as {part.round(4).tolist()}. "
                "Make each of its rows probabilities that sum to 1."
            )


class HDPHMMStep(TrackStep):
    """The blocked Gibbs sampler, for a ``GaussianSteps`` or ``CustomSteps`` likelihood.

    It draws the labels as auxiliary variables, and owns the sticky HDP, its concentrations, and
    normal-inverse-Wishart emissions. Variables with other priors are left to NUTS. Each chain
    draws its own dispersed start for the covariances, unless ``initvals`` gives them.

    Args:
        vars: the variables to own. It can neither leave out one of the above nor take another.
        sweeps: sweeps for each draw. All but one visit only the occupied states. By default
            there are 12, and 25 once a run outlasts its first check, as one that mixes slowly does.
        jumps: changes of the count tried in each draw. By default from 2 in a large set to 60 in a
            small one, and twice that after the first check.
    """

    name = "hdp_hmm"
    default_tune_steps = 50
    first_draws = 250
    max_draws = 4000
    gives_up_from = 1000
    stats_dtypes_shapes = {
        "sweeps": (int, []),
        "log_likelihood": (float, []),
        "split_merge_acceptance": (float, []),
        "mode_jumps": (int, []),
    }

    def __init__(
        self,
        vars: Any = None,
        *,
        model: pm.Model | None = None,
        sweeps: int | None = None,
        jumps: int | None = None,
    ) -> None:
        model = pm.modelcontext(model)
        likelihood, *more = _likelihoods(model) or [None]
        if likelihood is None or more:
            raise UnsupportedModelError(
                f"HDPHMMStep samples one nb.GaussianSteps or nb.CustomSteps, but found "
                f"{[v.name for v in _likelihoods(model)]}. Pool the tracks, or use "
                "nb.CameraTracks, of which a model may have several."
            )
        self.sweeps, self.jumps = sweeps, jumps
        self._gaussian = is_a(likelihood, GaussianStepsRV)
        chain = hdp_variables(model)
        self._hdp = ConjugateHDP.find(model, likelihood, chain)
        self._sliced = SlicedHDP(model, likelihood, chain) if chain and not self._hdp else None
        self._conjugate = ConjugateEmissions.find(model, likelihood)
        self.updates = self._describe(chain)
        variables = self.choose(model, vars, [model[name] for name in self.updates])

        tensors = parameters(likelihood)
        if not self._gaussian:
            tensors[2:] = (
                table_at(tensors[2], tensors[4], model.rvs_to_values[likelihood]),
                tensors[3],
            )
        self._tensors = tensors
        self._names = [tensor.name for tensor in tensors]
        all_ours = all(tensor in variables for tensor in tensors)
        self._evaluate = None if all_ours else ModelFactors(model, [], outputs=tensors)

        links = likelihood.owner.op.links
        records = _RECORDS | (_GAUSSIAN_RECORDS if self._gaussian else {})
        slots = tensors[0].type.shape[0]
        sizes = {"likelihood": 1, "axis": links.tracks.dims, "other_axis": links.tracks.dims}
        lengths = {k: {dim: sizes.get(dim, slots) for dim in dims} for k, dims in records.items()}
        super().__init__(variables, model, [likelihood], slots, lengths)
        self.data = pack_steps(observed_links(model, likelihood), links.starts)
        seeds = elongated_tracks(self.data.steps, links.starts)
        self._seeds = seeds if self._conjugate else seeds[:0]
        ideal = (links.tracks.exposure, links.tracks.localization_error) == (0, 0)
        self._products = (
            None
            if ideal or not self._gaussian
            else NeighbourProducts(self.data.steps, links.starts)
        )
        self.seconds_per_draw = 2e-3 + 3e-7 * len(links.point)

    def _describe(self, chain: list[Any]) -> dict[str, str]:
        jumps = ", splits and merges" * self._can_jump
        how = f"conjugate draw{jumps}" if self._hdp else "slice sampling given the labels"
        updates = {variable.name: how for variable in chain}
        for variable in self._hdp.concentrations if self._hdp else []:
            updates[variable.name] = "slice sampling, transitions integrated out"
        if self._conjugate:
            exact = self._conjugate.is_exact
            how = "conjugate draw" if exact else "conjugate proposal, Metropolis-Hastings"
            updates |= {variable.name: how + jumps for variable in self._conjugate.variables}
        return updates

    @property
    def _can_jump(self) -> bool:
        return self._gaussian and self._hdp is not None and self._hdp.is_whole

    def shared_memory(self, point: Point, seed: int) -> dict[str, Any]:
        """The modes, if a trial chain finds that the tracks need many states."""
        self.setup_chain(np.random.default_rng(seed), _SURVEYED_AT + 1, 0)
        for _ in range(_SURVEYED_AT + 1 if self._can_jump and self.jumps != 0 else 0):
            point = self.step(point)[0]
        return {"modes": self.memory["modes"]} if "modes" in self.memory else {}

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        point, rng, iteration = dict(point), self.rng, self.memory.get("iteration", 0)
        self.memory["iteration"] = iteration + 1
        if not iteration and self._conjugate and self._names[3] not in self.given_start:
            shape = point[self._names[3]].shape
            point[self._names[3]] = scattered_covariances(self.links[0].step_size, shape, rng)
        state = self._parameters(point)
        if not iteration:
            _check_probabilities(state.rows)
        stats: dict[str, Any] = {"sweeps": 2, "split_merge_acceptance": 0.0, "mode_jumps": 0}

        labelling = self._label(state)[1]
        if self._can_jump:
            state, labelling = self._jump_and_sweep(point, state, labelling, iteration, stats)
        if self._hdp:
            self._hdp.update(point, labelling.counts, state.weights, rng)
        if self._sliced:
            self._sliced.update(point, labelling.counts, rng)
        if self._conjugate:
            self._conjugate.update(point, labelling.moments, rng)

        state = self._parameters(point)
        labels, labelling = self._label(state)
        stats["log_likelihood"] = labelling.log_likelihood
        stats |= self.recorded(self._record(state, labels))
        return point, [stats]

    def _parameters(self, point: Point) -> Parameters:
        """With custom emissions, the last two fields hold their table and D."""
        initial, transition, *emission = (
            self._evaluate(point)[1] if self._evaluate else [point[name] for name in self._names]
        )
        weights = self._hdp.weights(point) if self._hdp else np.empty(0)
        copies = (np.array(x, float, order="C") for x in emission)
        return Parameters(weights, np.array(np.vstack([transition, initial]), order="C"), *copies)

    def _label(self, state: Parameters) -> tuple[np.ndarray, Labelling]:
        """Steps 1 and 2, among all the components that a track can reach."""
        if self._gaussian:
            reached = _reached(state.rows)
            labels = np.empty(len(self.data.steps), np.int8)
            labelling = label_among(self.rng, self.data, state, reached, labels)
            return reached.astype(np.int8)[labels], labelling
        table, starts, transition = state.mean, self.data.starts, state.rows[:-1]
        fit = hmm_reference.log_likelihoods(table, starts, state.rows[-1], transition).sum()
        labels, counts = hmm_reference.sample_labels(
            table, starts, transition, self.rng.random(len(table))
        )
        return labels, Labelling(fit, counts, np.empty(0))

    def _jump_and_sweep(
        self,
        point: Point,
        state: Parameters,
        labelling: Labelling,
        iteration: int,
        stats: dict[str, Any],
    ) -> tuple[Parameters, Labelling]:
        """The moves that need no Python. Emissions that a jump changes are written to ``point``."""
        assert self._hdp is not None
        rng, hyper, emissions = self.rng, self._hdp.values(point), self._conjugate
        prior = emissions.prior(point) if emissions else _NO_PRIOR
        late = iteration >= self.default_tune_steps + self.first_draws
        sweeps = self.sweeps or (25 if late else 12)
        jumps = self.jumps
        if jumps is None:
            # A try costs a pass over the steps, and the count is most in doubt in a small set.
            jumps = min(60, 2 + 160_000 // len(self.data.steps)) * (2 if late else 1)
            jumps = max(jumps, _WARM_UP_JUMPS) if self.tune else jumps
        exact = emissions is not None and emissions.is_exact
        if jumps and exact:
            crowded = Crowded(rng, self.data, hyper, prior, self._seeds)
            state, labelling = self._cross(crowded, state, labelling, iteration, late, stats)
        if jumps:
            new, labels, accepted = split_and_merge(
                rng, self.data, state, hyper, prior, labelling, jumps, self._seeds
            )
            moved = {self._names[2]: new.mean.copy(), self._names[3]: new.covariance.copy()}
            if accepted and (emissions is None or emissions.allows(point, moved, rng)):
                state, labelling, stats["split_merge_acceptance"] = new, labels, accepted / jumps
                point.update(moved if emissions else {})
        stats["sweeps"] += jumps + sweeps - 1
        return state, sweep_occupied(
            rng, self.data, state, hyper, prior, exact, labelling, sweeps - 1
        )

    def _cross(
        self,
        crowded: Crowded,
        state: Parameters,
        labelling: Labelling,
        iteration: int,
        late: bool,
        stats: dict[str, Any],
    ) -> tuple[Parameters, Labelling]:
        """Where the states are many, survey the modes, start in one, and jump between them."""
        start = self.tune and iteration == _SURVEYED_AT
        if start and "modes" not in self.memory and len(occupied(labelling.counts)) >= CROWDED:
            self.memory["modes"] = crowded.survey(state, self.links[0].step_size)
            stats["sweeps"] += survey_sweeps(len(self.memory["modes"]))
        if iteration < _SURVEYED_AT or not self.memory.get("modes"):
            return state, labelling
        modes = [Mode(*fields) for fields in self.memory["modes"]]  # A checkpoint has plain tuples.
        tries = _WARM_UP_MODE_JUMPS if self.tune else _MODE_JUMPS * (4 if late else 1)
        state, labelling, stats["mode_jumps"] = crowded.jump(modes, state, labelling, tries, start)
        stats["sweeps"] += tries
        return state, labelling

    def _record(self, state: Parameters, labels: np.ndarray) -> dict[str, np.ndarray]:
        """The parameters that the labels were drawn under, with what the labels give."""
        length, interval = state.rows.shape[1], self.links[0].tracks.frame_interval
        record = {
            "frames": np.bincount(labels, minlength=length)[None],
            "initial": state.rows[-1].copy(),
            "transition": state.rows[:-1].copy(),
        }
        if not self._gaussian:
            return record | {"D": state.covariance, "variance": 2 * interval * state.covariance}
        variance = np.diagonal(state.covariance, axis1=1, axis2=2).copy()
        product = (
            -self.links[0].floor
            if self._products is None
            else self._products.draw(labels, length, self.rng)
        )
        return record | {
            "mean": state.mean.copy(),
            "covariance": state.covariance.copy(),
            "variance": variance,
            "D": (variance + 2 * product) / (2 * interval),
        }

    def probabilities(
        self, draws: Iterator[tuple[Record, np.ndarray]], n_states: int, index: int = 0
    ) -> np.ndarray:
        starts, table_of = self.data.starts, self._table_function()
        sums, count = np.zeros((len(self.data.steps), n_states)), 0
        for record, states in draws:
            used = np.flatnonzero(record["frames"][0])
            table, transition = table_of(record, used), record["transition"][np.ix_(used, used)]
            hmm_reference.log_likelihoods(table, starts, record["initial"][used], transition)
            hmm_reference.smooth(table, starts, transition, np.ones(len(starts) - 1))
            sums += table @ states[:, used].T
            count += 1
        return sums / count

    def log_likelihoods(self, records: Iterator[Record], index: int = 0) -> Iterator[np.ndarray]:
        table_of = self._table_function()
        for record in records:
            rows = np.vstack([record["transition"], record["initial"]])
            used = _reached(rows)
            rows = rows[np.ix_([*used, -1], used)]
            if self._gaussian:
                mean, covariance = record["mean"][used], record["covariance"][used]
                yield piece_log_likelihoods(self.data, rows, mean, covariance)
            else:
                table = table_of(record, used)
                yield hmm_reference.log_likelihoods(table, self.data.starts, rows[-1], rows[:-1])

    def _table_function(self) -> Callable[[Record, np.ndarray], np.ndarray]:
        """From a record and some of its components to their (steps, components) log emissions."""
        if self._gaussian:
            steps = self.data.steps
            return lambda r, used: log_emissions(steps, r["mean"][used], r["covariance"][used])
        seen = {v: self.model.rvs_to_values[v] for v in self.model.observed_RVs}
        graph = graph_replace(self._tensors[2], seen, strict=False)
        inputs = parents(self.model, [graph])
        emit = pytensor.function(inputs, graph, mode="FAST_COMPILE")
        return lambda r, used: emit(*(r[f"model_{v.name}"] for v in inputs)).take(used, axis=1)
