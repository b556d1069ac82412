"""The robust model's density of the samples' positions, with their scores integrated out.

A sample is pure, or Dirichlet, or from a normal cloud that follows the samples and not the
simplex. samplers/reversible_jump.md derives the three terms. All are given as ratios to the cloud's
density without the simplex, so that they compare between numbers of factors.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from nobias_ppl.inference.jit import kernel
from nobias_ppl.unmixing.kernels.scores import UNGUIDED, Samples, propose_scores
from nobias_ppl.unmixing.kernels.sweep import accepts, update_scores
from nobias_ppl.unmixing.kernels.truncated_normal import LOG_ROOT_TWO_PI
from nobias_ppl.unmixing.kernels.vertices import VertexPrior, anchored_density, invert_lifted

_KNOTS = 128
_POWERS = np.linspace(np.log(0.01), np.log(200), 100)
_SCORE_PROPOSALS = 3


class Layout(NamedTuple):
    """The samples under a model of R factors, and so on K = R - 1 axes."""

    coordinates: np.ndarray  # (samples, K), whitened
    sample_noise: np.ndarray  # (samples,): times `axis_variance`, the variance of a coordinate
    log_cloud: np.ndarray  # (samples,): the cloud's log density at each sample
    weight: float  # of each sample's term: one over the number of replicates
    axis_variance: np.ndarray  # (K,)
    concentration: float
    purity: float  # the chance that a sample is pure
    cloud: float  # the chance that a mixed sample is from the cloud
    corrections: np.ndarray  # (2, knots): of ``log_moment``, at α and R α


@cache
def _correction_table() -> np.ndarray:
    """(powers, knots) what ``log_moment``'s Laplace approximation lacks, by quadrature in log x."""
    place = np.linspace(-1, 1, _KNOTS + 1).clip(-0.999, 0.999)[:, None]
    z = 2 * place / (1 - abs(place))
    power = np.exp(_POWERS)[:, None, None]
    nodes = np.arange(-60, 26)
    mode = (z + np.sqrt(z**2 + 4 * power)) / 2
    shift = np.minimum(np.sinh(nodes / 6) / np.sqrt(mode**2 + power), 50)
    heights = power * shift - ((mode * np.exp(shift) - z) ** 2 - (mode - z) ** 2) / 2
    return logsumexp(heights, axis=2, b=np.cosh(nodes / 6) / 6) - LOG_ROOT_TWO_PI


def corrections(concentration: float, count: int) -> np.ndarray:
    table, rows = _correction_table(), np.empty((2, _KNOTS + 1))
    for row, power in enumerate((concentration, count * concentration)):
        place = (math.log(power) - _POWERS[0]) / (_POWERS[1] - _POWERS[0])
        below, part = divmod(min(max(place, 0), len(_POWERS) - 1.001), 1)
        rows[row] = (1 - part) * table[int(below)] + part * table[int(below) + 1]
    return rows


@kernel(inline="always")
def log_moment(
    z: float, power: float, table: np.ndarray, row: int
) -> tuple[float, float, float, float]:
    """log E[max(z + Z, 0)^(power - 1)] for a standard normal Z, in parts, and its slope in z.

    Returns m, v, rest and the slope. The log is power log m - log(v) / 2 + rest, so that a caller
    can multiply several m and v, and take two logs in all.
    """
    root = math.sqrt(z * z + 4 * power)
    mode = (z + root) / 2 if z > 0 else 2 * power / (root - z)
    curvature, gap, shrink = mode * mode + power, power / mode, 1 / (2 + abs(z))
    place = (z * shrink + 1) * (_KNOTS / 2)
    knot = min(max(int(place), 0), _KNOTS - 1)
    rise = table[row, knot + 1] - table[row, knot]
    rest = table[row, knot] + (place - knot) * rise - gap * gap / 2
    return mode, curvature, rest, gap - mode * mode / (root * curvature) + rise * _KNOTS * shrink**2


