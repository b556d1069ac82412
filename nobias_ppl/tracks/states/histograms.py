"""Histograms of the lengths of jumps and of the angles between steps, state by state."""

import numpy as np

ANGLE_EDGES = np.linspace(0, 180, 13)
"""In degrees: 0 goes straight on, and 180 turns back."""
_FEWEST_PAIRS = 30


def jump_edges(lengths: list[np.ndarray]) -> np.ndarray:
    """Bins of equal width in the logarithm, for the observed jumps at each lag from one frame."""
    low, high = np.quantile(np.concatenate(lengths).clip(min=1e-4), [0.004, 0.9995])
    return np.geomspace(low, 2 * high, 1 + int(np.clip(np.sqrt(len(lengths[0])), 10, 40)))


def jump_shares(
    lengths: np.ndarray, edges: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """(states, bins) shares of all jumps, split by their (jumps, states) ``weights`` if given."""
    weights = np.ones((len(lengths), 1)) if weights is None else weights
    bins = np.searchsorted(edges, lengths)
    totals = [np.bincount(bins, column, len(edges) + 1)[1:-1] for column in weights.T]
    return np.array(totals) / len(lengths)


def angle_shares(steps: np.ndarray, first: np.ndarray, probability: np.ndarray) -> np.ndarray:
    """(states, bins) the share of each state's turns in each bin, or NaN if it has too few.

    A turn counts for a state if that is the likeliest one of both its steps.

    Args:
        steps: (steps, dims) displacements, of which x and y are read.
        first: the steps that the next one adjoins.
        probability: (steps, states).
    """
    heading, labels = steps[:, 0] + 1j * steps[:, 1], probability.argmax(axis=1)
    first = first[labels[first] == labels[first + 1]]
    angles = np.abs(np.angle(heading[first + 1] * heading[first].conj(), deg=True))
    states = np.arange(probability.shape[1] + 1)
    counts = np.histogram2d(labels[first], angles, [states, ANGLE_EDGES])[0]
    pairs = counts.sum(axis=1, keepdims=True)
    return counts / np.where(pairs >= _FEWEST_PAIRS, pairs, np.nan)
