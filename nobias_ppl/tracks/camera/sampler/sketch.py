"""A sketch of one mode: coordinates in which the posterior there is nearly a standard normal.

samplers/camera.md, section 5. A poor sketch slows a chain, and cannot bias it.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, logit

_STRAIGHT = 1e-5
_MOST_BEND, _NEAREST_EDGE = 2.2, 2.4
"""A bend puts an edge at -1 / bend, which stays this many standard deviations from the mode."""
_RIDGE_RATIO = 3.0
_SHARE_SD = 0.5
"""A flat density between 0 and 1 is fitted as a normal this wide."""
_BEND_STEPS = 4


class Sketch(NamedTuple):
    """The map from x to y = (exp(bend × (x - origin)) - 1) / bend, and a normal for y.

    The bend straightens the long tail that a logarithm gives to a quantity near zero. Where
    ``bounded`` is set, x is a logit and y is linear in the share itself. Either way y is 0 at the
    origin, with slope 1. Several sketches of one length can be stacked along a first axis.
    """

    origin: np.ndarray
    bend: np.ndarray
    bounded: np.ndarray
    mean: np.ndarray
    root: np.ndarray  # of the covariance, lower triangular

    def straighten(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """y, log dy/dx, and the derivative of that logarithm."""
        log_slope = np.minimum(self.bend * (x - self.origin), 100)
        y, turn = np.expm1(log_slope) / self.bend, self.bend
        if self.bounded.any():
            at = np.broadcast_to(self.bounded, y.shape)
            x, origin, turn = (np.broadcast_to(a, y.shape) for a in (x, self.origin, turn))
            x, origin, turn = x[at], origin[at], turn.copy()
            y[at] = (expit(x) - expit(origin)) / np.exp(_log_logistic(origin))
            log_slope[at], turn[at] = _log_logistic(x) - _log_logistic(origin), 1 - 2 * expit(x)
        return y, log_slope, turn

    def whiten(self, x: np.ndarray) -> np.ndarray:
        """The u of one point, or of a row for each."""
        return np.linalg.solve(self.root, (self.straighten(x)[0] - self.mean).T).T

    def place(self, u: np.ndarray) -> np.ndarray:
        """The x at which y = mean + root @ u. It is NaN beyond an edge."""
        y = self.mean + u @ self.root.T
        x = self.origin + np.log1p(self.bend * y) / self.bend
        if self.bounded.any():
            share = expit(self.origin) + y * np.exp(_log_logistic(self.origin))
            x = np.where(self.bounded, logit(share), x)
        return x

    def slope_over_u(self, x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The gradient of the log density of u, from that of x."""
        _, log_slope, turn = self.straighten(x)
        return ((gradient - turn) * np.exp(-log_slope)) @ self.root

    def about(self, x: np.ndarray) -> "Sketch":
        """The same shape in y, centred on x."""
        stretch = np.exp(self.straighten(x)[1])
        return self._replace(origin=x, mean=0 * x, root=self.root / stretch[:, None])

    def apart_from(self, chosen: np.ndarray) -> "Sketch":
        """With some coordinates independent of all others."""
        covariance = self.root @ self.root.T
        kept = np.outer(~chosen, ~chosen) | np.eye(len(chosen), dtype=bool)
        return self._replace(root=np.linalg.cholesky(covariance * kept))

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest y."""
        edge, start = -1 / self.bend, expit(self.origin)
        return (
            np.where(self.bounded, -1 / (1 - start), np.where(edge < 0, edge, -np.inf)),
            np.where(self.bounded, 1 / start, np.where(edge > 0, edge, np.inf)),
        )

    def part(self, chosen: np.ndarray) -> "Sketch":
        """The sketch of some coordinates, which are independent of the others."""
        return Sketch._make([*(x[chosen] for x in self[:4]), self.root[np.ix_(chosen, chosen)]])

    def with_part(self, chosen: np.ndarray, part: "Sketch") -> "Sketch":
        whole = Sketch(*(x.copy() for x in self))
        for old, new in zip(whole[:4], part, strict=False):
            old[chosen] = new
        whole.root[np.ix_(chosen, chosen)] = part.root
        return whole


def _log_logistic(x: np.ndarray) -> np.ndarray:
    return log_expit(x) + log_expit(-x)


def _widths(root: np.ndarray) -> np.ndarray:
    return np.sqrt((root**2).sum(axis=1))


def _allowed(bend: np.ndarray, root: np.ndarray) -> np.ndarray:
    most = np.minimum(1 / (_NEAREST_EDGE * _widths(root)), _MOST_BEND)
    return np.where(np.abs(bend) < _STRAIGHT, _STRAIGHT, np.clip(bend, -most, most))


def normal_sketch(centre: np.ndarray, covariance: np.ndarray, logits: np.ndarray) -> Sketch:
    """Laplace's approximation. ``logits`` marks the coordinates of variables with two bounds.

    A thin ridge along one of those, as between noise and exposure, is straight in the variable.
    """
    wide, narrow = np.sqrt(np.diag(covariance)), np.diag(np.linalg.inv(covariance)) ** -0.5
    bounded = logits & (wide > _RIDGE_RATIO * narrow) & (wide > 0.3)
    straight = np.full(len(centre), _STRAIGHT)
    return Sketch(centre, straight, bounded, 0 * centre, np.linalg.cholesky(covariance))


def inherit(plain: Sketch, parent_plain: Sketch, parent: Sketch) -> Sketch:
    """Laplace's ``plain`` sketch, corrected as that of a similar mode had to be."""
    base = parent_plain.root
    relative = np.linalg.solve(base, plain.root)
    vectors, values, _ = np.linalg.svd(relative)
    carry = base @ (vectors * values) @ vectors.T @ np.linalg.inv(base)
    root = np.linalg.cholesky(carry @ parent.root @ parent.root.T @ carry.T)
    return plain._replace(bend=_allowed(parent.bend, root), mean=carry @ parent.mean, root=root)


