"""The time and memory of `nobias batch` on real cells, beside hmmlearn's time on one data set."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import common
from benchmarks.peers import adapters
from benchmarks.peers.options import add_peer_options, installed
from benchmarks.track_sets import simulated_set
from nobias_ppl.files.result_folder import load_summary

NAME = "batch_speed"
OPTIONS = "--focal-depth 0.7 --cores 1 --seed 1"
METHOD = (
    f"`nobias batch {OPTIONS}` on five Halo-CTCF cells (Hansen et al. 2018) and five Halo-NLS "
    "cells (Heckert et al. 2022), with every report. They have 8,200 steps on average. A longer "
    "sheet repeats them. The unit is hmmlearn's CPU time for three starts on `s6_blur_sparse`, "
    "measured just before."
)


def run(count: int, out: Path | None) -> dict[str, Any]:
    source = common.shared_folder() / "data" / "tracks" / "cells" / "sheet.csv"
    rows = pd.read_csv(source)
    rows["file"] = [(source.parent / file).resolve() for file in rows["file"]]
    with tempfile.TemporaryDirectory() as folder:
        rows.iloc[np.arange(count) % len(rows)].to_csv(sheet := Path(folder, "s.csv"), index=False)
        out = out or Path(folder, "out")
        command = [sys.executable, "-m", "nobias_ppl", "batch", sheet, "--out", out]
        cost = common.run_measured([*command, *OPTIONS.split()], stdout=subprocess.DEVNULL)
        summary = load_summary(out)
    return {
        "Cells": count,
        "Converged": sum(cell["converged"] for cell in summary["cells"]),
        "States": summary["joint"]["n_states"],
        "CPU s": cost.cpu_seconds,
        "Peak memory (MB)": cost.peak_memory_mb,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peer_options(parser, "hmmlearn")
    parser.add_argument("--cells", type=int, nargs="+", default=[10, 100])
    parser.add_argument("--keep", type=Path, help="a new folder for the first batch's results")
    args = parser.parse_args()
    tracks, truth = simulated_set("s6_blur_sparse")
    peer = adapters.run_python_peer("hmmlearn", installed(args, "hmmlearn"), tracks, truth.D)[1]
    rows = [run(count, None if i else args.keep) for i, count in enumerate(args.cells)]
    rows = [row | {"In units": row["CPU s"] / peer.cpu_seconds} for row in rows]
    blocks = [f"{METHOD} It was {peer.cpu_seconds:.1f} s.", common.markdown_table(rows)]
    if further := rows[-1]["Cells"] - rows[0]["Cells"]:
        each = (rows[-1]["In units"] - rows[0]["In units"]) / further
        blocks.append(f"Each further cell costs {each:.2f} units.")
    common.save_results(NAME, {"hmmlearn_cpu_seconds": peer.cpu_seconds, "batches": rows})
    common.save_page(NAME, "The cost of a batch", blocks)


if __name__ == "__main__":
    main()
