"""Ten real cells by the default command: whether three seeds converge and agree, and how soon."""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import common
from benchmarks.parts import measure_parts, parts_parser
from benchmarks.peers import adapters
from benchmarks.peers.options import add_peer_options, installed
from benchmarks.track_fits import run_fit
from benchmarks.track_sets import simulated_set
from nobias_ppl.page.content import estimate

NAME, SEEDS = "real_cells", (1, 2, 3)
METHOD = (
    "The cells are Halo-CTCF (Hansen et al. 2018) and Halo-NLS (Heckert et al. 2022). Each is "
    "fitted by `nobias fit --focal-depth 0.7` on one core, with warm caches and without report or "
    "classifier. The states, the bound fraction and the free D are those of the first seed. The "
    "published bound fraction is Spot-On's for CTCF and saSPT's for NLS, which are "
    "[too low on movies with a known truth](movies.md). A time is the CPU time of the whole "
    "process, as a mean over the seeds. Its ratio is to hmmlearn's three starts on "
    "`s6_blur_sparse`, which run before and after each seed's ten fits."
)
_KEPT = ("converged", "n_states_posterior", "slow_share", "mobile_D", "diagnostics")


def cells():
    """Each cell's name and arguments."""
    folder = common.shared_folder() / "data" / "tracks" / "cells"
    for row in pd.read_csv(folder / "sheet.csv").to_dict("records"):
        given = ("pixel_size", "frame_interval", "exposure")
        options = [f"--{x.replace('_', '-')}={row[x]}" for x in given if not np.isnan(row[x])]
        yield Path(row["file"]).name, [str(folder / row["file"]), "--focal-depth=0.7", *options]


def published():
    path = common.shared_folder() / "data" / "tracks" / "files" / "manifest.json"
    files = json.loads(path.read_bytes())["files"]
    answers = {Path(x["path"]).name: x.get("published_answer") or {} for x in files}
    keys = ("F_bound", "occupation_D_below_0p1")
    return {name: answer[key] for name, answer in answers.items() for key in keys if key in answer}


def one_seed(args, seed):
    tracks, truth = simulated_set("s6_blur_sparse")
    peer = partial(
        adapters.run_python_peer, "hmmlearn", installed(args, "hmmlearn"), tracks, truth.D
    )
    before, fits = peer()[1], {}
    for name, arguments in cells():
        summary, _, cost = run_fit(arguments, seed=seed)
        checks = summary["fit_check"]["checks"]
        fits[name] = {key: summary[key] for key in _KEPT} | asdict(cost)
        fits[name]["D"] = [state["apparent_D"]["mean"] for state in summary["states"]]
        fits[name]["failed"] = [check["name"] for check in checks if not check["passed"]]
        print(seed, name, fits[name], flush=True)
    return {"hmmlearn": [before.cpu_seconds, peer()[1].cpu_seconds], "cells": fits}


def rows(parts):
    answers = published()
    for name, _ in cells():
        fits = [part["cells"][name] for part in parts]
        first, count = fits[0], len(fits[0]["D"])
        ratios = [
            x["cpu_seconds"] / np.mean(p["hmmlearn"]) for x, p in zip(fits, parts, strict=True)
        ]
        bound = [x["slow_share"]["mean"] for x in fits]
        yield {
            "Cell": name.split("134Hz_")[-1].split("_7ms")[0].removesuffix(".mat"),
            "States": f"{count} ({first['n_states_posterior'][str(count)]:.2f})",
            "D": ", ".join(f"{D:.2g}" for D in first["D"]),
            "Bound fraction": estimate(first["slow_share"]),
            "Published": answers.get(name),
            "Free D": estimate(first["mobile_D"]),
            "Failed checks": first["failed"],
            "Converged": f"{sum(x['converged'] for x in fits)} of {len(fits)}",
            "Seeds' range of the bound fraction": np.ptp(bound) if len(bound) > 1 else None,
            "CPU s": np.mean([x["cpu_seconds"] for x in fits]),
            "Ratio": np.mean(ratios),
        }


def main():
    parser = parts_parser(__doc__)
    add_peer_options(parser, "hmmlearn")
    args = parser.parse_args()
    for _, arguments in [*cells()][::5] if args.parts != ["page"] else ():
        run_fit([*arguments, "--chains=1", "--draws=4"])  # compiles, untimed
    runs = {f"seed_{seed}": partial(one_seed, args, seed) for seed in SEEDS}
    parts = list(measure_parts(NAME, runs, args.parts).values())
    table = list(rows(parts))
    times = [seconds for part in parts for seconds in part["hmmlearn"]]
    total = (
        f"The mean ratio is {np.mean([row['Ratio'] for row in table]):.2f}. hmmlearn took "
        f"{min(times):.1f} to {max(times):.1f} s."
    )
    if len(parts) < len(SEEDS):
        total += f" Only {len(parts)} of the {len(SEEDS)} seeds ran."
    common.save_page(NAME, "Real cells", [METHOD, common.markdown_table(table), total])


if __name__ == "__main__":
    main()
