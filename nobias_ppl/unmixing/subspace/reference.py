"""The robust model of a matrix with a reference: axes through the known types, then unknown ones.

The reference differs from the true signatures gene by gene. So genes are weighted by how well it
fits them, and the misfit that remains sets how far the vertices may lie from it.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.optimize import nnls

from nobias_ppl.errors import InputError
from nobias_ppl.unmixing.expression import Expression
from nobias_ppl.unmixing.kernels.vertices import VertexPrior
from nobias_ppl.unmixing.subspace import spectrum
from nobias_ppl.unmixing.subspace.anchors import LEAST_ERROR, MARKERS, anchored_prior
from nobias_ppl.unmixing.subspace.axes import NOISE_FLOOR, Axes, Scaling, principal_axes
from nobias_ppl.unmixing.subspace.candidates import (
    axis_noise,
    replicates,
    robust_candidate,
    yield_sd,
)
from nobias_ppl.unmixing.subspace.record import Reduction
from nobias_ppl.unmixing.subspace.simplex import lift
from nobias_ppl.unmixing.subspace.weights import as_weights, first_axes, moderated, to_unit_square

# Genes misfit together, so they count as at most this many in the error of a share.
INDEPENDENT_GENES = 30
# How far the markers of a known type are taken to leak into an unknown one, in shares.
UNKNOWN_LEAK = 0.05
_ROUNDS = 4
# A reference's error is a sum over many genes, so its tails are nearly normal.
_DEGREES = 30.0
# Beyond this many times the squared residual that is usual at its level, a gene's say is capped.
_OUTLYING_GENE = 100
_SPECIFIC_GENES = 100
_FEWEST_PATTERNS = 9
# Amid misfit, the spectrum's log odds are at most this for one unknown, and minus this for more.
_MOST_SPECTRAL_ODDS = 1


class _Fit(NamedTuple):
    """A regression of each sample on some signatures. Arrays are (genes, expression), unscaled."""

    scaling: Scaling
    fitted: np.ndarray  # over the sample's scale, like the residuals
    residuals: np.ndarray

    def mean(self, array: np.ndarray) -> np.ndarray:
        return array @ self.scaling.weights / array.shape[1]

    @property
    def variances(self) -> np.ndarray:
        """Of each gene's residuals about their mean."""
        floor = NOISE_FLOOR * (self.fitted**2).mean()
        return self.mean((self.residuals - self.mean(self.residuals)[:, None]) ** 2) + floor


def reference_reduction(
    values: np.ndarray,
    reference: np.ndarray,
    expression: Expression,
    counts: list[int],
    n_covariates: int,
) -> Reduction:
    """`reference` (genes, types) has the rows of `values`, which come from `expression`."""
    n_known, n_unknown = reference.shape[1], counts[-1] - reference.shape[1]
    reference = reference * values.mean() / reference.mean()
    fit = _regress(values, reference, expression)
    evidence, strengths = {counts[0]: 0.0}, np.ones(0)
    if len(counts) > 1:
        by_axes, strengths = _unknown_evidence(fit, reference, expression, n_unknown, n_covariates)
        evidence = {count: float(by_axes[count - n_known]) for count in counts}
    likely = max(evidence, key=evidence.__getitem__)

    for _ in range(3 if likely > n_known else 0):
        whole = _regress(values, _with_unknown(fit, reference, likely - n_known), expression)
        fit = _least_squares(values, reference, whole.scaling, expression)
    signatures = {count: _with_unknown(fit, reference, count - n_known) for count in counts}
    scaling = _least_squares(values, signatures[likely], fit.scaling, expression).scaling
    size = scaling.samples.mean()
    scaling = to_unit_square(values, scaling._replace(samples=scaling.samples / size))
    axes = _axes_through(values, size * reference, scaling, n_unknown, likely - n_known)

    excess, _ = spectrum.above_noise(axes.eigenvalues[n_known - 1 :], max(values.shape))
    noise, candidates = axis_noise(axes, likely - 1), {}
    for count in counts:
        prior, mismatch = _prior(axes, size * signatures[count] / scaling.genes[:, None], n_known)
        # Axes that a reference sets lean less toward the samples' own patterns than principal ones.
        pattern = excess[count - n_known] / 5
        candidates[count] = robust_candidate(axes, prior, noise, pattern, yield_sd(mismatch))
    copies = replicates(axes, candidates[likely], noise)
    return Reduction(axes, candidates, spectrum.steepened(evidence), strengths, copies)


