"""The paper's correction of D for blur and noise, from the covariance of neighbouring steps."""

import numpy as np

_LONGEST_BLOCK = 50


class NeighbourProducts:
    """Each state's mean product of neighbouring steps, with the error of a bootstrap over tracks.

    Long tracks are resampled in blocks, or one long track would show no error at all.
    """

    def __init__(self, steps: np.ndarray, starts: np.ndarray) -> None:
        lengths = np.diff(starts)
        time = np.arange(len(steps)) - np.repeat(starts[:-1], lengths)
        self._later = np.flatnonzero(time > 0)
        self._block = np.cumsum(time % _LONGEST_BLOCK == 0)[self._later] - 1
        self._products = np.ascontiguousarray((steps[self._later] * steps[self._later - 1]).T)

    def draw(self, labels: np.ndarray, n_states: int, rng: np.random.Generator) -> np.ndarray:
        """(states, dims) under one Bayesian bootstrap, and 0 for a state without a pair."""
        state = labels[self._later]
        weights = rng.exponential(size=self._block.max(initial=0) + 1)[self._block]
        weights *= state == labels[self._later - 1]
        state = state.astype(np.intp)
        sums = [np.bincount(state, weights * product, n_states) for product in self._products]
        return np.transpose(sums / np.maximum(np.bincount(state, weights, n_states), 1e-300))
