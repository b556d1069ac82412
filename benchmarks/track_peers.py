"""nobias and its peers on the same tracks, in one run.

Each peer is a copy that you have installed. One that you do not name is shown as not run,
or keeps the accuracy that was stored for it on a shared set.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import common, published_tracks
from benchmarks.peers import adapters
from benchmarks.peers.answers import Answer, read_ours, read_smaug, read_vbspt, score
from benchmarks.peers.options import IN_PYTHON, add_peer_options
from benchmarks.track_sets import BROWNIAN_SETS, simulated_file, simulated_set
from nobias_ppl.cli.track_options import add_track_options, track_keywords
from nobias_ppl.errors import InputError
from nobias_ppl.page.content import color, new_figure
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.readers.read_tracks import read_tracks

NAME = "track_peers"
PUBLISHED = {
    "s6_blur_sparse": ("S6", published_tracks.TABLE_S6),
    "s7_blur_sparse_aniso": ("S7", published_tracks.TABLE_S7),
}
CAMERA, PAPER = "nobias camera", "nobias paper"
METHOD = (
    "Times are of the whole process, with one BLAS thread. The tools take turns, and each keeps "
    "its fastest round. nobias runs four chains to "
    "convergence, with warm caches and without report or classifier. vbSPT searches down from 10 "
    "states, twice, under Octave with its C kernels. ExTrack (one start), hmmlearn and dynamax "
    "(three starts) are told the number of states. saSPT's spectrum is cut between the true D "
    "values, or between ours if there is no truth. The error of D is the mean relative error over "
    "the states, and Covered counts the 95% intervals that hold the true D. SMAUG's labels are "
    "of one draw, and its time is left out, because Octave runs it far more slowly than MATLAB."
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--set", default="s6_blur_sparse", choices=BROWNIAN_SETS, help="a shared simulation")
    add("--first", type=int, metavar="N", help="only the first N tracks of that set")
    add("--tracks", type=Path, metavar="FILE", help="your own tracks instead; needs --out")
    add("--out", type=Path, metavar="DIR", help="where to write (default benchmarks/results)")
    add_peer_options(parser, "vbSPT", "SMAUG", *IN_PYTHON)
    add("--rounds", type=int, default=3, help="times to run each tool (default 3)")
    add("--smaug-sweeps", type=int, help="SMAUG runs only if given; its own 10000 take days")
    add("--vbspt-result", type=Path, metavar="MAT", help="a result that vbSPT saved in MATLAB")
    add("--vbspt-unit", choices=("um", "nm"), help="the length unit behind that result")
    add("--smaug-result", type=Path, metavar="MAT", help="a result that SMAUG saved in MATLAB")
    add_track_options(parser)
    args = parser.parse_args()
    if args.tracks and not args.out:
        parser.error("--tracks needs --out")
    if args.first is not None and (args.tracks or args.first < 1):
        parser.error("--first takes a positive number, and applies only to a shared set")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.vbspt_result and not args.vbspt_unit:
        parser.error("--vbspt-result needs --vbspt-unit, because the file does not record it")
    return args


def option_words(keywords: dict[str, Any]) -> list[str]:
    """Keywords of ``read_tracks`` as the options of ``nobias fit``."""
    words = []
    for name, value in keywords.items():
        option = f"--{name.replace('_', '-')}"
        if name == "frames" and value is not None:
            value = ":".join("" if limit is None else str(limit) for limit in value)
        if value is not None and value is not False:
            words.append(option if value is True else f"{option}={value}")
    return words


def run_ours(words: list[str], tracks: Tracks, truth: Answer | None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "nobias_ppl", "fit", *words, "--out", folder]
        command += ["--seed", "1", "--cores", "1", "--no-report", "--no-classify"]
        cost = common.run_measured(command, stdout=subprocess.DEVNULL)
        summary = json.loads((Path(folder) / "summary.json").read_text())
        record = score(read_ours(Path(folder), tracks), truth) | asdict(cost)
    return record | {
        "converged": summary["converged"],
        "ess_per_second": summary["diagnostics"]["min_ess_bulk"] / cost.cpu_seconds,
    }


def run_peer(
    call: Callable[[Path], tuple[Answer, common.Cost]], place: Path | None, truth: Answer | None
) -> dict[str, Any]:
    if place is None:
        return {"not_run": "not installed"}
    try:
        answer, cost = call(place)
    except adapters.NotRun as reason:
        return {"not_run": str(reason)}
    return score(answer, truth) | asdict(cost)


def one_round(
    args: argparse.Namespace, words: list[str], tracks: Tracks, truth: Answer | None
) -> dict[str, Any]:
    measured = {
        CAMERA: run_ours(words, tracks, truth),
        PAPER: run_ours([*words, "--model", "paper"], tracks, truth),
        "vbSPT": run_peer(partial(adapters.run_vbspt, tracks=tracks), args.vbspt, truth),
    }
    D = measured[CAMERA]["D"] if truth is None else truth.D
    for tool in IN_PYTHON:
        call = partial(adapters.run_python_peer, tool.lower(), tracks=tracks, D=D)
        measured[tool] = run_peer(call, getattr(args, tool.lower()), truth)
    return measured


def measure(args: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    if args.tracks:
        path, keywords = args.tracks, track_keywords(args)
        tracks, truth = read_tracks(path, **keywords), None
    else:
        path, keywords = simulated_file(args.set)[0], {"unit": "um"}
        if args.first:
            points, path = pd.read_csv(path), scratch / "first_tracks.csv"
            kept = points["track"].isin(points["track"].unique()[: args.first])
            points[kept].to_csv(path, index=False)
        tracks, truth = simulated_set(args.set, path)
        if args.first:
            truth = replace(truth, occupancy=np.bincount(truth.labels) / len(truth.labels))
        for name in ("frame_interval", "exposure", "localization_error"):
            keywords[name] = getattr(tracks, name)
    imported = {}
    if args.vbspt_result:
        unit = {"um": 1.0, "nm": 1e-3}[args.vbspt_unit]
        imported["vbSPT"] = score(read_vbspt(args.vbspt_result, unit), truth)
    if args.smaug_result:
        imported["SMAUG"] = score(read_smaug(args.smaug_result), truth)

    words = [str(path), *option_words(keywords | {"focal_depth": args.focal_depth})]
    if args.set.endswith("aniso") and not args.tracks:
        words.append("--anisotropic")
    for model in ("camera", "paper"):  # warms the caches
        run_ours([*words, "--model", model, "--chains=1", "--draws=4", "--tune=4"], tracks, None)
    rounds = [one_round(args, words, tracks, truth) for _ in range(args.rounds)]
    measured = {
        tool: min((found[tool] for found in rounds), key=lambda r: r.get("cpu_seconds", np.inf))
        for tool in rounds[0]
    }
    measured["SMAUG"] = {"not_run": "it needs days under Octave; see --smaug-sweeps"}
    if args.smaug_sweeps:
        smaug = partial(adapters.run_smaug, tracks=tracks, sweeps=args.smaug_sweeps)
        # Octave has no JIT, so its time says nothing of SMAUG's speed in MATLAB.
        found = run_peer(smaug, args.smaug, truth) | {"version": f"({args.smaug_sweeps} sweeps)"}
        measured["SMAUG"] = {k: v for k, v in found.items() if not k.endswith(("seconds", "_mb"))}
    return {
        "n_steps": len(tracks.steps),
        "rounds": args.rounds,
        "truth": None if truth is None else score(truth, None),
        "measured": measured,
        "imported": imported,
        "recorded": {} if truth is None or args.first else recorded(args.set, truth),
    }


def recorded(name: str, truth: Answer) -> dict[str, Any]:
    """For each tool, the longest run in the shared folder's records."""
    records = json.loads((common.shared_folder() / "data" / "peers.json").read_text())
    return {
        record["tool"]: score(Answer(np.array(record["D"]), np.array(record["weights"])), truth)
        | {key: record[key] for key in ("cpu_seconds", "label_accuracy")}
        for record in sorted(records, key=lambda record: record["cpu_seconds"])
        if record["dataset"] == name and record["D"]
    }


