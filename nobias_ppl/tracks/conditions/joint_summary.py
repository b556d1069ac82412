"""What a batch's ``summary.json`` says under ``joint``."""

from typing import Any

import numpy as np
import xarray as xr

from nobias_ppl.tracks.conditions.cell_estimates import QUANTITIES
from nobias_ppl.tracks.conditions.effects import (
    Value,
    Values,
    compared,
    condition_values,
    effect_records,
    interval,
    overall_values,
)
from nobias_ppl.tracks.conditions.joint_design import Design
from nobias_ppl.tracks.conditions.shared_states import Settled
from nobias_ppl.tracks.motion import SHAPES

_SHAPES = ("K", *SHAPES)


def joint_summary(
    posterior: xr.Dataset, cells: xr.Dataset, settled: Settled | None
) -> dict[str, Any]:
    """The shared states, each condition's typical cell, and the effects."""
    values, design = condition_values(posterior, cells), Design.of(cells)
    conditions = [
        {"condition": name, "n_cells": int((design.condition == index).sum())}
        | {quantity: _of_cell(values[name][quantity, None], quantity) for quantity in QUANTITIES}
        | {"states": _states(values[name], cells.isel(cell=design.condition == index))}
        for index, name in enumerate(design.conditions)
    ]
    states = _states(overall_values(posterior, cells), cells)
    found = settled["states"] if settled else []
    return {
        "n_states": len(states) or None,
        "n_states_posterior": settled["n_states_posterior"] if settled else None,
        "states": [state | search for state, search in zip(states, found, strict=True)],
        "conditions": conditions,
        "effects": effect_records(values, compared(cells)),
        "variation": [name.removesuffix("_sd") for name in design.sds],
    }


def _of_cell(value: Value, quantity: str) -> dict[str, float] | None:
    return _positive(value, quantity != "slow_share") if value.n_cells else None


def _positive(value: Value, logarithmic: bool = True) -> dict[str, float]:
    """An estimate, which reaches down to 0 if it is only a bound. What no cell measures is one."""
    is_bound = value.is_bound or not value.n_cells
    return interval(value.draws, logarithmic) | ({"lower": 0.0} if is_bound else {})


def _states(values: Values, cells: xr.Dataset) -> list[dict[str, Any]]:
    return [_state(values, k, cells.isel(state=k)) for k in range(cells.sizes["state"])]


def _state(values: Values, k: int, cells: xr.Dataset) -> dict[str, Any]:
    """As in a fit."""
    D, rate = values["D", k], values.get(("leaving_rate", k))
    state: dict[str, Any] = {
        "motion": str(cells["motion"].item()),
        "slow": bool(cells["slow_part"].median() > 0.5),
        "n_cells_measured": D.n_cells,
        "D": _positive(values.get(("inner_D", k), D)),
        "D_is_upper_bound": D.is_bound or not D.n_cells,
        "apparent_D": _positive(D),
        "apparent_lag": _range(np.atleast_1d(cells["apparent_lag"])),
        **{q: interval(values[q, k].draws, True) if (q, k) in values else None for q in _SHAPES},
        **{name: _range(cells[name].data) for name in ("spread", "slow_part")},
        "occupancy": interval(values["occupancy", k].draws),
        "dwell_time": dict.fromkeys(("mean", "lower", "upper")),
    }
    if rate is not None:
        state["dwell_time"] = interval(-rate.draws, True)
    state["dwell_time_is_lower_bound"] = rate is None or rate.is_bound or not rate.n_cells
    if state["dwell_time_is_lower_bound"]:
        state["dwell_time"]["upper"] = None
    return state | {"n_switches": round(float(cells["n_switches"].sum()))}


def _range(values: np.ndarray) -> dict[str, float]:
    return {"mean": values.mean(), "lower": values.min(), "upper": values.max()}
