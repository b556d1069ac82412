"""A genes × samples matrix, checked and put on the linear scale."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nobias_ppl.errors import InputError

SCALES = ("linear", "log2", "log10", "counts")
_BASES = {"log2": 2.0, "log10": 10.0}
MAX_SAMPLES = 5_000
MAX_VALUES = 200_000_000


@dataclass(frozen=True)
class Expression:
    """Expression on the linear scale.

    Attributes:
        values: (genes, samples).
        genes, samples: their names.
        scale: what the input was taken for: one of ``SCALES``.
        source: how messages name the input.
        checksum: SHA-256 of the file, or else of the values.
        notes: what was read and assumed.
        warnings: what may spoil the result.
        library_sizes: (samples,) each sample's total count, if the input was counts.
    """

    values: np.ndarray
    genes: list[str]
    samples: list[str]
    scale: str
    source: str
    checksum: str
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    library_sizes: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.values, index=self.genes, columns=self.samples)


def check_shape(source: str, n_genes: int, n_samples: int) -> None:
    if n_samples > MAX_SAMPLES or n_genes * n_samples > MAX_VALUES:
        raise InputError(
            f"{source}: has {n_genes:,} genes and {n_samples:,} samples. The limits are "
            f"{MAX_SAMPLES:,} samples and {MAX_VALUES:,} values. Check that the rows are genes, "
            "or keep a subset."
        )


def as_expression(
    matrix: Any,
    scale: str | None = None,
    *,
    source: str = "the matrix",
    checksum: str = "",
    notes: tuple[str, ...] = (),
) -> Expression:
    """Check a DataFrame or array of genes × samples, and undo its scale. It is not modified."""
    if scale not in (None, *SCALES):
        raise InputError(f"The scale is {scale!r}: it must be one of {', '.join(SCALES)}.")
    if isinstance(matrix, Expression):
        if scale not in (None, matrix.scale):
            raise InputError(
                f"{matrix.source}: was read as {matrix.scale}. Give the scale to read_expression."
            )
        return matrix
    try:
        frame = pd.DataFrame(matrix, copy=False)
        check_shape(source, *frame.shape)
        values = np.ascontiguousarray(frame.to_numpy(dtype=float, na_value=np.nan))
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{source}: is not a table of numbers ({error}). Give genes as rows and samples as "
            "columns, with the names in the index, or read a file with read_expression."
        ) from None
    genes, samples = list(map(str, frame.index)), list(map(str, frame.columns))
    if len(set(samples)) < len(samples):
        samples = [f"{name} (column {i + 1})" for i, name in enumerate(samples)]
        notes += ("Some samples share a name, so each was given its column number too.",)
    if not values.size:
        raise InputError(f"{source}: holds no values. Give a table of genes × samples.")
    _refuse_missing(source, values, genes, samples)
    warnings = _check_signs(source, values, scale, from_file=bool(checksum))
    checksum = checksum or hashlib.sha256(values.data).hexdigest()
    if scale is None:
        scale = _guess_scale(source, values)
        notes += (f"No scale was given, and the values were taken for {scale}.",)
        totals = values.sum(axis=0)
        if scale == "linear" and totals.max() > 2 * totals.min() > 0:
            warnings += (
                f"The samples' totals differ up to {totals.max() / totals.min():.1f}-fold, and "
                "were not normalised. If these are estimated counts, as from Salmon, kallisto or "
                "RSEM, give --scale counts. If they are normalised, --scale linear silences this.",
            )
    if base := _BASES.get(scale):
        if values.max() * np.log2(base) > 64:
            raise InputError(
                f"{source}: reaches {values.max():.3g}, too high for {scale} values. "
                "Give --scale linear or --scale counts."
            )
        if scale == "log2" and values.max() < 7:
            warnings += (
                f"The values reach only {values.max():.3g}, which is low for log2 of expression. "
                "If they are log10 values, give --scale log10.",
            )
        values = base**values
        notes += (
            f"The {scale} values were unmixed on the linear scale, as {base:g} to their power.",
        )
    depth = None
    if scale == "counts":
        depth = values.sum(axis=0)
        _refuse_empty_sample(source, depth, samples)
        values = values * (1e6 / depth)
        notes += ("Counts were normalised for depth, to counts per million.",)
    _refuse_empty_sample(source, values.sum(axis=0), samples)
    return Expression(values, genes, samples, scale, source, checksum, notes, warnings, depth)


def _refuse_missing(source: str, values: np.ndarray, genes: list[str], samples: list[str]) -> None:
    bad = ~(np.abs(values) < 1e100)
    if bad.any():
        gene, sample = np.unravel_index(bad.argmax(), bad.shape)
        kind = "missing" if np.isnan(values[gene, sample]) else "infinite or absurdly large"
        raise InputError(
            f"{source}: has {kind} values ({bad.sum():,} in all), the first for gene "
            f"{genes[gene]!r} in sample {samples[sample]!r}. Remove those genes or fill them in."
        )


def _refuse_empty_sample(source: str, totals: np.ndarray, samples: list[str]) -> None:
    if (totals <= 0).any():
        name = samples[int(totals.argmin())]
        raise InputError(
            f"{source}: sample {name!r} has no expression at all. Leave it out with --drop."
        )


def _check_signs(
    source: str, values: np.ndarray, scale: str | None, from_file: bool
) -> tuple[str, ...]:
    negative = values[values < 0]
    if not negative.size:
        return ()
    total = values.sum(axis=1)
    below, above = -negative.sum(), total.sum() - negative.sum()
    centred = np.median(np.abs(total)) < 0.1 * np.median(np.abs(values).sum(axis=1))
    if centred or (scale not in _BASES and below > 0.25 * above):
        raise InputError(
            f"{source}: {negative.size / values.size:.0%} of the values are negative, so they look "
            "z-scored, centred or like log ratios. Unmixing needs the expression from before that."
        )
    if scale in _BASES:
        return ()
    found = f"has negative values ({negative.size:,}, down to {negative.min():.3g})"
    if scale == "counts":
        raise InputError(f"{source}: {found}, so these are not counts. Give the raw counts.")
    if scale is None and from_file:
        raise InputError(
            f"{source}: {found}, which expression cannot be. If they are logs, give --scale log2. "
            "If they are noise left by subtracting a background, give --scale linear."
        )
    return (f"The matrix {found}. They were taken for noise around zero.",)


def _guess_scale(source: str, values: np.ndarray) -> str:
    if values.min() >= 0 and (values == np.rint(values)).all():
        return "counts"
    # Linear expression is carried by its few highest genes. Logs are low and level.
    means, totals = np.sort(values.mean(axis=1)), values.sum(axis=0)
    top_share = means[-max(1, len(means) // 100) :].mean() / means[means > 0].mean() / 100
    normalised = len(totals) > 2 and np.ptp(totals) < 1e-4 * totals.mean() and totals[0] <= 100.01
    if 1 < values.max() < 32 and top_share < 0.2 and not normalised:
        raise InputError(
            f"{source}: the values reach only {values.max():.3g}, so they look logged, and mixing "
            "is linear. Give --scale log2 or --scale log10 if they are such logs, or --scale "
            "linear if they are not logs (in Python, scale=). Convert other logs first."
        )
    # Estimated counts are whole for each gene that shares no reads. Rounding makes a tenth so.
    low = values[(values > 0) & (values < 100)]
    if values.min() >= 0 and len(low) >= 100 and (low % 1 == 0).mean() > 1 / 3:
        return "counts"
    return "linear"
