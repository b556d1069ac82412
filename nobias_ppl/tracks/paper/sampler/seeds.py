"""The tracks from which a small state may be born."""

import numpy as np

_SEEDS = 12
_RIDGE = 1e-3


def elongated_tracks(steps: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """(seeds, dims + 1, dims + 1) Σ [x, 1] [x, 1]ᵀ of the pieces that a round state fits worst.

    A link that hops between two spots makes such a piece. It earns a state of its own, with a
    covariance that no split of a larger state would propose.
    """
    dims, lengths = steps.shape[1], np.diff(starts)
    if dims == 1:
        return np.empty((0, 2, 2))
    rows = np.column_stack([steps, np.ones(len(steps))])
    moments = np.empty((len(lengths), dims + 1, dims + 1))
    for i, j in np.ndindex(dims + 1, dims + 1):
        moments[:, i, j] = np.add.reduceat(rows[:, i] * rows[:, j], starts[:-1])
    sizes = np.linalg.eigvalsh(moments[:, :dims, :dims])
    sizes += _RIDGE * sizes.mean(axis=1, keepdims=True) + 1e-300
    gain = (lengths - dims).clip(0) * np.log(sizes.mean(axis=1, keepdims=True) / sizes).sum(axis=1)
    return moments[np.argsort(-gain, kind="stable")[:_SEEDS]]
