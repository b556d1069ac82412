"""Forward-filter, backward-sample with Gaussian emissions, in lanes (steps 1 and 2)."""

from typing import Any, NamedTuple

import numpy as np

from nobias_ppl.inference.jit import inner, kernel, leaf
from nobias_ppl.tracks.paper.kernels import hmm_reference
from nobias_ppl.tracks.paper.kernels.gaussian import log_emissions, whiten
from nobias_ppl.tracks.vectors import lanes
from nobias_ppl.tracks.vectors.packing import plan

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


class _Tables(NamedTuple):
    """The parameters in float32, with the transition matrix and its transpose in tiles."""

    whitener: np.ndarray
    constant: np.ndarray
    initial: np.ndarray
    forward: np.ndarray
    backward: np.ndarray


class _Scratch(NamedTuple):
    """The working memory of one draw. All but ``members`` hold lanes."""

    filtered: Any  # (time, states) of one block
    weights: Any  # (states,)
    product: Any  # (states + 3,)
    chosen: Any  # (time,) one block's labels
    moments: Any  # as in Labelling
    fits: Any  # (1,) the log-likelihood of each of one block's pieces
    members: np.ndarray  # (states, rows + blocks) a bit a lane, with a blank after each block


@inner
def _tables(rows: np.ndarray, mean: np.ndarray, covariance: np.ndarray) -> _Tables:
    whitener, constant = whiten(mean, covariance)
    moves = np.zeros(rows.shape, np.float32)
    for j in range(len(rows)):
        for k in range(len(mean)):
            moves[j, k] = rows[j, k] if rows[j, k] > _NEGLIGIBLE else 0
    tiles = lanes.in_tiles(moves[:-1]), lanes.in_tiles(moves[:-1].T)
    return _Tables(whitener.astype(np.float32), constant.astype(np.float32), moves[-1], *tiles)


@leaf
def _forward(axes: Any, data: Any, tables: _Tables, scratch: _Scratch) -> tuple[float, bool]:
    """Filter one block. Returns its log-likelihood, and whether float32 was enough."""
    whitener, constant, initial, moves, _ = tables
    filtered, weights, predicted = scratch[:3]
    dims, states = len(axes), len(constant)
    log_likelihood, sums, least = 0.0, lanes.full(0), lanes.full(1)
    scratch.fits[0] = sums
    for k in range(states):
        predicted[k] = lanes.full(initial[k])
    for t in range(len(data)):
        top = lanes.full(-np.inf)
        for k in range(states):
            exponent = lanes.full(constant[k])
            for a in range(dims):
                white = lanes.full(whitener[k, a, dims])
                for b in range(a + 1):
                    white += whitener[k, a, b] * data[t, b]
                exponent -= white * white
            weights[k] = exponent
            top = lanes.maximum(top, exponent)
        total, live = lanes.full(0), data[t, dims]
        for k in range(states):
            weights[k] = predicted[k] * lanes.exp(live * (weights[k] - top))
            total += weights[k]
        inverse = 1 / total
        for k in range(states):
            probability = weights[k] * inverse
            filtered[t, k] = probability * lanes.greater(probability, _NEGLIGIBLE)
        if t + 1 < len(data):
            lanes.multiply(filtered[t], moves, lanes.full(0), predicted)
        least = lanes.minimum(total, least)
        sums += live * (top + lanes.log(total))
        if t % _FLUSH_ROWS == _FLUSH_ROWS - 1:
            scratch.fits[0] += sums
            log_likelihood, sums = log_likelihood + lanes.total(sums), lanes.full(0)
    scratch.fits[0] += sums
    log_likelihood += lanes.total(sums)
    return log_likelihood, np.isfinite(log_likelihood) and not lanes.total(
        lanes.greater(_SURPRISE, least)
    )


@leaf
def _backward(
    axes: Any,
    data: Any,
    uniforms: Any,
    offset: int,
    tables: _Tables,
    scratch: _Scratch,
    found: Labelling,
) -> None:
    """Draw one block's labels. Its rows start at ``offset`` in ``scratch.members``."""
    filtered, drawn, onward, chosen, moments, _, members = scratch
    dims, states = len(axes), len(drawn)
    zero = lanes.full(0)
    for j in range(states):
        onward[j] = lanes.full(1)
    for back in range(len(data)):
        t = np.uint64(len(data) - 1 - back)  # Unsigned, so that no index is checked for a wrap.
        live, row, running = data[t, dims], np.uint64(offset) + t, zero
        for j in range(states):
            drawn[j] = running = running + filtered[t, j] * onward[j]
        # An idle lane's threshold is never reached, so it draws no state.
        threshold, passed, label = running * uniforms[t] + 2 * (1 - live), zero, zero
        for j in range(states):
            reached = lanes.greater(drawn[j], threshold)
            drawn[j] = here = reached - passed
            passed = reached
            members[j, row] = lanes.bits(here)
            label += here * j
            for a in range(dims):
                weighted = here * data[t, a]
                moments[j, dims, a] += weighted
                for b in range(a + 1):
                    moments[j, a, b] += weighted * data[t, b]
        chosen[t] = label
        if t:
            lanes.multiply(drawn, tables.backward, 1 - live, onward)
        if (offset + back) % _FLUSH_ROWS == 0:
            _flush(moments, found)
    for j in range(states):
        found.counts[states, j] += lanes.count_bits(members[j, offset])


