"""The noise, misfit and replicates that the robust model expects at one number of factors."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import chi2

from nobias_ppl.unmixing.kernels.vertices import VertexPrior, anchored_density
from nobias_ppl.unmixing.subspace.axes import Axes
from nobias_ppl.unmixing.subspace.record import Candidate
from nobias_ppl.unmixing.subspace.simplex import enclose

# Of the largest pattern that is no factor, the part that is expected along each factor's axis.
PATTERN_SHARE = 0.1
# No assay is taken to be more linear than this, in standard deviations of a coordinate.
LEAST_MISFIT = 0.003
MAX_YIELD_SD = 0.2
_COMPARED_SAMPLES = 500


def axis_noise(axes: Axes, n_axes: int) -> np.ndarray:
    """The variance of each whitened coordinate, were the residuals about `n_axes` independent."""
    return axes.gene_errors(n_axes) ** 2 @ axes.loadings**2 / axes.spread**4


def yield_sd(misfit: float) -> float:
    """A matrix that is not quite a linear mixture may also respond more to one factor than another.

    `misfit` is the size of what the mixture leaves unexplained, over that of what it explains.
    """
    return MAX_YIELD_SD * misfit / (misfit + 0.002)


def robust_candidate(
    axes: Axes, prior: VertexPrior, noise: np.ndarray, pattern: float, yields: float
) -> Candidate:
    """`noise` is from ``axis_noise``, and `pattern` the eigenvalue of the largest misfit."""
    n_axes = prior.mean.shape[1]
    points, noise = axes.whitened[:, :n_axes], noise[:n_axes]
    misfit = PATTERN_SHARE * (pattern / axes.eigenvalues[:n_axes] + noise) + LEAST_MISFIT**2
    if not n_axes:
        return Candidate(prior, prior.mean, misfit=misfit)
    start = prior.mean + prior.leak @ prior.mean - prior.leak.sum(axis=1)[:, None] * prior.mean
    sharp = np.sqrt((noise + misfit).max() / axes.scaling.weights) < 0.1
    if sharp.any():
        wider = enclose(points[sharp], start)
        start = wider if anchored_density(wider, prior, wider.copy()) > -np.inf else start
    variance = (axes.gene_errors(n_axes) ** 2).mean()
    return Candidate(
        prior,
        start,
        inflation=max(
            1.0, np.exp(np.log((noise + misfit) * axes.spread[:n_axes] ** 2).mean()) / variance
        ),
        misfit=misfit,
        yield_sd=yields,
    )


def replicates(axes: Axes, candidate: Candidate, noise: np.ndarray) -> float:
    """How many samples count as one, at the likeliest number of factors.

    Replicates of a mixture are one draw from the samples' law. A sample's replicates are its
    neighbours within the noise, less as many as lie that near by chance, to judge by twice the
    distance. And where the matrix misfits, so does that law: each sample then counts for at most a
    half, and all together for at most about 40.
    """
    n_samples, n_axes = len(axes.whitened), candidate.start.shape[1]
    if not n_axes:
        return 1.0
    stride = -(-n_samples // _COMPARED_SAMPLES)
    points = axes.whitened[::stride, :n_axes] / np.sqrt(noise[:n_axes] + candidate.misfit)
    weights = axes.scaling.weights[::stride]
    squares = cdist(points, points, "sqeuclidean") / np.add.outer(1 / weights, 1 / weights)
    near, wide = ((squares < times * chi2.ppf(0.9, n_axes)).sum(axis=1) - 1 for times in (1, 4))
    excess = np.average(near - wide / 2**n_axes, weights=weights) / (1 - 2**-n_axes)
    doubt = (candidate.yield_sd / MAX_YIELD_SD) ** 2 * max(1, n_samples / 40)
    return 1 + max(stride * float(excess), doubt)
