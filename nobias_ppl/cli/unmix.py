"""``nobias unmix``: signatures and their shares in a genes × samples matrix."""

import argparse
from pathlib import Path

from nobias_ppl.cli.matrix_options import add_matrix_options, matrix_keywords
from nobias_ppl.cli.sampling_options import add_sampling_options, sampling_keywords

_SETTINGS = (
    *("model", "factors", "max_factors", "markers", "groups"),
    *("samples", "adjust", "compare", "overwrite", "resume"),
)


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
    add("--factors", type=int, metavar="N", help="fix the number of factors, named types included")
    add(
        "--max-factors",
        type=int,
        metavar="N",
        help="default: 10, or 3 more than a reference has, or what the samples allow",
    )
    add = parser.add_argument_group("what you know").add_argument
    add(
        "--reference",
        type=Path,
        metavar="FILE",
        help="the known types: a table of genes × types, or an h5ad file of single cells",
    )
    add("--cell-type", metavar="COLUMN", help="the column that gives each single cell's type")
    add("--donor", metavar="COLUMN", help="the column that gives each single cell's donor")
    add(
        "--reference-scale",
        choices=("linear", "log2", "log10", "counts"),
        help="what the reference's values are (default: guessed, like the matrix's)",
    )
    add("--markers", type=Path, metavar="FILE", help="a table with the columns gene and type")
    add("--groups", type=Path, metavar="FILE", help="a table of type and group, to sum subtypes")
    add("--samples", type=Path, metavar="FILE", help="a sheet with the column sample, and others")
    add(
        "--adjust",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="the sheet's columns that distort the genes, such as a batch or a kit",
    )
    add("--compare", metavar="COLUMN", help="report how each factor's share changes with it")
    add_matrix_options(parser)
    add_sampling_options(parser)


def run(args: argparse.Namespace) -> int:
    from nobias_ppl.cli.terminal import print_ending, print_table, say
    from nobias_ppl.unmixing.fit_folder import unmix_to_folder
    from nobias_ppl.unmixing.reference.read_reference import read_both
    from nobias_ppl.unmixing.report.answer import answer_tables, unmixing_answer

    known = {"scale": args.reference_scale, "cell_type": args.cell_type, "donor": args.donor}
    matrix, reference = read_both(args.file, matrix_keywords(args), args.reference, known)
    summary = unmix_to_folder(
        matrix,
        args.out,
        reference=reference,
        cell_type=args.cell_type,
        donor=args.donor,
        report=not args.no_report,
        **{name: getattr(args, name) for name in _SETTINGS},
        **sampling_keywords(args),
    )
    if summary is None:
        say(f"{args.out} is already finished.")
        return 0
    say(*summary["notes"], "", unmixing_answer(summary))
    for table in answer_tables(summary):
        print_table(table.header, [list(map(str, row)) for row in table.rows])
    print_ending(summary, args.out)
    return 0
