"""The prior of the vertices: the signatures, in whitened principal coordinates.

R is the number of factors and K = R - 1 the number of axes.
"""

import math
from typing import NamedTuple

import numpy as np

from nobias_ppl.inference.jit import kernel
from nobias_ppl.unmixing.kernels.truncated_normal import draw_truncated

_LIMITS_AT_ONCE = 512


class VertexPrior(NamedTuple):
    """The paper's prior, or else the anchored one, in which `to_shares` is not empty.

    The paper's is N(mean, variance I) for each vertex, cut to positive signatures.

    In the anchored one, `mean` holds the anchors, and B[s, r] is vertex s's share of anchor r. Each
    column of B, less its diagonal, places one face. It is a Student-t about `leak`, with an error
    that the column shares and one for each entry. Factors without a name come in any order.
    """

    mean: np.ndarray  # (R, K)
    variance: float
    limits: np.ndarray  # (K, limits): 1 + limit · t >= 0 at every vertex t. Longest first
    limit_norms: np.ndarray  # (limits,)
    to_shares: np.ndarray  # (R, R): B = [1, vertices] @ to_shares
    leak: np.ndarray  # (R, R)
    shared_error: np.ndarray  # (R, R)
    own_error: np.ndarray  # (R, R)
    degrees: float  # of freedom of the Student-t
    n_named: int  # the first factors, whose order is fixed
    log_constant: float  # subtracted from the log density


@kernel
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


@kernel
def invert_lifted(vertices: np.ndarray) -> tuple[np.ndarray, float]:
    """The W (R, R) for which a point t has the scores [1, t] @ W, and log(K! times the volume)."""
    size = len(vertices)
    system = np.zeros((size, 2 * size))
    for r in range(size):
        system[r, 0] = system[r, size + r] = 1.0
        for k in range(size - 1):
            system[r, k + 1] = vertices[r, k]
    log_volume = 0.0
    for k in range(size):  # Gauss-Jordan, which at this size beats a call to LAPACK
        pivot = k
        for row in range(k + 1, size):
            if abs(system[row, k]) > abs(system[pivot, k]):
                pivot = row
        leading = system[pivot, k]
        log_volume += math.log(abs(leading))
        for column in range(k, 2 * size):
            moved = system[pivot, column] / leading
            system[pivot, column] = system[k, column]
            system[k, column] = moved
        for row in range(size):
            ratio = system[row, k] if row != k else 0.0
            for column in range(k, 2 * size):
                system[row, column] -= ratio * system[k, column]
    return system[:, size:], log_volume


@kernel
def _anchor_shares(vertices: np.ndarray, prior: VertexPrior) -> np.ndarray:
    shares = np.empty((len(vertices), len(vertices)))
    for s in range(len(vertices)):
        for r in range(len(vertices)):
            shares[s, r] = prior.to_shares[0, r]
            for k in range(vertices.shape[1]):
                shares[s, r] += vertices[s, k] * prior.to_shares[k + 1, r]
    return shares


@kernel
def anchored_density(vertices: np.ndarray, prior: VertexPrior, gradient: np.ndarray) -> float:
    """The log density of `vertices` (R, K) in the anchors' own order. It fills `gradient`.

    In that order, each unnamed anchor's markers are highest in its own vertex.
    """
    count, n_axes = vertices.shape
    shares = _anchor_shares(vertices, prior)
    power = (prior.degrees + n_axes) / 2
    constant = math.lgamma(power) - math.lgamma(prior.degrees / 2)
    constant -= n_axes / 2 * math.log(prior.degrees * math.pi) + invert_lifted(prior.mean)[1]
    density = count * constant - prior.log_constant
    gradient[:] = 0.0
    for r in range(count):
        squares, product, reach, scale = 0.0, 0.0, 1.0, 1.0
        for s in range(count):
            if s != r:
                if min(r, s) >= prior.n_named and shares[s, r] >= shares[r, r]:
                    density = -np.inf
                own = prior.own_error[s, r]
                gap = (shares[s, r] - prior.leak[s, r]) / own
                shared = prior.shared_error[s, r] / own
                squares += gap * gap
                product += gap * shared
                reach += shared * shared
                scale *= own
        distance = squares - product * product / reach  # by Sherman and Morrison
        density -= math.log(scale * math.sqrt(reach)) + power * math.log1p(distance / prior.degrees)
        for s in range(count):
            if s != r:
                gap = shares[s, r] - prior.leak[s, r] - prior.shared_error[s, r] * product / reach
                pull = 2 * power / (prior.degrees + distance) * gap / prior.own_error[s, r] ** 2
                for k in range(n_axes):
                    gradient[s, k] -= pull * prior.to_shares[k + 1, r]
    return density


@kernel
def draw_anchored(rng: np.random.Generator, prior: VertexPrior) -> np.ndarray:
    """A draw (R, K) of the faces' Student-t laws, which may be out of the anchors' order."""
    vertices = prior.mean.copy()
    for r in range(len(vertices)):
        stretch = math.sqrt(prior.degrees / 2 / rng.standard_gamma(prior.degrees / 2))
        shared = rng.standard_normal()
        for s in range(len(vertices)):
            error = (
                prior.shared_error[s, r] * shared + prior.own_error[s, r] * rng.standard_normal()
            )
            share = prior.leak[s, r] + stretch * error
            for k in range(vertices.shape[1]):
                vertices[s, k] += share * (prior.mean[r, k] - prior.mean[s, k])
    return vertices


@kernel
def density_within_limits(vertices: np.ndarray, prior: VertexPrior) -> float:
    """The log prior density of `vertices` (R, K) that are known to be within the limits."""
    count = len(vertices)
    if len(prior.to_shares):
        shares, ordered = _anchor_shares(vertices, prior), vertices.copy()
        for r in range(prior.n_named, count):
            highest = r
            for s in range(prior.n_named, count):
                highest = s if shares[s, r] > shares[highest, r] else highest
            for k in range(count - 1):
                ordered[r, k] = vertices[highest, k]
        density = anchored_density(ordered, prior, np.empty_like(ordered))
        return density - math.lgamma(count - prior.n_named + 1)
    distance = 0.0
    for r in range(count):
        for k in range(count - 1):
            distance += (vertices[r, k] - prior.mean[r, k]) ** 2 / prior.variance
    normal = -0.5 * (distance + vertices.size * math.log(2 * math.pi * prior.variance))
    return normal - prior.log_constant


@kernel
def vertex_log_density(vertices: np.ndarray, prior: VertexPrior) -> float:
    """The log prior density of `vertices` (R, K)."""
    for r in range(len(vertices)):
        if not is_positive(vertices[r], prior):
            return -np.inf
    return density_within_limits(vertices, prior)


@kernel
def draw_normal(rng: np.random.Generator, prior: VertexPrior) -> np.ndarray:
    """A draw (R, K) of the paper's prior. With limits it comes from 50 Gibbs passes."""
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
