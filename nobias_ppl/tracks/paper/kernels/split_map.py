"""The map between one state and two, and its inverse (section 3 of samplers/hdp_hmm.md).

Both work in place. State ``a`` splits into ``a`` and ``b``, and ``used`` lists the states after
the split. Weights and rows sum to 1 over the states in use. ``share`` is the part of the state's
time that the split intends for ``a``. Each new quantity is a Student-t variate about a centre.
"""

import numpy as np

from nobias_ppl.inference.jit import inner
from nobias_ppl.tracks.paper.kernels.blocked_sweep import Parameters
from nobias_ppl.tracks.paper.kernels.gaussian import cholesky, invert_lower

# Scales of the variates, which are logarithms of ratios. They affect only how often a move works.
_WEIGHT = 1.0
_START = 0.5
_ARRIVAL = 1.0
_DEPARTURE = 1.0
_EXCHANGE = 1.0
_IMBALANCE = 0.8
_VARIANCE = 0.7
_LOG_TYPICAL_EXCHANGE = np.log(0.1)
# Means and shapes differ by this many standard errors, or in a few splits by a fixed amount.
_ERRORS = 1.5
_WIDE, _WIDE_CHANCE = 0.3, 0.15
# States beyond these limits are neither made nor merged, since the inverse would lose its digits.
_LEAST_ENTRY, _LEAST_PIVOT = 1e-100, 1e-9


@inner
def draw_t(rng: np.random.Generator, centre: float, scale: float) -> float:
    return centre + scale * rng.standard_normal() / np.sqrt(rng.standard_gamma(2.0) / 2)


@inner
def log_t(x: float, centre: float, scale: float) -> float:
    """The log density of Student's t with 4 degrees of freedom."""
    return np.log(3 / 8 / scale) - 2.5 * np.log1p(((x - centre) / scale) ** 2 / 4)


@inner
def logit(share: float) -> float:
    return np.log(share / (1 - share))