@kernel(fastmath={"reassoc", "contract", "arcp"})
def log_ratios(
    vertices: np.ndarray, layout: Layout, gradient: np.ndarray, chances: np.ndarray
) -> np.ndarray:
    """Each sample's weighted log ratio. It fills two arrays, unless they are empty.

    `gradient` (R, K) is of the ratios' sum. `chances` (samples, R + 2) holds each sample's
    posterior of being pure in each factor, being Dirichlet, and being from the cloud.
    """
    count, n_axes = vertices.shape
    points, variance, alpha = layout.coordinates, layout.axis_variance, layout.concentration
    table, ratios = layout.corrections, np.zeros(len(points))
    gradient[:] = 0.0
    chances[:] = 0.0
    if n_axes == 0:
        chances[:, -1] = 1.0
        return ratios
    inverse, log_volume = invert_lifted(vertices)
    blur, total_blur, log_blur, log_noise = np.zeros(count), 0.0, 0.0, 0.0
    for r in range(count):
        for k in range(n_axes):
            blur[r] += variance[k] * inverse[k + 1, r] ** 2
        total_blur += blur[r]
        blur[r] = math.sqrt(blur[r])
        log_blur += math.log(blur[r])
    for k in range(n_axes):
        log_noise += math.log(variance[k]) / 2 + LOG_ROOT_TWO_PI
    total_blur, total_power = math.sqrt(total_blur), count * alpha
    if not math.isfinite(log_blur + log_volume):
        ratios[:] = -np.inf
        return ratios
    tilt, log_mixed = max(total_power - 1, 0.0), math.log1p(-layout.purity)
    log_pure = math.log(layout.purity / count) - log_noise
    log_cloud = log_mixed + math.log(layout.cloud)
    log_dirichlet = log_mixed + math.log1p(-layout.cloud) - log_volume
    log_dirichlet += math.lgamma(total_power) - count * math.lgamma(alpha)
    log_dirichlet += (alpha - 1) * log_blur - (total_power - 1) * math.log(total_blur)

    terms = np.empty(count + 2)
    depths = np.empty(count)
    slopes = np.empty(count)
    hazards = np.empty(count)
    by_inverse, by_blur, by_volume = np.zeros((count, count)), np.zeros(count), 0.0
    for i in range(len(points)):
        noise = layout.sample_noise[i]
        size = math.sqrt(noise)
        log_size = math.log(size)
        modes, curvatures, rest, inside = 1.0, 1.0, 0.0, 1.0
        for r in range(count):
            share, distance, sd = inverse[0, r], 0.0, blur[r] * size
            for k in range(n_axes):
                share += points[i, k] * inverse[k + 1, r]
                distance += (points[i, k] - vertices[r, k]) ** 2 / variance[k]
            terms[r] = log_pure - n_axes * log_size - distance / (2 * noise) - layout.log_cloud[i]
            depths[r], hazards[r] = share / sd, 0.0
            mode, curvature, more, slopes[r] = log_moment(depths[r] - tilt * sd, alpha, table, 0)
            modes, curvatures, rest = modes * mode, curvatures * curvature, rest + more
            if depths[r] < 6:
                mass = math.erfc(-depths[r] / math.sqrt(2)) / 2
                inside *= mass
                if len(gradient) and mass > 0:
                    hazards[r] = math.exp(-(depths[r] ** 2) / 2 - LOG_ROOT_TWO_PI) / mass
        sd = total_blur * size
        mode, curvature, more, total_slope = log_moment(1 / sd - tilt * sd, total_power, table, 1)
        rest += alpha * math.log(modes / mode**count) - math.log(curvatures / curvature) / 2 - more
        terms[count] = log_dirichlet + rest - n_axes * log_size - layout.log_cloud[i]
        terms[count + 1] = log_cloud + math.log(inside) if inside < 1 else log_cloud
        highest, total = -np.inf, 0.0
        for term in terms:
            highest = max(highest, term)
        for j in range(count + 2):
            terms[j] = math.exp(terms[j] - highest) if terms[j] > highest - 36 else 0.0
            total += terms[j]
        ratios[i] = layout.weight * (highest + math.log(total))
        if len(chances):
            for j in range(count + 2):
                chances[i, j] = terms[j] / total
        if len(gradient):
            dirichlet, cloud = terms[count] / total, terms[count + 1] / total
            by_volume += float(dirichlet)
            by_total = (total_power - 1 - total_slope * (1 / sd + tilt * sd)) / total_blur**2
            for r in range(count):
                own = blur[r] * size
                pull = dirichlet * slopes[r] + cloud * hazards[r]
                by_blur[r] -= pull * depths[r]
                by_blur[r] += dirichlet * (
                    alpha - 1 - slopes[r] * tilt * own - by_total * blur[r] ** 2
                )
                by_inverse[r, 0] += pull / own
                for k in range(n_axes):
                    by_inverse[r, k + 1] += pull / own * points[i, k]
                if terms[r] > 0:
                    for k in range(n_axes):
                        gap = (points[i, k] - vertices[r, k]) / (variance[k] * noise)
                        gradient[r, k] += terms[r] / total * gap
    if len(gradient):
        # For W the inverse of [1, T], d W = -W d[1, T] W.
        for r in range(count):
            for k in range(n_axes):
                by_inverse[r, k + 1] += by_blur[r] * variance[k] * inverse[k + 1, r] / blur[r] ** 2
        for s in range(count):
            for r in range(count):
                pull = by_volume if r == s else 0.0
                for j in range(count):
                    pull += inverse[j, s] * by_inverse[r, j]
                for k in range(n_axes):
                    gradient[s, k] -= pull * inverse[k + 1, r]
            for k in range(n_axes):
                gradient[s, k] *= layout.weight
    return ratios


