"""The samples' side of the mixing model: its densities, and whole draws of the scores.

Sample i lies at scores[i] @ vertices and is seen with noise. Its scores are Dirichlet.
"""

import math
from typing import NamedTuple

import numpy as np

from nobias_ppl.inference.jit import kernel
from nobias_ppl.unmixing.kernels.truncated_normal import LOG_ROOT_TWO_PI, draw_truncated, log_mass

SMALLEST_SCORE = 1e-280
UNGUIDED = np.empty((0, 1, 1))


class Samples(NamedTuple):
    """The samples under a model of R factors, and so on K = R - 1 axes."""

    coordinates: np.ndarray  # (samples, K), whitened
    axis_precision: np.ndarray  # (K,): over a sample's variance, the precision of a coordinate
    outside: np.ndarray  # (samples,): squared distance from the K axes
    n_genes: int
    log_inflation: float  # of the noise variance along the axes
    variance: np.ndarray  # (samples,)
    concentration: np.ndarray  # (samples, R)


@kernel
def score_log_density(log_scores: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """The Dirichlet log density of each sample. Both arguments are (samples, R)."""
    density = np.empty(len(alpha))
    constant = 0.0
    for i in range(len(alpha)):
        repeated = i > 0
        total = power = 0.0
        for r in range(alpha.shape[1]):
            repeated = repeated and alpha[i, r] == alpha[i - 1, r]
            total += alpha[i, r]
            power += (alpha[i, r] - 1) * log_scores[i, r]
        if not repeated:
            constant = math.lgamma(total)
            for r in range(alpha.shape[1]):
                constant -= math.lgamma(alpha[i, r])
        density[i] = constant + power
    return density


@kernel
def residuals_of(vertices: np.ndarray, scores: np.ndarray, samples: Samples) -> np.ndarray:
    """Coordinates less their fitted values, (samples, K)."""
    residuals = samples.coordinates.copy()
    for i in range(len(scores)):
        for r in range(len(vertices)):
            for k in range(vertices.shape[1]):
                residuals[i, k] -= scores[i, r] * vertices[r, k]
    return residuals


@kernel
def sample_log_density(vertices: np.ndarray, scores: np.ndarray, samples: Samples) -> np.ndarray:
    """log p(expression, scores | the rest) of each sample: equations 2 and 7 of the supplement."""
    density = score_log_density(np.log(scores), samples.concentration)
    residuals = residuals_of(vertices, scores, samples)
    n_axes = vertices.shape[1]
    for i in range(len(scores)):
        squares = samples.outside[i]
        for k in range(n_axes):
            squares += samples.axis_precision[k] * residuals[i, k] ** 2
        density[i] -= 0.5 * (
            squares / samples.variance[i]
            + samples.n_genes * math.log(2 * math.pi * samples.variance[i])
            + n_axes * samples.log_inflation
        )
    return density


@kernel
def _factorise(matrix: np.ndarray) -> None:
    """Write into the lower triangle the L for which matrix = L' L, so that row k reads 0..k."""
    for k in range(len(matrix) - 1, -1, -1):
        matrix[k, k] = math.sqrt(max(matrix[k, k], 1e-300))
        for j in range(k):
            matrix[k, j] /= matrix[k, k]
        for j in range(k):
            for m in range(j + 1):
                matrix[j, m] -= matrix[k, j] * matrix[k, m]


@kernel
def _split(
    rng: np.random.Generator,
    draw: bool,
    taken: float,
    left: float,
    mean: float,
    sd: float,
    low_power: float,
    high_power: float,
) -> tuple[float, float, float]:
    """Split taken + left in two, or only weigh the given split. Returns both and the log density.

    The proposal is a truncated normal, mixed with a power law at each end where the prior has a
    spike (a power below 1). Each part is weighted by a rough guess at its posterior mass.
    """
    whole = taken + left
    body = log_mass(-mean / sd, whole / sd)
    low = high = 0.0
    low_reach = min(whole / 2, sd * sd / (sd + max(-mean, 0.0)))
    high_reach = min(whole / 2, sd * sd / (sd + max(mean - whole, 0.0)))
    if low_power < 1:
        edge = -0.5 * (mean / sd) ** 2 - LOG_ROOT_TWO_PI - body
        low = math.exp(min(edge, 600.0)) * low_reach / sd * (1 / low_power - 1)
    if high_power < 1:
        edge = -0.5 * ((whole - mean) / sd) ** 2 - LOG_ROOT_TWO_PI - body
        high = math.exp(min(edge, 600.0)) * high_reach / sd * (1 / high_power - 1)
    if draw:
        choice = rng.random() * (1 + low + high)
        if choice < low:
            taken = low_reach * rng.random() ** (1 / low_power)
            left = whole - taken
        elif choice < low + high:
            left = high_reach * rng.random() ** (1 / high_power)
            taken = whole - left
        else:
            if whole * (sd + abs(mean)) < 1e-8 * sd * sd:
                taken = whole * rng.random()  # Flat, and narrower than the mean's rounding error.
            else:
                taken = mean + sd * draw_truncated(rng, -mean / sd, (whole - mean) / sd)
            left = whole - taken
    density = -0.5 * ((taken - mean) / sd) ** 2 - LOG_ROOT_TWO_PI - math.log(sd) - body
    if low + high > 0:
        mixed = math.exp(density)
        if low > 0 and taken < low_reach:
            mixed += low * low_power / taken * (taken / low_reach) ** low_power
        if high > 0 and left < high_reach:
            mixed += high * high_power / left * (left / high_reach) ** high_power
        if mixed > 0:
            density = math.log(mixed / (1 + low + high))
    return taken, left, density


@kernel
def propose_scores(
    rng: np.random.Generator,
    draw: bool,
    vertices: np.ndarray,
    scores: np.ndarray,
    samples: Samples,
    guide: np.ndarray,
) -> np.ndarray:
    """Fill `scores` if `draw`, and return the log importance weight of each sample's scores.

    The proposal is the normal likelihood of the first K scores, times a normal stand-in for
    Dirichlet parameters above 1, drawn one score at a time within what is left of the unit sum.
    The weight's expectation is the density of the sample with its scores integrated out.

    `guide` (samples, K + 1, K) is a further normal factor of the proposal alone: each sample's
    precision of its first K scores, then that times their mean. ``UNGUIDED`` has no rows.
    """
    n_axes = vertices.shape[1]
    alpha = samples.concentration
    edges = np.empty((n_axes, n_axes))
    for r in range(n_axes):
        for k in range(n_axes):
            edges[r, k] = vertices[r, k] - vertices[n_axes, k]
    root = np.empty((n_axes, n_axes))
    shift = np.empty(n_axes)
    proposal = np.zeros(len(scores))
    for i in range(len(scores)):
        # A Dirichlet's log density bends by total² / (α - 1) in each score about its mode.
        total = 0.0
        for r in range(n_axes + 1):
            total += max(alpha[i, r] - 1, 0.0)
        last = max(alpha[i, n_axes] - 1, 0.0)
        last_bend = last * (total / (last + 1)) ** 2
        for r in range(n_axes):
            excess = max(alpha[i, r] - 1, 0.0)
            bend = excess * (total / (excess + 1)) ** 2
            shift[r] = (bend * excess + last_bend * (total - last)) / max(total, 1e-300)
            for s in range(r + 1):
                root[r, s] = last_bend + (bend if s == r else 0.0)
            for k in range(n_axes):
                weight = edges[r, k] * samples.axis_precision[k] / samples.variance[i]
                shift[r] += weight * (samples.coordinates[i, k] - vertices[n_axes, k])
                for s in range(r + 1):
                    root[r, s] += weight * edges[s, k]
            if len(guide):
                shift[r] += guide[i, n_axes, r]
                for s in range(r + 1):
                    root[r, s] += guide[i, r, s]
        _factorise(root)
        for r in range(n_axes - 1, -1, -1):
            for s in range(r + 1, n_axes):
                shift[r] -= root[s, r] * shift[s]
            shift[r] /= root[r, r]

        left = 1.0
        if draw:
            scores[i, 0] = left
        for r in range(n_axes):
            mean = shift[r]
            for s in range(r):
                mean -= root[r, s] * scores[i, s]
            taken, rest = left, 0.0
            later_alpha = 0.0
            for s in range(r + 1, n_axes + 1):
                later_alpha += alpha[i, s]
                if not draw:
                    taken, rest = scores[i, r], rest + scores[i, s]
            sd = 1 / root[r, r]
            if not (math.isfinite(mean * sd) and sd > 0):
                proposal[i] = np.inf
                break
            taken, left, density = _split(
                rng, draw, taken, rest, mean * sd, sd, alpha[i, r], later_alpha
            )
            if not min(taken, left) > SMALLEST_SCORE:
                proposal[i] = np.inf
                break
            proposal[i] += density
            if draw:
                scores[i, r], scores[i, r + 1] = taken, left
        if draw and proposal[i] == np.inf:
            scores[i, :] = 1 / (n_axes + 1)
    return sample_log_density(vertices, scores, samples) - proposal


@kernel
def integrate_scores(
    rng: np.random.Generator,
    vertices: np.ndarray,
    scores: np.ndarray,
    samples: Samples,
    n_proposals: int,
) -> np.ndarray:
    """log p(expression | the rest) of each sample, by importance sampling over its scores.

    The chain's own `scores` count as one of the proposals. The estimate's inverse, which is what
    leave-one-out weights by, is then unbiased, and a run of poor proposals cannot blow it up.
    """
    unguided = np.empty((0, 1, 1))
    total = propose_scores(rng, False, vertices, scores, samples, unguided)
    fresh = scores.copy()
    for _ in range(n_proposals - 1):
        weights = propose_scores(rng, True, vertices, fresh, samples, unguided)
        for i in range(len(scores)):
            total[i] = np.logaddexp(total[i], weights[i])
    return total - math.log(n_proposals)
