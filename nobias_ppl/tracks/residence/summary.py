"""What ``summary.json`` and the tables say of a residence fit."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nobias_ppl.errors import InputError
from nobias_ppl.inference.diagnostics import diagnose
from nobias_ppl.tracks.residence.checks import MISFIT_BELOW
from nobias_ppl.tracks.residence.classes import (
    Classes,
    chains_of,
    condition_classes,
    estimate_of,
    reported_chains,
    unsettled_counts,
)
from nobias_ppl.tracks.residence.effects import EFFECT_COLUMNS, effect_records
from nobias_ppl.tracks.residence.stays import Stays

TABLES = ("classes.csv", "effects.csv", "cells.csv")
_SURE = 0.8
"""A count that is less probable than this is worth a warning."""


def residence_summary(idata: xr.DataTree) -> dict[str, Any]:
    """The findings of ``fit_residence``, or of ``sample`` on a model with ``observe_stays``.

    docs/residence.md describes each field.
    """
    if "stays" not in idata.children:
        raise InputError("This is not a fit of residence times by nb.fit_residence or nb.sample.")
    stays, posterior = Stays.from_dataset(idata["stays"]), idata["posterior"].to_dataset()
    conditions, attrs = condition_classes(posterior, stays), idata.attrs
    bleaching = np.concatenate(chains_of(posterior, "bleaching"))
    cells = stays.cells.assign(n_bound=stays.tracks.groupby("cell")["bound"].sum())
    checks = idata["checks"].to_dataset() if "checks" in idata.children else None
    summary = {
        "converged": bool(attrs["converged"]),
        "control": stays.control,
        "bleaching_per_frame": estimate_of(np.exp(np.log(bleaching).mean(axis=1)), True),
        "bleaching_by_light": [estimate_of(draws, True) for draws in bleaching.T],
        "bleaching_cv": estimate_of(posterior["bleaching_cv"].data),
        "conditions": {condition.name: _condition(condition) for condition in conditions},
        "effects": effect_records(conditions),
        "cells": cells.to_dict("records"),
        "fit_check": None
        if checks is None
        else checks["p_value"].to_dataframe().to_dict("records"),
        "diagnostics": {
            **{name: float(attrs[name]) for name in ("max_rhat", "min_ess_bulk")},
            "sweeps": int(attrs["sweeps"]),
            "sampling_seconds": float(attrs["sampling_seconds"]),
            "unsettled": []
            if attrs["converged"]
            else _unsettled(posterior, stays) or [attrs["slowest_quantity"]],
        },
    }
    warnings = [*stays.warnings, *_warnings(summary, posterior.sizes["slot"])]
    return summary | {"warnings": warnings, "notes": [*_notes(summary), *stays.notes]}


def residence_tables(summary: dict[str, Any]) -> dict[str, pd.DataFrame]:
    """The CSV files of a result, by name."""
    rows = [
        {"condition": name, "class": index, **fields}
        for name, condition in summary["conditions"].items()
        for index, fields in enumerate(condition["classes"])
    ]
    classes = pd.json_normalize(rows, sep="_").rename(columns=lambda x: x.removesuffix("_mean"))
    effects = pd.DataFrame(summary["effects"], columns=list(EFFECT_COLUMNS))
    tables = classes, effects.astype({"class": "Int64"}), pd.DataFrame(summary["cells"])
    return dict(zip(TABLES, tables, strict=True))


def _condition(found: Classes) -> dict[str, Any]:
    counts, times = np.unique(found.counts, return_counts=True)
    classes = []
    for index, hidden in enumerate(found.hidden.tolist()):
        time, events, bound = (
            x[found.chosen, index] for x in (found.time, found.events, found.bound)
        )
        # A longer time holds more of the bound molecules, and leaves fewer to the other classes.
        limits = {"upper": 1.0} if hidden else {}
        limits |= {"lower": 0.0} if np.delete(found.hidden, index).any() else {}
        classes.append(
            {
                "residence_time": _time(time, hidden),
                "share_of_events": estimate_of(events),
                "share_of_bound": estimate_of(bound) | limits,
                "is_lower_bound": hidden,
            }
        )
    return {
        "n_cells": found.n_cells,
        "n_classes": found.n_classes,
        "n_classes_posterior": dict(
            zip(map(str, counts), (times / times.sum()).tolist(), strict=True)
        ),
        "classes": classes,
        "mean_residence_time": _time(found.mean_time, found.hidden.any()),
    }


def _time(draws: np.ndarray, hidden: Any) -> dict[str, Any]:
    return estimate_of(draws, geometric=True) | ({"upper": np.inf} if hidden else {})


def _unsettled(posterior: xr.Dataset, stays: Stays) -> list[str]:
    chains = reported_chains(posterior, stays) | {"bleaching_cv": posterior["bleaching_cv"].data}
    moving = {name: draws for name, draws in chains.items() if np.ptp(draws)}
    slow = [name for name, draws in moving.items() if not diagnose({name: draws}).converged]
    return [*unsettled_counts(posterior, stays), *slow]


def _warnings(summary: dict[str, Any], slots: int) -> list[str]:
    warnings, checks = [], summary["fit_check"] or []
    for check in checks:
        if check["p_value"] < MISFIT_BELOW:
            warnings.append(
                f"The model does not reproduce the lengths of the {check['condition']} tracks at "
                f"{check['frame_interval']:g} s, so the times may be biased. See their curve in "
                "the report. Causes include a control that also binds briefly, tracks that the "
                "tracker breaks, and a light that changes during the movie."
            )
    for name, condition in summary["conditions"].items():
        count, chances = condition["n_classes"], condition["n_classes_posterior"]
        if chances[str(count)] < _SURE:
            warnings.append(
                f"The number of classes of {name} is in doubt: {count} has a probability of "
                f"{chances[str(count)]:.2f}. The classes are given at that number. The mean "
                "residence time allows for the doubt."
            )
        if count == slots > 1:
            warnings.append(f"{name} uses all {slots} classes. Raise --max-classes.")
    return warnings


def _notes(summary: dict[str, Any]) -> list[str]:
    notes, (reference, *others) = [], summary["conditions"].items()
    for name, condition in (reference, *others):
        if any(found["is_lower_bound"] for found in condition["classes"]):
            notes.append(
                f"Bleaching or the movie's end hides how long the longest stay of {name} lasts, "
                "so its time is a lower bound. A longer frame interval would measure it."
            )
        if condition["n_cells"] == 1:
            notes.append(f"{name} has one cell, so it is described, but not tested.")
        if condition["n_classes"] != reference[1]["n_classes"]:
            notes.append(
                f"{name} and {reference[0]} differ in their number of classes, so only their "
                "mean residence times are compared."
            )
    if n_free := round(sum(cell["n_free"] for cell in summary["cells"])):
        notes.append(f"{n_free:,} tracks have the steps of free molecules, and are not stays.")
    return notes
