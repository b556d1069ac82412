"""``read_reference``: the known types, from a table of genes × types or from single cells."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.unmixing.expression import Expression, as_expression
from nobias_ppl.unmixing.readers.read_expression import read_expression
from nobias_ppl.unmixing.reference.profiles import MAX_TYPES, Reference

# With this many genes a column's total is its depth. With fewer, it depends on the genes chosen.
_WHOLE_TRANSCRIPTOME = 5000
# How we, and people, tell apart the columns of one type.
_REPLICATE = re.compile(r" \(column \d+\)$|[ _.-]rep(licate)?[ _.-]?\d+$", re.IGNORECASE)
_NUMBERED = re.compile(r"[ _.-]?\d+$")


def read_reference(
    reference: Any,
    scale: str | None = None,
    *,
    cell_type: str | None = None,
    donor: str | None = None,
    keep: Sequence[str] = (),
    drop: Sequence[str] = (),
) -> Reference:
    """Read the expression of the known types. Columns that share a name are replicates.

    Args:
        reference: a file, DataFrame or ``Expression`` of genes × types. With `cell_type`, an h5ad
            file or an ``AnnData`` of single cells.
        scale: as in ``read_expression``.
        cell_type, donor: the columns of ``obs`` that give each cell's type and donor.
        keep, drop: as in ``read_expression``. Of single cells, `drop` leaves out types and genes.
    """
    if isinstance(reference, Reference):
        return reference
    from_file = isinstance(reference, str | Path)
    if cell_type or donor or hasattr(reference, "obs") or (from_file and _is_h5ad(reference)):
        from nobias_ppl.unmixing.reference.cells import read_cells

        if cells := read_cells(reference, scale, cell_type, donor, drop, MAX_TYPES):
            return cells

    def read(scale: str | None) -> Expression:
        if from_file:
            return read_expression(reference, scale, keep=keep, drop=drop)
        return as_expression(reference, scale, source="the reference")

    looks_logged = False
    try:
        table = read(scale)
    except InputError as error:
        try:
            table, looks_logged = read(scale or "log2"), True
        except InputError:
            message = str(error).replace("--scale", "--reference-scale")
            raise InputError(message.replace("scale=", "reference_scale=")) from None
    notes = tuple(note for note in table.notes if "not taken for" in note)
    if scale is None and table.scale == "counts" and not isinstance(reference, Expression):
        table = table if _are_libraries(table) else read("linear")
    notes = (f"The reference, {table.source}, was taken for {table.scale} values.",) + tuple(
        f"In the reference, {note[0].lower()}{note[1:].replace('for samples', 'for types', 1)} "
        "Give --keep to keep one."
        for note in notes
    )
    return _averaged(table, looks_logged, notes)


def read_both(
    matrix: Path, options: dict[str, Any], reference: Path | None, known: dict[str, Any]
) -> tuple[Expression, Reference | None]:
    """A matrix and its reference, each with those names of ``keep`` and ``drop`` that it has.

    `options` are keywords of ``read_expression``, and `known` those of ``read_reference``.
    """
    if reference is None:
        return read_expression(matrix, **options), None
    listed = {name: options[name] or [] for name in ("keep", "drop")}

    def sparing(read: Any, path: Path, keywords: dict[str, Any], absent: set[str]) -> Any:
        """Read without the names that the file lacks, which are added to `absent`."""
        while True:
            left = {key: [n for n in names if n not in absent] for key, names in listed.items()}
            try:
                return read(path, **keywords | left)
            except InputError as error:
                named = {n for names in left.values() for n in names if repr(n) in str(error)}
                if not named or "has no" not in str(error):
                    raise
                absent |= named

    ours, theirs = set[str](), set[str]()
    expression = sparing(read_expression, matrix, options, ours)
    found = sparing(read_reference, reference, known, theirs)
    if ours & theirs:
        raise InputError(
            f"Neither {matrix} nor {reference} has a column or row named {min(ours & theirs)!r}. "
            "Check --keep and --drop."
        )
    return expression, found


def _is_h5ad(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".h5ad"


def _are_libraries(table: Expression) -> bool:
    """Whether whole numbers are counts, or else a rounded signature matrix."""
    totals = table.library_sizes
    assert totals is not None
    if len(table.genes) >= _WHOLE_TRANSCRIPTOME:
        return True
    if totals.max() > 1.1 * totals.min():
        raise InputError(
            f"{table.source}: holds whole numbers for only {len(table.genes):,} genes, and its "
            f"columns' totals differ {totals.max() / totals.min():.1f}-fold. Give "
            "--reference-scale linear if it is a rounded signature matrix, or --reference-scale "
            "counts if the totals are depths (in Python, reference_scale=)."
        )
    return False


def _averaged(table: Expression, looks_logged: bool, notes: tuple[str, ...]) -> Reference:
    """With each type's replicates averaged."""
    names = [_REPLICATE.sub("", name) for name in table.samples]
    # R and pandas turn A, A, A into A, A.1, A.2.
    names = [s if (s := re.sub(r"\.\d+$", "", name)) in names else name for name in names]
    columns = pd.DataFrame(table.values.T).groupby(np.array(names), sort=False)
    sizes, spread = columns.size(), columns.var().fillna(0).to_numpy().T
    if sizes.max() > 1:
        repeated = ", ".join(f"{name} ({size})" for name, size in sizes[sizes > 1].items())
        notes += (f"Replicate columns of the reference were averaged: {repeated}.",)
    stems = Counter(_NUMBERED.sub("", name) for name in sizes.index)
    numbered = len(stems) > 1 and min(stems.values()) > 1
    warning = (
        f"The reference's columns are numbered within {', '.join(stems)}, and each was taken for a "
        "type of its own. If they are replicates, give them the same name."
    )
    return Reference(
        values=columns.mean().to_numpy().T,
        genes=table.genes,
        types=tuple(sizes.index),
        error=spread / sizes.to_numpy(),
        spread=spread,
        source=table.source,
        looks_logged=looks_logged,
        notes=notes,
        warnings=(warning,) * numbered,
    )
