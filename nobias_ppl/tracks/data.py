"""Calibrated tracks: what every reader and simulator returns, and every track model takes."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

AXES = ("x", "y", "z")
_SETTINGS = ("frame_interval", "exposure", "localization_error", "notes", "warnings", "checksum")


class Origin(NamedTuple):
    """How a tracker counts. The default is the way of NumPy and napari.

    Attributes:
        frame: the number of the movie's first frame.
        pixel: x and y at the centre of the top left pixel, in pixels.
        x_is_row: x runs down the image, and y across it.
    """

    frame: int = 0
    pixel: float = 0.0
    x_is_row: bool = False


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
        warnings: sentences on what may spoil the result, for the top of a report.
        covariates: for each column that was asked for, (points,) its floats, or else its text.
        file_scale: (tracks, dims) µm for each unit of the track's file. 1 if None.
        drift: (points, dims) the stage drift in µm that was subtracted, if any was.
        origins: for each of ``files`` that does not count as NumPy does, how it counts.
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
    warnings: tuple[str, ...] = ()
    covariates: dict[str, np.ndarray] = field(default_factory=dict)
    file_scale: np.ndarray | None = None
    drift: np.ndarray | None = None
    origins: dict[str, Origin] = field(default_factory=dict)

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

    def file_positions(self) -> np.ndarray:
        """(points, dims) positions as in the movie: in the file's units, and with any drift."""
        positions = self.positions if self.drift is None else self.positions + self.drift
        if self.file_scale is None:
            return positions
        return positions / self.file_scale[self.track_of_point]

    def fingerprint(self) -> str:
        """SHA-256 of the numbers as they were read, which units and columns change too."""
        digest = hashlib.sha256()
        for array in (self.positions, self.frames, self.starts, self.errors):
            digest.update(b"" if array is None else np.ascontiguousarray(array).data)
        for name, values in self.covariates.items():
            digest.update(json.dumps([name, values.tolist()]).encode())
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
        for name, rows in (("errors", "point"), ("drift", "point"), ("file_scale", "track")):
            if (values := getattr(self, name)) is not None:
                variables[name] = ((rows, "axis"), values)
        # A user's column may have a name that netCDF does not allow, so these are numbered.
        for number, values in enumerate(self.covariates.values()):
            variables[f"covariate_{number}"] = (("point",), values)
        settings = {name: getattr(self, name) for name in _SETTINGS}
        settings["covariates"] = list(self.covariates)
        settings |= {"origins": self.origins} if self.origins else {}
        return xr.Dataset(variables, attrs={"settings": json.dumps(settings)})

    @classmethod
    def from_dataset(cls, stored: Any) -> "Tracks":
        """The inverse of ``to_dataset``, from a Dataset or a result's ``tracks`` group."""
        settings = json.loads(stored.attrs["settings"])
        arrays = {str(name): values.to_numpy() for name, values in stored.data_vars.items()}
        for name in ("notes", "warnings"):
            settings[name] = tuple(settings.get(name, ()))
        settings["covariates"] = {
            name: arrays.pop(f"covariate_{number}")
            for number, name in enumerate(settings.get("covariates", ()))
        }
        settings["origins"] = {file: Origin(*a) for file, a in settings.get("origins", {}).items()}
        return cls(**arrays, **settings)
