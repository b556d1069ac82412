"""The camera model's switching Kalman filter, its gradient and its labels, in lanes.

samplers/camera.md, section 2, derives each line, and ``camera_reference.py`` is the same filter in
plain float64. ``axes`` is a tuple with one item for each dimension, which fixes their number when
a kernel compiles. ``data`` is (rows, 1 + 3 dims, lanes). Its channels are the frames that a link
spans (0 in an idle lane), its displacement, and the relative noise variance of its two ends.
"""

from typing import Any, NamedTuple

import numpy as np

from nobias_ppl.inference.jit import inline, inner, kernel, leaf
from nobias_ppl.tracks.camera.kernels.moments import Camera, moments, moments_pullback
from nobias_ppl.tracks.hdp import lanes

TINY = 1e-300
_FLUSH_ROWS = 512


class _Tables(NamedTuple):
    """The parameters in float32. The last row of ``log_move`` stands for a wrong link."""

    moments: np.ndarray
    log_move: np.ndarray
    log_initial: np.ndarray
    stay: np.ndarray
    noise: float
    wrong_precision: float


class _Tape(NamedTuple):
    """What the forward pass over one block leaves for a backward pass. Time comes first."""

    log_filtered: Any  # (time + 1, state) log P(state | earlier steps)
    carried: Any  # (time + 1, state, axis, 2) G and Q
    residual: Any  # (time, state, axis)
    precision: Any  # (time, from, to, axis) h
    weight: Any  # (time, from + 1, to) w
    inverse_mass: Any  # (time, to) 1 / A
    inverse_total: Any  # (time,) 1 / Z


@inner
def _prepare(camera: Camera, floor: float, blocks: np.ndarray) -> tuple[_Tables, _Tape]:
    states, dims = camera.variance.shape
    log_move = np.empty((states + 1, states), np.float32)
    log_initial, stay = np.empty(states, np.float32), np.empty(states, np.float32)
    wrong = np.log(camera.wrong_share + TINY) - dims * np.log(camera.wrong_scale)
    for j in range(states):
        log_initial[j] = np.log(camera.initial[j] + TINY)
        log_move[states, j] = log_initial[j] + wrong
        stay[j] = camera.transition[j, j]
        for i in range(states):
            log_move[i, j] = np.log(camera.transition[i, j] * (1 - camera.wrong_share) + TINY)
    table = moments(camera, floor).astype(np.float32)
    tables = _Tables(table, log_move, log_initial, stay, camera.error**2, camera.wrong_scale**-2)
    length = blocks[1]
    return tables, _Tape(
        lanes.zeros((length + 1, states)),
        lanes.zeros((length + 1, states, dims, 2)),
        lanes.zeros((length, states, dims)),
        lanes.zeros((length, states, states, dims)),
        lanes.zeros((length, states + 1, states)),
        lanes.zeros((length, states)),
        lanes.zeros((length,)),
    )


@inline
def _gap_series(missing: Any, most: int, stay: float) -> tuple[Any, Any]:
    """Σ sᵏ and Σ k sᵏ for k up to the number of missing frames."""
    series, slope, power = lanes.full(1), lanes.full(0), 1.0
    for k in range(1, most + 1):
        power *= stay
        term = lanes.greater(missing, k - 0.5) * power
        series += term
        slope += term * k
    return series, slope


