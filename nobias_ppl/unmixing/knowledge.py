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
from nobias_ppl.unmixing.reference.profiles import Reference, paired
from nobias_ppl.unmixing.reference.read_reference import read_reference

type Matrix = Expression | pd.DataFrame | np.ndarray | str | Path
type Markers = Mapping[str, Iterable[str]] | pd.DataFrame | str | Path
type Sheet = pd.DataFrame | str | Path

OTHER = "other"
"""The share that no type of a reference explains."""

# These name columns of the tables that are written.
_RESERVED = ("sample", "gene")
# A warning is given if the adjusted covariates explain this much of the compared one's variance.
_CONFOUNDED = 0.5


@dataclass(frozen=True)
class Knowledge:
    """A matrix, and what is known of it, checked and put in its order.

    Attributes:
        expression: with a reference, only the genes that the two share.
        used: (genes,) those that enter the fit.
        types: the names of the known types.
        reference: on those genes, or None.
        totals, size_factors: (samples,) over all the matrix's genes, each sample's sum, and its
            median ratio to the mean sample.
        markers: for each type, its markers' places among the used genes.
        adjusted, design: the covariates to adjust for, and centred columns (samples, effects).
        compared: the covariate whose effect on the shares is wanted, or None.
        groups: the types in each group that is to be summed.
        notes, warnings: what was read and assumed, and what may spoil the result.
    """

    expression: Expression
    used: np.ndarray
    types: tuple[str, ...]
    reference: Reference | None
    totals: np.ndarray
    size_factors: np.ndarray
    markers: list[np.ndarray]
    adjusted: tuple[str, ...]
    design: np.ndarray
    compared: Covariate | None
    groups: dict[str, list[str]]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    @property
    def gene_design(self) -> np.ndarray:
        """(samples, effects) all that may act on single genes: the adjusted and the compared."""
        if self.compared is None:
            return self.design
        compared = design_matrix([self.compared], len(self.design))
        compared -= self.design @ self.design.T @ compared / len(compared)
        return np.column_stack([self.design, np.linalg.qr(compared)[0] * np.sqrt(len(compared))])

    @property
    def settings(self) -> dict[str, Any]:
        """What a result records of all this. The checksum covers the matrix as it was read."""
        names = self.expression.samples, self.types, self.compared and self.compared.levels
        digest = hashlib.sha256(repr((*names, self.groups) if self.groups else names).encode())
        digest.update(self.expression.values.sum(axis=1).astype(np.float32).tobytes())
        values = self.compared.values if self.compared else None
        known = self.reference
        arrays = [known.values, known.error, known.rna_per_cell] if known else [None]
        for array in (*arrays, *self.markers, self.design, values):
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
    reference: Matrix | Reference | None = None,
    reference_scale: str | None = None,
    cell_type: str | None = None,
    donor: str | None = None,
    groups: Markers | None = None,
    markers: Markers | None = None,
    samples: Sheet | None = None,
    adjust: str | Sequence[str] = (),
    compare: str | None = None,
) -> Knowledge:
    """Read and check everything. The arguments are those of ``unmix``."""
    read = read_expression if isinstance(expression, str | Path) else as_expression
    expression = read(expression, scale)  # type: ignore[arg-type]
    (n_genes, n_samples), values = expression.shape, expression.values
    notes = [f"Read {n_genes:,} genes in {n_samples:,} samples from {expression.source}."]
    notes += expression.notes
    types: tuple[str, ...] = ()
    known, rows, warnings = None, list[np.ndarray](), expression.warnings
    totals, size_factors = np.abs(values).sum(axis=0), np.ones(n_samples)
    if reference is None and (cell_type or donor):
        raise InputError("--cell-type and --donor describe single cells. Give them as --reference.")
    if reference is not None and markers is not None:
        raise InputError(
            "Both a reference and markers were given. Give one: a reference says more."
        )
    if reference is not None:
        known = read_reference(reference, reference_scale, cell_type=cell_type, donor=donor)
        shared, known = paired(expression, known)
        names = [f"{name} (reference)" if name == OTHER else name for name in known.types]
        types, used = _checked_names(names, known.source), np.ones(len(shared), bool)
        known, size_factors = replace(known, types=types), _size_factors(values)
        expression = replace(expression, values=values[shared], genes=known.genes)
        notes += known.notes
        notes.append(
            f"Its {len(types)} types share {len(used):,} expressed genes with the matrix, and only "
            "those were used."
        )
        warnings += known.warnings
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
    if compared and adjust:
        warnings += _confounding(compared, design, adjust)
    return Knowledge(
        expression=expression,
        used=used,
        types=types,
        reference=known,
        totals=totals,
        size_factors=size_factors,
        markers=rows,
        adjusted=tuple(adjust),
        design=design,
        compared=compared,
        groups={} if groups is None else read_groups(groups, types),
        notes=tuple(notes),
        warnings=warnings,
    )


