"""The tables of ``benchmarks.track_speed``, from its stored results."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from benchmarks import common
from benchmarks.peers.answers import label_accuracy
from benchmarks.track_fits import matched_states
from benchmarks.track_sets import MOTION_SETS, simulated_file, true_states

NAME = "track_speed"
AGAINST_EXATRACK = ("corral_and_free", "motor_and_free")
POWERS = (4, 5, 6, 7)
FEW_DRAWS = 5
LINEAR = 12
"""Growth counts as linear if ten times the steps cost at most this many times as much."""
# For each set, the peer that ran on s6_blur_sparse, and the most that the ratio may be.
IN_TURNS = {"s6_blur_sparse": ("vbSPT", 0.4)} | dict.fromkeys(MOTION_SETS, ("hmmlearn", 1))
METHOD = (
    "Times are CPU seconds of the whole process, imports included, on one core. nobias runs four "
    "chains to convergence, with warm caches and without report or classifier. It is told the "
    "unit, the frame interval and the exposure. A fit that does not converge misses its target. "
    "The peers run on `s6_blur_sparse`, in turns with our fits. hmmlearn is told the number of "
    "states, and has three starts. vbSPT searches down from 10 "
    "states, twice, under Octave with its C kernels."
)
Row = dict[str, Any]


def ratio_row(work: str, ours: Row, peer: str, theirs: Row, most: float) -> Row:
    ratio = ours["cpu_seconds"] / theirs["cpu_seconds"]
    return {
        "Work": work,
        "nobias, s": ours["cpu_seconds"],
        "Converged": ours["converged"],
        "Against": peer,
        "Its time, s": theirs["cpu_seconds"],
        "Ratio": ratio,
        "Target": f"at most {most}",
        "Result": verdict(ours["converged"] and ratio <= most),
    }


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def ratios(parts: dict[str, Any]) -> Iterator[Row]:
    if turns := parts.get("turns"):
        for name, (peer, most) in IN_TURNS.items():
            yield ratio_row(f"`{name}`", turns[name], peer, turns[peer], most)
    if {"default_1e6", "release_1e6"} <= parts.keys():
        ours, theirs = parts["default_1e6"], parts["release_1e6"]
        if ours["input"] != theirs["input"]:
            raise SystemExit("The simulator has changed. Measure release_1e6 again.")
        yield ratio_row("10⁶ steps of three Brownian states", ours, "commit 1cc6cee", theirs, 0.33)


def parameters(name: str, ours: Row, theirs: Row) -> Iterator[Row]:
    if (match := matched_states(ours)) is None:
        yield {"Set": name, "Quantity": "states", "nobias": ours["n_states"], "Closer": "ExaTrack"}
        return
    figures = []
    for k, (state, index) in enumerate(zip(true_states(name), match[0], strict=True)):
        for key in (key for key in ("D", "radius", "speed") if key in state):
            found = (ours["states"][index].get(key) or {}).get("mean")
            figures.append((f"{key}, {state['motion']}", state[key], found, theirs[key][k]))
    error = simulated_file(name)[1]["localization_error"]
    # ExaTrack gives each state an error of its own, and is credited with the better one.
    nearest = min(theirs["localization_error"], key=lambda x: abs(x - error))
    figures.append(("localization error", error, ours["localization_error"]["mean"], nearest))
    figures.append(("label accuracy", 1, match[1], label_accuracy(theirs["confusion"])))
    for quantity, truth, mine, other in figures:
        closer = mine is not None and abs(mine - truth) < abs(other - truth)
        row = {"Set": name, "Quantity": quantity, "Truth": truth, "nobias": mine}
        yield row | {"ExaTrack": other, "Closer": "nobias" if closer else "ExaTrack"}


def against_exatrack(parts: dict[str, Any]) -> list[str]:
    names = [name for name in AGAINST_EXATRACK if {name, f"exatrack_{name}"} <= parts.keys()]
    if not names:
        return []
    runs = [parts[f"exatrack_{name}"] for name in names]
    gains = [run["loss"][-6] - run["loss"][-1] for run in runs]
    rows = [row for n, run in zip(names, runs, strict=True) for row in parameters(n, parts[n], run)]
    return [
        "## Parameters beside ExaTrack",
        "ExaTrack is told the number of states and their kinds, and has no model of blur. It fits "
        f"pieces of 20 points for {len(runs[0]['loss'])} epochs, in the last five of which the "
        f"log-likelihood of a piece changed by at most {np.abs(gains).max():.2g}. Its tutorial "
        f"runs 60 epochs, and each took {np.mean([r['epoch_seconds'] for r in runs]):.1f} s here. "
        "The rest of its time goes to building its graphs. Our fits are those of "
        "[the accuracy benchmark](track_accuracy.md). Lengths are in µm, and times in s.",
        common.markdown_table(rows),
    ]


def counts(parts: dict[str, Any]) -> list[str]:
    rows = [
        {
            "Steps": f"{10**power:,}",
            "States": fit["n_states"],
            "Probability of three": fit["n_states_posterior"].get("3", 0),
            "D (0.015, 0.15, 1.5)": fit["D"],
            "Converged": fit["converged"],
            "Result": verdict(fit["n_states"] == 3),
        }
        for power in POWERS
        if (fit := parts.get(f"default_1e{power}"))
    ]
    return ["## The count, with few steps and many", common.markdown_table(rows)] if rows else []


def growth(parts: dict[str, Any]) -> list[str]:
    runs = {power: parts[key] for power in POWERS if (key := f"scaling_1e{power}") in parts}
    rows = {
        power: {"Steps": f"{10**power:,}", "States": run["n_states"]}
        | {"CPU s": run["fit_seconds"], "Peak MB": run["peak_memory_mb"]}
        for power, run in runs.items()
    }
    for small, large in pairwise(rows):
        factors = [rows[large][key] / rows[small][key] for key in ("CPU s", "Peak MB")]
        met = max(factors) <= LINEAR ** (large - small)
        rows[large] |= {"Growth of time, memory": factors, "Result": verdict(met)}
    method = (
        f"One chain of {FEW_DRAWS} draws after the search for modes, with the default model, on "
        "three Brownian states in tracks of ten steps. The time is that of `fit_tracks`, and the "
        "memory is the peak of the whole process, simulation included. The target is linear "
        f"growth: ten times the steps may cost at most {LINEAR} times as much."
    )
    return ["## Growth", method, common.markdown_table(rows.values())] if rows else []


def demo(parts: dict[str, Any]) -> list[str]:
    if not (runs := parts.get("demo")):
        return []
    rows = [
        {"Caches": state, "CPU s": runs[state]["cpu_seconds"], "Target": f"under {most}"}
        | {"Result": verdict(runs[state]["converged"] and runs[state]["cpu_seconds"] < most)}
        for state, most in {"cold": 90, "warm": 20}.items()
    ]
    method = "The whole of `nobias demo --cores 1`, with its classifier and report."
    return ["## The demo", method, common.markdown_table(rows)]


def write_page(parts: dict[str, Any]) -> None:
    blocks = [METHOD]
    if "turns" in parts and parts["turns"]["rounds"] > 1:
        blocks[0] += f" Tools timed in turns keep their best of {parts['turns']['rounds']} rounds."
    if rows := list(ratios(parts)):
        blocks.append(common.markdown_table(rows))
    for section in (against_exatrack, counts, growth, demo):
        blocks += section(parts)
    wanted = ("turns", "release_1e6", "default_1e4", "default_1e6", "demo")
    if absent := [p for p in (*wanted, *(f"scaling_1e{n}" for n in POWERS)) if p not in parts]:
        blocks.append(f"Not measured: {', '.join(absent)}.")
    common.save_page(NAME, "The speed of track fits", blocks)
