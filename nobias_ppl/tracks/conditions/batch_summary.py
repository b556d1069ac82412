"""What a batch writes about its finished cells: the summary, their draws and the tables.

It reads the cells back from their folders, one at a time, so resuming changes no number.
"""

import gc
import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nobias_ppl import FORMAT_VERSION, __version__
from nobias_ppl.files.result_folder import load_result, load_summary
from nobias_ppl.tracks.conditions import batch_caveats
from nobias_ppl.tracks.conditions.cell_estimates import (
    QUANTITIES,
    at_lags,
    cell_quantities,
    common_lags,
    normal_likelihood,
    stack_cells,
)
from nobias_ppl.tracks.conditions.effects import EFFECT_COLUMNS
from nobias_ppl.tracks.conditions.joint_sampler import sample_joint
from nobias_ppl.tracks.conditions.joint_summary import joint_summary
from nobias_ppl.tracks.conditions.sample_sheet import SheetRow, sheet_warnings
from nobias_ppl.tracks.conditions.shared_states import Settled
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.residence.notice import endings, residence_notice
from nobias_ppl.tracks.states import distributions
from nobias_ppl.tracks.states.draws import state_draws
from nobias_ppl.tracks.states.quantities import shares_of, slow_parts
from nobias_ppl.tracks.states.summary import estimate

TABLES = ("cells.csv", "conditions.csv", "effects.csv")
STORED_DRAWS = 1000
_STORED_JOINT_DRAWS = 4000


@dataclass(frozen=True)
class _FittedCell:
    """The little that a batch keeps of a cell's fit.

    Attributes:
        record: its entry under ``cells`` in the summary.
        likelihood: its part of the joint model's data.
        draws: ``STORED_DRAWS`` of each quantity, which are NaN if it is undefined.
        pictured: its spectrum, jump lengths and spots, for the figures.
        endings: how many of its tracks end, and in what time.
    """

    record: dict[str, Any]
    diagnostics: dict[str, Any]
    likelihood: dict[str, np.ndarray]
    draws: dict[str, np.ndarray]
    pictured: dict[str, np.ndarray]
    endings: tuple[float, float]


def summarize_batch(
    out: Path,
    rows: Sequence[SheetRow],
    settled: Settled | None,
    failed: list[dict[str, Any]],
    settings: dict[str, Any],
    seed: int,
) -> tuple[dict[str, Any], xr.DataTree, dict[str, pd.DataFrame]]:
    """``rows`` are the cells that were fitted. Without ``settled``, each has states of its own."""
    lags = _lags(out, rows) if settled else np.empty(0)
    cells = {}
    for row in rows:
        cells[row.name] = _load_cell(out, row, settled, lags, settings["slow_below"])
        gc.collect(1)  # The result that was loaded is a cycle, and would wait with all the others.
    records = [cell.record for cell in cells.values()]
    # Other columns of the sheet, such as a dose, are kept for a model of one's own.
    extra = {name: [row.extra[name] for row in rows] for name in rows[0].extra}
    columns = {"sheet_" + re.sub(r"\W+", "_", k).strip("_"): x for k, x in extra.items()}
    columns |= {name: [x[name] or "" for x in records] for name in ("condition", "replicate")}
    columns["frame_interval"] = [record["frame_interval"] for record in records]
    likelihoods = {name: cell.likelihood for name, cell in cells.items()}
    states = settled["priors"][rows[0].name] if settled else []
    estimates = stack_cells(likelihoods, states, lags, columns)
    posterior = sample_joint(estimates, random_seed=seed)
    joint = joint_summary(posterior, estimates, settled)
    runs = pd.DataFrame([cell.diagnostics for cell in cells.values()])
    summary: dict[str, Any] = {
        "joint": joint,
        "conditions": [{k: x for k, x in c.items() if k != "states"} for c in joint["conditions"]],
        "cells": records,
        "failed": failed,
        "search": settled,
        "other_columns": extra,
        "converged": all(record["converged"] for record in records),
        "diagnostics": {
            "max_rhat": runs["max_rhat"].astype(float).max(skipna=False),
            "min_ess_bulk": runs["min_ess_bulk"].min(),
            "unsettled": list(dict.fromkeys(name for x in runs["unsettled"] for name in x)),
            "sweeps": int(runs["sweeps"].sum()),
            "sampling_seconds": runs["sampling_seconds"].sum(),
        },
    }
    summary["warnings"] = [*sheet_warnings(rows), *batch_caveats.warnings(summary, settings)]
    summary["warnings"] += residence_notice(
        [cell.endings for cell in cells.values()],
        columns["condition"],
        [record["slow_share"]["mean"] for record in records],
    )
    summary["notes"] = batch_caveats.notes(summary, settings)

    groups = {
        "posterior": _stored_draws(cells),
        "distributions": _distributions(cells),
        "joint": posterior.isel(draw=slice(_STORED_JOINT_DRAWS)),
        "cell_estimates": estimates,
    }
    idata = xr.DataTree.from_dict(groups)
    checksums = " ".join(record["input_checksum"] for record in records)
    idata.attrs = {
        "kind": "batch",
        "format_version": FORMAT_VERSION,
        "package_version": __version__,
        "seed": seed,
        "settings": json.dumps(settings, default=str),
        "input_checksum": hashlib.sha256(checksums.encode()).hexdigest(),
    }
    effects = pd.DataFrame(joint["effects"], None, list(EFFECT_COLUMNS), object)
    tables = _table(records + failed), _table(summary["conditions"]), effects
    return summary, idata, dict(zip(TABLES, tables, strict=True))


