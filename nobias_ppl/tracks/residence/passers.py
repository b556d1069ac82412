"""Telling the free molecules that pass through the focus from bound ones, by their steps.

A molecule's steps are normal, with a precision that is gamma-distributed between molecules. Bound
and free molecules have a law each. The lengths of bound tracks may be anything, so that this
stage says nothing about how long molecules stay. Those of free tracks are geometric.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, expit, gammaln

from nobias_ppl.tracks.data import Tracks

LEAST_STEP_RATIO = 2.0
"""Molecules are free only if their typical step is at least this many times the bound ones'."""
_ITERATIONS, _TOLERANCE = 300, 0.01
_BINS_PER_E_FOLD = 10
_FIRST_SHAPE, _LARGEST_SHAPE = 15.0, 200.0
_LEAST_SQUARE = 1e-8  # µm². Rounded positions can repeat.
_TINY = 1e-300


class Sorting(NamedTuple):
    """For each cell, (tracks,) the probability of being bound, and the bound step in µm."""

    bound: list[np.ndarray]
    step: np.ndarray


class _Groups(NamedTuple):
    """(groups,) tracks of one cell that agree in their number of steps and their mean square."""

    cell: np.ndarray
    n_steps: np.ndarray
    square: np.ndarray
    size: np.ndarray
    dims: int


class _Law(NamedTuple):
    """The variance of a step along an axis, for all groups or for each, and the gamma's shape."""

    variance: np.ndarray
    shape: float

    def precision(self, groups: _Groups) -> tuple[np.ndarray, np.ndarray]:
        """The shape and rate of the gamma posterior of each group's precision."""
        half = groups.n_steps * groups.dims / 2
        return self.shape + half, self.shape * self.variance + half * groups.square

    def log_density(self, groups: _Groups) -> np.ndarray:
        shape, rate = self.precision(groups)
        prior = self.shape * np.log(self.shape * self.variance) - gammaln(self.shape)
        return prior + gammaln(shape) - shape * np.log(rate)

    def refitted(self, groups: _Groups, weight: np.ndarray, owner: np.ndarray) -> "_Law":
        """One step of EM, with a variance for each ``owner``."""
        shape, rate = self.precision(groups)
        weight = weight + _TINY
        variance = (np.bincount(owner, weight) / np.bincount(owner, weight * shape / rate))[owner]
        gap = np.average(np.log(rate / variance) - digamma(shape), weights=weight)
        # Minka's closed form for the gamma's most likely shape.
        new = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        return _Law(variance, min(new, _LARGEST_SHAPE))


def sort_tracks(cells: Sequence[Tracks]) -> Sorting:
    """Sort the tracks of cells that were filmed alike. A single point counts as not bound.

    Free molecules are taken to be there only if they improve the Bayesian information criterion.
    """
    groups, member = _grouped(cells)
    _, alone, law = _fit(groups, np.zeros(len(groups.size)))
    free = np.zeros(len(groups.size))
    still = _variance_of_longest(groups)
    guess = np.where(groups.square > LEAST_STEP_RATIO**2 * still, 0.9, 0.01)
    found, together, other = _fit(groups, guess)
    if together - alone > (3 + len(cells)) / 2 * np.log(groups.size.sum()):
        free, law = found, other
    variance = law.variance[np.unique(groups.cell, return_index=True)[1]]
    bound = [np.where(index < 0, 0.0, 1 - free[index]) for index in member]
    return Sorting(bound, np.sqrt(groups.dims * variance))


def _grouped(cells: Sequence[Tracks]) -> tuple[_Groups, list[np.ndarray]]:
    """The groups, and for each cell its tracks' groups, with -1 for a single point."""
    parts, member, before = [], [], 0
    for number, tracks in enumerate(cells):
        links, n_steps = tracks.links, np.diff(tracks.starts) - 1
        squares = (np.diff(tracks.positions, axis=0)[links] ** 2).mean(axis=1)
        total = np.bincount(tracks.track_of_point[links], squares, tracks.n_tracks)
        moves = n_steps > 0
        square = np.maximum(total[moves] / n_steps[moves], _LEAST_SQUARE)
        keys = np.column_stack([n_steps[moves], np.round(_BINS_PER_E_FOLD * np.log(square))])
        keys, index, size = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
        parts.append(
            (np.full(len(size), number), keys[:, 0], np.bincount(index, square) / size, size)
        )
        member.append(np.full(tracks.n_tracks, -1))
        member[-1][moves] = before + index
        before += len(size)
    cell, n_steps, square, size = map(np.concatenate, zip(*parts, strict=True))
    return _Groups(cell, n_steps, square, size, cells[0].dims), member


def _variance_of_longest(groups: _Groups) -> float:
    """A first guess at the bound variance: the median in which long tracks weigh most."""
    weights = groups.size * groups.n_steps**2
    return float(np.quantile(groups.square, 0.5, weights=weights, method="inverted_cdf"))


def _fit(groups: _Groups, free: np.ndarray) -> tuple[np.ndarray, float, _Law]:
    """EM from each group's probability of being free. Returns that, the fit and the bound law."""
    cell, size, everyone = groups.cell, groups.size, np.zeros_like(groups.cell)
    length = np.unique(np.column_stack([cell, groups.n_steps]), axis=0, return_inverse=True)[1]
    fewest = groups.n_steps[np.unique(cell, return_index=True)[1]]
    extra = groups.n_steps - fewest[cell]
    bound_law, free_law = (
        _Law(np.array(np.average(groups.square, weights=size * share + _TINY)), _FIRST_SHAPE)
        for share in (1 - free, free)
    )
    fit, mixed = -np.inf, free.any()
    for _ in range(_ITERATIONS):
        passing, staying = size * free, size * (1 - free)
        bound_law = bound_law.refitted(groups, staying, cell)
        as_bound = np.log(np.bincount(length, staying)[length] + _TINY)
        as_bound += bound_law.log_density(groups)
        as_free = np.full(len(size), -np.inf)
        if mixed:
            free_law = free_law.refitted(groups, passing, everyone)
            least = LEAST_STEP_RATIO**2 * bound_law.variance
            free_law = free_law._replace(variance=np.maximum(free_law.variance, least))
            mean = np.average(extra, weights=passing + _TINY) + _TINY
            as_free = np.log(np.bincount(cell, passing)[cell] + _TINY)
            as_free += extra * np.log(mean / (1 + mean)) - np.log1p(mean)
            as_free += free_law.log_density(groups)
            free = expit(as_free - as_bound)
        earlier, fit = fit, float(size @ np.logaddexp(as_bound, as_free))
        if abs(fit - earlier) < _TOLERANCE:
            break
    return free, fit, bound_law