@leaf
def _forward(
    axes: Any, data: Any, gaps: np.ndarray, first: int, last: int, tables: _Tables, tape: _Tape
) -> Any:
    """Filter the rows ``first:last``. Returns each lane's log-likelihood, without the 2π."""
    dims, states = len(axes), len(tables.stay)
    table, log_move = tables.moments, tables.log_move
    log_filtered, carried, residual, precision, weight, inverse_mass, inverse_total = tape
    log_likelihood = lanes.full(0)
    for i in range(states):
        log_filtered[0, i] = lanes.full(tables.log_initial[i])
    for row in range(first, last):
        t = row - first
        missing = lanes.maximum(data[row, 0] - 1, 0)
        square = lanes.full(0)
        for a in range(dims):
            square += data[row, 1 + a] * data[row, 1 + a]
        top = lanes.full(-np.inf)
        for j in range(states):
            weight[t, states, j] = log_move[states, j] - 0.5 * tables.wrong_precision * square
            top = lanes.maximum(top, weight[t, states, j])
        for i in range(states):
            moving = staying = log_filtered[t, i]
            if gaps[row]:
                moving += lanes.log(_gap_series(missing, gaps[row], tables.stay[i])[0])
                staying += missing * np.log(tables.stay[i] + TINY)
            for a in range(dims):
                noise = tables.noise * data[row, 1 + dims + a]
                covariance = table[3, i, a] - noise
                residual[t, i, a] = data[row, 1 + a] - covariance * carried[t, i, a, 0]
                variance = table[0, i, a] + missing * table[2, i, a] + noise
                variance += tables.noise * data[row, 1 + 2 * dims + a]
                variance -= covariance * covariance * carried[t, i, a, 1]
                for j in range(states):
                    whole = variance + table[1, j, a] + missing * table[2, j, a]
                    precision[t, i, j, a] = 1 / lanes.maximum(whole, 1e-9)
            for j in range(states):
                exponent = (staying if i == j else moving) + log_move[i, j]
                for a in range(dims):
                    exponent -= 0.5 * residual[t, i, a] * residual[t, i, a] * precision[t, i, j, a]
                weight[t, i, j] = exponent
                top = lanes.maximum(top, exponent)
        total = lanes.full(0)
        for j in range(states):
            mass = lanes.exp(weight[t, states, j] - top)
            weight[t, states, j] = mass
            for i in range(states):
                determinant = precision[t, i, j, 0]
                for a in range(1, dims):
                    determinant *= precision[t, i, j, a]
                weight[t, i, j] = lanes.exp(weight[t, i, j] - top) * lanes.sqrt(determinant)
                mass += weight[t, i, j]
            total += mass
            inverse = 1 / mass
            inverse_mass[t, j] = inverse
            log_filtered[t + 1, j] = lanes.log(mass)
            # Collapse the mixture over the earlier state to its first two moments.
            for a in range(dims):
                mean = curvature = lanes.full(0)
                for i in range(states):
                    scaled = residual[t, i, a] * precision[t, i, j, a]
                    mean += weight[t, i, j] * scaled
                    curvature += weight[t, i, j] * (precision[t, i, j, a] - scaled * scaled)
                mean *= inverse
                carried[t + 1, j, a, 0] = mean
                carried[t + 1, j, a, 1] = curvature * inverse + mean * mean
        inverse_total[t] = 1 / total
        log_total = lanes.log(total)
        for j in range(states):
            log_filtered[t + 1, j] -= log_total
        log_likelihood += lanes.minimum(data[row, 0], 1) * (top + log_total)
    return log_likelihood


