"""``nobias unmix``: signatures and their shares in a genes × samples matrix."""

import argparse
from pathlib import Path
from typing import Any

from nobias_ppl.cli.matrix_options import add_matrix_options, matrix_keywords
from nobias_ppl.cli.sampling_options import (
    add_sampling_options,
    sampling_keywords,
    sampling_settings,
)

_SCORE_FILES = {"scores.csv": "mean", "scores_lower.csv": "lower", "scores_upper.csv": "upper"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "file",
        type=Path,
        metavar="FILE",
        help="a table, GEO series matrix, GCT, featureCounts or h5ad",
    )
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for the results")
    add("--model", choices=("robust", "paper"), default="robust", help="default: robust")
    add("--factors", type=int, metavar="N", help="fix the number of factors")
    add("--max-factors", type=int, metavar="N", help="default: 10, or what the samples allow")
    add(
        "--min-share",
        type=float,
        metavar="SHARE",
        help="the least share of the variation that the robust model counts as a factor "
        "(default: 0.015, or 0.05 if the genes' errors are correlated)",
    )
    add_matrix_options(parser)
    add_sampling_options(parser)


def run(args: argparse.Namespace) -> int:
    from nobias_ppl.unmixing.readers.read_expression import read_expression
    from nobias_ppl.unmixing.subspace.projection import factor_range

    expression = read_expression(args.file, **matrix_keywords(args))
    factor_range(expression, args.factors, args.max_factors)

    from nobias_ppl.cli.terminal import say
    from nobias_ppl.files.result_folder import ResultFolder

    settings = {
        name: getattr(args, name) for name in ("model", "factors", "max_factors", "min_share")
    }
    read = matrix_keywords(args) | {
        "input_checksum": expression.checksum,
        "scale": expression.scale,
    }
    folder = ResultFolder(
        args.out,
        {"command": "unmix", **read, **settings, **sampling_settings(args)},
        tables=[*_SCORE_FILES, "signatures.csv", "markers.csv"],
        overwrite=args.overwrite,
        resume=args.resume,
    )
    if folder.finished:
        say(f"{args.out} is already finished.")
        return 0

    from nobias_ppl.reports import write_report
    from nobias_ppl.unmixing.fit import unmix
    from nobias_ppl.unmixing.results import summary as result

    idata = unmix(expression, checkpoint=folder.checkpoint, **settings, **sampling_keywords(args))
    scores, markers = result.score_tables(idata), result.marker_table(idata)
    tables = {name: scores[part].reset_index() for name, part in _SCORE_FILES.items()}
    tables |= {
        "signatures.csv": result.signature_table(idata).reset_index(),
        "markers.csv": markers,
    }
    report = None if args.no_report else write_report
    summary = folder.save(result.unmixing_summary(idata), idata=idata, tables=tables, report=report)
    _print_result(summary, scores["mean"], markers, args.out)
    return 0


def _print_result(summary: dict[str, Any], scores: Any, markers: Any, folder: Path) -> None:
    from nobias_ppl.cli.terminal import print_ending, print_table, say
    from nobias_ppl.unmixing.report.content import factor_rows, unmixing_answer

    say(*summary["notes"], "", unmixing_answer(summary))
    print_table(*factor_rows(scores, markers))
    print_ending(summary, folder)
