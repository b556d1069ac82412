"""The rule that says which of a draw's components count as states.

Components are one state if their step variances differ by less than a factor of 1.5, and by less
than its square along each axis. A state counts if it holds 1% of the observed time, or 500 frames.
The time of one that does not goes to the nearest that does.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

DISTINCT_RATIO = 1.5
MIN_SHARE = 0.01
MIN_FRAMES = 500


class Grouping(NamedTuple):
    """For each draw: (components,) each one's state, and whether it shapes that state's figures."""

    state: np.ndarray
    shapes: np.ndarray

    @property
    def count(self) -> np.ndarray:
        return self.state.max(axis=1) + 1


def _distances(variance: np.ndarray) -> np.ndarray:
    logs = np.dstack([np.log(variance.mean(axis=2)), np.log(variance) / 2])
    return np.abs(logs[:, :, None] - logs[:, None]).max(axis=-1)


def group_components(variance: np.ndarray, frames: np.ndarray) -> Grouping:
    """Apply the rule to (draws, components, dims) step variances and (draws, components) frames."""
    n_draws, length = frames.shape
    variance, mass = np.maximum(variance, 1e-300), frames.astype(float)
    leader = np.tile(np.arange(length), (n_draws, 1))
    active = np.arange(n_draws)
    while len(active):
        used = mass[active] > 0
        pairs = used[:, :, None] & used[:, None] & np.triu(np.ones((length, length), bool), 1)
        distances = np.where(pairs, _distances(variance[active]), np.inf).reshape(len(active), -1)
        close = distances.min(axis=1) < np.log(DISTINCT_RATIO)
        active, (kept, lost) = active[close], np.divmod(distances.argmin(axis=1)[close], length)
        share = (mass[active, lost] / (mass[active, kept] + mass[active, lost]))[:, None]
        variance[active, kept] = (1 - share) * variance[active, kept] + share * variance[
            active, lost
        ]
        mass[active, kept] += mass[active, lost]
        mass[active, lost] = 0
        leader[active] = np.where(leader[active] == lost[:, None], kept[:, None], leader[active])

    counted = mass >= np.minimum(MIN_SHARE * mass.sum(axis=1, keepdims=True), MIN_FRAMES)
    nearest = np.where(counted[:, None], _distances(variance), np.inf).argmin(axis=2)
    rank = np.where(counted, variance.sum(axis=2), np.inf).argsort(axis=1).argsort(axis=1)
    state = np.take_along_axis(rank, np.take_along_axis(nearest, leader, 1), 1)
    return Grouping(state, np.take_along_axis(counted, leader, 1))


def match_states(log_variance: np.ndarray) -> np.ndarray:
    """(draws, states) the order that best matches each draw's (states, dims) to the others'.

    Sorting alone would swap states that have the same mean D and different axes.
    """
    order = np.tile(np.arange(log_variance.shape[1]), (len(log_variance), 1))
    if np.ptp(log_variance, axis=2).max() < 1e-9:
        return order
    reference = log_variance[-1]
    for _ in range(2):
        costs = ((reference[:, None] - log_variance[:, None]) ** 2).sum(axis=-1)
        order = np.array([linear_sum_assignment(cost)[1] for cost in costs])
        reference = np.take_along_axis(log_variance, order[..., None], 1).mean(axis=0)
    return order
