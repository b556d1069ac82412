"""What a reader must be told about a batch."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from nobias_ppl.tracks.conditions.cell_estimates import State, log_model_D
from nobias_ppl.tracks.conditions.effects import differ_in_interval

type Summary = dict[str, Any]

_STRAYED = 3.0
"""A cell's state is another one if its D is surely this many times from the shared state's."""
_DIVIDED = 0.2
"""A state is near the limit if at least this part of it lies on each side."""
_SURE = 0.8
_NAMED = 4
_TOLD_FOR_ALL = ("The fit check failed", "The run did not converge")


def strayed_state(draws: xr.Dataset, states: Sequence[State]) -> str | None:
    """How a cell's fit has left the states that it was given, if it has."""
    for k, state in enumerate(states):
        ratios = np.exp(log_model_D(draws, state, k)) / state["D"]
        low, middle, high = np.quantile(ratios, [0.025, 0.5, 0.975])
        if state["log_D_sd"] <= 1 and (low > _STRAYED or high < 1 / _STRAYED):
            return f"its state {k} has {middle:.2g} times the D of its condition's"
    return None


def warnings(summary: Summary, settings: Summary) -> list[str]:
    cells, joint = summary["cells"], summary["joint"]
    found = [f"Left out: {cell['error']}" for cell in summary["failed"]]
    if unsettled := [cell for cell in cells if not cell["converged"]]:
        names = _first(summary["diagnostics"]["unsettled"], "summary.json")
        found.append(
            f"The run did not converge. The chains fell short in {_listed(unsettled, cells)}. "
            + f"These are unsettled: {names}. " * bool(names)
            + "Add --resume and a larger --max-draws to go on."
        )
    found += [
        f"The shared states do not fit {cell['file']}: {cell['misfit']}. It is counted. Look at it "
        "with nobias fit, and take it off the sheet if it does not belong."
        for cell in cells
        if cell["misfit"]
    ]
    found += [
        f"{condition['condition']} has one cell. Nothing shows how its cells vary, so it is not "
        "tested."
        for condition in summary["conditions"]
        if condition["n_cells"] == 1
    ]
    copies = Counter(cell["input_checksum"] for cell in cells)
    if repeated := [cell["file"] for cell in cells if copies[cell["input_checksum"]] > 1]:
        found.append(f"These rows repeat the same data, but count as cells: {', '.join(repeated)}.")
    corrected = {cell["focal_depth"] is not None for cell in cells}
    if len(corrected) > 1:
        found.append("Only some cells have a focal depth, which alone can shift their fractions.")
    if differ_in_interval([cell["frame_interval"] for cell in cells]):
        if not any(corrected) and settings["focal_depth"] != "none":
            found.append(
                "The cells differ in frame interval. If molecules can leave the focal plane, that "
                "alone shifts their fractions: give --focal-depth."
            )
        if not joint["states"]:
            found.append(
                "Each D is that over one frame, and the frame intervals differ, so no D is "
                "compared. The default model compares them at one lag."
            )
    return [*found, *_doubtful_states(joint, settings), *_doubtful_matches(joint), *_carried(cells)]


def _doubtful_states(joint: Summary, settings: Summary) -> list[str]:
    found, count = [], joint["n_states"]
    if chances := joint["n_states_posterior"]:
        if chances[str(count)] < _SURE:
            found.append(
                f"The number of states is uncertain: {count} has probability "
                f"{chances[str(count)]:.2f}. The figures for each state hold only if that count is "
                "right. The bound fraction depends on it far less."
            )
        if count >= settings.get("max_states", 10):
            found.append(f"The states fill --max-states ({count}), so there may be more. Raise it.")
    for k in range(count or 0):
        parts = [
            f"{state['slow_part']['mean']:.0%} bound in {row['condition']}"
            for row in joint["conditions"]
            for state in [row["states"][k]]
            if state["n_cells_measured"] and abs(state["slow_part"]["mean"] - 0.5) < 0.5 - _DIVIDED
        ]
        if parts:
            found.append(
                f"State {k} straddles the limit of {settings['slow_below']:g} µm²/s, and counts as "
                f"{' and '.join(parts)}. The bound fraction depends on that limit: see the "
                "spectrum, and move it with nobias report --slow-below."
            )
    return found


def _doubtful_matches(joint: Summary) -> list[str]:
    """A state whose D, in some condition, is nearer to that of another state of the reference."""
    reference, *others = joint["conditions"]
    found = []
    known = {
        k: np.log(state["apparent_D"]["mean"])
        for k, state in enumerate(reference["states"])
        if not state["D_is_upper_bound"]
    }
    for row, k in product(others, known):
        own = np.log(row["states"][k]["apparent_D"]["mean"])
        nearest = min(known, key=lambda j: abs(known[j] - own))
        if nearest != k and not row["states"][k]["D_is_upper_bound"]:
            found.append(
                f"State {k} of {row['condition']} is nearer in speed to state {nearest} of "
                f"{reference['condition']} than to its state {k}. States are matched in order of "
                "speed, so these may be different things. The bound fraction and the free D do not "
                "depend on the match."
            )
    return found


def _listed(some: list[Summary], cells: list[Summary]) -> str:
    if len(some) == len(cells):
        return f"all {len(cells)} cells" if len(cells) > 1 else "the one cell"
    return _first([Path(cell["file"]).name for cell in some], "cells.csv")


def _first(names: list[str], file: str) -> str:
    rest = len(names) - _NAMED
    return ", ".join(names[:_NAMED]) + f" and {rest} more (see {file})" * (rest > 0)


def _carried(cells: list[Summary]) -> list[str]:
    """The cells' own warnings. One that several share is given once, and comes first."""
    owners = defaultdict(list)
    for cell in cells:
        for warning in cell["warnings"]:
            if not warning.startswith(_TOLD_FOR_ALL):
                owners[warning].append(cell)
    found = [
        f"In {_listed(some, cells)}: {warning}"
        for warning, some in sorted(owners.items(), key=lambda item: -len(item[1]))
    ]
    if missed := [cell for cell in cells if cell["failed_checks"]]:
        [(check, _)] = Counter(x for cell in missed for x in cell["failed_checks"]).most_common(1)
        found.insert(
            0,
            f"The fit check failed in {_listed(missed, cells)}, for example on {check}. The model "
            "misses something in these tracks, so the number of states and the rates are less sure "
            "than their intervals say.",
        )
    return found


def notes(summary: Summary, settings: Summary) -> list[str]:
    shares = "Fractions are of the observed time. Give --focal-depth for fractions of molecules."
    if depths := sorted({cell["focal_depth"] for cell in summary["cells"]} - {None}):
        listed = ", ".join(f"{depth:g}" for depth in depths)
        shares = f"Fractions are of molecules, corrected for a focal depth of about {listed} µm."
    found = [f"A molecule counts as bound (slow) below {settings['slow_below']:g} µm²/s.", shares]
    if not summary["joint"]["states"]:
        found.append("Each cell has states of its own, so only sums over them are compared.")
    found += [
        f"State {k} is not Brownian, so its D depends on the lag. It is read at "
        f"{1000 * state['apparent_lag']['mean']:.3g} ms in every cell here, and at the cell's own "
        "lag in that cell's report."
        for k, state in enumerate(summary["joint"]["states"])
        if state["motion"] != "brownian"
    ]
    return found
