"""Stage drift: a smooth movement that all the tracks of a movie share."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.stats import linregress

from nobias_ppl.tracks.data import Tracks

_FEWEST_TRACKS = 10
_FEWEST_AT_ONCE = 3
_FOLDS = 5
# In standard errors. It takes more to change the user's tracks than to leave them.
_EVIDENCE, _DOUBT = 3, 2
# Drift is negligible if it adds less than these shares to the MSD over so many frames.
_NEGLIGIBLE = {1: 0.01, 50: 0.1}
# Above this share of the one-frame MSD, its removal is worth a warning.
_LARGE = 0.05


@dataclass(frozen=True)
class _Steps:
    """One movie's steps by track and frame. ``time`` indexes the frames that hold a spot."""

    displacement: np.ndarray
    track: np.ndarray
    time: np.ndarray
    weight: np.ndarray
    n_times: int

    def totals(self, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        """(times, dims + 1) the weighted sum of the chosen steps, and then of their weights."""
        time, weight = self.time[chosen], self.weight[chosen]
        columns = [*(self.displacement[chosen].T * weight), weight]
        return np.column_stack([np.bincount(time, column, self.n_times) for column in columns])


def subtract_drift(tracks: Tracks, movies: np.ndarray) -> Tracks:
    """The tracks without the drift of each movie that shows one. ``movies`` labels each point."""
    drift = np.zeros_like(tracks.positions)
    notes, warnings, steps, track = [], [], tracks.steps, tracks.track_of_point
    labels = np.unique(movies)
    for number, label in enumerate(labels, 1):
        inside = movies == label
        frames, time = np.unique(tracks.frames[inside], return_inverse=True)
        own = _steps(tracks, steps[inside[steps]], track, frames)
        if own is None or (velocity := _shared_velocity(own)) is None:
            continue
        if all(_share_of_msd(own, velocity, lag) < least for lag, least in _NEGLIGIBLE.items()):
            continue
        path = np.vstack([0 * velocity[:1], np.cumsum(velocity[:-1] * np.diff(frames)[:, None], 0)])
        born = np.diff(track[inside], prepend=-1) != 0
        where = f" in movie {number} of {len(labels)}" if len(labels) > 1 else ""
        if _speeds_differ(own, velocity) or _field_stays(
            tracks.positions[inside][born], path[time[born]]
        ):
            notes.append(
                f"Many tracks move the same way{where}, but not as one rigid sample would. That "
                "was taken for transport, and not removed as drift."
            )
            continue
        drift[inside] = path[time]
        speed = np.linalg.norm(velocity[own.time], axis=1).mean() / tracks.frame_interval
        notes.append(
            f"Removed a drift that the tracks share{where}: {speed:.2g} µm/s on average, and up "
            f"to {np.linalg.norm(path, axis=1).max():.2g} µm from the start. "
            "--keep-drift leaves it in."
        )
        if _share_of_msd(own, velocity, 1) > _LARGE:
            warnings.append(
                f"The tracks{where} move together at {speed:.2g} µm/s, which was removed as stage "
                "drift. If it is transport or flow that you want to measure, give --keep-drift."
            )
    if drift.any():
        tracks = replace(tracks, positions=tracks.positions - drift, drift=drift)
    return replace(tracks, notes=(*tracks.notes, *notes), warnings=(*tracks.warnings, *warnings))


def _steps(
    tracks: Tracks, point: np.ndarray, track: np.ndarray, frames: np.ndarray
) -> _Steps | None:
    """The steps that start at ``point``, or None if too few tracks run at once."""
    names, track = np.unique(track[point], return_inverse=True)
    time = np.searchsorted(frames, tracks.frames[point])
    if len(names) < _FEWEST_TRACKS or np.median(np.bincount(time)[time]) < _FEWEST_AT_ONCE:
        return None
    displacement = tracks.positions[point + 1] - tracks.positions[point]
    # Still molecules show drift best. Changes between steps say how still, whatever the drift.
    same = np.diff(track) == 0
    changes = (np.diff(displacement, axis=0)[same] ** 2).sum(axis=1) / 2
    if not changes.any():
        return None
    sums, counts = (np.bincount(track[1:][same], w, len(names)) for w in (changes, None))
    variance = (sums + changes.mean()) / (counts + 1)
    variance = np.maximum(variance, np.quantile(variance, 0.1))
    return _Steps(displacement, track, time, 1 / variance[track], len(frames))


def _smooth(totals: np.ndarray, width: int) -> np.ndarray:
    """(times, dims) the mean step under a triangular window, or over all times at width 0."""
    least = 1e-9 * totals[:, -1].max()
    if not width:
        totals = np.broadcast_to(totals.sum(axis=0), totals.shape)
    for _ in range(2 if width else 0):
        totals = uniform_filter1d(totals, width, axis=0, mode="constant")
    return totals[:, :-1] / np.maximum(totals[:, -1:], least)


def _shared_velocity(steps: _Steps) -> np.ndarray | None:
    """(times, dims) drift a frame, if other tracks predict each track's steps beyond chance.

    The window is the one under which they predict best.
    """
    everything = steps.totals()
    folds = [np.flatnonzero(steps.track % _FOLDS == fold) for fold in range(_FOLDS)]
    others = [everything - steps.totals(fold) for fold in folds]
    gains = {}
    for width in [0, *(2**k + 1 for k in range(1, steps.n_times.bit_length()))]:
        predicted = np.empty_like(steps.displacement)
        for fold, totals in zip(folds, others, strict=True):
            predicted[fold] = _smooth(totals, width)[steps.time[fold]]
        saved = (predicted * (2 * steps.displacement - predicted)).sum(axis=1)
        gains[width] = np.bincount(steps.track, steps.weight * saved)
    width = max(gains, key=lambda width: gains[width].sum())
    gain = gains[width]
    if gain.mean() <= _EVIDENCE * gain.std(ddof=1) / np.sqrt(len(gain)):
        return None
    return _smooth(everything, width)


def _share_of_msd(steps: _Steps, velocity: np.ndarray, lag: int) -> float:
    """The squared drift over ``lag`` frames, against a random walk with each track's steps."""
    lag = min(lag, steps.n_times)
    mean = uniform_filter1d(velocity, lag, axis=0)[steps.time]
    return lag * float((steps.weight * (mean**2).sum(axis=1)).mean())


def _speeds_differ(steps: _Steps, velocity: np.ndarray) -> bool:
    """Whether some tracks keep ahead of the rest, along the shared direction more than across it.

    Motors differ in speed, pause, or pass free molecules. Drift carries all alike. Steps two to
    ten frames apart are compared, because noise and blur tie only neighbouring steps.
    """
    own = steps.displacement - _smooth(steps.totals(), 1)[steps.time]
    own *= np.sqrt(steps.weight)[:, None]
    speed = np.maximum(np.linalg.norm(velocity, axis=1, keepdims=True), 1e-300)
    ahead = (own * (velocity / speed)[steps.time]).sum(axis=1)
    along = total = variance = 0.0
    for lag in range(2, 11):
        same = steps.track[lag:] == steps.track[:-lag]
        products = (ahead[lag:] * ahead[:-lag])[same]
        along, variance = along + products.sum(), variance + (products**2).sum()
        total += (own[lag:] * own[:-lag])[same].sum()
    across = (total - along) / max(own.shape[1] - 1, 1)
    return bool(along > max(_DOUBT * np.sqrt(variance), 2 * across))


def _field_stays(births: np.ndarray, drift: np.ndarray) -> bool:
    """Whether tracks go on starting in the same place, after a drift that would have moved it."""
    direction = np.linalg.svd(drift - drift.mean(axis=0), full_matrices=False)[2][0]
    moved, place = drift @ direction, births @ direction
    if np.ptp(moved) <= np.ptp(place) / 4:
        return False
    line = linregress(moved, place)
    return bool(line.slope < min(0.5, 1 - _EVIDENCE * line.stderr))
