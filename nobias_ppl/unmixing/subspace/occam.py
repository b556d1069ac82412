"""What the axes cost. They were chosen from the data, which the likelihood does not know."""

import numpy as np
from scipy.special import gammaln

MIN_SHARE = 0.015
MIN_SHARE_WITH_DISCREPANCY = 0.05
# Above this inflation, genes' errors are too correlated for a linear mixture to be the whole truth.
MUCH_DISCREPANCY = 5
# An axis at half the least share costs about 100 nats, more than any fit of a simplex gains.
_SHARE_STEEPNESS = 150


def minka_evidence(eigenvalues: np.ndarray, n_rows: int, n_axes: int) -> float:
    """Minka's (2000) log evidence for probabilistic PCA with `n_axes` axes, up to a constant.

    `eigenvalues` are sums of squares. The Laplace approximation needs more observations than
    dimensions, so `n_rows` is the longer side of the matrix, most often the genes.
    """
    size = len(eigenvalues)
    variances = eigenvalues / n_rows
    noise = variances[n_axes:].mean()
    fitted = np.where(np.arange(size) < n_axes, variances, noise)
    halves = (size - np.arange(n_axes)) / 2
    evidence = (gammaln(halves) - halves * np.log(np.pi) - np.log(2)).sum()
    evidence -= n_rows / 2 * np.log(fitted).sum() + n_axes / 2 * np.log(n_rows / (2 * np.pi))
    for k in range(n_axes):
        bend = n_rows * (1 / fitted[k + 1 :] - 1 / fitted[k]) * (variances[k] - variances[k + 1 :])
        # Between equal eigenvalues an angle is free, but no freer than under its prior.
        evidence -= np.log(np.maximum(bend, size) / (2 * np.pi)).sum() / 2
    return float(evidence)


def best_fit(eigenvalues: np.ndarray, n_genes: int, n_samples: int, n_axes: int) -> float:
    """The maximised log-likelihood of probabilistic PCA, up to a constant."""
    noise = eigenvalues[n_axes:].sum() / (n_genes - n_axes)
    return (
        -n_samples / 2 * (np.log(eigenvalues[:n_axes]).sum() + (n_genes - n_axes) * np.log(noise))
    )


def shares(eigenvalues: np.ndarray, n_axes: int) -> np.ndarray:
    """Each axis's share of the variation above the noise, which the trailing axes show."""
    noise = np.median(eigenvalues[min(n_axes, len(eigenvalues) // 2) :])
    excess = np.maximum(eigenvalues - noise, 1e-12 * eigenvalues[0])
    return excess[:n_axes] / excess.sum()


def axis_evidence(
    eigenvalues: np.ndarray, n_rows: int, n_axes: int, min_share: float
) -> np.ndarray:
    """The log evidence for 1..`n_axes` axes, against one.

    With `min_share`, an axis must stand out both from noise and from discrepancy, the small
    patterns that batches and saturation leave, so it earns the lesser of two log odds.
    """
    gains = np.diff([minka_evidence(eigenvalues, n_rows, k + 1) for k in range(n_axes)])
    if min_share > 0:
        size = _SHARE_STEEPNESS * np.log(shares(eigenvalues, n_axes)[1:] / min_share)
        gains = np.minimum(gains, size)
    return np.concatenate([[0.0], gains.cumsum()])


def default_min_share(eigenvalues: np.ndarray, n_genes: int, n_samples: int, n_axes: int) -> float:
    """More is asked of an axis if what the larger ones leave is correlated between genes."""
    large = max(1, int((shares(eigenvalues, n_axes) > MIN_SHARE).sum()))
    inflation = noise_inflation(eigenvalues, n_genes, n_samples, large)
    return MIN_SHARE_WITH_DISCREPANCY if inflation > MUCH_DISCREPANCY else MIN_SHARE


def noise_inflation(eigenvalues: np.ndarray, n_genes: int, n_samples: int, n_axes: int) -> float:
    """Genes over effective genes: how much the residual's correlation adds to a coordinate's noise.

    For d residual eigenvalues from n independent genes, Σλ² / (Σλ)² is about 1/d + 1/n.
    """
    residual = eigenvalues[n_axes:] / eigenvalues[n_axes:].sum()
    return max(1.0, n_genes * (residual @ residual - 1 / (n_samples - 1 - n_axes)))
