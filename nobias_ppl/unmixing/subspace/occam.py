"""What the axes cost. They were chosen from the data, which the likelihood does not know."""

import numpy as np
from scipy.special import gammaln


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


def axis_gains(eigenvalues: np.ndarray, n_rows: int, n_axes: int) -> np.ndarray:
    """(n_axes,) the log odds that each axis is more than noise, given those before it."""
    return np.diff([minka_evidence(eigenvalues, n_rows, k) for k in range(n_axes + 1)])
