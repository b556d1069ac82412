"""A hand-set prior of which principal axes are factors, and which are misfit.

Real matrices hold many patterns that exceed the noise and are no factors: batches, saturation,
RNA quality. Three things tell them apart, and each has a law under either reading.

- The spacings: the log ratios of successive eigenvalues, less the noise. Factors are of like size,
  a wide gap follows them, and misfit then fades as a long run of ever closer patterns.
- The response: how much the most responsive genes change along an axis.
- The curvature: a response that is not linear makes an axis a quadratic of the earlier ones.

docs/unmixing_models.md gives the laws.
"""

import numpy as np
from scipy import stats
from scipy.spatial.distance import cdist

from nobias_ppl.unmixing.subspace.axes import Axes
from nobias_ppl.unmixing.subspace.simplex import lift

_SPACINGS = 35
# A pattern is seen if it exceeds the noise's largest eigenvalue by this part of it.
LEAST_EXCESS = 0.15
# The log odds against a factor that does not rise above the noise.
_HIDDEN_FACTOR = -6.0
# A pattern of this many times the noise's largest eigenvalue is beyond doubt.
SURE_PATTERN = 2
# A cohort has at least this many such patterns, and none is this many times the next.
LONG_RUN, CLEAR_GAP = 6, 3
_RULED_OUT = -100.0
# The bend of a response that is not linear is seldom over this part of the first eigenvalue.
_LARGEST_BEND = 0.1

Law = list[tuple[float, stats.rv_continuous]]
_BETWEEN_FACTORS: Law = [(0.85, stats.expon(scale=0.6)), (0.15, stats.expon(scale=2.0))]
_AFTER_FACTORS: Law = [(0.7, stats.gamma(2, scale=1.2)), (0.3, stats.expon(scale=10))]
_WITHIN_MISFIT: list[Law] = [
    [(0.97, stats.halfnorm(scale=1.2 / rank)), (0.03, stats.expon())] for rank in (1, 2, 3)
]
_FACTOR_RESPONSE: Law = [(0.8, stats.lognorm(0.6, scale=0.45)), (0.2, stats.lognorm(1, scale=0.15))]
_MISFIT_RESPONSE: Law = [(1.0, stats.lognorm(0.75, scale=0.1))]


def above_noise(eigenvalues: np.ndarray, n_rows: int) -> tuple[np.ndarray, float]:
    """Each eigenvalue less the largest that noise would give, or zero, and that largest.

    Noise follows the Marchenko-Pastur law, whose level is read from the lower quartile.
    """
    if not len(eigenvalues):
        return np.zeros(1), np.inf
    root = np.sqrt(len(eigenvalues) / n_rows)
    edge = np.quantile(eigenvalues, 0.25, method="lower") / (1 - 0.82 * root) * (1 + root) ** 2
    return np.maximum(eigenvalues - edge, 0), float(edge)


def evidence_of(axes: Axes, n_covariates: int) -> np.ndarray:
    """The log evidence that the first 0, 1, 2 ... axes are factors, up to a constant.

    Each covariate that was divided out took one pattern with it.
    """
    excess, odds = _patterns(axes, n_covariates)
    sizes = excess[excess > LEAST_EXCESS] / LEAST_EXCESS
    odds -= [_curvature_odds(axes, k, excess) for k in range(len(odds))]
    odds[len(sizes) :] = np.minimum(odds[len(sizes) :], 0) + _HIDDEN_FACTOR
    # Replicates, too, show faint patterns.
    odds[:1] += np.log(np.clip(excess[0], LEAST_EXCESS, 1))
    evidence = _spacing_evidence(sizes, len(odds)) + np.append(0, odds.cumsum())
    if len(odds) and 1 + excess[0] > SURE_PATTERN:
        evidence[0] = evidence[1:].max() + _RULED_OUT
    return evidence


def chosen_count(axes: Axes, n_covariates: int) -> int | None:
    """The number of factors to take where a long run of patterns fades with no clear gap.

    Nothing then marks where factors end. The leading axes are taken for as long as they stand
    above the noise and change genes more as factors do than as misfit does.
    """
    excess, odds = _patterns(axes, n_covariates)
    strengths = np.append(1 + excess, 1)
    sure = strengths > SURE_PATTERN
    if sure.sum() < LONG_RUN or (strengths[:-1] > CLEAR_GAP * strengths[1:]).any():
        return None
    return 1 + max(int(np.cumprod(sure[: len(odds)] & (odds > 0)).sum()), 1)


