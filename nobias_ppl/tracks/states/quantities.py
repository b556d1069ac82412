"""What a lab quotes for a cell, from the draws of its states."""

import numpy as np
import xarray as xr

from nobias_ppl.errors import InputError

SLOW_BELOW = 0.1
_RESOLVED = 3
"""A quantity is measured if its mean is this many standard deviations above zero."""


def check_slow_below(slow_below: float) -> None:
    if not 0 < slow_below < np.inf:
        raise InputError(f"--slow-below is {slow_below:g}. Give a positive D in µm²/s.")


def apparent_D(draws: xr.Dataset) -> np.ndarray:
    """(sample, state) each state's MSD at 0.1 s, read as Brownian motion."""
    return draws["apparent_D" if "apparent_D" in draws else "D"].transpose("sample", "state").data


def slow_and_mobile(
    draws: xr.Dataset, shares: np.ndarray, slow_below: float = SLOW_BELOW
) -> dict[str, np.ndarray]:
    """Draws of ``slow_share``, ``mean_D`` and ``mobile_D``, which is NaN where nothing moves."""
    D = apparent_D(draws)
    mobile = shares * (slow_below <= D)
    with np.errstate(invalid="ignore"):
        return {
            "slow_share": (shares - mobile).sum(axis=1) / shares.sum(axis=1),
            "mean_D": (shares * D).sum(axis=1).clip(1e-12),
            # Geometric, so that a few wrong links in a very fast state weigh little.
            "mobile_D": np.exp((mobile * np.log(D.clip(slow_below))).sum(1) / mobile.sum(1)),
        }


def D_is_upper_bound(draws: xr.Dataset, frame_interval: float) -> np.ndarray:
    """(states,) whether a state moves too little, beside the noise, for its D to be measured."""
    D = draws["D"].data
    if "localization_error" not in draws:
        return np.quantile(D, 0.025, axis=0) <= 0
    noise = np.mean(draws["localization_error"].data ** 2) + 1e-300
    relative = 2 * frame_interval * D.mean(axis=0) / noise
    return (relative < 0.05) | ((relative < 1) & (D.mean(axis=0) < _RESOLVED * D.std(axis=0)))


def dwell_time_is_lower_bound(draws: xr.Dataset) -> np.ndarray:
    """(states,) whether too few exits were seen to tell a state's rate of leaving from zero."""
    rates = 1 / draws["dwell_time"].data
    return rates.mean(axis=0) <= _RESOLVED * rates.std(axis=0)
