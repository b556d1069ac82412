"""The comparison of conditions: false alarms, power, coverage and cost.

Name ``verdicts`` or ``scaling`` to repeat only that part.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks import common
from nobias_ppl.files.result_folder import load_summary
from nobias_ppl.tracks.conditions.effects import joint_effects
from nobias_ppl.tracks.conditions.joint_sampler import sample_joint
from nobias_ppl.tracks.conditions.shared_fits import estimate_cells
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.simulate.switching import simulate_tracks

NAME = "conditions"
STATES = [{"D": 0.02}, {"D": 2.0}]
EXPERIMENTS = 400
SCALING_OPTIONS = (
    "--unit um --frame-interval 0.01 --exposure 0.01 --motion brownian --max-states 3 --chains 1 "
    "--tune 10 --draws 40"
)


class Population(NamedTuple):
    """``release`` multiplies the rate of release alone, and ``variation`` every difference."""

    bound: float = 0.6
    release: float = 1.0
    variation: float = 1.0

    def truth(self) -> np.ndarray:
        """The median cell's quantities, in the order of ``effects.csv``."""
        off, on = 4 * (1 - self.bound) * self.release, 4 * self.bound
        share = on / (on + off)
        return np.array([share, share, 1 - share, off, 0.02, on, 2.0])

    def simulate(self, rng: np.random.Generator) -> Tracks:
        share = np.clip(rng.normal(self.bound, 0.06 * self.variation), 0.02, 0.98)
        pace = 4 * rng.lognormal(0, 0.2 * self.variation)
        return simulate_tracks(
            [0.02, 2.0 * rng.lognormal(0, 0.1 * self.variation)],
            rates=[[0, pace * (1 - share) * self.release], [pace * share, 0]],
            n_tracks=int(rng.integers(200, 400)),
            geometric_lengths=True,
            frame_interval=0.01,
            localization_error=0.03,
            random_seed=rng,
        )[0]


CONTROL, UNEVEN = Population(), Population(variation=2)
DROP, RELEASE = Population(bound=0.4), Population(release=2.5)
POOL_SIZES = {CONTROL: 200, UNEVEN: 150, DROP: 150, RELEASE: 100}
DESIGNS = {
    "no change": (CONTROL, CONTROL, 3),
    "no change, cells vary twice as much": (UNEVEN, UNEVEN, 3),
    "bound fraction 0.6 → 0.4": (CONTROL, DROP, 3),
    "release rate × 2.5": (CONTROL, RELEASE, 4),
}


def experiments(
    pools: dict[Population, xr.Dataset], first: Population, second: Population, size: int
) -> dict[str, float]:
    rng, tables = np.random.default_rng(2), []
    for _ in range(EXPERIMENTS):
        order = {p: iter(rng.permutation(POOL_SIZES[p])) for p in dict.fromkeys((first, second))}
        parts = [pools[p].isel(cell=[next(order[p]) for _ in range(size)]) for p in (first, second)]
        cells = xr.concat(parts, "cell").assign_coords(
            condition=("cell", [*"a" * size, *"b" * size])
        )
        tables.append(joint_effects(sample_joint(cells, random_seed=rng), cells))
    shift, lower, upper = (
        np.array([t[name] for t in tables]) for name in ("shift", "lower", "upper")
    )
    old, new = first.truth(), second.truth()
    truth, unchanged = np.append((new - old)[:3], (new / old)[3:]), np.isclose(old, new)
    covered = ((lower <= truth) & (truth <= upper)).mean(axis=0)
    return {
        "cells": size,
        "bound fraction": shift[:, 0].mean(),
        "release rate": shift[:, 3].mean(),
        "any other that did not change": shift[:, 1:][:, unchanged[1:]].any(axis=1).mean(),
        "coverage of the bound fraction": covered[0],
        "least coverage of another": covered[1:].min(),
    }


def verdicts() -> dict[str, Any]:
    rng, pools = np.random.default_rng(1), {}
    for population, count in POOL_SIZES.items():
        cells = [population.simulate(rng) for _ in range(count)]
        pools[population] = estimate_cells(cells, [""] * count, STATES, random_seed=1)
    return {name: experiments(pools, *design) for name, design in DESIGNS.items()}


def run_batch(sheet: Path, options: str) -> tuple[common.Cost, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "nobias_ppl", "batch", str(sheet), "--out", out]
        command += [*options.split(), "--seed", "1", "--cores", "1"]
        return common.run_measured(command, stdout=subprocess.DEVNULL), load_summary(out)


def scaling() -> list[dict[str, Any]]:
    rng, found = np.random.default_rng(3), []
    for count in (5, 50):
        with tempfile.TemporaryDirectory() as name:
            rows = [{"file": f"{i}.csv", "condition": "ab"[i % 2]} for i in range(count)]
            for row in rows:
                tracks = (CONTROL if row["condition"] == "a" else DROP).simulate(rng)
                table = pd.DataFrame(tracks.positions, columns=["x", "y"])
                table = table.assign(frame=tracks.frames, track=tracks.track_of_point)
                table.to_csv(Path(name, row["file"]), index=False)
            pd.DataFrame(rows).to_csv(sheet := Path(name, "sheet.csv"), index=False)
            cost, summary = run_batch(sheet, f"{SCALING_OPTIONS} --no-classify --no-report")
        found.append(
            {"Cells": count, "CPU s": cost.cpu_seconds, "CPU s a cell": cost.cpu_seconds / count}
            | {"Peak memory (MB)": cost.peak_memory_mb, "States": summary["joint"]["n_states"]}
        )
    return found


def verdict_blocks(record: dict[str, Any]) -> list[str]:
    rates = [
        {"Truth": name}
        | {k.capitalize(): x if k == "cells" else f"{x:.1%}" for k, x in row.items()}
        for name, row in record.items()
    ]
    return [
        "## Verdicts",
        f"{sum(POOL_SIZES.values())} cells of 2,000 to 4,000 steps of 10 ms were simulated, with D "
        "= 0.02 and 2 µm²/s, and fitted under two shared states as `batch` does. Between cells, "
        "the bound fraction has a standard deviation of 0.06, the free D of 10% and the pace of "
        f"switching of 20%. For each row, {EXPERIMENTS} experiments drew their cells from those, "
        "so the experiments overlap, and a rate near 5% has a standard error of 1.1 points. "
        "The next three columns after the cells of a condition give "
        "how often a change was declared, and the last two how often the interval held the truth.",
        common.markdown_table(rates),
    ]


def scaling_blocks(record: list[dict[str, Any]]) -> list[str]:
    return [
        "## Cost",
        f"Such cells, through `nobias batch {SCALING_OPTIONS} --no-classify --no-report`.",
        common.markdown_table(record),
    ]


def write_page(results: dict[str, Any]) -> None:
    parts = {"verdicts": verdict_blocks, "scaling": scaling_blocks}
    blocks = [b for name, part in parts.items() if name in results for b in part(results[name])]
    common.save_page(NAME, "Comparing conditions", blocks)


def main() -> None:
    parts = {"verdicts": verdicts, "scaling": scaling}
    results = {name: x for name, x in common.load_results(NAME).items() if name in parts}
    for name in sys.argv[1:] or parts:
        results[name] = parts[name]()
        common.save_results(NAME, results)
    write_page(common.load_results(NAME))


if __name__ == "__main__":
    main()
