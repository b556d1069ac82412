"""Results as plain text for the terminal."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nobias_ppl.page.content import estimate, number
from nobias_ppl.page.convergence import shortfall

_COLUMNS = {
    "D_x": "D_x",
    "D_y": "D_y",
    "D_z": "D_z",
    "occupancy": "occupancy",
    "occupancy_corrected": "corrected",
}


def say(*lines: str) -> None:
    """Print at once, so that a log shows it before sampling starts."""
    print(*lines, sep="\n", flush=True)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    say("", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in [header, *rows]), "")


def print_fit(summary: dict[str, Any], folder: Path, said: Sequence[str] = ()) -> None:
    """The states of a fit, below its warnings. The notes in ``said`` have been printed already."""
    from nobias_ppl.tracks.report import headline, wording

    states, count = summary["states"], summary["n_states"]
    say(*(note for note in summary["notes"] if note not in said), "")
    _print_warnings(shortfall(summary)[1])
    say(
        f"{count} state{'s' * (count != 1)}, with probability "
        f"{summary['n_states_posterior'][str(count)]:.2f}. Means, with 95% intervals:"
    )
    noise = headline.noise_of(summary)
    columns = {
        "state": [str(index) for index in range(count)],
        "D (µm²/s)": [wording.coefficient(state) for state in states],
    }
    for name in (name for name in _COLUMNS if name in states[0]):
        columns[_COLUMNS[name]] = [estimate(state[name]) for state in states]
    columns["dwell time (s)"] = [wording.dwell_time(state) for state in states]
    if "motion" in states[0]:
        columns["motion"] = [wording.motion_words(state, noise) for state in states]
    opinions = [wording.second_opinion(state, noise) for state in states]
    if "diffusion_type" in states[0]:
        columns["classifier"] = [
            "–"
            if "motion" in state and wording.is_immobile(state, noise)
            else state["diffusion_type"]
            for state in states
        ]
    print_table(list(columns), list(zip(*columns.values(), strict=True)))
    for item in headline.highlights(summary):
        say(f"{item.label}: {item.value}{f' ({item.detail})' * bool(item.detail)}.")
    for line in headline.limit_sentences(summary):
        say(line)
    for index, opinion in enumerate(opinions):
        if opinion:
            say(f"State {index}: {opinion}")
    _print_verdict(summary, folder)


def _print_warnings(warnings: Sequence[str]) -> None:
    for warning in warnings:
        say(f"Warning: {warning}")


def print_ending(summary: dict[str, Any], folder: Path) -> None:
    _print_warnings(shortfall(summary)[1])
    _print_verdict(summary, folder)


def _print_verdict(summary: dict[str, Any], folder: Path) -> None:
    checks = summary["diagnostics"]
    figures = f"R-hat {number(checks['max_rhat'], 4)}, bulk ESS {number(checks['min_ess_bulk'])}"
    if summary["converged"]:
        say(f"Converged: {figures}.")
    else:
        say("", f"*** NOT CONVERGED ({figures}) ***", shortfall(summary)[0], "")
        if not sys.stdout.isatty():
            print(f"nobias: warning: the result in {folder} has NOT CONVERGED.", file=sys.stderr)
    page = " Open report.html there." if "report.html" in summary["output_files"] else ""
    say(f"Results are in {folder}.{page}")
