"""Keras on TensorFlow, and weights as plain arrays, so that loading them runs no stored code."""

import os
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from nobias_ppl.classifier import extra
from nobias_ppl.errors import InputError

WEIGHTS = Path(__file__).parent / "weights"


def import_keras() -> ModuleType:
    """Import late, because it takes seconds and TensorFlow does not survive a fork."""
    if not extra.is_installed():
        raise InputError(extra.HOW_TO_INSTALL)
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    import keras

    return keras


def save_weights(model: Any, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, *model.get_weights())


def load_weights(model: Any, path: Path) -> Any:
    with np.load(path, allow_pickle=False) as stored:
        model.set_weights([stored[name] for name in stored.files])
    return model


def predict(model: Any, inputs: Any) -> np.ndarray:
    """Call the model eagerly: for a few batches, tracing a graph costs more than it saves."""
    return import_keras().ops.convert_to_numpy(model(inputs, training=False))
