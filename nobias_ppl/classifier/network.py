"""The trained networks, run in NumPy. `training.keras_models` defines and trains them."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from nobias_ppl.classifier.kinds import ALPHA_RANGES

CLASSES = len(ALPHA_RANGES)
WEIGHTS = Path(__file__).parent / "weights"

Weights = Sequence[np.ndarray]
"""In the order of Keras's ``get_weights``."""
Network = Callable[[list[np.ndarray]], Any]
"""From step and segment features to raw outputs, as a Keras model is called."""


def save_weights(weights: Weights, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, *weights)


def load_weights(path: Path) -> Weights:
    """Plain arrays, so that loading them runs no stored code."""
    with np.load(path, allow_pickle=False) as stored:
        return [stored[name] for name in stored.files]


@cache
def shipped(name: str) -> Weights:
    """The weights of "network" or "pooling" that come with the package."""
    return load_weights(WEIGHTS / f"{name}.npz")


def in_numpy(weights: Weights) -> Network:
    return lambda features: recurrent(weights, *features)


def recurrent(weights: Weights, sequence: np.ndarray, context: np.ndarray) -> np.ndarray:
    """Step and segment features to (segments, 12): six class logits, then six for alpha."""
    from_context, convolution, bias, from_input, from_memory, gate_bias, *head = weights
    local = sequence @ convolution[1] + (bias + context @ from_context)[:, None]
    local[:, 1:] += sequence[:, :-1] @ convolution[0]
    real = sequence[:, :, :1]
    local = np.maximum(local, 0) * real
    memory, cell, memories = np.zeros((3, len(sequence), len(from_memory)), np.float32)
    for time in range(sequence.shape[1]):
        gates = local[:, time] @ from_input + memory @ from_memory + gate_bias
        enter, keep, new, show = np.split(gates, 4, axis=1)
        cell = _sigmoid(keep) * cell + _sigmoid(enter) * np.tanh(new)
        memory = _sigmoid(show) * np.tanh(cell)
        memories += memory * real[:, time]
    count = real.sum(axis=1)
    summary = [local.sum(axis=1) / count, memories / count, local.max(axis=1) / 2, context]
    return dense(head, np.concatenate(summary, axis=1))


def dense(weights: Weights, values: np.ndarray) -> np.ndarray:
    """Dense layers with SiLU between them: the recurrent network's head, and all of pooling."""
    for matrix, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        values = values @ matrix + bias
        values = values * _sigmoid(values)
    return values @ weights[-2] + weights[-1]


def _sigmoid(values: np.ndarray) -> np.ndarray:
    """NumPy's tanh is several times faster than SciPy's expit."""
    return (1 + np.tanh(values / 2)) / 2


def interpret(output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Class probabilities (examples, 6), and the posterior mean of alpha (examples,)."""
    output = output.astype(np.float64)
    probabilities = softmax(output[:, :CLASSES], axis=1)
    low, high = ALPHA_RANGES.T
    alpha = low + (high - low) * expit(output[:, CLASSES:])
    return probabilities, (probabilities * alpha).sum(axis=1)
