"""Compare conditions, with cells as the replicates.

These t-tests do not need the cells to share their states. Each cell is reduced to a few sums
over its own states, which stay the same when a state is split in two.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

from nobias_ppl.tracks.states.quantities import SLOW_BELOW, apparent_D, slow_and_mobile

LEVEL = 0.05


@dataclass(frozen=True)
class Quantity:
    """A ``ratio`` quantity is compared on the log scale, so its effect is a factor."""

    label: str
    ratio: bool = False
    most: float = np.inf


QUANTITIES = {
    "slow_share": Quantity("bound fraction", most=1.0),
    "mean_D": Quantity("mean D (µm²/s)", ratio=True),
    "mobile_D": Quantity("free D (µm²/s)", ratio=True),
    "release_rate": Quantity("release rate (1/s)"),
}


@dataclass(frozen=True)
class Cell:
    """``draws`` maps each quantity to its posterior draws, and lacks those that are undefined."""

    condition: str
    draws: Mapping[str, np.ndarray]
    replicate: str | None = None


def cell_quantities(
    draws: xr.Dataset, shares: np.ndarray, frame_interval: float, slow_below: float = SLOW_BELOW
) -> dict[str, np.ndarray]:
    """Draws of one cell's quantities, from its ``state_draws`` and (sample, state) ``shares``.

    A quantity is left out if it is undefined in most draws, like the mobile D of a fixed cell.
    """
    moves = draws["transition_matrix"].transpose("sample", "state", "to_state").to_numpy()
    is_mobile = slow_below <= apparent_D(draws)
    slow, values = shares * ~is_mobile, slow_and_mobile(draws, shares, slow_below)
    released = np.einsum("sj,sjk,sk->s", slow, moves, is_mobile)
    with np.errstate(invalid="ignore"):
        values["release_rate"] = released / slow.sum(axis=1) / frame_interval
    defined = {name: value[np.isfinite(value)] for name, value in values.items()}
    return {name: value for name, value in defined.items() if 2 * len(value) > len(shares)}


@dataclass(frozen=True)
class _Mean:
    """The mean of some cells, and its squared standard error, which is NaN for a single one."""

    value: float
    variance: float
    count: int

    @classmethod
    def of(cls, groups: Sequence[Sequence[np.ndarray]]) -> "_Mean":
        """Each group, of one or more cells' draws, counts once."""
        means = np.array([np.mean([cell.mean() for cell in group]) for group in groups])
        if len(groups) < 2:
            return cls(means[0], np.nan, 1)
        within = np.mean([sum(cell.var() for cell in group) / len(group) ** 2 for group in groups])
        # A few cells may agree by luck, but they cannot truly agree better than each is known.
        return cls(means.mean(), max(means.var(ddof=1), within) / len(groups), len(groups))


def _groups(
    cells: Sequence[Cell], condition: str, name: str, by_replicate: bool = False
) -> list[list[np.ndarray]]:
    groups: dict[int | str, list[np.ndarray]] = {}
    for index, cell in enumerate(cells):
        if cell.condition == condition and name in cell.draws:
            key = cell.replicate if by_replicate and cell.replicate else index
            values = cell.draws[name]
            groups.setdefault(key, []).append(np.log(values) if QUANTITIES[name].ratio else values)
    return list(groups.values())


def _estimate(name: str, mean: float, variance: float, freedom: float) -> dict[str, float]:
    reach = stats.t.ppf(1 - LEVEL / 2, freedom) * np.sqrt(variance)
    bounds = np.array([mean, mean - reach, mean + reach])
    bounds = np.exp(bounds) if QUANTITIES[name].ratio else bounds
    return dict(zip(("mean", "lower", "upper"), bounds, strict=True))


def _welch(name: str, first: _Mean, second: _Mean) -> tuple[dict[str, float], float]:
    """The effect of ``second`` against ``first``, and its two-sided p-value."""
    shift, variance = second.value - first.value, first.variance + second.variance
    if np.isnan(variance):
        return _estimate(name, shift, np.nan, 1), np.nan
    if variance < 1e-24:  # as when no cell of either condition has a slow state
        return _estimate(name, shift, 0, 1), float(abs(shift) < 1e-9)
    freedom = variance**2 / sum(mean.variance**2 / (mean.count - 1) for mean in (first, second))
    p_value = 2 * stats.t.sf(abs(shift) / np.sqrt(variance), freedom)
    return _estimate(name, shift, variance, freedom), p_value


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's adjustment, which bounds the chance of any false finding. NaNs are not tests."""
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)


def describe_conditions(cells: Sequence[Cell]) -> list[dict[str, Any]]:
    """For each condition, the mean over cells of each quantity, with its 95% interval."""
    records = []
    for condition in dict.fromkeys(cell.condition for cell in cells):
        n_cells = sum(cell.condition == condition for cell in cells)
        record: dict[str, Any] = {"condition": condition, "n_cells": n_cells}
        for name, quantity in QUANTITIES.items():
            record[name] = None
            if groups := _groups(cells, condition, name):
                mean = _Mean.of(groups)
                bounds = _estimate(name, mean.value, mean.variance, mean.count - 1)
                record[name] = {key: np.clip(x, 0, quantity.most) for key, x in bounds.items()}
        records.append(record)
    return records


def compare_conditions(cells: Sequence[Cell]) -> list[dict[str, Any]]:
    """One record for each quantity and pair of conditions, by Welch's test on the cells' means.

    ``shift`` is the verdict, after Holm's adjustment over all the records. Where the cells are
    grouped in replicates, ``p_between_replicates`` repeats the test on the replicates' means.
    """
    records: list[dict[str, Any]] = []
    for pair in combinations(dict.fromkeys(cell.condition for cell in cells), 2):
        for name, quantity in QUANTITIES.items():
            singly = [_groups(cells, condition, name) for condition in pair]
            if not all(singly):
                continue
            effect, p_value = _welch(name, *map(_Mean.of, singly))
            pooled = [_groups(cells, condition, name, by_replicate=True) for condition in pair]
            grouped = sum(map(len, pooled)) < sum(map(len, singly))
            p_pooled = _welch(name, *map(_Mean.of, pooled))[1] if grouped else np.nan
            records.append(
                {
                    "quantity": name,
                    "reference": pair[0],
                    "condition": pair[1],
                    "scale": "ratio" if quantity.ratio else "difference",
                    "effect": effect,
                    "p_value": p_value,
                    "p_between_replicates": p_pooled,
                }
            )
    adjusted = holm(np.array([record["p_value"] for record in records]))
    return [
        record | {"p_adjusted": p_value, "shift": bool(p_value < LEVEL)}
        for record, p_value in zip(records, adjusted, strict=True)
    ]
