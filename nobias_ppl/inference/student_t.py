"""The standard multivariate Student-t, from which the step methods propose their jumps."""

from math import lgamma

import numpy as np


def draw(size: int, degrees: float, rng: np.random.Generator) -> np.ndarray:
    """(size,) one draw, with location zero and the identity as its scale matrix."""
    return np.sqrt(degrees / rng.chisquare(degrees)) * rng.normal(size=size)


def log_density(z: np.ndarray, degrees: float) -> float:
    """The log density of ``draw`` at ``z``."""
    power = (degrees + len(z)) / 2
    constant = lgamma(power) - lgamma(degrees / 2) - len(z) / 2 * np.log(degrees * np.pi)
    return float(constant - power * np.log1p(z @ z / degrees))
