"""A dispersed start for each chain."""

import numpy as np


def scattered_covariances(
    step_size: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator
) -> np.ndarray:
    """Round covariances at random, evenly spread places in the range of the steps."""
    low, high = np.log(np.quantile(step_size, [0.1, 0.97]) + 1e-12)
    places = (rng.permutation(shape[0]) + rng.random(shape[0])) / shape[0]
    return np.exp(2 * (low + places * (high - low)))[:, None, None] * np.eye(shape[1])
