"""A normal approximation of the posterior near one mode, for any spread between cells.

A cell's offset is a standard normal score times a standard deviation. The likelihood sees only
their product, so one quadratic in the offsets serves all standard deviations.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas, lapack
from scipy.optimize import minimize

type Density = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""From a vector to its log density and gradient."""

_LEAST_PRECISION = 0.05
"""Along a ridge the curvature at one point may vanish, though the priors do not."""
_NUDGE = 1e-5


class Normal(NamedTuple):
    """``factor`` is the Cholesky factor of the ``live`` entries' precision. The rest have 1."""

    mean: np.ndarray
    live: np.ndarray
    factor: np.ndarray

    @classmethod
    def round(cls, mean: np.ndarray, sd: float) -> "Normal":
        return cls(mean, np.arange(len(mean)), np.eye(len(mean), order="F") / sd)

    @property
    def log_volume(self) -> float:
        return -float(np.log(self.factor.diagonal()).sum())

    def shift(self, standard: np.ndarray) -> np.ndarray:
        """From standard normal coordinates to a distance from the mean."""
        return self._applied(blas.dtrsv, standard, trans=1)

    def standard(self, x: np.ndarray) -> np.ndarray:
        return self._applied(blas.dtrmv, x - self.mean, trans=1)

    def slope(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient in the standard coordinates."""
        return self._applied(blas.dtrsv, gradient, trans=0)

    def along(self, index: int) -> np.ndarray:
        """The shift of one standard deviation in an entry, with the others at their regression."""
        standard = self.slope(1.0 * (np.arange(len(self.mean)) == index))
        return self.shift(standard / np.linalg.norm(standard))

    def _applied(self, routine: Any, vector: np.ndarray, trans: int) -> np.ndarray:
        result = vector.copy()
        result[self.live] = routine(self.factor, vector[self.live], lower=1, trans=trans)
        return result


class Sketch(NamedTuple):
    """The log density is about ``pull @ y - y @ curvature @ y / 2``, plus the scores' prior.

    Here y has the ``live`` entries of the vector, with the scores among them turned into offsets.
    The other entries are the scores of idle slots, which the likelihood does not see.
    """

    live: np.ndarray
    curvature: np.ndarray
    pull: np.ndarray

    @classmethod
    def at(cls, density: Density, mode: np.ndarray, scales: np.ndarray) -> "Sketch":
        """From the curvature at a mode, with ``scales`` the scores' standard deviations."""
        is_score, centre = np.arange(len(mode)) < len(scales), density(mode)[1]
        live = np.flatnonzero(~is_score | (centre != -mode))
        nudges = _NUDGE * np.eye(len(mode))[live]
        precision = np.array([centre - density(mode + x)[1] for x in nudges])[:, live] / _NUDGE
        least = np.where(is_score[live], 1, _LEAST_PRECISION)
        curvature = _positive((precision + precision.T) / 2 - np.diag(least))
        pull = curvature @ mode[live] + least * mode[live]
        curvature += np.diag(least * ~is_score[live])
        scale = _live_scales(live, scales)
        return cls(live, curvature / np.outer(scale, scale), pull / scale)

    def plus(self, parts: list["Sketch"]) -> "Sketch":
        """With all the changes that ``parts`` make, each to its own factor of the density."""
        if len(parts) < 2:
            return parts[0] if parts else self
        live = np.unique(np.concatenate([part.live for part in (self, *parts)]))
        curvature, pull = np.zeros((len(live), len(live))), np.zeros(len(live))
        for part, times in ((self, 1 - len(parts)), *((part, 1) for part in parts)):
            index = np.searchsorted(live, part.live)
            curvature[np.ix_(index, index)] += times * part.curvature
            pull[index] += times * part.pull
        return Sketch(live, _positive(curvature) + _LEAST_PRECISION * np.eye(len(live)), pull)

    def given(self, scales: np.ndarray) -> Normal:
        scale = _live_scales(self.live, scales)
        precision = self.curvature * scale * scale[:, None]
        precision[np.diag_indices(np.searchsorted(self.live, len(scales)))] += 1
        factor, failed = lapack.dpotrf(precision.T, lower=1, overwrite_a=1)
        if failed:
            raise np.linalg.LinAlgError("The spread is so wide that rounding swamps the priors.")
        mean = np.zeros(len(scales) + np.count_nonzero(self.live >= len(scales)))
        mean[self.live] = lapack.dpotrs(factor, scale * self.pull, lower=1)[0]
        return Normal(mean, self.live, factor)


def _live_scales(live: np.ndarray, scales: np.ndarray) -> np.ndarray:
    return np.append(scales, 1.0)[np.minimum(live, len(scales))]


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
