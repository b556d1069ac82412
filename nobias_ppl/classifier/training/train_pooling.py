"""Fit the pooling network to states that our own sampler cut from simulated experiments."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nobias_ppl.classifier import network
from nobias_ppl.classifier.backend import import_keras
from nobias_ppl.classifier.evidence import Evidence, Labelling, gather_evidence
from nobias_ppl.classifier.kinds import CLASS_TYPES
from nobias_ppl.classifier.pooling import FEWEST_STEPS, build_pooling
from nobias_ppl.classifier.training.examples import log_uniform
from nobias_ppl.tracks.simulate.anomalous import Motion

_SUBSETS = 40
# A state pins alpha far better than a segment does, so its small errors need more weight.
_ALPHA_WEIGHT = 40


def known_states(
    experiments: Iterable[tuple[Labelling, list[Motion | None]]], recurrent: Any = None
) -> list[tuple[Evidence, Motion]]:
    """The evidence and true motion of every inferred state that has enough data to be judged."""
    return [
        (evidence, motion)
        for labelling, motions in experiments
        for evidence, motion in zip(gather_evidence(labelling, recurrent), motions, strict=True)
        if evidence and motion and evidence.length.sum() >= FEWEST_STEPS
    ]


def pooling_examples(
    rng: np.random.Generator, states: Sequence[tuple[Evidence, Motion]]
) -> tuple[np.ndarray, np.ndarray]:
    """Inputs and targets. Random subsets of each state's segments teach how little data looks."""
    inputs, classes, alpha = [], [], []
    for evidence, motion in states:
        for wanted in log_uniform(rng, FEWEST_STEPS, 1.5 * evidence.length.sum(), _SUBSETS):
            order = rng.permutation(len(evidence.length))
            enough = np.searchsorted(np.cumsum(evidence.length[order]), wanted) + 1
            inputs.append(evidence[order[:enough]].pooled())
            classes.append(
                CLASS_TYPES.index(motion.kind) + (motion.kind == "FBM" and motion.alpha > 1)
            )
            alpha.append(motion.alpha)
    return np.array(inputs, np.float32), network.targets(np.array(classes), np.array(alpha))


def train_pooling(seed: int, states: Sequence[tuple[Evidence, Motion]], epochs: int = 10) -> Any:
    keras = import_keras()
    keras.utils.set_random_seed(seed)
    inputs, targets = pooling_examples(np.random.default_rng(seed), states)
    model = build_pooling()
    schedule = keras.optimizers.schedules.CosineDecay(5e-3, epochs * -(-len(inputs) // 256))
    loss = partial(network.loss, alpha_weight=_ALPHA_WEIGHT)
    model.compile(keras.optimizers.AdamW(schedule, weight_decay=0.1), loss)
    model.fit(inputs, targets, batch_size=256, epochs=epochs, verbose=0)
    return model