def _patterns(axes: Axes, n_covariates: int) -> tuple[np.ndarray, np.ndarray]:
    """Each pattern's excess in units of the noise, and each axis's log odds from its response."""
    n_samples = len(axes.whitened)
    eigenvalues = axes.eigenvalues[: n_samples - 1 - n_covariates]
    excess, edge = above_noise(eigenvalues, max(len(axes.mean), n_samples - 1))
    responses = _responses(axes, min(axes.whitened.shape[1], len(eigenvalues) - 1))
    factor, misfit = (_log(law, "pdf", responses) for law in (_FACTOR_RESPONSE, _MISFIT_RESPONSE))
    return excess / edge, factor - misfit


def steepened(evidence: dict[int, float]) -> dict[int, float]:
    """The evidence, falling ever faster beyond 4 nats below its best.

    The model takes the samples to be normal along the axes of misfit, which they are not. Without
    this, a simplex on those axes could win by fitting their shape.
    """
    best = max(evidence.values())
    return {count: value - max(best - value - 4, 0) ** 2 for count, value in evidence.items()}


def _spacing_evidence(sizes: np.ndarray, n_axes: int) -> np.ndarray:
    """For 0 to `n_axes` factors' axes. `sizes` are over the least that can be seen."""
    # Of the last spacing, we know only that it reaches down to the noise.
    spacings = np.log(sizes / np.append(sizes[1:], 1))[:_SPACINGS]
    places = np.arange(len(spacings))
    terms = np.array(
        [
            np.where(
                places == len(sizes) - 1, _log(law, "sf", spacings), _log(law, "pdf", spacings)
            )
            for law in (_BETWEEN_FACTORS, _AFTER_FACTORS, *_WITHIN_MISFIT)
        ]
    )
    return np.array([terms[np.clip(places - k + 2, 0, 4), places].sum() for k in range(n_axes + 1)])


def _responses(axes: Axes, n_axes: int) -> np.ndarray:
    """(n_axes,) the largest relative changes of the high genes, for a step of one deviation."""
    levels = axes.mean * axes.scaling.genes
    high = (levels >= np.quantile(levels, 0.7)) & (levels > 0)
    responses, n_responsive = [], max(5, high.sum() // 200)
    for k, loading in enumerate(axes.loadings.T[:n_axes]):
        sure = np.abs(loading) - 3 * axes.gene_errors(k + 1) / np.sqrt(len(axes.whitened))
        responses.append(np.sort(sure[high] / axes.mean[high])[-n_responsive:].mean())
    return np.clip(responses, 0.03, 2)


def _curvature_odds(axes: Axes, k: int, excess: np.ndarray) -> float:
    """The log odds of misfit, from how little of axis k a quadratic in the earlier axes leaves.

    A time course lies on a curve too. But the bend of a response that is not linear is small beside
    the first axis, and is seldom the last pattern above the noise.
    """
    stride = -(-len(axes.whitened) // 300)
    points, roots = axes.whitened[::stride, : k + 1], np.sqrt(axes.scaling.weights[::stride])
    # Replicates add no freedom.
    n_mixtures = (1 / (cdist(points, points) < 0.3).sum(axis=1)).sum()
    freedom = n_mixtures - (k + 1) * (k + 2) / 2
    if not k or k > 6 or freedom < 2:
        return 0.0
    terms, (first, second) = lift(points[:, :k]), np.triu_indices(k + 1)
    quadratic, axis = terms[:, first] * terms[:, second] * roots[:, None], points[:, k] * roots
    left = axis - quadratic @ np.linalg.lstsq(quadratic, axis)[0]
    share = np.clip(left @ left / (axis @ axis), 0.02, 0.99)
    by_chance = 0.9 * stats.beta.pdf(share, freedom / 2, k * (k + 1) / 4) + 0.1 * 2 * share
    bent = 0.5 * np.exp(-((excess[k] / (_LARGEST_BEND * excess[0] + 1e-12)) ** 2))
    odds = bent * stats.expon.pdf(share, scale=0.1) / by_chance
    return float(np.log1p(odds if excess[k + 1] > LEAST_EXCESS else min(odds, 10)))


def _log(law: Law, function: str, values: np.ndarray) -> np.ndarray:
    return np.log(sum(weight * getattr(part, function)(values) for weight, part in law))
