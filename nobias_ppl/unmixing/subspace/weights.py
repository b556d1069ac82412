"""How the robust model scales genes and samples, so that noise is even and mixing is linear."""

import numpy as np

from nobias_ppl.errors import InputError
from nobias_ppl.unmixing.subspace.axes import Axes, Scaling, principal_axes

# A gene's own residual variance is averaged with its level's, which counts as this many samples.
TREND_SAMPLES = 4
# Noise is first measured about this many axes, whatever the number of factors.
_USUAL_AXES = 9
# No sample counts for more than this many typical ones: a duplicate would look free of noise.
_HEAVIEST_SAMPLE = 4


def first_axes(
    values: np.ndarray, samples: list[str], depths: np.ndarray | None, n_axes: int
) -> Axes:
    """Axes that assume no number of factors, from which that number is judged.

    Genes are weighted by the noise that is usual at their level, and samples by how well all the
    others predict them. `depths` are the libraries' sizes, if the values were counts.
    """
    totals = np.abs(values).sum(axis=0)
    weights = np.ones(len(totals)) if depths is None else np.minimum(depths, np.median(depths))
    totals = np.maximum(totals / totals.mean(), 1e-9)
    plain = Scaling(np.ones(len(values)), totals, weights / weights.mean())
    axes = principal_axes(values, plain, n_axes)
    variances = axes.gene_errors(min(_USUAL_AXES, n_axes, len(axes.eigenvalues) // 2)) ** 2
    # Each sample's projection on the mean one, which for Poisson noise is its total.
    totals = np.maximum(axes.mean, 0) / _counting_variance(axes.mean, variances) @ values
    if (totals <= 0).any():
        raise InputError(
            f"Sample {samples[totals.argmin()]!r} has no expression of the genes that vary. "
            "Remove it."
        )
    genes = _usual_scale(axes.mean, variances)
    # A factor moves many genes, so the few that vary most may not make a pattern by themselves.
    squares = axes.gene_squares / genes**2
    genes *= np.sqrt(np.maximum(squares / np.quantile(squares, 0.95), 1))
    scaling = plain._replace(genes=genes, samples=totals / totals.mean())
    scaling = scaling._replace(weights=as_weights(_unpredictable_part(values, scaling), depths))
    return principal_axes(values, scaling, n_axes)


def refined_scaling(
    values: np.ndarray, depths: np.ndarray | None, axes: Axes, n_axes: int
) -> Scaling:
    """Scales and weights from the residuals about `n_axes` axes."""
    old, n_samples = axes.scaling, values.shape[1]
    variances = (axes.gene_errors(n_axes) * old.genes) ** 2
    noise = axes.residuals(n_axes) / np.maximum(1 - axes.leverages(n_axes), 0.02)
    weights = as_weights(noise, depths)
    return Scaling(
        _gene_scale(axes.mean * old.genes, variances, n_samples - 1 - n_axes),
        _scale_of_samples(old.samples, axes.whitened[:, :n_axes], weights),
        weights,
    )


def to_unit_square(values: np.ndarray, scaling: Scaling) -> Scaling:
    """The same scaling, for a matrix of mean square 1."""
    squares = sum((block**2).sum(axis=0) @ scaling.weights for _, block in scaling.blocks(values))
    return scaling._replace(genes=scaling.genes * np.sqrt(squares / values.size))


def as_weights(squares: np.ndarray, depths: np.ndarray | None) -> np.ndarray:
    """Samples' weights, from their squared residuals.

    What a shallow library does not explain counts in full only where it is gross. Pure samples
    show the most misfit, and should not lose their say in the axes for it.
    """
    expected = 1 if depths is None else np.maximum(np.median(depths) / depths, 1)
    ratios = squares / np.median(squares) / expected
    ratios = np.where(ratios < 1, ratios, np.maximum(np.sqrt(ratios), ratios / 5))
    weights = 1 / np.maximum(expected * ratios, 1 / _HEAVIEST_SAMPLE)
    return weights / weights.mean()


def _gene_scale(levels: np.ndarray, variances: np.ndarray, n_residuals: float) -> np.ndarray:
    """What to divide each gene by: counting noise, raised for genes far noisier than their peers.

    Real noise grows faster with the level than counting noise. To follow it would hand the axes to
    the faintest genes, whose response is least linear.
    """
    surplus = moderated(levels, variances, n_residuals) / moderated(levels, variances, 0)
    return np.sqrt(_counting_variance(levels, variances) * np.maximum(surplus / 2, 1))


def _usual_scale(levels: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The noise that is usual at each gene's level, plus as much again of counting noise."""
    counting, noise = _counting_variance(levels, variances), moderated(levels, variances, 0)
    return np.sqrt(noise + counting * np.median(noise / counting))


def moderated(levels: np.ndarray, variances: np.ndarray, n_residuals: float) -> np.ndarray:
    """Each gene's variance, shrunk toward that of the genes at its level."""
    counting = _counting_variance(levels, variances)
    logs, ratios = np.log(counting), np.log(variances / counting)
    bins = _bins(levels)
    trend = np.interp(
        logs, *np.transpose([(np.median(logs[b]), np.median(ratios[b])) for b in bins])
    )
    usual = counting * np.exp(trend)
    return (n_residuals * variances + TREND_SAMPLES * usual) / (n_residuals + TREND_SAMPLES)


def _bins(levels: np.ndarray) -> list[np.ndarray]:
    """Genes in order of level. The highest are few and differ most, so their bins are small."""
    edges = np.linspace(0, 1, min(20, max(1, len(levels) // 40)) + 1)[1:-1] ** 2
    counts = np.unique(np.maximum(edges * len(levels), 20).astype(int))
    return np.split(np.argsort(-levels, kind="stable"), counts)[::-1]


def _counting_variance(levels: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """level + offset, with the offset that best follows the variances. A large one is even."""
    level = np.maximum(levels, 0) / np.abs(levels).mean()
    bins = np.array_split(np.argsort(level), min(20, max(1, len(level) // 20)))
    middles, typical = (np.array([np.median(a[b]) for b in bins]) for a in (level, variances))
    offsets = np.logspace(3, -3, 25)
    return level + offsets[np.log(typical / (middles + offsets[:, None])).var(axis=1).argmin()]


def _unpredictable_part(values: np.ndarray, scaling: Scaling) -> np.ndarray:
    """Each sample's squared residual in a ridge regression on all the other samples.

    A pattern that only one sample shows stays in it, so that sample cannot become a factor.
    """
    gram = sum(block.T @ block for _, block in scaling.blocks(values))
    eigenvalues, vectors = np.linalg.eigh(gram)
    ridge = max(np.quantile(eigenvalues[-len(values) :], 0.25), 1e-12 * eigenvalues[-1])
    precisions = vectors**2 @ (1 / (np.maximum(eigenvalues, 0) + ridge))
    return np.maximum(1 / precisions - ridge, 1e-3 * ridge)


def _scale_of_samples(totals: np.ndarray, whitened: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The part of each sample's total that its composition does not explain.

    `whitened` (samples, K) places the samples once divided by their totals. If scores sum to one,
    1 / total is linear in it. The slope is shrunk by its F statistic, so that where totals are
    mostly noise, the factors get equal totals.
    """
    n_samples, n_axes = whitened.shape
    inverse, roots = totals.mean() / totals, np.sqrt(weights)
    mean = weights @ inverse / n_samples
    points = whitened - weights @ whitened / n_samples
    fitted = points @ np.linalg.lstsq(points * roots[:, None], (inverse - mean) * roots)[0]
    noise = weights @ (inverse - mean - fitted) ** 2 / (n_samples - 1 - n_axes)
    explained = weights @ fitted**2 / max(n_axes, 1)
    shrink = 1 - noise / explained if explained > noise else 0.0
    scale = np.maximum(mean + shrink * fitted, inverse.min() / 2) / inverse
    return scale / scale.mean()
