"""The log-likelihood of spans, and its gradient.

A molecule that is there in one frame is still there and unbleached m frames later with the chance

    S(m) = Σ_j w_j exp(-x_j m) × (1 + b v m)^(-1 / v)

where class j has the weight w_j and leaves x_j times a frame, and the hazard of bleaching is
gamma-distributed between molecules, with mean b and variance v b². Every probability that the
likelihood needs is a sum of a few values of S, which ``spans.py`` lists in a ``Tally``.
"""

from typing import NamedTuple

import numpy as np

from nobias_ppl.inference.jit import kernel

_LEAST_CHANCE = 1e-290


class Tally(NamedTuple):
    """The log-likelihood is Σ_rows weight × log Σ_terms factor × S(lag of the term's node).

    A curve is a cell's S for one origin: 0 if bound in the first frame, and 1 if it came later.

    Attributes:
        first_node: (cells + 1,) cell ``c`` has the nodes ``first_node[c]:first_node[c + 1]``.
        lag: (nodes,) in frames, rising within a cell.
        first_row: (cells + 1,) likewise for rows.
        origin, weight: (rows,). A weight counts tracks, and is negative for a denominator.
        node: (rows,) the first of a row's nodes, which follow one another.
        first_factor, n_terms: (rows,) where in ``factor`` its terms begin, and how many they are.
    """

    first_node: np.ndarray
    lag: np.ndarray
    first_row: np.ndarray
    origin: np.ndarray
    weight: np.ndarray
    node: np.ndarray
    first_factor: np.ndarray
    n_terms: np.ndarray
    factor: np.ndarray


@kernel
def log_likelihoods(
    tally: Tally, n_classes: np.ndarray, parameters: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(cells,) log-likelihoods, and each one's gradient in its row of ``parameters``.

    Args:
        n_classes: (cells,) how many slots are in use. With 0, the molecules never leave.
        parameters: (cells, 3 slots + 2) logarithms: of x, of w for each origin, of b and of v.
    """
    n_cells, slots, n_nodes = len(parameters), (parameters.shape[1] - 2) // 3, len(tally.lag)
    total, gradient = np.zeros(n_cells), np.zeros(parameters.shape)
    each, curve, pull = np.empty((n_nodes, slots)), np.zeros((n_nodes, 2)), np.zeros((n_nodes, 2))
    log_unbleached, x, decay = np.empty(n_nodes), np.zeros(slots), np.empty(slots)
    stayed, w = np.empty(slots), np.empty((2, slots))
    for c in range(n_cells):
        leaves, n = n_classes[c] > 0, min(max(n_classes[c], 1), slots)
        b, v = np.exp(parameters[c, -2]), np.exp(parameters[c, -1])
        for j in range(n):
            x[j] = np.exp(parameters[c, j]) if leaves else 0.0
            decay[j] = np.exp(-x[j])
            for origin in range(2):
                w[origin, j] = np.exp(parameters[c, (1 + origin) * slots + j]) if leaves else 1.0

        previous = -2.0
        for i in range(tally.first_node[c], tally.first_node[c + 1]):
            m = tally.lag[i]
            log_unbleached[i] = -np.log1p(b * v * m) / v
            unbleached = np.exp(log_unbleached[i])
            for j in range(n):
                stayed[j] = stayed[j] * decay[j] if m == previous + 1 else np.exp(-x[j] * m)
                stayed[j] *= stayed[j] > _LEAST_CHANCE
                each[i, j] = stayed[j] * unbleached
                curve[i, 0] += w[0, j] * each[i, j]
                curve[i, 1] += w[1, j] * each[i, j]
            previous = m

        for r in range(tally.first_row[c], tally.first_row[c + 1]):
            origin, node, first, chance = tally.origin[r], tally.node[r], tally.first_factor[r], 0.0
            for t in range(tally.n_terms[r]):
                chance += tally.factor[first + t] * curve[node + t, origin]
            if not chance > _LEAST_CHANCE:
                # An impossible denominator must not raise the likelihood.
                total[c] += abs(tally.weight[r]) * np.log(_LEAST_CHANCE)
                continue
            total[c] += tally.weight[r] * np.log(chance)
            scale = tally.weight[r] / chance
            for t in range(tally.n_terms[r]):
                pull[node + t, origin] += scale * tally.factor[first + t]

        for i in range(tally.first_node[c], tally.first_node[c + 1]):
            m, whole = tally.lag[i], pull[i, 0] * curve[i, 0] + pull[i, 1] * curve[i, 1]
            by_b = -b * m / (1 + b * v * m)
            gradient[c, -2] += whole * by_b
            gradient[c, -1] += whole * (by_b - log_unbleached[i])
            for j in range(n * leaves):
                early, late = pull[i, 0] * w[0, j] * each[i, j], pull[i, 1] * w[1, j] * each[i, j]
                gradient[c, j] -= (early + late) * x[j] * m
                gradient[c, slots + j] += early
                gradient[c, 2 * slots + j] += late
    return total, gradient