def _least_squares(
    values: np.ndarray, signatures: np.ndarray, scaling: Scaling, expression: Expression
) -> _Fit:
    """Each sample's scale is the sum of its coefficients, so that they become shares."""
    genes = scaling.genes[:, None]
    amounts = np.linalg.pinv(signatures / genes) @ (values / genes)
    if (scale := amounts.sum(axis=0)).min() <= 0:
        raise InputError(
            f"Sample {expression.samples[scale.argmin()]!r} resembles no mixture of the "
            "reference's types. Remove it, or check the reference's tissue and scale."
        )
    fitted = signatures @ amounts / scale
    return _Fit(scaling._replace(samples=scale), fitted, values / scale - fitted)


def _regress(values: np.ndarray, signatures: np.ndarray, expression: Expression) -> _Fit:
    """A robust regression, in which each gene's error is that of the genes at its level."""
    levels = (values.mean(axis=1) + signatures.mean(axis=1)) / 2
    even = np.ones(values.shape[1])
    scaling = Scaling(np.sqrt(np.abs(levels) + 0.1 * np.abs(levels).mean()), even, even)
    for _ in range(_ROUNDS):
        fit = _least_squares(values, signatures, scaling, expression)
        weights = as_weights(
            scaling.genes**-2 @ fit.residuals**2 + 1e-300, expression.library_sizes
        )
        fit = fit._replace(scaling=fit.scaling._replace(weights=weights))
        levels = fit.mean(fit.fitted + fit.residuals / 2)
        squares = fit.variances + fit.mean(fit.residuals) ** 2
        noise = np.maximum(moderated(levels, squares, 0), squares / _OUTLYING_GENE)
        scaling = fit.scaling._replace(genes=np.sqrt(noise))
    return _least_squares(values, signatures, scaling, expression)


def _residual_axes(fit: _Fit, n_axes: int) -> Axes:
    """The patterns that the regression leaves, about each gene's mean level."""
    unscaled = fit.scaling._replace(samples=np.ones(len(fit.scaling.samples)))
    return principal_axes(fit.residuals + fit.mean(fit.fitted)[:, None], unscaled, n_axes)


def _unknown_evidence(
    fit: _Fit, reference: np.ndarray, expression: Expression, n_unknown: int, n_covariates: int
) -> tuple[np.ndarray, np.ndarray]:
    """The log evidence for 0 to `n_unknown` unknown types, and the ``Reduction``'s strengths."""
    (n_genes, n_known), n_samples = reference.shape, fit.fitted.shape[1]

    def patterns(residuals: np.ndarray, n_lost: int) -> tuple[Axes, np.ndarray, np.ndarray]:
        left = residuals + fit.mean(fit.fitted)[:, None]
        axes = first_axes(left, expression.samples, expression.library_sizes, n_unknown)
        eigenvalues = axes.eigenvalues[: n_samples - 1 - n_lost]
        excess, edge = spectrum.above_noise(eigenvalues, max(n_genes, n_samples))
        return axes, spectrum.evidence_of(axes, n_lost), excess / edge

    rest, evidence, excess = patterns(fit.residuals, n_covariates)
    strengths = np.append(np.ones(n_known - 1), 1 + excess)
    if n_known == 1:
        return evidence, strengths
    if min(n_samples - n_covariates, n_genes) - n_known >= _FEWEST_PATTERNS:
        # The reference's own errors leave patterns too, which follow the known types' shares.
        shares = np.linalg.pinv(reference) @ fit.fitted
        shares -= shares.mean(axis=1, keepdims=True)
        followed = fit.residuals @ np.linalg.pinv(shares[1:]) @ shares[1:]
        _, clean, excess = patterns(fit.residuals - followed, n_covariates + n_known - 1)
        # A few patterns that then stand alone over pure noise need no further test.
        if excess[0] > 3 and excess[3] < spectrum.LEAST_EXCESS:
            return clean, strengths
    # Amid misfit, the spectrum cannot tell a type from a batch, however large the pattern is.
    first = min(evidence[1:].max() - evidence[0], _MOST_SPECTRAL_ODDS)
    later = np.minimum(np.diff(evidence[1:]), -_MOST_SPECTRAL_ODDS)
    return np.cumsum([0, first + _depletion_odds(rest, reference), *later]), strengths


