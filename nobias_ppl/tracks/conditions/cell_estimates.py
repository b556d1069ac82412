"""What one cell's fit says, as a normal likelihood for each parameter of the joint model.

Four parameters are sums over the cell's states, so they need no shared ones. The others are the
log-odds that divide the molecules among the shared states, and the logarithms of each state's D,
rate of leaving and shape.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from scipy.interpolate import make_interp_spline
from scipy.special import expit

from nobias_ppl.tracks.motion import KINDS
from nobias_ppl.tracks.states.quantities import (
    SLOW_BELOW,
    D_is_upper_bound,
    shares_of,
    slow_and_mobile,
    slow_parts,
)

type State = Mapping[str, Any]

QUANTITIES = ("slow_share", "mean_D", "mobile_D", "release_rate")
"""Those that stay the same when a state is split in two."""
SHARES = ("slow_share", "occupancy")
UNMEASURED = 100.0
"""The error of a parameter about which a cell says nothing."""
MIN_STEPS = 30
"""With fewer steps in a state, a cell's fit repeats the prior on that state's D and rate."""
MIN_EXITS = 3
"""With fewer exits from a state, a cell gives only an upper bound on the rate."""
_LEAST_ERROR = 1e-3
_LEAST_SHARE = 1e-3
"""Added to every share, so that none has infinite log-odds, and all that are nil are alike."""
_FEWEST_BOUND = 0.005
_SHAPES = {
    kind.name: (kind.shape.name, "inner_D") if kind.has_inner_D else ("K", kind.shape.name)
    for kind in KINDS
    if kind.shape
}


def with_defaults(states: Sequence[State]) -> list[dict[str, Any]]:
    """States as a user gives them to ``fit_tracks``, with what they leave out."""
    return [{"motion": "brownian", "log_D_sd": 1.0, **state} for state in states]


def parameters(states: Sequence[State]) -> list[tuple[str, int]]:
    """The quantity and the state of each parameter. Those of the whole cell have the state -1."""
    found = [(name, -1) for name in QUANTITIES]
    found += [("occupancy", k) for k in range(len(states) - 1)]
    for k, state in enumerate(states):
        names = ["leaving_rate", "D", *_SHAPES.get(state["motion"], ())]
        found += [(name, k) for name in names[len(states) == 1 :]]
    return found


def log_odds(shares: np.ndarray) -> np.ndarray:
    """(draws, states - 1) each state's share against that of all the later ones."""
    shares = shares + _LEAST_SHARE
    return np.log(shares[:, :-1] / shares[:, :0:-1].cumsum(axis=1)[:, ::-1])


def occupancies(odds: np.ndarray) -> np.ndarray:
    """(draws, states) the inverse of ``log_odds``."""
    left = np.column_stack([np.ones(len(odds)), expit(-odds).cumprod(axis=1)])
    shares = left * np.column_stack([expit(odds), np.ones(len(odds))])
    return (shares * (1 + shares.shape[1] * _LEAST_SHARE) - _LEAST_SHARE).clip(0, 1)


def common_lags(lags: Sequence[Any], intervals: Sequence[float]) -> np.ndarray:
    """(states,) a lag that every cell has filmed, from their (cells, states) ``apparent_lag``."""
    return np.maximum(np.median(lags, axis=0), max(intervals))


def at_lags(draws: xr.Dataset, lags: np.ndarray) -> xr.Dataset:
    """A cell's ``state_draws``, with each state's ``apparent_D`` read from its MSD at one lag.

    Only for Brownian motion is it the same at every lag.
    """
    curves = np.log(draws["msd"].transpose("state", "lag", "sample").data + 1e-300)
    known = np.log(draws["lag"].data)
    msd = [make_interp_spline(known, x, 1)(at) for x, at in zip(curves, np.log(lags), strict=True)]
    return draws.assign(apparent_D=(("sample", "state"), np.exp(msd).T / (2 * lags)))


def cell_quantities(draws: xr.Dataset, slow_below: float = SLOW_BELOW) -> dict[str, np.ndarray]:
    """Draws of the ``QUANTITIES``, but for any that is undefined in most of them."""
    shares, slow = shares_of(draws), slow_parts(draws, slow_below)
    rates = draws["rate"].transpose("sample", "state", "to_state").data
    released = np.einsum("sj,sjk,sk->s", shares * slow, rates.clip(0), 1 - slow)
    values = slow_and_mobile(draws, shares, slow_below)
    both = (values["slow_share"] > _FEWEST_BOUND) & np.isfinite(values["mobile_D"]) & (released > 0)
    values["release_rate"] = released / np.where(both, values["slow_share"], np.nan)
    defined = {name: value[np.isfinite(value)] for name, value in values.items()}
    return {name: value for name, value in defined.items() if 2 * len(value) > len(shares)}


