"""What a batch writes about its finished cells: the summary, their draws and the tables."""

import hashlib
import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nobias_ppl import FORMAT_VERSION, __version__
from nobias_ppl.files.result_folder import load_result
from nobias_ppl.tracks.conditions.comparison import (
    LEVEL,
    QUANTITIES,
    Cell,
    cell_quantities,
    compare_conditions,
    describe_conditions,
)
from nobias_ppl.tracks.conditions.sample_sheet import SheetRow
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.states.draws import state_draws
from nobias_ppl.tracks.states.focal import corrected_occupancy
from nobias_ppl.tracks.states.summary import estimate

TABLES = ("cells.csv", "conditions.csv", "comparison.csv")
STORED_DRAWS = 1000


def summarize_batch(
    folders: dict[SheetRow, Path], failed: dict[SheetRow, str], request: dict[str, Any], seed: int
) -> tuple[dict[str, Any], xr.DataTree, dict[str, pd.DataFrame]]:
    """Read each cell back from its folder, so that a resumed batch gives the same numbers."""
    loaded = [_load_cell(row, folder, request) for row, folder in folders.items()]
    cells, records = [cell for cell, _ in loaded], [record for _, record in loaded]
    runs = pd.DataFrame([record.pop("diagnostics") for record in records], dtype=float)
    summary: dict[str, Any] = {
        "conditions": describe_conditions(cells),
        "comparisons": compare_conditions(cells),
        "cells": records,
        "failed": [_names(row) | {"error": error} for row, error in failed.items()],
        "converged": all(record["converged"] for record in records),
        "diagnostics": {
            "max_rhat": runs["max_rhat"].max(skipna=False),
            "min_ess_bulk": runs["min_ess_bulk"].min(),
            "sweeps": int(runs["sweeps"].sum()),
            "sampling_seconds": runs["sampling_seconds"].sum(),
        },
    }
    summary |= {"warnings": _warnings(summary), "notes": _notes(request)}

    idata = xr.DataTree.from_dict({"posterior": _stored_draws(cells, [r.name for r in folders])})
    checksums = " ".join(record["input_checksum"] for record in records)
    idata.attrs = {
        "kind": "batch",
        "format_version": FORMAT_VERSION,
        "package_version": __version__,
        "seed": seed,
        "settings": json.dumps({k: v for k, v in request.items() if k != "command"}),
        "input_checksum": hashlib.sha256(checksums.encode()).hexdigest(),
    }
    parts = (records + summary["failed"], summary["conditions"], summary["comparisons"])
    return summary, idata, {name: _table(part) for name, part in zip(TABLES, parts, strict=True)}


def _names(row: SheetRow) -> dict[str, Any]:
    return {"file": row.file, "condition": row.condition, "replicate": row.replicate}


def _load_cell(row: SheetRow, folder: Path, request: dict[str, Any]) -> tuple[Cell, dict[str, Any]]:
    idata, summary = load_result(folder)
    tracks, draws = Tracks.from_dataset(idata.children["tracks"]), state_draws(idata)
    if request["focal_depth"] is None:
        shares = draws["occupancy"].transpose("sample", "state").to_numpy()
    else:
        shares = corrected_occupancy(idata, draws, request["focal_depth"])
    values = cell_quantities(draws, shares, tracks.frame_interval, request["slow_below"])
    record = _names(row) | {"n_steps": len(tracks.steps), "n_states": summary["n_states"]}
    record |= {name: estimate(values[name]) if name in values else None for name in QUANTITIES}
    record |= {"frame_interval": tracks.frame_interval, "folder": f"cells/{row.name}"}
    record |= {name: summary[name] for name in ("converged", "diagnostics", "input_checksum")}
    return Cell(row.condition, values, row.replicate), record


def _stored_draws(cells: list[Cell], names: list[str]) -> xr.Dataset:
    """Evenly spaced draws of each cell's quantities, as one chain. Undefined ones are NaN."""
    variables = {}
    for name in QUANTITIES:
        columns = [cell.draws.get(name, np.array([np.nan])) for cell in cells]
        spaced = [x[np.arange(STORED_DRAWS) * len(x) // STORED_DRAWS] for x in columns]
        variables[name] = (("chain", "draw", "cell"), np.column_stack(spaced)[None])
    return xr.Dataset(variables, {"chain": [0], "draw": np.arange(STORED_DRAWS), "cell": names})


def _table(records: list[dict[str, Any]]) -> pd.DataFrame:
    """An estimate becomes the columns NAME, NAME_lower and NAME_upper."""
    rows = []
    for record in records:
        row = {}
        for name, value in record.items():
            if isinstance(value, dict):
                row[name] = value["mean"]
                row |= {f"{name}_{bound}": value[bound] for bound in ("lower", "upper")}
            else:
                row[name] = value
        rows.append(row)
    return pd.DataFrame(rows, dtype=object) if rows else pd.DataFrame(columns=["quantity"])


def _warnings(summary: dict[str, Any]) -> list[str]:
    cells = summary["cells"]
    found = [f"Left out: {cell['error']}" for cell in summary["failed"]]
    if unsettled := [cell["file"] for cell in cells if not cell["converged"]]:
        found.append(f"These cells did not converge, but are counted: {', '.join(unsettled)}.")
    found += [
        f"{condition['condition']} has one cell. Nothing shows how its cells vary, so it is not "
        "tested."
        for condition in summary["conditions"]
        if condition["n_cells"] == 1
    ]
    copies = Counter(cell["input_checksum"] for cell in cells)
    if repeated := [cell["file"] for cell in cells if copies[cell["input_checksum"]] > 1]:
        found.append(f"These rows repeat the same data, but count as cells: {', '.join(repeated)}.")
    intervals = [cell["frame_interval"] for cell in cells]
    if max(intervals) > 1.05 * min(intervals):
        found.append("The cells differ in frame interval, which alone can shift their fractions.")
    found += [
        f"The shift in {QUANTITIES[test['quantity']].label} from {test['reference']} to "
        f"{test['condition']} is found between cells, but not between the means of the "
        f"replicates (p = {test['p_between_replicates']:.2g})."
        for test in summary["comparisons"]
        if test["shift"] and test["p_between_replicates"] > LEVEL
    ]
    return found


def _notes(request: dict[str, Any]) -> list[str]:
    shares = "Shares are of observed time. Give --focal-depth to correct them for defocusing."
    if request["focal_depth"] is not None:
        shares = f"Shares are corrected for a focal depth of {request['focal_depth']:g} µm."
    return [f"A state counts as slow below {request['slow_below']:g} µm²/s.", shares]
