"""``nobias classify``: the diffusion type and exponent of each whole track."""

import argparse
from pathlib import Path

from nobias_ppl.cli.track_options import add_track_options, track_keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="track files")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="result folder")
    add_track_options(parser)
    output = parser.add_argument_group("output")
    output.add_argument("--no-report", action="store_true", help="skip the report and figures")
    output.add_argument("--overwrite", action="store_true", help="replace an earlier result")


def run(args: argparse.Namespace) -> int:
    from nobias_ppl.classifier.classify_files import TABLE, classify_files

    output = {"report": not args.no_report, "overwrite": args.overwrite}
    summary = classify_files(args.files, args.out, **output, **track_keywords(args))
    for warning in summary["warnings"]:
        print(f"Warning: {warning}")
    print(f"Classified {summary['n_classified']} of {summary['n_tracks']} tracks.\n")
    print("type  most probable for  mean probability")
    for name, found in summary["types"].items():
        print(f"{name:<4}  {found['n_tracks']:>17}  {found['mean_probability']:>16.3f}")
    print(f"\n{summary['n_confined']} of them are more likely confined than not.")
    print(*summary["notes"], sep="\n")
    if args.focal_depth is not None:
        print("The focal depth plays no part in classifying tracks.")
    print(f"Wrote {args.out / TABLE}.")
    return 0
