"""Climbing to a mode of the posterior, with a curvature that costs one pass over the links."""

from dataclasses import replace
from math import lgamma
from typing import NamedTuple

import numpy as np

from nobias_ppl.tracks.camera.kernels.packed_links import Value
from nobias_ppl.tracks.camera.sampler.reference import Reference
from nobias_ppl.tracks.camera.sampler.target import State, Target

_DIFFERENCE = 1e-5
_WIDEST = 3.0
"""No direction is taken for wider than this, where a prior or the next mode takes over."""
_LONGEST_MOVE = 1.5
_PIECES_PER_COORDINATE = 3
"""With fewer, their scores can guide a climb, but would overrate the width of its mode."""


class Peak(NamedTuple):
    """Where a climb ended, with the inverse curvature among the ``active`` coordinates."""

    state: State
    active: np.ndarray
    covariance: np.ndarray
    log_evidence: float


def _invert(precision: np.ndarray) -> np.ndarray:
    """The covariance for a curvature, with any downward direction taken as upward."""
    values, vectors = np.linalg.eigh((precision + precision.T) / 2)
    return vectors / np.maximum(np.abs(values), _WIDEST**-2) @ vectors.T


def _along(state: State, active: np.ndarray, change: np.ndarray) -> np.ndarray:
    x = state.x.copy()
    x[active] += change
    return x


def _has_scores(target: Target, size: int) -> bool:
    """Whether at least so many pieces have scores."""
    by_link = any(setup.by_link for setup in target.setups)
    return not by_link and sum(data.n_pieces for data in target.data) >= size


def curvature(target: Target, state: State, active: np.ndarray) -> np.ndarray:
    """Minus the Hessian, with the likelihood's part estimated from the scores of single tracks.

    As a function of the filter's coefficients the log-likelihood is nearly quadratic, with the sum
    of the scores' outer products as its curvature (Berndt, Hall, Hall and Hausman 1974). All else
    is differenced without reading a link. Very few tracks need differences of the whole gradient.
    """
    size = int(active.sum())
    if not _has_scores(target, size):
        return _differenced(target, state, active)
    pairs = [data.scores(value) for data, value in zip(target.data, state.values, strict=True)]
    seen: list[list[np.ndarray]] = [[] for _ in pairs]

    def linear(index: int, value: Value) -> tuple[float, Value]:
        coefficients, gradient = target.data[index].linearized(value, pairs[index][0])
        seen[index].append(coefficients)
        return 0.0, Value(value.states, gradient)

    points = [state.x, *(_along(state, active, step) for step in _DIFFERENCE * np.eye(size))]
    gradients = [target.evaluate(replace(state, x=x), True, linear).gradient for x in points]
    if any(gradient is None for gradient in gradients):
        return _differenced(target, state, active)
    slopes = np.array(gradients)[:, active]
    precision = (slopes[0] - slopes[1:]) / _DIFFERENCE
    for (_, scores), coefficients in zip(pairs, map(np.array, seen), strict=True):
        by_piece = scores @ ((coefficients[1:] - coefficients[0]).T / _DIFFERENCE)
        precision += by_piece.T @ by_piece
    return precision


def _differenced(target: Target, state: State, active: np.ndarray) -> np.ndarray:
    step, here = 0.003, target.evaluate(state, True).gradient
    if here is None:
        return np.eye(active.sum())
    moved = (target.moved(state, _along(state, active, x)) for x in step * np.eye(active.sum()))
    rows = [here - (here if new.gradient is None else new.gradient) for new in moved]
    return np.array(rows).reshape(-1, len(active))[:, active] / step


def _log_volume(target: Target, reference: Reference, state: State, active: np.ndarray) -> float:
    """What Laplace's evidence adds to the density, but for the covariance.

    It sums over the states' labels, and over the values and choices that only follow their priors.
    """
    idle = reference.log_densities(state.x)[np.flatnonzero(~active)].sum()
    idle += reference.log_choices(state, target.unused(state.n)[1])
    labels = lgamma(state.n + 1) * bool(target.block.hdp)
    return labels + active.sum() / 2 * np.log(2 * np.pi) - idle


def climb(
    target: Target, reference: Reference, state: State, must_reach: float = -np.inf
) -> Peak | None:
    """The nearest mode, by BFGS from that curvature. None if the start has no density.

    A climb stops early once its log-evidence will clearly fall short of ``must_reach``.
    """
    peak, before = None, -np.inf
    for turn in range(12):
        state = target.prior(state)
        if state.values and not state.is_sorted:
            state = target.prior(target.reorder(state, state.order))
        if not state.values:
            break
        if peak is None or peak.state.slots != state.slots:
            active = target.active(state)
        precision = curvature(target, state, active)
        if (state := target.evaluate(state, True)).gradient is None:
            break
        covariance, slope = _invert(precision), state.gradient[active]
        volume = _log_volume(target, reference, state, active)
        volume += np.linalg.slogdet(covariance)[1] / 2
        promised, goal = slope @ covariance @ slope / 2, must_reach - volume
        peak = Peak(state, active, covariance, state.log_density + volume)
        stalled = state.log_density < before + 0.05
        if promised < 0.15 or stalled or (turn and state.log_density + 4 * promised + 1 < goal):
            break
        before = state.log_density
        state, hopeless = _ascend(target, state, active, covariance, 6 + 3 * turn, goal)
        if hopeless:
            return Peak(state, active, covariance, state.log_density + volume)
    return _measured(target, peak) if peak and peak.log_evidence > must_reach else peak


def _measured(target: Target, peak: Peak) -> Peak:
    """The mode with its true curvature, if that from the scores rests on too few."""
    size = int(peak.active.sum())
    if not _has_scores(target, size) or _has_scores(target, _PIECES_PER_COORDINATE * size):
        return peak
    covariance = _invert(_differenced(target, peak.state, peak.active))
    change = (np.linalg.slogdet(covariance)[1] - np.linalg.slogdet(peak.covariance)[1]) / 2
    return peak._replace(covariance=covariance, log_evidence=peak.log_evidence + change)


def _ascend(
    target: Target,
    state: State,
    active: np.ndarray,
    covariance: np.ndarray,
    iterations: int,
    goal: float,
) -> tuple[State, bool]:
    """Where BFGS ends, and whether it gave up the ``goal``."""
    for iteration in range(iterations):
        assert state.gradient is not None
        slope = state.gradient[active]
        step = covariance @ slope
        if iteration > 1 and state.log_density + 5 * (step @ slope) + 4 < goal:
            return state, True
        if step @ slope < 0.1:
            break
        step *= min(1, _LONGEST_MOVE / np.abs(step).max())
        for trial in range(6):  # After the first iteration, a whole step is usually taken.
            new = target.moved(state, _along(state, active, step), bool(iteration and not trial))
            gain, promised = new.log_density - state.log_density, step @ slope
            if gain > 0.01 * promised:
                break
            step *= max(0.15, promised / (2 * (promised - gain)))
        else:
            break
        if (new := target.evaluate(new, True)).gradient is None:
            break
        state, change = new, slope - new.gradient[active]
        if (bend := step @ change) > 0.02 * promised:
            pulled = covariance @ change
            covariance = covariance + (1 + change @ pulled / bend) * np.outer(step, step) / bend
            covariance -= (np.outer(pulled, step) + np.outer(step, pulled)) / bend
        else:
            covariance = covariance + 2 * np.outer(step, step) / promised
    return state, False
