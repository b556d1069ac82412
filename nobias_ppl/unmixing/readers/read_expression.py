"""``read_expression``: a genes × samples matrix from a file."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.files.parquet import is_parquet, read_parquet
from nobias_ppl.files.source import open_source
from nobias_ppl.files.workbook import is_workbook, read_workbook
from nobias_ppl.unmixing.expression import Expression, as_expression
from nobias_ppl.unmixing.readers.tables import read_table


def read_expression(
    path: str | Path,
    scale: str | None = None,
    *,
    layer: str | None = None,
    worksheet: str | None = None,
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
) -> Expression:
    """Read a table (text, workbook or Parquet), or a GEO series matrix, GCT or h5ad file.

    Args:
        scale: ``"linear"``, ``"log2"``, ``"log10"`` or ``"counts"``. By default mostly whole
            numbers are counts and others linear, and values that look logged are refused.
        layer: in an h5ad file, ``"raw"`` or the name of a layer to read instead of ``X``.
        worksheet: the worksheet to read, if several of a workbook hold a matrix.
        keep: columns that are samples and rows that are genes, whatever they look like.
        drop: columns and rows to leave out.
    """
    keep, drop = (
        [names] if isinstance(names, str) else list(names or ()) for names in (keep, drop)
    )
    if both := set(keep) & set(drop):
        raise InputError(f"{min(both)!r} is given to both --keep and --drop. Choose one.")
    source, parse = open_source(path), partial(read_table, keep=keep, drop=drop)
    if source.head.startswith(b"\x89HDF"):
        from nobias_ppl.unmixing.readers.h5ad import read_h5ad

        frame, notes = read_h5ad(source.path, layer)
        if unknown := set(drop) - {*frame.index, *frame.columns}:
            raise InputError(f"{path}: has no sample or gene named {min(unknown)!r} to drop.")
        frame = frame.loc[~frame.index.isin(drop), ~frame.columns.isin(drop)]
    elif layer is not None:
        raise InputError(f"{path}: is not an h5ad file, so it has no layers. Leave out --layer.")
    elif source.head.startswith(b"%%MatrixMarket"):
        raise InputError(
            f"{path}: is a Matrix Market file, such as 10x's matrix.mtx, which names neither genes "
            "nor cells. Read its folder with scanpy.read_10x_mtx, and save that as h5ad."
        )
    elif is_workbook(source):
        (frame, notes), note = read_workbook(source, parse, worksheet)
        notes = (note, *notes)
    elif is_parquet(source):
        table = read_parquet(source)
        text = table.to_csv(sep="\t", index=not isinstance(table.index, pd.RangeIndex))
        frame, notes = parse(source.converted(text.encode()))
    else:
        frame, notes = parse(source)
    return as_expression(frame, scale, source=str(path), checksum=source.checksum, notes=notes)
