"""The first fit: a quick, robust regression of marker genes on the reference, on a log scale."""

from typing import NamedTuple

import numpy as np
from scipy import stats

# Of the Student-t errors of the platform, and of each sample.
DEGREES = 4
# No assay is taken to be more exact than this, in natural logs.
LEAST_NOISE = 0.01


class Fit(NamedTuple):
    amounts: np.ndarray  # (samples, types)
    residuals: np.ndarray  # (samples, genes)
    noise: np.ndarray  # (samples,): the errors' scale


def marker_ranks(signatures: np.ndarray, errors: np.ndarray | float, floor: float) -> np.ndarray:
    """(types, genes) rows, from the most specific to each type down.

    Specificity is a cautious ratio to the next type. `floor` holds back the faint genes.
    """
    rivals = np.sort(np.column_stack([signatures, np.zeros(len(signatures))]), axis=1)[:, -2:]
    rival = np.where(signatures == rivals[:, 1:], rivals[:, :1], rivals[:, 1:])
    return np.argsort(-((signatures - errors + floor) / (rival + floor)).T, kind="stable")


def error_scale(residuals: np.ndarray, n_fitted: int) -> np.ndarray:
    """The Student-t scale of each row, after `n_fitted` coefficients took their part."""
    n_genes = residuals.shape[-1]
    median = np.median(abs(residuals), axis=-1) * n_genes / max(n_genes - n_fitted, 1)
    return np.maximum(median / stats.t.ppf(0.75, DEGREES), LEAST_NOISE)


def regress(
    logs: np.ndarray,
    signatures: np.ndarray,
    floor: np.ndarray | float,
    start: np.ndarray,
    expected: np.ndarray,
    doubt: np.ndarray | float = 1.0,
    rounds: int = 6,
) -> Fit:
    """Newton steps toward the mode, in log amounts, of logs ~ t(log(amounts @ signatures + floor)).

    Args:
        logs: (samples, genes).
        signatures: (genes, types).
        start: (samples, types) amounts.
        expected: (types,) the means of the amounts' exponential priors.
        doubt: (genes,) multiplies the errors' scale.
    """
    amounts, n_types = start, signatures.shape[1]
    pairs = (signatures[:, :, None] * signatures[:, None]).reshape(len(signatures), -1)
    for done in range(rounds + 1):
        fitted = amounts @ signatures.T + floor
        residuals = logs - np.log(fitted)
        noise = error_scale(residuals / doubt, n_types)
        if done == rounds:
            break
        weights = (DEGREES + 1) / (DEGREES * (noise[:, None] * doubt) ** 2 + residuals**2)
        pull = weights * residuals / fitted @ signatures * amounts
        curvature = (weights / fitted**2 @ pairs).reshape(-1, n_types, n_types)
        curvature *= amounts[:, :, None] * amounts[:, None]
        curvature += np.eye(n_types) * (amounts / expected + np.maximum(-pull, 0.01))[:, :, None]
        step = np.linalg.solve(curvature, (pull + 1 - amounts / expected)[..., None])[..., 0]
        amounts = amounts * np.exp(np.clip(step, -1, 1))
    return Fit(amounts, residuals, noise)


def cauchy_slopes(predictors: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The slopes that most of the `values` (genes,) agree on, each with a standard normal prior.

    The errors are Cauchy at half the median residual, so the genes that barely change decide.
    """
    residuals, ridge = values, np.eye(predictors.shape[1])
    for _ in range(20):
        weighted = predictors.T * 2 / (np.median(residuals**2) / 4 + residuals**2 + 1e-12)
        slopes = np.linalg.solve(weighted @ predictors + ridge, weighted @ values)
        residuals = values - predictors @ slopes
    return slopes
