"""Forward-filter, backward-sample with Gaussian emissions, in lanes (steps 1 and 2)."""

from typing import Any, NamedTuple

import numpy as np

from nobias_ppl.kernels import hmm_reference, lanes
from nobias_ppl.kernels.gaussian import log_emissions, whiten
from nobias_ppl.kernels.jit import inner, kernel
from nobias_ppl.kernels.packing import plan

_NEGLIGIBLE = 1e-15
"""Probabilities below this are zero in float32, which keeps clear of denormal numbers."""
_SURPRISE = 1e-8
"""A step this much less likely than under its best state might have needed one of those."""
_LONGEST = 20_000
"""Longer pieces take the float64 path. They are few, so their lanes would mostly idle."""
_FLUSH_ROWS = 256


class PackedSteps(NamedTuple):
    """Steps both in order and in lanes. ``packed`` is (rows, dims + 1, lanes) of [x, 1]."""

    axes: tuple[int, ...]
    steps: np.ndarray
    starts: np.ndarray
    packed: np.ndarray
    blocks: np.ndarray
    pieces: np.ndarray
    long_pieces: np.ndarray


class Labelling(NamedTuple):
    """What the rest of a sweep needs from one draw of the labels."""

    log_likelihood: float
    counts: np.ndarray  # (states + 1, states) transitions, and last the first steps
    moments: np.ndarray  # (states, dims + 1, dims + 1) the lower triangle of Σ [x, 1] [x, 1]ᵀ


def pack_steps(steps: np.ndarray, starts: np.ndarray) -> PackedSteps:
    packing = plan(starts, _LONGEST)
    packed = packing.pack(np.column_stack([steps, np.ones(len(steps))]))
    long_pieces = np.flatnonzero(np.diff(starts) > _LONGEST)
    axes, steps = (0,) * steps.shape[1], np.array(steps, float, order="C")
    return PackedSteps(axes, steps, starts, packed, packing.blocks, packing.pieces, long_pieces)


@inner
def _forward(
    axes: Any,
    data: Any,
    whitener: np.ndarray,
    constant: np.ndarray,
    moves: np.ndarray,
    filtered: Any,
) -> tuple[float, bool]:
    """Filter one block. Returns its log-likelihood, and whether float32 was enough."""
    dims, states = len(axes), len(constant)
    log_likelihood, sums, least = 0.0, lanes.full(0), lanes.full(1)
    for t in range(len(data)):
        top = lanes.full(-np.inf)
        for k in range(states):
            exponent = lanes.full(constant[k])
            for a in range(dims):
                white = lanes.full(whitener[k, a, dims])
                for b in range(a + 1):
                    white += whitener[k, a, b] * data[t, b]
                exponent -= white * white
            filtered[t, k] = exponent
            top = lanes.maximum(top, exponent)
        total, live = lanes.full(0), data[t, dims]
        for k in range(states):
            predicted = lanes.full(0 if t else moves[states, k])
            for j in range(states if t else 0):
                predicted += moves[j, k] * filtered[t - 1, j]
            filtered[t, k] = predicted * lanes.exp(live * (filtered[t, k] - top))
            total += filtered[t, k]
        inverse = 1 / total
        for k in range(states):
            probability = filtered[t, k] * inverse
            filtered[t, k] = probability * lanes.greater(probability, _NEGLIGIBLE)
        least = lanes.minimum(total, least)
        sums += live * (top + lanes.log(total))
        if t % _FLUSH_ROWS == _FLUSH_ROWS - 1:
            log_likelihood, sums = log_likelihood + lanes.total(sums), lanes.full(0)
    log_likelihood += lanes.total(sums)
    return log_likelihood, np.isfinite(log_likelihood) and not lanes.total(
        lanes.greater(_SURPRISE, least)
    )


