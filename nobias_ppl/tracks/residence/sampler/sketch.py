"""A normal approximation of the posterior near one mode, for any spread between cells.

A cell's offset is a standard normal score times a standard deviation. The likelihood sees only
their product, so one quadratic in the offsets serves all standard deviations.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, cho_solve, cholesky
from scipy.optimize import minimize

type Density = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""From a vector to its log density and gradient."""

_LEAST_PRECISION = 0.05
"""Along a ridge the curvature at one point may vanish, though the priors do not."""
_NUDGE = 1e-5


class Normal(NamedTuple):
    """``factor`` is the lower Cholesky factor of the precision."""

    mean: np.ndarray
    factor: np.ndarray

    @property
    def log_volume(self) -> float:
        return -float(np.log(self.factor.diagonal()).sum())

    def shift(self, standard: np.ndarray) -> np.ndarray:
        """From standard normal coordinates to a distance from the mean."""
        return blas.dtrsv(self.factor, standard, lower=1, trans=1)

    def standard(self, x: np.ndarray) -> np.ndarray:
        return (x - self.mean) @ self.factor

    def slope(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient in the standard coordinates."""
        return blas.dtrsv(self.factor, gradient, lower=1)


class Sketch(NamedTuple):
    """The log density is about ``pull @ y - y @ curvature @ y / 2``, plus the scores' prior.

    Here y is the vector with its first entries, the scores, turned into offsets.
    """

    curvature: np.ndarray
    pull: np.ndarray

    @classmethod
    def at(cls, density: Density, mode: np.ndarray, scales: np.ndarray) -> "Sketch":
        """From the curvature at a mode, with ``scales`` the scores' standard deviations."""
        slopes = [density(mode + nudge)[1] for nudge in _NUDGE * np.eye(len(mode))]
        precision = (density(mode)[1] - np.array(slopes)) / _NUDGE
        is_score = np.arange(len(mode)) < len(scales)
        least = np.where(is_score, 1, _LEAST_PRECISION)
        curvature = _positive((precision + precision.T) / 2 - np.diag(least))
        pull = curvature @ mode + least * mode
        curvature += np.diag(least * ~is_score)
        scale = _padded(scales, len(mode))
        return cls(curvature / np.outer(scale, scale), pull / scale)

    def plus(self, parts: list["Sketch"]) -> "Sketch":
        """With all the changes that ``parts`` make, each to its own factor of the density."""
        if len(parts) < 2:
            return parts[0] if parts else self
        curvature = self.curvature + sum(part.curvature - self.curvature for part in parts)
        pull = self.pull + sum(part.pull - self.pull for part in parts)
        return Sketch(_positive(curvature) + 1e-3 * np.eye(len(pull)), pull)

    def given(self, scales: np.ndarray) -> Normal:
        scale = _padded(scales, len(self.pull))
        precision = self.curvature * scale * scale[:, None]
        precision[np.diag_indices(len(scales))] += 1
        factor = cholesky(precision.T, lower=True, overwrite_a=True, check_finite=False)
        return Normal(cho_solve((factor, True), scale * self.pull, check_finite=False), factor)


def _padded(scales: np.ndarray, length: int) -> np.ndarray:
    return np.append(scales, np.ones(length - len(scales)))


def _positive(matrix: np.ndarray) -> np.ndarray:
    values, axes = np.linalg.eigh(matrix)
    return (axes * np.maximum(values, 0)) @ axes.T


def climb(density: Density, guess: Normal, most: int = 200) -> tuple[np.ndarray, float]:
    """A mode and its log density, in at most ``most`` iterations from the guess's mean."""

    def loss(standard: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = density(guess.mean + guess.shift(standard))
        return -max(value, -1e12), -guess.slope(gradient)

    options = {"maxiter": most, "gtol": 0.02, "ftol": 1e-12, "maxcor": 20}
    found = minimize(loss, np.zeros(len(guess.mean)), jac=True, method="L-BFGS-B", options=options)
    return guess.mean + guess.shift(found.x), -float(found.fun)
