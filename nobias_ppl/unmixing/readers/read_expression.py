"""``read_expression``: a genes × samples matrix from a file."""

from pathlib import Path

from nobias_ppl.errors import InputError
from nobias_ppl.files.source import open_source
from nobias_ppl.unmixing.expression import Expression, as_expression
from nobias_ppl.unmixing.readers.tables import read_table


def read_expression(
    path: str | Path, scale: str | None = None, *, layer: str | None = None
) -> Expression:
    """Read a delimited table, GEO series matrix, GCT, featureCounts or h5ad file.

    Args:
        scale: ``"linear"``, ``"log2"`` or ``"counts"``. By default whole numbers are taken for
            counts and others for linear values, and values that look logged are refused.
        layer: in an h5ad file, ``"raw"`` or the name of a layer to read instead of ``X``.
    """
    source = open_source(path)
    if source.head.startswith(b"\x89HDF"):
        from nobias_ppl.unmixing.readers.h5ad import read_h5ad

        frame, notes = read_h5ad(source.path, layer)
    elif layer is not None:
        raise InputError(f"{path}: is not an h5ad file, so it has no layers. Leave out --layer.")
    else:
        frame, notes = read_table(source)
    return as_expression(frame, scale, source=str(path), checksum=source.checksum, notes=notes)
