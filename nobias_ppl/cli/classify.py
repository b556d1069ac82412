"""``nobias classify``: the diffusion type and exponent of each whole track."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nobias_ppl.classifier import extra
from nobias_ppl.cli.track_options import add_track_options, track_keywords
from nobias_ppl.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from nobias_ppl.tracks.data import Tracks

TABLE = "tracks.csv"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="track files")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="result folder")
    add_track_options(parser)
    output = parser.add_argument_group("output")
    output.add_argument("--no-report", action="store_true", help="skip the report and figures")
    output.add_argument("--overwrite", action="store_true", help="replace an earlier result")


def run(args: argparse.Namespace) -> int:
    from nobias_ppl.classifier.features import SHORTEST
    from nobias_ppl.classifier.whole_tracks import classify_tracks
    from nobias_ppl.files.result_folder import ResultFolder
    from nobias_ppl.reports import write_report
    from nobias_ppl.tracks.readers.read_tracks import read_tracks

    if not extra.is_installed():
        raise InputError(extra.HOW_TO_INSTALL)
    settings = track_keywords(args)
    tracks = read_tracks(args.files, **settings)
    if not (tracks.starts[1:] - tracks.starts[:-1] > SHORTEST).any():
        raise InputError(
            f"{', '.join(map(str, args.files))}: no track has {SHORTEST} steps, the fewest that "
            "can be classified. Give longer tracks, or find their states with `nobias fit`."
        )
    request = {"command": "classify", "input_checksum": tracks.checksum, **settings}
    folder = ResultFolder(args.out, request, tables=[TABLE], overwrite=args.overwrite)
    table = classify_tracks(tracks)
    summary: dict[str, Any] = _findings(table) | {
        "notes": [*tracks.notes, *_assumptions(tracks)],
        "warnings": [],
        "kind": "classify",
        "settings": settings,
        "input_checksum": tracks.checksum,
        # Nothing is sampled, but every summary has these fields.
        "seed": None,
        "converged": True,
        "diagnostics": {"max_rhat": None, "min_ess_bulk": None, "sweeps": 0, "sampling_seconds": 0},
    }
    if args.focal_depth is not None:
        summary["notes"].append("The focal depth plays no part in classifying tracks.")
    folder.save(summary, tables={TABLE: table}, report=None if args.no_report else write_report)

    print(f"Classified {summary['n_classified']} of {summary['n_tracks']} tracks.\n")
    print("type  most probable for  mean probability")
    for name, found in summary["types"].items():
        print(f"{name:<4}  {found['n_tracks']:>17}  {found['mean_probability']:>16.3f}")
    print("", *summary["notes"], f"Wrote {args.out / TABLE}.", sep="\n")
    return 0


def _findings(table: "pd.DataFrame") -> dict[str, Any]:
    import numpy as np

    from nobias_ppl.classifier.kinds import TYPES

    edges = np.arange(21) / 10
    types = {}
    for name in TYPES:
        alpha = table["alpha"][table["most_probable"] == name]
        types[name] = {
            "n_tracks": len(alpha),
            "mean_probability": table[f"p_{name}"].mean(),
            "median_alpha": alpha.median(),
            "alpha_counts": np.histogram(alpha, edges)[0],
        }
    return {
        "n_tracks": len(table),
        "n_classified": table["alpha"].count(),
        "types": types,
        "alpha_bin_edges": edges,
    }


def _assumptions(tracks: "Tracks") -> list[str]:
    notes = []
    if tracks.localization_error is None and tracks.errors is None:
        notes.append(
            "The localization error is not known, and noise resembles subdiffusion. "
            "Give --localization-error for a sharper answer."
        )
    elif tracks.localization_error is None:
        notes.append(
            "The file's localization errors were taken as true. If they are too small, Brownian "
            "tracks will look subdiffusive: give --localization-error instead."
        )
    if tracks.exposure is None:
        notes.append(
            "The exposure is not known, and blur resembles superdiffusion. "
            "Give --exposure for a sharper answer."
        )
    if tracks.dims == 3:
        notes.append("Only x and y were classified.")
    return [
        *notes,
        "Every track is matched to one of four types. Confined motion is called FBM, a stuck "
        "particle CTRW or FBM, and a track that changes state may be called CTRW.",
    ]