@inner
def expected_steps(rows: np.ndarray, used: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Roughly how many steps each state takes in tracks of the mean length."""
    horizon, length = min(starts[-1] // (len(starts) - 1), 100), rows.shape[1]
    chances, steps = np.zeros((horizon + 1, length)), np.zeros(length)
    for t in range(horizon):
        for k in used:
            chances[t, k] += 0.0 if t else rows[length, k]
            steps[k] += chances[t, k] * starts[-1] / horizon
            for onward in used:
                chances[t + 1, onward] += chances[t, k] * rows[k, onward]
    return steps


@inner
def _divide(values: np.ndarray, a: int, b: int, log_ratio: float) -> None:
    whole = values[a]
    values[a], values[b] = whole / (1 + np.exp(-log_ratio)), whole / (1 + np.exp(log_ratio))


@inner
def _unite(values: np.ndarray, a: int, b: int) -> tuple[float, float]:
    """Undo ``_divide``. Returns the log-ratio, and the log Jacobian of the division."""
    first, second = values[a], values[b]
    values[a], values[b] = first + second, 0.0
    return np.log(first / second), np.log(first * second / (first + second))


@inner
def _transform(outer: np.ndarray, middle: np.ndarray, factor: float, result: np.ndarray) -> None:
    """result = factor × outer middle outerᵀ."""
    for i in range(len(outer)):
        for j in range(i + 1):
            total = 0.0
            for k in range(len(outer)):
                for m in range(len(outer)):
                    total += outer[i, k] * middle[k, m] * outer[j, m]
            result[i, j] = result[j, i] = factor * total


@inner
def split_chain(
    rng: np.random.Generator, state: Parameters, used: np.ndarray, a: int, b: int, share: float
) -> None:
    weights, rows, _, _ = state
    length, centre = len(weights), logit(share)
    _divide(weights, a, b, draw_t(rng, centre / 2, _WEIGHT))
    _divide(rows[length], a, b, draw_t(rng, centre, _START))
    rows[a, a] = rows[b, b] = 1.0
    for k in used:
        if k != a and k != b:
            _divide(rows[k], a, b, draw_t(rng, centre, _ARRIVAL))
            ratio = np.exp(draw_t(rng, 0.0, _DEPARTURE))
            rows[b, k] = rows[a, k] / (share * ratio + 1 - share)
            rows[a, k] = rows[b, k] * ratio
            rows[a, a] -= rows[a, k]
            rows[b, b] -= rows[b, k]
    exchange = draw_t(rng, _LOG_TYPICAL_EXCHANGE, _EXCHANGE)
    imbalance = draw_t(rng, 0.0, _IMBALANCE)
    _divide(rows[a], a, b, -(exchange + imbalance / 2 + np.log(1 - share)))
    _divide(rows[b], b, a, -(exchange - imbalance / 2 + np.log(share)))


@inner
def merge_chain(state: Parameters, used: np.ndarray, a: int, b: int, share: float) -> float:
    """Undo ``split_chain``. Returns the log of its variates' density over its Jacobian."""
    weights, rows, _, _ = state
    length, centre = len(weights), logit(share)
    ratio, jacobian = _unite(weights, a, b)
    density = log_t(ratio, centre / 2, _WEIGHT) - jacobian
    ratio, jacobian = _unite(rows[length], a, b)
    density += log_t(ratio, centre, _START) - jacobian
    for k in used:
        if k != a and k != b:
            ratio, jacobian = _unite(rows[k], a, b)
            density += log_t(ratio, centre, _ARRIVAL) - jacobian
            first, second = rows[a, k], rows[b, k]
            rows[a, k] = share * first + (1 - share) * second
            density += log_t(np.log(first / second), 0.0, _DEPARTURE)
            density -= np.log(first * second / rows[a, k])
    (stays_a, jacobian_a), (stays_b, jacobian_b) = _unite(rows[a], a, b), _unite(rows[b], b, a)
    leaves_a, leaves_b = -stays_a - np.log(1 - share), -stays_b - np.log(share)
    density += log_t((leaves_a + leaves_b) / 2, _LOG_TYPICAL_EXCHANGE, _EXCHANGE) - jacobian_a
    density += log_t(leaves_a - leaves_b, 0.0, _IMBALANCE) - jacobian_b
    rows[a, a] = share * rows[a, a] + (1 - share) * rows[b, b]
    return density


@inner
def _scales(steps: np.ndarray, strength: np.ndarray, a: int, b: int) -> tuple[float, float]:
    """The usual scales of the difference in whitened mean, and in shape."""
    mean = np.sqrt(1 / (steps[a] + strength[a]) + 1 / (steps[b] + strength[b]))
    return _ERRORS * mean, _ERRORS * np.sqrt(1 / (steps[a] + 10) + 1 / (steps[b] + 10))


@inner
def split_emissions(
    rng: np.random.Generator,
    state: Parameters,
    steps: np.ndarray,
    strength: np.ndarray,
    a: int,
    b: int,
) -> None:
    """Keep the mean and the covariance, as averages weighted by ``steps``."""
    _, _, mean, covariance = state
    dims, time = mean.shape[1], steps[a] / (steps[a] + steps[b])
    root, (mean_scale, shape_scale) = cholesky(covariance[a]), _scales(steps, strength, a, b)
    shape_scale = _WIDE if rng.random() < _WIDE_CHANCE else shape_scale
    level = 1 / (1 + np.exp(-draw_t(rng, logit(time), _VARIANCE)))
    part, rest = np.zeros((dims, dims)), np.zeros((dims, dims))
    for i in range(dims):
        mean[b, i] = mean[a, i]
        part[i, i] += level
        for j in range(i + 1 if i < dims - 1 else i):
            change = level * (1 - level) * draw_t(rng, 0.0, shape_scale)
            part[i, j] = part[j, i] = part[i, j] + change
            part[-1, -1] -= change * (i == j)
    for j in range(dims):
        gap = draw_t(rng, 0.0, mean_scale)
        for i in range(dims):
            mean[a, i] += (1 - time) * root[i, j] * gap
            mean[b, i] -= time * root[i, j] * gap
            rest[i, j] = (i == j) - part[i, j]
    _transform(root, part, 1 / time, covariance[a])
    _transform(root, rest, 1 / (1 - time), covariance[b])


@inner
def merge_emissions(
    state: Parameters, steps: np.ndarray, strength: np.ndarray, a: int, b: int
) -> float:
    """Undo ``split_emissions``. Returns the log of its variates' density over its Jacobian."""
    _, _, mean, covariance = state
    dims, time = mean.shape[1], steps[a] / (steps[a] + steps[b])
    first, part = covariance[a].copy(), np.empty((dims, dims))
    for i in range(dims):
        for j in range(dims):
            covariance[a, i, j] = time * first[i, j] + (1 - time) * covariance[b, i, j]
    inverse = invert_lower(cholesky(covariance[a]))
    _transform(inverse, first, time, part)
    mean_scale, shape_scale = _scales(steps, strength, a, b)
    level = density = 0.0
    for i in range(dims):
        level += part[i, i] / dims
        gap = 0.0
        for j in range(i + 1):
            gap += inverse[i, j] * (mean[a, j] - mean[b, j])
        density += log_t(gap, 0.0, mean_scale) + (dims + 2) * np.log(inverse[i, i])
    usual, wide = np.log(1 - _WIDE_CHANCE), np.log(_WIDE_CHANCE)
    for i in range(dims):
        mean[a, i] = time * mean[a, i] + (1 - time) * mean[b, i]
        for j in range(i + 1 if i < dims - 1 else i):
            change = (part[i, j] - level * (i == j)) / (level * (1 - level))
            usual, wide = usual + log_t(change, 0.0, shape_scale), wide + log_t(change, 0.0, _WIDE)
    density += np.logaddexp(usual, wide) + log_t(logit(level), logit(time), _VARIANCE)
    entries = dims * (dims + 1) / 2
    return density - np.log(dims) - entries * np.log(level * (1 - level) / (time * (1 - time)))


@inner
def can_merge(state: Parameters, used: np.ndarray, a: int, b: int) -> bool:
    """Whether the split form is a valid model, within the limits that both directions respect."""
    rows = state.rows
    stay = min(rows[a, a] + rows[a, b], rows[b, a] + rows[b, b])
    return stay > _LEAST_PIVOT and is_regular(state, used)


@inner
def is_regular(state: Parameters, used: np.ndarray) -> bool:
    """Whether no probability or covariance is so near zero that a map would lose its digits."""
    weights, rows, _, covariance = state
    valid = True
    for k in used:
        valid &= weights[k] > _LEAST_ENTRY and rows[-1, k] > _LEAST_ENTRY
        for j in used:
            valid &= rows[j, k] > _LEAST_ENTRY
        root = cholesky(covariance[k])
        for i in range(len(root)):
            valid &= root[i, i] ** 2 > _LEAST_PIVOT * covariance[k, i, i] > 0
    return valid
