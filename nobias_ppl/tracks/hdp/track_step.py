"""What the step methods for tracks share: turning their records into reported states."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from nobias_ppl.inference.block_step import BlockStep
from nobias_ppl.tracks.hdp.block import HDPBlock
from nobias_ppl.tracks.hdp.relabel import relabel
from nobias_ppl.tracks.links import Links
from nobias_ppl.tracks.states.draws import Components, report_states

_SMOOTHED_DRAWS = 200
_COUNT_ERROR = 0.05
"""The largest standard error, between chains, of the probability of the reported count."""


class TrackStep(BlockStep):
    """Records each draw's components as stats, from which ``align`` finds the states.

    The result gains the groups ``states`` and ``components``, and ``tracks`` and ``steps`` too if
    the model has one likelihood.
    """

    kind = "tracks"
    stats_dtypes_shapes: dict[str, Any]
    records_lag = False
    """Whether the records describe the point that a step receives, and not the one it returns."""
    sort_variables = True
    """Whether to put the components of the model's own variables in order, where that is sound."""

    def __init__(
        self,
        variables: list[Any],
        model: pm.Model,
        hdp: HDPBlock,
        links: list[Links],
        records: dict[str, tuple[str, ...]],
    ) -> None:
        """``records`` gives the dimensions of each stat that describes the components."""
        super().__init__(variables, model)
        self.model, self.hdp, self.links, self._records = model, hdp, links, records
        dims = links[0].tracks.dims
        sizes = {"likelihood": len(links), "axis": dims, "other_axis": dims}
        shapes = {k: tuple(sizes.get(d, hdp.max_states) for d in v) for k, v in records.items()}
        self.stats_dtypes_shapes = {
            **self.stats_dtypes_shapes,
            **{f"component_{k}": (np.dtype((float, shape)), []) for k, shape in shapes.items()},
        }
        self.stats_dtypes = [{name: kind for name, (kind, _) in self.stats_dtypes_shapes.items()}]
        component = model.named_vars_to_dims.get(hdp.weights.name, ())
        self.label_dims = tuple(component)

    def components(self, records: xr.Dataset) -> tuple[Components, bool]:
        """The records in common form, and whether D differs by axis."""
        raise NotImplementedError

    def probabilities(
        self, draws: Iterator[tuple[dict[str, Any], np.ndarray]], n_states: int
    ) -> np.ndarray:
        """(links, n_states [+ 1]) mean probabilities, from records and their ``membership``."""
        raise NotImplementedError

    def align(self, idata: xr.DataTree) -> xr.DataTree:
        stats = idata["sample_stats"].to_dataset()
        records = xr.Dataset(
            {
                k: (("chain", "draw", *dims), stats[f"component_{k}"].data)
                for k, dims in self._records.items()
            },
            {"chain": stats["chain"], "draw": stats["draw"]},
        )
        components, by_axis = self.components(records)
        states, label_free = report_states(components, self.links[0].tracks.frame_interval, by_axis)
        stats = stats.drop_dims([dim for dim in stats.dims if str(dim).startswith("component_")])
        stats = stats.drop_vars([name for name in stats if str(name).startswith("component_")])
        groups = {name: group.to_dataset() for name, group in idata.children.items()}
        groups |= {
            "sample_stats": stats.assign(label_free),
            "states": states,
            "components": records,
        }
        return xr.DataTree.from_dict(groups)

    def monitored(self, aligned: xr.DataTree) -> dict[str, np.ndarray]:
        skipped = ("source", "membership", "uncounted_share", "rate")
        found = {
            str(k): v.to_numpy() for k, v in aligned["states"].data_vars.items() if k not in skipped
        }
        # Ranks are all that the diagnostics read, and the inverse of a dwell time is finite.
        found["dwell_time"] = 1 / found["dwell_time"]
        return found | {
            k: aligned["sample_stats"][k].to_numpy() for k in ("mean_D", "mean_log_variance")
        }

    def agrees(self, aligned: xr.DataTree) -> bool:
        chances = (aligned["sample_stats"]["n_states"] == aligned["states"].sizes["state"]).mean(
            "draw"
        )
        error = float(chances.std(ddof=1)) / np.sqrt(len(chances)) if len(chances) > 1 else 0
        return len(chances) == aligned["states"].sizes["chain"] and error <= _COUNT_ERROR

    def finish(self, aligned: xr.DataTree) -> xr.DataTree:
        interval = self.links[0].tracks.frame_interval
        aligned["states"].attrs.update(max_states=self.hdp.max_states, frame_interval=interval)
        if len(self.links) == 1:
            [links] = self.links
            aligned["tracks"] = links.tracks.to_dataset()
            aligned["steps"] = self._steps(aligned, links)
        if self.sort_variables:
            aligned["posterior"] = relabel(self.model, self.hdp, aligned, self.records_lag)
        return aligned

    def _steps(self, aligned: xr.DataTree, links: Links) -> xr.Dataset:
        states, n_states = aligned["states"], aligned["states"].sizes["state"]
        source = states["source"].to_numpy().ravel()
        members = states["membership"].to_numpy().reshape(len(source), n_states, -1)
        records = {
            f"{prefix}{name}": array.data.reshape(-1, *array.shape[2:])
            for prefix, group in (("", "components"), ("model_", "posterior"))
            for name, array in aligned[group].data_vars.items()
        }
        # The more steps there are, the less the draws differ.
        wanted = int(np.clip(_SMOOTHED_DRAWS * 1e4 / len(links.point), 10, _SMOOTHED_DRAWS))
        chosen = np.unique(np.linspace(0, len(source) - 1, wanted).astype(int))
        draws = (({k: v[source[i]] for k, v in records.items()}, members[i]) for i in chosen)
        steps = links.span == 1
        found = self.probabilities(draws, n_states)[steps].astype(np.float32)
        variables = {
            "probability": (("step", "state"), found[:, :n_states]),
            "point": ("step", links.point[steps]),
        }
        if found.shape[1] > n_states:
            variables["wrong_link"] = ("step", found[:, n_states])
        return xr.Dataset(variables, {"state": states["state"]}, {"notes": "\n".join(links.notes)})
