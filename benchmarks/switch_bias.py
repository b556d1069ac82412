"""The camera model's bias where molecules switch at any time within a fully exposed frame."""

from dataclasses import replace

import numpy as np
from scipy.stats import sem

import nobias_ppl as nb
from benchmarks import common
from benchmarks.as_read import tracks_as_read
from benchmarks.track_fits import COMMON
from nobias_ppl.cli.demo import SIMULATION
from nobias_ppl.tracks.states.draws import state_draws

NAME = "switch_bias"
SIMULATIONS = 20
CASES = {
    "tenfold": {"D": (0.15, 1.5)},
    "a hundredfold": {"D": (0.015, 1.5)},
    "three states": {"D": (0.015, 0.15, 1.5)},
    "demo": SIMULATION,
}
METHOD = (
    f"{SIMULATIONS} simulations a case, each of 2,000 tracks of 10 steps, with 40 ms frames that "
    "are exposed throughout, 20 nm of noise and a switch every 10 frames on average. The last case "
    "is that of `nobias demo`: 200 tracks of 25 steps, whose middle state is a run. Each fit is "
    "one chain of 200 draws. Errors are means with their standard errors, relative for D. Covered "
    "counts the 95% intervals that hold the truth, among the fits with the right count."
)


def errors(case, seed):
    """For each quantity, every draw's error in each state. None if the count is wrong."""
    tracks, truth = nb.simulate_tracks(**case, random_seed=seed)
    draws = state_draws(
        nb.fit_tracks(tracks_as_read(replace(tracks, exposure=None)), chains=1, draws=200, **COMMON)
    )
    if draws.sizes["state"] != len(truth.D):
        return None
    moves = draws["transition_matrix"].to_numpy() - truth.transition_matrix
    return {
        "D": draws["D"].to_numpy() / truth.D - 1,
        "occupancy": draws["occupancy"].to_numpy() - truth.occupancy,
        "staying": np.diagonal(moves, axis1=1, axis2=2),
    }


def rows_of(label, case):
    fits = [fit for seed in range(SIMULATIONS) if (fit := errors(case, seed))]
    for state, value in enumerate(case["D"]):
        row = {"Case": label, "State's D": value}
        for name in fits[0]:
            draws = np.array([fit[name][:, state] for fit in fits])
            means, (lower, upper) = draws.mean(axis=1), np.quantile(draws, [0.025, 0.975], axis=1)
            row[f"Error of {name}"] = f"{means.mean():+.3f} ± {sem(means):.3f}"
            row[f"Covered ({name})"] = f"{((lower <= 0) & (upper >= 0)).sum()} of {len(fits)}"
        yield row


def main():
    rows = [row for item in CASES.items() for row in rows_of(*item)]
    common.save_results(NAME, {"rows": rows})
    common.save_page(NAME, "Switches inside a frame", [METHOD, common.markdown_table(rows)])


if __name__ == "__main__":
    main()
