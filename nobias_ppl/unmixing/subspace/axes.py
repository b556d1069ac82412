"""Principal axes, and the scalings of genes and samples that the robust model makes first."""

from typing import NamedTuple

import numpy as np

# Noise below this share of the mean square is rounding, and exact mixtures are given this much.
NOISE_FLOOR = 1e-10
_BLOCK_GENES = 4096


class Axes(NamedTuple):
    """The centred matrix is about loadings @ whitened.T."""

    mean: np.ndarray  # (genes,)
    eigenvalues: np.ndarray  # (min(genes, samples - 1),): sums of squares, largest first
    whitened: np.ndarray  # (samples, axes): each column has mean 0 and mean square 1
    loadings: np.ndarray  # (genes, axes)
    gene_squares: np.ndarray  # (genes,): sums of squares about the mean
    outside: np.ndarray  # (samples,): squared distance from the axes

    def gene_errors(self, n_axes: int) -> np.ndarray:
        """Each gene's residual standard deviation about the first `n_axes` axes."""
        n_samples = len(self.whitened)
        squares = self.gene_squares - n_samples * (self.loadings[:, :n_axes] ** 2).sum(axis=1)
        return np.sqrt(np.maximum(squares, 0) / (n_samples - 1 - n_axes))


def principal_axes(
    values: np.ndarray, gene_scale: np.ndarray, sample_scale: np.ndarray, n_axes: int
) -> Axes:
    """The axes of `values` (genes, samples) over both scales, with no copy of the matrix."""
    n_genes, n_samples = values.shape
    mean = values @ (1 / sample_scale) / n_samples / gene_scale
    gram = np.zeros((n_samples, n_samples))
    gene_squares = np.empty(n_genes)
    for first in range(0, n_genes, _BLOCK_GENES):
        rows = slice(first, first + _BLOCK_GENES)
        block = values[rows] / sample_scale / gene_scale[rows, None] - mean[rows, None]
        gram += block.T @ block
        gene_squares[rows] = np.einsum("gi,gi->g", block, block)
    floor = NOISE_FLOOR * (mean @ mean + gene_squares.sum() / n_samples)
    # The shift sends the constant vector last, even among other null vectors.
    eigenvalues, vectors = np.linalg.eigh(gram - (np.trace(gram) + floor) / n_samples)
    eigenvalues = np.maximum(eigenvalues[:0:-1][:n_genes], floor)
    vectors = vectors[:, :0:-1][:, :n_genes]
    whitened = vectors[:, :n_axes] * np.sqrt(n_samples)
    whitened *= np.where((whitened**3).sum(axis=0) < 0, -1, 1)
    loadings = values @ (whitened / sample_scale[:, None]) / gene_scale[:, None] / n_samples
    outside = np.maximum(vectors[:, n_axes:] ** 2 @ eigenvalues[n_axes:], floor / n_samples)
    return Axes(mean, eigenvalues, whitened, loadings, gene_squares, outside)


def noise_scale_of_genes(unscaled: Axes) -> np.ndarray:
    """sqrt(mean + offset) for each gene, with the offset that best follows the residuals.

    A large offset is equal noise for all. Real noise often grows faster than this, but to follow
    it would hand the axes to the faintest genes, where the response is least linear.
    """
    level = np.maximum(unscaled.mean, 0) / np.abs(unscaled.mean).mean()
    n_axes = min(unscaled.whitened.shape[1], len(unscaled.eigenvalues) // 2)
    variance = unscaled.gene_errors(n_axes) ** 2 + NOISE_FLOOR * (unscaled.mean**2).mean()
    bins = np.array_split(np.argsort(level), min(20, max(1, len(level) // 20)))
    levels = np.array([np.median(level[genes]) for genes in bins])
    variances = np.array([np.median(variance[genes]) for genes in bins])
    offsets = np.logspace(3, -3, 25)
    misfit = np.log(variances / (levels + offsets[:, None])).var(axis=1)
    return np.sqrt(level + offsets[misfit.argmin()])


def scale_of_samples(totals: np.ndarray, whitened: np.ndarray) -> np.ndarray:
    """The part of each sample's total that its composition does not explain.

    `whitened` (samples, K) places the samples once divided by their totals. If scores sum to one,
    1 / total is linear in it. The slope is shrunk by its F statistic, so that where totals are
    mostly noise, the factors get equal totals.
    """
    n_samples, n_axes = whitened.shape
    inverse = totals.mean() / totals
    centred = inverse - inverse.mean()
    fitted = whitened @ (whitened.T @ centred) / n_samples
    noise = ((centred - fitted) ** 2).sum() / (n_samples - 1 - n_axes)
    explained = fitted @ fitted / n_axes
    shrink = 1 - noise / explained if explained > noise else 0.0
    scale = np.maximum(inverse.mean() + shrink * fitted, inverse.min() / 2) / inverse
    return scale / scale.mean()
