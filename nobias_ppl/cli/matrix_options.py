"""The options that say how to read an expression matrix."""

import argparse
from typing import Any


def add_matrix_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("matrix").add_argument
    add(
        "--scale",
        choices=("linear", "log2", "counts"),
        help="what the values are (default: counts if whole, else linear; logs must be declared)",
    )
    add("--layer", metavar="NAME", help="in an h5ad file, 'raw' or a layer to read instead of X")


def matrix_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of ``read_expression``."""
    return {"scale": args.scale, "layer": args.layer}
