"""The NOBIAS paper's Tables S1, S2, S6 and S7 and Figures S1, S3 and S4, under its own model."""

from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks.as_read import tracks_as_read
from benchmarks.nobias_paper_page import NAME, write_page
from benchmarks.parts import measure_parts, parts_parser
from benchmarks.peers.answers import Answer
from benchmarks.track_fits import COMMON, Case, measure
from benchmarks.track_sets import real_cells, simulated_file, simulated_set
from nobias_ppl.tracks.fit import fit_tracks
from nobias_ppl.tracks.simulate.switching import simulate_tracks

# The paper's rows, and the shared sets that follow them. No shared set is clean and abundant.
ROWS = {
    "standard abundant": None,
    "standard sparse": "clean_sparse",
    "blur abundant": "blur_abundant",
    "blur sparse": "blur_sparse",
}
SHORT = {"chains": 1, "draws": 100}


def simulate_like(name: str, n_tracks: int, n_steps: int) -> Case:
    """Our own tracks, with the parameters of a shared set."""
    design = simulated_file(name)[1]
    camera = {key: design[key] for key in ("frame_interval", "exposure", "localization_error")}
    tracks, truth = simulate_tracks(
        design["D"],
        transition_matrix=design["transition_matrix"],
        n_tracks=n_tracks,
        n_steps=n_steps,
        random_seed=1,
        **camera,
    )
    if not design["localization_error"]:
        tracks = replace(tracks, localization_error=0.0)
    return tracks_as_read(tracks), Answer(
        truth.D, truth.occupancy, labels=truth.state[tracks.steps]
    )


def fit(case: Case, **options: Any) -> dict[str, Any]:
    return measure(case, partial(fit_tracks, case[0], model="paper", **COMMON, **options))[0]


def mixture_case(table: str, row: str) -> Case:
    if ROWS[row] is None:
        return simulate_like(f"{table}_clean_sparse", 500, 100)
    return simulated_set(f"{table}_{ROWS[row]}")


def mixtures(table: str) -> dict[str, Any]:
    return {row: fit(mixture_case(table, row)) for row in ROWS}


def by_amount_of_data() -> dict[int, Any]:
    cases = {10 * n: simulate_like("s6_blur_sparse", n, 10) for n in (50, 200, 800, 3200)}
    return {steps: fit(case, **SHORT) for steps, case in cases.items()}


def by_length_of_run() -> dict[int, Any]:
    case = simulated_set("s6_blur_sparse")
    return {n: fit(case, chains=1, tune=0, draws=n) for n in (4, 16, 64, 256)}


def by_truncation() -> dict[int, Any]:
    case = simulate_like("s6_clean", 200, 100)
    return {n: fit(case, max_states=n, **SHORT) for n in (5, 10, 20)}


def by_stickiness() -> dict[int, Any]:
    case = simulated_set("s6_blur_sparse")
    return {
        kappa: fit(case, gamma=0.1, alpha=1, kappa=kappa, **SHORT)
        for kappa in (1, 10, 100, 1000, 10000)
    }


def figure_s4() -> dict[str, Any]:
    cases = {f"{t.upper()} {row}": mixture_case(t, row) for t in ("s1", "s2") for row in ROWS}
    cases["Halo-CTCF cell01"] = real_cells("CTCF")["CTCF cell01"][0], None
    return {name: fit(case, chains=2, tune=0, draws=40) for name, case in cases.items()}


PARTS = {
    "table_s1": partial(mixtures, "s1"),
    "table_s2": partial(mixtures, "s2"),
    "table_s6": lambda: fit(simulated_set("s6_blur_sparse")),
    "table_s7": lambda: fit(simulated_set("s7_blur_sparse_aniso")),
    "steps": by_amount_of_data,
    "draws": by_length_of_run,
    "max_states": by_truncation,
    "kappa": by_stickiness,
    "figure_s4": figure_s4,
}


def main() -> None:
    chosen = parts_parser(__doc__).parse_args().parts
    fit((simulate_tracks(n_tracks=50, random_seed=1)[0], None), **SHORT)  # compiles, untimed
    if (stored := measure_parts(NAME, PARTS, chosen)).keys() == PARTS.keys():
        write_page(stored)


if __name__ == "__main__":
    main()
