"""The PyMC step method of the paper's model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import xarray as xr

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.model_graph import ModelFactors, Point, parents
from nobias_ppl.tracks.hdp.block import HDPBlock, is_a, parameters
from nobias_ppl.tracks.hdp.track_likelihood import observed_links
from nobias_ppl.tracks.hdp.track_step import TrackStep
from nobias_ppl.tracks.paper.blur import NeighbourProducts
from nobias_ppl.tracks.paper.kernels import hdp as hdp_kernels
from nobias_ppl.tracks.paper.kernels import hmm_reference
from nobias_ppl.tracks.paper.kernels.blocked_sweep import Parameters, sweep_occupied
from nobias_ppl.tracks.paper.kernels.gaussian import NormalInverseWishart, log_emissions
from nobias_ppl.tracks.paper.kernels.gaussian_hmm import Labelling, draw_labels, pack_steps
from nobias_ppl.tracks.paper.likelihood import CustomStepsRV, GaussianStepsRV
from nobias_ppl.tracks.paper.sampler.concentrations import ConcentrationUpdate
from nobias_ppl.tracks.paper.sampler.emissions import ConjugateEmissions
from nobias_ppl.tracks.paper.sampler.warm_up import merge_duplicates, scattered_covariances
from nobias_ppl.tracks.states.draws import Components

_RECORDS = {
    "frames": ("likelihood", "component"),
    "initial": ("component",),
    "transition": ("component", "next_component"),
    "variance": ("component", "axis"),
    "D": ("component", "axis"),
}
_GAUSSIAN_RECORDS = {
    "mean": ("component", "axis"),
    "covariance": ("component", "axis", "other_axis"),
}
_MERGE_AT = (0, 10, 20)
_NO_PRIOR = NormalInverseWishart(np.empty(0), np.empty((0, 0, 0)), np.empty(0))


def _likelihoods(model: pm.Model) -> list[Any]:
    return [v for v in model.observed_RVs if is_a(v, GaussianStepsRV) or is_a(v, CustomStepsRV)]


class HDPHMMStep(TrackStep):
    """The blocked Gibbs sampler, for a ``GaussianSteps`` or ``CustomSteps`` likelihood.

    It draws the labels as auxiliary variables, and owns the sticky HDP, its concentrations, and
    normal-inverse-Wishart emissions. Emissions with other priors are left to NUTS. Each chain
    draws its own dispersed start.

    Args:
        sweeps: sweeps for each draw. All but one visit only the occupied states. By default
            there are 12, and 25 once a run outlasts its first check, as one that mixes slowly does.
    """

    name = "hdp_hmm"
    default_tune_steps = 50
    first_draws = 250
    max_draws = 4000
    stats_dtypes_shapes = {"sweeps": (int, []), "log_likelihood": (float, [])}

    def __init__(
        self, vars: Any = None, *, model: pm.Model | None = None, sweeps: int | None = None
    ) -> None:
        model = pm.modelcontext(model)
        likelihood, *more = _likelihoods(model) or [None]
        if likelihood is None or more:
            raise UnsupportedModelError(
                f"HDPHMMStep samples one nb.GaussianSteps or nb.CustomSteps, but found "
                f"{[v.name for v in _likelihoods(model)]}. Pool the tracks, or use "
                "nb.CameraTracks, of which a model may have several."
            )
        initial, transition, *emission = parameters(likelihood)
        hdp = HDPBlock.find(model, {likelihood: (initial, transition)}, emission)
        if (
            parents(model, [hdp.n_states])
            or hdp.n_states.eval(mode="FAST_COMPILE") != hdp.max_states
        ):
            raise UnsupportedModelError(
                f"'{hdp.weights.name}' has n_states, but HDPHMMStep uses every component. "
                "Leave n_states out, or use nb.CameraTracks."
            )
        self._concentrations = ConcentrationUpdate(model, hdp, likelihood)
        self._conjugate = ConjugateEmissions.find(model, likelihood)
        self._emission = None if self._conjugate else ModelFactors(model, [], outputs=emission)
        self.records_lag = self._conjugate is not None
        self._gaussian = is_a(likelihood, GaussianStepsRV)
        self.sweeps = sweeps
        self.updates = {
            **{
                v.name: "slice sampling, transitions integrated out"
                for v in self._concentrations.variables
            },
            **{v.name: "conjugate draw" for v in hdp.variables},
        }
        if self._conjugate:
            how = (
                "conjugate draw"
                if self._conjugate.is_exact
                else "conjugate proposal, Metropolis-Hastings"
            )
            self.updates |= {v.name: how for v in self._conjugate.variables}
        links = likelihood.owner.op.links
        records = _RECORDS | (_GAUSSIAN_RECORDS if self._gaussian else {})
        super().__init__([model[name] for name in self.updates], model, hdp, [links], records)
        self.data = pack_steps(observed_links(model, likelihood), links.starts)
        ideal = (links.tracks.exposure, links.tracks.localization_error) == (0, 0)
        self._products = (
            None
            if ideal or not self._gaussian
            else NeighbourProducts(self.data.steps, links.starts)
        )
        self.seconds_per_draw = 2e-3 + 2e-7 * len(links.point)

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        point, rng, iteration = dict(point), self.rng, self.memory.get("iteration", 0)
        self.memory["iteration"] = iteration + 1
        weights_name, initial_name, transition_name = (v.name for v in self.hdp.variables)
        if iteration == 0 and self._conjugate:
            name = self._conjugate.variables[1].name
            point[name] = scattered_covariances(self.links[0].step_size, point[name].shape, rng)
        if self._conjugate:
            emission = [point[v.name] for v in self._conjugate.variables]
        else:
            emission = self._emission(point)[1]  # type: ignore[misc]
        rows = np.vstack([point[transition_name], point[initial_name]])
        state = Parameters(
            np.array(point[weights_name]), rows, *(np.array(x, order="C") for x in emission)
        )

        # Steps 1 and 2, then the sweeps that need no Python.
        labels, labelling = self._label(state)
        stats: dict[str, Any] = {"log_likelihood": labelling.log_likelihood, "sweeps": 1}
        stats |= {f"component_{name}": value for name, value in self._record(state, labels).items()}
        if self._gaussian:
            state, labelling = self._sweep(point, state, labelling, iteration, stats)

        # Steps 3 to 5. π comes last, because the others were drawn with it integrated out.
        hyper, tables = self._concentrations.update(point, labelling.counts, state.weights, rng)
        every = np.arange(len(state.weights))
        hdp_kernels.draw_rows(
            rng, labelling.counts, tables, hyper, every, state.weights, state.rows
        )
        point |= {
            weights_name: state.weights,
            initial_name: state.rows[-1],
            transition_name: state.rows[:-1],
        }
        if self._conjugate:
            self._conjugate.update(point, labelling.moments, rng)
        return point, [stats]

    def _label(self, state: Parameters) -> tuple[np.ndarray, Labelling]:
        if self._gaussian:
            labels = np.empty(len(self.data.steps), np.int8)
            return labels, draw_labels(
                self.rng, self.data, state.rows, state.mean, state.covariance, labels
            )
        # With custom emissions, the last two fields hold their table and D.
        table, starts, transition = state.mean, self.data.starts, state.rows[:-1]
        fit = hmm_reference.log_likelihoods(table, starts, state.rows[-1], transition).sum()
        labels, counts = hmm_reference.sample_labels(
            table, starts, transition, self.rng.random(len(table))
        )
        return labels, Labelling(fit, counts, np.empty(0))

    def _sweep(
        self,
        point: Point,
        state: Parameters,
        labelling: Labelling,
        iteration: int,
        stats: dict[str, Any],
    ) -> tuple[Parameters, Labelling]:
        hyper = self._concentrations.values(point)
        exact = self._conjugate is not None and self._conjugate.is_exact
        prior = self._conjugate.prior(point) if self._conjugate else _NO_PRIOR

        def sweep(
            state: Parameters, labelling: Labelling, times: int, conjugate: bool = exact
        ) -> float:
            stats["sweeps"] += times
            return sweep_occupied(
                self.rng, self.data, state, hyper, prior, conjugate, labelling, times
            )

        if self.tune and iteration in _MERGE_AT:
            state, labelling = merge_duplicates(state, labelling, sweep, hyper.weights)
        late = iteration >= self.default_tune_steps + self.first_draws
        sweep(state, labelling, (self.sweeps or (25 if late else 12)) - 1)
        return state, labelling

    def _record(self, state: Parameters, labels: np.ndarray) -> dict[str, np.ndarray]:
        """The parameters that the labels were drawn under, with what the labels give."""
        length, interval = len(state.weights), self.links[0].tracks.frame_interval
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

    def components(self, records: xr.Dataset) -> tuple[Components, bool]:
        variance, D, frames, transition = (
            records[k].to_numpy() for k in ("variance", "D", "frames", "transition")
        )
        per_state = {"step_variance": variance.mean(axis=-1)}
        by_axis = self._gaussian or bool(np.ptp(D, axis=-1).any())
        return Components(variance, D, frames, transition, per_state, {}), by_axis

    def probabilities(
        self, draws: Iterator[tuple[dict[str, Any], np.ndarray]], n_states: int
    ) -> np.ndarray:
        steps, starts = self.data.steps, self.data.starts
        sums, count = np.zeros((len(steps), n_states)), 0
        if not self._gaussian:
            graph = parameters(_likelihoods(self.model)[0])[2]
            inputs = parents(self.model, [graph])
            emit = pytensor.function(inputs, graph, mode="FAST_COMPILE")
        for record, states in draws:
            used = np.flatnonzero(record["frames"][0])
            if self._gaussian:
                table = log_emissions(steps, record["mean"][used], record["covariance"][used])
            else:
                table = np.ascontiguousarray(
                    emit(*(record[f"model_{v.name}"] for v in inputs))[:, used]
                )
            transition = record["transition"][np.ix_(used, used)]
            hmm_reference.log_likelihoods(table, starts, record["initial"][used], transition)
            hmm_reference.smooth(table, starts, transition, np.ones(len(starts) - 1))
            sums += table @ states[:, used].T
            count += 1
        return sums / count