@kernel
def log_likelihood(
    axes: Any,
    packed: np.ndarray,
    gaps: np.ndarray,
    blocks: np.ndarray,
    camera: Camera,
    floor: float,
    piece_weights: np.ndarray,
    with_gradient: bool,
) -> tuple[np.ndarray, Camera]:
    """Each piece's log-likelihood without the 2π, as (blocks, lanes), and their sum's gradient.

    ``gaps`` is the most frames missing in each row. ``piece_weights`` weight the sum. The gradients
    for ``initial`` and ``transition`` are with respect to their logarithms.
    """
    dims, states = len(axes), len(camera.initial)
    tables, tape = _prepare(camera, floor, blocks)
    table, data = tables.moments, lanes.from_array(packed)
    _, carried, residual, precision, weight, inverse_mass, inverse_total = tape
    result = np.empty((len(blocks) - 1, lanes.WIDTH), np.float32)
    by_piece, weights = lanes.from_array(result), lanes.from_array(piece_weights)

    # The adjoints of the filter's state, after and before a step, then those of the parameters.
    on_filtered, on_mass = lanes.zeros((1, states)), lanes.zeros((1, states))
    on_carried, on_collapse = lanes.zeros((states, dims, 2)), lanes.zeros((states, dims, 2))
    on_weight = lanes.zeros((1, states))
    on_table, on_move = lanes.zeros((4, states, dims)), lanes.zeros((states + 3, states))
    by_table, by_move = np.zeros((4, states, dims)), np.zeros((states + 3, states))
    by_noise = by_square = 0.0
    flushed = 0
    for block in range(len(blocks) - 1):
        first, last = blocks[block], blocks[block + 1]
        by_piece[block] = _forward(axes, data, gaps, first, last, tables, tape)
        if not with_gradient:
            continue
        on_noise = on_square = zero = lanes.full(0)
        for j in range(states):
            on_filtered[0, j] = zero
            for a in range(dims):
                on_carried[j, a, 0] = on_carried[j, a, 1] = zero
        for row in range(last - 1, first - 1, -1):
            t = row - first
            missing = lanes.maximum(data[row, 0] - 1, 0)
            on_total = lanes.minimum(data[row, 0], 1) * weights[block]
            for j in range(states):
                on_total -= on_filtered[0, j]
            on_wrong = zero
            for j in range(states):
                # Each is divided by the mass A, so that a weight w times it is an adjoint.
                common = on_filtered[0, j]
                for a in range(dims):
                    mean, spread = carried[t + 1, j, a, 0], carried[t + 1, j, a, 1]
                    on_mean = on_carried[j, a, 0] + 2 * mean * on_carried[j, a, 1]
                    common -= on_mean * mean + on_carried[j, a, 1] * (spread - mean * mean)
                    on_collapse[j, a, 0] = on_mean * inverse_mass[t, j]
                    on_collapse[j, a, 1] = on_carried[j, a, 1] * inverse_mass[t, j]
                on_mass[0, j] = common * inverse_mass[t, j] + on_total * inverse_total[t]
                on_move[states, j] += weight[t, states, j] * on_mass[0, j]
                on_wrong += weight[t, states, j] * on_mass[0, j]
            for a in range(dims):
                on_square += on_wrong * data[row, 1 + a] * data[row, 1 + a]
            for i in range(states):
                on_row = zero
                for j in range(states):
                    adjoint = on_mass[0, j]
                    for a in range(dims):
                        scaled = residual[t, i, a] * precision[t, i, j, a]
                        adjoint += on_collapse[j, a, 0] * scaled
                        adjoint += on_collapse[j, a, 1] * (precision[t, i, j, a] - scaled * scaled)
                    adjoint *= weight[t, i, j]
                    on_weight[0, j] = adjoint
                    on_move[i, j] += adjoint
                    on_row += adjoint
                on_filtered[0, i] = on_row
                if gaps[row]:
                    series, slope = _gap_series(missing, gaps[row], tables.stay[i])
                    on_move[states + 2, i] += on_weight[0, i] * missing
                    on_move[states + 2, i] += (on_row - on_weight[0, i]) * slope / series
                for a in range(dims):
                    on_residual = on_variance = zero
                    for j in range(states):
                        h = precision[t, i, j, a]
                        scaled = residual[t, i, a] * h
                        on_h = weight[t, i, j] * on_collapse[j, a, 1]
                        on_scaled = weight[t, i, j] * on_collapse[j, a, 0] - 2 * scaled * on_h
                        on_residual += on_scaled * h - on_weight[0, j] * scaled
                        on_whole = 0.5 * on_weight[0, j] * (scaled * scaled - h)
                        on_whole -= h * (on_scaled * scaled + on_h * h)
                        on_variance += on_whole
                        on_table[1, j, a] += on_whole
                        if gaps[row]:
                            on_table[2, j, a] += missing * on_whole
                    covariance = table[3, i, a] - tables.noise * data[row, 1 + dims + a]
                    on_covariance = zero - carried[t, i, a, 0] * on_residual
                    on_covariance -= 2 * covariance * carried[t, i, a, 1] * on_variance
                    on_carried[i, a, 0] = zero - covariance * on_residual
                    on_carried[i, a, 1] = zero - covariance * covariance * on_variance
                    on_table[0, i, a] += on_variance
                    on_table[2, i, a] += missing * on_variance
                    on_table[3, i, a] += on_covariance
                    on_noise += (on_variance - on_covariance) * data[row, 1 + dims + a]
                    on_noise += on_variance * data[row, 1 + 2 * dims + a]
        for j in range(states):
            on_move[states + 1, j] += on_filtered[0, j]
        by_noise += lanes.total(on_noise)
        by_square += lanes.total(on_square)
        if last - flushed > _FLUSH_ROWS or last == blocks[-1]:
            flushed = last
            for j in range(states):
                for i in range(states + 3):
                    by_move[i, j] += lanes.total(on_move[i, j])
                    on_move[i, j] = zero
                for part in range(4):
                    for a in range(dims):
                        by_table[part, j, a] += lanes.total(on_table[part, j, a])
                        on_table[part, j, a] = zero
    return result, _gradient(camera, by_table, by_move, by_noise, by_square)


