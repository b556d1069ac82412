"""The one rule by which draws are conditioned on a count of components."""

import numpy as np

_FEWEST_VISITS = 0.05


def most_probable(counts: np.ndarray) -> int:
    """The commonest of some whole numbers from 0."""
    return int(np.bincount(np.ravel(counts)).argmax())


def draws_where(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Chain and draw indices, which broadcast to a rectangle, of draws where ``mask`` holds.

    ``mask`` is (chain, draw). Each chain's draws are repeated evenly to its full length. That
    keeps the arrays whole for ArviZ, whose effective sample size allows for the repeats. A chain
    with under 5% of the richest one's draws is left out.
    """
    visits, length = mask.sum(axis=1), mask.shape[1]
    chains = np.flatnonzero(visits >= _FEWEST_VISITS * visits.max())
    picks = [np.flatnonzero(mask[c])[np.arange(length) * visits[c] // length] for c in chains]
    return chains[:, None], np.array(picks)
