"""Tracks that switch between states in continuous time, as a camera records them.

Brownian motion is exact, with no time grid finer than the frame: given the switch times, a frame's
displacement and the mean position during its exposure are jointly normal. `stays` adds the rest.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from nobias_ppl.errors import InputError
from nobias_ppl.inference.jit import kernel
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.simulate import stays

FIELD_OF_VIEW = 20.0  # µm; tracks start uniformly inside it
MAX_POINTS = 100_000_000
MAX_SWITCHES_A_FRAME = 100
MAX_SPREAD = 5

PerState = Sequence[float | None] | np.ndarray | None


@dataclass(frozen=True, eq=False)
class TrackTruth:
    """What generated a set of tracks. States keep the order in which they were given.

    Attributes:
        D_axes: (states, dims) diffusion coefficient along each axis, in µm²/s, or K for a
            fractional state. With a spread, it is the geometric mean over the molecules.
        rates: (states, states) generator of the switching, per second.
        transition_matrix: (states, states) probability of each state one frame later.
        population: (states,) share of all molecules, seen or not, in each state.
        occupancy: (states,) share of the observed one-frame steps in each state.
        state: (points,) state at the middle of the step that starts at each point, and -1 at
            the last point of a track. ``state[tracks.steps]`` has one entry a step.
        wrong_link: (points,) whether the link that starts at each point is a wrong one.
        stray_spot: (points,) whether each point is a stray spot and not the molecule.
        motion: for each state, "brownian", "fractional", "confined" or "directed".
        exponent: (states,) of a fractional state, and 1 for the other kinds.
        radius: (states,) of a confined state in µm, and NaN for the other kinds.
        speed: (states,) of a directed state in µm/s, and NaN for the other kinds.
        spread: (states,) standard deviation of log D between molecules.
        track_D: (tracks, states) the D or K of each track's own molecule.
    """

    D_axes: np.ndarray
    rates: np.ndarray
    transition_matrix: np.ndarray
    population: np.ndarray
    occupancy: np.ndarray
    state: np.ndarray
    wrong_link: np.ndarray
    stray_spot: np.ndarray
    motion: tuple[str, ...]
    exponent: np.ndarray
    radius: np.ndarray
    speed: np.ndarray
    spread: np.ndarray
    track_D: np.ndarray

    @property
    def D(self) -> np.ndarray:
        """(states,) the mean over the axes."""
        return self.D_axes.mean(axis=1)

    @property
    def dwell_time(self) -> np.ndarray:
        """(states,) mean seconds in each state; infinite if it is never left."""
        with np.errstate(divide="ignore"):
            return 1 / np.abs(np.diag(self.rates))


def simulate_tracks(
    D: ArrayLike = (0.015, 0.15, 1.5),
    *,
    exponent: PerState = None,
    radius: PerState = None,
    speed: PerState = None,
    spread: PerState | float = None,
    transition_matrix: ArrayLike | None = None,
    rates: ArrayLike | None = None,
    population: ArrayLike | None = None,
    n_tracks: int = 2000,
    n_steps: float = 10,
    geometric_lengths: bool = False,
    frame_interval: float = 0.04,
    exposure: float | None = None,
    localization_error: ArrayLike = 0.02,
    error_spread: float = 0.0,
    dims: int = 2,
    missing: float = 0.0,
    wrong_links: float = 0.0,
    stray_spots: float = 0.0,
    link_radius: float = 1.0,
    focal_depth: float | None = None,
    cell_depth: float = 4.0,
    random_seed: int | np.random.Generator | None = None,
) -> tuple[Tracks, TrackTruth]:
    """Simulate tracks, and return them with their truth.

    The tracks state their exposure but not their localization error, as in most experiments.
    A state is Brownian unless it has an exponent, a radius or a speed, and it may have only one.

    Args:
        D: (states,) or (states, dims) diffusion coefficients in µm²/s.
        exponent: for each state, between 0 and 2; 1 or None is Brownian. The entry of ``D`` is
            then K, and the mean squared displacement along an axis is 2 K t^exponent.
        radius: for each state, µm of a reflecting interval, disc or ball, or None. Each stay
            starts at a uniformly random place in a new one.
        speed: for each state, µm/s, or None. Each run has a direction of its own, and diffuses.
        spread: for each state or for all, the standard deviation of log D between molecules.
            A molecule keeps its own D for each state.
        transition_matrix: (states, states) probabilities from one frame to the next.
        rates: (states, states) switches per second, instead; the diagonal is ignored. With
            neither, a state lasts 10 frames on average and is left for any other alike.
        population: (states,) probabilities of the first state; by default the stationary ones.
        n_tracks: molecules. Under ``focal_depth`` each gives any number of tracks, or none.
        n_steps: frames from a molecule's first to its last, or their mean if geometric.
        geometric_lengths: molecules bleach at a constant rate, so some give a single point.
        exposure: seconds of light from the start of each frame; by default all of it.
        localization_error: standard error of each coordinate in µm, or (dims,) of each axis.
        error_spread: standard deviation of the log of that error between molecules.
        missing: probability that a point is lost, leaving a gap in its track.
        wrong_links: probability that a link lands anywhere within ``link_radius`` µm.
        stray_spots: probability that a point is replaced by a spot anywhere within
            ``link_radius`` µm of the molecule, which goes on unaffected.
        focal_depth: thickness in µm of the slab in which molecules are seen. It lies in the
            middle of a cell ``cell_depth`` thick. A molecule that comes back starts a new track.
    """
    exposure = frame_interval if exposure is None else exposure
    _require(dims in (1, 2, 3), "dims must be 1, 2 or 3")
    _require(0 < frame_interval < np.inf, "the frame interval must be positive")
    _require(0 <= exposure <= frame_interval, "the exposure must be from 0 to the frame interval")
    error = np.asarray(localization_error, dtype=float)
    _require(error.shape in ((), (1,), (dims,)), "give one localization error, or one an axis")
    _require(np.all((error >= 0) & (error < np.inf)), "the localization error must be 0 or more")
    _require(0 <= error_spread <= MAX_SPREAD, f"the error's spread must be from 0 to {MAX_SPREAD}")
    _require(0 < link_radius < np.inf, "the link radius must be positive")
    _require(n_tracks >= 1 and n_steps > 0, "the numbers of tracks and steps must be positive")
    _require(geometric_lengths or n_steps % 1 == 0, "a fixed length must be a whole number")
    _require(n_tracks * (n_steps + 1) <= MAX_POINTS, f"ask for at most {MAX_POINTS:,} points")
    _require(
        0 <= missing < 1 and 0 <= wrong_links <= 1 and 0 <= stray_spots <= 1,
        "probabilities must lie from 0 to 1",
    )
    _require(
        focal_depth is None or 0 < focal_depth <= cell_depth,
        f"the focal depth must be positive and at most the cell's depth of {cell_depth:g} µm",
    )
    D_axes = _per_axis(D, dims)
    kinds = _Kinds.checked(D_axes, exponent, radius, speed)
    spreads = _per_state(spread, len(D_axes), "spread", 0)
    _require(np.all((spreads >= 0) & (spreads <= MAX_SPREAD)), f"spreads go from 0 to {MAX_SPREAD}")
    generator = _generator(len(D_axes), transition_matrix, rates, frame_interval)
    shares = _population(generator, population)
    rng = np.random.default_rng(random_seed)

    if geometric_lengths:
        lengths = rng.geometric(1 / (n_steps + 1), n_tracks)
    else:
        lengths = np.full(n_tracks, int(n_steps) + 1)
    origins = rng.uniform(0, FIELD_OF_VIEW, (n_tracks, dims))
    D_moving = D_axes
    if focal_depth is not None:
        if dims < 3:
            D_moving = np.column_stack([D_axes, D_axes.mean(axis=1)])
        origins = np.column_stack([origins[:, :2], rng.uniform(0, cell_depth, n_tracks)])
    own = rng.lognormal(0, spreads, (n_tracks, len(shares))) if spreads.any() else 1.0
    own = np.full((n_tracks, len(shares)), own)
    variance = 2 * D_moving * frame_interval ** kinds.exponent[:, None]
    positions, state, entered, entries = _film(
        variance * np.isin(kinds.motion, ("brownian", "directed"))[:, None],
        own,
        generator * frame_interval,
        exposure / frame_interval,
        origins,
        rng.choice(len(shares), n_tracks, p=shares),
        lengths,
        rng,
    )
    track = molecule = np.repeat(np.arange(n_tracks), lengths)
    if set(kinds.motion) != {"brownian"}:
        path = stays.Path(np.zeros_like(positions), np.zeros_like(positions))
        times = np.column_stack([entries, np.append(entries[1:], len(track))])
        size = np.sqrt(variance[entered] * own[molecule[entries.astype(int)], entered, None])
        kinds.move(path, times, entered, size, dims, frame_interval, exposure / frame_interval, rng)
        positions += path.positions(lengths)
    frames = np.arange(len(track)) - np.repeat(np.cumsum(lengths) - lengths, lengths)

    seen = rng.random(len(track)) >= missing
    if focal_depth is not None:
        # Folding a free path gives the one reflected at the floor and roof of the cell.
        positions[:, -1] = np.abs(positions[:, -1] % (2 * cell_depth) - cell_depth)
        inside = np.abs(positions[:, -1] - cell_depth / 2) < focal_depth / 2
        track = track + np.cumsum(~inside)
        seen &= inside
    _require(seen.any(), "no molecule was seen; ask for more tracks")
    positions, state, track, frames = positions[seen, :dims], state[seen], track[seen], frames[seen]
    last = np.append(np.diff(track) != 0, True)
    starts = np.append(0, np.flatnonzero(last) + 1)
    state[last] = -1

    molecule = molecule[seen]
    if error_spread > 0:
        error = error * rng.lognormal(0, error_spread, (n_tracks, 1))[molecule]
    positions += rng.normal(0, error, positions.shape)
    wrong_link = ~last & (rng.random(len(last)) < wrong_links)
    if wrong_link.any():
        positions += _wrong_link_offsets(positions, starts, wrong_link, link_radius, rng)
    stray_spot = rng.random(len(last)) < stray_spots if stray_spots else np.zeros_like(last)
    positions[stray_spot] += stays.in_ball(int(stray_spot.sum()), dims, link_radius, rng)

    tracks = Tracks(
        positions=positions,
        frames=frames,
        starts=starts,
        names=np.arange(len(starts) - 1).astype(str).astype(object),
        files=np.full(len(starts) - 1, "simulated", dtype=object),
        frame_interval=float(frame_interval),
        exposure=float(exposure),
        notes=(f"Simulated {len(starts) - 1:,} tracks with {len(frames):,} points.",),
        checksum=hashlib.sha256(positions.tobytes()).hexdigest(),
    )
    counts = np.bincount(state[tracks.steps], minlength=len(shares))
    return tracks, TrackTruth(
        D_axes=D_axes,
        rates=generator,
        transition_matrix=scipy.linalg.expm(generator * frame_interval),
        population=shares,
        occupancy=counts / max(int(counts.sum()), 1),
        state=state,
        wrong_link=wrong_link,
        stray_spot=stray_spot,
        motion=kinds.motion,
        exponent=kinds.exponent,
        radius=kinds.radius,
        speed=kinds.speed,
        spread=spreads,
        track_D=own[molecule[starts[:-1]]] * D_axes.mean(axis=1),
    )


@dataclass(frozen=True)
class _Kinds:
    """Each state's kind of motion, as in `TrackTruth`."""

    motion: tuple[str, ...]
    exponent: np.ndarray
    radius: np.ndarray
    speed: np.ndarray

    @classmethod
    def checked(
        cls, D_axes: np.ndarray, exponent: PerState, radius: PerState, speed: PerState
    ) -> "_Kinds":
        exponents = _per_state(exponent, len(D_axes), "exponent", 1)
        radii = _per_state(radius, len(D_axes), "radius", np.inf)
        speeds = _per_state(speed, len(D_axes), "speed", 0)
        _require(np.all((exponents > 0) & (exponents < 2)), "exponents must lie between 0 and 2")
        _require(np.all(radii > 0), "a radius must be positive")
        _require(np.all((speeds >= 0) & (speeds < np.inf)), "a speed must be 0 or more")
        has = np.array([exponents != 1, radii < np.inf, speeds > 0])
        _require(has.sum(axis=0).max() <= 1, "give a state only one of exponent, radius and speed")
        _require(not np.ptp(D_axes[has[1]], axis=1).any(), "a confined state has one D on all axes")
        motion = np.select(list(has), ["fractional", "confined", "directed"], "brownian")
        radii[~has[1]] = speeds[~has[2]] = np.nan
        return cls(tuple(motion.tolist()), exponents, radii, speeds)

    def move(
        self,
        path: stays.Path,
        times: np.ndarray,
        entered: np.ndarray,
        size: np.ndarray,
        dims: int,
        frame_interval: float,
        shutter: float,
        rng: np.random.Generator,
    ) -> None:
        """Add all but the Brownian motion of each stay. Past ``dims`` lies the unseen depth."""
        for state, motion in enumerate(self.motion):
            when, step = times[entered == state], size[entered == state]
            if motion == "fractional":
                stays.add_fractional(path, when, step, self.exponent[state], shutter, rng)
            elif motion == "directed":
                heading = rng.standard_normal((len(when), dims))
                heading /= np.linalg.norm(heading, axis=1, keepdims=True)
                velocity = heading * self.speed[state] * frame_interval
                stays.add_directed(path, when, velocity, shutter)
            elif motion == "confined":
                radius = self.radius[state]
                for axes in (slice(dims), slice(dims, None)):
                    part = stays.Path(path.moves[:, axes], path.blur[:, axes])
                    if width := part.moves.shape[1]:
                        entry = stays.in_ball(len(when), width, radius, rng)
                        stays.add_confined(part, when, step[:, 0], entry, radius, shutter, rng)


