"""Each type's mean expression, and its variation between donors, from single cells."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from anndata.io import read_elem, sparse_dataset
from scipy import sparse

from nobias_ppl.errors import InputError
from nobias_ppl.unmixing.reference.profiles import Reference

# A donor with this many cells of a type counts half as much as one with very many.
HALF_WEIGHT_CELLS = 10
_CELLS_AT_A_TIME = 2000
_MATRICES = ("layers/counts", "X", "raw/X")


def read_cells(
    cells: Any,
    scale: str | None,
    cell_type: str | None,
    donor: str | None,
    drop: Sequence[str],
    most_types: int,
) -> Reference | None:
    """`cells` is an h5ad file, read a part at a time, or an ``AnnData``.

    Returns None for a file whose few observations are themselves the types.
    """
    if not isinstance(cells, str | Path):
        if not hasattr(cells, "obs"):
            raise InputError("--cell-type and --donor need a reference of single cells, as h5ad.")
        found = {
            "layers/counts": (cells.layers.get("counts"), cells.var),
            "X": (cells.X, cells.var),
        }
        found |= {"raw/X": (cells.raw.X, cells.raw.var)} if cells.raw else {}
        matrices = {key: pair for key, pair in found.items() if pair[0] is not None}
        return _profiles("the reference", cells.obs, matrices, scale, cell_type, donor, drop)
    try:
        with h5py.File(cells, "r") as file:
            obs: Any = read_elem(file["obs"])
            if not (cell_type or donor) and len(obs) <= most_types:
                return None
            matrices = {
                key: (
                    sparse_dataset(file[key]) if isinstance(file[key], h5py.Group) else file[key],
                    read_elem(file["raw/var" if key == "raw/X" else "var"]),
                )
                for key in _MATRICES
                if key in file
            }
            return _profiles(str(cells), obs, matrices, scale, cell_type, donor, drop)
    except InputError:
        raise
    except (OSError, KeyError, ValueError, TypeError) as error:
        raise InputError(
            f"{cells}: is not a whole h5ad file ({error}). A reference of single cells must be "
            "one, as anndata writes it."
        ) from error


def _profiles(
    source: str,
    obs: pd.DataFrame,
    matrices: dict[str, tuple[Any, pd.DataFrame]],
    scale: str | None,
    cell_type: str | None,
    donor: str | None,
    drop: Sequence[str],
) -> Reference:
    for option, column in (("--cell-type", cell_type), ("--donor", donor or cell_type)):
        if column not in obs:
            problem = f"has no column {column!r}" if column else f"holds {len(obs):,} cells"
            raise InputError(
                f"{source}: {problem}. Give {option} one of the columns that describe its cells: "
                f"{', '.join(map(str, obs)) or 'it has none'}."
            )
    key = _matrix_of_counts(source, matrices, scale)
    matrix, var = matrices[key]
    labels = pd.DataFrame({"type": obs[cell_type], "donor": obs[donor] if donor else ""})
    unlabelled = labels.isna().any(axis=1) | (labels["type"].astype(str).str.strip() == "")
    labels, genes = labels.astype(str), pd.Index(var.index.astype(str))
    if unknown := set(drop) - {*labels["type"], *genes}:
        raise InputError(f"{source}: has no type or gene named {min(unknown)!r} to drop.")
    used = (~unlabelled & ~labels["type"].isin(drop)).to_numpy()
    if not used.any():
        raise InputError(f"{source}: no cell has a type in {cell_type!r}. Choose another column.")
    codes = np.full(len(labels), -1)
    codes[used], groups = pd.MultiIndex.from_frame(labels[used]).factorize(sort=True)
    types = tuple(groups.unique(0))
    blank = np.zeros((0, len(types)))
    Reference(blank, [], types, blank, blank, source)  # Too many types are refused before reading.

    sizes = np.bincount(codes[used])
    sums, squares = _sums(source, matrix, codes, len(groups))
    each = [groups.get_level_values(0) == name for name in types]
    moments = [_over_donors(sums[rows], squares[rows], sizes[rows]) for rows in each]
    mean, error, spread = np.transpose(moments, (1, 2, 0))
    if not (totals := mean[-1]).all():
        raise InputError(
            f"{source}: the cells of {types[totals.argmin()]!r} have no counts. --drop that type."
        )
    kept, per_million = np.flatnonzero(~genes.isin(drop)), 1e6 / totals
    rare = [name for name, rows in zip(types, each, strict=True) if sizes[rows].sum() < 10]
    note = (
        f"The reference is {key} of {source}: {used.sum():,} cells of {len(types)} types"
        + (
            f", from {len(groups.unique(1))} donors."
            if len(groups.unique(1)) > 1
            else ", as of one donor."
        )
        + f" Cells without a label ({unlabelled.sum():,}) were left out." * bool(unlabelled.any())
    )
    texts = var.select_dtypes(exclude=["number", "bool"]).iloc[kept]
    return Reference(
        values=mean[kept] * per_million,
        genes=list(genes[kept]),
        types=types,
        error=error[kept] * per_million**2,
        spread=spread[kept] * per_million**2,
        source=source,
        aliases=tuple(list(map(str, texts[name])) for name in texts),
        rna_per_cell=totals,
        rna_per_cell_error=np.maximum(np.sqrt(error[-1]) / totals, 0.01),
        notes=(note,),
        warnings=(f"The reference has under 10 cells of {', '.join(rare)}.",) * bool(rare),
    )


def _matrix_of_counts(
    source: str, matrices: dict[str, tuple[Any, pd.DataFrame]], scale: str | None
) -> str:
    if scale in ("linear", "counts") and matrices:
        return next((key for key in matrices if _is_counts(matrices[key][0])), next(iter(matrices)))
    for key, (matrix, _) in matrices.items():
        if scale is None and _is_counts(matrix):
            return key
    raise InputError(
        f"{source}: none of {', '.join(_MATRICES)} is taken for raw counts, and normalised or "
        "logged cells have lost their sizes. Store the counts in the layer 'counts'. If the values "
        "are corrected counts that are not whole, give --reference-scale linear."
    )


def _is_counts(matrix: Any) -> bool:
    values = sparse.csr_array(matrix[:_CELLS_AT_A_TIME]).data
    return bool((values == np.rint(values)).all() and (values >= 0).all())


def _sums(source: str, matrix: Any, codes: np.ndarray, n_groups: int) -> np.ndarray:
    """(2, groups, genes + 1) sums of the counts and their squares. The last gene is the total."""
    found = np.zeros((2, n_groups, matrix.shape[1] + 1))
    for first in range(0, len(codes), _CELLS_AT_A_TIME):
        rows = slice(first, first + _CELLS_AT_A_TIME)
        counts = sparse.csr_array(matrix[rows], dtype=float)
        counts.check_format(full_check=True)
        if not (np.isfinite(counts.data).all() and (counts.data >= 0).all()):
            raise InputError(f"{source}: has negative or missing values. Give the raw counts.")
        counts = sparse.hstack([counts, counts.sum(axis=1)[:, None]], format="csr")
        members = sparse.csr_array(codes[rows] == np.arange(n_groups)[:, None], dtype=float)
        found += [(members @ part).toarray() for part in (counts, counts.power(2))]
    return found


def _over_donors(
    sums: np.ndarray, squares: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One type's mean count per cell, that mean's variance, and the variance between donors.

    The arguments are (donors, genes), (donors, genes) and (donors,). The variance between donors
    is the method of moments': what their means differ by, less what so few cells explain.
    """
    weights = sizes / (sizes + HALF_WEIGHT_CELLS)
    weights /= weights.sum()
    means = sums / sizes[:, None]
    mean, within = weights @ means, (squares - sums * means).sum(axis=0)
    # Cells vary at least as counts do, however few there are to show it.
    within = np.maximum(within / max(sizes.sum() - len(sizes), 1), mean)
    surplus = weights @ (means - mean) ** 2 - (weights * (1 - weights) / sizes).sum() * within
    spread = np.maximum(surplus, 0) / max(1 - weights @ weights, 1e-9) * (len(sizes) > 1)
    return mean, weights @ weights * spread + (weights**2 / sizes).sum() * within, spread
