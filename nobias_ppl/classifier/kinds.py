"""The five types of diffusion, and the six classes that the networks tell apart.

FBM is split at alpha = 1, so that within a class the exponent has one mode.
"""

import numpy as np

FREE_TYPES = ("BM", "FBM", "CTRW", "LW")
TYPES = (*FREE_TYPES, "confined")
CLASS_TYPES = ("BM", "FBM", "FBM", "CTRW", "LW", "confined")
ALPHA_RANGES = np.array([(1.0, 1.0), (0.1, 0.9), (1.1, 1.9), (0.1, 0.9), (1.1, 1.9), (0.0, 0.9)])
RADII = (0.8, 5.0)  # Of the corrals that count as confinement, in free steps along one axis.
NAMES = {
    "BM": "Brownian motion",
    "FBM": "fractional Brownian motion",
    "CTRW": "continuous-time random walk",
    "LW": "Lévy walk",
    "confined": "confined motion",
}


def type_probabilities(class_probabilities: np.ndarray) -> np.ndarray:
    """(..., 6) over the classes to (..., 5) over the types."""
    return class_probabilities @ np.equal.outer(CLASS_TYPES, TYPES)


def corral_alpha(radius: np.ndarray, dims: int) -> np.ndarray:
    """The log-log slope, over ten frames, of an MSD that levels off as a corral's does."""
    lags = np.arange(1, 11)
    msd = -np.expm1(-np.multiply.outer(lags, (dims + 2) / (2 * radius**2)))
    centred = np.log(lags) - np.log(lags).mean()
    return centred @ np.log(msd) / (centred @ centred)
