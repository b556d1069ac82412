"""The tables and the summary of a track fit."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.data import AXES, Tracks
from nobias_ppl.tracks.motion import SHAPES
from nobias_ppl.tracks.states import caveats, quantities
from nobias_ppl.tracks.states.draws import find_states, state_draws
from nobias_ppl.tracks.states.fit_verdict import fit_verdict

_PER_STATE = (
    *("D", "D_x", "D_y", "D_z", "occupancy", "dwell_time", "step_correlation"),
    *("occupancy_corrected", "K", *SHAPES, "spread", "apparent_D"),
    *("state_localization_error", "exponent_spread", "apparent_lag", "slow_part"),
)
_SHARED = (
    *("localization_error", "exposure", "outlier_share", "stray_share", "error_spread"),
    *("bleaching_rate", "focal_depth", "search_radius"),
)
_BOUNDS = {"mean": "", "lower": "_lower", "upper": "_upper"}
_PRICE_FACTORS = (0.1, 0.3, 1, 3, 10)


def estimate(draws: np.ndarray) -> dict[str, float | None]:
    """The mean and the central 95% interval. An infinite figure is None."""
    lower, upper = np.quantile(draws, [0.025, 0.975], method="nearest")
    figures = {"mean": np.mean(draws), "lower": lower, "upper": upper}
    return {name: float(x) if np.isfinite(x) else None for name, x in figures.items()}


def _where_defined(draws: np.ndarray) -> dict[str, float | None] | None:
    """The estimate of a quantity that is NaN where it has no meaning, unless that is in most."""
    defined = draws[~np.isnan(draws)]
    return estimate(defined) if 2 * len(defined) > len(draws) else None


def _slow_below(idata: xr.DataTree) -> float:
    return json.loads(idata.attrs.get("settings", "{}")).get("slow_below", quantities.SLOW_BELOW)


def _states(draws: xr.Dataset, slow_below: float) -> list[dict[str, Any]]:
    parts = quantities.slow_parts(draws, slow_below), quantities.apparent_D(draws)
    dims = ("sample", "state")
    draws = draws.assign(slow_part=(dims, parts[0]), apparent_D=(dims, parts[1]))
    unresolved = quantities.D_is_upper_bound(draws, draws.attrs["frame_interval"])
    states = []
    for k in range(draws.sizes["state"]):
        state: dict[str, Any] = {
            name: _where_defined(draws[name].data[:, k]) for name in _PER_STATE if name in draws
        }
        # The mean of 1 / rate is ruled by its far tail, and is infinite if no exit was seen.
        with np.errstate(divide="ignore"):
            dwell = 1 / np.mean(1 / draws["dwell_time"].data[:, k])
        state["dwell_time"]["mean"] = float(dwell) if np.isfinite(dwell) else None
        state["D_is_upper_bound"] = bool(unresolved[k])
        if unresolved[k]:
            for name in state.keys() & {"D", "D_x", "D_y", "D_z", "apparent_D"}:
                state[name]["lower"] = 0.0
        if "n_switches" in draws:
            state["dwell_time_is_lower_bound"] = bool(
                quantities.dwell_time_is_lower_bound(draws)[k]
            )
            state["n_switches"] = round(float(draws["n_switches"].data[:, k].mean()))
            if state["dwell_time_is_lower_bound"]:
                state["dwell_time"]["upper"] = None
        if "motion" in draws.coords:
            chances = draws["motion_probability"].isel(state=k).to_series().to_dict()
            state |= {"motion": str(draws["motion"].data[k]), "motion_probabilities": chances}
        states.append(state)
    return states


def summarize(idata: xr.DataTree, likelihood: str | None = None) -> pd.DataFrame:
    """One row for each state, slowest first: means, with the ends of 95% intervals.

    Args:
        likelihood: in a model with several, the name of the one to describe. By default they are
            pooled, each by the time that it observes.
    """
    rows = []
    for state in _states(state_draws(idata, likelihood), _slow_below(idata)):
        row: dict[str, Any] = {}
        for name, value in state.items():
            if name not in _PER_STATE:
                parts = value if isinstance(value, dict) else None
                row |= {f"{name}_{k}": x for k, x in parts.items()} if parts else {name: value}
                continue
            for bound, suffix in _BOUNDS.items():
                figure = np.nan if value is None else value[bound]
                row[name + suffix] = np.inf if figure is None else figure
        rows.append(row)
    return pd.DataFrame(rows).rename_axis("state")


def step_table(idata: xr.DataTree, likelihood: str | None = None) -> pd.DataFrame:
    """One row for each step: where it starts, its likeliest state, and each one's probability.

    Args:
        likelihood: in a model with several, the name of the one whose steps are wanted.
    """
    suffix = "" if "steps" in idata.children else f"_{likelihood}"
    if f"steps{suffix}" not in idata.children:
        names = [
            name.removeprefix("steps_") for name in idata.children if name.startswith("steps_")
        ]
        raise InputError(
            f"Give one of the likelihoods {names}." if names else "Only nb.sample labels the steps."
        )
    tracks, steps = Tracks.from_dataset(idata[f"tracks{suffix}"]), idata[f"steps{suffix}"]
    point, probability = steps["point"].to_numpy(), steps["probability"].to_numpy()
    track = tracks.track_of_point[point]
    columns = {
        "file": tracks.files[track],
        "track": tracks.names[track],
        "frame": tracks.frames[point],
    }
    columns |= dict(zip(AXES, tracks.positions[point].T, strict=False))
    columns["state"] = probability.argmax(axis=1)
    columns |= {f"p_{k}": values for k, values in enumerate(probability.T)}
    if "wrong_link" in steps:
        columns["wrong_link"] = steps["wrong_link"].to_numpy()
    return pd.DataFrame(columns)


def _matrix(draws: xr.DataArray, name: str) -> dict[str, Any]:
    lower, upper = np.quantile(draws.data, [0.025, 0.975], axis=0).tolist()
    return {name: draws.data.mean(axis=0).tolist(), f"{name}_lower": lower, f"{name}_upper": upper}


def _count_by_price(records: xr.Dataset) -> list[dict[str, Any]] | None:
    """The count that the warm-up's approximate evidence favours, at other prices of a state."""
    if "price" not in records or not (price := float(records["price"][0, 0])):
        return None
    evidence = records["log_evidence"].data[0, 0]
    counts, rows = 1 + np.flatnonzero(np.isfinite(evidence)), []
    for factor in _PRICE_FACTORS:
        best = int(counts[np.argmax(evidence[counts - 1] - (factor - 1) * price * counts)])
        rows.append({"price": factor * price, "n_states": best, "or_more": best == counts.max()})
    return rows


