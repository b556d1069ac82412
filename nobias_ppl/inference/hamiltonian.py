"""The leapfrog integrator, in coordinates where the momentum is a standard normal."""

from collections.abc import Callable

import numpy as np

DIVERGENT = 1000.0
"""A trajectory diverges if its energy rises by more than this."""

type Force = Callable[[np.ndarray], np.ndarray | None]
type Flight = Callable[[np.ndarray, np.ndarray], np.ndarray]


def leapfrog(
    position: np.ndarray,
    momentum: np.ndarray,
    first_force: np.ndarray,
    force: Force,
    fly: Flight,
    size: float | np.ndarray,
    leaps: int,
) -> np.ndarray | None:
    """Where a trajectory ends, or None if it is lost. ``momentum`` changes in place.

    Args:
        force: the gradient of the log density at a position, or None to give up there.
        fly: from a position and the momentum, the position one step of ``size`` later.
    """
    momentum += size / 2 * first_force
    for leap in range(1, leaps + 1):
        position = fly(position, momentum)
        if (push := force(position)) is None:
            return None
        momentum += (size if leap < leaps else size / 2) * push
    return position
