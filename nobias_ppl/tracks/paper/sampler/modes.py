"""Jumps between the modes of tracks that need many states (section 5 of samplers/hdp_hmm.md).

A mode's law is fitted to the draws of a pilot. A poor one is seldom accepted, and biases nothing.
"""

from collections.abc import Sequence
from math import lgamma
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import ndtr

from nobias_ppl.tracks.paper.kernels.blocked_sweep import Parameters

_KNOTS = np.linspace(-2.25, 2.25, 13)
"""The normal scores at which a coordinate's quantiles are kept."""
_RATIOS = 1e-250, 1e20
"""A mode has no density where a ratio of probabilities is outside this range."""
_ALIKE = 0.15
"""Pilots are in one mode if no entry of their states' mean shapes differs by more."""
_MEMORY = 0.97
"""How slowly a pilot's running idea of each state follows its draws."""


class Occupied(NamedTuple):
    """The occupied states of a draw. ``rows`` is π with π₀ beneath it, and need not sum to 1.

    ``shapes`` holds, for each state, the Cholesky factor of Σ with unit diagonal, and on that
    diagonal the logarithms of the pivots.
    """

    weights: np.ndarray
    rows: np.ndarray
    mean: np.ndarray
    shapes: np.ndarray

    @classmethod
    def among(cls, state: Parameters, used: np.ndarray) -> "Occupied":
        root = np.linalg.cholesky(state.covariance[used])
        pivots = np.diagonal(root, axis1=1, axis2=2)[:, None]
        shapes = np.where(np.eye(root.shape[1], dtype=bool), np.log(pivots), root / pivots)
        rows = state.rows[np.ix_([*used, -1], used)]
        return cls(state.weights[used], rows, state.mean[used], shapes)

    def placed(self, like: Parameters, used: np.ndarray) -> Parameters:
        """In the components ``used``, with no weight on the others."""
        new = Parameters(0 * like.weights, 0 * like.rows, like.mean.copy(), like.covariance.copy())
        diagonal = np.eye(self.shapes.shape[1], dtype=bool)
        pivots = np.exp(self.shapes[:, diagonal])[:, None]
        root = np.where(diagonal, 1, self.shapes) * pivots
        new.weights[used], new.rows[np.ix_([*used, -1], used)] = self.weights, self.rows
        new.mean[used], new.covariance[used] = self.mean, root @ root.mT
        return new

    def matched(self, shapes: np.ndarray) -> tuple[np.ndarray, "Occupied"]:
        """The order in which the states are most like ``shapes``, and the states in it."""
        order = linear_sum_assignment(((shapes[:, None] - self.shapes) ** 2).sum(axis=(2, 3)))[1]
        rows = self.rows[np.ix_([*order, -1], order)]
        return order, Occupied(self.weights[order], rows, self.mean[order], self.shapes[order])

    def ratios(self) -> np.ndarray:
        """Each probability of π, π₀ and β over its row's pivot, kept within the range."""
        rows, pivots = np.vstack([self.rows, self.weights]), _pivots(len(self.weights))
        return (rows / (rows[pivots][:, None] + 1e-300))[~pivots].clip(*_RATIOS)

    def in_range(self) -> bool:
        return _RATIOS[0] < (ratios := self.ratios()).min() and ratios.max() < _RATIOS[1]

    def emissions(self) -> np.ndarray:
        lower = np.tri(self.mean.shape[1], dtype=bool)
        return np.column_stack([self.mean, self.shapes[:, lower]]).ravel()

    def log_jacobian(self) -> float:
        """Of the probabilities and Σ, over the log-ratios and ``emissions``."""
        rows, (n, dims) = np.vstack([self.rows, self.weights]), self.mean.shape
        pivots = np.diagonal(self.shapes, axis1=1, axis2=2) @ (2 * np.arange(dims, 0, -1))
        return np.log(rows / rows.sum(axis=1)[:, None]).sum() + pivots.sum() + n * dims * np.log(2)


def _pivots(n: int) -> np.ndarray:
    return np.r_[np.arange(n), 0, 0][:, None] == np.arange(n)


def _powers(weights: np.ndarray, alpha: float) -> np.ndarray:
    """For each of the ``ratios``, the power of it whose prior is flat near zero. β's are left."""
    n = len(weights)
    return np.vstack([*[alpha * weights / weights.sum()] * (n + 1), np.ones(n)])[~_pivots(n)]


def _coordinates(states: Occupied, knees: np.ndarray, alpha: float) -> tuple[np.ndarray, float]:
    """With their log Jacobian. Below its knee a ratio has no effect, and follows its prior."""
    logs = np.log(states.ratios() / knees)
    powers = np.where(logs < 0, _powers(states.weights, alpha), 1)
    return np.append(powers * logs, states.emissions()), np.log(powers).sum()


