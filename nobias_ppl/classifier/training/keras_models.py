"""The two networks in Keras, and the loss that they share. Classifying needs neither."""

import os
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np

from nobias_ppl.classifier.evidence import POOLED_FEATURES
from nobias_ppl.classifier.features import CONTEXT_FEATURES, STEP_FEATURES
from nobias_ppl.classifier.kinds import ALPHA_RANGES
from nobias_ppl.classifier.network import CLASSES
from nobias_ppl.errors import InputError


def import_keras() -> ModuleType:
    """Import late, because it takes seconds."""
    if not (find_spec("keras") and find_spec("tensorflow")):
        raise InputError(
            "The Keras model needs TensorFlow and Keras: pip install 'nobias_ppl[rnn]'"
        )
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    import keras

    return keras


def build_network() -> Any:
    """Step and segment features to (segments, 12): six class logits, then six for alpha.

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


def build_pooling() -> Any:
    keras = import_keras()
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((POOLED_FEATURES,)),
            layers.GaussianNoise(0.05),
            layers.Dense(96, activation="silu"),
            layers.Dropout(0.15),
            layers.Dense(48, activation="silu"),
            layers.Dense(2 * CLASSES),
        ]
    )


def targets(classes: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """(examples, 7) the class one-hot, and where alpha lies in that class's range, from 0 to 1."""
    low, high = ALPHA_RANGES[classes].T
    place = np.divide(alpha - low, high - low, out=np.full(len(alpha), 0.5), where=high > low)
    return np.column_stack([np.eye(CLASSES)[classes], place]).astype(np.float32)


def loss(target: Any, output: Any, alpha_weight: float = 2) -> Any:
    """Cross-entropy of the class, plus the squared error of alpha given the true class."""
    ops = import_keras().ops
    chosen, place = target[:, :CLASSES], target[:, CLASSES:]
    error = (ops.sigmoid(output[:, CLASSES:]) - place) ** 2
    return ops.sum(chosen * (alpha_weight * error - ops.log_softmax(output[:, :CLASSES])), axis=1)
