"""Whether chains have converged."""

from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats

MAX_RHAT = 1.01
MIN_ESS = 400
MOST_DIVERGENT = 0.01
"""If a larger share of the draws ended a trajectory that diverged, none can be trusted."""


class Diagnosis(NamedTuple):
    """The worst rank-normalised split R-hat and bulk ESS, and the quantity furthest from target."""

    max_rhat: float
    min_ess_bulk: float
    worst: str
    unsettled: tuple[str, ...] = ()
    """The quantities that miss a target."""

    @property
    def converged(self) -> bool:
        return self.max_rhat <= MAX_RHAT and self.min_ess_bulk >= MIN_ESS

    @property
    def shortfall(self) -> float:
        """Roughly how many times longer the chains must be. R-hat - 1 falls as 1 / length."""
        return max(MIN_ESS / self.min_ess_bulk, (self.max_rhat - 1) / (MAX_RHAT - 1))


def diagnose(quantities: dict[str, np.ndarray]) -> Diagnosis:
    """Judge (chain, draw, ...) arrays. Constants are skipped, and a lone chain is halved."""
    found = []
    for name, draws in quantities.items():
        series = np.asarray(draws, float).reshape(*draws.shape[:2], -1)
        if len(series) == 1:
            half = series.shape[1] // 2
            series = np.stack([series[0, :half], series[0, half : 2 * half]])
        if series.shape[1] < 4:
            return Diagnosis(np.inf, 1.0, name, tuple(quantities))
        series = series[..., np.ptp(series, axis=(0, 1)) > 1e-12 * np.abs(series).max(axis=(0, 1))]
        if series.size:
            with np.errstate(divide="ignore", invalid="ignore"):
                rhat = array_stats.rhat(series, chain_axis=0, draw_axis=1)
                ess = array_stats.ess(series, chain_axis=0, draw_axis=1, method="bulk")
            found.append(Diagnosis(float(np.nan_to_num(rhat, nan=1).max()), float(ess.min()), name))
    if not found:
        return Diagnosis(np.inf, 1.0, "every quantity, as no chain moved", tuple(quantities))
    return Diagnosis(
        max(item.max_rhat for item in found),
        min(item.min_ess_bulk for item in found),
        max(found, key=lambda item: item.shortfall).worst,
        tuple(item.worst for item in found if not item.converged),
    )
