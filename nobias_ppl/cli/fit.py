"""``nobias fit``: the diffusive states in track files."""

import argparse
from pathlib import Path

from nobias_ppl.cli.fit_options import add_fit_options
from nobias_ppl.cli.track_options import track_keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help="track files; several are pooled"
    )
    add_fit_options(parser)


def run(args: argparse.Namespace) -> int:
    from nobias_ppl.cli.fit_job import fit_and_print
    from nobias_ppl.tracks.readers.read_tracks import read_tracks

    reading = track_keywords(args)
    tracks = read_tracks(args.files, **reading)
    fit_and_print(tracks, args, reading, overwrite=args.overwrite, focal_depth=args.focal_depth)
    return 0