@inner
def _uniforms(rng: Any, rows: int) -> np.ndarray:
    """(rows, lanes) on [0, 1). Each call of the generator gives 53 bits: enough for two."""
    doubles = rng.random(rows * lanes.WIDTH // 2)
    halves = np.empty((2, len(doubles)), np.float32)
    for index in range(len(doubles)):
        scaled = doubles[index] * 2.0**24
        halves[0, index] = np.floor(scaled) * 2.0**-24
        halves[1, index] = np.floor((scaled - np.floor(scaled)) * 2.0**24) * 2.0**-24
    return halves.reshape((rows, lanes.WIDTH))


@inner
def _draw_exactly(
    rng: Any, data: PackedSteps, piece: int, parameters: Any, found: Labelling, labels: np.ndarray
) -> float:
    rows, mean, covariance = parameters
    first, last, dims = data.starts[piece], data.starts[piece + 1], len(data.axes)
    steps, drawn = data.steps[first:last], np.empty(last - first, np.int8)
    table = log_emissions(steps, mean, covariance)
    log_likelihood = hmm_reference.forward(table, rows[-1], rows[:-1])
    hmm_reference.backward_sample(table, rows[:-1], rng.random(last - first), drawn, found.counts)
    for t in range(last - first):
        found.moments[drawn[t], dims, dims] += 1
        for a in range(dims):
            found.moments[drawn[t], dims, a] += steps[t, a]
            for b in range(a + 1):
                found.moments[drawn[t], a, b] += steps[t, a] * steps[t, b]
        if len(labels):
            labels[first + t] = drawn[t]
    return log_likelihood


@kernel
def draw_labels(
    rng: np.random.Generator,
    data: PackedSteps,
    rows: np.ndarray,
    mean: np.ndarray,
    covariance: np.ndarray,
    labels: np.ndarray,
) -> Labelling:
    """Draw every step's label. They are written to ``labels``, int8, unless that is empty.

    ``rows`` is (states + 1, states): the transition matrix, and last the initial probabilities.
    """
    dims, states = len(data.axes), len(mean)
    found = Labelling(0.0, np.zeros((states + 1, states)), np.zeros((states, dims + 1, dims + 1)))
    whitener, constant = whiten(mean, covariance)
    whitener, constant = whitener.astype(np.float32), constant.astype(np.float32)
    moves = np.zeros(rows.shape, np.float32)
    for j in range(states + 1):
        for k in range(states):
            moves[j, k] = rows[j, k] if rows[j, k] > _NEGLIGIBLE else 0
    longest = data.blocks[1] if len(data.blocks) > 1 else 0
    filtered, chosen = (
        lanes.zeros((longest + 1, states)),
        np.empty((longest, lanes.WIDTH), np.float32),
    )
    counts, moments = lanes.zeros((states + 1, states)), lanes.zeros((states, dims + 1, dims + 1))
    packed, by_lane = lanes.from_array(data.packed), lanes.from_array(chosen)
    uniforms = lanes.from_array(_uniforms(rng, len(data.packed)))
    log_likelihood, pending, zero = 0.0, 0, lanes.full(0)
    for block in range(len(data.blocks) - 1):
        first, last = data.blocks[block], data.blocks[block + 1]
        gained, reliable = _forward(
            data.axes, packed[first:last], whitener, constant, moves, filtered
        )
        log_likelihood += gained if reliable else 0.0
        # From here on, filtered[t] is replaced by the drawn label: 1 for its state, else 0.
        for k in range(states):
            filtered[last - first, k] = zero
        ended = lanes.full(1)
        for t in range(last - first - 1 if reliable else -1, -1, -1):
            for j in range(states):
                onward = ended
                for k in range(states):
                    onward += moves[j, k] * filtered[t + 1, k]
                filtered[t, j] *= onward
            lanes.choose(filtered[t], uniforms[first + t])
            live, label = packed[first + t, dims], zero
            ended = 1 - live
            for j in range(states):
                here = filtered[t, j] * live
                filtered[t, j] = here
                label += here * j
                for k in range(states):
                    counts[j, k] += here * filtered[t + 1, k]
                for a in range(dims + 1):
                    weighted = here * packed[first + t, a]
                    for b in range(a + 1):
                        moments[j, a, b] += weighted * packed[first + t, b]
                if t == 0:
                    counts[states, j] += here
            by_lane[t] = label
            pending += 1
            if pending == _FLUSH_ROWS:
                pending = _flush(counts, moments, found)
        for lane in range(lanes.WIDTH if len(labels) or not reliable else 0):
            piece = data.pieces[block, lane]
            if piece >= 0 and reliable:
                for t in range(data.starts[piece + 1] - data.starts[piece]):
                    labels[data.starts[piece] + t] = np.int8(chosen[t, lane])
            elif piece >= 0:
                log_likelihood += _draw_exactly(
                    rng, data, piece, (rows, mean, covariance), found, labels
                )
    _flush(counts, moments, found)
    for piece in data.long_pieces:
        log_likelihood += _draw_exactly(rng, data, piece, (rows, mean, covariance), found, labels)
    return Labelling(log_likelihood, found.counts, found.moments)


@inner
def _flush(counts: Any, moments: Any, found: Labelling) -> int:
    """Move the float32 sums into float64 before they lose digits."""
    for k in range(len(moments)):
        for j in range(len(counts)):
            found.counts[j, k] += lanes.total(counts[j, k])
            counts[j, k] = lanes.full(0)
        for a in range(moments.shape[1]):
            for b in range(a + 1):
                found.moments[k, a, b] += lanes.total(moments[k, a, b])
                moments[k, a, b] = lanes.full(0)
    return 0
