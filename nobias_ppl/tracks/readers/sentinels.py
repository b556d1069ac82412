"""Numbers such as -9999, which a tracker writes where it has no position."""

import numpy as np
import pandas as pd

_NINES = [10.0**digits - last for digits in range(2, 10) for last in (1, 0.1, 0.01, 0.001)]
_LIMITS = [2.0**bits - less for bits in (15, 16, 31, 32) for less in (0, 1)]
_USUAL = np.array([0, 1, *_NINES, *_LIMITS])
# How many times longer than the 99th percentile of steps the jump to a placeholder must be.
_FAR = 5


def find_sentinels(positions: np.ndarray, tracks: np.ndarray) -> np.ndarray:
    """(spots, axes) which coordinates are placeholders. Spots are sorted by track and frame.

    A placeholder is a round number that lies far from the rest of its track. Among fractional
    coordinates, so is a spot at exactly (-1, -1), or at (0, 0) unless its track has never
    been elsewhere.
    """
    whole = positions % 1 == 0
    usual = np.isin(np.abs(positions), _USUAL)
    distinct = np.unique(positions[~usual])
    fractional = (distinct % 1 == 0).sum() < 0.05 * len(distinct) - 1
    suspect = usual | (whole & fractional)
    found = np.zeros_like(suspect)
    for axis in np.flatnonzero(suspect.any(axis=0)):
        found[:, axis] = _far(positions[:, axis], suspect[:, axis], tracks)
    if fractional and positions.shape[1] > 1:
        x, y = positions.T[:2]
        starts = pd.Series((x == 0) & (y == 0)).groupby(tracks).cummin().to_numpy()
        for value, exempt in ((-1, False), (0, starts)):
            both = (x == value) & (y == value) & ~np.asarray(exempt)
            # On a grid or along a wall, one coordinate has that value more often than both do.
            if both.sum() >= ((x == value) != (y == value)).sum():
                found[:, 0] |= both
    return found


def _far(values: np.ndarray, suspect: np.ndarray, tracks: np.ndarray) -> np.ndarray:
    others = pd.Series(np.where(suspect, np.nan, values))
    if others.isna().all():
        return np.zeros_like(suspect)
    by_track = others.groupby(tracks)
    steps = by_track.diff().abs()
    steps = steps[steps > 0]
    reach = steps.quantile(0.99) if len(steps) >= 5 else max(others.abs().max(), 1)
    distance = np.fmin((by_track.ffill() - values).abs(), (by_track.bfill() - values).abs())
    # A track of nothing but round numbers is measured against the field of all the others.
    outside = np.abs(values - np.clip(values, others.min(), others.max()))
    outside[outside < _FAR * (others.max() - others.min())] = 0
    return suspect & (np.where(np.isnan(distance), outside, distance) > _FAR * reach)
