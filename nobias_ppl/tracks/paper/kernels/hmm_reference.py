"""Passes over a hidden Markov model in float64, one step at a time.

They take any table of log emissions, so they serve a user's own emissions. They are also the
readable form of ``gaussian_hmm.py``, which hands them the pieces that float32 cannot hold.
"""

import numpy as np

from nobias_ppl.inference.jit import inner, kernel


@inner
def forward(table: np.ndarray, initial: np.ndarray, transition: np.ndarray) -> float:
    """Turn one piece's (steps, states) log emissions into P(state | steps so far), in place.

    Returns the log-likelihood.
    """
    steps, states = table.shape
    predicted, log_likelihood = np.empty(states), 0.0
    for t in range(steps):
        top = -np.inf
        for k in range(states):
            predicted[k] = 0.0 if t else initial[k]
            for j in range(states if t else 0):
                predicted[k] += table[t - 1, j] * transition[j, k]
            if predicted[k] > 1e-300:
                top = max(top, table[t, k])
        total = 0.0
        for k in range(states):
            # Relative to the best emission that can be reached, an outlier cannot underflow.
            table[t, k] = predicted[k] * np.exp(table[t, k] - top) if predicted[k] > 1e-300 else 0.0
            total += table[t, k]
        for k in range(states):
            table[t, k] /= total
        log_likelihood += top + np.log(total)
    return log_likelihood


@inner
def backward_sample(
    filtered: np.ndarray,
    transition: np.ndarray,
    uniforms: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Draw one piece's labels, and add them to ``counts``, whose last row is of first steps."""
    steps, states = filtered.shape
    cumulative = np.empty(states)
    for t in range(steps - 1, -1, -1):
        total = 0.0
        for k in range(states):
            total += filtered[t, k] * (transition[k, labels[t + 1]] if t + 1 < steps else 1.0)
            cumulative[k] = total
        label = 0
        while label < states - 1 and cumulative[label] <= uniforms[t] * total:
            label += 1
        labels[t] = label
        if t + 1 < steps:
            counts[label, labels[t + 1]] += 1
    counts[states, labels[0]] += 1


@kernel
def log_likelihoods(
    table: np.ndarray, starts: np.ndarray, initial: np.ndarray, transition: np.ndarray
) -> np.ndarray:
    """(pieces,) log-likelihoods. ``table`` is left holding the filtered probabilities."""
    result = np.empty(len(starts) - 1)
    for piece in range(len(result)):
        result[piece] = forward(table[starts[piece] : starts[piece + 1]], initial, transition)
    return result


@kernel
def sample_labels(
    filtered: np.ndarray, starts: np.ndarray, transition: np.ndarray, uniforms: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(steps,) labels and their (states + 1, states) transition counts."""
    labels = np.empty(len(filtered), np.int8)
    counts = np.zeros((len(transition) + 1, len(transition)))
    for piece in range(len(starts) - 1):
        part = slice(starts[piece], starts[piece + 1])
        backward_sample(filtered[part], transition, uniforms[part], labels[part], counts)
    return labels, counts


@kernel
def smooth(
    filtered: np.ndarray, starts: np.ndarray, transition: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Turn filtered probabilities into P(state | whole piece) × the piece's weight, in place.

    Returns the expected transition counts, weighted likewise.
    """
    states = len(transition)
    counts, ratio = np.zeros((states + 1, states)), np.empty(states)
    for piece in range(len(starts) - 1):
        for k in range(states):
            filtered[starts[piece + 1] - 1, k] *= weights[piece]
        for t in range(starts[piece + 1] - 2, starts[piece] - 1, -1):
            for k in range(states):
                predicted = 0.0
                for j in range(states):
                    predicted += filtered[t, j] * transition[j, k]
                ratio[k] = filtered[t + 1, k] / predicted if predicted > 1e-300 else 0.0
            for j in range(states):
                total = 0.0
                for k in range(states):
                    pair = filtered[t, j] * transition[j, k] * ratio[k]
                    counts[j, k] += pair
                    total += pair
                filtered[t, j] = total
        for k in range(states):
            counts[states, k] += filtered[starts[piece], k]
    return counts
