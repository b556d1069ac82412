"""The four types of diffusion, and the five classes that the networks tell apart.

FBM is split at alpha = 1, so that within a class the exponent has one mode.
"""

import numpy as np

TYPES = ("BM", "FBM", "CTRW", "LW")
CLASS_TYPES = ("BM", "FBM", "FBM", "CTRW", "LW")
ALPHA_RANGES = np.array([(1.0, 1.0), (0.1, 0.9), (1.1, 1.9), (0.1, 0.9), (1.1, 1.9)])


def type_probabilities(class_probabilities: np.ndarray) -> np.ndarray:
    """(..., 5) over the classes to (..., 4) over the types."""
    return class_probabilities @ np.equal.outer(CLASS_TYPES, TYPES)
