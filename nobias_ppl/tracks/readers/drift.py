"""A motion that the tracks of a movie share: stage drift, transport, or a question for the user.

Drift carries every molecule alike. Transport leaves free molecules behind, and its motors differ in
speed. The tracks are rewritten only if they show the first, or if the user says so.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import uniform_filter1d

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.data import Tracks

_FEWEST_TRACKS = 10
_FOLDS = 5
# In standard errors. It takes more to change the user's tracks than to leave them.
_EVIDENCE, _DOUBT = 3, 2
# A motion is negligible if it adds less than these shares to the MSD over so many frames.
_NEGLIGIBLE = {1: 0.01, 50: 0.1}
# Above this share of the one-frame MSD, its removal is worth a warning.
_LARGE = 0.05
# Speeds are alike if they are shown to differ by less than this share.
_ALIKE = 0.15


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


def settle_drift(tracks: Tracks, movies: np.ndarray, remove: bool) -> Tracks:
    """The tracks without the drift of each movie that shows one.

    Args:
        movies: (points,) labels.
        remove: the user says that whatever the tracks share is drift.

    Raises:
        InputError: a shared motion is large enough to matter, and could be drift or transport.
    """
    drift = np.zeros_like(tracks.positions)
    notes, warnings, steps, track = [], [], tracks.steps, tracks.track_of_point
    labels = np.unique(movies)
    for number, label in enumerate(labels, 1):
        inside = movies == label
        where = f" in movie {number} of {len(labels)}" if len(labels) > 1 else ""
        frames, time = np.unique(tracks.frames[inside], return_inverse=True)
        own = _steps(tracks, steps[inside[steps]], track, frames)
        if own is None or (shared := _shared_velocity(own)) is None:
            if remove:
                warnings.append(f"No shared motion shows{where}, so --remove-drift removed none.")
            continue
        velocity, varies = shared
        small = all(_share_of_msd(own, velocity, lag) < least for lag, least in _NEGLIGIBLE.items())
        if small and not remove:
            continue
        path = np.vstack([0 * velocity[:1], np.cumsum(velocity[:-1] * np.diff(frames)[:, None], 0)])
        speed = np.linalg.norm(velocity[own.time], axis=1).mean() / tracks.frame_interval
        together = f"tracks{where} move the same way, at {speed:.2g} µm/s"
        born = np.diff(track[inside], prepend=-1) != 0
        field = _field_follows(tracks.positions[inside][born], path[time[born]])
        is_drift = remove or _is_drift(own, velocity, varies, field)
        if is_drift is None:
            raise InputError(
                f"its {together}, and the file does not show whether that is stage drift or their "
                "own motion, such as transport. Give --remove-drift if the sample drifted, or "
                "--keep-drift if it did not (in Python, remove_drift=True or keep_drift=True)."
            )
        if not is_drift:
            warnings.append(
                f"Many {together}, but others do not keep pace, so that was kept as transport. If "
                "the sample drifted, give --remove-drift. --keep-drift silences this."
            )
            continue
        drift[inside] = path[time]
        notes.append(
            f"Removed a drift that the tracks share{where}: {speed:.2g} µm/s on average, and up "
            f"to {np.linalg.norm(path, axis=1).max():.2g} µm from the start."
            + " --keep-drift leaves it in."
            * (not remove)
        )
        if not remove and _share_of_msd(own, velocity, 1) > _LARGE:
            warnings.append(
                f"All the {together}, which was removed as stage drift. If it is a flow that you "
                "want to measure, give --keep-drift. --remove-drift silences this."
            )
    if drift.any():
        tracks = replace(tracks, positions=tracks.positions - drift, drift=drift)
    return replace(tracks, notes=(*tracks.notes, *notes), warnings=(*tracks.warnings, *warnings))


def _is_drift(steps: _Steps, velocity: np.ndarray, varies: bool, field: bool | None) -> bool | None:
    """True for drift, False for transport, and None if the tracks do not tell.

    Args:
        varies: the velocity changes in all tracks at once, as that of motors does not.
        field: whether the places where tracks start move along, if that shows.
    """
    alike, carried = _speeds_alike(steps, velocity), _mobile_follow(steps, velocity)
    if alike is False or carried is False:
        return None if field else False
    # Still molecules in a sample that is wider than the field look like motors of one speed.
    return varies or field or (alike and carried and field is None) or None


def _steps(
    tracks: Tracks, point: np.ndarray, track: np.ndarray, frames: np.ndarray
) -> _Steps | None:
    """The steps that start at ``point``, or None if there are too few tracks."""
    names, track = np.unique(track[point], return_inverse=True)
    time = np.searchsorted(frames, tracks.frames[point])
    if len(names) < _FEWEST_TRACKS:
        return None
    displacement = tracks.positions[point + 1] - tracks.positions[point]
    # Still molecules show drift best. Changes between steps say how still, whatever the drift.
    same = np.diff(track) == 0
    changes = (np.diff(displacement, axis=0)[same] ** 2).sum(axis=1) / 2
    if not changes.any():
        return None
    sums, counts = (np.bincount(track[1:][same], w, len(names)) for w in (changes, None))
    # The mean of all tracks stands in for a short one's, and must not swamp a long, still one's.
    prior = 1 / (1 + counts) ** 2
    variance = (sums + prior * changes.mean()) / (counts + prior)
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


def _shared_velocity(steps: _Steps) -> tuple[np.ndarray, bool] | None:
    """(times, dims) the shared step, if other tracks predict each track's steps beyond chance.

    The window is the one under which they predict best. With it comes whether that window does
    better, beyond chance, than one steady velocity.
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
    if not _is_positive(gains[width]):
        return None
    return _smooth(everything, width), _is_positive(gains[width] - gains[0])


