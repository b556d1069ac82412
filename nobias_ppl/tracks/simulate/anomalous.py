"""Brownian motion, three anomalous diffusions and confinement, as a camera records them.

Each process gives increments of shape (tracks, frames × substeps, dims) on a grid finer than the
frames. Time is in frames, and the unit of length is the standard deviation along one axis of a
one-frame step (of one jump, for a continuous-time random walk). `film` turns them into positions.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.simulate import stays
from nobias_ppl.tracks.simulate.stays import fractional_brownian

SUBSTEPS = 10
_OPEN_RANGES = {"FBM": (0, 2), "CTRW": (0, 1), "LW": (1, 2)}


def confined_walk(
    rng: np.random.Generator, radius: np.ndarray, frames: int, dims: int, substeps: int
) -> np.ndarray:
    """Brownian motion in a reflecting ball of `radius` (tracks,), from a uniformly random place."""
    count = frames * substeps
    path = stays.Path(*np.zeros((2, len(radius) * count, dims)))
    times = count * (np.arange(len(radius))[:, None] + np.array([0.0, 1.0]))
    entry = stays.in_ball(len(radius), dims, 1.0, rng)
    stays.add_confined(path, times, 1 / (radius * np.sqrt(substeps)), entry, 1.0, 0.0, rng)
    return path.moves.reshape(len(radius), count, dims) * radius[:, None, None]


def continuous_time_walk(
    rng: np.random.Generator,
    alpha: np.ndarray,
    frames: int,
    dims: int,
    substeps: int,
    shortest: ArrayLike = 1.0,
    age: ArrayLike = 1.0,
) -> np.ndarray:
    """Gaussian jumps between waits with P(wait > t) = (t / shortest)^-alpha.

    The first wait began `age` frames before the film. Both may be given for each track.
    """
    jumps = _renewals(rng, alpha, frames, substeps, shortest, age)
    return np.sqrt(jumps)[..., None] * rng.standard_normal((*jumps.shape, dims))


def levy_walk(
    rng: np.random.Generator,
    alpha: np.ndarray,
    frames: int,
    dims: int,
    substeps: int,
    shortest: ArrayLike = 1.0,
    age: ArrayLike = 0.0,
    whole_frames: ArrayLike = False,
) -> np.ndarray:
    """Straight flights at one speed, with P(duration > t) = (t / shortest)^(alpha - 3).

    With `whole_frames`, durations are rounded down, so that turns fall between frames.
    """
    turns = _renewals(rng, 3 - alpha, frames, substeps, shortest, age, whole_frames)
    flight = np.cumsum(turns > 0, axis=1)
    heading = rng.standard_normal((len(alpha), flight.max(initial=0) + 1, dims))
    heading *= np.sqrt(dims) / substeps / np.linalg.norm(heading, axis=2, keepdims=True)
    return heading[np.arange(len(alpha))[:, None], flight]


def _renewals(
    rng: np.random.Generator,
    tail: np.ndarray,
    frames: int,
    substeps: int,
    shortest: ArrayLike,
    age: ArrayLike,
    whole_frames: ArrayLike = False,
) -> np.ndarray:
    """(tracks, frames × substeps) how many Pareto-spaced events fall in each substep."""
    shortest, age, whole = (np.reshape(value, (-1, 1)) for value in (shortest, age, whole_frames))
    most = int(np.max((frames + age) / shortest, initial=0)) + 1
    # No wait need outlast the film, and the cap keeps the heaviest tails finite.
    log_waits = np.minimum(rng.standard_exponential((len(tail), most)) / tail[:, None], 30)
    waits = shortest * np.exp(log_waits)
    waits = np.where(whole, np.maximum(np.floor(waits), 1), waits)
    cell = np.floor((np.cumsum(waits, axis=1) - age) * substeps)
    count = frames * substeps
    track, event = np.nonzero((cell >= 0) & (cell < count))
    flat = track * count + cell[track, event].astype(np.int64)
    return np.bincount(flat, minlength=len(tail) * count).reshape(len(tail), count)


def film(increments: np.ndarray, substeps: int, exposure: ArrayLike) -> np.ndarray:
    """(tracks, frames, dims) the mean position while the shutter is open.

    `exposure`, one value or (tracks,), is the open share at the start of each frame.
    """
    tracks, count, dims = increments.shape
    within = increments.reshape(tracks, count // substeps, substeps, dims)
    moves = within.sum(axis=2)
    opening = np.zeros_like(moves)
    np.cumsum(moves[:, :-1], axis=1, out=opening[:, 1:])
    # An increment is gained linearly over its substep: its weight is the time average of that ramp.
    open_for = np.broadcast_to(exposure, (tracks,))[:, None] * substeps
    since = np.maximum(open_for - np.arange(substeps), 0)
    ramp = np.minimum(since, 1)
    weights = (ramp**2 / 2 + since - ramp) / np.where(open_for > 0, open_for, 1)
    return opening + (weights[:, None, None] @ within)[:, :, 0]


@dataclass(frozen=True)
class Motion:
    """One state: BM, FBM, CTRW or LW with the exponent of its MSD, or confined.

    D, in µm²/s, is the variance along one axis of an unblurred step over twice the frame interval.
    For CTRW it is that of one jump, and for LW that of a step within a flight. A confined state has
    the D of its free motion, and a `radius` in units of that free step.
    """

    kind: str
    D: float
    alpha: float = 1.0
    radius: float = np.inf

    def __post_init__(self) -> None:
        if self.kind == "BM":
            if self.alpha != 1:
                raise InputError("BM has alpha 1. Choose FBM for another exponent.")
        elif self.kind == "confined":
            if not 0 < self.radius < np.inf:
                raise InputError("Confined motion needs a positive radius.")
        elif self.kind not in _OPEN_RANGES:
            raise InputError(
                f"{self.kind!r} is no kind of motion. Choose BM, FBM, CTRW, LW or confined."
            )
        else:
            low, high = _OPEN_RANGES[self.kind]
            if not low < self.alpha < high:
                raise InputError(f"{self.kind} needs an alpha between {low} and {high}.")
        if not 0 <= self.D < np.inf:
            raise InputError(f"D is {self.D}. Give a number that is 0 or more.")

    def increments(
        self, rng: np.random.Generator, tracks: int, frames: int, dims: int, substeps: int
    ) -> np.ndarray:
        """(tracks, frames × substeps, dims) in units of one step."""
        if self.kind == "BM":
            return rng.standard_normal((tracks, frames * substeps, dims)) / np.sqrt(substeps)
        if self.kind == "confined":
            return confined_walk(rng, np.full(tracks, float(self.radius)), frames, dims, substeps)
        alpha = np.full(tracks, float(self.alpha))
        if self.kind == "FBM":
            return fractional_brownian(rng, alpha, frames, dims, substeps)
        if self.kind == "CTRW":
            return continuous_time_walk(rng, alpha, frames, dims, substeps)
        return levy_walk(rng, alpha, frames, dims, substeps)


def simulate_mixture(
    motions: Sequence[Motion],
    *,
    n_tracks: int = 500,
    n_steps: int | np.ndarray = 100,
    frame_interval: float = 0.04,
    switching: float = 0.01,
    exposure: float = 0.0,
    localization_error: float = 0.0,
    dims: int = 2,
    random_seed: int | np.random.Generator | None = None,
) -> tuple[Tracks, np.ndarray]:
    """Tracks that switch between equally likely states, each with a motion of its own.

    Args:
        n_steps: the length of every track, or (n_tracks,) of each.
        switching: the probability, each frame, of leaving for one of the other states.
        exposure: seconds of light at the start of each frame.
        localization_error: standard error of each coordinate in µm.

    Returns:
        The tracks, which do not state their exposure or error, and (points,) the true state of
        the frame that starts at each point.
    """
    lengths = np.broadcast_to(n_steps, (max(n_tracks, 0),)) + 1
    if not motions or n_tracks < 1 or lengths.min() < 2:
        raise InputError("Simulate at least one motion, one track and one step.")
    if not (0 <= exposure <= frame_interval and frame_interval > 0):
        raise InputError("The frame interval must be positive, and the exposure must fit in it.")
    if not (0 <= switching <= 1 and localization_error >= 0):
        raise InputError("Give a switching probability from 0 to 1, and an error of 0 or more.")
    rng = np.random.default_rng(random_seed)
    shape = (n_tracks, int(lengths.max()))
    shifts = rng.integers(1, max(len(motions), 2), shape) * (rng.random(shape) < switching)
    shifts[:, 0] = rng.integers(len(motions), size=n_tracks)
    states = np.cumsum(shifts, axis=1) % len(motions)

    increments = np.zeros((n_tracks, shape[1] * SUBSTEPS, dims))
    for state, motion in enumerate(motions):
        size = np.sqrt(2 * motion.D * frame_interval) * np.repeat(states == state, SUBSTEPS, axis=1)
        increments += size[..., None] * motion.increments(rng, *shape, dims, SUBSTEPS)
    positions = film(increments, SUBSTEPS, exposure / frame_interval)
    positions += localization_error * rng.standard_normal(positions.shape)

    seen = np.arange(shape[1]) < lengths[:, None]
    tracks = Tracks(
        positions=positions[seen],
        frames=np.nonzero(seen)[1].astype(np.int64),
        starts=np.concatenate([[0], np.cumsum(lengths)]),
        names=np.arange(n_tracks).astype(str),
        files=np.full(n_tracks, "simulated"),
        frame_interval=frame_interval,
    )
    return tracks, states[seen]
