"""The options that say how to read an expression matrix."""

import argparse
from typing import Any


def add_matrix_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("matrix").add_argument
    add(
        "--scale",
        choices=("linear", "log2", "log10", "counts"),
        help="what the values are (default: counts if whole, else linear; logs must be declared)",
    )
    add("--layer", metavar="NAME", help="in an h5ad file, 'raw' or a layer to read instead of X")
    add("--worksheet", metavar="NAME", help="the worksheet to read, if several hold a matrix")
    for option, meaning in (
        ("--keep", "columns that are samples and rows that are genes, whatever they look like"),
        ("--drop", "columns and rows to leave out"),
    ):
        add(option, nargs="+", action="extend", metavar="NAME", help=meaning)


def matrix_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of ``read_expression``."""
    return {name: getattr(args, name) for name in ("scale", "layer", "worksheet", "keep", "drop")}