def _is_positive(by_track: np.ndarray) -> bool:
    return bool(by_track.mean() > _EVIDENCE * by_track.std(ddof=1) / np.sqrt(len(by_track)))


def _share_of_msd(steps: _Steps, velocity: np.ndarray, lag: int) -> float:
    """The squared drift over ``lag`` frames, against a random walk with each track's steps."""
    lag = min(lag, steps.n_times)
    mean = uniform_filter1d(velocity, lag, axis=0)[steps.time]
    return lag * float((steps.weight * (mean**2).sum(axis=1)).mean())


def _neighbours(steps: _Steps, values: np.ndarray, lags: range) -> np.ndarray:
    """For each step, the sum of ``values`` over the steps of its track that lie ``lags`` away."""
    total = np.zeros_like(values)
    for lag in lags:
        same = np.flatnonzero(steps.track[lag:] == steps.track[:-lag])
        total[same] += values[same + lag]
        total[same + lag] += values[same]
    return total


def _ratio(steps: _Steps, above: np.ndarray, below: np.ndarray) -> tuple[float, float]:
    """The ratio of two sums over steps, and its standard error, with tracks as the units."""
    above, below = np.bincount(steps.track, above), np.bincount(steps.track, below)
    if not below.any():
        return 0.0, np.inf
    ratio = above.sum() / below.sum()
    return ratio, np.linalg.norm(above - ratio * below) / below.sum()


def _follows(slope: float, error: float) -> bool | None:
    """Whether a slope against the shared motion is 1 rather than 0, or None if that is open."""
    if slope < min(0.5, 1 - _DOUBT * error):
        return False
    return True if slope > max(0.5, _EVIDENCE * error) else None


def _speeds_alike(steps: _Steps, velocity: np.ndarray) -> bool | None:
    """False if some tracks keep ahead of the rest, along the shared direction more than across.

    Steps two to ten frames apart are compared, because noise and blur tie only neighbouring ones.
    """
    shared = velocity[steps.time]
    speed = np.maximum(np.linalg.norm(shared, axis=1), 1e-300)
    own = (steps.displacement - shared) * steps.weight[:, None]
    ahead = (own * shared).sum(axis=1) / speed
    lags, pace = range(2, 11), speed * steps.weight
    along, pairs = (values * _neighbours(steps, values, lags) for values in (ahead, pace))
    across = ((own * _neighbours(steps, own, lags)).sum() - along.sum()) / max(own.shape[1] - 1, 1)
    variance, error = _ratio(steps, along, pairs)  # of the tracks' speeds, in shared speeds
    if variance > _EVIDENCE * error and along.sum() > 2 * across:
        return False
    return True if variance + _DOUBT * error < _ALIKE**2 else None


def _mobile_follow(steps: _Steps, velocity: np.ndarray) -> bool | None:
    """Whether molecules that diffuse are carried along too. True if there are hardly any.

    A step is mobile if those around it scatter four times as much as the stillest quarter do.
    """
    shared, lags = velocity[steps.time], range(1, 4)
    squares = ((steps.displacement - shared) ** 2).sum(axis=1)
    counts = _neighbours(steps, np.ones_like(squares), lags)
    scatter = (_neighbours(steps, squares, lags) + squares.mean() / 10) / (counts + 0.1)
    mobile = scatter > 4 * np.quantile(scatter, 0.25)
    if mobile.mean() < 0.05:
        return True
    weight = mobile / (scatter + np.median(scatter[mobile]))
    above, below = (weight * (a * shared).sum(axis=1) for a in (steps.displacement, shared))
    # Steps of a slow state next to a mobile one pass for mobile, so a slope counts from a half.
    slope, error = _ratio(steps, above, below)
    return _follows(slope, error) and (slope - _DOUBT * error > 0.5 or None)


def _field_follows(births: np.ndarray, drift: np.ndarray) -> bool | None:
    """Whether the places where tracks start move along. None if the motion is too short to show."""
    direction = np.linalg.svd(drift - drift.mean(axis=0), full_matrices=False)[2][0]
    moved, place = drift @ direction, births @ direction
    if np.ptp(moved) <= np.ptp(place) / 4:
        return None
    moved, place = moved - moved.mean(), place - place.mean()
    slope = moved @ place / (moved @ moved)
    return _follows(slope, np.std(place - slope * moved, ddof=2) / np.linalg.norm(moved))
