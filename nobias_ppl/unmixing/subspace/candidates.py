"""The noise, misfit and replicates that the robust model expects at one number of factors."""

import numpy as np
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
    copies = replicates(points / np.sqrt(noise + misfit), 1 / axes.scaling.weights)
    # Where the matrix misfits, so may the samples' law, and no sample counts for more than half.
    least = 1 + yields / MAX_YIELD_SD
    variance = (axes.gene_errors(n_axes) ** 2).mean()
    return Candidate(
        prior,
        start,
        inflation=max(
            1.0, np.exp(np.log((noise + misfit) * axes.spread[:n_axes] ** 2).mean()) / variance
        ),
        misfit=misfit,
        replicates=max(copies, least),
        yield_sd=yields,
    )


def replicates(points: np.ndarray, noise: np.ndarray) -> float:
    """How many samples share a typical sample's composition, itself included.

    These are its neighbours within the noise, less as many as lie that near by chance, to judge by
    twice the distance. `points` (samples, K) have the variances `noise` (samples,).
    """
    stride, n_axes = -(-len(points) // _COMPARED_SAMPLES), points.shape[1]
    points, noise = points[::stride], noise[::stride]
    squares = ((points[:, None] - points) ** 2).sum(axis=2) / (noise[:, None] + noise)
    near, wide = ((squares < times * chi2.ppf(0.9, n_axes)).sum(axis=1) - 1 for times in (1, 4))
    excess = (near - wide / 2**n_axes) / (1 - 2**-n_axes)
    return 1 + stride * max(float(np.average(excess, weights=1 / noise)), 0.0)
