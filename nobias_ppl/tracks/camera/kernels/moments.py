"""From D, blur and switching to the moments of a displacement (samplers/camera.md, section 1)."""

from typing import NamedTuple

import numpy as np

from nobias_ppl.inference.jit import inner, kernel


class Camera(NamedTuple):
    """The camera model's parameters for the states in use, in any one unit of length.

    Attributes:
        initial: (states,) probability of each state at a track's first point.
        transition: (states, states) probability of moving from row to column in one frame.
        variance: (states, dims) λ = 2 D Δt.
        correlation: (states,) φ, which is 0 for Brownian motion.
        error: σ, the localization error of a typical point.
        exposure: e, as a share of the frame.
        switch_time: u, the share of a switching step that the old state holds.
        wrong_share: ε, the probability that a link is wrong.
        wrong_scale: τ, the standard deviation of a wrong link along each axis.
    """

    initial: np.ndarray
    transition: np.ndarray
    variance: np.ndarray
    correlation: np.ndarray
    error: float
    exposure: float
    switch_time: float
    wrong_share: float
    wrong_scale: float


@inner
def shared_fraction(correlation: float, exposure: float) -> float:
    """q: the covariance of neighbouring steps over λ. It is e / 6 for Brownian motion."""
    return 0.25 - (0.25 - exposure / 6) * np.exp(-correlation)


@inner
def _weights(shared: float, switch_time: float) -> tuple[float, float]:
    """The factors of λ in a step's variance, for the state at its start and at its end."""
    own = 1 - 2 * shared - 2 * abs(shared)
    return abs(shared) + switch_time * own, abs(shared) + (1 - switch_time) * own


@kernel
def moments(camera: Camera, floor: float) -> np.ndarray:
    """(4, states, dims): what a state adds to a step's moments, apart from σ.

    The rows are its part of the variance when it starts the step, and when it ends it; its part
    of the variance of each missing frame; and the covariance of the two steps that meet in it.
    ``floor`` is a known variance on every point.
    """
    states, dims = camera.variance.shape
    result = np.empty((4, states, dims))
    for state in range(states):
        shared = shared_fraction(camera.correlation[state], camera.exposure)
        start, end = _weights(shared, camera.switch_time)
        for axis in range(dims):
            variance = camera.variance[state, axis]
            result[0, state, axis] = start * variance + floor
            result[1, state, axis] = end * variance + floor
            result[2, state, axis] = variance / 2
            result[3, state, axis] = shared * variance - floor
    return result


@inner
def moments_pullback(
    camera: Camera, cotangent: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """Gradients for ``variance``, ``correlation``, ``exposure`` and ``switch_time``."""
    states, dims = camera.variance.shape
    by_variance, by_correlation = np.empty((states, dims)), np.zeros(states)
    by_exposure = by_switch_time = 0.0
    for state in range(states):
        shared = shared_fraction(camera.correlation[state], camera.exposure)
        start, end = _weights(shared, camera.switch_time)
        sign, time = (1.0 if shared >= 0 else -1.0), camera.switch_time
        for axis in range(dims):
            on_start, on_end = cotangent[0, state, axis], cotangent[1, state, axis]
            on_gap, on_covariance = cotangent[2, state, axis], cotangent[3, state, axis]
            by_variance[state, axis] = (
                start * on_start + end * on_end + on_gap / 2 + shared * on_covariance
            )
            variance = camera.variance[state, axis]
            on_own = time * on_start + (1 - time) * on_end
            on_shared = variance * (
                sign * (on_start + on_end) - 2 * (1 + sign) * on_own + on_covariance
            )
            by_correlation[state] += on_shared * (0.25 - shared)
            by_exposure += on_shared * np.exp(-camera.correlation[state]) / 6
            by_switch_time += (on_start - on_end) * variance * (1 - 2 * shared - 2 * abs(shared))
    return by_variance, by_correlation, by_exposure, by_switch_time
