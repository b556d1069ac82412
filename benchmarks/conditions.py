"""The comparison of conditions: false alarms, power and coverage.

Name ``rates``, ``intervals`` or ``extra_state`` to repeat only that part.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from benchmarks import common
from nobias_ppl.files.result_folder import load_result
from nobias_ppl.tracks.conditions.effects import joint_effects
from nobias_ppl.tracks.conditions.joint_sampler import sample_joint
from nobias_ppl.tracks.simulate.switching import simulate_tracks

NAME = "conditions"
EXPERIMENTS, JOINT_DRAWS = 300, 2000
OPTIONS = "--unit um --chains 1 --draws 150 --no-classify --no-report --seed 1 --cores 1"


class Population(NamedTuple):
    """``release`` multiplies the rate of release alone, and ``variation`` every difference.

    With an ``exponent`` the bound state is subdiffusive, and ``middle`` is a third state's share.
    """

    bound: float = 0.6
    release: float = 1.0
    variation: float = 1.0
    frame_interval: float = 0.01
    exponent: float = 1.0
    middle: float = 0.0

    def truth(self) -> dict[str, float]:
        """The median cell's quantities. A rate is left out where a third state adds to it."""
        off, on = 4 * (1 - self.bound) * self.release, 4 * self.bound
        share = on / (on + off) * (1 - self.middle)
        found = {"slow_share": share, "occupancy0": share, "D0": 0.02}
        if self.middle:
            return found | {"occupancy1": self.middle}
        return found | {"occupancy1": 1 - share, "leaving_rate0": off, "leaving_rate1": on, "D1": 2}

    def tables(self, count: int, rng: np.random.Generator) -> Iterator[pd.DataFrame]:
        """The cells' own values are spread by quantiles, so that a small pool has their law."""
        scores = ndtri((np.arange(count) + 0.5) / count)
        scores *= self.variation / scores.std()
        for bound, pace, free in zip(*(rng.permutation(scores) for _ in range(3)), strict=True):
            share, pace = self.bound + 0.06 * bound, 4 * np.exp(0.2 * pace)
            entry = np.array([share, self.middle / (1 - self.middle), (1 - share) * self.release])
            kept = np.flatnonzero(entry)
            tracks = simulate_tracks(
                np.array([0.02 * self.exponent, 0.4, 2.0 * np.exp(0.1 * free)])[kept],
                exponent=np.array([self.exponent, 1, 1])[kept],
                rates=np.tile(pace * entry[kept], (len(kept), 1)),
                n_tracks=int(rng.integers(200, 400)),
                geometric_lengths=True,
                frame_interval=self.frame_interval,
                exposure=0.01,
                localization_error=0.03,
                random_seed=rng,
            )[0]
            table = pd.DataFrame(tracks.positions, columns=["x", "y"])
            yield table.assign(frame=tracks.frames, track=tracks.track_of_point)


CONTROL, SUBDIFFUSIVE = Population(), Population(exponent=0.5)
POPULATIONS = {
    "control": CONTROL,
    "uneven": Population(variation=2),
    "drop": Population(bound=0.4),
    "release": Population(release=2.5),
    "10 ms": SUBDIFFUSIVE,
    "50 ms": SUBDIFFUSIVE._replace(frame_interval=0.05),
    "middle": Population(middle=1 / 3),
}
POOLS = {
    "rates": {"control": 20, "uneven": 16, "drop": 14, "release": 14},
    "intervals": {"10 ms": 7, "50 ms": 7},
    "extra_state": {"control": 6, "middle": 6},
}
DESIGNS = {
    "rates": {
        "no change": ("control", "control", 3),
        "no change, cells vary twice as much": ("uneven", "uneven", 3),
        "bound fraction 0.6 → 0.4": ("control", "drop", 3),
        "release rate × 2.5": ("control", "release", 4),
    },
    "intervals": {"no change, α = 0.5, filmed at 10 and 50 ms": ("10 ms", "50 ms", 3)},
    "extra_state": {"a third state holds a third": ("control", "middle", 3)},
}


def run_batch(sheet: Path, options: str) -> tuple[common.Cost, xr.DataTree, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "nobias_ppl", "batch", str(sheet), "--out", out]
        cost = common.run_measured([*command, *options.split()], stdout=subprocess.DEVNULL)
        return cost, *load_result(out)


