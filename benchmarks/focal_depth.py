"""The correction for defocusing: on 3-D simulations, and on cells with published bound shares."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks import common
from benchmarks.track_fits import COMMON, measure, measure_parts
from benchmarks.track_sets import real_cells
from nobias_ppl.page import content
from nobias_ppl.tracks.conditions.comparison import SLOW_BELOW
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.fit import fit_tracks
from nobias_ppl.tracks.simulate.switching import simulate_tracks
from nobias_ppl.tracks.states.draws import state_draws
from nobias_ppl.tracks.states.focal import corrected_occupancy
from nobias_ppl.tracks.states.summary import estimate

NAME = "focal_depth"
DEPTH = 0.7
# D, shares of the population, and how often a second a molecule draws its state anew.
SIMULATIONS = {
    "two states, no switching": ([0.02, 8.0], [0.3, 0.7], 0.0),
    "two states, switching": ([0.02, 4.0], [0.5, 0.5], 5.0),
    "three states, switching": ([0.02, 1.0, 12.0], [0.3, 0.2, 0.5], 3.0),
}


def fit(tracks: Tracks) -> dict[str, Any]:
    record, idata = measure(
        (tracks, None), partial(fit_tracks, tracks, **COMMON | {"max_draws": None})
    )
    draws = state_draws(idata)
    shares = corrected_occupancy(idata, draws, DEPTH)
    slow = draws["D"].transpose("sample", "state").to_numpy() < SLOW_BELOW
    return record | {
        "corrected": shares.mean(axis=0),
        "slow_observed": (draws["occupancy"] * (draws["D"] < SLOW_BELOW))
        .sum("state")
        .mean()
        .item(),
        "slow_corrected": estimate((shares * slow).sum(axis=1)),
    }


def simulate(D: list[float], population: list[float], rate: float) -> Tracks:
    return simulate_tracks(
        D,
        rates=np.tile(rate * np.array(population), (len(D), 1)),
        population=population,
        n_tracks=12_000,
        n_steps=8,
        geometric_lengths=True,
        frame_interval=0.0075,
        exposure=0.001,
        localization_error=0.035,
        focal_depth=DEPTH,
        random_seed=1,
    )[0]


def on_simulation(name: str) -> dict[str, Any]:
    return fit(simulate(*SIMULATIONS[name])) | {"population": SIMULATIONS[name][1]}


def on_cell(tracks: Tracks, answer: dict[str, Any]) -> dict[str, Any]:
    return fit(tracks) | {"published": answer.get("F_bound", answer.get("occupation_D_below_0p1"))}


def main() -> None:
    cells = real_cells("CTCF") | real_cells("NLS")
    parts = {name: partial(on_simulation, name) for name in SIMULATIONS}
    parts |= {name: partial(on_cell, *cell) for name, cell in cells.items()}
    results = measure_parts(NAME, parts)
    if results is None:
        return
    on_simulations = common.markdown_table(
        {
            "Simulation": name,
            "True shares": row["population"],
            "Shares of steps": row["occupancy"],
            "Corrected": row["corrected"],
            "Converged": row["converged"],
        }
        for name, row in results.items()
        if name in SIMULATIONS
    )
    on_cells = common.markdown_table(
        {
            "Cell": name,
            "D (µm²/s)": row["D"],
            "Slow share of steps": row["slow_observed"],
            "Corrected (95% interval)": content.estimate(row["slow_corrected"]),
            "Published": row["published"],
            "Difference": f"{row['slow_corrected']['mean'] - row['published']:+.3f}",
            "Converged": row["converged"],
        }
        for name, row in results.items()
        if name in cells
    )
    blocks = [
        f"Default fits, and corrected for a slab of {DEPTH} µm. The simulated molecules move "
        "in 3-D in a cell 4 µm thick, bleach, and start a new track each time they enter the "
        "slab.",
        on_simulations,
        f"On real cells, the slow share is that of the states below {SLOW_BELOW} µm²/s. The "
        "published figures are Spot-On's bound fraction for Halo-CTCF, and saSPT's for Halo-NLS.",
        on_cells,
    ]
    common.save_page(NAME, "Correction for defocusing", blocks)


if __name__ == "__main__":
    main()
