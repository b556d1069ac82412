"""Spots that a tracker made up to close a gap, and did not mark.

They lie midway between their neighbours, or repeat the spot before them. A measured spot may do
either by chance, and the same tracks show how often. Rounding, or a drift correction after the
gaps were closed, blurs the made-up spots, so wider and wider tolerances are tried.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import gammainc

# Such spots are dropped if they are this many times as common as chance would make them,
_EXCESS = 3
# and if chance would give so many in at most this share of files.
_SIGNIFICANCE = 1e-3
# The least and the widest tolerance, in typical steps.
_TOLERANCES = (2e-3, 0.25)
_LONGEST_GAP = 10


def find_interpolated(positions: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """(spots,) which are interpolated, given the (steps, 2) spots that are one frame apart."""
    found = np.zeros(len(positions), dtype=bool)
    before, after = (_only_neighbour(pairs, len(positions)) for pairs in (steps[:, ::-1], steps))
    # The step that leaves each spot. Its last row, for no spot, is NaN.
    leaving = np.full((len(positions) + 1, positions.shape[1]), np.nan)
    leaving[:-1][after >= 0] = (positions[after] - positions)[after >= 0]
    middle = np.flatnonzero((before >= 0) & (after >= 0))
    arriving = positions[middle] - positions[before[middle]]
    if not (length := _size(arriving)).any():
        return found
    typical = np.median(length[length > 0])
    tolerance = np.maximum(1.5 * _rounding(positions)[middle], _TOLERANCES[0] * typical)
    length, bend, reversal, skip = (
        _size(arriving - step) / tolerance
        for step in (0, leaving[middle], -leaving[middle], leaving[after[middle]])
    )
    found[middle[(bend <= 1) & (length > 1)]] = True
    judged = ~_on_grid(positions, found, tolerance.max())[middle] & (length > 0)
    dims = positions.shape[1]

    def midway(width: float) -> tuple[int, float]:
        moves = judged & (length > width)
        hit = moves & (bend <= width)
        if hit.sum() <= (undone := (moves & (reversal <= width)).sum()):
            return 0, 0.0
        # A grid, or a state of tiny steps, makes undone steps as sharp a peak as repeated ones.
        near, nearly_undone = (_near_misses(d[moves] / width, dims) for d in (bend, reversal))
        peak = undone * min(near / nearly_undone, 1) if nearly_undone else undone
        # Steady transport repeats a step two frames later as often as in the next frame.
        skips = skip[moves & ~hit & ~np.isnan(skip)]
        skipped = moves.sum() * (skips <= width).mean() if len(skips) else 0.0
        return hit.sum(), max(near, peak, skipped)

    width = _best_width(midway, typical / np.median(tolerance))
    found[:] = False
    found[middle[judged & (bend <= width)]] = width > 0
    exact = width <= 1
    if _are_flights(found, leaving, after) or not (exact or _are_short(found, after)):
        found[:] = False
    return found


def find_held(positions: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """(spots,) which repeat the spot before them to fill a short gap.

    Tracks that freeze for long, or to their end, are another fault, which the models set aside.
    """
    found = np.zeros(len(positions), dtype=bool)
    length = _size(positions[steps[:, 1]] - positions[steps[:, 0]])
    if len(moved := length[length > 0]) < 20:
        return found
    typical = np.median(moved)
    tolerance = max(np.median(_rounding(positions)) / 2, _TOLERANCES[0] * typical)
    # On a grid that is as coarse as the steps, staying put is no surprise.
    if typical < 3 * moved.min():
        return found
    tolerance = max(tolerance, moved.min() / 2)
    after = _only_neighbour(steps, len(positions))
    last = length[after[steps[:, 1]] < 0]

    def held(width: float) -> tuple[int, float]:
        # A molecule may rest in its last step too, but no gap ends a track.
        resting = len(length) * (last <= width * tolerance).mean()
        near = _near_misses(length / (width * tolerance), positions.shape[1], cell=1 / width)
        return (length <= width * tolerance).sum(), max(resting, near)

    width = _best_width(held, typical / tolerance)
    found[steps[length <= width * tolerance, 1]] = width > 0
    return found & (after >= 0) & _are_short(found, after)


def _best_width(count: Callable[[float], tuple[int, float]], typical: float) -> float:
    """The multiple of the tolerance that best parts made-up spots from others, or 0 for none.

    Args:
        count: from a width to the spots within it, and how many chance would put there.
        typical: a typical step, in tolerances.
    """
    widths = 2.0 ** np.arange(max(np.log2(_TOLERANCES[1] * typical), 1))
    hits, chance = np.transpose([count(width) for width in widths])
    # The incomplete gamma function is the upper tail of the Poisson distribution.
    if not ((hits > _EXCESS * chance) & (gammainc(hits, chance) < _SIGNIFICANCE)).any():
        return 0.0
    gain = hits - 2 * chance
    return widths[np.argmax(gain >= gain.max() - 3)]  # A stray spot or two justify no wider one.


def _near_misses(distance: np.ndarray, dims: int, cell: float = 1 / 3) -> float:
    """How many distances would be 1 or less, if they were as dense there as just beyond.

    A rounded distance stands for those up to ``cell`` longer.
    """
    misses = distance[distance > 1]
    if not len(misses):
        return 0.0
    nearest = min(len(misses), max(1000, len(distance) - len(misses)))
    misses = np.sort(np.partition(misses, nearest - 1)[:nearest])
    density = np.arange(1, nearest + 1) / ((misses + cell) ** dims - 1)
    return float(density[min(4, nearest - 1) :].max())


def _are_short(made_up: np.ndarray, after: np.ndarray) -> bool:
    """Whether nine in ten of these spots are soon followed by a measured one."""
    end = np.flatnonzero(made_up)
    for _ in range(_LONGEST_GAP):
        end = np.where((end >= 0) & made_up[end], after[end], end)
    return bool(((end >= 0) & ~made_up[end]).sum() > 0.9 * len(end))


def _are_flights(midway: np.ndarray, leaving: np.ndarray, after: np.ndarray) -> bool:
    """Whether the straight stretches are the molecule's own, as those of a Lévy walk are.

    A line across a gap is slower than the diffusive step after it, or runs on as transport does.
    That holds at two ends in three or more. A flight ends in a turn at full speed.
    """
    last = np.flatnonzero(midway & ~midway[after])
    line, step = leaving[last], leaving[after[last]]
    line, step = (values[~np.isnan(step[:, 0])] for values in (line, step))
    speed, next_speed = np.linalg.norm(line, axis=1), np.linalg.norm(step, axis=1)
    slower = speed < 0.8 * next_speed
    runs_on = (line * step).sum(axis=1) > np.cos(np.pi / 4) * speed * next_speed
    ends = len(speed)
    return bool((slower | runs_on).sum() < 0.6 * ends - 1.5 * np.sqrt(ends) or not ends)


def _size(steps: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(steps[:, 0]), np.abs(steps[:, -1]))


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


def _only_neighbour(pairs: np.ndarray, n_spots: int) -> np.ndarray:
    """(spots,) the spot that each is linked to, or -1 at an end or a fork."""
    own, other = pairs.T
    neighbour = np.full(n_spots, -1)
    neighbour[own] = other
    return np.where(np.bincount(own, minlength=n_spots) == 1, neighbour, -1)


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