def _require(condition: bool | np.bool_, remedy: str) -> None:
    if not condition:
        raise InputError(f"Cannot simulate these tracks: {remedy}.")


def _per_axis(D: ArrayLike, dims: int) -> np.ndarray:
    values = np.atleast_1d(np.asarray(D, dtype=float))
    if values.ndim == 1:
        values = np.repeat(values[:, None], dims, axis=1)
    _require(values.shape[1:] == (dims,) and len(values) > 0, "give one D a state, or one an axis")
    _require(np.all(np.isfinite(values) & (values >= 0)), "every D must be 0 or more")
    return values


def _per_state(given: PerState | float, n_states: int, name: str, absent: float) -> np.ndarray:
    values = np.asarray(given, dtype=float)
    _require(
        values.shape in ((), (n_states,)) or (name, values.shape) == ("spread", (1,)),
        f"give one {name} for each D",
    )
    return np.where(np.isnan(values), np.full(n_states, float(absent)), values)


def _generator(
    n_states: int,
    transition_matrix: ArrayLike | None,
    rates: ArrayLike | None,
    frame_interval: float,
) -> np.ndarray:
    """(states, states) switches per second, with rows that sum to zero."""
    _require(transition_matrix is None or rates is None, "give rates or a matrix, not both")
    if transition_matrix is not None:
        matrix = np.asarray(transition_matrix, dtype=float)
        _require(matrix.shape == (n_states, n_states), "the matrix needs one row and column a D")
        _require(np.allclose(matrix.sum(axis=1), 1, atol=2e-3), "each row must sum to 1")
        impossible = "no switching in continuous time has this transition matrix; give rates"
        _require(np.linalg.det(matrix) > 0, impossible)
        logarithm = scipy.linalg.logm(matrix)
        _require(np.isrealobj(logarithm), impossible)
        np.fill_diagonal(logarithm, 0)
        _require(logarithm.min() > -1e-3, impossible)  # less is rounding in a typed matrix
        rates = logarithm.clip(0) / frame_interval
    elif rates is None:
        rates = np.full((n_states, n_states), 0.1 / frame_interval / max(n_states - 1, 1))
    generator = np.array(rates, dtype=float)
    _require(generator.shape == (n_states, n_states), "the rates need one row and column a D")
    np.fill_diagonal(generator, 0)
    leaving = generator.sum(axis=1)
    _require(
        generator.min() >= 0 and leaving.max() * frame_interval <= MAX_SWITCHES_A_FRAME,
        f"rates must lie from 0 to {MAX_SWITCHES_A_FRAME} switches a frame",
    )
    return generator - np.diag(leaving)


