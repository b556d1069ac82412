"""Time and memory of unmixing: whole converged runs, a scan by NMF, and growth with the genes."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import nobias_ppl as nb
from benchmarks.common import RESULTS, markdown_table, run_measured, save_page, save_results

_NMF_SCAN = """
import sys, pandas as pd
from benchmarks.unmixing_peers import nmf
values = pd.read_csv(sys.argv[1], index_col=0).to_numpy()
for count in range(2, 9):
    nmf(values, count, max_iter=200)
"""
_FIXED_LENGTH = """
import sys, numpy as np, nobias_ppl as nb
nb.unmix(np.load(sys.argv[1]), scale="linear", chains=2, draws=50, tune=20, cores=1, random_seed=0,
         progressbar=False)
"""


def _costs(cost):
    return {"CPU s": cost.cpu_seconds, "wall s": cost.wall_seconds, "peak MB": cost.peak_memory_mb}


def _write(folder, *shape):
    path = folder / ("x".join(map(str, shape)) + ".csv")
    nb.simulate_mixtures(*shape, random_seed=0)[0].round(2).to_csv(path)
    return path


def _unmix(matrix, model, *options):
    out = matrix.with_suffix("")
    command = [sys.executable, "-m", "nobias_ppl", "unmix", matrix, "--out", out, "--overwrite"]
    command += ["--scale", "linear", "--model", model, "--seed", "0", "--cores", "1", *options]
    cost = run_measured(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    summary = json.loads((out / "summary.json").read_text())
    found = {"R found": summary["n_factors"], "converged": summary["converged"]}
    return _costs(cost) | found | {"least ESS": summary["diagnostics"]["min_ess_bulk"]}


def _scan(matrix):
    return _costs(run_measured([sys.executable, "-c", _NMF_SCAN, matrix]))


def converged_runs(folder):
    rows = []
    for model in ("paper", "robust"):  # fills the caches
        _unmix(_write(folder, 200, 30, 3), model, "--draws", "5")
    for shape in ((12_000, 267, 4), (12_000, 267, 6)):
        matrix = _write(folder, *shape)
        methods = {
            "paper": partial(_unmix, matrix, "paper", "--no-report"),
            "robust, with its report": partial(_unmix, matrix, "robust"),
            "NMF scan": partial(_scan, matrix),
        }
        for name, run in methods.items():
            rows.append({"matrix": "{:,} × {}, R = {}".format(*shape), "method": name} | run())
    return rows


def growth(folder):
    rows, path = [], folder / "matrix.npy"
    for n_genes in (15_000, 30_000, 60_000):
        np.save(
            path, np.ascontiguousarray(nb.simulate_mixtures(n_genes, 1000, 4, random_seed=0)[0])
        )
        cost = run_measured([sys.executable, "-c", _FIXED_LENGTH, path])
        rows.append({"genes": n_genes} | _costs(cost))
    figure = Figure(figsize=(7, 2.6), layout="constrained")
    for axis, name in zip(figure.subplots(1, 2), ("CPU s", "peak MB"), strict=True):
        axis.plot([row["genes"] for row in rows], [row[name] for row in rows], "o-")
        axis.set(xlabel="Genes, in 1,000 samples", ylabel=name, xlim=(0, None), ylim=(0, None))
    figure.savefig(RESULTS / "unmixing_growth.png", dpi=80)
    return rows


def main():
    with tempfile.TemporaryDirectory() as folder:
        parts = {"converged": converged_runs(Path(folder)), "growth": growth(Path(folder))}
    results = save_results("unmixing_speed", parts)
    save_page(
        "unmixing_speed",
        "Time and memory of unmixing",
        [
            "## Converged runs",
            "The whole of `nobias unmix` with R free, from reading the CSV to writing the results, "
            "with warm caches and on one core. Compare the CPU times: wall times depend on what "
            "else ran. The NMF "
            "scan is scikit-learn's over R = 2 to 8 with 3 starts, each stopped at its default of "
            "200 iterations.",
            markdown_table(results["converged"]),
            "## Growth with the genes",
            "`nb.unmix` on an array of 1,000 samples, with two chains of 50 draws. The genes enter "
            "only before sampling, so a longer run adds the same time to every row.",
            markdown_table(results["growth"]),
            "![Time and memory against the number of genes](unmixing_growth.png)",
        ],
    )


if __name__ == "__main__":
    main()
