"""The peers on tracks that are not plain Brownian: kinds of motion, uneven molecules and a slab.

Each peer is a copy that you have installed. One that you do not name keeps its stored figures.
"""

import argparse
from dataclasses import asdict
from functools import partial
from typing import Any

from benchmarks import common, track_accuracy
from benchmarks.parts import measure_parts, parts_parser, stored_parts
from benchmarks.peers import adapters
from benchmarks.peers.answers import confusion, label_accuracy, score
from benchmarks.peers.options import add_peer_options, installed
from benchmarks.track_sets import CELL_LIKE_SETS, MOTION_SETS, simulated_set, true_states

NAME = "motion_peers"
SETS = (*MOTION_SETS, *CELL_LIKE_SETS)
TOOLS = ("vbSPT", "hmmlearn", "ExTrack", "saSPT")
METHOD = (
    "These peers know only Brownian states, so this page shows what becomes of other motion in "
    "their hands. vbSPT finds its own count, in one search down from 10 states. hmmlearn (three "
    "starts) and ExTrack (one start) are told the true count, and saSPT's spectrum is cut between "
    "the true D values. The rows of nobias are the fits of [the accuracy "
    "benchmark](track_accuracy.md). ExaTrack, which knows confined and directed states, is in "
    "[the speed benchmark](track_speed.md). D is in µm²/s, slowest first. For a fractional state "
    "it is K Δt^(exponent - 1). For label accuracy, each state that a tool found stands for the "
    "true state with which it shares most steps, so extra states cost nothing."
)


def run(args: argparse.Namespace, tool: str, name: str) -> dict[str, Any]:
    place = installed(args, tool)
    tracks, truth = simulated_set(name)
    if tool == "vbSPT":
        answer, cost = adapters.run_vbspt(place, tracks, restarts=1)
    else:
        answer, cost = adapters.run_python_peer(tool.lower(), place, tracks, sorted(truth.D))
    counts = None if answer.labels is None else confusion(answer.labels, truth.labels)
    return score(answer, None) | asdict(cost) | {"confusion": counts}


def row(tool: str, D: list[float], counts: list[list[int]] | None = None) -> dict[str, Any]:
    accuracy = counts and label_accuracy(counts)
    return {"Tool": tool, "States": len(D), "D": sorted(D), "Label accuracy": accuracy}


def describe(name: str, ours: dict[str, Any] | None, parts: dict[str, Any]) -> list[str]:
    rows = [row("truth", list(simulated_set(name)[1].D))]
    if ours:
        rows.append(row("nobias", [s["D"]["mean"] for s in ours["states"]], ours["confusion"]))
    runs = {tool: parts.get(f"{tool}:{name}") for tool in TOOLS}
    rows += [row(tool, run["D"], run["confusion"]) for tool, run in runs.items() if run]
    note = f"The true states are {', '.join(state['motion'] for state in true_states(name))}."
    if absent := [tool for tool, run in runs.items() if not run]:
        note += f" Not run: {', '.join(absent)}."
    return [f"## {name}", note, common.markdown_table(rows)]


def main() -> None:
    parser = parts_parser(__doc__)
    add_peer_options(parser, *TOOLS)
    args = parser.parse_args()
    jobs = {f"{tool}:{name}": partial(run, args, tool, name) for tool in TOOLS for name in SETS}
    parts, ours = measure_parts(NAME, jobs, args.parts), stored_parts(track_accuracy.NAME)
    blocks = [block for name in SETS for block in describe(name, ours.get(name), parts)]
    common.save_page(NAME, "The peers on motion that is not plain Brownian", [METHOD, *blocks])


if __name__ == "__main__":
    main()
