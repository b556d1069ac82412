"""``nobias report``: rebuild the figures and the report from a stored result."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the --out folder of a run")


def run(args: argparse.Namespace) -> int:
    from nobias_ppl.reports import rebuild_report

    print(f"Wrote {rebuild_report(args.folder)} and its figures.")
    return 0
