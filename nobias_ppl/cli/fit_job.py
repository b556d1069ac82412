"""The call that ``fit`` and ``demo`` share."""

import argparse
from typing import Any

from nobias_ppl.cli.fit_options import model_keywords
from nobias_ppl.cli.sampling_options import sampling_keywords
from nobias_ppl.cli.terminal import print_fit, say
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.fit_folder import fit_to_folder


def fit_and_print(
    tracks: Tracks, args: argparse.Namespace, request: dict[str, Any], **options: Any
) -> dict[str, Any]:
    summary = fit_to_folder(
        tracks,
        args.out,
        classify=not args.no_classify,
        report=not args.no_report,
        resume=args.resume,
        request=request,
        log=say,
        slow_below=args.slow_below,
        **model_keywords(args),
        **sampling_keywords(args),
        **options,
    )
    print_fit(summary, args.out, said=tracks.notes)
    return summary
