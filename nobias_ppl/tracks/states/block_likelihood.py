"""The exact Gaussian likelihood of short blocks of track, under many MSD curves at once."""

import numpy as np

from nobias_ppl.inference.jit import kernel, leaf


@kernel
def block_likelihoods(
    positions: np.ndarray,
    frames: np.ndarray,
    noise: np.ndarray,
    first: np.ndarray,
    length: np.ndarray,
    msd: np.ndarray,
) -> np.ndarray:
    """(blocks, curves) log-likelihoods along one axis, up to a constant for each block.

    The Cholesky factor grows a row for each link. Rows are kept for as long as the next block has
    the same gaps and noise, so that tracks without either are factorised once.

    Args:
        positions, frames: (points,).
        noise: (points,) the variance of each position's error.
        first, length: (blocks,) each block's first point and its number of links.
        msd: (lags, curves) the blurred MSD at each whole lag that a block spans, from 0.
    """
    curves, longest = msd.shape[1], length.max()
    result = np.zeros((len(first), curves))
    factor = np.empty((longest, longest, curves))  # its diagonal holds reciprocals
    log_diagonal, residual = np.empty((longest, curves)), np.empty((longest, curves))
    time, variance = np.zeros(longest + 1, np.int64), np.full((longest + 1, curves), -1.0)
    value = np.empty(curves)
    kept = 0
    for block in range(len(first)):
        start = first[block]
        if noise[start] != variance[0, 0]:
            kept, variance[0] = 0, noise[start]
        for i in range(length[block]):
            end = start + i + 1
            if (
                i >= kept
                or frames[end] - frames[start] != time[i + 1]
                or noise[end] != variance[i + 1, 0]
            ):
                kept, time[i + 1], variance[i + 1] = i + 1, frames[end] - frames[start], noise[end]
                add_row(factor, i, time, variance, msd, value)
                for c in range(curves):
                    log_diagonal[i, c] = np.log(factor[i, i, c])
            value[:] = positions[end] - positions[end - 1]
            for k in range(i):
                for c in range(curves):
                    value[c] -= factor[i, k, c] * residual[k, c]
            for c in range(curves):
                residual[i, c] = value[c] * factor[i, i, c]
                result[block, c] += log_diagonal[i, c] - residual[i, c] ** 2 / 2
    return result


@leaf
def add_row(
    factor: np.ndarray,
    i: int,
    time: np.ndarray,
    variance: np.ndarray,
    msd: np.ndarray,
    value: np.ndarray,
) -> None:
    """Extend the factors by link ``i``, from the points' ``time`` and (points, curves) noise."""
    for j in range(i + 1):
        outer, inner = time[i + 1] - time[j], abs(time[i] - time[j + 1])
        starts, ends = time[i] - time[j], time[i + 1] - time[j + 1]
        before, after = (1.0, 1.0) if j == i else (-1.0 * (j == i - 1), 0.0)
        for c in range(len(value)):
            value[c] = (msd[outer, c] + msd[inner, c] - msd[starts, c] - msd[ends, c]) / 2
            value[c] += before * variance[i, c] + after * variance[i + 1, c]
        for k in range(j):
            for c in range(len(value)):
                value[c] -= factor[i, k, c] * factor[j, k, c]
        if j < i:
            for c in range(len(value)):
                factor[i, j, c] = value[c] * factor[j, j, c]
        else:  # The floor matters only to an interpolated curve that is not quite a valid one.
            for c in range(len(value)):
                factor[i, i, c] = 1 / np.sqrt(max(value[c], 1e-4 * msd[1, c]))