def normal_likelihood(
    draws: xr.Dataset, states: Sequence[State], n_steps: int, slow_below: float = SLOW_BELOW
) -> dict[str, np.ndarray]:
    """One cell's entry for ``stack_cells``.

    Args:
        draws: the cell's ``state_draws``, after ``at_lags``.
        states: those that it was fitted under, or none if it found its own.
        n_steps: the cell's number of steps.
    """
    whole, odds = cell_quantities(draws, slow_below), log_odds(shares_of(draws))
    seen = n_steps * np.median(draws["occupancy"].data, axis=0) >= MIN_STEPS
    unresolved = D_is_upper_bound(draws, draws.attrs["frame_interval"])
    slow = slow_parts(draws, slow_below).mean(axis=0)

    def measure(quantity: str, k: int) -> tuple[float, float, bool]:
        if quantity == "slow_share":
            return *_moments(log_odds(np.c_[whole[quantity], 1 - whole[quantity]])), False
        if quantity == "occupancy":
            return *_moments(odds[:, k]), False
        if k < 0 and quantity not in whole:
            return 0.0, UNMEASURED, False
        if quantity == "release_rate":
            exits = int((slow < 0.5).sum()) * bool(states)
            return without_prior_exits(*_moments(np.log(whole[quantity])), exits)
        if k < 0:
            return *_moments(np.log(whole[quantity])), bool(unresolved.all())
        if quantity == "leaving_rate":
            rates = -np.log(draws["dwell_time"].data[:, k].clip(1e-12, 1e12))
            mean, error, is_bound = without_prior_exits(*_moments(rates), len(states) - 1)
            return mean, error if seen[k] else UNMEASURED, is_bound
        source = {"D": "apparent_D", "inner_D": "D"}.get(quantity, quantity)
        values = np.log(draws[source].data[:, k].clip(1e-12))
        if not seen[k] or unresolved[k]:
            return values.mean(), _moments(values)[1] if seen[k] else UNMEASURED, bool(seen[k])
        prior = np.log(states[k]["D"]), states[k]["log_D_sd"]
        return *without_prior(values, log_model_D(draws, states[k], k), *prior), False

    columns = zip(*(measure(*parameter) for parameter in parameters(states)), strict=True)
    found = dict(zip(("estimate", "error", "is_bound"), map(np.array, columns), strict=True))
    by_state = {"slow_part": slow} | {
        name: draws[name].data.mean(axis=0) if states else slow for name in ("n_switches", "spread")
    }
    return found | {name: values[: len(states)] for name, values in by_state.items()}


def _moments(values: np.ndarray) -> tuple[float, float]:
    return values.mean(), max(values.std(), _LEAST_ERROR)


def log_model_D(draws: xr.Dataset, state: State, k: int) -> np.ndarray:
    """(sample,) what the prior of a named state is about: its D within one frame."""
    if state["motion"] != "fractional":
        return np.log(draws["D"].data[:, k])
    K, exponent = (draws[name].data[:, k] for name in ("K", "exponent"))
    return np.log(K) + (exponent - 1) * np.log(draws.attrs["frame_interval"])


def without_prior_exits(mean: float, sd: float, prior_exits: int) -> tuple[float, float, bool]:
    """The same as ``without_prior`` for a log rate, and whether it is only a bound.

    The posterior is read as a gamma distribution, whose shape counts the exits. The prior adds one
    to each other state.
    """
    exits = sd**-2 - prior_exits
    if exits < MIN_EXITS:
        return mean, sd, True
    return mean + np.log(exits * sd**2), exits**-0.5, False


def without_prior(
    values: np.ndarray, log_D: np.ndarray, prior_mean: float, prior_sd: float
) -> tuple[float, float]:
    """The mean and error of ``values``, had ``log_D`` had no prior. Both are taken as normal.

    That prior would otherwise count once for every cell.
    """
    (mean, sd), variance = _moments(values), max(log_D.var(), 1e-12)
    from_data = 1 - variance / prior_sd**2
    if from_data < 0.2:  # The quotient would be mostly Monte Carlo error.
        return mean, UNMEASURED
    slope, gain = np.mean((values - mean) * log_D) / variance, 1 / from_data - 1
    shift = slope * gain * (log_D.mean() - prior_mean)
    return mean + shift, np.sqrt(sd**2 + slope**2 * gain * variance)


def stack_cells(
    cells: Mapping[str, Mapping[str, Any]],
    states: Sequence[State],
    lags: Sequence[float] | np.ndarray,
    columns: Mapping[str, Sequence[Any]],
) -> xr.Dataset:
    """The data of the joint model.

    Args:
        cells: by name, each cell's ``normal_likelihood``.
        lags: at which the states' D were read.
        columns: ``condition``, ``replicate`` and any others, with one value for each cell.
    """
    names = parameters(states)
    dims = dict.fromkeys(("estimate", "error", "is_bound"), "parameter")
    dims |= dict.fromkeys(("n_switches", "spread", "slow_part"), "state")
    variables = {
        name: (("cell", dim), np.array([cell[name] for cell in cells.values()]))
        for name, dim in dims.items()
    }
    coords = {
        "cell": list(cells),
        "parameter": [name if k < 0 else f"{name}_{k}" for name, k in names],
        "quantity": ("parameter", [name for name, _ in names]),
        "of_state": ("parameter", [k for _, k in names]),
        "state": np.arange(len(states)),
        "motion": ("state", np.array([state["motion"] for state in states], str)),
        "slow": ("state", np.median(variables["slow_part"][1], axis=0) > 0.5),
        "apparent_lag": ("state", np.asarray(lags, float)),
    }
    return xr.Dataset(variables, {k: ("cell", list(v)) for k, v in columns.items()} | coords)
