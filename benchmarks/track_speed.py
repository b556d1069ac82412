"""The speed of track fits, as ratios to other tools and to an earlier release.

A part whose peer you do not name keeps its stored figures. The fits that stand beside ExaTrack
are those of ``benchmarks.track_accuracy``, so run that first.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import nobias_ppl as nb
from benchmarks import common, track_accuracy
from benchmarks.parts import measure_parts, parts_parser, stored_parts
from benchmarks.peers import adapters
from benchmarks.peers.answers import confusion
from benchmarks.peers.options import add_peer_options, installed
from benchmarks.track_fits import run_fit, warm_caches
from benchmarks.track_sets import fit_arguments, simulated_set, true_states
from benchmarks.track_speed_page import (
    AGAINST_EXATRACK,
    FEW_DRAWS,
    IN_TURNS,
    NAME,
    POWERS,
    write_page,
)


def time_fit(arguments: list[str], package: Path | None = None) -> dict[str, Any]:
    summary, _, cost = run_fit(arguments, package)
    kept = ("converged", "n_states", "n_states_posterior", "diagnostics")
    D = [state["D"]["mean"] for state in summary["states"]]
    return asdict(cost) | {key: summary[key] for key in kept} | {"D": D}


def in_turns(args: argparse.Namespace) -> dict[str, Any]:
    """Each peer's fastest round on s6_blur_sparse, and ours on that and the other sets."""
    hmmlearn, vbspt = installed(args, "hmmlearn"), installed(args, "vbSPT")
    tracks, truth = simulated_set("s6_blur_sparse")
    tools = {name: partial(time_fit, fit_arguments(name)) for name in IN_TURNS}
    tools["vbSPT"] = lambda: asdict(adapters.run_vbspt(vbspt, tracks)[1])
    tools["hmmlearn"] = lambda: asdict(
        adapters.run_python_peer("hmmlearn", hmmlearn, tracks, truth.D)[1]
    )
    rounds = [{tool: run() for tool, run in tools.items()} for _ in range(args.rounds)]
    best = {tool: min((r[tool] for r in rounds), key=lambda r: r["cpu_seconds"]) for tool in tools}
    return best | {"rounds": args.rounds}


def exatrack(args: argparse.Namespace, name: str) -> dict[str, Any]:
    places = installed(args, "ExaTrack"), installed(args, "ExaTrack-python")
    tracks, truth = simulated_set(name)
    kinds = [state["motion"] for state in true_states(name)]
    answer, cost = adapters.run_exatrack(*places, tracks, kinds)
    counts = confusion(answer.labels, truth.labels)
    return asdict(cost) | {"D": answer.D, "confusion": counts} | answer.details


def three_states(power: int, package: Path | None = None) -> dict[str, Any]:
    """The default fit of the simulator's three Brownian states, in tracks of ten steps."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "tracks.csv"
        simulate = ["simulate", "tracks", f"--tracks={10 ** (power - 1)}", "--seed=1", "--out"]
        command = [sys.executable, "-m", "nobias_ppl", *simulate, file]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        told = [str(file), "--unit=um", "--frame-interval=0.04", "--exposure=0.04"]
        return time_fit(told, package) | {"input": hashlib.sha256(file.read_bytes()).hexdigest()}


def earlier_release(args: argparse.Namespace) -> dict[str, Any]:
    package = installed(args, "release")
    if not (package / "nobias_ppl").is_dir():
        raise adapters.NotRun(f"{package} is not a checkout of this project")
    warm_caches(package)
    return three_states(6, package)


def short_chain(steps: int, path: str) -> None:
    tracks = nb.simulate_tracks(n_tracks=steps // 10, random_seed=1)[0]
    began = common.cpu_seconds()
    idata = nb.fit_tracks(
        tracks, chains=1, tune=0, draws=FEW_DRAWS, random_seed=1, progressbar=False
    )
    record = {
        "fit_seconds": common.cpu_seconds() - began,
        "n_states": idata["states"].sizes["state"],
    }
    Path(path).write_text(json.dumps(record))


def scaling(power: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "record.json"
        call = f"from benchmarks.{NAME} import short_chain; short_chain{(10**power, str(path))!r}"
        cost = common.run_measured([sys.executable, "-c", call], stdout=subprocess.DEVNULL)
        return asdict(cost) | json.loads(path.read_text())


def demo() -> dict[str, Any]:
    """Twice, starting with empty caches of numba, PyTensor and matplotlib."""
    with tempfile.TemporaryDirectory() as folder:
        caches = [
            f"NUMBA_CACHE_DIR={folder}/numba",
            f"PYTENSOR_FLAGS=base_compiledir={folder}/pytensor",
            f"MPLCONFIGDIR={folder}/matplotlib",
        ]
        command = ["env", *caches, sys.executable, "-m", "nobias_ppl", "demo", "--cores=1"]
        command += ["--out", os.path.join(folder, "demo")]
        run = partial(common.run_measured, command, stdout=subprocess.DEVNULL)
        costs = {state: asdict(run()) for state in ("cold", "warm")}
        summary = json.loads((Path(folder) / "demo" / "summary.json").read_text())
    return {state: cost | {"converged": summary["converged"]} for state, cost in costs.items()}


def main() -> None:
    parser = parts_parser(__doc__)
    add_peer_options(parser, "hmmlearn", "vbSPT", "ExaTrack", "ExaTrack-python")
    parser.add_argument("--release", type=Path, help="a checkout of commit 1cc6cee")
    parser.add_argument("--rounds", type=int, choices=range(1, 10), default=1, metavar="N")
    args = parser.parse_args()
    parts = {"turns": partial(in_turns, args)}
    parts |= {f"exatrack_{name}": partial(exatrack, args, name) for name in AGAINST_EXATRACK}
    parts |= {"release_1e6": partial(earlier_release, args)}
    parts |= {f"default_1e{power}": partial(three_states, power) for power in (4, 6)}
    parts |= {f"scaling_1e{power}": partial(scaling, power) for power in POWERS}
    if not all(part.startswith(("page", "exatrack", "release", "demo")) for part in args.parts):
        warm_caches()
    measured = measure_parts(NAME, parts | {"demo": demo}, args.parts)
    write_page(stored_parts(track_accuracy.NAME) | measured)


if __name__ == "__main__":
    main()
