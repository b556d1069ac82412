"""From an MSD curve to what the camera sees, and to the few decaying modes that the filter keeps.

samplers/camera.md, section 1, derives both. Lags are in frames, and all values may be traced.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nobias_ppl.tracks.motion import blur_rule

_LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64)
_RIDGE = 1e-9
QUADRATURE = {lag: blur_rule(lag) for lag in (0, *_LAGS)}
NODES = tuple((lag, offset) for lag, rule in QUADRATURE.items() for offset, _ in rule)
"""A curve is needed at each lag + offset × exposure."""
LEAST_LAG = 1e-30


def blurred(values: Iterable[Any]) -> dict[int, Any]:
    """M(h) without noise at a range of lags, from the curve's values at ``NODES``."""
    given = iter(values)
    means = {lag: sum(w * next(given) for _, w in rule) for lag, rule in QUADRATURE.items()}
    return {lag: means[lag] - means[0] for lag in _LAGS}


class Sum(NamedTuple):
    """Sums over n frames of a mode whose covariance at lag k ≥ 1 is ρ^(k - 1)."""

    decay: Any  # ρⁿ
    gain: Any  # Σ ρᵏ for k below n
    variance: Any  # twice the covariances of all pairs among the n


def sums_of(pole: Any) -> Callable[[int], Sum]:
    """A mode's sums for any n. Halving n keeps them exact where ρ is 1."""
    known = {1: Sum(pole, 1, 0)}

    def over(n: int) -> Sum:
        if n not in known:
            a, b = over(n // 2), over(n - n // 2)
            variance = a.variance + b.variance + 2 * a.gain * b.gain
            known[n] = Sum(a.decay * b.decay, a.gain + a.decay * b.gain, variance)
        return known[n]

    return over


class Memory(NamedTuple):
    """The steps' covariance: at lag 0, and then Σ c ρ^(k - 1), plus ``shared`` at lag 1 only."""

    variance: Any
    shared: Any
    sizes: tuple[Any, ...]
    sums: tuple[Callable[[int], Sum], ...]

    def msd(self, n: int) -> Any:
        modes = sum(c * over(n).variance for c, over in zip(self.sizes, self.sums, strict=True))
        return n * self.variance + 2 * (n - 1) * self.shared + modes


def fit_modes(M: dict[int, Any], modes: Sequence[tuple[float, float]]) -> Memory:
    """The memory that has M(1) and M(2) exactly, and the longer lags by least squares."""
    # The curve's bend falls by ρ⁴ from lag 8 to lag 12, if one mode rules it (Prony's method).
    early, late = M[12] - 2 * M[8] + M[4], M[16] - 2 * M[12] + M[8]
    tiny = 1e-20 * M[16] * M[16] + 1e-200
    ratio = np.minimum(np.maximum(early * late / (early * early + tiny), 1e-4), 1)
    log_pole = np.log(ratio) / 4
    sums = tuple(sums_of(np.exp(times * log_pole - rate)) for times, rate in modes)

    lags, slope = _LAGS[2:], M[2] - M[1]
    wanted = [(M[h] - M[1] - (h - 1) * slope) / h for h in lags]
    basis = [[(over(h).variance - 2 * (h - 1)) / h for h in lags] for over in sums]
    sizes = _least_squares(basis, wanted)
    return Memory(M[1], M[2] / 2 - M[1] - sum(sizes), tuple(sizes), sums)


def _least_squares(columns: list[list[Any]], wanted: list[Any]) -> list[Any]:
    """Gaussian elimination on the normal equations. The ridge separates poles that coincide."""
    rows = [
        [sum(a * b for a, b in zip(column, other, strict=True)) for other in (*columns, wanted)]
        for column in columns
    ]
    for index, row in enumerate(rows):
        row[index] = row[index] * (1 + _RIDGE) + 1e-6
    for index in range(len(rows)):
        inverse = 1 / rows[index][index]
        pivot = [value * inverse for value in rows[index]]
        rows = [[a - row[index] * b for a, b in zip(row, pivot, strict=True)] for row in rows]
        rows[index] = pivot
    return [row[-1] for row in rows]
