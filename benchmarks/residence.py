"""``nobias residence``: accuracy, calibration and cost, beside GRIDLib and the usual correction."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.common import cpu_seconds, markdown_table, run_measured, save_page, shared_folder
from benchmarks.parts import measure_parts, parts_parser
from benchmarks.peers.options import add_peer_options, installed
from benchmarks.residence_peers import gridlib_times, survival_curves, two_exponential_times
from nobias_ppl.errors import InputError
from nobias_ppl.page.content import estimate
from nobias_ppl.tracks.residence.fit import fit_residence
from nobias_ppl.tracks.residence.read import read_stays
from nobias_ppl.tracks.residence.simulate import CONTROL, write_simulated_residence
from nobias_ppl.tracks.residence.stays import Stays
from nobias_ppl.tracks.residence.summary import residence_summary

SETS = ("control", "passers", "time_lapse")
DESIGNS = {"control": "Against a control", "intervals": "Four intervals"}
BLOCKS, RUNS_IN_A_BLOCK = 10, 5  # of each design
PEERS = {"control": "Two exponentials", "intervals": "GRIDLib"}


def command(sheet: Path, control: str | None, *settings: str) -> tuple[dict[str, Any], float]:
    """The default command's summary and CPU time, under some environment ``settings``."""
    with tempfile.TemporaryDirectory() as out:
        words = ["env", *settings, sys.executable, "-m", "nobias_ppl", "residence", sheet]
        words += ["--unit=um", "--seed=1", "--cores=1", f"--out={out}"]
        words += [f"--control={control}"] if control else []
        cost = run_measured(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        return json.loads(Path(out, "summary.json").read_text()), cost.cpu_seconds


def peer_times(stays: Stays, condition: str, args: Any) -> list[float]:
    if stays.control:
        return two_exponential_times(stays, condition)
    curves = survival_curves(stays, condition)
    return gridlib_times(installed(args, "GRIDLib-python"), [curves])[0][0]


def shared_set(name: str, args: Any) -> dict[str, Any]:
    folder = shared_folder() / "data" / "residence" / name
    truth = json.loads((folder / "truth.json").read_text())["conditions"]
    control = CONTROL if CONTROL in truth else None
    stays = read_stays(folder / "sheet.csv", control=control, unit="um")
    peers = {condition: peer_times(stays, condition, args) for condition in stays.conditions}
    with tempfile.TemporaryDirectory() as cache:
        empty = f"NUMBA_CACHE_DIR={cache}/numba", f"PYTENSOR_FLAGS=base_compiledir={cache}/pytensor"
        first = command(folder / "sheet.csv", control, *empty)[1]
        summary, again = command(folder / "sheet.csv", control, *empty)
    found = {key: summary[key] for key in ("converged", "conditions", "effects")}
    return found | {"truth": truth, "peers": peers, "first_cpu": first, "cpu": again}


def growth() -> dict[str, Any]:
    classes = {CONTROL: None, "WT": ([1.5, 20], [0.7, 0.3]), "mutant": ([1.5, 8], [0.7, 0.3])}
    rows = []
    for n_events in (1000, 1000, 10_000):  # The first run may compile.
        with tempfile.TemporaryDirectory() as folder:
            sheet = Path(folder, "sheet.csv")
            write_simulated_residence(sheet, classes, n_events=n_events, random_seed=1)
            summary, cpu = command(sheet, CONTROL)
        tracks = round(sum(cell["n_bound"] for cell in summary["cells"]))
        rows.append({"Tracks": tracks, "Converged": summary["converged"], "CPU s": cpu})
    return {"rows": rows[1:]}


def settings(design: str, rng: np.random.Generator) -> tuple[Any, list[float], dict[str, Any]]:
    """A random experiment: its classes, its intervals and its filming."""

    def between(low: float, high: float, size: int | None = None) -> Any:
        return np.exp(rng.uniform(np.log(low), np.log(high), size))

    filming = {
        "bleaching_cv": rng.uniform(0, 0.7),
        "missing": rng.uniform(0, 0.08),
        "min_points": int(rng.integers(2, 4)),
        "free": rng.choice([0, 0.5, 2]),
        "free_step": rng.uniform(0.3, 0.8),
        "cell_sd": between(0.05, 0.25),
    }
    if design == "control":
        count, intervals = rng.integers(1, 3), [0.5]
        filming |= {"n_cells": 4, "bleaching": between(0.01, 0.03), "n_events": 1000}
    else:
        count, intervals = rng.integers(1, 4), [0.1, 0.5, 2, 8]
        filming |= {"n_cells": 1, "bleaching": between(0.03, 0.1), "n_events": 2500}
        filming |= {"n_frames": 200}
    first = between(2, 15) if count == 1 else between(0.8, 2)
    times = first * np.cumprod([1, *between(6, 12, count - 1)])
    shares = np.cumprod([1, *between(0.2, 0.6, count - 1)])
    return (times.tolist(), (shares / shares.sum()).tolist()), intervals, filming


def simulations(block: int, args: Any) -> dict[str, Any]:
    numbers = range(block * RUNS_IN_A_BLOCK, (block + 1) * RUNS_IN_A_BLOCK)
    return {design: design_runs(design, numbers, args) for design in DESIGNS}


def fit_as_advised(sheet: Path, **options: Any) -> Any:
    """A cell that is refused for its few tracks loses its row, as the message advises."""
    try:
        return fit_residence(sheet, **options)
    except InputError as error:
        if "Remove its row" not in str(error):
            raise
        rows = pd.read_csv(sheet)
        rows[[file not in str(error) for file in rows["file"]]].to_csv(sheet, index=False)
        return fit_as_advised(sheet, **options)


def design_runs(design: str, numbers: range, args: Any) -> dict[str, Any]:
    """WT is scored. Beside a control it has a twin, and any shift is a false alarm."""
    python, control = installed(args, "GRIDLib-python"), CONTROL if design == "control" else None
    runs, curves = [], []
    for run in numbers:
        rng = np.random.default_rng([list(DESIGNS).index(design), run, 2])
        classes, intervals, filming = settings(design, rng)
        conditions = {CONTROL: None, "WT": classes, "twin": classes} if control else {"WT": classes}
        seed = int(rng.integers(2**31))
        with tempfile.TemporaryDirectory() as folder:
            sheet = Path(folder, "sheet.csv")
            write_simulated_residence(sheet, conditions, intervals, random_seed=seed, **filming)
            began, options = cpu_seconds(), {"cores": 1, "progressbar": False, "random_seed": seed}
            idata = fit_as_advised(sheet, control=control, read_options={"unit": "um"}, **options)
        summary, stays = residence_summary(idata), Stays.from_dataset(idata["stays"])
        runs.append(
            score(summary["conditions"]["WT"], *classes)
            | {"converged": summary["converged"], "cpu": round(cpu_seconds() - began, 1)}
            | {"alarm": any(effect["shift"] for effect in summary["effects"]) if control else None}
            | {"misfit": any("does not reproduce" in text for text in summary["warnings"])}
            | {"peer": two_exponential_times(stays, "WT") if control else None}
        )
        curves.append(survival_curves(stays, "WT"))
        print(design, run, runs[-1], flush=True)
    version = None
    if not control:
        peaks, version = gridlib_times(python, curves)
        runs = [run | {"peer": times} for run, times in zip(runs, peaks, strict=True)]
    return {"runs": runs, "gridlib": version}


def score(found: dict[str, Any], times: list[float], shares: list[float]) -> dict[str, Any]:
    """A wrong count misses every interval of the classes."""
    right, bound = found["n_classes"] == len(times), np.multiply(times, shares)
    truths = {"residence_time": times}
    if len(times) > 1:
        truths |= {"share_of_events": shares, "share_of_bound": bound / bound.sum()}

    def holds(value: dict[str, float], truth: float) -> bool:
        return bool(value["lower"] <= truth <= value["upper"])

    covered = {
        name: [right and holds(found["classes"][k][name], x) for k, x in enumerate(values)]
        for name, values in truths.items()
    }
    covered["mean_residence_time"] = [holds(found["mean_residence_time"], bound.sum())]
    ours = [one["residence_time"]["mean"] for one in found["classes"]]
    return {"truth": times, "ours": ours, "covered": covered}


def errors(truth: list[float], times: list[float]) -> np.ndarray:
    """Each true time's absolute log ratio to the nearest estimate. Spare estimates cost nothing."""
    return np.abs(np.log(np.divide.outer(truth, times or [np.inf]) + 1e-300)).min(axis=1)


def calibration_row(label: str, runs: list[dict[str, Any]]) -> dict[str, Any]:
    table = pd.DataFrame(runs)
    row = {"Design": label, "Runs": len(runs), "Converged": int(table["converged"].sum())}
    row["Count right"] = sum(len(run["truth"]) == len(run["ours"]) for run in runs)
    for name, heading in (
        ("residence_time", "Times covered"),
        ("share_of_events", "Shares of events"),
        ("share_of_bound", "Shares of bound"),
        ("mean_residence_time", "Mean time"),
    ):
        row[heading] = float(np.mean([x for run in runs for x in run["covered"].get(name, [])]))
    alarms = table["alarm"].dropna()
    row["False alarms"] = f"{alarms.sum()} of {len(alarms)}" if len(alarms) else None
    row |= {"Misfit warned": int(table["misfit"].sum())}
    return row | {"Median CPU s": table["cpu"].median()}


def error_row(design: str, runs: list[dict[str, Any]]) -> dict[str, Any]:
    ours, theirs = (
        np.concatenate([errors(run["truth"], run[who]) for run in runs]) for who in ("ours", "peer")
    )
    row = {"Design": DESIGNS[design], "Peer": PEERS[design], "Times": len(ours)}
    for name, average in (("Mean", np.mean), ("Median", np.median)):
        row[f"{name}: ours, peer"] = [average(ours), average(theirs)]
        row[f"Ratio of {name.lower()}s"] = average(ours) / average(theirs)
    right = sum(len(run["truth"]) == len(run["peer"]) for run in runs)
    return row | {"Peer's count right": right if design == "intervals" else None}


def shared_rows(name: str, part: dict[str, Any]) -> list[dict[str, Any]]:
    rows = []
    for condition, found in part["conditions"].items():
        shifts = [e for e in part["effects"] if e["shift"] and e["condition"] == condition]
        rows.append(
            {
                "Set": name,
                "Condition": condition,
                "True times": part["truth"][condition]["residence_time"],
                "Ours": [estimate(one["residence_time"]) for one in found["classes"]],
                "P(count)": found["n_classes_posterior"][str(found["n_classes"])],
                "Changed": [f"{e['quantity']} {e['class']}".removesuffix(" None") for e in shifts],
                "Peer": part["peers"][condition],
                "Converged": part["converged"],
                "CPU s: first, again": [part["first_cpu"], part["cpu"]],
            }
        )
    return rows


def page(parts: dict[str, Any]) -> list[str]:
    blocks, stored = [], [part for name, part in parts.items() if name.startswith("runs_")]
    runs = {design: [run for part in stored for run in part[design]["runs"]] for design in DESIGNS}
    if rows := [row for name in SETS if name in parts for row in shared_rows(name, parts[name])]:
        blocks += [
            "## An independent simulator",
            "Times are in seconds, with 95% intervals. The peer is the two-exponential correction "
            "where there is a control, and GRIDLib on `time_lapse`. CPU time is that of the whole "
            "command with its report, first with no compiled code and then again.",
            markdown_table(rows),
        ]
    if stored:
        rows = [calibration_row(DESIGNS[design], found) for design, found in runs.items()]
        blocks += [
            "## Calibration",
            "Each run draws its own truth: one or two classes against a control (4 cells of each "
            "condition at 0.5 s), or one to three at four intervals (0.1 to 8 s, a cell each). "
            "Times are 6 to 12 times apart. Bleaching, missed spots, the filter on length, free "
            "molecules and the spread between cells vary too. Against a control, a second "
            "condition has the same truth, and any declared change is a false alarm. Coverage is "
            "that of the first condition's 95% intervals, and a wrong count misses "
            "every interval of the classes. CPU time is without imports and report.",
            markdown_table([*rows, calibration_row("Both", sum(runs.values(), []))]),
            "## Errors in the times",
            "The error is the absolute log ratio of a true time to the nearest estimate, on the "
            "same runs. Each peer is used on the design that it was made for, and gets the tracks "
            "that we call bound. The correction fits two exponentials to the pooled survival "
            "curve, and subtracts the control's slow rate from both rates. GRIDLib's times are the "
            "peaks of its spectrum that hold 0.1% of the weight. All errors include the chance "
            "differences of a few cells from the typical one, which no method can remove.",
            markdown_table(error_row(design, found) for design, found in runs.items()),
        ]
    if "growth" in parts:
        text = "The whole command, on a control and two conditions of 4 cells each."
        blocks += ["## Ten times the tracks", text, markdown_table(parts["growth"]["rows"])]
    return blocks


def main() -> None:
    parser = parts_parser(__doc__)
    add_peer_options(parser, "GRIDLib-python")
    args = parser.parse_args()
    parts = {f"runs_{block}": partial(simulations, block, args) for block in range(BLOCKS)}
    parts |= {name: partial(shared_set, name, args) for name in SETS} | {"growth": growth}
    save_page("residence", "Residence times", page(measure_parts("residence", parts, args.parts)))


if __name__ == "__main__":
    main()
