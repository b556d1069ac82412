"""What the user knows beside the matrix: a reference, markers, and a sheet of covariates."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.files.small_table import read_small_table
from nobias_ppl.unmixing.covariates import Covariate, design_matrix, read_covariates
from nobias_ppl.unmixing.expression import Expression, as_expression
from nobias_ppl.unmixing.readers.read_expression import read_expression

type Matrix = Expression | pd.DataFrame | np.ndarray | str | Path
type Markers = Mapping[str, Iterable[str]] | pd.DataFrame | str | Path
type Sheet = pd.DataFrame | str | Path

# These name columns of the tables that are written.
_RESERVED = ("sample", "gene")


@dataclass(frozen=True)
class Knowledge:
    """A matrix, and what is known of it, checked and put in its order.

    Attributes:
        expression: with a reference, only the genes that the two share.
        used: (genes,) those that enter the fit.
        types: the names of the known types.
        reference: (genes, types), or None.
        markers: for each type, its markers' places among the used genes.
        adjusted, design: the covariates to adjust for, and centred columns (samples, effects).
        compared: the covariate whose effect on the shares is wanted, or None.
        notes: what was read and assumed.
    """

    expression: Expression
    used: np.ndarray
    types: tuple[str, ...]
    reference: np.ndarray | None
    markers: list[np.ndarray]
    adjusted: tuple[str, ...]
    design: np.ndarray
    compared: Covariate | None
    notes: tuple[str, ...]

    @property
    def settings(self) -> dict[str, Any]:
        """What a result records of all this. The checksum covers the matrix as it was read."""
        names = self.expression.samples, self.types, self.compared and self.compared.levels
        digest = hashlib.sha256(repr(names).encode())
        digest.update(self.expression.values.sum(axis=1).astype(np.float32).tobytes())
        values = self.compared.values if self.compared else None
        for array in (self.reference, *self.markers, self.design, values):
            digest.update(b"|" if array is None else np.ascontiguousarray(array).tobytes() + b"|")
        return {
            "scale": self.expression.scale,
            "types_from": "markers" if self.markers else "reference" if self.types else None,
            "adjust": list(self.adjusted),
            "compare": self.compared.name if self.compared else None,
            "knowledge_checksum": digest.hexdigest(),
        }


def gather(
    expression: Matrix,
    *,
    scale: str | None = None,
    reference: Matrix | None = None,
    reference_scale: str | None = None,
    markers: Markers | None = None,
    samples: Sheet | None = None,
    adjust: str | Sequence[str] = (),
    compare: str | None = None,
) -> Knowledge:
    """Read and check everything. The arguments are those of ``unmix``."""
    expression = _read_matrix(expression, scale, "the matrix")
    (n_genes, n_samples), values = expression.shape, expression.values
    notes = [f"Read {n_genes:,} genes in {n_samples:,} samples from {expression.source}."]
    notes += expression.notes
    types: tuple[str, ...] = ()
    signatures, rows = None, list[np.ndarray]()
    if reference is not None and markers is not None:
        raise InputError(
            "Both a reference and markers were given. Give one: a reference says more."
        )
    if reference is not None:
        known = _read_reference(reference, reference_scale, expression.scale)
        expression, signatures = _on_shared_genes(expression, known)
        types, used = _checked_names(known.samples, known.source), np.ones(len(signatures), bool)
        notes.append(
            f"The reference, {known.source}, was taken for {known.scale} values. Its {len(types)} "
            f"types share {len(used):,} expressed genes with the matrix, and only those were used."
        )
    else:
        used = np.ptp(values, axis=1) > 1e-12 * np.abs(values[:, 0])
        if not used.all():
            notes.append(f"Genes that never vary ({(~used).sum():,}) were left out of the fit.")
    if markers is not None:
        types, rows, note = _marker_rows(
            markers, np.array(expression.genes)[used], expression.source
        )
        notes.append(note)

    adjust = [adjust] if isinstance(adjust, str) else list(dict.fromkeys(adjust or ()))
    if compare in adjust:
        raise InputError(f"{compare!r} is both adjusted for and compared. Choose one of the two.")
    covariates = read_covariates(
        samples, expression.samples, [*adjust, compare] if compare else adjust
    )
    design = design_matrix(covariates[: len(adjust)], n_samples)
    if adjust:
        notes.append(f"The effects of {', '.join(adjust)} were divided out, gene by gene.")
    compared = covariates[-1] if compare else None
    return Knowledge(
        expression, used, types, signatures, rows, tuple(adjust), design, compared, tuple(notes)
    )


def _read_matrix(matrix: Matrix, scale: str | None, source: str) -> Expression:
    if isinstance(matrix, str | Path):
        return read_expression(matrix, scale)
    return as_expression(matrix, scale, source=source)


def _read_reference(reference: Matrix, scale: str | None, matrix_scale: str) -> Expression:
    """A reference that looks logged is taken for log2 if the matrix is. Otherwise it must say."""
    try:
        return _read_matrix(reference, scale, "the reference")
    except InputError as error:
        if scale is None and matrix_scale == "log2":
            return _read_matrix(reference, "log2", "the reference")
        message = str(error).replace("--scale", "--reference-scale")
        raise InputError(message.replace("scale=", "reference_scale=")) from None


def _on_shared_genes(expression: Expression, known: Expression) -> tuple[Expression, np.ndarray]:
    """A name that either lists twice is left out, since its rows cannot be paired."""
    ours, theirs = pd.Index(expression.genes), pd.Index(known.genes)
    single = ~theirs.duplicated(keep=False) & (known.values.max(axis=1) > 0)
    places = theirs[single].get_indexer(ours)
    shared = (places >= 0) & ~ours.duplicated(keep=False) & (expression.values.max(axis=1) > 0)
    if shared.sum() < (needed := 2 * len(known.samples) + 2):
        raise InputError(
            f"{known.source}: shares {shared.sum()} expressed genes with {expression.source}, and "
            f"needs {needed}. Its genes are named like {known.genes[0]!r}, and the matrix's like "
            f"{expression.genes[0]!r}. Give both the same kind of name, with genes as rows."
        )
    signatures = np.maximum(known.values[single][places[shared]], 0)
    lengths = np.linalg.norm(signatures, axis=0)
    sizes = np.linalg.svd(signatures / np.where(lengths > 0, lengths, 1), full_matrices=False)
    if sizes.S[-1] < 1e-6:
        alike = [
            name for name, part in zip(known.samples, sizes.Vh[-1], strict=True) if abs(part) > 0.01
        ]
        raise InputError(
            f"{known.source}: on the shared genes, the types {', '.join(alike)} are empty, equal "
            "or mixtures of each other. Remove or merge one."
        )
    kept = replace(expression, values=expression.values[shared], genes=list(ours[shared]))
    return kept, signatures


def _marker_rows(
    markers: Markers, genes: np.ndarray, matrix: str
) -> tuple[tuple[str, ...], list[np.ndarray], str]:
    """The types, the rows of each one's markers, and a note."""
    source = str(markers) if isinstance(markers, str | Path) else "the markers"
    if isinstance(markers, str | Path):
        table = read_small_table(markers, required=("gene", "type"))
    elif isinstance(markers, pd.DataFrame):
        if not {"gene", "type"} <= set(markers):
            raise InputError(f"{source}: need the columns gene and type.")
        table = markers
    else:
        lists = {name: [v] if isinstance(v, str) else v for name, v in markers.items()}
        pairs = [(gene, name) for name, listed in lists.items() for gene in listed]
        table = pd.DataFrame(pairs, columns=["gene", "type"])
    table = table[["gene", "type"]].fillna("").astype(str).drop_duplicates()
    if table.empty or (table == "").any(axis=None):
        raise InputError(f"{source}: is empty, or a row lacks its gene or its type. Fill it in.")
    types = _checked_names(list(table["type"].unique()), source)
    usable = table[~table["gene"].duplicated(keep=False) & table["gene"].isin(genes)]
    rows = [
        np.flatnonzero(np.isin(genes, usable["gene"][usable["type"] == name])) for name in types
    ]
    if lacking := [name for name, found in zip(types, rows, strict=True) if not len(found)]:
        raise InputError(
            f"{source}: no marker of {', '.join(lacking)} is both its own and among the genes that "
            f"vary in {matrix}. Check the names, or remove the type."
        )
    note = f"{len(usable)} of the {len(table)} markers vary in the matrix and mark just one type."
    return types, rows, note


def _checked_names(names: list[str], source: str) -> tuple[str, ...]:
    for name in names:
        if name in _RESERVED:
            raise InputError(f"{source}: a type is named {name!r}, as a column is. Rename it.")
    return tuple(names)
