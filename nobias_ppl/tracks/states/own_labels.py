"""The probability of each step's state, for a molecule whose own motion in each state is known.

The hidden variable is the state and the number of links since it was entered, up to `MEMORY`.
Given those, a link is normal, with its mean and variance set by the earlier links of the stay.
"""

import numpy as np

from nobias_ppl.inference.jit import inner, kernel
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.states.block_likelihood import add_row
from nobias_ppl.tracks.states.filmed_motion import FilmedMotion
from nobias_ppl.tracks.states.molecules import LONGEST_LINK, Molecules

MEMORY = 8
_LONGEST_PIECE = 100_000
_EXPONENTS = np.arange(1, 200) / 100


def own_probabilities(
    tracks: Tracks,
    trusted: np.ndarray,
    errors: np.ndarray,
    states: list[FilmedMotion],
    molecules: list[Molecules],
    initial: np.ndarray,
    transition: np.ndarray,
) -> np.ndarray:
    """(points, states) for the link that starts at each point.

    Args:
        trusted: (points,) whether the link that starts there is evidence.
        errors: (points, dims) each point's localization error over that of a typical one.
        initial, transition: the states' probabilities at a track's start, and a frame later.
    """
    first = np.union1d(tracks.starts[:-1], np.arange(0, len(trusted), _LONGEST_PIECE))
    track = tracks.track_of_point[first]
    last = np.minimum(np.append(first[1:], len(trusted)), tracks.starts[track + 1] - 1)
    track, pieces = track[last > first], np.column_stack([first, last])[last > first]
    exponent = np.column_stack([own.exponent[track] for own in molecules])
    row = np.round(100 * exponent).astype(int).clip(1, len(_EXPONENTS)) - 1
    return _all_pieces(
        tracks.positions,
        tracks.frames,
        errors,
        trusted,
        pieces,
        np.column_stack([own.size[track] for own in molecules]),
        row + len(_EXPONENTS) * np.arange(len(states)),
        np.vstack([state.blurred_shape(LONGEST_LINK, _EXPONENTS).T for state in states]),
        np.array([state.axes for state in states]),
        np.array([state.error**2 for state in states]),
        initial,
        np.array([np.linalg.matrix_power(transition, n + 1) for n in range(LONGEST_LINK)]),
    )


@kernel
def _all_pieces(
    positions: np.ndarray,
    frames: np.ndarray,
    errors: np.ndarray,
    trusted: np.ndarray,
    pieces: np.ndarray,
    size: np.ndarray,
    row: np.ndarray,
    shapes: np.ndarray,
    axes: np.ndarray,
    noise: np.ndarray,
    initial: np.ndarray,
    transitions: np.ndarray,
) -> np.ndarray:
    """`own_probabilities` on arrays.

    Args:
        pieces: (pieces, 2) the first and last point of each.
        size, row: (pieces, states) the molecule's MSD is ``size * shapes[row]``.
        shapes: (rows, lags) blurred MSD curves at whole lags, from 0.
        axes, noise: (states, dims) each axis's share of the MSD, and a typical error's variance.
        transitions: (spans, states, states) over 1, 2, ... frames. The last serves longer links.
    """
    n_states, dims = axes.shape
    result = np.zeros((len(positions), n_states))
    msd = np.zeros((shapes.shape[1], n_states * dims))
    for piece in range(len(pieces)):
        first, last = pieces[piece]
        for k in range(n_states):
            for axis in range(dims):
                scale = size[piece, k] * axes[k, axis]
                for lag in range(len(msd)):
                    msd[lag, k * dims + axis] = scale * shapes[row[piece, k], lag]
        at = slice(first, last + 1)
        density = _densities(positions[at], frames[at], errors[at], trusted[at], msd, noise)
        _smooth(density, initial, transitions, frames[at], result[first:last])
    return result


