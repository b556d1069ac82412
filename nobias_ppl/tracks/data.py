"""Calibrated tracks: what every reader and simulator returns, and every track model takes."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

AXES = ("x", "y", "z")
_SETTINGS = ("frame_interval", "exposure", "localization_error", "notes", "checksum")


@dataclass(frozen=True, eq=False, repr=False)
class Tracks:
    """Localizations in µm, sorted by track and then by frame, at most one a frame.

    Attributes:
        positions: (points, dims) finite coordinates in µm.
        frames: (points,) int64 frame numbers, as in the user's file.
        starts: (tracks + 1,) track ``i`` is the points ``starts[i]:starts[i + 1]``.
        names: (tracks,) the user's track ids, as text.
        files: (tracks,) the file that each track came from, as text.
        frame_interval: seconds from one frame to the next.
        errors: (points, dims) standard error of each coordinate in µm, all positive, if known.
        exposure: seconds of light in each frame, if known.
        localization_error: standard error of every coordinate in µm, if known.
        notes: sentences on what was read, dropped and assumed.
        checksum: SHA-256 of the input.
    """

    positions: np.ndarray
    frames: np.ndarray
    starts: np.ndarray
    names: np.ndarray
    files: np.ndarray
    frame_interval: float
    errors: np.ndarray | None = None
    exposure: float | None = None
    localization_error: float | None = None
    notes: tuple[str, ...] = ()
    checksum: str = ""

    @property
    def dims(self) -> int:
        return self.positions.shape[1]

    @property
    def n_tracks(self) -> int:
        return len(self.starts) - 1

    @property
    def track_of_point(self) -> np.ndarray:
        """(points,) the index of each point's track."""
        return np.repeat(np.arange(self.n_tracks), np.diff(self.starts))

    @property
    def links(self) -> np.ndarray:
        """Indices of the points that have a successor in their track."""
        return np.flatnonzero(np.diff(self.track_of_point) == 0)

    @property
    def steps(self) -> np.ndarray:
        """Indices of the points whose successor is exactly one frame later."""
        links = self.links
        return links[self.frames[links + 1] - self.frames[links] == 1]

    def fingerprint(self) -> str:
        """SHA-256 of the numbers as they were read, which units and columns change too."""
        digest = hashlib.sha256()
        for array in (self.positions, self.frames, self.starts, self.errors):
            digest.update(b"" if array is None else np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def __repr__(self) -> str:
        return (
            f"Tracks({self.n_tracks} tracks, {len(self.frames)} points, {len(self.steps)} steps, "
            f"{self.dims}-D, {self.frame_interval:g} s a frame)"
        )

    def to_dataset(self) -> xr.Dataset:
        """The form in which a result stores its tracks."""
        variables = {
            "positions": (("point", "axis"), self.positions),
            "frames": (("point",), self.frames),
            "starts": (("boundary",), self.starts),
            "names": (("track",), self.names.astype(object)),
            "files": (("track",), self.files.astype(object)),
        }
        if self.errors is not None:
            variables["errors"] = (("point", "axis"), self.errors)
        settings = {name: getattr(self, name) for name in _SETTINGS}
        return xr.Dataset(variables, attrs={"settings": json.dumps(settings)})

    @classmethod
    def from_dataset(cls, stored: Any) -> "Tracks":
        """The inverse of ``to_dataset``, from a Dataset or a result's ``tracks`` group."""
        settings = json.loads(stored.attrs["settings"])
        settings["notes"] = tuple(settings["notes"])
        return cls(**{str(k): v.to_numpy() for k, v in stored.data_vars.items()}, **settings)
