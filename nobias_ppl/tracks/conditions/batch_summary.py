"""What a batch writes about its finished cells: the summary, their draws and the tables."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit

from nobias_ppl import FORMAT_VERSION, __version__
from nobias_ppl.files.result_folder import load_result
from nobias_ppl.tracks.conditions import distributions
from nobias_ppl.tracks.conditions.comparison import (
    LEVEL,
    QUANTITIES,
    Cell,
    cell_quantities,
    compare_conditions,
    describe_conditions,
)
from nobias_ppl.tracks.conditions.effects import EFFECT_COLUMNS
from nobias_ppl.tracks.conditions.joint_sampler import sample_joint
from nobias_ppl.tracks.conditions.joint_summary import joint_summary
from nobias_ppl.tracks.conditions.sample_sheet import SheetRow, sheet_warnings
from nobias_ppl.tracks.conditions.shared_states import State, state_record
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.states.draws import state_draws
from nobias_ppl.tracks.states.quantities import apparent_D
from nobias_ppl.tracks.states.summary import estimate

TABLES = ("cells.csv", "conditions.csv", "comparison.csv", "effects.csv")
STORED_DRAWS = 1000
_STORED_JOINT_DRAWS = 4000
_NEAR_THE_LIMIT = 1.5
_DISAGREEMENT = 0.1


@dataclass(frozen=True)
class FittedCell:
    """The little that a batch keeps of a cell's own fit.

    Attributes:
        record: its entry under ``cells`` in the summary.
        pictured: its spectrum, jump lengths and spots, for the figures.
    """

    row: SheetRow
    quantities: Cell
    states: list[State]
    record: dict[str, Any]
    diagnostics: dict[str, float]
    pictured: dict[str, np.ndarray]


def load_cell(row: SheetRow, out: Path, slow_below: float) -> FittedCell:
    idata, summary = load_result(out / "cells" / row.name)
    tracks, draws = Tracks.from_dataset(idata.children["tracks"]), state_draws(idata)
    depth = summary["request"]["focal_depth"]
    depth = None if depth == "none" else depth
    shares = draws.get("occupancy_corrected", draws["occupancy"]).to_numpy()
    values = cell_quantities(draws, shares, tracks.frame_interval, slow_below)
    record = _names(row) | {"n_steps": len(tracks.steps), "n_states": summary["n_states"]}
    record |= {name: estimate(values[name]) if name in values else None for name in QUANTITIES}
    record |= {"frame_interval": tracks.frame_interval, "focal_depth": depth}
    record |= {
        "folder": f"cells/{row.name}",
        "has_report": "report.html" in summary["output_files"],
    }
    record |= {name: summary[name] for name in ("converged", "input_checksum")}
    record["warnings"] = summary["warnings"]

    apparent = np.median(apparent_D(draws), axis=0)
    slow = idata["steps"]["probability"].to_numpy() @ (apparent < slow_below)
    pictured = {
        "spectrum": distributions.spectrum(draws, shares).sum(axis=0),
        "jumps": distributions.jump_shares(tracks),
        "spots": distributions.sampled_spots(tracks, idata["steps"]["point"].to_numpy(), slow),
    }
    states = [state_record(*pair) for pair in zip(summary["states"], apparent, strict=True)]
    quantities = Cell(row.condition, values, row.replicate)
    return FittedCell(row, quantities, states, record, summary["diagnostics"], pictured)


def summarize_batch(
    cells: Sequence[FittedCell],
    estimates: xr.Dataset | None,
    failed: dict[SheetRow, str],
    settings: dict[str, Any],
    seed: int,
) -> tuple[dict[str, Any], xr.DataTree, dict[str, pd.DataFrame]]:
    """``estimates`` are the data of the joint model, which the paper's model does not have."""
    quantities, records = [cell.quantities for cell in cells], [cell.record for cell in cells]
    runs = pd.DataFrame([cell.diagnostics for cell in cells], dtype=float)
    groups = {"posterior": _stored_draws(cells), "distributions": _distributions(cells)}
    joint = None
    if estimates is not None:
        posterior = sample_joint(estimates, random_seed=seed)
        joint = joint_summary(posterior, estimates)
        groups["joint"] = posterior.isel(draw=slice(_STORED_JOINT_DRAWS))
        groups["cell_estimates"] = estimates
    summary: dict[str, Any] = {
        "joint": joint,
        "conditions": describe_conditions(quantities),
        "comparisons": compare_conditions(quantities),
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
    summary["warnings"] = [*sheet_warnings([cells[0].row]), *_warnings(summary)]
    summary["warnings"] += _disagreements(cells, estimates)
    summary["warnings"] += [*_doubtful_states(joint, settings["slow_below"]), *_carried(records)]
    summary["notes"] = _notes(summary, settings)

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
    parts = (records + summary["failed"], summary["conditions"], summary["comparisons"])
    effects = pd.DataFrame(joint["effects"] if joint else [], None, list(EFFECT_COLUMNS), object)
    return summary, idata, dict(zip(TABLES, [*map(_table, parts), effects], strict=True))


def _names(row: SheetRow) -> dict[str, Any]:
    return {"file": row.file, "condition": row.condition, "replicate": row.replicate}


def _stored_draws(cells: Sequence[FittedCell]) -> xr.Dataset:
    """Evenly spaced draws of each cell's quantities, as one chain. Undefined ones are NaN."""
    variables = {}
    for name in QUANTITIES:
        columns = [cell.quantities.draws.get(name, np.array([np.nan])) for cell in cells]
        spaced = [x[np.arange(STORED_DRAWS) * len(x) // STORED_DRAWS] for x in columns]
        variables[name] = (("chain", "draw", "cell"), np.column_stack(spaced)[None])
    names = [cell.row.name for cell in cells]
    return xr.Dataset(variables, {"chain": [0], "draw": np.arange(STORED_DRAWS), "cell": names})


def _distributions(cells: Sequence[FittedCell]) -> xr.Dataset:
    dims = {"spectrum": ("D",), "jumps": ("length",), "spots": ("spot", "column")}
    return xr.Dataset(
        {
            k: (("cell", *v), np.stack([cell.pictured[k] for cell in cells]))
            for k, v in dims.items()
        },
        {
            "cell": [cell.row.name for cell in cells],
            "D": distributions.middles(distributions.D_EDGES),
            "length": distributions.middles(distributions.JUMP_EDGES),
            "column": ["x", "y", "p_slow"],
        },
    )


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
                row[name] = " ".join(value) if isinstance(value, list) else value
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
    corrected = {cell["focal_depth"] is not None for cell in cells}
    if len(corrected) > 1:
        found.append("Only some cells have a focal depth, which alone can shift their fractions.")
    elif max(intervals) > 1.05 * min(intervals) and not any(corrected):
        found.append(
            "The cells differ in frame interval. If molecules can leave the focal plane, that "
            "alone shifts their fractions: give --focal-depth."
        )
    found += [
        f"The t-test finds a shift in {QUANTITIES[test['quantity']].label} from "
        f"{test['reference']} to {test['condition']} between cells, but not between the means of "
        f"the replicates (p = {test['p_between_replicates']:.2g})."
        for test in summary["comparisons"]
        if test["shift"] and test["p_between_replicates"] > LEVEL
    ]
    return found


def _disagreements(cells: Sequence[FittedCell], estimates: xr.Dataset | None) -> list[str]:
    if estimates is None or "slow_share" not in estimates["parameter"]:
        return []
    shared = expit(estimates["estimate"].sel(parameter="slow_share").to_series())
    return [
        f"{cell.row.file} is {own:.0%} bound in its own fit, but {shared[name]:.0%} under the "
        "shared states, which may not suit it. Check the result against the t-tests."
        for cell in cells
        for name, own in [(cell.row.name, cell.record["slow_share"]["mean"])]
        if abs(shared.get(name, own) - own) > _DISAGREEMENT
    ]


def _doubtful_states(joint: dict[str, Any] | None, slow_below: float) -> list[str]:
    """Warnings about shared states that may not mean the same in every condition."""
    if joint is None:
        return []
    found = [
        f"In {row['condition']}, the shared states have changed their order of speed, so they may "
        "not be the same states. Compare the bound fraction, and not single states."
        for row in joint["conditions"]
        if (np.diff(np.log([state["apparent_D"]["mean"] for state in row["states"]])) < -0.7).any()
    ]
    for k, shared in enumerate(joint["states"]):
        own = (row["states"][k] for row in joint["conditions"])
        speeds = [state["apparent_D"]["mean"] for state in own if not state["D_is_upper_bound"]]
        ratios = np.divide(speeds, slow_below) ** (1 if shared["slow"] else -1)
        if (ratios > 1 / _NEAR_THE_LIMIT).any():
            found.append(
                f"State {k} counts as {'bound' if shared['slow'] else 'free'}, but lies near the "
                f"limit of {slow_below:g} µm²/s, or beyond it in some condition. The bound "
                "fraction depends on that choice: see the spectrum, and set --slow-below in a gap."
            )
    return found


def _carried(cells: list[dict[str, Any]]) -> list[str]:
    """The cells' own warnings. One that several share is given once, and comes first."""
    files = defaultdict(list)
    for cell in cells:
        for warning in cell["warnings"]:
            files[warning].append(Path(cell["file"]).name)
    return [
        f"{'Every cell' if len(names) == len(cells) else ', '.join(names)}: {warning}"
        for warning, names in sorted(files.items(), key=lambda item: -len(item[1]))
    ]


def _notes(summary: dict[str, Any], settings: dict[str, Any]) -> list[str]:
    shares = "Fractions are of the observed time. Give --focal-depth for fractions of molecules."
    if depths := sorted({cell["focal_depth"] for cell in summary["cells"]} - {None}):
        listed = ", ".join(f"{depth:g}" for depth in depths)
        shares = f"Fractions are of molecules, corrected for a focal depth of {listed} µm."
    notes = [f"A state counts as bound (slow) below {settings['slow_below']:g} µm²/s.", shares]
    if settings.get("model") == "paper":
        notes.append("The joint model of all cells needs the camera model, so it was not fitted.")
    return notes
