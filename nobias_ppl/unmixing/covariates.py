"""The columns of a sample sheet, as numbers or as levels."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.files.delimited import typed_numbers
from nobias_ppl.files.small_table import group_names, plain_name, read_small_table

_MISSING = ("", "na", "nan", "n/a", "#n/a", "n.d.", "null")
_NEAR_NUMBER = r"[-+]?[iI]nf(inity)?|([<>~≈≤≥] ?|\w+\.? )[\d.,]+"


class Covariate(NamedTuple):
    """`values` (samples,) index `levels`, whose first is the reference. Without levels, numbers."""

    name: str
    values: np.ndarray
    levels: tuple[str, ...]


def read_covariates(
    sheet: pd.DataFrame | str | Path | None, samples: list[str], columns: list[str]
) -> list[Covariate]:
    """The named `columns`, in the order of `samples`. The sheet may list other samples too."""
    if sheet is None:
        if columns:
            raise InputError(f"{columns[0]!r} names a column of the sample sheet. Give --samples.")
        return []
    if isinstance(sheet, pd.DataFrame):
        source, table = "the sample sheet", sheet.astype(str).mask(sheet.isna(), "")
        table = table if "sample" in table else table.assign(sample=table.index.astype(str))
    else:
        source, table = str(sheet), read_small_table(sheet, required=("sample",))
    table = table[table["sample"].isin(samples)].set_index("sample")
    if table.index.has_duplicates:
        twice = table.index[table.index.duplicated()][0]
        raise InputError(f"{source}: lists the sample {twice!r} twice. Keep one row.")
    if absent := [name for name in samples if name not in table.index]:
        raise InputError(
            f"{source}: has no row for {len(absent)} of the samples, such as {absent[0]!r}. Its "
            "column sample must hold the matrix's column names."
        )
    headings = {plain_name(str(heading)): heading for heading in table}
    table = table.rename(
        columns={headings.get(plain_name(n)): n for n in columns if n not in table}
    )
    if unknown := [name for name in columns if name not in table]:
        raise InputError(
            f"{source}: has no column {unknown[0]!r}. Choose from {', '.join(map(str, table))}."
        )
    return [_covariate(table[name], samples, source) for name in columns]


def _covariate(column: pd.Series, samples: list[str], source: str) -> Covariate:
    name = str(column.name)
    if (blank := column.str.lower().isin(_MISSING)).any():
        raise InputError(f"{source}: {name} is missing for {blank.idxmax()!r}. Fill it in.")
    column = pd.Series(group_names(column, f"{source}: in {name}, the levels"), column.index)
    numbers = pd.Series(
        typed_numbers(column.str.normalize("NFKC"), f"{source}: in {name},"), column.index
    )
    odd = column[~np.isfinite(numbers)]
    if numbers.nunique() > 2 and len(odd) and odd.str.fullmatch(_NEAR_NUMBER).all():
        raise InputError(f"{source}: {name} holds numbers, but also {odd.iloc[0]!r}. Correct it.")
    if np.isfinite(numbers).all():
        column = column.groupby(numbers).transform("first")
    levels = list(column.unique())
    if len(levels) == 1:
        raise InputError(f"{source}: {name} is {levels[0]!r} for every sample. Choose another.")
    if np.isfinite(numbers).all():
        if len(levels) > 2:
            return Covariate(name, numbers[samples].to_numpy(float), ())
        levels = list(column[numbers.sort_values().index].unique())
    elif {level.lower() for level in levels} in ({"no", "yes"}, {"false", "true"}):
        levels.sort(key=str.lower)
    elif len(levels) == len(samples):
        raise InputError(f"{source}: {name} differs for every sample. Choose a column of groups.")
    return Covariate(name, pd.Index(levels).get_indexer(column[samples]), tuple(levels))


def design_matrix(covariates: list[Covariate], n_samples: int) -> np.ndarray:
    """(samples, effects) centred, orthogonal columns that span the covariates.

    Whole numbers that repeat, such as batches 1 to 4, are taken for levels.
    """
    columns = [np.zeros((n_samples, 0))]
    for _, values, levels in covariates:
        distinct = np.unique(values)
        grouped = levels or ((values == np.rint(values)).all() and 2 * len(distinct) <= n_samples)
        columns.append(values[:, None] == distinct if grouped else (values / values.std())[:, None])
    design = np.hstack(columns).astype(float)
    if not design.size:
        return design
    vectors, sizes, _ = np.linalg.svd(design - design.mean(axis=0), full_matrices=False)
    return vectors[:, sizes > 1e-8 * sizes[0]] * np.sqrt(n_samples)