@leaf
def _flush(moments: Any, found: Labelling) -> None:
    """Move the float32 sums into float64 before they lose digits."""
    for k in range(len(moments)):
        for a in range(moments.shape[1]):
            for b in range(a + 1):
                found.moments[k, a, b] += lanes.total(moments[k, a, b])
                moments[k, a, b] = lanes.full(0)


@inner
def _count_transitions(members: np.ndarray, counts: np.ndarray) -> None:
    for j in range(len(members)):
        for k in range(len(members)):
            pairs = 0
            for row in range(members.shape[1] - 1):
                pairs += lanes.count_bits(np.uint32(members[j, row] & members[k, row + 1]))
            counts[j, k] += pairs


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
    tables = _tables(rows, mean, covariance)
    longest = data.blocks[1] if len(data.blocks) > 1 else 0
    chosen = lanes.aligned_zeros(longest).reshape((longest, lanes.WIDTH))
    scratch = _Scratch(
        lanes.zeros((longest, states)),
        lanes.zeros((states,)),
        lanes.zeros((states + 3,)),
        lanes.from_array(chosen),
        lanes.zeros((states, dims + 1, dims + 1)),
        lanes.zeros((1,)),
        np.zeros((states, len(data.packed) + len(data.blocks)), np.uint32),
    )
    packed, uniforms = lanes.from_array(data.packed), lanes.uniforms(rng, len(data.packed))
    log_likelihood, parameters = 0.0, (rows, mean, covariance)
    for block in range(len(data.blocks) - 1):
        first, last = data.blocks[block], data.blocks[block + 1]
        steps, chances = packed[first:last], uniforms[first:last]
        gained, reliable = _forward(data.axes, steps, tables, scratch)
        if reliable:
            log_likelihood += gained
            _backward(data.axes, steps, chances, first + block, tables, scratch, found)
        for lane in range(lanes.WIDTH if len(labels) or not reliable else 0):
            piece = data.pieces[block, lane]
            if piece >= 0 and reliable:
                start = np.uint64(data.starts[piece])
                for t in range(data.starts[piece + 1] - data.starts[piece]):
                    labels[start + np.uint64(t)] = np.int8(chosen[t, lane])
            elif piece >= 0:
                log_likelihood += _draw_exactly(rng, data, piece, parameters, found, labels)
    for piece in data.long_pieces:
        log_likelihood += _draw_exactly(rng, data, piece, parameters, found, labels)
    _flush(scratch.moments, found)
    _count_transitions(scratch.members, found.counts)
    for j in range(states + 1):
        for k in range(states):
            found.moments[k, dims, dims] += found.counts[j, k]
    return Labelling(log_likelihood, found.counts, found.moments)


@kernel
def piece_log_likelihoods(
    data: PackedSteps, rows: np.ndarray, mean: np.ndarray, covariance: np.ndarray
) -> np.ndarray:
    """(pieces,) log-likelihoods, with the labels summed out."""
    states, tables = len(mean), _tables(rows, mean, covariance)
    longest = data.blocks[1] if len(data.blocks) > 1 else 0
    fits = lanes.aligned_zeros(1).reshape((1, lanes.WIDTH))
    scratch = _Scratch(
        lanes.zeros((longest, states)),
        lanes.zeros((states,)),
        lanes.zeros((states + 3,)),
        lanes.zeros((0,)),
        lanes.zeros((0, 0, 0)),
        lanes.from_array(fits),
        np.zeros((0, 0), np.uint32),
    )
    packed, result = lanes.from_array(data.packed), np.full(len(data.starts) - 1, np.nan)
    for block in range(len(data.blocks) - 1):
        steps = packed[data.blocks[block] : data.blocks[block + 1]]
        for lane in range(lanes.WIDTH if _forward(data.axes, steps, tables, scratch)[1] else 0):
            if data.pieces[block, lane] >= 0:
                result[data.pieces[block, lane]] = fits[0, lane]
    for piece in range(len(result)):
        if np.isnan(result[piece]):  # too long or too surprising for float32
            exact = data.steps[data.starts[piece] : data.starts[piece + 1]]
            table = log_emissions(exact, mean, covariance)
            result[piece] = hmm_reference.forward(table, rows[-1], rows[:-1])
    return result
