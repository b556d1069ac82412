"""A cell's spectrum of D, its jump lengths and a sample of its spots, on grids that all share."""

import numpy as np
import xarray as xr
from scipy.special import ndtr

from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.states.quantities import apparent_D

D_EDGES = np.logspace(-6, 4, 401)
JUMP_EDGES = np.logspace(-4, 3, 113)
_SMOOTHING = 0.12  # in log D, about two bins
_DRAWS = 200
_SPOTS = 1500


def middles(edges: np.ndarray) -> np.ndarray:
    return np.sqrt(edges[1:] * edges[:-1])


def spectrum(draws: xr.Dataset, shares: np.ndarray) -> np.ndarray:
    """(states, bins) the share in each bin of ``D_EDGES``, averaged over the posterior.

    Args:
        draws: a fit's ``state_draws``.
        shares: (sample, state) its occupancies.
    """
    kept = slice(None, None, -(-len(shares) // _DRAWS))
    centre = np.log(apparent_D(draws)[kept].clip(2 * D_EDGES[0], D_EDGES[-1] / 2))
    spread = np.nan_to_num(draws["spread"].to_numpy()[kept]) if "spread" in draws else 0 * centre
    below = ndtr((np.log(D_EDGES) - centre[..., None]) / np.hypot(spread, _SMOOTHING)[..., None])
    return (shares[kept, :, None] * np.diff(below)).mean(axis=0)


def jump_shares(tracks: Tracks) -> np.ndarray:
    """(bins,) the share of the one-frame jumps in each bin of ``JUMP_EDGES``."""
    steps = tracks.steps
    lengths = np.linalg.norm(tracks.positions[steps + 1] - tracks.positions[steps], axis=1)
    return np.histogram(lengths, JUMP_EDGES)[0] / len(lengths)


def sampled_spots(tracks: Tracks, points: np.ndarray, slow: np.ndarray) -> np.ndarray:
    """(_SPOTS, 3) x, y and the probability ``slow`` of some ``points``, padded with NaN."""
    chosen = np.random.default_rng(0).permutation(len(points))[:_SPOTS]
    spots = np.full((_SPOTS, 3), np.nan)
    spots[: len(chosen), : min(tracks.dims, 2)] = tracks.positions[points[chosen], :2]
    spots[: len(chosen), 2] = slow[chosen]
    return spots


def occupied(shares: np.ndarray, tail: float = 0.002) -> slice:
    """The bins that hold all but the far tails of every row of ``shares``."""
    below = shares.cumsum(axis=1) / shares.sum(axis=1, keepdims=True).clip(1e-300)
    first, last = (below > tail).argmax(axis=1).min(), (below > 1 - tail).argmax(axis=1).max()
    return slice(max(first - 3, 0), last + 4)