def _population(generator: np.ndarray, population: ArrayLike | None) -> np.ndarray:
    n_states = len(generator)
    if population is None:
        # Where states never switch, the least-norm solution shares the molecules equally.
        balance = np.vstack([generator.T, np.ones(n_states)])
        shares = np.linalg.lstsq(balance, np.eye(n_states + 1)[-1])[0].clip(0)
    else:
        shares = np.asarray(population, dtype=float)
        _require(
            shares.shape == (n_states,) and shares.min() >= 0 and 0 < shares.sum() < np.inf,
            "give one share, 0 or more, for each D",
        )
    return shares / shares.sum()


def _wrong_link_offsets(
    positions: np.ndarray,
    starts: np.ndarray,
    wrong_link: np.ndarray,
    radius: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """(points, dims) shifts that make each wrong link uniform in a ball and keep the others."""
    origin = np.flatnonzero(wrong_link)
    jump = stays.in_ball(len(origin), positions.shape[1], radius, rng)
    offsets = np.zeros_like(positions)
    offsets[origin + 1] = jump - (positions[origin + 1] - positions[origin])
    offsets = offsets.cumsum(axis=0)
    return offsets - np.repeat(offsets[starts[:-1]], np.diff(starts), axis=0)


@kernel
def _film(
    variance: np.ndarray,
    own: np.ndarray,
    generator: np.ndarray,
    shutter: float,
    origins: np.ndarray,
    first_states: np.ndarray,
    lengths: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Blurred positions (points, dims), mid-step states (points,), and each stay's state and start.

    ``variance`` is (states, dims), 2DΔt, and ``own`` is each molecule's factor on it. Time is in
    frames, and the shutter is open for the first ``shutter`` of each.
    """
    n_states, dims = variance.shape
    positions = np.zeros((lengths.sum(), dims))
    labels = np.empty(len(positions), np.int16)
    middle = (1 + shutter) / 2
    entered, entries = [], []
    point = 0
    for molecule in range(len(lengths)):
        true = origins[molecule]
        state = first_states[molecule]
        entered.append(state)
        entries.append(float(point))
        wait = rng.standard_exponential()  # the hazard left before the next switch
        for _ in range(lengths[molecule]):
            now = 0.0
            while now < 1:
                edge = shutter if now < shutter else 1.0
                leaving = -generator[state, state]
                switches = wait < leaving * (edge - now)
                until = now + wait / leaving if switches else edge
                span = until - now
                if now < middle <= until:
                    labels[point] = state
                for axis in range(dims):
                    spread = np.sqrt(variance[state, axis] * own[molecule, state] * span)
                    move = spread * rng.standard_normal()
                    if now < shutter:
                        # The mean of a Brownian bridge has a twelfth of the step's variance.
                        mean = true[axis] + move / 2 + spread * rng.standard_normal() / 12**0.5
                        positions[point, axis] += mean * span / shutter
                    elif now == 0:
                        positions[point, axis] = true[axis]
                    true[axis] += move
                now = until
                wait -= leaving * span
                if switches:
                    wait = rng.standard_exponential()
                    pick = rng.random() * leaving
                    source = state
                    for target in range(n_states):
                        if pick >= 0 and generator[source, target] > 0:
                            state = target
                            pick -= generator[source, target]
                    entered.append(state)
                    entries.append(point + now)
            point += 1
    return positions, labels, np.array(entered), np.array(entries)
