"""False alarms and power of the comparison of conditions, on simulated cells that vary.

Pools of cells are simulated and fitted once. Each experiment then draws its cells from the pools
without replacement, so a null experiment is a random split of control cells.
"""

from collections import Counter
from typing import Any

import numpy as np

from benchmarks import common
from nobias_ppl.tracks.conditions.comparison import Cell, cell_quantities, compare_conditions
from nobias_ppl.tracks.fit import fit_tracks
from nobias_ppl.tracks.simulate.switching import simulate_tracks
from nobias_ppl.tracks.states.draws import state_draws

NAME = "conditions"
# Mean bound share, factor on the mobile D, and cells in the pool.
POOLS = {
    "no shift": (0.6, 1.0, 40),
    "bound share 0.6 → 0.4": (0.4, 1.0, 16),
    "mobile D × 1.5": (0.6, 1.5, 16),
}
SIZES = (3, 5, 10)
EXPERIMENTS = 1000
Quantities = dict[str, np.ndarray]


def fit_cell(bound: float, speed: float, rng: np.random.Generator) -> tuple[Quantities, int]:
    """Half of the cells have one mobile state, and half have two with the same geometric mean."""
    share = rng.normal(bound, 0.06)
    mobile = 2.0 * speed * rng.lognormal(0, 0.1) * np.array([[1.0], [1 / 3, 3.0]][rng.integers(2)])
    population = np.append(share, np.full(len(mobile), (1 - share) / len(mobile)))
    tracks, _ = simulate_tracks(
        np.append(0.02, mobile),
        rates=np.tile(4 * rng.lognormal(0, 0.2) * population, (len(population), 1)),
        n_tracks=int(rng.integers(200, 400)),
        geometric_lengths=True,
        frame_interval=0.01,
        localization_error=0.03,
        random_seed=rng,
    )
    seed = int(rng.integers(2**31))
    idata = fit_tracks(tracks, chains=1, draws=80, random_seed=seed, progressbar=False)
    draws = state_draws(idata)
    shares = draws["occupancy"].transpose("sample", "state").to_numpy()
    return cell_quantities(draws, shares, tracks.frame_interval), draws.sizes["state"]


def pooled_interval_excludes_zero(groups: list[list[Quantities]]) -> bool:
    """What pooling would say of the slow share: only each cell's own uncertainty counts."""
    means = [np.mean([cell["slow_share"].mean() for cell in group]) for group in groups]
    variance = sum(cell["slow_share"].var() / len(group) ** 2 for group in groups for cell in group)
    return abs(means[1] - means[0]) > 1.96 * np.sqrt(variance)


def experiments(
    control: list[Quantities], treated: list[Quantities], size: int, rng: np.random.Generator
) -> dict[str, Any]:
    declared = pooled = 0
    for _ in range(EXPERIMENTS):
        first = rng.permutation(len(control))
        second = first[size:] if treated is control else rng.permutation(len(treated))
        groups = [[control[i] for i in first[:size]], [treated[i] for i in second[:size]]]
        cells = [Cell(str(index), draws) for index, group in enumerate(groups) for draws in group]
        declared += any(test["shift"] for test in compare_conditions(cells))
        pooled += pooled_interval_excludes_zero(groups)
    return {"cells": size, "declared": declared / EXPERIMENTS, "pooled": pooled / EXPERIMENTS}


def main() -> None:
    rng = np.random.default_rng(1)
    fits = {
        name: [fit_cell(bound, speed, rng) for _ in range(count)]
        for name, (bound, speed, count) in POOLS.items()
    }
    pools = {name: [quantities for quantities, _ in pool] for name, pool in fits.items()}
    rates = {
        name: [experiments(pools["no shift"], pool, size, rng) for size in SIZES]
        for name, pool in pools.items()
    }
    counts = dict(sorted(Counter(count for pool in fits.values() for _, count in pool).items()))
    common.save_results(NAME, {"state_counts": counts, "rates": rates})
    rows = [
        {"Truth": name} | {f"{row['cells']} cells each": f"{row['declared']:.1%}" for row in found}
        for name, found in rates.items()
    ]
    rows.append(
        {"Truth": "no shift, judged by a pooled interval"}
        | {f"{row['cells']} cells each": f"{row['pooled']:.1%}" for row in rates["no shift"]}
    )
    resolved = ", ".join(f"{cells} with {count} states" for count, cells in counts.items())
    blocks = [
        f"{sum(counts.values())} cells of 2,000 to 4,000 steps were simulated and fitted (one "
        f"chain of 80 draws): {resolved}. Between cells, the bound share has a standard "
        "deviation of 0.06, the mobile D of 10% and the switching rate of 20%. Each figure is the "
        f"share of {EXPERIMENTS:,} experiments, drawn from those cells, in which any shift was "
        "declared. The experiments share cells, so the figures for power are rough.",
        common.markdown_table(rows),
    ]
    common.save_page(NAME, "Comparing conditions: false alarms and power", blocks)


if __name__ == "__main__":
    main()
