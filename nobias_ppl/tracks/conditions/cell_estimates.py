"""What one cell's tracks say about the shared states, as a normal likelihood for each parameter.

The parameters are the log-odds of being slow, the log-odds that divide the slow and the mobile
molecules among their states, and the logarithms of each state's D, rate of leaving and shape.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import expit

from nobias_ppl.tracks.conditions.shared_states import State
from nobias_ppl.tracks.states.quantities import SLOW_BELOW, D_is_upper_bound, apparent_D

UNMEASURED = 100.0
"""The error of a parameter about which a cell says nothing."""
MIN_STEPS = 30
"""With fewer steps in a state, a cell's fit repeats the prior on that state's D and rate."""
MIN_EXITS = 3
"""With fewer exits from a state, a cell gives only an upper bound on the rate."""
_LEAST_ERROR = 1e-3
_STRAYED = 3.0
_SHAPES = {"fractional": ("K", "exponent"), "confined": ("radius",), "directed": ("speed",)}


def parameters(states: Sequence[State]) -> list[tuple[str, int]]:
    """The quantity and the state of each parameter. The slow share has the state -1."""
    groups = _groups(np.array([state["slow"] for state in states]))
    found = [("slow_share", -1)] * (len(groups) - 1)
    found += [("occupancy", k) for group in groups for k in group[:-1]]
    for k, state in enumerate(states):
        names = ["leaving_rate", "D"][len(states) == 1 :]
        if state["motion"] in _SHAPES:
            names += [*_SHAPES[state["motion"]], "apparent_D"]
        found += [(name, k) for name in names]
    return found


def _groups(slow: np.ndarray) -> list[list[int]]:
    return [np.flatnonzero(mask).tolist() for mask in (slow, ~slow) if mask.any()]


def log_odds(shares: np.ndarray, slow: np.ndarray) -> np.ndarray:
    """(draws, states - 1) slow against mobile, then each state against its group's later ones."""
    groups = _groups(slow)
    sides = [(groups[0], groups[1])] if len(groups) > 1 else []
    sides += [(group[i : i + 1], group[i + 1 :]) for group in groups for i in range(len(group) - 1)]
    odds = [shares[:, one].sum(axis=1) / shares[:, other].sum(axis=1) for one, other in sides]
    return np.log(odds).reshape(-1, len(shares)).T


def occupancies(odds: np.ndarray, slow: np.ndarray) -> np.ndarray:
    """(draws, states) the inverse of ``log_odds``."""
    groups, splits = _groups(slow), iter(expit(odds).T)
    first = next(splits) if len(groups) > 1 else np.ones(len(odds))
    shares = np.empty((len(odds), len(slow)))
    for group, left in zip(groups, (first, 1 - first), strict=False):
        for k in group[:-1]:
            shares[:, k] = left * next(splits)
            left = left - shares[:, k]
        shares[:, group[-1]] = left
    return shares


def normal_likelihood(
    draws: xr.Dataset, states: Sequence[State], n_steps: int, slow_below: float = SLOW_BELOW
) -> dict[str, np.ndarray]:
    """(parameters,) the ``estimate``, its standard ``error``, and whether it ``is_bound`` above.

    Args:
        draws: the ``state_draws`` of a cell that was fitted under ``states``.
        n_steps: the cell's number of steps.
    """
    shares = draws.get("occupancy_corrected", draws["occupancy"]).to_numpy()
    slow = np.array([state["slow"] for state in states])
    home = _homes(np.median(apparent_D(draws), axis=0), slow, slow_below)
    shares = shares @ np.eye(len(states))[home]
    # Half a step keeps the log-odds of an absent state near the least that could have been seen.
    odds = iter(log_odds(shares + 0.5 / n_steps, slow).T)
    seen = n_steps * np.median(draws["occupancy"].to_numpy(), axis=0) >= MIN_STEPS
    seen &= home == np.arange(len(states))
    unresolved, found = D_is_upper_bound(draws, draws.attrs["frame_interval"]), []
    for quantity, k in parameters(states):
        if is_share := quantity in ("slow_share", "occupancy"):
            values = next(odds)
        elif quantity == "leaving_rate":
            values = -np.log(draws["dwell_time"].to_numpy()[:, k].clip(1e-12, 1e12))
        else:
            values = np.log(draws[quantity].to_numpy()[:, k].clip(1e-12))
        mean, error, is_bound = values.mean(), max(values.std(), _LEAST_ERROR), False
        if not (is_share or seen[k]):
            error = UNMEASURED
        elif quantity == "leaving_rate":
            mean, error, is_bound = without_prior_exits(mean, error, len(states) - 1)
        elif quantity == "D" and not (is_bound := unresolved[k]):
            mean, error = without_prior(mean, error, np.log(states[k]["D"]), states[k]["log_D_sd"])
        found.append((mean, error, is_bound))
    columns = map(np.array, zip(*found, strict=True))
    return dict(zip(("estimate", "error", "is_bound"), columns, strict=True))


def _homes(D: np.ndarray, slow: np.ndarray, slow_below: float) -> np.ndarray:
    """(states,) the state that each one's molecules count toward, which is nearly always itself.

    A state that a cell lacks may be put to other use. If that takes it far across ``slow_below``,
    its molecules go to the nearest state on that side.
    """
    strayed = np.where(slow, D / slow_below, slow_below / D) > _STRAYED
    distance = np.where(slow[:, None] != slow, np.abs(np.log(D[:, None] / D)), np.inf)
    movable = strayed & np.isfinite(distance).any(axis=1)
    return np.where(movable, distance.argmin(axis=1), np.arange(len(D)))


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
    mean: float, sd: float, prior_mean: float, prior_sd: float
) -> tuple[float, float]:
    """Divide a normal posterior by its prior, which would otherwise count once for every cell."""
    from_data = 1 - (sd / prior_sd) ** 2
    if from_data < 0.2:  # The quotient would be mostly Monte Carlo error.
        return mean, UNMEASURED
    return prior_mean + (mean - prior_mean) / from_data, sd / np.sqrt(from_data)


def stack_cells(
    cells: Mapping[str, Mapping[str, Any]],
    states: Sequence[State],
    columns: Mapping[str, Sequence[Any]],
) -> xr.Dataset:
    """The data of the joint model.

    Args:
        cells: by name, each cell's ``estimate``, ``error`` and ``is_bound`` for each parameter,
            and its ``n_switches`` and ``spread`` for each state.
        columns: ``condition``, ``replicate`` and any others, with one value for each cell.
    """
    names = parameters(states)
    dims = dict.fromkeys(("estimate", "error", "is_bound"), "parameter")
    dims |= dict.fromkeys(("n_switches", "spread"), "state")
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
        **{name: ("state", [state[name] for state in states]) for name in ("motion", "slow")},
    }
    return xr.Dataset(variables, {k: ("cell", list(v)) for k, v in columns.items()} | coords)