def summary_dict(idata: xr.DataTree) -> dict[str, Any]:
    """What ``summary.json`` says of the fit. docs/results.md describes each field."""
    idata = find_states(idata)
    draws, attrs = state_draws(idata), idata.attrs
    settings = json.loads(attrs.get("settings", "{}"))
    counts, times = np.unique(idata["sample_stats"]["n_states"], return_counts=True)
    headline = quantities.slow_and_mobile(draws, quantities.shares_of(draws), _slow_below(idata))
    sometimes = (name for name in ("localization_error_z", "uncounted_share") if name in draws)
    max_rhat = attrs.get("max_rhat", np.nan)
    summary = {
        "converged": bool(attrs.get("converged")),
        "n_states": draws.sizes["state"],
        "n_states_posterior": {
            str(k): float(p) for k, p in zip(counts, times / times.sum(), strict=True)
        },
        "count_by_price": _count_by_price(idata["components"].to_dataset()),
        "states": _states(draws, _slow_below(idata)),
        **{name: _where_defined(values) for name, values in headline.items()},
        **_matrix(draws["transition_matrix"], "transition_matrix"),
        **_matrix(draws["rate"], "rates"),
        **{
            name: _where_defined(draws[name].data) if name in draws else None
            for name in (*_SHARED, *sometimes)
        },
        "fit_check": fit_verdict(idata["checks"].to_dataset())
        if "checks" in idata.children
        else None,
        "diagnostics": {
            "max_rhat": float(max_rhat) if np.isfinite(max_rhat) else None,
            "min_ess_bulk": float(attrs.get("min_ess_bulk", 0)),
            "unsettled": json.loads(attrs.get("unsettled", "[]")),
            "sweeps": int(attrs.get("sweeps", 0)),
            "sampling_seconds": float(attrs.get("sampling_seconds", 0)),
        },
    }
    if "uncounted_share" in draws:
        summary["counting_rule"] = caveats.COUNTING_RULE
    notes, warnings = [], []
    if "steps" in idata.children:
        tracks = Tracks.from_dataset(idata["tracks"])
        notes = [*tracks.notes, *idata["steps"].attrs["notes"].splitlines()]
        warnings = list(tracks.warnings)
    return summary | {
        "warnings": warnings + caveats.warnings(idata, summary),
        "notes": notes + caveats.notes(summary, settings),
    }
