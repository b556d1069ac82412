"""Types that the reference lacks, from the patterns that it leaves in all the shared genes."""

import numpy as np
from scipy.optimize import nnls

from nobias_ppl.unmixing.reference.regression import marker_ranks

# A pattern is a type only if it is this many times the pattern after the next,
LEAST_SIZE = 1.5
# no sample lacks more of it than this part of what the richest holds,
MOST_LACK = 0.3
# and a third of the known markers fall with it by this many deviations of other genes' changes.
LEAST_FALL = 0.85
_MARKERS = 40


def unknown_types(
    values: np.ndarray, known: np.ndarray, design: np.ndarray, fewest: int, most: int
) -> np.ndarray:
    """(genes, unknown types) signatures on the scale of `known` (genes, types).

    `values` is (genes, samples), and what `design` (samples, effects) explains is no type.
    """
    levels = (values.mean(axis=1) + known.mean(axis=1))[:, None] / 2
    scale = levels + levels.mean()
    data, found = values / scale, np.zeros((len(known), 0))
    for count in range(max(fewest, 1), most + 1):
        if count > fewest:
            sofar = np.column_stack([known, found])
            if not _is_a_type(data, sofar / scale, design, _pools(sofar)):
                break
        found = _signatures(data, known / scale, design, _pools(known), count) * scale
        found *= known.sum(axis=0).mean() / found.sum(axis=0)
    return found


def _pools(known: np.ndarray) -> np.ndarray:
    size = np.clip(len(known) // (10 * known.shape[1]), 1, _MARKERS)
    return marker_ranks(known, 0, known.mean())[:, :size]


def _patterns(
    data: np.ndarray, known: np.ndarray, design: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The residuals, and their principal axes (genes, axes) with their sums of squares."""
    amounts = np.linalg.lstsq(known, data)[0]
    residuals, explained = data - known @ amounts, np.column_stack([np.ones(len(design)), design])
    if len(design) - explained.shape[1] > 2 * known.shape[1] + 2:
        # The reference's own errors leave patterns too, which follow the known types' shares.
        explained = np.column_stack([explained, (amounts / abs(amounts).sum(axis=0))[1:].T])
    varying = residuals - residuals @ np.linalg.pinv(explained.T) @ explained.T
    # A noisy sample must not make a pattern by itself.
    lengths = np.linalg.norm(varying, axis=0)
    varying /= np.maximum(lengths / max(np.median(lengths), 1e-300), 1)
    squares, vectors = np.linalg.eigh(varying.T @ varying)
    axes = varying @ vectors[:, :-31:-1]
    return residuals, axes / np.maximum(np.linalg.norm(axes, axis=0), 1e-300), squares[::-1]


def _is_a_type(data: np.ndarray, known: np.ndarray, design: np.ndarray, pools: np.ndarray) -> bool:
    """A new type lacks the known ones' markers, so they all fall as it rises.

    A batch, or a change of state, does not single them out.
    """
    residuals, axes, squares = _patterns(data, known, design)
    if squares[0] < LEAST_SIZE * squares[2] or squares[0] < 1e-12 * (data**2).sum():
        return False
    amount = axes[:, 0] @ residuals
    amount *= np.sign(amount.mean())
    least, most = np.quantile(amount, [0.05, 0.95])
    mean = data.mean(axis=1)
    changes = data @ (amount - amount.mean()) / mean
    common = changes[mean >= np.quantile(mean, 0.7)]
    spread = 1.48 * np.median(abs(common - np.median(common)))
    falls = np.median(common) - np.quantile(changes[pools], 1 / 3, axis=1)
    # One type may rise with the pattern as another falls, so each counts by its abundance.
    fall = np.average(falls, weights=nnls(known, mean)[0] + 1e-12)
    return bool(least > -MOST_LACK * most and fall > LEAST_FALL * spread)


def _signatures(
    data: np.ndarray, known: np.ndarray, design: np.ndarray, pools: np.ndarray, count: int
) -> np.ndarray:
    """The patterns of the most extreme samples, which are signatures up to adding known types.

    As little of each known type is added as keeps 39 in 40 of its markers from being negative.
    """
    residuals, axes, _ = _patterns(data, known, design)
    points = remaining = residuals.T @ axes[:, :count]
    found = []
    for _ in range(count):
        farthest = (remaining**2).sum(axis=1).argmax()
        unit = remaining[farthest] / np.linalg.norm(remaining[farthest])
        remaining = remaining - np.outer(remaining @ unit, unit)
        signature = axes[:, :count] @ points[farthest]
        for own, pool in 10 * list(zip(known.T, pools, strict=True)):
            signature = signature - own * np.quantile(signature[pool] / (own[pool] + 1e-300), 0.025)
        found.append(np.maximum(signature, 0))
    return np.transpose(found)
