"""``nobias demo``: the whole job of ``fit`` on simulated tracks, printed beside their truth."""

import argparse
from contextlib import suppress
from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nobias_ppl.cli.fit_options import add_model_options
from nobias_ppl.cli.sampling_options import add_sampling_options
from nobias_ppl.errors import InputError

if TYPE_CHECKING:
    from nobias_ppl.tracks.simulate.switching import TrackTruth

LOCALIZATION_ERROR = 0.02  # µm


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

    tracks, truth = simulate_tracks(
        [0.02, 0.05, 3.0],
        speed=[None, 3.0, None],
        n_tracks=200,
        n_steps=25,
        frame_interval=0.04,
        rates=[[0, 1.0, 0.5], [1.0, 0, 1.0], [0.5, 1.0, 0]],
        localization_error=LOCALIZATION_ERROR,
        random_seed=0,
    )
    overwrite = args.overwrite
    with suppress(InputError):
        overwrite |= load_summary(args.out)["request"]["command"] == "demo"
    summary = fit_and_print(tracks, args, {"command": "demo"}, overwrite=overwrite)
    _print_truth(summary, truth)
    return 0


def _print_truth(summary: dict[str, Any], truth: "TrackTruth") -> None:
    from nobias_ppl.cli.terminal import print_table
    from nobias_ppl.page.content import estimate, number

    rows = [["states", str(len(truth.D)), str(summary["n_states"])]]
    matched = summary["n_states"] == len(truth.D)
    for index, motion in enumerate(truth.motion):
        found = summary["states"][index].get("motion", "–") if matched else "–"
        rows.append([f"state {index} motion", str(motion), found])
    for name, unit in {
        "D": " (µm²/s)",
        "speed": " (µm/s)",
        "occupancy": "",
        "dwell_time": " (s)",
    }.items():
        for index, value in enumerate(getattr(truth, name)):
            if isnan(value):
                continue
            fitted = summary["states"][index].get(name) if matched else None
            found = estimate(fitted) if fitted else "–"
            rows.append([f"state {index} {name.replace('_', ' ')}{unit}", number(value), found])
    if summary["localization_error"] is not None:
        found = estimate(summary["localization_error"], 1000)
        rows.append(["localization error (nm)", number(1000 * LOCALIZATION_ERROR), found])
    print_table(["Beside the truth", "truth", "found (95% interval)"], rows)
