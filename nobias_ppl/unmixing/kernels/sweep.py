"""Updates of the scores and the vertices at a fixed number of factors.

samplers/reversible_jump.md derives each move. Arrays are changed in place.
"""

import math

import numpy as np

from nobias_ppl.inference.jit import kernel
from nobias_ppl.unmixing.kernels.faces import rock_faces
from nobias_ppl.unmixing.kernels.scores import (
    SMALLEST_SCORE,
    Samples,
    residuals_of,
)
from nobias_ppl.unmixing.kernels.truncated_normal import draw_truncated
from nobias_ppl.unmixing.kernels.vertices import VertexPrior, density_within_limits, is_positive

WALK_ACCEPTANCE = 0.4


@kernel
def accepts(rng: np.random.Generator, log_ratio: float) -> bool:
    """The Metropolis-Hastings test. NaN is refused."""
    return log_ratio >= 0 or -rng.standard_exponential() < log_ratio


@kernel
def update_scores(
    rng: np.random.Generator,
    vertices: np.ndarray,
    scores: np.ndarray,
    alpha: np.ndarray,
    samples: Samples,
) -> None:
    """Share out each sample's scores afresh between pairs of factors, taken round a random ring."""
    n_factors, n_axes = vertices.shape
    residuals = residuals_of(vertices, scores, samples)
    ring = np.arange(n_factors)
    for place in range(1, n_factors):
        other = int(rng.random() * (place + 1))
        ring[place], ring[other] = ring[other], ring[place]
    edge = np.empty(n_axes)
    for place in range(n_factors):
        r, s = ring[place - 1], ring[place]
        curvature = 0.0
        for k in range(n_axes):
            edge[k] = vertices[r, k] - vertices[s, k]
            curvature += samples.axis_precision[k] * edge[k] ** 2
        for i in range(len(scores)):
            before = scores[i, r]
            first, second = before, scores[i, s]
            both = first + second
            pull = 0.0
            for k in range(n_axes):
                pull += samples.axis_precision[k] * edge[k] * residuals[i, k]
            mean = before + pull / curvature
            sd = math.sqrt(samples.variance[i] / curvature)
            alpha_r, alpha_s = alpha[i, r], alpha[i, s]

            if both * (sd + abs(mean)) < 1e-8 * sd * sd:
                new = both * rng.random()  # Flat, and narrower than the mean's rounding error.
            else:
                new = mean + sd * draw_truncated(rng, -mean / sd, (both - mean) / sd)
            rest = both - new
            if min(new, rest) > SMALLEST_SCORE and (
                alpha_r == alpha_s == 1
                or accepts(
                    rng,
                    (alpha_r - 1) * math.log(new / first) + (alpha_s - 1) * math.log(rest / second),
                )
            ):
                first, second = new, rest
            if min(alpha_r, alpha_s) < 0.7:
                # The prior has spikes at the ends, which only a walk in log-odds explores.
                odds = first / second * math.exp(2 / min(alpha_r, alpha_s) * rng.standard_normal())
                new, rest = both * odds / (1 + odds), both / (1 + odds)
                misfit = (new - first) * (new + first - 2 * mean) / (2 * sd * sd)
                if min(new, rest) > SMALLEST_SCORE and accepts(
                    rng,
                    alpha_r * math.log(new / first) + alpha_s * math.log(rest / second) - misfit,
                ):
                    first, second = new, rest
            scores[i, r], scores[i, s] = first, second
            for k in range(n_axes):
                residuals[i, k] -= (first - before) * edge[k]


@kernel
def update_vertices(
    rng: np.random.Generator,
    vertices: np.ndarray,
    scores: np.ndarray,
    samples: Samples,
    prior: VertexPrior,
    order: np.ndarray,
) -> float:
    """Propose each vertex in `order` from its normal conditional. Returns the share accepted."""
    n_factors, n_axes = vertices.shape
    residuals = residuals_of(vertices, scores, samples)
    density = density_within_limits(vertices, prior)
    accepted = 0
    for r in order:
        old = vertices[r].copy()
        normal_ratio = 0.0
        for k in range(n_axes):
            precision = 1 / prior.variance
            pull = (prior.mean[r, k] - old[k]) / prior.variance
            for i in range(len(scores)):
                weight = scores[i, r] * samples.axis_precision[k] / samples.variance[i]
                precision += weight * scores[i, r]
                pull += weight * residuals[i, k]
            vertices[r, k] += pull / precision + rng.standard_normal() / math.sqrt(precision)
            normal_ratio += (old[k] - prior.mean[r, k]) ** 2 / (2 * prior.variance)
            normal_ratio -= (vertices[r, k] - prior.mean[r, k]) ** 2 / (2 * prior.variance)
        proposed = density_within_limits(vertices, prior)
        # The proposal already holds the normal part of the prior.
        if accepts(rng, proposed - density - normal_ratio) and is_positive(vertices[r], prior):
            density = proposed
            accepted += 1
            for i in range(len(scores)):
                for k in range(n_axes):
                    residuals[i, k] -= scores[i, r] * (vertices[r, k] - old[k])
        else:
            for k in range(n_axes):
                vertices[r, k] = old[k]
    return accepted / n_factors


