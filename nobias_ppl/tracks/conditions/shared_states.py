"""The states that all cells share, settled from each cell's own fit.

A condition's states are those that its typical cell shows. The conditions' states are then paired
by their speed, and one that has no partner is kept, since a treatment may remove a state.
"""

from collections.abc import Mapping, Sequence
from statistics import median_high, mode
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

LOG_D_SD = 1.0
"""The width of each cell's prior on a state's log D, which holds a rare state in its place."""
_NEAR = np.log(3)
_FORBIDDEN = 1e6
_SHAPE = {"fractional": "exponent", "confined": "radius", "directed": "speed"}

type State = dict[str, Any]


def state_record(state: Mapping[str, Any], apparent_D: float) -> State:
    """What the pairing needs of one state of a fit's summary."""
    motion = state.get("motion", "brownian")
    names = ["D", *([_SHAPE[motion]] if motion in _SHAPE else [])]
    return {"motion": motion, "apparent_D": apparent_D} | {n: state[n]["mean"] for n in names}


def shared_states(
    cells: Sequence[Sequence[State]], conditions: Sequence[str], slow_below: float
) -> dict[str, list[State]]:
    """For each condition, the same states in the same order, with its own starting values.

    Args:
        cells: each cell's ``state_record``s, slowest first.
        conditions: each cell's condition.
    """
    shared: list[dict[str, list[State]]] = []  # For each state, each condition's examples of it.
    for condition in dict.fromkeys(conditions):
        own = [cell for cell, name in zip(cells, conditions, strict=True) if name == condition]
        count = median_high(len(cell) for cell in own)
        found = [list(x) for x in zip(*(cell for cell in own if len(cell) == count), strict=True)]
        known = [_typical(_pooled(state)) for state in shared]
        partner = _pair([_typical(examples) for examples in found], known, slow_below)
        for index, examples in enumerate(found):
            if index in partner:
                shared[partner[index]][condition] = examples
            else:
                shared.append({condition: examples})
    shared.sort(key=lambda state: _typical(_pooled(state))["apparent_D"])
    return {
        condition: [_start(state, condition, slow_below) for state in shared]
        for condition in dict.fromkeys(conditions)
    }


def _pooled(state: dict[str, list[State]]) -> list[State]:
    return [example for examples in state.values() for example in examples]


def _typical(examples: list[State]) -> State:
    """The commonest kind of motion, with the median values of the examples that have it."""
    motion = mode(example["motion"] for example in examples)
    alike = [example for example in examples if example["motion"] == motion]
    names = [name for name in alike[0] if name != "motion"]
    return {"motion": motion} | {n: float(np.median([x[n] for x in alike])) for n in names}


def _pair(new: list[State], known: list[State], slow_below: float) -> dict[int, int]:
    """A slow state pairs with a mobile one only if they are near. Runs pair only with runs."""
    cost = np.zeros((len(new), len(known)))
    for (row, column), _ in np.ndenumerate(cost):
        pair = new[row], known[column]
        first, second = (max(state["apparent_D"], 1e-12) for state in pair)
        distance, kinds = abs(np.log(first / second)), {state["motion"] for state in pair}
        crosses = (first < slow_below) != (second < slow_below) and distance > _NEAR
        unlike = len(kinds) > 1 and "directed" in kinds
        cost[row, column] = _FORBIDDEN if crosses or unlike else distance**2 + len(kinds)
    rows, columns = linear_sum_assignment(cost)
    return {r: c for r, c in zip(rows, columns, strict=True) if cost[r, c] < _FORBIDDEN}


def _start(state: dict[str, list[State]], condition: str, slow_below: float) -> State:
    """Values are rounded, so that one more cell seldom makes the others' fits out of date."""
    overall = _typical(_pooled(state))
    own = [x for x in state.get(condition, []) if x["motion"] == overall["motion"]]
    start = _typical(own) if own else dict(overall)
    if condition in state and not own and overall["motion"] in ("brownian", "fractional"):
        start["D"] = _typical(state[condition])["apparent_D"]
        start |= {"exponent": 1.0} if "exponent" in start else {}
    del start["apparent_D"]
    for name in start.keys() - {"motion", "exponent"}:
        start[name] = float(2 ** (np.round(2 * np.log2(max(start[name], 1e-12))) / 2))
    if "exponent" in start:
        start["exponent"] = float(np.clip(round(start["exponent"], 1), 0.1, 1.9))
    return start | {"log_D_sd": LOG_D_SD, "slow": overall["apparent_D"] < slow_below}
