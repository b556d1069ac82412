"""CPU time of one draw of the labels at 10 states, beside dynamax's jitted sampler."""

import argparse
import os
import subprocess
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

import nobias_ppl as nb
from benchmarks import common
from benchmarks.track_sets import real_cells
from nobias_ppl.tracks.paper.kernels.gaussian import log_emissions
from nobias_ppl.tracks.paper.kernels.gaussian_hmm import draw_labels, pack_steps

STATES = 10
ROUNDS = 5
METHOD = (
    "Nanoseconds of CPU time for each step, on one core and in float32. The two take turns for "
    f"{ROUNDS} rounds of 8 repeats, and each keeps its best. "
    "Ours includes the emissions, the random numbers, the labels and their sufficient statistics. "
    "dynamax is handed the emissions, and its tracks are batched by length."
)


def compare(name, tracks, python):
    links, rng = nb.GaussianSteps.links_of(tracks), np.random.default_rng(0)
    steps, mean = links.displacement, np.zeros((STATES, 2))
    rows = 0.2 / STATES + 0.8 * np.vstack([np.eye(STATES), np.full(STATES, 1 / STATES)])
    covariance = np.geomspace(0.02, 0.5, STATES)[:, None, None] ** 2 * np.eye(2)
    data, labels = pack_steps(steps, links.starts), np.empty(len(steps), np.int8)
    timer = timeit.Timer(
        lambda: draw_labels(rng, data, rows, mean, covariance, labels), timer=time.process_time
    )
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        path, table = Path(folder) / "input.npz", log_emissions(steps, mean, covariance)
        np.savez(
            path, rows=rows.astype(np.float32), table=table.astype(np.float32), starts=links.starts
        )
        script = Path(__file__).parent / "peers" / "time_dynamax_labels.py"
        for _ in range(ROUNDS):
            ours.append(min(timer.repeat(8, 50)) / 50)
            if python:
                theirs.append(float(subprocess.check_output([python, script, path])))
    row = {"Tracks": name, "Steps": len(steps), "nobias": min(ours) / len(steps) * 1e9}
    if not python:
        return row | {"dynamax": "not run"}
    return row | {"dynamax": min(theirs) / len(steps) * 1e9, "Ratio": min(theirs) / min(ours)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--dynamax",
        metavar="PYTHON",
        default=os.environ.get("NOBIAS_DYNAMAX"),
        help="the Python of an environment that has dynamax",
    )
    python = parser.parse_args().dynamax
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    cases = {
        "2,000 of 10 steps": nb.simulate_tracks(n_tracks=2000, n_steps=10, random_seed=1)[0],
        "500 of 100 steps": nb.simulate_tracks(n_tracks=500, n_steps=100, random_seed=1)[0],
        "Halo-CTCF cell01, ragged": real_cells("CTCF")["CTCF cell01"][0],
    }
    rows = [compare(name, tracks, python) for name, tracks in cases.items()]
    common.save_results("label_speed", {"rows": rows})
    common.save_page("label_speed", "Sampling labels", [METHOD, common.markdown_table(rows)])


if __name__ == "__main__":
    main()