@kernel
def log_densities(batch: np.ndarray, layout: Layout, prior: VertexPrior) -> np.ndarray:
    """The prior and the samples' terms together, for each of a `batch` (size, R, K) of vertices."""
    densities, unused, nothing = np.empty(len(batch)), np.empty(batch.shape[1:]), np.empty((0, 1))
    for j in range(len(batch)):
        densities[j] = anchored_density(batch[j], prior, unused)
        if densities[j] > -np.inf:
            densities[j] += log_ratios(batch[j], layout, nothing, nothing).sum()
        if not densities[j] < np.inf:
            densities[j] = -np.inf
    return densities


@kernel
def hamiltonian_move(
    rng: np.random.Generator,
    vertices: np.ndarray,
    layout: Layout,
    prior: VertexPrior,
    root: np.ndarray,
    step: float,
    n_leaps: int,
) -> tuple[float, float, float]:
    """Move `vertices` in place. `root` is the lower Cholesky factor of the inverse mass matrix.

    Returns the log density where they end, the energy at the start, and its gain along the path.
    """
    moved, momentum = vertices.copy(), np.empty(vertices.size)
    by_prior, by_samples, nothing = np.empty_like(moved), np.empty_like(moved), np.empty((0, 1))
    flat, first, second = moved.ravel(), by_prior.ravel(), by_samples.ravel()
    before = after = start = density = 0.0
    for j in range(len(flat)):
        momentum[j] = rng.standard_normal()
        before += momentum[j] ** 2 / 2
    for leap in range(n_leaps + 1):
        density = anchored_density(moved, prior, by_prior)
        density += log_ratios(moved, layout, by_samples, nothing).sum()
        start = density if leap == 0 else start
        if not abs(density) < np.inf:
            return start, before - start, np.inf
        kick = step if 0 < leap < n_leaps else step / 2
        for j in range(len(flat)):
            force = kick * (first[j] + second[j])
            for m in range(j + 1):
                momentum[m] += root[j, m] * force
        for j in range(len(flat) if leap < n_leaps else 0):
            for m in range(j + 1):
                flat[j] += step * root[j, m] * momentum[m]
    for speed in momentum:
        after += speed**2 / 2
    gain = after - density - (before - start)
    if not accepts(rng, -gain):
        return start, before - start, gain
    for j in range(len(flat)):
        vertices[j // vertices.shape[1], j % vertices.shape[1]] = flat[j]
    return density, before - start, gain


def draw_scores(
    rng: np.random.Generator, vertices: np.ndarray, layout: Layout
) -> tuple[np.ndarray, np.ndarray]:
    """Scores (samples, R) given all else, and each sample's term from ``log_ratios``.

    A mixed sample's scores are resampled from a few proposals, and then take Gibbs sweeps.
    """
    n_samples, count = len(layout.coordinates), len(vertices)
    chances = np.empty((n_samples, count + 2))
    ratios = log_ratios(vertices, layout, np.empty((0, 1)), chances)
    if count == 1:
        return np.ones((n_samples, 1)), ratios
    kinds = (chances.cumsum(axis=1)[:, :-1] < rng.random((n_samples, 1))).sum(axis=1)
    alpha = np.repeat(np.where(kinds == count, layout.concentration, 1.0)[:, None], count, axis=1)
    noise = 1 / layout.axis_variance, np.zeros(n_samples), 0, 0.0, layout.sample_noise
    samples = Samples(layout.coordinates, *noise, alpha)
    proposals = np.empty((_SCORE_PROPOSALS, n_samples, count))
    weights = [
        propose_scores(rng, True, vertices, scores, samples, UNGUIDED) for scores in proposals
    ]
    chosen = (weights + rng.gumbel(size=proposals.shape[:2])).argmax(axis=0)
    scores = proposals[chosen, np.arange(n_samples)]
    for _ in range(count):
        update_scores(rng, vertices, scores, alpha, samples)
    scores[kinds < count] = np.eye(count)[kinds[kinds < count]]
    return scores, ratios
