"""The calibrated rule that turns a state's evidence into probabilities and a type.

Summing the segments' log-probabilities would treat as independent the bias that they share, from
the camera and from cutting tracks into states. A small network learns the rule instead.
"""

import numpy as np

from nobias_ppl.classifier.evidence import Evidence
from nobias_ppl.classifier.kinds import TYPES, type_probabilities
from nobias_ppl.classifier.network import dense, interpret, shipped

FEWEST_STEPS = 100
# A false claim of anomalous diffusion costs more than a missed one, so it needs more evidence.
BROWNIAN_LEVEL = 0.8
ANOMALOUS_LEVEL = 0.9


def pool(evidence: Evidence) -> tuple[np.ndarray, float]:
    """The probability of each type, and the posterior mean of alpha."""
    classes, alpha = interpret(dense(shipped("pooling"), evidence.pooled()[None]))
    return type_probabilities(classes[0]), float(alpha[0])


def decide(probabilities: np.ndarray) -> str:
    """The type whose probability reaches its level, or else "undetermined"."""
    best = int(probabilities.argmax())
    level = BROWNIAN_LEVEL if TYPES[best] == "BM" else ANOMALOUS_LEVEL
    return TYPES[best] if probabilities[best] >= level else "undetermined"
