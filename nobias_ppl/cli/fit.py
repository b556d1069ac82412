"""``nobias fit``: the diffusive states in track files."""

import argparse
from pathlib import Path

from nobias_ppl.cli.fit_options import add_fit_options, fit_settings
from nobias_ppl.cli.track_options import track_keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help="track files; several are pooled"
    )
    add_fit_options(parser)


def run(args: argparse.Namespace) -> int:
    from nobias_ppl.cli.fit_job import fit_into
    from nobias_ppl.cli.terminal import print_fit
    from nobias_ppl.tracks.fit_folder import claim_folder
    from nobias_ppl.tracks.readers.read_tracks import read_tracks

    tracks = read_tracks(args.files, **track_keywords(args))
    request = {"command": "fit", **fit_settings(args)}
    folder = claim_folder(args.out, tracks, request, overwrite=args.overwrite, resume=args.resume)
    print_fit(fit_into(folder, tracks, args), folder.path, said=tracks.notes)
    return 0
