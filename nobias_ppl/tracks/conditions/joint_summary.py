"""What a batch's ``summary.json`` says under ``joint``."""

from typing import Any

import numpy as np
import xarray as xr

from nobias_ppl.tracks.conditions.effects import (
    Values,
    condition_values,
    effect_records,
    interval,
    overall_values,
)
from nobias_ppl.tracks.conditions.joint_design import Design

_SHAPES = ("K", "exponent", "radius", "speed")


def joint_summary(posterior: xr.Dataset, cells: xr.Dataset) -> dict[str, Any]:
    """The shared states, each condition's typical cell, and the effects."""
    values, design = condition_values(posterior, cells), Design.of(cells)
    conditions = [
        {"condition": name, "n_cells": int((design.condition == index).sum())}
        | _typical_cell(values[name], cells.isel(cell=design.condition == index))
        for index, name in enumerate(design.conditions)
    ]
    return {
        "n_states": cells.sizes["state"],
        "states": _typical_cell(overall_values(posterior, cells), cells)["states"],
        "conditions": conditions,
        "effects": effect_records(values),
        "variation": [name.removesuffix("_sd") for name in design.sds],
    }


def _typical_cell(values: Values, cells: xr.Dataset) -> dict[str, Any]:
    mobile = np.flatnonzero(~cells["slow"].data).tolist()
    shares = np.array([values["occupancy", k].draws for k in mobile])
    log_D = np.array([values.get(("apparent_D", k), values["D", k]).draws for k in mobile])
    return {
        "slow_share": interval(values["slow_share", None].draws),
        "mobile_D": interval(np.average(log_D, 0, shares), True) if len(mobile) else None,
        "states": [_state(values, k, cells.isel(state=k)) for k in range(cells.sizes["state"])],
    }


def _state(values: Values, k: int, cells: xr.Dataset) -> dict[str, Any]:
    """As in a fit. What no cell measures is a bound."""
    D, rate = values["D", k], values.get(("leaving_rate", k))
    state: dict[str, Any] = {"motion": str(cells["motion"].item()), "slow": bool(cells["slow"])}
    state |= {"D": interval(D.draws, True), "D_is_upper_bound": D.is_bound or not D.n_cells}
    if state["D_is_upper_bound"]:
        state["D"]["lower"] = 0.0
    state |= {q: interval(values[q, k].draws, True) if (q, k) in values else None for q in _SHAPES}
    state["apparent_D"] = interval(values.get(("apparent_D", k), D).draws, True)
    state["spread"] = dict(zip(("mean", "lower", "upper"), _range(cells["spread"]), strict=True))
    state["occupancy"] = interval(values["occupancy", k].draws)
    state["dwell_time"] = dict.fromkeys(("mean", "lower", "upper"))
    if rate is not None:
        state["dwell_time"] = interval(-rate.draws, True)
    state["dwell_time_is_lower_bound"] = rate is None or rate.is_bound or not rate.n_cells
    if state["dwell_time_is_lower_bound"]:
        state["dwell_time"]["upper"] = None
    return state | {"n_switches": round(float(cells["n_switches"].sum()))}


def _range(values: xr.DataArray) -> tuple[float, float, float]:
    return float(values.mean()), float(values.min()), float(values.max())
