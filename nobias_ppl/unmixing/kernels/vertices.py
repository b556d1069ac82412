"""The prior of the vertices: the signatures, in whitened principal coordinates.

R is the number of factors and K = R - 1 the number of axes. At the point t, a gene's expression
over its mean is 1 + slope · t.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from nobias_ppl.unmixing.kernels.truncated_normal import draw_truncated

UNEVENNESS_KNOTS = 128
_LIMITS_AT_ONCE = 512


def unevenness_knots() -> np.ndarray:
    """Where the laws of a gene's shares are tabulated."""
    return -16 * np.log1p(-(np.linspace(0, 1, UNEVENNESS_KNOTS).clip(max=0.999) ** 2))


class VertexPrior(NamedTuple):
    """N(mean, variance I) for each vertex, cut to positive signatures and tilted by the genes."""

    mean: np.ndarray  # (R, K)
    variance: float
    limits: np.ndarray  # (K, limits): 1 + limit · t >= 0 at every vertex t. Longest first
    limit_norms: np.ndarray  # (limits,)
    slopes: np.ndarray  # (K, genes): the genes that vote on the vertices
    slope_errors: np.ndarray  # (genes,): the standard error of each of a gene's slopes
    share_laws: np.ndarray  # (laws, UNEVENNESS_KNOTS): log density of a gene's log-ratios
    gene_weight: float  # how many independent genes the vote counts for
    log_constant: float  # subtracted from the log density


@njit(cache=True)
def is_positive(vertex: np.ndarray, prior: VertexPrior) -> bool:
    """Whether the signature at `vertex` (K,) keeps within every limit."""
    length = 0.0
    for position in vertex:
        length += position * position
    length = math.sqrt(length)
    levels = np.empty(_LIMITS_AT_ONCE)
    for first in range(0, len(prior.limit_norms), _LIMITS_AT_ONCE):
        if prior.limit_norms[first] * length < 1:
            break  # By Cauchy-Schwarz, no shorter limit can bind.
        levels[:] = 1.0
        for k, position in enumerate(vertex):
            slopes = prior.limits[k, first : first + _LIMITS_AT_ONCE]
            for g in range(len(slopes)):
                levels[g] += slopes[g] * position
        broken = 0
        for g in range(_LIMITS_AT_ONCE):
            broken += levels[g] < 0
        if broken:
            return False
    return True


@njit(cache=True, error_model="numpy")
def volume_and_centre(vertices: np.ndarray) -> tuple[float, np.ndarray]:
    """log(K! times the simplex's volume), and the scores (R,) of the mean sample, the origin."""
    size = len(vertices)
    system = np.zeros((size, size + 1))
    for r in range(size):
        system[0, r] = 1.0
        for k in range(size - 1):
            system[k + 1, r] = vertices[r, k]
    system[0, size] = 1.0
    log_volume = 0.0
    for k in range(size):  # Gauss-Jordan, which at this size beats a call to LAPACK
        pivot = k
        for row in range(k + 1, size):
            if abs(system[row, k]) > abs(system[pivot, k]):
                pivot = row
        for column in range(k, size + 1):
            system[k, column], system[pivot, column] = system[pivot, column], system[k, column]
        log_volume += math.log(abs(system[k, k]))
        for row in range(size):
            ratio = system[row, k] / system[k, k] if row != k else 0.0
            for column in range(k, size + 1):
                system[row, column] -= ratio * system[k, column]
    centre = np.empty(size)
    for k in range(size):
        centre[k] = system[k, size] / system[k, k]
    return log_volume, centre


