"""Each molecule's own size of step and exponent in one state, shrunk toward the state's.

The log of the size and the exponent have normal priors that are centred on the state's, with the
widths that best explain its molecules. All of a molecule's visits to the state are pooled.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import expit, logit, logsumexp, softmax

from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.states.block_likelihood import block_likelihoods
from nobias_ppl.tracks.states.filmed_motion import FilmedMotion

BLOCK_FRAMES = 24
LONGEST_LINK = 24
# The likelihood is computed at the nodes, and interpolated to the finer grid of the prior.
_SIZE_RANGE, _SIZE_NODES, _FINE_SIZES = np.array([-3.6, 3]), 11, 66
_EXPONENT_RANGE = (0.04, 1.99)
_LOGIT_OFFSETS = np.array([0.6, 1.3, 2.2, 3.4, 5, 7])
_SIZE_WIDTHS = np.array([1e-3, 0.06, 0.1, 0.15, 0.2, 0.27, 0.35, 0.45, 0.6, 0.8, 1.1, 1.5, 2.5, 4])
_EXPONENT_WIDTHS = np.array([1e-3, 0.04, 0.07, 0.1, 0.14, 0.2, 0.28, 0.4, 0.6])
# The molecules of a Brownian state keep an exponent of 1 unless both of these are reached.
_LEAST_WIDTH, _LEAST_NATS = 0.1, 5.0
_NOISE_NODES = np.linspace(-3, 3, 19)  # in standard deviations
_MOLECULES_AT_ONCE = 4000


class Molecules(NamedTuple):
    """Posterior means, each (tracks,). A track that shows nothing of the state has the state's.

    Attributes:
        size: the MSD along one axis in one frame, as a geometric mean.
        exponents_differ, sizes_differ: whether the molecules show values of their own.
    """

    size: np.ndarray
    exponent: np.ndarray
    exponents_differ: bool = False
    sizes_differ: bool = False


def own_motion(
    tracks: Tracks, links: np.ndarray, error: np.ndarray, state: FilmedMotion, free_exponent: bool
) -> Molecules:
    """Estimate every track's motion in ``state``.

    Args:
        links: the points, in order, at which the state's links start. None may span more than
            `LONGEST_LINK` frames.
        error: (points, dims) each point's localization error over that of a typical one.
        free_exponent: whether molecules may differ in their exponent.
    """
    size, exponent = np.full((2, tracks.n_tracks), [[state.size], [state.exponent]])
    if not len(links):
        return Molecules(size, exponent)
    grid = _Grid.around(state, free_exponent and state.curve is None)
    blocks = _Blocks.cut(tracks, links, error, state)
    # Each part is spread evenly over the data, so that the first can stand for all in the prior.
    everyone = np.arange(len(blocks.track))
    n_parts = -(-len(everyone) // _MOLECULES_AT_ONCE)
    for part in range(n_parts):
        chosen = everyone[part::n_parts]
        likelihood = grid.refine(blocks.likelihoods(chosen, grid.msd))
        if part == 0:
            size_prior, exponent_prior, differ = _learn_prior(likelihood, grid, state)
        by_size = (likelihood @ exponent_prior) * size_prior
        total, track = by_size.sum(axis=1), blocks.track[chosen]
        size[track] *= np.exp(by_size @ grid.log_sizes / total)
        if differ:
            exponent[track] = (size_prior @ likelihood) @ (exponent_prior * grid.exponents) / total
    return Molecules(size, exponent, differ, size_prior @ grid.log_sizes**2 > _LEAST_WIDTH**2)


def noise_levels(
    tracks: Tracks,
    links: list[np.ndarray],
    error: np.ndarray,
    states: list[FilmedMotion],
    error_spread: float,
) -> np.ndarray:
    """(tracks,) each spot's localization error over the typical one, from its links in all states.

    Without it, a dim spot would seem to be a subdiffusive molecule.
    """
    evidence = np.tile(-(_NOISE_NODES**2) / 2, (tracks.n_tracks, 1))
    nodes, weights = np.polynomial.hermite_e.hermegauss(5)
    for state, own in zip(states, links, strict=True):
        if not len(own):
            continue
        blocks = _Blocks.cut(tracks, own, error, state)
        shape = state.blurred_shape(BLOCK_FRAMES + LONGEST_LINK, np.array([state.exponent]))
        msd, everyone = shape * np.exp(state.spread * nodes), np.arange(len(blocks.track))
        for column, level in enumerate(np.exp(2 * error_spread * _NOISE_NODES)):
            found = replace(blocks, noise=level * blocks.noise).likelihoods(everyone, msd)
            evidence[blocks.track, column] += logsumexp(found, axis=1, b=weights)
    return np.exp(error_spread * softmax(evidence, axis=1) @ _NOISE_NODES)


@dataclass(frozen=True)
class _Grid:
    """The MSD at the nodes, (lags, nodes), and the splines that lead from them to the fine grid."""

    msd: np.ndarray
    log_sizes: np.ndarray
    exponents: np.ndarray
    to_sizes: np.ndarray
    to_exponents: np.ndarray

    @classmethod
    def around(cls, state: FilmedMotion, free_exponent: bool) -> "_Grid":
        nodes = exponents = np.array([state.exponent])
        to_exponents = np.ones((1, 1))
        if free_exponent:
            centre = np.clip(state.exponent, *_EXPONENT_RANGE)
            exponents = centre + np.arange(-50, 51) * 0.04
            exponents = exponents[np.clip(exponents, *_EXPONENT_RANGE) == exponents]
            low, high = logit(np.array(_EXPONENT_RANGE) / 2)
            knots = logit(centre / 2) + np.r_[-_LOGIT_OFFSETS[::-1], 0, _LOGIT_OFFSETS]
            knots = np.r_[low, knots[(knots > low + 0.3) & (knots < high - 0.3)], high]
            nodes, to_exponents = 2 * expit(knots), _spline(knots, logit(exponents / 2))
        shape = state.blurred_shape(BLOCK_FRAMES + LONGEST_LINK, nodes)
        # The sizes reach three standard deviations of the state's spread, however wide that is.
        reach = max(int(np.ceil(state.spread)), 1)
        least, most = reach * _SIZE_RANGE
        coarse, fine = (np.linspace(least, most, reach * n + 1) for n in (_SIZE_NODES, _FINE_SIZES))
        msd = (np.exp(coarse)[:, None] * shape[:, None]).reshape(len(shape), -1)
        return cls(msd, fine, exponents, _spline(coarse, fine), to_exponents)

    def refine(self, coarse: np.ndarray) -> np.ndarray:
        """(molecules, nodes) log-likelihoods to (molecules, sizes, exponents) likelihoods."""
        coarse = coarse.reshape(len(coarse), self.to_sizes.shape[1], -1)
        fine = self.to_sizes @ coarse @ self.to_exponents.T
        fine -= fine.max(axis=(1, 2), keepdims=True)
        return np.exp(np.maximum(fine, -300, out=fine), out=fine)


def _spline(nodes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return CubicSpline(nodes, np.eye(len(nodes)))(wanted)


@dataclass(frozen=True)
class _Blocks:
    """Unbroken runs of links, cut every `BLOCK_FRAMES`, in units of the state's step on each axis.

    Molecule ``i`` is the track ``track[i]``, and has the blocks ``starts[i]:starts[i + 1]``.
    """

    positions: np.ndarray
    frames: np.ndarray
    noise: np.ndarray
    first: np.ndarray
    length: np.ndarray
    track: np.ndarray
    starts: np.ndarray

    @classmethod
    def cut(
        cls, tracks: Tracks, links: np.ndarray, error: np.ndarray, state: FilmedMotion
    ) -> "_Blocks":
        opens = np.diff(links, prepend=-2) != 1
        elapsed = tracks.frames[links] - tracks.frames[links[opens]][np.cumsum(opens) - 1]
        opens |= np.diff(elapsed // BLOCK_FRAMES, prepend=0) != 0
        first, length = links[opens], np.diff(np.flatnonzero(opens), append=len(links))
        track, starts = np.unique(tracks.track_of_point[first], return_index=True)
        unit = np.sqrt(state.size * state.axes)
        positions, noise = tracks.positions / unit, (error * state.error / unit) ** 2
        by_axis = positions.T.copy(), tracks.frames.astype(np.int64), noise.T.copy()
        return cls(*by_axis, first, length, track, np.append(starts, len(first)))

    def likelihoods(self, molecules: np.ndarray, msd: np.ndarray) -> np.ndarray:
        """(molecules, curves) log-likelihoods, summed over blocks and axes."""
        counts = np.diff(self.starts)[molecules]
        opening = np.cumsum(counts) - counts
        rows = np.arange(counts.sum()) + np.repeat(self.starts[molecules] - opening, counts)
        total = sum(
            block_likelihoods(along, self.frames, noise, self.first[rows], self.length[rows], msd)
            for along, noise in zip(self.positions, self.noise, strict=True)
        )
        return np.add.reduceat(total, opening)


def _learn_prior(
    likelihood: np.ndarray, grid: _Grid, state: FilmedMotion
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The priors of the size and the exponent with most evidence, and whether the latter varies."""
    sizes = softmax(-((grid.log_sizes / _SIZE_WIDTHS[:, None]) ** 2) / 2, axis=1)
    apart = (grid.exponents - state.exponent) / _EXPONENT_WIDTHS[:, None]
    shapes = softmax(-(apart**2) / 2, axis=1)
    evidence = np.log(sizes @ likelihood @ shapes.T).sum(axis=0)
    best = evidence.max(axis=0)
    shape, gain = int(best.argmax()), best.max() - best[0]
    clear = _EXPONENT_WIDTHS[shape] >= _LEAST_WIDTH and gain >= _LEAST_NATS
    if state.motion == "brownian" and not clear:
        shape = 0
    return sizes[evidence[:, shape].argmax()], shapes[shape], bool(shape > 0 and gain > 0)
