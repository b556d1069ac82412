"""The recurrent network, and the head and loss that it shares with the pooling network."""

from typing import Any

import numpy as np
from scipy.special import expit, softmax

from nobias_ppl.classifier.backend import import_keras
from nobias_ppl.classifier.features import CONTEXT_FEATURES, STEP_FEATURES
from nobias_ppl.classifier.kinds import ALPHA_RANGES

CLASSES = len(ALPHA_RANGES)


def build_network() -> Any:
    """Step and segment features to (segments, 10): five class logits, then five for alpha.

    Every layer over time looks only backward, so padding on the right changes nothing.
    """
    keras = import_keras()
    layers, ops = keras.layers, keras.ops
    sequence = keras.Input((None, STEP_FEATURES))
    context = keras.Input((CONTEXT_FEATURES,))

    local = layers.Conv1D(48, 2, padding="causal")(sequence)
    local = ops.relu(local + layers.Dense(48, use_bias=False)(context)[:, None])
    memory = layers.LSTM(64, return_sequences=True)(local)
    real = sequence[:, :, :1]
    means = [ops.sum(part * real, axis=1) / ops.sum(real, axis=1) for part in (local, memory)]
    # The maximum keeps what happens once, such as the only jump of a random walk.
    hidden = ops.concatenate([*means, ops.max(local * real, axis=1) / 2, context], axis=1)
    for width in (160, 96):
        hidden = layers.Dense(width, activation="silu")(hidden)
    return keras.Model([sequence, context], layers.Dense(2 * CLASSES)(hidden))


def targets(classes: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """(examples, 6) the class one-hot, and where alpha lies in that class's range, from 0 to 1."""
    low, high = ALPHA_RANGES[classes].T
    place = np.divide(alpha - low, high - low, out=np.full(len(alpha), 0.5), where=high > low)
    return np.column_stack([np.eye(CLASSES)[classes], place]).astype(np.float32)


def loss(target: Any, output: Any, alpha_weight: float = 2) -> Any:
    """Cross-entropy of the class, plus the squared error of alpha given the true class."""
    ops = import_keras().ops
    chosen, place = target[:, :CLASSES], target[:, CLASSES:]
    error = (ops.sigmoid(output[:, CLASSES:]) - place) ** 2
    return ops.sum(chosen * (alpha_weight * error - ops.log_softmax(output[:, :CLASSES])), axis=1)


def interpret(output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Class probabilities (examples, 5), and the posterior mean of alpha (examples,)."""
    output = output.astype(np.float64)
    probabilities = softmax(output[:, :CLASSES], axis=1)
    low, high = ALPHA_RANGES.T
    alpha = low + (high - low) * expit(output[:, CLASSES:])
    return probabilities, (probabilities * alpha).sum(axis=1)
