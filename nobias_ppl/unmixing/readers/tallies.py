"""Which rows are no genes, but the tallies that counting programs and spreadsheets add."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.unmixing.readers.column_evidence import equal_as_rounded

# Reads that were given to no gene. No gene has such a name, and any count is possible.
_UNASSIGNED = re.compile(
    r"[nx]?(nofeatures?|ambiguous(readpairposition)?|(too)?lowaqual|notaligned|alignmentnotunique"
    r"|unmapped|unaligned|multimapp(ing|ed)|unassigned\w*)(reads)?"
)
_SUMMARY = re.compile(
    r"(grand|column|col)?(totals?|sums?|mean|average|median)(counts?|reads|mapped(reads)?)?"
    r"|lib(rary)?size|(sequencing)?depth|mappedreads|(size|norm)factors?"
)
_FEWEST_GENES = 10
_EDGE = 8


def find_tallies(names: pd.Series, values: np.ndarray, keep: Collection[str]) -> np.ndarray:
    """(rows,) which rows of (rows, columns) ``values`` are tallies. NaN is no number."""
    plain = names.str.replace(r"[\W_]", "", regex=True).str.lower()
    kept = names.isin(keep).to_numpy()
    unassigned = plain.str.fullmatch(_UNASSIGNED) | names.str.fullmatch(r"X?__\w+|X?_empty|\*|X\.")
    tally = unassigned.to_numpy() & ~kept
    named = (plain.str.fullmatch(_SUMMARY) | (names == "")).to_numpy() & ~kept & ~tally
    values = np.nan_to_num(values).clip(-1e100, 1e100)
    rows = np.flatnonzero(~tally)
    edges = np.union1d(rows[:_EDGE], rows[-_EDGE:])
    genes = ~tally & ~named
    if not genes.any():
        return tally
    totals, unassigned_total = values[genes].sum(axis=0), values[tally].sum(axis=0)
    for row in np.union1d(edges, np.flatnonzero(named & (names != "").to_numpy())):
        name, own = names.iloc[row], values[row]
        others = genes & (np.arange(len(genes)) != row)
        rest = totals - genes[row] * own
        figures = [rest, rest + unassigned_total, rest / max(others.sum(), 1)]
        if name.lower() in ("median", "max", "maximum", "min", "minimum") and others.any():
            figures += [f(values[others], axis=0) for f in (np.median, np.max, np.min)]
        computed = any(_mostly_equal(own, figure) for figure in figures)
        if kept[row]:
            continue
        if named[row] or len(figures) > 3:
            # A total may also count genes that were filtered out since.
            tally[row] = computed or (bool(name) and named[row] and np.mean(own >= rest) > 0.5)
            doubt = named[row] and name and not tally[row] and row in edges
            cause = "is named like a tally, but its values could be a gene's"
        else:
            doubt = others.sum() >= _FEWEST_GENES and any(
                _mostly_equal(own, f) for f in figures[:2]
            )
            cause = "holds the sum of the other rows"
        if doubt:
            raise InputError(
                f"the row {name!r} {cause}. Give --keep {name!r} if it is a gene, or --drop "
                f"{name!r} if it is not (in Python, keep= and drop=)."
            )
    return tally


def _mostly_equal(row: np.ndarray, figures: np.ndarray) -> bool:
    """Columns of annotation need not have been summed with the samples."""
    some = range(0, len(row), 1 + len(row) // 30)
    equal = [equal_as_rounded(row[[j]], figures[[j]]) for j in some]
    return sum(equal) > len(equal) / 2