def read_groups(groups: Markers, types: Sequence[str]) -> dict[str, list[str]]:
    """Each group's types, from a table with the columns ``type`` and ``group``, or a mapping."""
    table, source = _pairs(groups, "type", "group", "the groups")
    if unknown := [name for name in table["type"] if name not in (*types, OTHER)]:
        raise InputError(
            f"{source}: lists the type {unknown[0]!r}, which no reference or markers name. "
            + (f"Choose from {', '.join(types)}." if types else "Give --reference or --markers.")
        )
    names = _checked_names(list(table["group"].unique()), source)
    if clash := {*names} & {*types, OTHER} - {*table["type"]}:
        raise InputError(
            f"{source}: a group is named {min(clash)!r}, like a type that is in no group. Rename "
            "it, or list that type too."
        )
    return {name: list(table["type"][table["group"] == name]) for name in names}


def _size_factors(values: np.ndarray) -> np.ndarray:
    """Over the higher half of the genes. Their geometric mean is one."""
    mean = values.mean(axis=1)
    high = np.flatnonzero((mean >= np.median(mean)) & (mean > 0))
    ratios = values[high[:: 1 + len(high) // 5000]] / mean[high[:: 1 + len(high) // 5000], None]
    medians = np.median(ratios, axis=0)
    factors = np.where(medians > 0, medians, np.abs(values).sum(axis=0) / np.abs(mean).sum())
    return factors / np.exp(np.log(factors).mean())


def _confounding(compared: Covariate, design: np.ndarray, adjust: list[str]) -> tuple[str, ...]:
    """Refuse a comparison that the adjustment would erase, and warn of one that it may weaken."""
    columns = design_matrix([compared], len(design))
    overlap = np.linalg.norm(design.T @ columns / len(design), 2) ** 2
    both = f"{compared.name!r} is confounded with {', '.join(map(repr, adjust))}"
    if overlap > 1 - 1e-9:
        raise InputError(
            f"In the sample sheet, {both}: the one follows from the other, so no fit can tell "
            "their effects apart. Leave out --adjust, and read the change as that of both."
        )
    return (
        f"{both}, which explains {overlap:.0%} of its variance. Part of its effect may have been "
        "divided out with them. Compare with a run without --adjust.",
    ) * bool(overlap > _CONFOUNDED)


def _pairs(listed: Markers, member: str, owner: str, name: str) -> tuple[pd.DataFrame, str]:
    """A table of the columns `member` and `owner`, and how messages name its source."""
    source = str(listed) if isinstance(listed, str | Path) else name
    if isinstance(listed, str | Path):
        table = read_small_table(listed, required=(member, owner))
    elif isinstance(listed, pd.DataFrame):
        if not {member, owner} <= set(listed):
            raise InputError(f"{source}: need the columns {member} and {owner}.")
        table = listed
    else:
        lists = {key: [v] if isinstance(v, str) else v for key, v in listed.items()}
        pairs = [(item, key) for key, items in lists.items() for item in items]
        table = pd.DataFrame(pairs, columns=[member, owner])
    table = table[[member, owner]].fillna("").astype(str).drop_duplicates()
    if table.empty or (table == "").any(axis=None):
        raise InputError(
            f"{source}: is empty, or a row lacks its {member} or its {owner}. Fill it in."
        )
    return table, source


def _marker_rows(
    markers: Markers, genes: np.ndarray, matrix: str
) -> tuple[tuple[str, ...], list[np.ndarray], str]:
    """The types, the rows of each one's markers, and a note."""
    table, source = _pairs(markers, "gene", "type", "the markers")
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
