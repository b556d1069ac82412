"""Results as plain text for the terminal."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nobias_ppl.page.content import estimate, number

_COLUMNS = {
    "D": "D (µm²/s)",
    "D_x": "D_x",
    "D_y": "D_y",
    "D_z": "D_z",
    "occupancy": "occupancy",
    "occupancy_corrected": "corrected",
    "dwell_time": "dwell time (s)",
}


def say(*lines: str) -> None:
    """Print at once, so that a log shows it before sampling starts."""
    print(*lines, sep="\n", flush=True)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    say("", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in [header, *rows]), "")


def print_fit(summary: dict[str, Any], folder: Path, said: Sequence[str] = ()) -> None:
    """The states of a fit. The notes in ``said`` have been printed already."""
    states, count = summary["states"], summary["n_states"]
    say(*(note for note in summary["notes"] if note not in said))
    say(
        f"\n{count} state{'s' * (count != 1)}, with probability "
        f"{summary['n_states_posterior'][str(count)]:.2f}. Means, with 95% intervals:"
    )
    names = [name for name in _COLUMNS if name in states[0]]
    header = ["state", *(_COLUMNS[name] for name in names)]
    rows = [[str(i), *(estimate(state[name]) for name in names)] for i, state in enumerate(states)]
    if "diffusion_type" in states[0]:
        header += ["type", "α"]
        for row, state in zip(rows, states, strict=True):
            alpha = state["alpha"]
            row += [state["diffusion_type"], "–" if alpha is None else f"{alpha:.2f}"]
    print_table(header, rows)
    if summary["localization_error"] is not None:
        say(f"Localization error: {estimate(summary['localization_error'], 1000)} nm.")
    for index, state in enumerate(states):
        if state.get("type_note"):
            say(f"State {index}: {state['type_note']}")
    print_ending(summary, folder)


def print_ending(summary: dict[str, Any], folder: Path) -> None:
    for warning in summary["warnings"]:
        say(f"Warning: {warning}")
    checks = summary["diagnostics"]
    figures = f"R-hat {number(checks['max_rhat'], 4)}, bulk ESS {number(checks['min_ess_bulk'])}"
    if summary["converged"]:
        say(f"Converged: {figures}.")
    else:
        say("", f"*** NOT CONVERGED ({figures}). Do not rely on these numbers. ***", "")
        if not sys.stdout.isatty():
            print(f"nobias: warning: the result in {folder} has NOT CONVERGED.", file=sys.stderr)
    page = " Open report.html there." if "report.html" in summary["output_files"] else ""
    say(f"Results are in {folder}.{page}")
