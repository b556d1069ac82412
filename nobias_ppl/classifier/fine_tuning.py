"""The recurrent network as a Keras model, and labelled tracks in the form that it learns from."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nobias_ppl.classifier.features import SHORTEST, describe
from nobias_ppl.classifier.kinds import CLASS_TYPES, TYPES
from nobias_ppl.classifier.network import shipped
from nobias_ppl.classifier.training.keras_models import build_network, import_keras, loss, targets
from nobias_ppl.classifier.windows import gather, whole_tracks
from nobias_ppl.errors import InputError
from nobias_ppl.tracks.data import Tracks


def load_network() -> Any:
    """A new Keras model with the shipped weights, compiled with their loss and a small step size.

    Give it to `classify_tracks` or `classify_states` as ``network=``. It needs the ``rnn`` extra.
    """
    model = build_network()
    model.set_weights(shipped("network"))
    model.compile(import_keras().optimizers.Adam(1e-4), loss, jit_compile=False)
    model.optimizer.build(model.trainable_variables)  # or loading saved weights would warn
    return model


def network_examples(
    tracks: Tracks, types: Sequence[str], alpha: Sequence[float]
) -> tuple[list[np.ndarray], np.ndarray]:
    """The ``x`` and ``y`` of ``load_network().fit``, with a row for each window of 5 to 100 steps.

    Args:
        types: (tracks,) BM, FBM, CTRW, LW or confined.
        alpha: (tracks,) the exponent. It is clipped to its type's range.
    """
    names, exponents = np.asarray(types, dtype=str), np.asarray(alpha, dtype=float)
    if not names.shape == exponents.shape == (tracks.n_tracks,) or np.isnan(exponents).any():
        raise InputError(f"Give one type and one alpha for each of the {tracks.n_tracks} tracks.")
    if unknown := set(names.tolist()) - set(TYPES):
        raise InputError(f"{min(unknown)!r} is no type. Give one of {', '.join(TYPES)}.")
    windows = whole_tracks(tracks)
    if not len(windows.owner):
        raise InputError(f"No track has {SHORTEST} steps. Give longer tracks.")
    classes = np.array([CLASS_TYPES.index(name) for name in names])
    classes += (names == "FBM") & (exponents > 1)
    wanted = targets(classes[windows.owner], exponents[windows.owner]).clip(0, 1)
    return list(describe(gather(tracks, windows))), wanted