def refit(
    sketch: Sketch, x: np.ndarray, gradients: np.ndarray, worth: float, pull: float
) -> Sketch:
    """The sketch whose gradients best match the posterior's at some (points, coordinates).

    Args:
        worth: how many such points the present sketch counts for.
        pull: 1 if the points come from the sketch, and less if they come from the posterior.
    """
    new = _refit_normal(sketch, x, gradients, worth, pull)
    for _ in range(_BEND_STEPS):
        bend = _refit_bend(new, sketch, x, gradients, worth)
        new = _refit_normal(sketch._replace(bend=bend), x, gradients, worth, pull)
    # It is widened in the directions in which it still misfits, since there its weights spread.
    u = new.whiten(x)
    misfit = u + _slopes(new, x, gradients)[2] @ new.root
    weights = robust_weights(misfit)
    values, vectors = np.linalg.eigh((misfit.T * weights) @ misfit / (weights.sum() + worth))
    root = new.root @ vectors * np.sqrt(1 + np.minimum(values, 1))
    return new._replace(root=np.linalg.cholesky(root @ root.T))


def _slopes(sketch: Sketch, x: np.ndarray, gradients: np.ndarray) -> tuple[np.ndarray, ...]:
    """y, dy/dx, and the gradient of the log density of y."""
    y, log_slope, turn = sketch.straighten(x)
    window = (expit(x) - 0.5) / _SHARE_SD**2 * np.exp(_log_logistic(x)) * sketch.bounded
    return y, np.exp(log_slope), (gradients - turn - window) * np.exp(-log_slope)


def robust_weights(residuals: np.ndarray) -> np.ndarray:
    """Weights for points, of which a few may lie on a cliff that says nothing of the rest."""
    squares = (residuals**2).sum(axis=1)
    return 3 / (2 + squares / (np.median(squares) + 1e-12))


def _refit_normal(
    sketch: Sketch, x: np.ndarray, gradients: np.ndarray, worth: float, pull: float
) -> Sketch:
    """A normal's covariance S solves S Cov(gradient) S = Cov(y), however y was drawn."""
    y, _, slopes = _slopes(sketch, x, gradients)
    u, slopes = np.linalg.solve(sketch.root, (y - sketch.mean).T).T, slopes @ sketch.root
    weights = robust_weights(u + slopes)
    centre, slope = (weights @ a / (weights.sum() + worth) for a in (u, slopes))
    spread, steepness = (
        (a.T * weights) @ a + worth * np.eye(len(centre)) for a in (u - centre, slopes - slope)
    )
    lower = np.linalg.cholesky(steepness)
    values, vectors = np.linalg.eigh(lower.T @ spread @ lower)
    half = np.linalg.solve(lower.T, vectors * values**0.25)
    shift, root = centre + pull * half @ half.T @ slope, sketch.root @ half
    # A normal that is cut by an edge may have its mean there, but not far beyond.
    mean = np.clip(sketch.mean + sketch.root @ shift, *sketch.edges())
    return sketch._replace(mean=mean, root=np.linalg.cholesky(root @ root.T))


def _refit_bend(
    sketch: Sketch, old: Sketch, x: np.ndarray, gradients: np.ndarray, worth: float
) -> np.ndarray:
    """One Gauss-Newton step on the squared error of the gradients over x."""
    y, stretch, slopes = _slopes(sketch, x, gradients)
    precision, apart = np.linalg.inv(sketch.root @ sketch.root.T), x - sketch.origin
    push = (y - sketch.mean) @ precision
    residuals = (stretch * (slopes + push)) @ old.root
    through_y = (old.root.T * stretch[:, None]).reshape(-1, x.shape[1]) @ precision
    through_y = through_y.reshape(len(x), -1, x.shape[1])
    jacobian = through_y * ((apart * stretch - y) / sketch.bend)[:, None]
    jacobian = (jacobian + old.root.T * (apart * stretch * push - 1)[:, None]) * ~sketch.bounded
    residuals, weights = residuals - np.median(residuals, axis=0), robust_weights(residuals) ** 0.5
    jacobian = ((jacobian - jacobian.mean(axis=0)) * weights[:, None, None]).reshape(-1, x.shape[1])
    ridge = worth * _widths(old.root) ** 2
    error = jacobian.T @ (residuals * weights[:, None]).ravel() + ridge * (sketch.bend - old.bend)
    step = np.linalg.solve(jacobian.T @ jacobian + np.diag(ridge), error)
    return _allowed(sketch.bend - step, old.root)
