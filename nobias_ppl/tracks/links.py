"""Tracks as the likelihoods take them: runs of displacements, with artefacts set aside."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.data import Tracks

_COARSE_SHARE = 0.05
_FROZEN_CHANCE = 1e-6
_NEARBY_FRAMES = 20


@dataclass(frozen=True, eq=False, repr=False)
class Links:
    """The displacements between successive points, in pieces that the models treat as independent.

    Attributes:
        displacement: (links, dims) in µm.
        point: (links,) the index in ``tracks`` of the point where each link starts.
        starts: (pieces + 1,) piece ``i`` is the links ``starts[i]:starts[i + 1]``.
        floor: the variance of the jitter that was added to each coordinate.
        notes: sentences on what was set aside.
    """

    tracks: Tracks
    displacement: np.ndarray
    point: np.ndarray
    starts: np.ndarray
    floor: float
    notes: tuple[str, ...]

    @property
    def span(self) -> np.ndarray:
        """(links,) the frames from each link's start to its end."""
        return self.tracks.frames[self.point + 1] - self.tracks.frames[self.point]

    @property
    def noise(self) -> np.ndarray:
        """(links, 2, dims) the noise variance at each link's ends, relative to the median's."""
        errors = self.tracks.errors
        if errors is None:
            return np.ones((len(self.point), 2, self.tracks.dims), np.float32)
        ends = errors[self.point[:, None] + np.arange(2)]
        return np.clip((ends / np.median(ends)) ** 2, 1e-6, 1e6).astype(np.float32)

    @cached_property
    def crowding(self) -> np.ndarray:
        """(links,) the log of how many other spots the nearby frames hold, relative to the mean."""
        tracks, frames = self.tracks, self.tracks.frames
        movie = pd.factorize(tracks.files)[0][tracks.track_of_point]
        by_movie = pd.Series(frames).groupby(movie)
        low = np.maximum(frames - _NEARBY_FRAMES, by_movie.transform("min").to_numpy())[self.point]
        high = np.minimum(frames + _NEARBY_FRAMES, by_movie.transform("max").to_numpy())[self.point]

        def spots(group: np.ndarray) -> np.ndarray:
            keys, own = np.sort(group + 1j * frames), group[self.point]
            return keys.searchsorted(own + 1j * high, "right") - keys.searchsorted(own + 1j * low)

        density = (spots(movie) - spots(tracks.track_of_point) + 1) / (high - low + 1)
        return np.log(density / density.mean())

    @property
    def track_of_piece(self) -> np.ndarray:
        """(pieces,) each piece's track, counting only the tracks that have a link."""
        tracks = self.tracks.track_of_point[self.point[self.starts[:-1]]]
        return np.unique(tracks, return_inverse=True)[1]

    @property
    def step_size(self) -> np.ndarray:
        """(links,) the root mean square displacement along one axis in one frame."""
        return np.sqrt((self.displacement**2).mean(axis=1) / self.span)

    @classmethod
    def from_tracks(
        cls, tracks: Tracks, max_span: int = 1, max_length: int | None = None
    ) -> "Links":
        """Cut tracks at links longer than ``max_span`` frames, and into ``max_length`` links."""
        point = tracks.links
        span = tracks.frames[point + 1] - tracks.frames[point]
        notes = []
        if cuts := int((span > max_span).sum()):
            what = "gaps" if max_span == 1 else f"gaps of more than {max_span - 1} missing frames"
            notes.append(f"Tracks were cut at {cuts:,} {what}.")
        point = point[span <= max_span]
        displacement = tracks.positions[point + 1] - tracks.positions[point]
        grid = _coarse_grid(displacement)
        frozen = _frozen(displacement, point, grid)
        if frozen.any():
            notes.append(
                f"Set aside {frozen.sum():,} frozen steps ({frozen.mean():.1%}) in "
                f"{len(np.unique(tracks.track_of_point[point[frozen]])):,} tracks: the position "
                "repeats exactly, which no noisy measurement does."
            )
            point, displacement = point[~frozen], displacement[~frozen]
        if not len(point):
            raise InputError(
                f"No step is left to fit. {' '.join(notes)} Check the tracker's output."
            )
        if grid:
            notes.append(
                f"Coordinates are rounded to a grid of {grid:.3g} µm. Each was spread evenly over "
                "its cell, so that repeated values do not pass for a state."
            )
            jitter = grid * _jitter(tracks)
            displacement = displacement + jitter[point + 1] - jitter[point]
        starts = _piece_starts(point, max_length or len(point))
        return cls(tracks, displacement, point, starts, grid**2 / 12, tuple(notes))


def _piece_starts(point: np.ndarray, max_length: int) -> np.ndarray:
    """Runs of adjoining links, with long runs cut into equal parts."""
    runs = np.flatnonzero(np.diff(point, prepend=-2) != 1)
    lengths = np.diff(runs, append=len(point))
    parts = -(-lengths // max_length)
    run = np.repeat(np.arange(len(runs)), parts)
    part = np.arange(len(run)) - (np.cumsum(parts) - parts)[run]
    return np.append(runs[run] + part * lengths[run] // parts[run], len(point))


def _coarse_grid(displacement: np.ndarray) -> float:
    """The spacing of a grid that is coarse enough to matter, or 0."""
    sizes = np.abs(displacement[displacement != 0])
    if len(sizes) < 20:
        return 0.0
    cells = sizes / np.quantile(sizes, 0.01)
    near = cells[cells < 5.5]
    one = np.abs(cells - 1) < 0.1
    on_grid = np.mean(np.abs(near - near.round()) < 0.1) > 0.95
    coarse = one.mean() > _COARSE_SHARE and one.sum() >= 10
    return float(np.mean(sizes[one])) if on_grid and coarse else 0.0


def _frozen(displacement: np.ndarray, point: np.ndarray, grid: float) -> np.ndarray:
    """Which links do not move at all, in a run too long for rounding to explain."""
    still = ~displacement.any(axis=1)
    if not grid:
        return still
    continues = np.append(False, (np.diff(point) == 1) & still[:-1] & still[1:])
    run = np.cumsum(~continues)
    length = np.bincount(run)[run]
    # How often a molecule that has just stopped stays put. A frozen run counts once in this.
    stops = still & ~continues
    followed = stops[:-1] & (np.diff(point) == 1)
    chance = (np.sum(followed & still[1:]) + 1) / (followed.sum() + 2)
    # Its root allows for molecules that sit in the middle of a cell.
    return still & (length * np.log(chance) / 2 < np.log(_FROZEN_CHANCE))


def _jitter(tracks: Tracks) -> np.ndarray:
    """(points, dims) on (-½, ½), the same whatever the order and names of the tracks."""
    jitter = np.empty(tracks.positions.shape)
    order = np.lexsort((*tracks.positions.T, tracks.frames))
    jitter[order] = np.random.default_rng(0).uniform(-0.5, 0.5, jitter.shape)
    return jitter
