"""The calibrated rule that turns a state's evidence into probabilities and a verdict.

Summing the segments' log-probabilities would treat as independent the bias that they share, from
the camera and from cutting tracks by step size. A small network learns the rule instead.
"""

from functools import cache
from typing import Any

import numpy as np

from nobias_ppl.classifier.backend import WEIGHTS, import_keras, load_weights, predict
from nobias_ppl.classifier.evidence import POOLED_FEATURES, Evidence
from nobias_ppl.classifier.kinds import TYPES, type_probabilities
from nobias_ppl.classifier.network import CLASSES, interpret

FEWEST_STEPS = 100
# A false claim of anomalous diffusion costs more than a missed one, so it needs more evidence.
BROWNIAN_LEVEL = 0.8
ANOMALOUS_LEVEL = 0.9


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


@cache
def shipped_pooling() -> Any:
    return load_weights(build_pooling(), WEIGHTS / "pooling.npz")


def judge(evidence: Evidence | None) -> dict[str, Any]:
    """One state's entry for ``summary.json``. See `classify_states`."""
    lengths = np.zeros(0, int) if evidence is None else evidence.length
    probabilities, alpha, verdict = np.full(len(TYPES), 1 / len(TYPES)), None, "undetermined"
    if evidence is None or lengths.sum() < FEWEST_STEPS:
        note = (
            f"Too little data to name the type of diffusion: {lengths.sum()} steps lie in "
            f"unbroken runs of 5 or more, and {FEWEST_STEPS} are needed."
        )
    else:
        output = predict(shipped_pooling(), evidence.pooled()[None].astype(np.float32))
        classes, exponent = interpret(output)
        probabilities, alpha = type_probabilities(classes[0]), float(exponent[0])
        verdict = decide(probabilities)
        note = "The evidence does not settle the type of diffusion."
    apparent = bool(probabilities[1:].sum() >= ANOMALOUS_LEVEL)
    if apparent:
        seems = "not Brownian, of no clear type" if verdict == "undetermined" else f"like {verdict}"
        note = (
            f"The motion is {seems} (alpha {alpha:.2f}), so its D is an apparent one that holds "
            "only at this frame interval. Confinement, drift and sticking also look anomalous."
        )
    return {
        "diffusion_type": verdict,
        "type_probabilities": dict(zip(TYPES, probabilities.tolist(), strict=True)),
        "alpha": alpha,
        "D_is_apparent": apparent,
        "classified_segments": len(lengths),
        "classified_steps": int(lengths.sum()),
        "type_note": None if verdict == "BM" else note,
    }


def decide(probabilities: np.ndarray) -> str:
    """The type whose probability, of (4,), reaches its level, or else "undetermined"."""
    best = int(probabilities.argmax())
    level = BROWNIAN_LEVEL if TYPES[best] == "BM" else ANOMALOUS_LEVEL
    return TYPES[best] if probabilities[best] >= level else "undetermined"