def fit_pools(sizes: Mapping[str, int]) -> tuple[xr.Dataset, dict[str, Any]]:
    """One batch, with each pool of cells as a condition."""
    rng, rows = np.random.default_rng(1), []
    with tempfile.TemporaryDirectory() as folder:
        for name, count in sizes.items():
            for table in POPULATIONS[name].tables(count, rng):
                table.to_csv(Path(folder, file := f"{len(rows)}.csv"), index=False)
                rows.append((file, name, POPULATIONS[name].frame_interval, 0.01))
        columns = ["file", "condition", "frame_interval", "exposure"]
        pd.DataFrame(rows, None, columns).to_csv(sheet := Path(folder, "sheet.csv"), index=False)
        cost, idata, summary = run_batch(sheet, OPTIONS)
    states = (f"{x['motion']} ({len(x['found_in'])})" for x in summary["joint"]["states"])
    return idata["cell_estimates"].to_dataset(), {
        "Cells": len(rows),
        "States (pools that show each)": ", ".join(states),
        "Cells named as unlike": sum(bool(cell["misfit"]) for cell in summary["cells"]),
        "CPU s a cell": cost.cpu_seconds / len(rows),
        "Peak memory (MB)": cost.peak_memory_mb,
    }


def experiments(pools: xr.Dataset, first: str, second: str, size: int) -> dict[str, Any]:
    rng, tables = np.random.default_rng(2), []
    wanted = pools["quantity"].isin(["slow_share", "occupancy", "leaving_rate", "D", "mobile_D"])
    pools = pools.isel(parameter=wanted.data)
    for _ in range(EXPERIMENTS):
        order = {
            x: rng.permutation(np.flatnonzero(pools["condition"] == x)) for x in (first, second)
        }
        cells = pools.isel(cell=[*order[first][:size], *order[second][-size:]])
        cells = cells.assign_coords(condition=("cell", [*"a" * size, *"b" * size]))
        tables.append(joint_effects(sample_joint(cells, JOINT_DRAWS, rng), cells))
    table = pd.concat(tables, keys=range(EXPERIMENTS)).droplevel(1)
    table["name"] = table["quantity"] + table["state"].astype("string").fillna("")
    shift, lower, upper = (
        table.pivot(columns="name", values=x) for x in ("shift", "lower", "upper")
    )
    old, new = (pd.Series(POPULATIONS[name].truth()) for name in (first, second))
    if has_middle := bool(POPULATIONS[second].middle):
        old = old[new.index].mask(new.index == "occupancy1", 0)
    truth = (new - old).where(old.index.str.contains("share|occupancy"), new / old)
    covered = ((lower[old.index] <= truth) & (truth <= upper[old.index])).mean()
    unchanged = old.index[np.isclose(old, new)].drop("slow_share", errors="ignore")
    return {
        "cells": size,
        "bound fraction": shift["slow_share"].mean(),
        "release rate": None if has_middle else shift["leaving_rate0"].mean(),
        "third state": shift["occupancy1"].mean() if has_middle else None,
        "any other that did not change": shift[unchanged].any(axis=1).mean(),
        "coverage of the bound fraction": covered["slow_share"],
        "least coverage of another": covered.drop("slow_share").min(),
    }


def write_page(results: dict[str, Any]) -> None:
    parts = [results[name] for name in POOLS if name in results]
    rates = [
        {"Truth": name}
        | {
            k.capitalize(): "" if x is None else x if k == "cells" else f"{x:.0%}"
            for k, x in row.items()
        }
        for part in parts
        for name, row in part["verdicts"].items()
    ]
    sizes = (POOLS[name].items() for name in POOLS if name in results)
    pools = "; ".join(", ".join(f"{n} {x}" for x, n in batch) for batch in sizes)
    blocks = [
        "Cells of 2,000 to 4,000 steps of 10 ms were simulated, with D = 0.02 and 2 µm²/s. Between "
        "cells, the bound fraction has a standard deviation of 0.06, the free D of 10% and the "
        "pace of switching of 20%. The third state has D = 0.4. Each batch, by `nobias batch "
        f"{OPTIONS}`, settled the states for its pools of cells ({pools}), and fitted them.",
        common.markdown_table([part["batch"] for part in parts]),
        f"For each row below, {EXPERIMENTS} experiments drew their cells from those pools, under "
        "the pools' states. The experiments overlap, so a rate near 5% is uncertain by at least "
        "1.3 points, and one near 80% by about 10, which is mostly the chance of the pools. The "
        "four columns after the cells of a condition give how often a change was declared, and "
        "the last two how often the interval held the truth.",
        common.markdown_table(rates),
    ]
    common.save_page(NAME, "Comparing conditions", blocks)


def main() -> None:
    results = {name: x for name, x in common.load_results(NAME).items() if name in POOLS}
    for name in sys.argv[1:] or POOLS:
        pools, batch = fit_pools(POOLS[name])
        verdicts = {truth: experiments(pools, *design) for truth, design in DESIGNS[name].items()}
        results[name] = {"batch": batch, "verdicts": verdicts}
        common.save_results(NAME, results)
    write_page(common.load_results(NAME))


if __name__ == "__main__":
    main()
