"""Fit the pooling network to the states of simulated experiments, and calibrate it."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from nobias_ppl.classifier.kinds import CLASS_TYPES
from nobias_ppl.classifier.network import CLASSES, Weights, dense
from nobias_ppl.classifier.pooling import FEWEST_STEPS
from nobias_ppl.classifier.training import keras_models
from nobias_ppl.classifier.training.examples import log_uniform
from nobias_ppl.classifier.training.experiments import KnownState

_SUBSETS = {True: 16, False: 5}  # Of a state that a fit cut, and of one cut without a fit.
_FOLDS = 4
_BATCH = 256
# A state pins alpha far better than a segment does, so its small errors need more weight.
_ALPHA_WEIGHT = 40


def train_pooling(seed: int, states: Sequence[KnownState], epochs: int = 8) -> Weights:
    """A network is too sure of experiments that it has not seen, so its logits are scaled down.

    The scale is the best one for whole fitted states, each judged without its own experiment.
    """
    rng = np.random.default_rng(seed)
    fitted = np.array([not state.cut.startswith("known") for state in states])
    fold = np.array([state.experiment % _FOLDS for state in states])
    targets = _targets(states)
    owner = np.repeat(np.arange(len(states)), [_SUBSETS[by_fit] for by_fit in fitted])
    inputs = np.array([_subset(rng, states[row]) for row in owner.tolist()], np.float32)

    whole = np.array([state.evidence.pooled() for state in states])
    logits = np.empty((len(states), CLASSES))
    for left_out in np.unique(fold):
        rows = fold[owner] != left_out
        weights = _fit(seed, inputs[rows], targets[owner[rows]], epochs)
        logits[fold == left_out] = dense(weights, whole[fold == left_out])[:, :CLASSES]
    scale = best_scale(logits[fitted], targets[fitted, :CLASSES])
    print(f"Held-out states scale the logits by {scale:.2f}.")

    weights = _fit(seed, inputs, targets[owner], epochs)
    for array in weights[-2:]:
        array[..., :CLASSES] *= scale
    return weights


def best_scale(logits: np.ndarray, chosen: np.ndarray) -> float:
    """The factor on (examples, classes) logits that makes the one-hot `chosen` most probable."""

    def surprise(scale: float) -> float:
        return -(chosen * log_softmax(scale * logits, axis=1)).sum()

    return float(minimize_scalar(surprise, bounds=(0.1, 3)).x)


def _targets(states: Sequence[KnownState]) -> np.ndarray:
    motions = [state.motion for state in states]
    classes = [CLASS_TYPES.index(m.kind) + (m.kind == "FBM" and m.alpha > 1) for m in motions]
    return keras_models.targets(np.array(classes), np.array([m.alpha for m in motions]))


def _subset(rng: np.random.Generator, state: KnownState) -> np.ndarray:
    """The input from a random share of a state's segments, which teaches how little data looks."""
    length = state.evidence.length
    order = rng.permutation(len(length))
    wanted = log_uniform(rng, max(FEWEST_STEPS, length.sum() / 20), 1.5 * length.sum())
    return state.evidence[order[: np.searchsorted(np.cumsum(length[order]), wanted) + 1]].pooled()


def _fit(seed: int, inputs: np.ndarray, targets: np.ndarray, epochs: int) -> Weights:
    keras = keras_models.import_keras()
    keras.utils.set_random_seed(seed)
    model = keras_models.build_pooling()
    schedule = keras.optimizers.schedules.CosineDecay(5e-3, epochs * -(-len(inputs) // _BATCH))
    loss = partial(keras_models.loss, alpha_weight=_ALPHA_WEIGHT)
    model.compile(keras.optimizers.AdamW(schedule, weight_decay=0.1), loss, jit_compile=False)
    model.fit(inputs, targets, batch_size=_BATCH, epochs=epochs, verbose=0)
    return model.get_weights()