@inner
def _densities(
    positions: np.ndarray,
    frames: np.ndarray,
    errors: np.ndarray,
    trusted: np.ndarray,
    msd: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """(links, states, ages) each link's density, given that many earlier links of its stay."""
    n_links, (n_states, dims), lanes = len(frames) - 1, noise.shape, msd.shape[1]
    scores = np.zeros((n_links, n_states, MEMORY))
    factor, value = np.zeros((MEMORY, MEMORY, lanes)), np.zeros(lanes)
    log_diagonal, residual = np.zeros((MEMORY, lanes)), np.zeros((MEMORY, lanes))
    time, variance = np.zeros(MEMORY + 1, np.int64), np.zeros((MEMORY + 1, lanes))
    kept = 0
    for start in range(n_links):
        for i in range(-1, min(MEMORY, n_links - start)):
            end = start + i + 1
            elapsed = frames[end] - frames[start]
            if i >= 0 and (not trusted[end - 1] or elapsed >= len(msd)):
                break
            same = i < kept and elapsed == time[i + 1]
            for k in range(n_states):
                for axis in range(dims):
                    wanted = noise[k, axis] * errors[end, axis] ** 2
                    same &= wanted == variance[i + 1, k * dims + axis]
                    variance[i + 1, k * dims + axis] = wanted
            if not same:
                kept, time[i + 1] = i + 1, elapsed
            if i < 0:
                continue
            if not same:
                add_row(factor, i, time, variance, msd, value)
                for lane in range(lanes):
                    log_diagonal[i, lane] = np.log(factor[i, i, lane])
            # Where a wrong link or a long gap cuts the memory, this serves all greater ages.
            cut = (
                start == 0 or not trusted[start - 1] or frames[end] - frames[start - 1] >= len(msd)
            )
            for k in range(n_states):
                score = 0.0
                for axis in range(dims):
                    lane = k * dims + axis
                    surprise = positions[end, axis] - positions[end - 1, axis]
                    for j in range(i):
                        surprise -= factor[i, j, lane] * residual[j, lane]
                    residual[i, lane] = surprise * factor[i, i, lane]
                    score += log_diagonal[i, lane] - residual[i, lane] ** 2 / 2
                for age in range(i, MEMORY if cut else i + 1):
                    scores[end - 1, k, age] = score
    for link in range(n_links):
        best = -np.inf
        for k in range(n_states):
            for age in range(MEMORY):
                best = max(best, scores[link, k, age])
        for k in range(n_states):
            for age in range(MEMORY):
                scores[link, k, age] = np.exp(max(scores[link, k, age] - best, -50))
    return scores


@inner
def _smooth(
    density: np.ndarray,
    initial: np.ndarray,
    transitions: np.ndarray,
    frames: np.ndarray,
    result: np.ndarray,
) -> None:
    """The forward and backward passes, over pairs of state and age."""
    n_links, n_states, _ = density.shape
    forward = np.zeros((n_links + 1, n_states, MEMORY))
    for k in range(n_states):
        forward[0, k, 0] = initial[k]
    for link in range(n_links):
        total = 0.0
        for k in range(n_states):
            for age in range(MEMORY):
                forward[link, k, age] *= density[link, k, age]
                total += forward[link, k, age]
        span = frames[min(link + 2, n_links)] - frames[link + 1]
        matrix = transitions[min(span, len(transitions)) - 1]
        for k in range(n_states):
            share = 0.0
            for age in range(MEMORY):
                forward[link, k, age] /= total
                share += forward[link, k, age]
                forward[link + 1, k, min(age + 1, MEMORY - 1)] += (
                    forward[link, k, age] * matrix[k, k]
                )
            for to in range(n_states):
                forward[link + 1, to, 0] += share * matrix[k, to] * (to != k)
    backward, ahead = np.zeros((n_states, MEMORY)), np.zeros((n_states, MEMORY))
    for link in range(n_links - 1, -1, -1):
        total = 0.0
        for k in range(n_states):
            for age in range(MEMORY):
                if link == n_links - 1:
                    backward[k, age] = 1
                result[link, k] += forward[link, k, age] * backward[k, age]
            total += result[link, k]
        for k in range(n_states):
            result[link, k] /= total
            for age in range(MEMORY):
                ahead[k, age] = backward[k, age] * density[link, k, age] / total
        matrix = transitions[min(frames[link + 1] - frames[link], len(transitions)) - 1]
        for k in range(n_states):
            leaving = 0.0
            for to in range(n_states):
                leaving += matrix[k, to] * ahead[to, 0] * (to != k)
            for age in range(MEMORY):
                backward[k, age] = leaving + matrix[k, k] * ahead[k, min(age + 1, MEMORY - 1)]
