"""The matrix of an AnnData file, whose rows are samples."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from anndata.io import read_elem
from scipy.sparse import issparse

from nobias_ppl.errors import InputError
from nobias_ppl.unmixing.expression import check_shape


def read_h5ad(path: Path, layer: str | None) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Genes × samples, and notes. Only the matrix and the names are loaded."""
    key = {None: "X", "raw": "raw/X"}.get(layer, f"layers/{layer}")
    try:
        with h5py.File(path, "r") as file:
            if key not in file:
                layers = [*file.get("layers", ()), *(["raw"] if "raw/X" in file else [])]
                raise InputError(
                    f"{path}: holds no matrix {key!r}. Give an h5ad file, and if its matrix is "
                    f"not X, one of its layers {layers} with --layer."
                )
            stored = file[key]
            n_samples, n_genes = map(int, stored.attrs.get("shape", getattr(stored, "shape", ())))
            check_shape(str(path), n_genes, n_samples)
            matrix: Any = read_elem(stored)
            genes, samples = (
                np.asarray(read_elem(table[table.attrs["_index"]]))
                for table in (file["raw/var" if layer == "raw" else "var"], file["obs"])
            )
            if issparse(matrix):
                matrix.check_format(full_check=True)
                matrix = matrix.toarray()
            frame = pd.DataFrame(np.asarray(matrix).T, index=genes, columns=samples)
    except InputError:
        raise
    except (OSError, KeyError, ValueError, TypeError) as error:
        raise InputError(
            f"{path}: is not a whole h5ad file ({error}). Write it again with anndata."
        ) from error
    return frame, (f"Read {key} of the h5ad file, with its observations as the samples.",)
