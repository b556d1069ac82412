"""The work that ``fit`` and ``demo`` share."""

import argparse
from typing import Any

from nobias_ppl.cli.fit_options import model_keywords
from nobias_ppl.cli.sampling_options import sampling_keywords
from nobias_ppl.cli.terminal import say
from nobias_ppl.files.result_folder import ResultFolder, load_summary
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.fit_folder import save_fit


def fit_into(folder: ResultFolder, tracks: Tracks, args: argparse.Namespace) -> dict[str, Any]:
    """Say what was read, fit the tracks unless the folder has their result, and return that."""
    say(*tracks.notes)
    if folder.finished:
        say(f"{folder.path} already holds the finished result.")
        return load_summary(folder.path)
    if folder.damaged:
        say(f"Fitting again, because these are missing or damaged: {', '.join(folder.damaged)}.")
    keywords = model_keywords(args) | sampling_keywords(args)
    keywords |= {"focal_depth": folder.request.get("focal_depth"), "slow_below": args.slow_below}

    from nobias_ppl.tracks.fit import fit_tracks

    idata = fit_tracks(tracks, checkpoint=folder.checkpoint, **keywords)
    return save_fit(folder, idata, report=not args.no_report)
