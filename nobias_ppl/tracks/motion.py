"""The kinds of motion, each as its mean squared displacement (MSD) along one axis.

The curves use only arithmetic and NumPy's elementwise functions, so they take numbers, arrays and
the traced values from which the camera likelihood gets its gradient.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import erf, jnp_zeros

LONGEST_LAG = 0.1
"""A state's D is read from its MSD at no more than this many seconds, or else at one frame."""
_BALL_ROOTS = (2.0815759778, 5.9403699906, 9.2058401429, 12.4044450219, 15.5792364104)


class Motion(NamedTuple):
    """One state's parameters, in µm and seconds. A kind reads only its own."""

    D: Any
    exponent: Any
    radius: Any
    speed: Any


def brownian(lag: Any, motion: Motion, frame_interval: float, dims: int) -> Any:
    return 2 * motion.D * lag


def fractional(lag: Any, motion: Motion, frame_interval: float, dims: int) -> Any:
    """2 K t^α, where D = K Δt^(α - 1)."""
    return 2 * frame_interval * motion.D * np.exp(motion.exponent * np.log(lag / frame_interval))


def confined(lag: Any, motion: Motion, frame_interval: float, dims: int) -> Any:
    """Diffusion in a reflecting interval, disc or ball."""
    square = motion.radius * motion.radius
    time = motion.D * lag / square
    return square * sum(np.expm1(time * -rate) * -weight for weight, rate in _corral_modes(dims))


def directed(lag: Any, motion: Motion, frame_interval: float, dims: int) -> Any:
    """Diffusion, plus a run in a direction that is drawn on each entry."""
    run = motion.speed * lag
    return 2 * motion.D * lag + run * run / dims


@cache
def _corral_modes(dims: int) -> list[tuple[float, float]]:
    """The MSD in a unit corral is Σ weight × (1 - exp(-rate × D t)).

    A last mode stands for all the faster ones, and makes the plateau and the first slope exact.
    """
    roots = (np.pi * (np.arange(5) + 0.5), jnp_zeros(1, 5), np.array(_BALL_ROOTS))[dims - 1]
    rates = roots**2
    weights = 4 / (rates * (rates - dims + 1))
    rest = 2 / (dims + 2) - weights.sum()
    last = (2 - weights @ rates) / rest
    return list(zip([*weights.tolist(), float(rest)], [*rates.tolist(), float(last)], strict=True))


class Kind(NamedTuple):
    """A kind of motion.

    Attributes:
        msd: its curve, or None if a modeler supplies one.
        modes: the decaying modes by which the filter follows the correlation of its steps. Each
            decays in a frame by a multiple of the curve's own rate, plus a fixed rate.
        parameter: the field of ``Motion`` that it has beside D.
    """

    name: str
    msd: Callable[[Any, Motion, float, int], Any] | None
    modes: tuple[tuple[float, float], ...]
    parameter: str | None


_ADAPTIVE = ((5.0, 0.0), (1.0, 0.0), (0.2, 0.0))
KINDS = (
    Kind("brownian", brownian, (), None),
    Kind("fractional", fractional, ((0.0, 0.7), (0.0, 0.11), (0.0, 0.008)), "exponent"),
    Kind("confined", confined, _ADAPTIVE, "radius"),
    Kind("directed", directed, ((0.0, 0.0),), "speed"),
    Kind("custom", None, _ADAPTIVE, None),
)
CUSTOM = len(KINDS) - 1
MOTIONS = tuple(kind.name for kind in KINDS[:CUSTOM])
"""The built-in kinds. A kind's place here is its number in a model."""


def chance_in_slab(depth: Any, variance: Any) -> Any:
    """That a molecule anywhere in a slab is still there after a normal step across it."""
    reach = depth / np.sqrt(2 * variance)
    return erf(reach) + np.expm1(-reach * reach) / (np.pi**0.5 * reach)


def reported_lags(frame_interval: float) -> np.ndarray:
    """The lags in seconds at which a result holds each state's MSD."""
    return frame_interval * np.array([1 / 16, 1 / 4, 1, 2, 3, 4, 6, 8, 12, 16, 32, 64])
