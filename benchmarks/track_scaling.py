"""Time and memory of one chain from 10⁴ to 10⁷ steps, in short tracks and in one long one."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import nobias_ppl as nb
from benchmarks import common
from nobias_ppl.page.content import color, new_figure

NAME = "track_scaling"
LAYOUTS = ("tracks of 10", "one track")
METHOD = (
    "One chain of 5 draws after its search for a start, on two states with `max_states=3`, in a "
    "process of its own. A pass is one sweep of the paper's model, or one evaluation of the camera "
    "likelihood; a converged fit takes about as many passes at any size. Memory is the peak of the "
    "whole process, simulation included."
)
CORES_METHOD = (
    "Wall time of the whole of `nobias fit` on three simulated states, with four chains to "
    "convergence and without report or classifier. Each is the faster of two runs."
)


def fit_one(model, layout, steps, path):
    length = 10 if layout == LAYOUTS[0] else steps
    tracks, _ = nb.simulate_tracks(
        D=(0.1, 1), n_tracks=steps // length, n_steps=length, random_seed=1
    )
    options = {
        "model": model,
        "max_states": 3,
        "chains": 1,
        "tune": 0,
        "draws": 5,
        "progressbar": False,
    }
    nb.fit_tracks(
        nb.simulate_tracks(n_tracks=50, random_seed=1)[0], **options
    )  # Loads the kernels.
    began = common.cpu_seconds()
    idata = nb.fit_tracks(tracks, random_seed=1, **options)
    Path(path).write_text(json.dumps([common.cpu_seconds() - began, idata.attrs["sweeps"]]))


def measure(model, layout, steps):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "times.json"
        call = (
            f"from benchmarks.{NAME} import fit_one; fit_one{(model, layout, steps, str(path))!r}"
        )
        cost = common.run_measured([sys.executable, "-c", call], stdout=subprocess.DEVNULL)
        seconds, passes = json.loads(path.read_text())
    return {
        "Model": model,
        "Layout": layout,
        "Steps": steps,
        "CPU s": seconds,
        "Passes": passes,
        "ns a step and pass": 1e9 * seconds / passes / steps,
        "Peak MB": cost.peak_memory_mb,
    }


def on_two_cores(steps):
    with tempfile.TemporaryDirectory() as name:
        nobias, file = [sys.executable, "-m", "nobias_ppl"], Path(name) / "tracks.csv"
        simulate = ["simulate", "tracks", f"--tracks={steps // 10}", "--seed=1", "--out", file]
        subprocess.run([*nobias, *simulate], check=True, stdout=subprocess.DEVNULL)
        fit = [*nobias, "fit", file, "--unit=um", "--frame-interval=0.04", "--seed=1"]
        fit += ["--no-report", "--no-classify", "--overwrite", "--out", Path(name) / "fit"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        rounds = [
            [common.run_measured([*fit, f"--cores={n}"], **quiet).wall_seconds for n in (1, 2)]
            for _ in range(2)
        ]
    one, two = np.min(rounds, axis=0)
    return {"Steps": steps, "One core, s": one, "Two cores, s": two, "Ratio": one / two}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", type=int, default=7, help="the power of ten to stop at")
    sizes = [10**power for power in range(4, parser.parse_args().largest + 1)]
    curves = [
        [measure(model, layout, steps) for steps in sizes]
        for model in ("camera", "paper")
        for layout in LAYOUTS
    ]
    rows = [row for curve in curves for row in curve]
    cores = [on_two_cores(steps) for steps in (20_000, 100_000, 500_000)]
    common.save_results(NAME, {"rows": rows, "cores": cores})
    figure = new_figure(8, 3.2)
    for axis, measured in zip(figure.subplots(1, 2), ("CPU s", "Peak MB"), strict=True):
        for index, curve in enumerate(curves):
            label = f"{curve[0]['Model']}, {curve[0]['Layout']}"
            axis.loglog(
                sizes,
                np.array([row[measured] for row in curve]),
                "o-",
                color=color(index),
                label=label,
            )
        axis.set(xlabel="Steps", ylabel=measured)
    axis.legend()
    figure.savefig(common.RESULTS / f"{NAME}.png", dpi=90)
    common.save_page(
        NAME,
        "Scaling with the number of steps",
        [
            METHOD,
            f"![Time and memory]({NAME}.png)",
            common.markdown_table(rows),
            "## Two cores against one",
            CORES_METHOD,
            common.markdown_table(cores),
        ],
    )


if __name__ == "__main__":
    main()
