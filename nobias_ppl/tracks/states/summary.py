"""The tables and the summary of a track fit."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.data import AXES, Tracks
from nobias_ppl.tracks.states import caveats
from nobias_ppl.tracks.states.draws import state_draws

_PER_STATE = ("D", "D_x", "D_y", "D_z", "occupancy", "dwell_time", "step_correlation")


def estimate(draws: np.ndarray) -> dict[str, float | None]:
    """The mean and the central 95% interval. An infinite figure is None."""
    lower, upper = np.quantile(draws, [0.025, 0.975], method="nearest")
    figures = {"mean": np.mean(draws), "lower": lower, "upper": upper}
    return {name: float(x) if np.isfinite(x) else None for name, x in figures.items()}


def _draws(idata: xr.DataTree) -> xr.Dataset:
    if "states" not in idata.children:
        raise InputError("This is not a fit of tracks from nb.fit_tracks or nb.sample.")
    return state_draws(idata)


def _states(idata: xr.DataTree) -> list[dict[str, Any]]:
    draws = _draws(idata)
    unresolved = caveats.unresolved(draws, idata["states"].attrs["frame_interval"])
    states = []
    for k in range(draws.sizes["state"]):
        state: dict[str, Any] = {
            name: estimate(draws[name].data[:, k]) for name in _PER_STATE if name in draws
        }
        # The mean of 1 / rate is ruled by its far tail, and is infinite if no exit was seen.
        with np.errstate(divide="ignore"):
            dwell = 1 / np.mean(1 / draws["dwell_time"].data[:, k])
        state["dwell_time"]["mean"] = float(dwell) if np.isfinite(dwell) else None
        state["D_is_upper_bound"] = bool(unresolved[k])
        if unresolved[k]:
            for name in (name for name in state if name in ("D", "D_x", "D_y", "D_z")):
                state[name]["lower"] = 0.0
        states.append(state)
    return states


def summarize(idata: xr.DataTree) -> pd.DataFrame:
    """One row for each state, slowest first: means, with the ends of 95% intervals."""
    rows = []
    for state in _states(idata):
        row: dict[str, Any] = {}
        for name, value in state.items():
            if isinstance(value, dict):
                mean, lower, upper = (np.inf if x is None else x for x in value.values())
                row |= {name: mean, f"{name}_lower": lower, f"{name}_upper": upper}
            else:
                row[name] = value
        rows.append(row)
    return pd.DataFrame(rows).rename_axis("state")


def step_table(idata: xr.DataTree) -> pd.DataFrame:
    """One row for each step: where it starts, its likeliest state, and each one's probability."""
    tracks, steps = Tracks.from_dataset(idata["tracks"]), idata["steps"]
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


def summary_dict(idata: xr.DataTree) -> dict[str, Any]:
    """What ``summary.json`` says of the fit. docs/results.md describes each field."""
    draws, attrs = _draws(idata), idata.attrs
    counts, times = np.unique(idata["sample_stats"]["n_states"], return_counts=True)
    shared = ("localization_error", "exposure", "outlier_share", "uncounted_share")
    summary = {
        "converged": bool(attrs["converged"]),
        "n_states": draws.sizes["state"],
        "n_states_posterior": {
            str(k): float(p) for k, p in zip(counts, times / times.sum(), strict=True)
        },
        "states": _states(idata),
        **_matrix(draws["transition_matrix"], "transition_matrix"),
        **_matrix(draws["rate"], "rates"),
        **{name: estimate(draws[name].data) if name in draws else None for name in shared},
        "counting_rule": caveats.COUNTING_RULE,
        "diagnostics": {
            "max_rhat": float(attrs["max_rhat"]) if np.isfinite(attrs["max_rhat"]) else None,
            "min_ess_bulk": float(attrs["min_ess_bulk"]),
            "sweeps": int(attrs["sweeps"]),
            "sampling_seconds": float(attrs["sampling_seconds"]),
        },
    }
    notes = []
    if "steps" in idata.children:
        notes = [
            *Tracks.from_dataset(idata["tracks"]).notes,
            *idata["steps"].attrs["notes"].splitlines(),
        ]
    return summary | {
        "warnings": caveats.warnings(idata, summary),
        "notes": notes + caveats.notes(summary, json.loads(attrs["settings"])),
    }