@kernel
def stretch_edges(
    rng: np.random.Generator,
    vertices: np.ndarray,
    scores: np.ndarray,
    alpha: np.ndarray,
    prior: VertexPrior,
    step: float,
) -> tuple[float, float]:
    """Slide each vertex along each of its edges, keeping every sample's position.

    The gap is the log of how far the edge could shrink before a score turned negative. With
    uniform scores and a flat prior it is exponential. Near that case it is proposed so, and
    otherwise its log takes a random walk of size `step`.

    Returns the share accepted, and by how much the walks beat their target rate, for tuning.
    """
    n_factors, n_axes = vertices.shape
    n_samples = len(scores)
    rate = n_samples - n_axes
    near_uniform = rate > 0 and alpha.min() > 0.8 and alpha.max() < 1.25
    exponential_share = 0.0 if not near_uniform else 0.5 if len(prior.to_shares) else 1.0
    surplus = 0.0
    density = density_within_limits(vertices, prior)
    accepted = 0
    for r in range(n_factors):
        for s in range(n_factors):
            if r == s:
                continue
            least = np.inf
            for i in range(n_samples):
                least = min(least, scores[i, s] / scores[i, r])
            gap = math.log1p(least)
            exponential = rng.random() < exponential_share
            if exponential:
                new_gap = rng.standard_exponential() / rate
                log_ratio = 0.0
            else:
                surplus -= WALK_ACCEPTANCE
                walk = step * rng.standard_normal()
                new_gap = gap * math.exp(walk)
                log_ratio = walk - rate * (new_gap - gap)
            if not abs(new_gap - gap) < 20:
                continue
            given = -math.expm1(gap - new_gap)  # 1 - 1/λ: the part of a_r that goes to a_s
            kept = math.exp(gap - new_gap)
            lowest = np.inf
            for i in range(n_samples):
                growth = 1 + given * scores[i, r] / scores[i, s]
                lowest = min(lowest, growth)
                log_ratio += (alpha[i, r] - 1) * (gap - new_gap)
                if alpha[i, s] != 1 and growth > 0:
                    log_ratio += (alpha[i, s] - 1) * math.log(growth)
            if not lowest > 1e-12:
                continue
            old = vertices[r].copy()
            for k in range(n_axes):
                vertices[r, k] += math.expm1(new_gap - gap) * (old[k] - vertices[s, k])
            proposed = density_within_limits(vertices, prior)
            if accepts(rng, log_ratio + proposed - density) and (
                new_gap < gap or is_positive(vertices[r], prior)  # The limits are convex.
            ):
                density = proposed
                accepted += 1
                surplus += not exponential
                for i in range(n_samples):
                    moved = given * scores[i, r]
                    scores[i, s] += moved
                    scores[i, r] *= kept
            else:
                for k in range(n_axes):
                    vertices[r, k] = old[k]
    return accepted / (n_factors * n_axes), surplus / (n_factors * n_axes)


@kernel
def sweep(
    rng: np.random.Generator,
    vertices: np.ndarray,
    scores: np.ndarray,
    samples: Samples,
    prior: VertexPrior,
    stretch_step: float,
) -> tuple[float, float, float, float]:
    """Every move once. Returns vertex and face acceptance, then ``stretch_edges``' two."""
    alpha = samples.concentration
    update_scores(rng, vertices, scores, alpha, samples)
    order = np.arange(len(vertices))
    moved = update_vertices(rng, vertices, scores, samples, prior, order)
    rocked = rock_faces(rng, vertices, scores, alpha, prior, order)
    stretched, surplus = stretch_edges(rng, vertices, scores, alpha, prior, stretch_step)
    return moved, rocked, stretched, surplus
