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


class Shape(NamedTuple):
    """The parameter that a kind has beside D. Its prior is on a quantity without a unit.

    Attributes:
        name: its field of ``Motion``, and ``high`` the most that it can be.
        variable: the default model's name for the quantity.
        centre, sd: of the normal prior on its logarithm, or on its log-odds if ``high`` is finite.
        unit: from D and the frame interval, the parameter's value where the quantity is 1.
        power: the parameter goes as this power of the quantity.
        brief, full: the report's words for the state, and for its parameters. They are templates
            of ``value``, which is the parameter times ``scale``, and of the state's ``D`` or ``K``.
        least: the quantity counts as at least this, unless the state is a named one.
    """

    name: str
    high: float
    variable: str
    centre: float
    sd: float
    unit: Callable[[Any, Any], Any]
    power: float
    brief: str
    full: str
    scale: float = 1.0
    least: float = 0.0


class Kind(NamedTuple):
    """A kind of motion.

    Attributes:
        title: its name in a sentence.
        odds: its prior weight.
        msd: its curve, or None if a modeler supplies one.
        modes: the decaying modes by which the filter follows the correlation of its steps. Each
            decays in a frame by a multiple of the curve's own rate, plus a fixed rate.
        has_inner_D: its D is that of a diffusion within the motion, and not the apparent one.
    """

    name: str
    title: str
    odds: float
    msd: Callable[[Any, Motion, float, int], Any] | None
    modes: tuple[tuple[float, float], ...]
    shape: Shape | None = None
    has_inner_D: bool = False


_EXPONENT = Shape(
    "exponent",
    high=2.0,
    variable="exponent_logit",
    centre=0.0,
    sd=1.1,
    unit=lambda D, interval: 2,
    power=1,
    brief="{regime}diffusive, α = {value}",
    full="α = {value}, K = {K} µm²/s^α",
)
_RADIUS = Shape(
    "radius",
    high=np.inf,
    variable="crossing_frames",
    centre=np.log(8),
    sd=1.0,
    unit=lambda D, interval: (D * interval) ** 0.5,
    power=0.5,
    brief="confined to {value} nm",
    full="radius {value} nm, diffusion within it {D} µm²/s",
    scale=1000,
)
_SPEED = Shape(
    "speed",
    high=np.inf,
    variable="run_steps",
    centre=np.log(1.2),
    sd=0.9,
    unit=lambda D, interval: (2 * D / interval) ** 0.5,
    power=1,
    brief="moving at {value} µm/s",
    full="speed {value} µm/s, diffusion along the way {D} µm²/s",
    least=0.1,  # A fainter run would only stand in for some superdiffusive molecules.
)
_ADAPTIVE = ((5.0, 0.0), (1.0, 0.0), (0.2, 0.0))
_POWER_LAW = ((0.0, 0.7), (0.0, 0.11), (0.0, 0.008))
KINDS = (
    Kind("brownian", "Brownian", 6, brownian, ()),
    Kind("fractional", "fractional Brownian", 1, fractional, _POWER_LAW, _EXPONENT),
    Kind("confined", "confined", 1, confined, _ADAPTIVE, _RADIUS, has_inner_D=True),
    Kind("directed", "directed", 1, directed, ((0.0, 0.0),), _SPEED, has_inner_D=True),
    Kind("custom", "custom", 0, None, _ADAPTIVE),
)
"""Priors, summaries, batches and reports all follow this table."""
KIND_NAMED = {kind.name: kind for kind in KINDS}
SHAPES = {kind.shape.name: kind.shape for kind in KINDS if kind.shape}
CUSTOM = len(KINDS) - 1
MOTIONS = tuple(kind.name for kind in KINDS[:CUSTOM])
"""The built-in kinds. A kind's place here is its number in a model."""


@cache
def blur_rule(lag: int) -> list[tuple[float, float]]:
    """Offsets u and weights for ∫ (1 - |u|) m(|lag + u e|) du, the mean MSD between exposures."""
    if lag == 0:  # With u = v², since a curve may rise like a root from zero.
        nodes, weights = np.polynomial.legendre.leggauss(4)
        roots = (nodes + 1) / 2
        weights = 2 * weights * roots * (1 - roots**2)
        return list(zip((roots**2).tolist(), weights.tolist(), strict=True))
    # Gauss's rule for the weight 1 - u on each side, and further out for the whole triangle.
    sides = [(0.4 + s * 6**0.5 / 10, 0.25 - s * 6**0.5 / 36) for s in (1, -1)]
    return [(sign * u, w) for u, w in (sides if lag == 1 else [(6**-0.5, 0.5)]) for sign in (1, -1)]


def chance_in_slab(depth: Any, variance: Any) -> Any:
    """That a molecule anywhere in a slab is still there after a normal step across it."""
    reach = depth / np.sqrt(2 * variance)
    return erf(reach) + np.expm1(-reach * reach) / (np.pi**0.5 * reach)


def reported_lags(frame_interval: float) -> np.ndarray:
    """The lags in seconds at which a result holds each state's MSD."""
    return frame_interval * np.array([1 / 16, 1 / 4, 1, 2, 3, 4, 6, 8, 12, 16, 32, 64])
