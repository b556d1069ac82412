"""``nobias demo``: the whole job of ``fit`` on simulated tracks, printed beside their truth."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nobias_ppl.cli.fit_options import add_model_options
from nobias_ppl.cli.sampling_options import add_sampling_options
from nobias_ppl.errors import InputError

if TYPE_CHECKING:
    from nobias_ppl.tracks.simulate.switching import TrackTruth

LOCALIZATION_ERROR = 0.02  # µm
SIMULATION: dict[str, Any] = {
    "D": [0.02, 0.05, 3.0],
    "speed": [None, 3.0, None],
    "n_tracks": 200,
    "n_steps": 25,
    "frame_interval": 0.04,
    "rates": [[0, 1.0, 0.5], [1.0, 0, 1.0], [0.5, 1.0, 0]],
    "localization_error": LOCALIZATION_ERROR,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("nobias_demo"),
        metavar="DIR",
        help="result folder (default nobias_demo); an earlier demo there is replaced",
    )
    add_model_options(parser)
    add_sampling_options(parser)
    parser.set_defaults(seed=1)


def run(args: argparse.Namespace) -> int:
    from nobias_ppl.cli.fit_job import fit_and_print
    from nobias_ppl.files.result_folder import load_summary
    from nobias_ppl.tracks.simulate.switching import simulate_tracks

    tracks, truth = simulate_tracks(**SIMULATION, random_seed=0)
    overwrite = args.overwrite
    with suppress(InputError):
        overwrite |= load_summary(args.out)["request"]["command"] == "demo"
    summary = fit_and_print(tracks, args, {"command": "demo"}, overwrite=overwrite)
    _print_truth(summary, truth)
    return 0


def _print_truth(summary: dict[str, Any], truth: "TrackTruth") -> None:
    import numpy as np

    from nobias_ppl.cli.terminal import print_table
    from nobias_ppl.page.content import estimate, number
    from nobias_ppl.tracks.motion import LONGEST_LAG

    rows = [["states", str(len(truth.D)), str(summary["n_states"])]]
    matched = summary["n_states"] == len(truth.D)
    for index, motion in enumerate(truth.motion):
        found = summary["states"][index].get("motion", "–") if matched else "–"
        rows.append([f"state {index} motion", str(motion), found])
    states: list[Any] = summary["states"] if matched else [{}] * len(truth.D)
    # A run adds to the MSD, so a directed state's D depends on the lag at which it is read.
    lags = np.array([state.get("apparent_lag", {"mean": LONGEST_LAG})["mean"] for state in states])
    shown = truth.D + np.nan_to_num(truth.speed) ** 2 * lags / 4
    for name, label, values in (
        ("apparent_D", "D (µm²/s)", shown),
        ("D", "diffusion along the way (µm²/s)", np.where(truth.speed > 0, truth.D, np.nan)),
        ("speed", "speed (µm/s)", truth.speed),
        ("occupancy", "occupancy", truth.occupancy),
        ("dwell_time", "dwell time (s)", truth.dwell_time),
    ):
        for index in np.flatnonzero(~np.isnan(values)).tolist():
            found = estimate(fitted) if (fitted := states[index].get(name)) else "–"
            rows.append([f"state {index} {label}", number(values[index]), found])
    if summary["localization_error"] is not None:
        found = estimate(summary["localization_error"], 1000)
        rows.append(["localization error (nm)", number(1000 * LOCALIZATION_ERROR), found])
    print_table(["Beside the truth", "truth", "found (95% interval)"], rows)