def _specific_genes(reference: np.ndarray) -> np.ndarray:
    """(types, genes) the rows most specific to each type, of those that it expresses well."""
    if reference.shape[1] == 1:
        return np.argsort(-reference.T)[:, : -(-len(reference) // 4)]
    totals = reference.sum(axis=1, keepdims=True)
    specificity = reference / (totals + np.median(totals[totals > 0]))
    size = max(1, min(_SPECIFIC_GENES, len(reference) // (4 * reference.shape[1])))
    return np.argsort(-specificity.T, kind="stable")[:, :size]


def _depletion_odds(rest: Axes, reference: np.ndarray) -> float:
    """The log odds that the first residual pattern is a type, from the known types' markers.

    A new type lacks those markers, so they all fall as it rises. A batch does not single them out.
    """
    slopes = rest.loadings[:, 0] / np.maximum(rest.mean, 1e-12)
    levels = rest.mean * rest.scaling.genes
    others = slopes[levels >= np.quantile(levels, 0.7)]
    spread = 1.48 * np.median(abs(others - np.median(others))) + 1e-12
    falls = np.median(slopes[_specific_genes(reference)[:, :25]], axis=1) - np.median(others)
    fall = np.clip(np.quantile(falls * np.sign(np.median(falls)), 0.25) / spread, 0.2, 1.1)
    batch = 0.95 * stats.halfnorm.pdf(fall, scale=0.25) + 0.05 * stats.halfnorm.pdf(fall)
    return float(stats.lognorm.logpdf(fall, 0.45, scale=1.1) - np.log(batch))


def _with_unknown(fit: _Fit, reference: np.ndarray, n_unknown: int) -> np.ndarray:
    """The reference, and a signature for each unknown type, with the known types' mean total.

    A residual pattern gives a signature only up to adding known types. As little of each is added
    as keeps that type's markers from turning negative.
    """
    if not n_unknown:
        return reference
    rest, genes = _residual_axes(fit, n_unknown), fit.scaling.genes
    offset = np.linalg.lstsq(rest.loadings, fit.mean(fit.residuals) / genes)[0]
    points = remaining = (rest.whitened + offset) * np.minimum(fit.scaling.weights, 1)[:, None]
    errors = rest.gene_errors(n_unknown) * genes / np.sqrt(len(points))
    pools, found = _specific_genes(reference), []
    for _ in range(n_unknown):
        farthest = (remaining**2).sum(axis=1).argmax()
        pattern = rest.loadings @ points[farthest] * genes / np.linalg.norm(points[farthest])
        unit = remaining[farthest] / np.linalg.norm(remaining[farthest])
        remaining = remaining - np.outer(remaining @ unit, unit)
        added = np.zeros(reference.shape[1])
        for _ in range(_ROUNDS):
            rows = []
            for known, pool in zip(reference.T, pools, strict=True):
                level = (pattern + 2 * errors + reference @ added)[pool] / (known[pool] + 1e-300)
                best = pool[np.argsort(level, kind="stable")[:MARKERS]]
                rows.append(
                    np.column_stack([reference[best], pattern[best]]).T
                    @ (1 / (known[best] + 1e-300))
                )
            added = nnls(np.array(rows)[:, :-1], -np.array(rows)[:, -1])[0]
        signature = pattern + reference @ added
        found.append(signature * reference.sum(axis=0).mean() / np.abs(signature).sum())
    return np.column_stack([reference, *found])


def _axes_through(
    values: np.ndarray, reference: np.ndarray, scaling: Scaling, n_unknown: int, n_likely: int
) -> Axes:
    """Axes that span the known types, then the principal axes of what those leave."""
    (n_samples,), n_known = scaling.weights.shape, reference.shape[1]
    scaled, known = (
        values / scaling.samples / scaling.genes[:, None],
        reference / scaling.genes[:, None],
    )
    mean = scaled @ scaling.weights / n_samples
    basis = np.linalg.qr(known[:, 1:] - known[:, :1])[0]
    points = (scaled - mean[:, None]).T @ basis
    # There may be fewer samples than types, so their spread is pooled with that of even mixtures.
    corners = (known - known.mean(axis=1, keepdims=True)).T @ basis
    scatter = points.T * scaling.weights @ points + corners.T @ corners / (n_known + 1)
    variances, turn = np.linalg.eigh(scatter / (n_samples + n_known))
    basis, points, spread = basis @ turn[:, ::-1], points @ turn[:, ::-1], np.sqrt(variances[::-1])
    plain = Scaling(np.ones(len(mean)), np.ones(n_samples), scaling.weights)
    rest = principal_axes(scaled - basis @ points.T, plain, n_unknown)
    # With a single sample, nothing tells noise from the reference's own error.
    bias = mean - known[:, 0] - basis @ (basis.T @ (mean - known[:, 0]))
    left = rest.gene_squares - n_samples * (rest.loadings[:, :n_likely] ** 2).sum(axis=1)
    errors = (np.maximum(left, 0) + bias**2 * (n_samples == 1)) / max(n_samples - 1 - n_likely, 1)
    return Axes(
        mean=mean,
        eigenvalues=np.concatenate([n_samples * spread**2, rest.eigenvalues]),
        whitened=np.column_stack([points / spread, rest.whitened]),
        loadings=np.column_stack([basis * spread, rest.loadings]),
        gene_squares=rest.gene_squares,
        outside=rest.outside,
        scaling=scaling,
        errors=np.sqrt(errors + NOISE_FLOOR),
    )


def _prior(axes: Axes, signatures: np.ndarray, n_known: int) -> tuple[VertexPrior, float]:
    """The vertices' prior about the scaled `signatures`, and their mismatch with the mean sample.

    A share is a weighted sum over genes, so its error follows from each gene's misfit.
    """
    count = signatures.shape[1]
    directions = axes.loadings[:, : count - 1] / axes.spread[: count - 1] ** 2
    anchors = (signatures.T - axes.mean) @ directions
    inverse = np.linalg.inv(lift(anchors))
    bias = axes.mean - signatures @ inverse[0]
    parts = (directions @ inverse[1:] * bias[:, None]) ** 2
    effective = parts.sum(axis=0) ** 2 / np.maximum((parts**2).sum(axis=0), 1e-300)
    variances = parts.sum(axis=0) * np.maximum(effective / INDEPENDENT_GENES, 1)
    error = np.tile(np.sqrt(variances + (LEAST_ERROR / count) ** 2), (count, 1))
    leak = UNKNOWN_LEAK * (np.arange(count) >= n_known)[:, None] * np.ones(count)
    mismatch = bias @ bias / max(signatures.var(axis=1).sum(), 1e-300)
    # An unknown type can absorb the reference's own error, which the bias then no longer shows.
    wide = np.hypot(error, UNKNOWN_LEAK * (count > n_known))
    return anchored_prior(anchors, leak, wide, wide, n_known, _DEGREES), float(mismatch)
