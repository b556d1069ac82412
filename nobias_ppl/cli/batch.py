"""``nobias batch``: one fit for each row of a sample sheet, then the comparison of conditions."""

import argparse
from pathlib import Path
from typing import Any

from nobias_ppl.cli.fit_options import add_fit_options, model_keywords
from nobias_ppl.cli.sampling_options import sampling_keywords
from nobias_ppl.cli.track_options import track_keywords
from nobias_ppl.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sheet",
        type=Path,
        metavar="SHEET",
        help="a table with the columns file and condition. It may also have replicate, and each "
        "cell's unit, pixel_size, frame_interval, exposure, localization_error, focal_depth "
        "and mask",
    )
    add_fit_options(parser)


def run(args: argparse.Namespace) -> int:
    from nobias_ppl.cli.terminal import say
    from nobias_ppl.tracks.conditions.batch import fit_batch

    options = model_keywords(args) | sampling_keywords(args)
    named = {name: options.pop(name) for name in ("random_seed", "cores", "client")}
    summary = fit_batch(
        args.sheet,
        args.out,
        read_options=track_keywords(args),
        fit_options=options,
        focal_depth=args.focal_depth,
        slow_below=args.slow_below,
        classify=not args.no_classify,
        report=not args.no_report,
        overwrite=args.overwrite,
        resume=args.resume,
        log=say,
        **named,
    )
    print_batch(summary, args.out)
    if failed := summary["failed"]:
        raise InputError(
            f"{len(failed)} of {len(failed) + len(summary['cells'])} cells could not be fitted, "
            "and the comparison is without them. Correct them, then add --resume.\n"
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
