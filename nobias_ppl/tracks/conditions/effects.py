"""From the joint model's draws to each condition's states, the effects, and their verdicts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from nobias_ppl.tracks.conditions.cell_estimates import SHARES, UNMEASURED, occupancies
from nobias_ppl.tracks.conditions.joint_design import Design

EFFECT_COLUMNS = (
    *("quantity", "state", "condition", "reference"),
    *("mean", "lower", "upper", "p_adjusted", "shift"),
)
LEVEL = 0.05


class Value(NamedTuple):
    """One quantity of a condition's typical cell.

    Attributes:
        draws: of a share, or of the logarithm of anything else.
        is_bound: most cells give only an upper bound.
        n_cells: the cells that measure it at all.
    """

    draws: np.ndarray
    is_bound: bool
    n_cells: int


type Values = dict[tuple[str, int | None], Value]


def joint_effects(
    posterior: xr.Dataset | xr.DataTree, cells: xr.Dataset | xr.DataTree
) -> pd.DataFrame:
    """The table ``effects.csv``, from the draws of any model with ``baseline`` and ``effect``.

    Args:
        posterior: the group ``posterior`` of the model's draws.
        cells: as for ``joint_model``.
    """
    cells = cells.to_dataset() if isinstance(cells, xr.DataTree) else cells
    records = effect_records(condition_values(posterior, cells), compared(cells))
    return pd.DataFrame(records, columns=list(EFFECT_COLUMNS)).astype({"state": "Int64"})


def condition_values(posterior: xr.Dataset | xr.DataTree, cells: xr.Dataset) -> dict[str, Values]:
    design, levels = Design.of(cells), _levels(posterior)
    return {
        name: _values(levels[index], cells.isel(cell=design.condition == index))
        for index, name in enumerate(design.conditions)
    }


def overall_values(posterior: xr.Dataset, cells: xr.Dataset) -> Values:
    """The mean over the conditions that measure each parameter, on the model's scale."""
    design, levels = Design.of(cells), _levels(posterior)
    measured = cells["error"].data < UNMEASURED
    counts = np.eye(len(design.conditions))[design.condition].T @ measured
    weights = (counts > 0) | (counts.sum(axis=0) == 0)
    return _values((levels * weights[:, None]).sum(axis=0) / weights.sum(axis=0), cells)


def _levels(posterior: xr.Dataset | xr.DataTree) -> np.ndarray:
    """(conditions, draws, parameters)."""
    baseline = posterior["baseline"].to_numpy()
    effect = np.moveaxis(posterior["effect"].to_numpy(), 2, 0)
    levels = np.concatenate([baseline[None], baseline + effect])
    return levels.reshape(len(levels), -1, baseline.shape[-1])


def _values(level: np.ndarray, cells: xr.Dataset) -> Values:
    quantities, states = cells["quantity"].data, cells["of_state"].data
    n_cells, odds = cells.sizes["cell"], level[:, quantities == "occupancy"]
    values: Values = {}
    if "slow_share" in quantities:
        slow = occupancies(level[:, quantities == "slow_share"])[:, 0]
        values["slow_share", None] = Value(slow, False, n_cells)
    if odds.shape[1] == cells.sizes["state"] - 1:
        shares = occupancies(odds).T if odds.size else np.ones((1, len(level)))
        values |= {("occupancy", k): Value(x, False, n_cells) for k, x in enumerate(shares)}
    measured = cells["error"].data < UNMEASURED
    bounds, counts = (cells["is_bound"].data * measured).sum(axis=0), measured.sum(axis=0)
    for p in np.flatnonzero(~np.isin(quantities, SHARES)):
        value = Value(level[:, p], bool(2 * bounds[p] > counts[p]), int(counts[p]))
        values[str(quantities[p]), None if states[p] < 0 else int(states[p])] = value
    return values


def interval(draws: np.ndarray, logarithmic: bool = False) -> dict[str, float]:
    """The mean and the central 95% interval. For logarithms, the mean is the geometric one."""
    figures = np.array([draws.mean(), *np.quantile(draws, [LEVEL / 2, 1 - LEVEL / 2])])
    figures = np.exp(figures) if logarithmic else figures
    return dict(zip(("mean", "lower", "upper"), figures.tolist(), strict=True))


def compared(cells: xr.Dataset) -> list[str]:
    """The quantities that get a verdict. Each means the same in every cell, and is new."""
    if cells.sizes["state"]:
        several_free = (~cells["slow"].data.astype(bool)).sum() > 1
        return ["slow_share", *["mobile_D"] * int(several_free), "occupancy", "leaving_rate", "D"]
    # Without shared states there is no MSD to read at one lag, and a D is that over one frame.
    alike = not differ_in_interval(cells["frame_interval"].data)
    return ["slow_share", *["mean_D", "mobile_D"] * alike, "release_rate"]


def differ_in_interval(intervals: Sequence[float] | np.ndarray) -> bool:
    return bool(max(intervals) > 1.05 * min(intervals))


def effect_records(
    conditions: dict[str, Values], quantities: Sequence[str]
) -> list[dict[str, Any]]:
    """Each condition against the first. The slow shares are one family, and the rest another."""
    reference, *others = conditions
    records: list[dict[str, Any]] = []
    families: dict[bool, list[tuple[dict[str, Any], np.ndarray, float]]] = {True: [], False: []}
    for condition in others:
        for (quantity, state), new in conditions[condition].items():
            if quantity not in quantities:
                continue
            old = conditions[reference][quantity, state]
            change = new.draws - old.draws
            record: dict[str, Any] = {"quantity": quantity, "state": state}
            record |= {"condition": condition, "reference": reference}
            record |= interval(change, quantity not in SHARES) | {
                "p_adjusted": None,
                "shift": False,
            }
            # A value that is only bounded from above can be shown to be lower, never higher.
            unmeasured = min(old.n_cells, new.n_cells) == 0
            no_rise, no_fall = new.is_bound or unmeasured, old.is_bound or unmeasured
            record |= {"lower": 0.0} if no_rise else {}
            record |= {"upper": np.inf} if no_fall else {}
            records.append(record)
            if min(old.n_cells, new.n_cells) > 1 and np.ptp(change) and not (no_rise and no_fall):
                tail = min(max(no_rise, np.mean(change <= 0)), max(no_fall, np.mean(change >= 0)))
                families[quantity == "slow_share"].append((record, change, min(1, 2 * tail)))
    for family in filter(None, families.values()):
        members, changes, tails = zip(*family, strict=True)
        adjusted = step_down(np.column_stack(changes), np.array(tails))
        for record, p_value in zip(members, adjusted.tolist(), strict=True):
            record |= {"p_adjusted": p_value, "shift": p_value < LEVEL}
    return records


def step_down(draws: np.ndarray, tails: np.ndarray) -> np.ndarray:
    """Adjust tail probabilities for their family, by Westfall and Young's step-down method.

    An effect's result is the posterior probability that it, or any effect less extreme, lies as
    far into its own tails as no change does. Two effects that mirror each other count as one.

    Args:
        draws: (draws, effects).
        tails: (effects,) twice the posterior probability beyond no change.
    """
    order = np.argsort(tails)
    rank = (draws[:, order].argsort(axis=0).argsort(axis=0) + 0.5) / len(draws)
    depth = 2 * np.minimum(rank, 1 - rank)
    deepest = np.minimum.accumulate(depth[:, ::-1], axis=1)[:, ::-1]
    adjusted = np.empty(len(tails))
    adjusted[order] = np.maximum.accumulate((deepest <= tails[order]).mean(axis=0))
    return adjusted
