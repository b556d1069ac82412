"""``nobias residence``: how many kinds of stay each condition has, and how long they last."""

import argparse
from pathlib import Path

from nobias_ppl.cli.sampling_options import add_sampling_options, sampling_keywords, whole_number
from nobias_ppl.cli.track_options import add_track_options, track_keywords
from nobias_ppl.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "sheet",
        type=Path,
        metavar="SHEET",
        help="a table with the columns file and condition, as for batch. Its rows may differ in "
        "frame_interval",
    )
    add("--out", required=True, type=Path, metavar="DIR", help="result folder")
    add(
        "--control",
        metavar="NAME",
        help="a condition that never leaves, such as H2B. It can be left out if a condition has "
        "several frame intervals, with the same light in each frame",
    )
    add(
        "--max-classes",
        type=whole_number(1, 10),
        default=5,
        metavar="N",
        help="the most kinds of stay in a condition (default 5)",
    )
    add_track_options(parser)
    add_sampling_options(parser)


def run(args: argparse.Namespace) -> int:
    from nobias_ppl.cli.terminal import print_ending, print_table, say
    from nobias_ppl.files.result_folder import load_summary
    from nobias_ppl.page.content import estimate
    from nobias_ppl.tracks.residence.fit import fit_residence
    from nobias_ppl.tracks.residence.report import answer_tables, residence_answer

    if args.focal_depth is not None:
        raise InputError("--focal-depth has no bearing on bound molecules. Leave it out.")
    fit_residence(
        args.sheet,
        args.out,
        control=args.control,
        read_options=track_keywords(args),
        max_classes=args.max_classes,
        report=not args.no_report,
        overwrite=args.overwrite,
        resume=args.resume,
        **sampling_keywords(args),
    )
    summary = load_summary(args.out)
    say(*summary["notes"])
    for table in answer_tables(summary):
        print_table(table.header, [list(map(str, row)) for row in table.rows])
    say(
        residence_answer(summary), f"Bleaching a frame: {estimate(summary['bleaching_per_frame'])}."
    )
    print_ending(summary, args.out)
    return 0
