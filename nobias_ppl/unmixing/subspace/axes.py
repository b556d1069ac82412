"""The principal axes of a matrix whose genes and samples are scaled and weighted."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

# Noise below this share of the mean square is rounding, and exact mixtures are given this much.
NOISE_FLOOR = 1e-10
_BLOCK_GENES = 4096


class Scaling(NamedTuple):
    """What is modelled is values / genes / samples, and a sample counts as much as its weight."""

    genes: np.ndarray  # (genes,)
    samples: np.ndarray  # (samples,)
    weights: np.ndarray  # (samples,): inverse noise variances, with a mean of 1

    def blocks(self, values: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """The scaled matrix, a few genes at a time, so that it is never copied whole."""
        for first in range(0, len(values), _BLOCK_GENES):
            rows = slice(first, first + _BLOCK_GENES)
            yield rows, values[rows] / self.samples / self.genes[rows, None]


class Axes(NamedTuple):
    """The scaled matrix is about mean + loadings @ whitened.T. Means over samples are weighted."""

    mean: np.ndarray  # (genes,)
    eigenvalues: np.ndarray  # sums of squares: of the axes, then of all further patterns
    whitened: np.ndarray  # (samples, axes): each column has mean 0 and mean square 1
    loadings: np.ndarray  # (genes, axes)
    gene_squares: np.ndarray  # (genes,): sums of squares about the mean
    outside: np.ndarray  # (samples,): squared distance from the axes
    scaling: Scaling

    @property
    def spread(self) -> np.ndarray:
        """(axes,) the coordinates' standard deviations, which whiten them."""
        return np.sqrt(self.eigenvalues[: self.whitened.shape[1]] / len(self.whitened))

    def gene_errors(self, n_axes: int) -> np.ndarray:
        """Each gene's residual standard deviation about the first `n_axes` axes."""
        n_samples = len(self.whitened)
        squares = self.gene_squares - n_samples * (self.loadings[:, :n_axes] ** 2).sum(axis=1)
        floor = NOISE_FLOOR * (self.mean**2).mean()
        return np.sqrt(np.maximum(squares / (n_samples - 1 - n_axes), floor))

    def residuals(self, n_axes: int) -> np.ndarray:
        """Each sample's squared distance from the first `n_axes` axes."""
        return self.outside + ((self.whitened * self.spread)[:, n_axes:] ** 2).sum(axis=1)

    def leverages(self, n_axes: int) -> np.ndarray:
        """How much of each sample's fit by the mean and the first axes is its own value."""
        squares = 1 + (self.whitened[:, :n_axes] ** 2).sum(axis=1)
        return squares * self.scaling.weights / len(squares)


def principal_axes(values: np.ndarray, scaling: Scaling, n_axes: int) -> Axes:
    """The first axes of `values` (genes, samples)."""
    n_genes, n_samples = values.shape
    roots = np.sqrt(scaling.weights)
    mean = values @ (scaling.weights / scaling.samples) / n_samples / scaling.genes
    gram = np.zeros((n_samples, n_samples))
    gene_squares = np.empty(n_genes)
    for rows, block in scaling.blocks(values):
        block = (block - mean[rows, None]) * roots
        gram += block.T @ block
        gene_squares[rows] = np.einsum("gi,gi->g", block, block)
    floor = NOISE_FLOOR * (mean @ mean + gene_squares.sum() / n_samples)
    # The shift sends the mean's own vector last, even among other null vectors.
    shift = (np.trace(gram) + floor) / n_samples * np.outer(roots, roots)
    eigenvalues, vectors = np.linalg.eigh(gram - shift)
    eigenvalues = np.maximum(eigenvalues[:0:-1][:n_genes], floor)
    vectors = vectors[:, :0:-1][:, :n_genes] / roots[:, None]
    whitened = vectors[:, :n_axes] * np.sqrt(n_samples)
    whitened *= np.where((whitened**3).sum(axis=0) < 0, -1, 1)
    weighted = whitened * (scaling.weights / scaling.samples)[:, None]
    loadings = values @ weighted / scaling.genes[:, None] / n_samples
    outside = np.maximum(vectors[:, n_axes:] ** 2 @ eigenvalues[n_axes:], floor / n_samples)
    return Axes(mean, eigenvalues, whitened, loadings, gene_squares, outside, scaling)


def absorbed_noise(axes: Axes, n_axes: int) -> np.ndarray:
    """The squared noise of each sample that went into fitting the mean and the first axes.

    A sample of leverage h loses about 2h of its own noise, and gains h of the average sample's.
    """
    weights, leverage = axes.scaling.weights, axes.leverages(n_axes)
    average = axes.eigenvalues[n_axes:].sum() / (len(weights) - 1 - n_axes)
    own = weights * axes.residuals(n_axes) / np.maximum(1 - leverage, 0.01)
    absorbed = leverage * np.clip(2 * own / average - 1, 0.01, 10)
    return absorbed / absorbed.sum() * (n_axes + 1) * average / weights
