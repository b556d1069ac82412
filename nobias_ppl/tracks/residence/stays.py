"""The data of a residence experiment: when each bound track starts, and how long it lasts."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

_SETTINGS = ("control", "notes", "warnings", "checksum")


def nominal_intervals(cells: pd.DataFrame) -> pd.Series:
    """Each cell's frame interval to three digits, as a camera's clock differs in the rest."""
    return cells["frame_interval"].map(lambda interval: float(f"{interval:.3g}"))


@dataclass(frozen=True, eq=False, repr=False)
class Stays:
    """What ``read_stays`` returns, and the residence model observes.

    Attributes:
        cells: a row for each cell, with its ``file``, ``condition``, ``replicate`` and
            ``frame_interval``, the sheet's other columns as ``sheet_NAME``, and:
            ``light``, which numbers the groups of cells that bleach alike;
            ``n_frames``, from the movie's first spot to its last;
            ``min_points``, the filter on length;
            ``missing``, the chance that a molecule is not found in a frame;
            ``reach``, the most frames that a link spans;
            ``n_free``, the tracks of passing molecules;
            ``bound_step``, the typical step of a bound one, in µm.
        tracks: a row for each track, with its ``cell``, its ``start`` in frames from the movie's
            first, its ``span`` in frames from its first point to its last, and ``bound``, the
            probability that it is of a bound molecule.
        control: the condition that never leaves, if there is one.
        notes, warnings, checksum: as in ``Tracks``.
    """

    cells: pd.DataFrame
    tracks: pd.DataFrame
    control: str | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    checksum: str = ""

    @property
    def conditions(self) -> list[str]:
        """All but the control, in the sheet's order. The first is the reference."""
        return [name for name in self.cells["condition"].unique() if name != self.control]

    @property
    def condition_of_cell(self) -> np.ndarray:
        """(cells,) indices into ``conditions``, with -1 for the control."""
        return pd.Index(self.conditions).get_indexer(self.cells["condition"])

    @property
    def intervals(self) -> pd.Series:
        return nominal_intervals(self.cells)

    @property
    def room(self) -> np.ndarray:
        """(tracks,) the longest span that the end of its movie leaves each track."""
        n_frames = self.cells["n_frames"].to_numpy()[self.tracks["cell"]]
        return n_frames - 1 - self.tracks["start"].to_numpy()

    def __repr__(self) -> str:
        return (
            f"Stays({len(self.tracks)} tracks, {len(self.cells)} cells, "
            f"conditions {self.conditions}, control {self.control!r})"
        )

    def to_dataset(self) -> xr.Dataset:
        """The form in which a result stores its data."""
        settings = {name: getattr(self, name) for name in _SETTINGS}
        settings["cells"] = self.cells.to_dict("list")
        variables = {name: ("track", column.to_numpy()) for name, column in self.tracks.items()}
        return xr.Dataset(variables, attrs={"settings": json.dumps(settings)})

    @classmethod
    def from_dataset(cls, stored: Any) -> "Stays":
        """The inverse of ``to_dataset``, from a Dataset or a result's ``stays`` group."""
        settings = json.loads(stored.attrs["settings"])
        settings |= {name: tuple(settings[name]) for name in ("notes", "warnings")}
        tracks = pd.DataFrame({name: array.data for name, array in stored.data_vars.items()})
        return cls(pd.DataFrame(settings.pop("cells")), tracks, **settings)