def table(records: dict[str, Any]) -> str:
    headings = {
        "n_states": "States",
        "D": "D (µm²/s)",
        "occupancy": "Occupancy",
        "D_error": "Error of D",
        "covered": "Covered",
        "label_accuracy": "Label accuracy",
        "cpu_seconds": "CPU s",
        "converged": "Converged",
        "ess_per_second": "ESS a CPU s",
        "peak_memory_mb": "Peak MB",
    }
    used = [key for key in headings if any(key in record for record in records.values())]
    return common.markdown_table(
        {"Tool": f"{tool} {record.get('version') or ''}".strip()}
        | {headings[key]: record.get(key) for key in used}
        | ({headings["D"]: f"not run: {record['not_run']}"} if "not_run" in record else {})
        for tool, record in records.items()
    )


def describe(name: str, result: dict[str, Any]) -> list[str]:
    measured, earlier = result["measured"], result.get("earlier", {})
    truth = {"truth": result["truth"]} if result["truth"] else {}
    blocks = [f"## {name}: {result['n_steps']:,} steps"]
    blocks.append(f"### Measured in one run, best of {result['rounds']}")
    rows = {tool: record for tool, record in measured.items() if tool not in earlier}
    blocks += [table(truth | rows), f"![Each tool side by side]({NAME}_{name}.png)"]
    if earlier:
        blocks += ["### Measured by this benchmark in an earlier run", table(earlier)]
    if result["imported"]:
        blocks += ["### Imported from MATLAB result files", table(result["imported"])]
    if result["recorded"]:
        blocks += [
            "### Recorded earlier, on the same tracks",
            "These are the shared folder's records, from another run: form no ratio with them. "
            "NOBIAS and SMAUG had their inner loops rewritten in C, and their labels are of one "
            "draw. Spot-On was told the number of states.",
            table(result["recorded"]),
        ]
    if name in PUBLISHED:
        number, rows = PUBLISHED[name]
        blocks += [
            f"### Published in Table {number} of the NOBIAS paper",
            "These are from the authors' own tracks, with the same D, and from MATLAB.",
            common.markdown_table(
                {"Tool": tool, "States": len(D), "D (µm²/s)": D, "Occupancy (%)": shares, "s": time}
                for tool, (D, shares, time) in rows.items()
            ),
        ]
    return blocks


