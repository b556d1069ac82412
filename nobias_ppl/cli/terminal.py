"""Results as plain text for the terminal."""

import sys
from collections.abc import Sequence
from operator import itemgetter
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
}
_FIGURES = {
    "slow_share": ("Bound fraction", 1, ""),
    "mobile_D": ("Free D", 1, " µm²/s"),
    "localization_error": ("Localization error", 1000, " nm"),
}


def say(*lines: str) -> None:
    """Print at once, so that a log shows it before sampling starts."""
    print(*lines, sep="\n", flush=True)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    say("", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in [header, *rows]), "")


def print_fit(summary: dict[str, Any], folder: Path, said: Sequence[str] = ()) -> None:
    """The states of a fit, below its warnings. The notes in ``said`` have been printed already."""
    from nobias_ppl.tracks.report import wording

    states, count = summary["states"], summary["n_states"]
    say(*(note for note in summary["notes"] if note not in said), "")
    _print_warnings(summary)
    say(
        f"{count} state{'s' * (count != 1)}, with probability "
        f"{summary['n_states_posterior'][str(count)]:.2f}. Means, with 95% intervals:"
    )
    names = [name for name in _COLUMNS if name in states[0]]
    header = ["state", *(_COLUMNS[name] for name in names), "dwell time (s)"]
    rows = [
        [str(index), *(estimate(state[name]) for name in names), wording.dwell_time(state)]
        for index, state in enumerate(states)
    ]
    for title, key, words in (
        ("motion", "motion", wording.motion_words),
        ("classifier", "diffusion_type", itemgetter("diffusion_type")),
    ):
        if key in states[0]:
            header.append(title)
            for row, state in zip(rows, states, strict=True):
                row.append(words(state))
    print_table(header, rows)
    for name, (label, factor, unit) in _FIGURES.items():
        if summary.get(name):
            say(f"{label}: {estimate(summary[name], factor)}{unit}.")
    for index, state in enumerate(states):
        if state.get("type_note"):
            say(f"State {index}: {state['type_note']}")
    print_ending(summary | {"warnings": []}, folder)


def _print_warnings(summary: dict[str, Any]) -> None:
    for warning in summary["warnings"]:
        say(f"Warning: {warning}")


def print_ending(summary: dict[str, Any], folder: Path) -> None:
    _print_warnings(summary)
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
