"""The known types' expression, and its pairing with the genes of a matrix."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.unmixing.expression import Expression

MAX_TYPES = 60
# Of the shorter list of genes, fewer matches than the first share are refused, and than the
# second get a warning.
_FEWEST_MATCHES, _FEW_MATCHES = 0.2, 0.5
_ENSEMBL_VERSION = re.compile(r"^(ENS[A-Z]*\d+)\.\d+$")


@dataclass(frozen=True)
class Reference:
    """What ``read_reference`` returns.

    Attributes:
        values: (genes, types) on the linear scale.
        genes, types: their names.
        error: (genes, types) the variance of each value as an estimate of its type's mean.
        spread: (genes, types) the variance between donors or replicates.
        source: how messages name it.
        looks_logged: whether it was taken for log2 by its looks alone, which ``paired`` checks.
        aliases: other lists of names for the same genes.
        rna_per_cell, rna_per_cell_error: (types,) for single cells, the mean total count and the
            standard error of its log.
        notes, warnings: sentences for the summary.
    """

    values: np.ndarray = field(repr=False)
    genes: list[str] = field(repr=False)
    types: tuple[str, ...]
    error: np.ndarray = field(repr=False)
    spread: np.ndarray = field(repr=False)
    source: str
    looks_logged: bool = False
    aliases: tuple[list[str], ...] = field(default=(), repr=False)
    rna_per_cell: np.ndarray | None = None
    rna_per_cell_error: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if len(self.types) > MAX_TYPES:
            raise InputError(
                f"{self.source}: has {len(self.types):,} types, and the limit is {MAX_TYPES}. Give "
                "one column for each type or, for single cells, an h5ad file and --cell-type."
            )


def paired(expression: Expression, known: Reference) -> tuple[np.ndarray, Reference]:
    """The matrix's rows that the reference shares, and the reference on those rows.

    A name that either lists twice is left out, since its rows cannot be paired.
    """
    ours = pd.Index(expression.genes)
    expressed, names = expression.values.max(axis=1) > 0, [known.genes, *known.aliases]
    exact = max((_places(ours, pd.Index(theirs)) for theirs in names), key=_matches)
    plain = _plain(expression.genes)
    loose = max((_places(plain, _plain(theirs)) for theirs in names), key=_matches)
    places, notes = exact, known.notes
    if _matches(loose) > 1.1 * _matches(exact):
        places = loose
        notes += (
            f"Only {_matches(exact):,} gene names matched exactly, and {_matches(loose):,} did "
            "without regard to case or to Ensembl's versions, so those were paired. If the "
            "reference is of another species, its types may differ from your samples'.",
        )
    rows = np.flatnonzero((places >= 0) & expressed & (known.values.max(axis=1) > 0)[places])
    shorter = min(len(ours), len(known.genes))
    found = (
        f"shares {_matches(places):,} of {shorter:,} gene names with {expression.source}. Its "
        f"genes are named like {_unmatched(known.genes, places[places >= 0])!r}, and the "
        f"matrix's like {_unmatched(expression.genes, np.flatnonzero(places >= 0))!r}."
    )
    if _matches(places) < _FEWEST_MATCHES * shorter:
        raise InputError(
            f"{known.source}: {found} Give both the same kind of name, with genes as rows."
        )
    if len(rows) < (needed := 2 * len(known.types) + 2):
        raise InputError(
            f"{known.source}: shares {len(rows)} expressed genes with {expression.source}, and "
            f"its types need {needed}. Give more genes."
        )
    few = (f"The reference {found}",) * (_matches(places) < _FEW_MATCHES * shorter)
    if known.looks_logged:
        _check_base(expression, rows, known, places[rows])
    shared = replace(
        known,
        values=np.maximum(known.values[places[rows]], 0),
        error=known.error[places[rows]],
        spread=known.spread[places[rows]],
        genes=list(ours[rows]),
        aliases=(),
        notes=notes,
        warnings=known.warnings + few,
    )
    _refuse_equal_types(shared)
    return rows, shared


def _plain(names: list[str]) -> pd.Index:
    return pd.Index([_ENSEMBL_VERSION.sub(r"\1", name.strip().upper()) for name in names])


def _places(ours: pd.Index, theirs: pd.Index) -> np.ndarray:
    """Each of our names' place among theirs, or -1."""
    single = np.flatnonzero(~theirs.duplicated(keep=False))
    found = np.append(single, -1)[theirs[single].get_indexer(ours)]
    return np.where(ours.duplicated(keep=False), -1, found)


def _matches(places: np.ndarray) -> int:
    return int((places >= 0).sum())


def _unmatched(names: list[str], matched: np.ndarray) -> str:
    return names[next(iter(np.setdiff1d(np.arange(len(names)), matched)), 0)]


def _check_base(
    expression: Expression, rows: np.ndarray, known: Reference, places: np.ndarray
) -> None:
    """Logs are taken for log2 only beside a log2 matrix whose genes span the same range."""
    ours, theirs = (
        np.ptp(np.quantile(np.log2(np.maximum(values.mean(axis=1), 1e-9)), [0.1, 0.99]))
        for values in (expression.values[rows], known.values[places])
    )
    # Natural logs would span 0.69 of the range, and logs to base ten 0.3.
    if expression.scale != "log2" or not 0.8 * ours < theirs < 1.25 * ours:
        raise InputError(
            f"{known.source}: looks logged, and the matrix does not show to which base: as log2, "
            f"its genes span {theirs:.1f} doublings, and the matrix's {ours:.1f}. Give "
            "--reference-scale log2, log10 or linear (in Python, reference_scale=), and convert "
            "other logs first."
        )


def _refuse_equal_types(known: Reference) -> None:
    lengths = np.linalg.norm(known.values, axis=0)
    sizes = np.linalg.svd(known.values / np.where(lengths > 0, lengths, 1), full_matrices=False)
    if sizes.S[-1] < 1e-6:
        alike = [n for n, part in zip(known.types, sizes.Vh[-1], strict=True) if abs(part) > 0.01]
        raise InputError(
            f"{known.source}: on the shared genes, the types {', '.join(alike)} are empty, equal "
            "or mixtures of each other. Remove or merge one."
        )
