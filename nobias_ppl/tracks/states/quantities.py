"""What a lab quotes for a cell, from the draws of its states."""

import numpy as np
import xarray as xr
from scipy.special import ndtr

from nobias_ppl.errors import InputError

SLOW_BELOW = 0.1
_SOFT_LIMIT = 0.1
"""The limit is blurred by this standard deviation of log D, so that no share jumps across it."""
_FEWEST_MOBILE = 0.005
_RESOLVED = 3
"""A quantity is measured if its mean is this many standard deviations above zero."""


def check_slow_below(slow_below: float) -> None:
    if not 0 < slow_below < np.inf:
        raise InputError(f"--slow-below is {slow_below:g}. Give a positive D in µm²/s.")


def apparent_D(draws: xr.Dataset) -> np.ndarray:
    """(sample, state) each state's one D: its MSD at the lag for which it is followed, over 2t."""
    return draws["apparent_D" if "apparent_D" in draws else "D"].transpose("sample", "state").data


def _below(draws: xr.Dataset, slow_below: float) -> tuple[np.ndarray, np.ndarray]:
    """(sample, state) the part of each state below the limit, and the rest's part of its mean D.

    The D of a state's molecules is log-normal. That of the paper's model may be negative.
    """
    D = apparent_D(draws)
    spread = draws["spread"].transpose("sample", "state").data if "spread" in draws else 0 * D
    width = np.hypot(spread, _SOFT_LIMIT)
    gap = np.log(slow_below / D.clip(1e-300)) / width
    return ndtr(gap), D * np.exp(spread**2 / 2) * ndtr(spread**2 / width - gap)


def slow_parts(draws: xr.Dataset, slow_below: float = SLOW_BELOW) -> np.ndarray:
    """(sample, state) the part of each state's molecules whose D is below the limit."""
    return _below(draws, slow_below)[0]


def shares_of(draws: xr.Dataset) -> np.ndarray:
    """(sample, state) the shares of molecules if a focal depth was given, or else of the time."""
    return draws.get("occupancy_corrected", draws["occupancy"]).transpose("sample", "state").data


def slow_and_mobile(
    draws: xr.Dataset, shares: np.ndarray, slow_below: float = SLOW_BELOW
) -> dict[str, np.ndarray]:
    """Draws of ``slow_share``, ``mean_D`` and ``mobile_D``, which is NaN where nothing moves."""
    slow, moving = _below(draws, slow_below)
    mobile = (shares * (1 - slow)).sum(axis=1)
    return {
        "slow_share": (shares * slow).sum(axis=1),
        "mean_D": (shares * apparent_D(draws)).sum(axis=1).clip(1e-12),
        "mobile_D": (shares * moving).sum(axis=1)
        / np.where(mobile > _FEWEST_MOBILE, mobile, np.nan),
    }


def D_is_upper_bound(draws: xr.Dataset, frame_interval: float) -> np.ndarray:
    """(states,) whether a state moves too little, beside the noise, for its D to be measured."""
    D = apparent_D(draws)
    if "localization_error" not in draws:
        return np.quantile(D, 0.025, axis=0) <= 0
    noise = np.mean(draws["localization_error"].data ** 2) + 1e-300
    relative = 2 * frame_interval * D.mean(axis=0) / noise
    return (relative < 0.05) | ((relative < 1) & (D.mean(axis=0) < _RESOLVED * D.std(axis=0)))


def dwell_time_is_lower_bound(draws: xr.Dataset) -> np.ndarray:
    """(states,) whether too few exits were seen to tell a state's rate of leaving from zero."""
    rates = 1 / draws["dwell_time"].data
    return rates.mean(axis=0) <= _RESOLVED * rates.std(axis=0)
