"""The paper's model of a matrix: plain principal axes, and vertices about those of VCA."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import chi

from nobias_ppl.unmixing.kernels.vertices import VertexPrior
from nobias_ppl.unmixing.subspace.axes import Axes, Scaling, principal_axes
from nobias_ppl.unmixing.subspace.occam import axis_gains
from nobias_ppl.unmixing.subspace.record import NO_STRUCTURE, Candidate, Reduction, normal_prior
from nobias_ppl.unmixing.subspace.simplex import tightest_simplex, vertex_components
from nobias_ppl.unmixing.subspace.weights import to_unit_square


def paper_reduction(values: np.ndarray, counts: list[int], n_covariates: int) -> Reduction:
    n_genes, n_samples = values.shape
    even = Scaling(np.ones(n_genes), np.ones(n_samples), np.ones(n_samples))
    axes = principal_axes(values, to_unit_square(values, even), counts[-1] - 1)
    eigenvalues = axes.eigenvalues[: n_samples - 1 - n_covariates]
    gains = axis_gains(eigenvalues, max(n_genes, n_samples - 1), counts[-1] - 1)
    evidence = {count: float(gains[: count - 1].sum()) for count in counts}
    least = max(evidence.values()) - 200
    candidates = {count: _candidate(axes, count, evidence[count] < least) for count in counts}
    warnings = (NO_STRUCTURE,) if gains[0] < 0 else ()
    return Reduction(axes, candidates, evidence, warnings=warnings)


def _candidate(axes: Axes, n_factors: int, hopeless: bool) -> Candidate:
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
    return Candidate(prior, start)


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


def _coordinate_noise(axes: Axes, n_axes: int) -> np.ndarray:
    """The standard deviation (K,) of each whitened coordinate, were the genes independent."""
    n_samples = len(axes.whitened)
    variance = axes.eigenvalues[n_axes:].sum() / len(axes.mean) / (n_samples - 1 - n_axes)
    return np.sqrt(variance * n_samples / axes.eigenvalues[:n_axes])
