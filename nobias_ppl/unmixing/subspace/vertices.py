"""The prior of the vertices under each model, for one number of factors."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import gammaln, logsumexp
from scipy.stats import chi

from nobias_ppl.unmixing.kernels.vertices import (
    VertexPrior,
    gene_vote,
    unevenness_knots,
)
from nobias_ppl.unmixing.subspace.axes import Axes
from nobias_ppl.unmixing.subspace.occam import MUCH_DISCREPANCY, noise_inflation
from nobias_ppl.unmixing.subspace.record import Candidate, normal_prior
from nobias_ppl.unmixing.subspace.simplex import (
    barycentric,
    log_volume,
    score_errors,
    tightest_simplex,
    vertex_components,
)

VOTING_GENES = 256
GENE_WEIGHT = 40.0


def paper_candidate(axes: Axes, n_factors: int, hopeless: bool) -> Candidate:
    """Normal about the VCA vertices, and cut to signatures that are positive within their error."""
    n_axes = n_factors - 1
    points = axes.whitened[:, :n_axes]
    prior = normal_prior(points[vertex_components(points)])
    n_genes, n_samples = len(axes.mean), len(points)
    errors = axes.gene_errors(n_axes)
    pooled = np.sqrt(axes.eigenvalues[n_axes:].mean() / max(n_genes, n_samples))
    # At a vertex of a uniformly filled simplex, a signature's standard error is σ R / √N. The
    # slack is about the largest of all the entries' errors, so that the truth stays inside.
    largest = np.sqrt(2 * np.log(n_genes * n_factors))
    slack = largest * np.maximum(errors, pooled) * n_factors / np.sqrt(n_samples)
    limits = axes.loadings[:, :n_axes] / (np.maximum(axes.mean, 0) + slack)[:, None]
    norms = np.linalg.norm(limits, axis=1)
    order = np.argsort(-norms)
    prior = prior._replace(limits=np.ascontiguousarray(limits[order].T), limit_norms=norms[order])
    start = prior.mean.copy()
    if not hopeless:
        # With sparse signatures, little room is left between the samples and the limits.
        start = tightest_simplex(points, start, _coordinate_noise(axes, n_axes), limits)[0]
    for vertex in start:
        vertex /= max(1, 1.000001 * (-limits @ vertex).max())
    prior = prior._replace(log_constant=log_prior_mass(prior))
    return Candidate(prior, start, np.zeros(n_samples, bool))


def log_prior_mass(prior: VertexPrior, n_rays: int = 2000) -> float:
    """log P(every vertex is within the limits), from random rays out of the origin.

    Along a ray the mass of a centred normal is a chi probability. One point on each ray reweights
    that for the prior's mean.
    """
    rng = np.random.default_rng(0)
    n_axes, sd = prior.mean.shape[1], np.sqrt(prior.variance)
    rays = rng.normal(size=(n_rays // 2, n_axes))
    rays = np.vstack([rays, -rays]) / np.tile(np.linalg.norm(rays, axis=1), 2)[:, None]
    steepest = np.full(len(rays), 1e-9)
    for first in range(0, len(prior.limit_norms), 512):
        open_rays = steepest < prior.limit_norms[first]
        reached = (-rays[open_rays] @ prior.limits[:, first : first + 512]).max(axis=1, initial=0)
        steepest[open_rays] = np.maximum(steepest[open_rays], reached)
    mass = chi.cdf(1 / steepest / sd, n_axes)
    points = rays * sd * chi.ppf(mass * rng.random(len(rays)), n_axes)[:, None]
    shift = (points @ prior.mean.T - (prior.mean**2).sum(axis=1) / 2) / prior.variance
    return float(logsumexp(shift, axis=0, b=mass[:, None] / len(rays)).sum())


def share_laws(n_factors: int) -> np.ndarray:
    """Log densities of a gene's log-ratios, against its unevenness: (laws, knots).

    Each law mixes symmetric Dirichlets over a log-normal concentration. A narrow one describes
    genes that are all alike, and a wide one has the heavy tail of markers among level genes.
    """
    unevenness = unevenness_knots()
    alpha = np.geomspace(0.25, 300, 40)[:, None]
    constant = gammaln(n_factors * alpha) - n_factors * (gammaln(alpha) + alpha * np.log(n_factors))
    laws = []
    for width, stride in ((0.01, 3), (0.7, 3), (1.4, 4), (2.5, 4)):
        for middle in alpha[::stride]:
            weights = -0.5 * (np.log(alpha / middle) / width) ** 2
            laws.append(logsumexp(constant - alpha * unevenness + weights, 0) - logsumexp(weights))
    return np.array(laws)


def voting_genes(levels: np.ndarray) -> np.ndarray:
    """Indices of genes, taken evenly in proportion to their squared level, with none above 1%.

    A background of constant size spoils a gene's ratios in inverse proportion to its level.
    """
    order = np.argsort(levels, kind="stable")
    order = order[levels[order] > 0]
    weights = levels[order] ** 2
    for _ in range(50):
        weights = np.minimum(weights, weights.sum() * max(0.01, 2 / len(order)))
    places = (np.arange(VOTING_GENES) + 0.5) / VOTING_GENES * weights.sum()
    return order[np.searchsorted(weights.cumsum(), places)]


def robust_candidate(axes: Axes, voters: np.ndarray, n_factors: int, hopeless: bool) -> Candidate:
    """Vertices placed by the genes and the samples, or by the samples alone if they are enough.

    Little effort goes into a `hopeless` number of factors.
    """
    n_axes = n_factors - 1
    points = axes.whitened[:, :n_axes]
    n_samples = len(points)
    extremes = points[vertex_components(points)]
    plain, impure = normal_prior(extremes), np.zeros(n_samples, bool)
    errors = axes.gene_errors(n_axes)[voters] / axes.mean[voters] / np.sqrt(n_samples)
    prior = plain._replace(
        slopes=np.ascontiguousarray(axes.loadings[voters, :n_axes].T / axes.mean[voters]),
        # The bend only has to keep logs finite. At a whole error it would pull vertices inward.
        slope_errors=np.hypot(0.3 * errors, 0.003),
        share_laws=share_laws(n_factors),
        gene_weight=GENE_WEIGHT,
    )

    def cost(flat: np.ndarray) -> float:
        vertices = flat.reshape(extremes.shape)
        outside = np.minimum(barycentric(points, vertices), 0)
        return 100 * (outside**2).sum() / n_samples - gene_vote(vertices, prior) / GENE_WEIGHT

    effort = {"maxiter": 1 if hopeless else 30}
    voted = minimize(cost, 1.1 * extremes.ravel(), method="L-BFGS-B", options=effort).x
    voted = voted.reshape(extremes.shape)

    inflation = noise_inflation(axes.eigenvalues, len(axes.mean), n_samples, n_axes)
    noise_sd = np.sqrt(inflation) * _coordinate_noise(axes, n_axes)
    corners, members = _corners(points, extremes, noise_sd)
    objection = (gene_vote(voted, prior) - gene_vote(corners, prior)) / GENE_WEIGHT / n_axes
    clean = inflation < MUCH_DISCREPANCY
    if members.any() and _seem_pure(members, objection, _contamination(axes, corners), clean):
        return Candidate(plain, corners, members.any(axis=1), inflation)
    if clean and not hopeless:
        tight, fit = tightest_simplex(points, extremes, noise_sd, plain.limits.T)
        if _fill_a_smaller_simplex(n_samples, tight, fit, voted):
            return Candidate(plain, tight, impure, inflation)
    # The vote's height is not comparable between numbers of axes, so its peak is put at zero.
    return Candidate(prior._replace(log_constant=gene_vote(voted, prior)), voted, impure, inflation)


def _coordinate_noise(axes: Axes, n_axes: int) -> np.ndarray:
    """The standard deviation (K,) of each whitened coordinate, were the genes independent."""
    n_samples = len(axes.whitened)
    variance = axes.eigenvalues[n_axes:].sum() / len(axes.mean) / (n_samples - 1 - n_axes)
    return np.sqrt(variance * n_samples / axes.eigenvalues[:n_axes])


def _fill_a_smaller_simplex(
    n_samples: int, tight: np.ndarray, fit: float, voted: np.ndarray
) -> bool:
    """Whether the samples fill a simplex with sharp faces, well inside the one voted for.

    That is what factors without exclusive markers look like, and the vote would overshoot them.
    """
    n_factors, n_axes = tight.shape
    normal_fit = -n_samples * n_axes * np.log(2 * np.pi * np.e) / 2
    # A face fitted to its outermost samples gains up to about two nats a parameter by chance.
    overfit = 2 * n_factors * n_axes
    sharp = fit + n_samples * gammaln(n_factors) - overfit > normal_fit + 3
    # The tightest simplex falls short of the true one by about R / N along each axis.
    growth = (log_volume(voted) - log_volume(tight)) / n_axes - n_factors / n_samples
    return sharp and growth > 0.1


def _seem_pure(members: np.ndarray, objection: float, contamination: float, clean: bool) -> bool:
    """Whether to take the corners for pure.

    `objection` is what the vote loses there, in nats a gene and axis. A larger one is overruled by
    markers that show the corners to be clean, and more readily if every corner has replicates.
    """
    replicated = members.sum(axis=0).min() > 1
    if clean and members.shape[1] == 2:
        # Any two ends hold the samples between them, and without discrepancy the genes do better.
        return replicated and contamination < 0.15
    if replicated:
        return objection < (0.25 if contamination < 0.25 else 0.04)
    return objection < (0.08 if contamination < 0.15 else 0.02)


def _corners(
    points: np.ndarray, extremes: np.ndarray, noise_sd: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The extreme samples averaged with their replicates, and who is at which: (samples, R).

    Nobody is, unless that simplex holds every sample to within its noise.
    """
    score_sd = score_errors(extremes, noise_sd)
    members = barycentric(points, extremes) > 1 - np.clip(4 * score_sd, 1e-6, 0.1)
    corners = members.T @ points / members.sum(axis=0)[:, None]
    return corners, members & (barycentric(points, corners) > -3 * score_sd - 1e-6).all()


def _contamination(axes: Axes, corners: np.ndarray) -> float:
    """A bound on how much of any factor the other corners hold, from its third-best marker.

    Signatures are not negative, so a corner holds no more of a factor than of its marker.
    """
    n_axes = corners.shape[1]
    levels = np.sort(each := axes.mean[:, None] + axes.loadings[:, :n_axes] @ corners.T, axis=1)
    errors = axes.gene_errors(n_axes)
    errors = np.maximum(errors, np.sqrt((errors**2).mean()))
    errors *= np.sqrt((1 + (corners**2).sum(axis=1).max()) / len(axes.whitened))
    ratios = (np.maximum(levels[:, -2], 0) + 2 * errors) / np.maximum(levels[:, -1], 1e-12)
    owner = each.argmax(axis=1)
    return max(np.sort([*ratios[owner == r], 1, 1, 1])[2] for r in range(len(corners)))