@njit(cache=True, fastmath={"reassoc", "contract", "arcp"}, error_model="numpy")
def gene_vote(vertices: np.ndarray, prior: VertexPrior) -> float:
    """The tempered log-likelihood of the genes' slopes, given `vertices` (R, K).

    A gene's shares q of the R factors follow one of `share_laws`, each a mixture of symmetric
    Dirichlets and so a function of the unevenness -Σ log(R q). The choice of law is summed out.
    Levels within their error of zero are bent to stay positive.
    """
    n_factors, n_axes = vertices.shape
    n_genes = prior.slopes.shape[1]
    if prior.gene_weight == 0:
        return 0.0
    level = np.empty(n_genes)
    total = np.zeros(n_genes)
    product = np.ones(n_genes)
    roots = np.ones(n_genes)
    blend = np.zeros(n_genes)
    log_volume, centre = volume_and_centre(vertices)
    for r in range(n_factors):
        level[:] = 1.0
        leverage = 1.0
        for k in range(n_axes):
            position = vertices[r, k]
            leverage += position * position
            slopes = prior.slopes[k]
            for g in range(n_genes):
                level[g] += position * slopes[g]
        errors, weight = prior.slope_errors, abs(centre[r])
        for g in range(n_genes):
            root = math.sqrt(level[g] ** 2 + 4 * leverage * errors[g] ** 2)
            bent = 0.5 * (level[g] + root)
            total[g] += bent
            product[g] *= bent
            roots[g] *= root
            blend[g] += weight * root
    for g in range(n_genes):
        # The total is here because genes are chosen by their mean, which favours some shares.
        total[g] = n_factors / total[g]
        roots[g] /= total[g] * blend[g]
    for _ in range(n_factors):
        for g in range(n_genes):
            product[g] *= total[g]

    # Square roots run in vector lanes and logs do not: this is sqrt(1 - exp(-unevenness / 16)).
    for g in range(n_genes):
        evenness = math.sqrt(math.sqrt(math.sqrt(math.sqrt(product[g]))))
        level[g] = math.sqrt(max(1 - evenness, 0.0)) * (UNEVENNESS_KNOTS - 1)

    histogram = np.zeros(UNEVENNESS_KNOTS)
    jacobian = n_genes * log_volume
    running = 1.0
    for g in range(n_genes):
        running *= roots[g]
        if not 1e-100 < running < 1e100:
            jacobian -= math.log(running)
            running = 1.0
        place = level[g] if level[g] < UNEVENNESS_KNOTS - 1.001 else UNEVENNESS_KNOTS - 1.001
        knot = int(place)
        histogram[knot] += knot + 1 - place
        histogram[knot + 1] += place - knot
    jacobian -= math.log(running)

    temper = prior.gene_weight / n_genes
    fits = np.empty(len(prior.share_laws))
    for law in range(len(fits)):
        fit = 0.0
        for knot in range(UNEVENNESS_KNOTS):
            fit += prior.share_laws[law, knot] * histogram[knot]
        fits[law] = temper * fit
    best = fits.max()
    mixed = 0.0
    for fit in fits:
        mixed += math.exp(fit - best) if fit > best - 40 else 0.0
    return temper * jacobian + best + math.log(mixed / len(fits))


@njit(cache=True)
def density_within_limits(vertices: np.ndarray, prior: VertexPrior) -> float:
    """The log prior density of `vertices` (R, K) that are known to be within the limits."""
    distance = 0.0
    for r in range(len(vertices)):
        for k in range(vertices.shape[1]):
            distance += (vertices[r, k] - prior.mean[r, k]) ** 2 / prior.variance
    normal = -0.5 * (distance + vertices.size * math.log(2 * math.pi * prior.variance))
    return normal + gene_vote(vertices, prior) - prior.log_constant


@njit(cache=True)
def vertex_log_density(vertices: np.ndarray, prior: VertexPrior) -> float:
    """The log prior density of `vertices` (R, K)."""
    for r in range(len(vertices)):
        if not is_positive(vertices[r], prior):
            return -np.inf
    return density_within_limits(vertices, prior)


@njit(cache=True)
def draw_vertices(rng: np.random.Generator, prior: VertexPrior) -> np.ndarray:
    """A draw (R, K) that ignores the genes' vote. With limits it comes from 50 Gibbs passes."""
    vertices = np.zeros(prior.mean.shape)
    sd = math.sqrt(prior.variance)
    for r in range(len(vertices)):
        levels = np.ones(len(prior.limit_norms))
        for _ in range(50 if len(levels) else 1):
            for k in range(vertices.shape[1]):
                mean = prior.mean[r, k]
                lower, upper = mean - 40 * sd, mean + 40 * sd
                for g in range(len(levels)):
                    slope = prior.limits[k, g]
                    levels[g] -= slope * vertices[r, k]
                    if slope > 0:
                        lower = max(lower, -levels[g] / slope)
                    elif slope < 0:
                        upper = min(upper, -levels[g] / slope)
                standard = draw_truncated(rng, (lower - mean) / sd, (upper - mean) / sd)
                vertices[r, k] = mean + sd * standard
                for g in range(len(levels)):
                    levels[g] += prior.limits[k, g] * vertices[r, k]
    return vertices