@inner
def _gradient(
    camera: Camera, by_table: np.ndarray, by_move: np.ndarray, by_noise: float, by_square: float
) -> Camera:
    """``by_move`` has a row for each state, then for wrong links, first points and gaps."""
    states, dims = camera.variance.shape
    by_initial, by_transition = np.empty(states), np.empty((states, states))
    right = wrong = 0.0
    for i in range(states):
        by_initial[i] = by_move[states, i] + by_move[states + 1, i]
        wrong += by_move[states, i]
        for j in range(states):
            right += by_move[i, j]
            by_transition[i, j] = by_move[i, j]
        by_transition[i, i] += by_move[states + 2, i]
    by_variance, by_correlation, by_exposure, by_switch_time = moments_pullback(camera, by_table)
    share, scale = camera.wrong_share, camera.wrong_scale
    return Camera(
        by_initial,
        by_transition,
        by_variance,
        by_correlation,
        2 * camera.error * by_noise,
        by_exposure,
        by_switch_time,
        wrong / (share + TINY) - right / (1 - share),
        by_square / scale**3 - dims * wrong / scale,
    )


@kernel
def labels(
    axes: Any,
    packed: np.ndarray,
    gaps: np.ndarray,
    blocks: np.ndarray,
    camera: Camera,
    floor: float,
    uniforms: np.ndarray,
    out: np.ndarray,
) -> np.ndarray:
    """The frames spent in each state, in expectation or along one draw of the labels.

    Labels are drawn if ``uniforms``, (rows, 2, lanes), has any rows. If ``out``, (rows, states + 1,
    lanes), has any, each link's state probabilities are added to it, and last that of a wrong link.
    A link's two ends count by their shares of its displacement.
    """
    states = len(camera.initial)
    tables, tape = _prepare(camera, floor, blocks)
    data, chance, sums = lanes.from_array(packed), lanes.from_array(uniforms), lanes.from_array(out)
    exposure = camera.exposure
    share = (exposure / 6 + camera.switch_time * (1 - 2 * exposure / 3)) / (1 - exposure / 3)
    work = lanes.zeros((3, states))
    later, earlier, frames = work[0], work[1], work[2]
    result = np.zeros(states)
    for block in range(len(blocks) - 1):
        first, last = blocks[block], blocks[block + 1]
        _forward(axes, data, gaps, first, last, tables, tape)
        going = lanes.full(0)
        for row in range(last - 1, first - 1, -1):
            t = row - first
            live = lanes.minimum(data[row, 0], 1)
            if lanes.total(live - going) > 0:  # Some tracks end here.
                for j in range(states):
                    earlier[j] = lanes.exp(tape.log_filtered[t + 1, j])
                if len(uniforms):
                    lanes.choose(earlier, chance[row, 1])
                for j in range(states):
                    later[j] = going * later[j] + (1 - going) * earlier[j]
            going = live
            wrong = lanes.full(0)
            for j in range(states):
                wrong += later[j] * tape.inverse_mass[t, j] * tape.weight[t, states, j]
            for i in range(states):
                probability = wrong * lanes.exp(tape.log_filtered[t, i])
                for j in range(states):
                    probability += later[j] * tape.inverse_mass[t, j] * tape.weight[t, i, j]
                earlier[i] = probability
            if len(uniforms):
                lanes.choose(earlier, chance[row, 0])
            for j in range(states):
                probability = share * earlier[j] + (1 - share) * later[j]
                frames[j] += probability * data[row, 0]
                later[j] = earlier[j]
                if len(out):
                    sums[row, j] += probability
            if len(out):
                sums[row, states] += wrong
        for j in range(states):
            result[j] += lanes.total(frames[j])
            frames[j] = lanes.full(0)
    return result
