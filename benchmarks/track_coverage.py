"""How often the camera model counts the states right and covers D, on fresh simulations."""

import argparse
from dataclasses import replace

import numpy as np

import nobias_ppl as nb
from benchmarks import common
from benchmarks.track_fits import COMMON

DESIGN = (
    "Each simulation has 1 to 4 states, 3 to 10 times apart in D, which leave at 2% to 15% a frame "
    "and at any time within it. It has 3,000 to 12,000 steps in tracks of mean length 4 to 60, a "
    "frame of 5 to 50 ms, any exposure, noise of 0.2 to 1.5 times the slowest state's step, and up "
    "to 10% of the frames missing. The fit is told only the frame interval, and stops at 1,500 "
    "draws."
)


def simulate(index):
    rng = np.random.default_rng([2026, index])
    count, interval = 1 + index % 4, rng.uniform(0.005, 0.05)
    D = 10 ** rng.uniform(-2.3, -1) * np.cumprod(
        [1, *np.exp(rng.uniform(*np.log([3, 10]), count - 1))]
    )
    moves = rng.uniform(0.3, 1, (count, count)) * (1 - np.eye(count))
    rates = (
        moves
        / np.maximum(moves.sum(axis=1, keepdims=True), 1e-9)
        * rng.uniform(0.02, 0.15, (count, 1))
    )
    length = int(np.exp(rng.uniform(*np.log([4, 60]))))
    tracks, truth = nb.simulate_tracks(
        D=D,
        rates=rates / interval,
        n_tracks=int(rng.uniform(3000, 12_000) / length),
        n_steps=length,
        geometric_lengths=bool(rng.integers(2)),
        frame_interval=interval,
        exposure=interval * rng.choice([rng.random(), 1]),
        localization_error=rng.uniform(0.2, 1.5) * np.sqrt(2 * D[0] * interval),
        missing=rng.choice([0, rng.uniform(0, 0.1)]),
        random_seed=index,
    )
    return replace(tracks, exposure=None), truth


def run(index):
    tracks, truth = simulate(index)
    idata = nb.fit_tracks(tracks, **COMMON)
    table = nb.summarize(idata)
    row = {
        "true": truth.D,
        "found": table["D"].tolist(),
        "converged": bool(idata.attrs["converged"]),
    }
    if len(table) == len(truth.D):
        row["covered"] = ((table["D_lower"] <= truth.D) & (table["D_upper"] >= truth.D)).tolist()
    print(index, row, flush=True)
    return row


def tally(label, rows):
    covered = [flag for row in rows for flag in row.get("covered", [])]
    return {
        "True states": label,
        "Simulations": len(rows),
        "Converged": sum(row["converged"] for row in rows),
        "Count right": sum("covered" in row for row in rows),
        "D covered, where the count is right": f"{sum(covered)} of {len(covered)}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, default=48)
    rows = [run(index) for index in range(parser.parse_args().simulations)]
    table = [tally(count, rows[count - 1 :: 4]) for count in range(1, 5)] + [tally("All", rows)]
    common.save_results("track_coverage", {"table": table, "simulations": rows})
    common.save_page(
        "track_coverage", "State count and 95% intervals", [DESIGN, common.markdown_table(table)]
    )


if __name__ == "__main__":
    main()