def plot(records: dict[str, Any], path: Path) -> None:
    """The accuracy of each tool, or its time where there is no truth."""
    ran = {tool: record for tool, record in records.items() if "not_run" not in record}
    keys = {"D_error": "Mean relative error of D", "label_accuracy": "Label accuracy"}
    if "label_accuracy" not in ran[CAMERA]:
        keys = {"cpu_seconds": "CPU seconds", "peak_memory_mb": "Peak MB"}
    figure = new_figure(height=2.8)
    colors = [color(0 if tool.startswith("nobias") else 9) for tool in ran]
    for axes, key in zip(figure.subplots(1, 2, sharey=True), keys, strict=True):
        bars = axes.barh(list(ran), [r.get(key, np.nan) for r in ran.values()], color=colors)
        axes.bar_label(bars, fmt="%.3g", padding=2)
        axes.set(xlabel=keys[key], xmargin=0.15, ylim=(len(ran) - 0.5, -0.5))
    figure.savefig(path, dpi=90)


def kept_from(stored: dict[str, Any], measured: dict[str, Any]) -> dict[str, Any]:
    """The stored accuracy of the peers that did not run now. Their times are not comparable."""
    return {
        tool: {key: value for key, value in record.items() if not key.endswith("seconds")}
        for run in ("earlier", "measured")
        for tool, record in stored.get(run, {}).items()
        if "not_run" in measured.get(tool, {}) and "not_run" not in record
    }


def main() -> None:
    args = parse_arguments()
    folder = args.out or common.RESULTS
    name = "your_tracks" if args.tracks else args.set + (f"_first_{args.first}" * bool(args.first))
    try:
        with tempfile.TemporaryDirectory() as scratch:
            result = measure(args, Path(scratch))
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
    stored = common.load_results(NAME, folder)["sets"] if (folder / f"{NAME}.json").exists() else {}
    result["earlier"] = {} if args.tracks else kept_from(stored.get(name, {}), result["measured"])
    sets = common.save_results(NAME, {"sets": stored | {name: result}}, folder)
    plot(result["measured"] | result["earlier"], folder / f"{NAME}_{name}.png")
    blocks = [block for item in sorted(sets["sets"].items()) for block in describe(*item)]
    common.save_page(NAME, "Tracks: nobias beside its peers", [METHOD, *blocks], folder)
    print(f"Wrote {folder / NAME}.md.")


if __name__ == "__main__":
    main()
