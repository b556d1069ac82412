"""The rule that says which of a draw's components count as states, under the paper's model.

An HDP at a fixed truncation keeps empty and duplicate components, so it needs one.

1. Components are one state if their step variances differ by less than a factor of 1.5, and by
   less than its square along each axis.
2. A state counts if it holds 1% of the observed time, or 500 frames. The time of one that does not
   goes to the nearest that does.
3. A state that is left on most frames, and lies between a slower and a faster state that are not,
   is a switch in progress: blur spreads a switch over two steps. Its time goes where it leads.
"""

from typing import NamedTuple

import numpy as np

DISTINCT_RATIO = 1.5
MIN_SHARE = 0.01
MIN_FRAMES = 500
MIN_STAYING = 0.5


class Grouping(NamedTuple):
    """(draws, components) arrays. ``state`` numbers the counted states from slow to fast."""

    state: np.ndarray  # The component's state, or the nearest.
    counted: np.ndarray
    passing: np.ndarray  # Whether it is a switch in progress.

    @property
    def n_states(self) -> np.ndarray:
        return self.state.max(axis=1) + 1


def _distances(variance: np.ndarray) -> np.ndarray:
    logs = np.dstack([np.log(variance.mean(axis=2)), np.log(variance) / 2])
    return np.abs(logs[:, :, None] - logs[:, None]).max(axis=-1)


def _merge_close(variance: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Pool the closest pair again and again, in place. Returns each component's pool."""
    n_draws, length = mass.shape
    leader, active = np.tile(np.arange(length), (n_draws, 1)), np.arange(n_draws)
    while len(active):
        used = mass[active] > 0
        pairs = used[:, :, None] & used[:, None] & np.triu(np.ones((length, length), bool), 1)
        distances = np.where(pairs, _distances(variance[active]), np.inf).reshape(len(active), -1)
        close = distances.min(axis=1) < np.log(DISTINCT_RATIO)
        active, (kept, lost) = active[close], np.divmod(distances.argmin(axis=1)[close], length)
        share = (mass[active, lost] / (mass[active, kept] + mass[active, lost]))[:, None]
        variance[active, kept] += share * (variance[active, lost] - variance[active, kept])
        mass[active, kept] += mass[active, lost]
        mass[active, lost] = 0
        leader[active] = np.where(leader[active] == lost[:, None], kept[:, None], leader[active])
    return leader


def group_components(variance: np.ndarray, frames: np.ndarray, transition: np.ndarray) -> Grouping:
    """Apply the rule to (draws, components, dims) step variances and (draws, components) frames."""
    variance, mass = np.maximum(variance, 1e-300), frames.astype(float)
    leader = _merge_close(variance, mass)
    large = mass >= np.minimum(MIN_SHARE * mass.sum(axis=1, keepdims=True), MIN_FRAMES)

    pool = leader[:, None] == np.arange(mass.shape[1])[:, None]
    stays = np.einsum("dpi,di,dij,dpj->dp", pool, frames, transition, pool, optimize=True)
    lasting, size = large & (stays >= MIN_STAYING * mass), variance.sum(axis=2)
    slowest = np.where(lasting, size, np.inf).min(axis=1, keepdims=True)
    fastest = np.where(lasting, size, 0).max(axis=1, keepdims=True)
    passing = (stays < MIN_STAYING * mass) & (size > slowest) & (size < fastest)

    counted = large & ~passing
    nearest = np.where(counted[:, None], _distances(variance), np.inf).argmin(axis=2)
    rank = np.where(counted, size, np.inf).argsort(axis=1).argsort(axis=1)
    state = np.take_along_axis(rank, nearest, 1)
    return Grouping(*(np.take_along_axis(x, leader, 1) for x in (state, counted, passing)))


def membership(grouping: Grouping, transition: np.ndarray) -> np.ndarray:
    """(draws, states, components) each state's share of each component, for draws of one count.

    A switch in progress is shared by the chance that it ends in each state.
    """
    own = grouping.state[..., None] == np.arange(grouping.state.max() + 1)
    passing = grouping.passing[..., None]
    system = np.eye(transition.shape[1]) - (1 - 1e-9) * passing * transition
    shares = np.linalg.solve(system, own * np.where(passing, 1e-9, 1.0))
    return (shares / shares.sum(axis=2, keepdims=True)).transpose(0, 2, 1)
