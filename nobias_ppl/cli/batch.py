"""``nobias batch``: one fit for each row of a sample sheet, then the comparison of conditions."""

import argparse
import math
from pathlib import Path
from typing import Any

from nobias_ppl.cli.fit_options import add_fit_options
from nobias_ppl.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sheet",
        type=Path,
        metavar="SHEET",
        help="a CSV file with the columns file, condition and, if you like, replicate",
    )
    parser.add_argument(
        "--slow-below",
        type=float,
        default=0.1,
        metavar="D",
        help="states below this many µm²/s count as slow, or bound (default 0.1)",
    )
    add_fit_options(parser)


def run(args: argparse.Namespace) -> int:
    if not 0 < args.slow_below < math.inf:
        raise InputError(f"--slow-below is {args.slow_below:g}. Give a positive D in µm²/s.")

    from nobias_ppl.cli.batch_job import run_batch

    summary = run_batch(args)
    print_batch(summary, args.out)
    if failed := summary["failed"]:
        raise InputError(
            f"{len(failed)} of {len(failed) + len(summary['cells'])} cells could not be fitted, "
            "and the comparison is without them. Mend them, then add --resume.\n"
            + "\n".join(f"  {cell['error']}" for cell in failed)
        )
    return 0


def print_batch(summary: dict[str, Any], folder: Path) -> None:
    from nobias_ppl.cli.terminal import print_ending, print_table, say
    from nobias_ppl.tracks.report.batch import batch_answer, batch_tables

    for table in batch_tables(summary):
        print_table(table.header, [[str(cell) for cell in row] for row in table.rows])
    say(batch_answer(summary), *summary["notes"])
    print_ending(summary, folder)