def row_labels(row: SheetRow) -> dict[str, Any]:
    return {"file": row.file, "condition": row.condition, "replicate": row.replicate}


def _lags(out: Path, rows: Sequence[SheetRow]) -> np.ndarray:
    lags, intervals = [], []
    for summary in (load_summary(out / "cells" / row.name) for row in rows):
        lags.append([state["apparent_lag"]["mean"] for state in summary["states"]])
        intervals.append(summary["settings"]["frame_interval"])
    return common_lags(lags, intervals)


def _load_cell(
    out: Path, row: SheetRow, settled: Settled | None, lags: np.ndarray, slow_below: float
) -> _FittedCell:
    idata, summary = load_result(out / "cells" / row.name)
    tracks, draws = Tracks.from_dataset(idata.children["tracks"]), state_draws(idata)
    states, unlike = [], None
    if settled:
        draws, states = at_lags(draws, lags), settled["priors"][row.name]
        unlike = settled["unlike"].get(row.name) or batch_caveats.strayed_state(draws, states)
    values, depth = cell_quantities(draws, slow_below), summary["request"]["focal_depth"]
    record = row_labels(row) | {"n_steps": len(tracks.steps), "n_states": summary["n_states"]}
    record |= {name: estimate(values[name]) if name in values else None for name in QUANTITIES}
    record |= {
        "frame_interval": tracks.frame_interval,
        "focal_depth": None if depth == "none" else depth,
        "folder": f"cells/{row.name}",
        "has_report": "report.html" in summary["output_files"],
        "converged": summary["converged"],
        "input_checksum": summary["input_checksum"],
        "misfit": unlike,
        "failed_checks": [
            check["description"]
            for check in (summary.get("fit_check") or {}).get("checks", ())
            if not check["passed"]
        ],
        "warnings": summary["warnings"],
    }
    slow = idata["steps"]["probability"].to_numpy() @ slow_parts(draws, slow_below).mean(axis=0)
    pictured = {
        "spectrum": distributions.spectrum(draws, shares_of(draws)).sum(axis=0),
        "jumps": distributions.jump_shares(tracks),
        "spots": distributions.sampled_spots(tracks, idata["steps"]["point"].to_numpy(), slow),
    }
    every = {name: values.get(name, np.array([np.nan])) for name in QUANTITIES}
    return _FittedCell(
        record,
        {"unsettled": []} | summary["diagnostics"],
        normal_likelihood(draws, states, len(tracks.steps), slow_below),
        {k: x[np.arange(STORED_DRAWS) * len(x) // STORED_DRAWS] for k, x in every.items()},
        pictured,
        endings(tracks),
    )


def _stored_draws(cells: dict[str, _FittedCell]) -> xr.Dataset:
    """Evenly spaced draws of each cell's quantities, as one chain."""
    variables = {
        name: (
            ("chain", "draw", "cell"),
            [np.column_stack([x.draws[name] for x in cells.values()])],
        )
        for name in QUANTITIES
    }
    coords = {"chain": [0], "draw": np.arange(STORED_DRAWS), "cell": list(cells)}
    return xr.Dataset(variables, coords)


def _distributions(cells: dict[str, _FittedCell]) -> xr.Dataset:
    dims = {"spectrum": ("D",), "jumps": ("length",), "spots": ("spot", "column")}
    return xr.Dataset(
        {
            k: (("cell", *v), np.stack([cell.pictured[k] for cell in cells.values()]))
            for k, v in dims.items()
        },
        {
            "cell": list(cells),
            "D": distributions.middles(distributions.D_EDGES),
            "length": distributions.middles(distributions.JUMP_EDGES),
            "column": ["x", "y", "p_slow"],
        },
    )


def _table(records: list[dict[str, Any]]) -> pd.DataFrame:
    """An estimate becomes the columns NAME, NAME_lower and NAME_upper."""
    rows = []
    for record in records:
        row: dict[str, Any] = {}
        for name, value in record.items():
            if name in QUANTITIES:
                ends = {"mean": name, "lower": f"{name}_lower", "upper": f"{name}_upper"}
                row |= {column: value and value[end] for end, column in ends.items()}
            else:
                row[name] = "; ".join(value) if isinstance(value, list) else value
        rows.append(row)
    return pd.DataFrame(rows, dtype=object)
