"""Spots that a tracker made up to close a gap, and did not mark.

An interpolated spot lies midway between its neighbours, to within the rounding of the file. A
measured spot may do so by chance, often so on whole pixels, and the same tracks show how often.
"""

import numpy as np
from scipy.special import gammainc

# Midway spots are dropped if they are this many times as common as chance would make them,
_EXCESS = 5
# and if chance would give so many in at most this share of files.
_SIGNIFICANCE = 1e-3
# The least tolerance, in typical steps. It covers coordinates that were rounded and then scaled.
_LEAST_TOLERANCE = 2e-3
_LONGEST_HOLD = 10


def find_interpolated(positions: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """(spots,) which are interpolated, given the (steps, 2) spots that are one frame apart."""
    found = np.zeros(len(positions), dtype=bool)
    before, after = (_only_neighbour(pairs, len(positions)) for pairs in (steps[:, ::-1], steps))
    middle = np.flatnonzero((before >= 0) & (after >= 0))
    arriving = positions[middle] - positions[before[middle]]
    lengths = np.abs(arriving).max(axis=1)
    if not lengths.any():
        return found
    typical = np.median(lengths[lengths > 0])
    tolerance = np.maximum(1.5 * _rounding(positions)[middle], _LEAST_TOLERANCE * typical)
    moves = lengths > tolerance
    middle, arriving, tolerance = middle[moves], arriving[moves], tolerance[moves]

    def mismatch(step: np.ndarray) -> np.ndarray:
        return np.abs(step - arriving).max(axis=1) / tolerance

    following = after[middle]
    leaving = positions[following] - positions[middle]
    bend, reversal = mismatch(leaving), mismatch(-leaving)
    later = mismatch(positions[after[following]] - positions[following])
    later[after[following] < 0] = np.nan
    if (bend <= 1).sum() > 0.98 * len(bend):
        return found  # Lines without any noise were drawn, and have no gaps to find.
    found[middle[bend <= 1]] = True
    on_grid = _on_grid(positions, found, tolerance.max(initial=0))
    found &= ~on_grid
    judged = ~on_grid[middle]
    if found.any():
        expected = _by_chance(bend[judged], reversal[judged], later[judged], positions.shape[1])
        # The incomplete gamma function is the upper tail of the Poisson distribution.
        midway = found.sum()
        found &= midway > _EXCESS * expected and gammainc(midway, expected) < _SIGNIFICANCE
    return found


def _on_grid(positions: np.ndarray, midway: np.ndarray, tolerance: float) -> np.ndarray:
    """(spots,) which lie on a grid that holds all the spots that are not midway, if one does.

    Steps on a grid of pixels repeat all the time, so only a spot between pixels counts there.
    """
    measured = np.flatnonzero(~midway)
    spacings = np.concatenate([np.diff(np.unique(axis)) for axis in positions[measured].T])
    spacings = spacings[spacings > tolerance / 10]
    if len(spacings) < 5 or spacings.min() < 2 * tolerance:
        return np.zeros_like(midway)
    cells = spacings / np.median(spacings[spacings < 1.5 * spacings.min()])
    if (np.abs(cells - cells.round())[cells < 10] > 0.1).any() or (cells < 10).sum() < 5:
        return np.zeros_like(midway)
    previous = measured[np.searchsorted(measured, np.arange(len(midway)), "right") - 1]
    offsets = (positions - positions[previous]) * cells[0] / spacings[0]
    return (np.abs(offsets - offsets.round()) < 0.05).all(axis=1)


def find_held(positions: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """(spots,) which repeat the spot before them to fill a short gap.

    Tracks that freeze for long, or to their end, are another fault, which the models set aside.
    """
    found = np.zeros(len(positions), dtype=bool)
    lengths = np.abs(np.diff(positions[steps], axis=1))[:, 0].max(axis=1)
    held = steps[lengths == 0, 1]
    moved = lengths[lengths > 0]
    if len(held) < _EXCESS or len(moved) < 20:
        return found
    # On a grid, where a spot may stay put by chance, the shortest step is a common one.
    shortest = (moved < 1.5 * moved.min()).sum()
    if len(held) < _EXCESS * shortest or np.median(moved) < 10 * moved.min():
        return found
    found[held] = True
    after, end = _only_neighbour(steps, len(positions)), held
    for _ in range(_LONGEST_HOLD):
        end = np.where((end >= 0) & found[end], after[end], end)
    resumes = (end >= 0) & ~found[end]
    found[held] = resumes & (resumes.mean() > 0.9)
    return found


def _only_neighbour(pairs: np.ndarray, n_spots: int) -> np.ndarray:
    """(spots,) the spot that each is linked to, or -1 at an end or a fork."""
    own, other = pairs.T
    neighbour = np.full(n_spots, -1)
    neighbour[own] = other
    return np.where(np.bincount(own, minlength=n_spots) == 1, neighbour, -1)


def _by_chance(bend: np.ndarray, reversal: np.ndarray, later: np.ndarray, dims: int) -> float:
    """How many steps would repeat by chance: the largest of three estimates."""
    # Diffusion undoes a step at least as often as it repeats it.
    undone = (reversal <= 1).sum()
    # Steady transport repeats a step two frames later as often as in the next frame.
    skips = later[(bend > 1) & ~np.isnan(later)]
    skipped = len(bend) * (skips <= 1).mean() if len(skips) else 0.0
    # Near misses are as dense as hits. Rounded bends are multiples of 2/3 of the tolerance.
    misses = np.sort(bend[bend > 1])
    density = np.arange(1, len(misses) + 1) / ((misses + 1 / 3) ** dims - 1)
    near = density[min(4, len(misses) - 1) :].max() if len(misses) else 0.0
    return float(max(undone, skipped, near))


def _rounding(positions: np.ndarray) -> np.ndarray:
    """(spots,) the last digit's worth, whether the file fixes decimals or significant digits."""
    sizes = np.maximum(np.abs(positions), 1e-30)
    decade = 10 ** np.floor(np.log10(sizes))
    sample = slice(None, None, max(1, len(positions) // 5000))
    worth = np.zeros(len(positions))
    for leading in (np.full_like(decade, min(decade.max(), 1)), decade):
        for digits in range(10):
            multiples = (positions / leading)[sample] * 10**digits
            if (np.abs(multiples - multiples.round()) < 1e-5).all():
                worth = np.maximum(worth, leading.max(axis=1) / 10**digits)
                break
    return np.maximum(worth, 2.0**-22 * sizes.max(axis=1))  # Single precision.
