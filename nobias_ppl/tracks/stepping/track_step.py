"""What the step methods for tracks share: their records, and the groups that end a run."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from nobias_ppl.inference.block_step import BlockStep
from nobias_ppl.inference.readable_result import readable
from nobias_ppl.tracks.links import Links
from nobias_ppl.tracks.states.draws import PREFIX, find_states, state_draws
from nobias_ppl.tracks.states.focal import with_corrected_occupancy
from nobias_ppl.tracks.states.quantities import SLOW_BELOW, shares_of, slow_and_mobile
from nobias_ppl.tracks.stepping.in_use import in_use
from nobias_ppl.tracks.stepping.relabel import relabel, slot_dims

Record = dict[str, Any]
"""One draw's records by name, with the model's variables as ``model_NAME`` once a run has ended."""

_SMOOTHED_DRAWS = 100
_REPLICATES = 40
_COUNT_ERROR = 0.05
"""The largest standard error, between chains, of the probability of the count or of a kind."""
_MOST_TERMS, _FEWEST_DRAWS, _MOST_UNITS = 2_000_000, 100, 100_000
MOST_PANELS = 40
"""ArviZ refuses to draw more."""
_UNWATCHED = {"source", "membership", "has_motion", "uncounted_share"}


class TrackStep(BlockStep):
    """Records each draw's components as stats, from which ``find_states`` makes the states.

    The result gains the groups ``states``, ``components``, ``hyperparameters``, ``log_likelihood``,
    ``tracks``, ``steps`` and ``checks``. With several likelihoods, the last three end in ``_NAME``.
    """

    kind = "tracks"
    stats_dtypes_shapes: dict[str, Any]
    sort_variables = True
    """Whether to put the components of the model's own variables in order, where that is sound."""
    keep_order = False
    """Whether the states are reported in the model's order."""
    agreed_on = ("n_states", "motion")
    slow_below = SLOW_BELOW
    focal_depth: float | None = None
    """If it is given, the states get their shares of molecules, where the records allow that."""

    def __init__(
        self,
        variables: list[Any],
        model: pm.Model,
        likelihoods: list[Any],
        max_states: int,
        records: dict[str, dict[str, int]],
    ) -> None:
        """``records`` gives the dimensions, with their lengths, of what describes a draw."""
        super().__init__(variables, model)
        self.model, self.likelihoods, self.n_labels = model, likelihoods, max_states
        self.links: list[Links] = [likelihood.owner.op.links for likelihood in likelihoods]
        self._intervals = np.array([links.tracks.frame_interval for links in self.links])
        shapes = {name: tuple(dims.values()) for name, dims in records.items()}
        shapes["frame_interval"] = self._intervals.shape
        self.stats_dtypes_shapes = {
            **self.stats_dtypes_shapes,
            **{PREFIX + name: (np.dtype((float, shape)), []) for name, shape in shapes.items()},
        }
        self.stats_dtypes = [{name: kind for name, (kind, _) in self.stats_dtypes_shapes.items()}]
        self.label_dims = slot_dims(model, max_states)

    def recorded(self, record: Record) -> dict[str, Any]:
        """A draw's record as stats."""
        return {PREFIX + k: v for k, v in (record | {"frame_interval": self._intervals}).items()}

    def probabilities(
        self, draws: Iterator[tuple[Record, np.ndarray]], n_states: int, index: int = 0
    ) -> np.ndarray:
        """(links, n_states [+ 1]) mean probabilities, from records and their ``membership``."""
        raise NotImplementedError

    def log_likelihoods(self, records: Iterator[Record], index: int = 0) -> Iterator[np.ndarray]:
        """For each record, the log-likelihood of each piece of likelihood ``index``."""
        return iter(())

    def checks(
        self, draws: Iterator[tuple[Record, np.ndarray]], index: int = 0
    ) -> xr.Dataset | None:
        """The data beside replicates of them, if the likelihood has such a check."""
        return None

    def align(self, idata: xr.DataTree) -> xr.DataTree:
        names = [likelihood.name for likelihood in self.likelihoods]
        aligned = find_states(idata, names=names, keep_order=self.keep_order)
        if self.focal_depth and "step_share" in aligned["states"]:
            aligned["states"] = with_corrected_occupancy(aligned, self.focal_depth)
        return aligned

    def monitored(self, aligned: xr.DataTree) -> dict[str, np.ndarray]:
        found = {}
        for name, array in aligned["states"].data_vars.items():
            if name not in _UNWATCHED and "draw" in array.dims:
                # The diagnostics read only ranks, and the inverse of a dwell time is finite.
                values = np.nan_to_num(1 / array.data if name == "dwell_time" else array.data)
                # An effect that is nearly always off has an interval of zero, however it mixes.
                found[str(name)] = values * ((values != 0).mean(axis=(0, 1)) > 0.025)
        draws, shape = state_draws(aligned), aligned["states"]["source"].shape
        for name, values in slow_and_mobile(draws, shares_of(draws), self.slow_below).items():
            found[name] = np.nan_to_num(values).reshape(shape)
        return found | {k: aligned["sample_stats"][k].data for k in ("mean_D", "mean_log_variance")}

    def agrees(self, aligned: xr.DataTree) -> bool:
        stats, states = aligned["sample_stats"], aligned["states"]
        if (n_chains := stats.sizes["chain"]) != states.sizes["chain"]:
            return False
        events = [stats["n_states"] == states.sizes["state"]]
        events += [states["has_motion"]] if "has_motion" in states else []
        chances = np.column_stack([event.data.mean(axis=1) for event in events])
        return n_chains == 1 or chances.std(axis=0, ddof=1).max() <= _COUNT_ERROR * n_chains**0.5

    def finish(self, aligned: xr.DataTree) -> xr.DataTree:
        self.label_steps(aligned, _SMOOTHED_DRAWS)
        terms = {}
        for index, likelihood in enumerate(self.likelihoods):
            if (checks := self.checks(self._reported(aligned, _REPLICATES), index)) is not None:
                aligned[self._group("checks", index)] = checks
            if (found := self._log_likelihood(aligned, index)) is not None:
                terms[likelihood.name] = found
        if terms:
            aligned["log_likelihood"] = xr.Dataset(terms)
        posterior = aligned["posterior"].to_dataset()
        small = [
            name for name, x in posterior.data_vars.items() if x.ndim == 2 or name == "weights"
        ]
        aligned["hyperparameters"] = posterior[small]
        if self.sort_variables and not self.keep_order:
            aligned["posterior"] = relabel(self.model, aligned, self.label_dims)
        panels = sum(x[0, 0].size for x in posterior.data_vars.values())
        if panels > MOST_PANELS and "n_components" in aligned["components"]:
            return readable(aligned, in_use(self.model, aligned, self.label_dims))
        return aligned

    def label_steps(self, aligned: xr.DataTree, draws: int) -> None:
        """Add each likelihood's tracks, and its steps' probabilities as a mean over some draws."""
        n_states = aligned["states"].sizes["state"]
        for index, links in enumerate(self.links):
            # The more steps there are, the less the draws differ.
            wanted = int(np.clip(draws * 1e4 / len(links.point), min(draws, 5), draws))
            steps = links.span == 1
            found = self.probabilities(self._reported(aligned, wanted), n_states, index)
            found = found[steps].astype(np.float32)
            variables = {
                "probability": (("step", "state"), found[:, :n_states]),
                "point": ("step", links.point[steps]),
            }
            if found.shape[1] > n_states:
                variables["wrong_link"] = ("step", found[:, n_states])
            aligned[self._group("tracks", index)] = links.tracks.to_dataset()
            aligned[self._group("steps", index)] = xr.Dataset(
                variables, {"state": np.arange(n_states)}, {"notes": "\n".join(links.notes)}
            )

    def _group(self, name: str, index: int) -> str:
        return name if len(self.links) == 1 else f"{name}_{self.likelihoods[index].name}"

    def _reported(self, aligned: xr.DataTree, wanted: int) -> Iterator[tuple[Record, np.ndarray]]:
        """Some of the draws that the states are reported from, with their ``membership``."""
        source, members = aligned["states"]["source"].data.ravel(), aligned["states"]["membership"]
        chosen = np.linspace(0, len(source) - 1, wanted).astype(int)
        members = members.data.reshape(len(source), *members.shape[2:])[chosen]
        return zip(_records(aligned, source[chosen]), members, strict=True)

    def _log_likelihood(self, aligned: xr.DataTree, index: int) -> xr.DataArray | None:
        """A term for each track. Large fits keep fewer draws, and then pool neighbouring tracks."""
        n_chains, n_draws = aligned["sample_stats"]["n_states"].shape
        unit = self.links[index].track_of_piece
        unit = unit // (unit[-1] // _MOST_UNITS + 1)
        most = max(
            _MOST_TERMS // sum(min(len(x.starts), _MOST_UNITS) for x in self.links), _FEWEST_DRAWS
        )
        draws = np.arange(0, n_draws, -(-n_chains * n_draws // most))
        flat = (n_draws * np.arange(n_chains)[:, None] + draws).ravel()
        pieces = self.log_likelihoods(_records(aligned, flat), index)
        terms = np.array([np.bincount(unit, x).astype(np.float32) for x in pieces])
        if not len(terms):
            return None
        coords = {"chain": np.arange(n_chains), "draw": draws}
        dims = ("chain", "draw", f"{self.likelihoods[index].name}_track")
        return xr.DataArray(terms.reshape(n_chains, len(draws), -1), coords, dims)


def _records(aligned: xr.DataTree, draws: np.ndarray) -> Iterator[Record]:
    """The records of some draws, which are numbered through all chains."""
    arrays = {
        f"{prefix}{name}": array.data.reshape(-1, *array.shape[2:])
        for prefix, group in (("", "components"), ("model_", "posterior"))
        if group in aligned.children
        for name, array in aligned[group].data_vars.items()
    }
    return ({name: values[draw] for name, values in arrays.items()} for draw in draws)
