"""The standard normal law on an interval, accurate far into its tails."""

import math

import numpy as np

from nobias_ppl.inference.jit import kernel

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@kernel
def draw_truncated(rng: np.random.Generator, lower: float, upper: float) -> float:
    """One draw between two finite limits, by rejection (Robert 1995)."""
    sign = 1.0
    if upper < 0:
        sign, lower, upper = -1.0, -upper, -lower
    nearest = max(lower, 0.0)
    while True:
        if lower <= 0 and upper - lower > 2.5:
            draw = rng.standard_normal()
            if lower < draw < upper:
                return sign * draw
        elif lower <= 0 or (upper - lower) * (upper + lower) < 2:
            draw = lower + (upper - lower) * rng.random()
            if 2 * rng.standard_exponential() > (draw - nearest) * (draw + nearest):
                return sign * draw
        else:
            rate = 0.5 * (lower + math.sqrt(lower * lower + 4))
            draw = lower + rng.standard_exponential() / rate
            if draw <= upper and 2 * rng.standard_exponential() > (draw - rate) ** 2:
                return sign * draw


@kernel
def log_mass(lower: float, width: float) -> float:
    """log P(lower < Z < lower + width). The width is given apart, since it may be tiny."""
    if lower + width < 0:
        lower = -lower - width
    upper = lower + width
    if width * (1 + abs(lower)) < 1e-5:
        return math.log(width) - 0.5 * (lower + width / 2) ** 2 - LOG_ROOT_TWO_PI
    if lower < 30:
        return math.log(0.5 * (math.erfc(lower / math.sqrt(2)) - math.erfc(upper / math.sqrt(2))))
    # Mills' ratio, where erfc underflows.
    tail = -0.5 * lower**2 - LOG_ROOT_TWO_PI - math.log(lower + 1 / lower)
    return tail + math.log1p(-math.exp(-0.5 * width * (lower + upper)) * lower / upper)
