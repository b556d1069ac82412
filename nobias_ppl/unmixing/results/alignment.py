"""Giving each factor one label across draws and chains."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def most_probable(counts: np.ndarray) -> int:
    return int(np.bincount(counts.ravel()).argmax())


def at_count(counts: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Chain and draw indices, which broadcast to a rectangle, of draws with `count` factors.

    `counts` is (chain, draw). Each chain gives its last such draws, as many as the poorest has.
    A chain with under a quarter of the richest one's gives none.
    """
    found = (counts == count).sum(axis=1)
    chains = np.flatnonzero(found >= found.max() / 4)
    length = found[chains].min()
    return chains[:, None], np.array([np.flatnonzero(counts[c] == count)[-length:] for c in chains])


def aligned_factors(
    counts: np.ndarray, vertices: np.ndarray, scores: np.ndarray, *others: np.ndarray
) -> list[np.ndarray]:
    """Relabel the draws at each number of factors, most abundant factor first.

    Args:
        counts: (chain, draw).
        vertices: (chain, draw, factor, axis), padded.
        scores, others: padded, with the factor last.
    """
    orders = np.broadcast_to(np.arange(vertices.shape[2]), vertices.shape[:3]).copy()
    mean_scores = scores.mean(axis=2)
    for count in np.unique(counts):
        here = counts == count
        draws = vertices[here][:, :count]
        reference, rows = draws[-1], np.arange(len(draws))[:, None]
        order = np.zeros((len(draws), count), int)
        for _ in range(10):
            previous, likeness = order, reference @ draws.transpose(0, 2, 1)
            order = np.array([linear_sum_assignment(pairs, maximize=True)[1] for pairs in likeness])
            reference = draws[rows, order].mean(axis=0)
            if (order == previous).all():
                break
        orders[here, :count] = order[:, np.argsort(-mean_scores[here][rows, order].mean(axis=0))]
    return [
        np.take_along_axis(vertices, orders[..., None], axis=2),
        np.take_along_axis(scores, orders[:, :, None], axis=3),
        *(np.take_along_axis(array, orders, axis=2) for array in others),
    ]
