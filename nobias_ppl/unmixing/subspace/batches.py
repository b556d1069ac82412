"""Dividing out, gene by gene, what a batch or a kit does to expression."""

from collections.abc import Callable

import numpy as np

from nobias_ppl.unmixing.subspace.axes import Axes

_NEWTON_STEPS = 8


def adjusted(
    values: np.ndarray, design: np.ndarray, factor_axes: Callable[[np.ndarray], tuple[Axes, int]]
) -> np.ndarray:
    """The matrix without the covariates' distortions, but with the composition that goes with them.

    `factor_axes` gives the axes of a matrix, and how many of them are factors.
    """
    within, effects = divide_out(values, design)
    axes, n_axes = factor_axes(within)
    slopes = axes.loadings[:, :n_axes] / np.maximum(axes.mean, 1e-12)[:, None]
    points = axes.whitened[:, :n_axes]
    for _ in range(3 if n_axes else 0):
        points = points + design @ composition_shift(effects, axes, n_axes).T
        within, effects = divide_out(values, design, 1 + slopes @ points.T)
    return within


def divide_out(
    values: np.ndarray, design: np.ndarray, expected: np.ndarray | float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """The matrix without the covariates' effects, and their logs (genes, covariates).

    Each gene is a gamma regression on `design` (samples, covariates), whose columns are centred.
    `expected` (genes, samples) is each value over its gene's mean, as composition predicts it. A
    tenth of the mean is added first, so that a gene which one batch lacks has a finite effect.
    """
    totals = np.abs(values).mean(axis=0)
    scaled = values * (totals.mean() / totals)
    offset = (
        0.1 * np.abs(scaled).mean(axis=1, keepdims=True) - np.minimum(scaled.min(1), 0)[:, None]
    )
    scaled += offset
    mean = scaled.mean(axis=1, keepdims=True)
    observed = scaled / (offset + (mean - offset) * np.maximum(expected, 0))
    solve = np.linalg.pinv(design).T
    effects = np.log(observed) @ solve
    for _ in range(_NEWTON_STEPS):
        ratios = observed / np.exp(effects @ design.T)
        effects += np.clip((ratios / ratios.mean(axis=1, keepdims=True)) @ solve, -0.5, 0.5)
    scaled /= np.exp(effects @ design.T)
    scaled *= mean / scaled.mean(axis=1, keepdims=True)
    return (scaled - offset) * (totals / totals.mean()), effects


def composition_shift(effects: np.ndarray, axes: Axes, n_axes: int) -> np.ndarray:
    """(axes, covariates) the part of the covariates' effects that is a change of composition.

    A batch that holds more of a factor raises just the genes that this factor raises within
    batches, while a distortion of the genes is unrelated to the factors. So the effects are
    regressed on the genes' slopes, with Student-t errors, over the better measured half.
    """
    levels = np.maximum(axes.mean, 1e-12)
    errors = axes.gene_errors(n_axes) / levels
    good = errors <= np.median(errors)
    slopes = np.column_stack(
        [np.ones(good.sum()), axes.loadings[good, :n_axes] / levels[good, None]]
    )
    shifts = []
    for effect in effects[good].T:
        residuals = effect - np.median(effect)
        for _ in range(10):
            roots = (4 * np.median(residuals**2) + residuals**2 + 1e-12) ** -0.5
            found = np.linalg.lstsq(slopes * roots[:, None], effect * roots)[0]
            residuals = effect - slopes @ found
        shifts.append(found[1:])
    return np.transpose(shifts)