def _carry(x: np.ndarray, old: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, float]:
    """The broken lines that take (knots, coordinates) ``old`` to ``new``, and their log slope."""
    old, new = np.broadcast_arrays(old, new)
    left, column = (x > old[1:-1]).sum(axis=0), np.arange(len(x))
    (old, old_end), (new, new_end) = (knots[[left, left + 1], column] for knots in (old, new))
    slopes = (new_end - new) / (old_end - old)
    return new + slopes * (x - old), np.log(slopes).sum()


class Mode(NamedTuple):
    """A Gaussian copula of the coordinates, with the quantiles that a pilot gave them."""

    shapes: np.ndarray  # of its states, by which those of a draw are told apart
    knees: np.ndarray
    quantiles: np.ndarray
    root: np.ndarray
    whitener: np.ndarray

    def log_density(self, states: Occupied, alpha: float) -> float:
        """That of proposing these states, in the order in which they match."""
        states = states.matched(self.shapes)[1]
        if not states.in_range():
            return -np.inf
        x, log_jacobian = _coordinates(states, self.knees, alpha)
        z, log_slope = _carry(x, self.quantiles, _KNOTS[:, None])
        u = self.whitener @ z
        log_normal = -u @ u / 2 - np.log(np.sqrt(2 * np.pi) * np.diag(self.root)).sum()
        return log_normal + log_slope + log_jacobian - states.log_jacobian()

    def draw(self, alpha: float, rng: np.random.Generator) -> Occupied | None:
        """None for states that ``log_density`` ignores: out of range, or in another order."""
        (n, dims, _), z = self.shapes.shape, self.root @ rng.normal(size=len(self.root))
        x, emissions = np.split(_carry(z, _KNOTS[:, None], self.quantiles)[0], [len(self.knees)])
        rows, shapes = np.ones((n + 2, n)), np.zeros((n, dims, dims))
        for _ in range(2):  # The first pass gives β, and with it the powers.
            powers = np.where(x < 0, _powers(rows[-1], alpha), 1)
            rows[~_pivots(n)] = self.knees * np.exp(x / powers)
        mean, shapes[:, np.tri(dims, dtype=bool)] = np.split(emissions.reshape(n, -1), [dims], 1)
        states = Occupied(rows[-1], rows[:-1], mean, shapes)
        in_order = (states.matched(self.shapes)[0] == np.arange(n)).all()
        return states if in_order and states.in_range() else None


def _in_one_order(draws: Sequence[Occupied]) -> tuple[np.ndarray, list[Occupied]]:
    """The states' mean shapes, and successive draws with their states in that order."""
    # The first state is the pivot of β and π₀, so it should be a large one.
    starts = np.mean([draw.rows[-1] for draw in draws[:50]], axis=0)
    shapes, matched = draws[0].shapes[np.argsort(-starts)], []
    for draw in draws:
        matched.append(draw.matched(shapes)[1])
        shapes = _MEMORY * shapes + (1 - _MEMORY) * matched[-1].shapes
    return np.mean([draw.shapes for draw in matched], axis=0), matched


def is_known(draws: Sequence[Occupied], modes: Sequence[Mode]) -> bool:
    """Whether successive draws lie in one of the modes."""
    mean = draws[0]._replace(shapes=_in_one_order(draws)[0])
    known = (mode.shapes for mode in modes if len(mode.shapes) == len(mean.shapes))
    return any(abs(mean.matched(shapes)[1].shapes - shapes).max() < _ALIKE for shapes in known)


def fit_mode(draws: Sequence[Occupied], alpha: float) -> Mode:
    """From successive draws with two states or more."""
    shapes, matched = _in_one_order(draws)
    ratios = np.array([draw.ratios() for draw in matched])
    knees = np.minimum(ratios.mean(axis=0), ratios.var(axis=0) / ratios.mean(axis=0) + 1e-12)
    x = np.array([_coordinates(draw, knees, alpha)[0] for draw in matched])
    quantiles = np.quantile(x, ndtr(_KNOTS), axis=0) + 1e-12 * _KNOTS[:, None]
    z = np.array([_carry(row, quantiles, _KNOTS[:, None])[0] for row in x]).clip(-3.5, 3.5)
    root = np.linalg.cholesky(0.99 * np.cov(z.T) + 0.01 * np.eye(z.shape[1]))
    return Mode(shapes, knees, quantiles, root, np.linalg.inv(root))


def log_proposal(modes: Sequence[Mode], states: Occupied, alpha: float, length: int) -> float:
    """The log density of drawing these states from one of the modes, in given components."""
    n = len(states.weights)
    logs = [mode.log_density(states, alpha) for mode in modes if len(mode.shapes) == n]
    return np.logaddexp.reduce(logs) + lgamma(length - n + 1) - lgamma(length + 1)
