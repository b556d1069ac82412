"""The fractional, confined and directed motion of molecules during their stays in a state.

Time is in frames, with the molecules laid end to end, so that frame ``i`` gives point ``i``. The
shutter is open for the first ``shutter`` of each frame. Every stay starts afresh: with no memory of
earlier ones, in a new corral, or in a new direction.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft

from nobias_ppl.inference.jit import inline, kernel

_GRIDS = np.arange(24, 49)  # The numbers of cells into which a fractional frame may be cut.
_CELLS_AT_ONCE = 1_000_000
_SUBSTEPS_A_RADIUS = 8
_MOST_SUBSTEPS = 500


class Path(NamedTuple):
    """Sums, each (points, dims), to which every stay adds its share.

    Attributes:
        moves: the displacement over each frame.
        blur: the mean position during each exposure, from where its frame began.
    """

    moves: np.ndarray
    blur: np.ndarray

    def positions(self, lengths: np.ndarray) -> np.ndarray:
        """(points, dims) what the camera sees of molecules that each start at the origin."""
        opening = np.cumsum(self.moves, axis=0) - self.moves
        first = np.cumsum(lengths) - lengths
        return opening - np.repeat(opening[first], lengths, axis=0) + self.blur


def in_ball(count: int, dims: int, radius: float, rng: np.random.Generator) -> np.ndarray:
    """(count, dims) uniformly random places within ``radius`` of the origin."""
    heading = rng.standard_normal((count, dims))
    distance = radius * rng.random(count) ** (1 / dims)
    return heading * (distance / np.linalg.norm(heading, axis=1))[:, None]


def fractional_brownian(
    rng: np.random.Generator,
    alpha: np.ndarray,
    frames: int,
    dims: int,
    substeps: int,
    window: float = 0.0,
) -> np.ndarray:
    """(tracks, frames × substeps, dims) Gaussian increments with MSD t^alpha, alpha (tracks,).

    Exact, by Davies and Harte's embedding of the covariance in a circulant matrix. With `window`,
    from 0 to 1, they are the increments of the path's mean over that share of each substep.
    """
    count = frames * substeps
    half = fft.next_fast_len(count, real=True)
    squared = (np.abs(np.arange(-1, half + 2)) / substeps) ** alpha[:, None]
    covariance = np.diff(squared, 2) / 2
    if window > 0:  # Past 64 substeps, the mean changes a covariance by under 0.02%.
        nodes, weights = np.polynomial.legendre.leggauss(64)
        apart = np.concatenate([nodes - 1, nodes + 1]) / 2
        lags = np.abs(np.arange(-1, min(half, 64) + 2)[:, None] + apart * window) / substeps
        near = lags ** alpha[:, None, None] @ (np.tile(weights, 2) * (1 - np.abs(apart)) / 2)
        covariance[:, :65] = np.diff(near, 2) / 2
    spectrum = np.maximum(fft.dct(covariance, type=1), 0)
    white = fft.rfft(rng.standard_normal((len(alpha), dims, 2 * half)))
    return fft.irfft(white * np.sqrt(spectrum)[:, None])[..., :count].transpose(0, 2, 1)


def add_fractional(
    path: Path,
    times: np.ndarray,
    size: np.ndarray,
    exponent: float,
    shutter: float,
    rng: np.random.Generator,
) -> None:
    """Fractional Brownian motion from ``times[:, 0]`` to ``times[:, 1]``.

    ``size`` is (stays, dims), the standard deviation of an unblurred step. What is drawn is the
    path's mean over each cell of a grid that tiles the exposure, so that the blur of even a very
    rough path is exact. A switch takes effect at the nearest cell.
    """
    misfit = np.abs(np.maximum(np.round(_GRIDS * shutter), 1) - _GRIDS * shutter)
    cells = int(_GRIDS[misfit.round(9).argmin()] if shutter * _GRIDS[0] > 1 else _GRIDS[0])
    exposed = max(round(cells * shutter), 1)
    window = min(cells * shutter / exposed, 1)
    first, stop = np.floor(times * cells + (1 - window) / 2).astype(np.int64).T
    octave = np.ceil(2 * np.log2(np.maximum((stop - first) / cells, 1)))
    for level in np.unique(octave):
        frames = int(np.ceil(2 ** (level / 2)))
        alike = np.flatnonzero(octave == level)
        for rows in np.array_split(alike, len(alike) * frames * cells // _CELLS_AT_ONCE + 1):
            shape = (len(rows), size.shape[1])
            drawn = fractional_brownian(
                rng, np.array([exponent]), frames, shape[0] * shape[1], cells, window
            )
            increments = drawn[0].T.reshape(*shape, frames * cells) * size[rows, :, None]
            _add_cells(path, increments, first[rows], stop[rows], cells, exposed)


@kernel
def _add_cells(
    path: Path,
    increments: np.ndarray,
    first: np.ndarray,
    stop: np.ndarray,
    cells: int,
    exposed: int,
) -> None:
    for stay in range(len(first)):
        for cell in range(first[stay], stop[stay]):
            point, within = divmod(cell, cells)
            for axis in range(increments.shape[1]):
                move = increments[stay, axis, cell - first[stay]]
                path.moves[point, axis] += move
                path.blur[point, axis] += move * max(1 - (within + 1) / exposed, 0)


@kernel
def add_directed(path: Path, times: np.ndarray, velocity: np.ndarray, shutter: float) -> None:
    """Runs at ``velocity``, (stays, dims) in µm a frame."""
    for stay in range(len(times)):
        now, end = times[stay]
        while now < end:
            point, until, lit = _next_piece(now, end, shutter)
            weight = 1 - ((now + until) / 2 - point) / shutter if lit else 0.0
            for axis in range(velocity.shape[1]):
                path.moves[point, axis] += velocity[stay, axis] * (until - now)
                path.blur[point, axis] += velocity[stay, axis] * (until - now) * weight
            now = until


@kernel
def add_confined(
    path: Path,
    times: np.ndarray,
    size: np.ndarray,
    entry: np.ndarray,
    radius: float,
    shutter: float,
    rng: np.random.Generator,
) -> None:
    """Diffusion in a reflecting ball, in substeps much shorter than its radius.

    ``size`` is (stays,), the standard deviation of a free step along an axis, and ``entry`` is
    (stays, dims), where each stay starts as seen from the centre.
    """
    dims = entry.shape[1]
    before, move = np.empty(dims), np.empty(dims)
    for stay in range(len(times)):
        now, end = times[stay]
        place = entry[stay].copy()
        a_frame = min((_SUBSTEPS_A_RADIUS * size[stay] / radius) ** 2, _MOST_SUBSTEPS)
        while now < end:
            point, until, lit = _next_piece(now, end, shutter)
            count = int(a_frame * (until - now)) + 1
            span = (until - now) / count
            # A substep that crosses the whole corral has already forgotten where it began.
            spread = min(size[stay] * np.sqrt(span), 2 * radius)
            for substep in range(count):
                for axis in range(dims):
                    before[axis], move[axis] = place[axis], spread * rng.standard_normal()
                _bounce(place, move, radius)
                for axis in range(dims):
                    moved = place[axis] - before[axis]
                    path.moves[point, axis] += moved
                    if lit:
                        left = point + shutter - now - (substep + 0.5) * span
                        bridge = spread * rng.standard_normal() / 12**0.5
                        path.blur[point, axis] += (moved * left + bridge * span) / shutter
            now = until


@inline
def _next_piece(now: float, end: float, shutter: float) -> tuple[int, float, bool]:
    """The frame of ``now``, when the stay ends or the shutter moves, and whether it is open."""
    point = int(now)
    lit = now < point + shutter
    return point, min(point + (shutter if lit else 1.0), end), lit


@inline
def _bounce(place: np.ndarray, move: np.ndarray, radius: float) -> None:
    """Move like a billiard ball, which keeps a uniform density exactly uniform."""
    while True:
        squared, outward, room = 0.0, 0.0, radius**2
        for axis in range(len(place)):
            squared += move[axis] ** 2
            outward += move[axis] * place[axis]
            room -= place[axis] ** 2
        if squared + 2 * outward <= room + 1e-12 * radius**2:
            for axis in range(len(place)):
                place[axis] += move[axis]
            return
        share = (np.sqrt(max(outward**2 + squared * room, 0.0)) - outward) / squared
        normal = 2 * (outward + share * squared) / radius**2
        for axis in range(len(place)):
            place[axis] += share * move[axis]
            move[axis] = (1 - share) * (move[axis] - normal * place[axis])
