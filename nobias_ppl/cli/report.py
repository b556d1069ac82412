"""``nobias report``: rebuild the figures and the report from a stored result."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the --out folder of a run")
    parser.add_argument(
        "--slow-below",
        type=float,
        metavar="D",
        help="move the limit between bound and free to this many µm²/s, in the summary, tables "
        "and report of a fit or a batch",
    )


def run(args: argparse.Namespace) -> int:
    from nobias_ppl.reports import rebuild_report

    page = rebuild_report(args.folder, slow_below=args.slow_below)
    if args.slow_below is not None:
        print(
            f"The summary and tables now count molecules below {args.slow_below:g} µm²/s as bound."
        )
    print(f"Wrote {page} and its figures.")
    return 0
