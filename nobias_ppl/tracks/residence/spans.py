"""How gaps, the movie's end and a filter on length turn a survival curve S into tracks' spans.

A molecule is missed in a frame with the chance q, and a link spans at most ``reach`` frames. From
a point at lag m, the next is g frames on with the chance a_g S(m + g) / S(m), a_g = q^(g-1) (1-q).
So, apart from a factor that no parameter touches, a track has the span m with the chance

    [S(m) - Σ_g a_g S(m + g)] / Σ_m' A(m') S(m')

Both sums stop at the movie's end. A, the (min_points - 1)-fold convolution of a, gives the lag of
the point with which a track passes the filter.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.signal import lfilter

from nobias_ppl.tracks.residence.kernels.survival import Tally
from nobias_ppl.tracks.residence.stays import Stays

_NEGLIGIBLE = 1e-8


class Linking(NamedTuple):
    """A cell's coefficients by lag: 1, -a_1, -a_2, ... of the numerator, and A."""

    ending: np.ndarray
    passing: np.ndarray

    @classmethod
    def of(cls, cell: Any) -> "Linking":
        gaps = cell.missing ** np.arange(cell.reach)
        link = np.append(0, (1 - cell.missing) * gaps[gaps > _NEGLIGIBLE])
        passing = np.ones(1)
        for _ in range(cell.min_points - 1):
            passing = np.convolve(passing, link)
        last = np.flatnonzero(passing > _NEGLIGIBLE * passing.max())[-1]
        return cls(np.append(1, -link[1:]), passing[: last + 1])


def tally_spans(stays: Stays, spans: np.ndarray) -> Tally:
    """The terms of the likelihood, whose number hardly grows with that of the tracks."""
    room, later = stays.room, stays.tracks["start"].to_numpy() > 0
    bound, members = stays.tracks["bound"].to_numpy(), stays.tracks.groupby("cell").indices
    lags, rows, counts, factors = [], [], [], []
    first_node, first_row, n_factors = [0], [0], 0
    for index, cell in enumerate(stays.cells.itertuples()):
        own, (ending, passing) = members[index], Linking.of(cell)
        span, shortest = spans[own].astype(int), cell.min_points - 1
        terms = np.minimum(room[own] - span + 1, len(ending))
        above = later[own], span, terms, n_factors
        terms = np.minimum(room[own] + 1, len(passing)) - shortest
        below = later[own], shortest, terms, n_factors + len(ending) + shortest
        keys = np.vstack([np.column_stack(np.broadcast_arrays(*side)) for side in (above, below)])
        keys, row = np.unique(keys, axis=0, return_inverse=True)
        lag = np.unique(np.concatenate([np.arange(m, m + n) for m, n in keys[:, 1:3]]))
        keys[:, 1] = first_node[-1] + np.searchsorted(lag, keys[:, 1])
        lags.append(lag)
        rows.append(keys)
        counts.append(np.bincount(row, np.append(bound[own], -bound[own])))
        factors += [ending, passing]
        n_factors += len(ending) + len(passing)
        first_node.append(first_node[-1] + len(lag))
        first_row.append(first_row[-1] + len(keys))
    origin, node, n_terms, first_factor = np.vstack(rows).T.copy()
    return Tally(
        first_node=np.array(first_node),
        lag=np.concatenate(lags).astype(float),
        first_row=np.array(first_row),
        origin=origin,
        weight=np.concatenate(counts),
        node=node,
        first_factor=first_factor,
        n_terms=n_terms,
        factor=np.concatenate(factors),
    )


class SpanSimulator:
    """Draws new spans for tracks that start when the observed ones do."""

    def __init__(self, stays: Stays) -> None:
        self._room, later = stays.room, stays.tracks["start"] > 0
        self._members = stays.tracks.groupby(["cell", later]).indices
        self._linking = [Linking.of(cell) for cell in stays.cells.itertuples()]

    def __call__(
        self, n_classes: np.ndarray, parameters: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """(tracks,) spans, under the arguments of ``log_likelihoods``."""
        spans = np.empty(len(self._room), np.int64)
        for (cell, origin), own in self._members.items():
            linking, room = self._linking[cell], self._room[own]
            lags = np.arange(room.max() + len(linking.ending) + len(linking.passing))
            curve = survival(n_classes[cell], parameters[cell], int(origin), lags)
            spans[own] = _draw(curve, linking, room, rng.random(len(own)))
        return spans


def survival(n_classes: int, parameters: np.ndarray, origin: int, lags: np.ndarray) -> np.ndarray:
    """S, up to a factor, from one cell's arguments of ``log_likelihoods``."""
    *classes, b, v = np.exp(parameters)
    x, *weights = np.reshape(classes, (3, -1))[:, :n_classes]
    stayed = np.exp(-np.outer(lags, x)) @ weights[origin] if n_classes else 1.0
    return stayed * np.exp(-np.log1p(b * v * lags) / v)


def _draw(curve: np.ndarray, linking: Linking, room: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Invert the distribution of the span, which is the same for all tracks until near the end."""
    ending, passing = linking
    passing = np.pad(passing, (0, len(curve) - len(passing)))
    linked = lfilter([1], ending, passing)  # The chance of the links that lead to a point at a lag.
    windows = np.lib.stride_tricks.sliding_window_view(curve, len(ending))
    chance = linked[: len(windows), None] * np.cumsum(windows * ending, axis=1)
    earlier = np.append(0, np.cumsum(chance[:, -1]))
    level = uniform * np.cumsum(passing * curve)[room]
    spans = np.minimum(np.searchsorted(earlier, level, side="right") - 1, room - len(ending) + 1)
    spans = np.maximum(spans, 0)
    level -= earlier[spans]
    for _ in ending[1:]:
        level -= chance[spans, np.minimum(room - spans, len(ending) - 1)]
        spans += (level >= 0) & (spans < room)
    return spans
