"""From a matrix to the ``Subspace`` that the unmixing models are written on."""

from typing import Any

import numpy as np

from nobias_ppl.errors import InputError
from nobias_ppl.unmixing.expression import Expression, as_expression
from nobias_ppl.unmixing.subspace import occam
from nobias_ppl.unmixing.subspace.axes import (
    Axes,
    noise_scale_of_genes,
    principal_axes,
    scale_of_samples,
)
from nobias_ppl.unmixing.subspace.record import GeneMap, Subspace
from nobias_ppl.unmixing.subspace.vertices import paper_candidate, robust_candidate, voting_genes

MODELS = ("robust", "paper")
DEFAULT_MAX_FACTORS = 10
MAX_FACTORS = 20


def project(
    expression: Any,
    *,
    model: str = "robust",
    factors: int | None = None,
    max_factors: int | None = None,
    min_share: float | None = None,
) -> Subspace:
    """Find the principal axes of a matrix, and set the priors that depend on them.

    Args:
        expression: an ``Expression``, or a DataFrame or array of genes × samples.
        model: ``"robust"`` or ``"paper"``.
        factors: fixes the number of factors.
        max_factors: by default 10, or what the samples allow.
        min_share: under the robust model, the least share of the variation between samples that
            counts as a factor. By default 0.015, or 0.05 if the genes' errors are correlated.
    """
    if model not in MODELS:
        raise InputError(f"The model is {model!r}: it must be one of {', '.join(MODELS)}.")
    if min_share is not None and not 0 <= min_share < 1:
        raise InputError(f"min_share is {min_share}: it must be at least 0 and below 1.")
    expression = as_expression(expression)
    counts, varies = factor_range(expression, factors, max_factors), _varies(expression)
    values = expression.values if varies.all() else expression.values[varies]
    n_genes, n_samples = values.shape
    n_axes, robust = counts[-1] - 1, model == "robust"
    min_share = min_share if robust else 0.0

    gene_scale = np.full(n_genes, np.sqrt(np.einsum("gi,gi->", values, values) / values.size))
    sample_scale = np.ones(n_samples)
    if robust:
        gene_scale, sample_scale = _robust_scales(expression, values, counts, min_share)
    axes = principal_axes(values, gene_scale, sample_scale, n_axes)
    eigenvalues = axes.eigenvalues

    min_share = _min_share(axes, min_share)
    evidence = _evidence(axes, min_share)
    likely = _likely_axes(axes, counts, min_share)
    spread = np.sqrt(eigenvalues[:n_axes] / n_samples)
    coordinates = axes.whitened * spread
    returned = _absorbed_noise(axes, coordinates, likely)
    squares = np.append(eigenvalues, returned.sum())

    table = np.zeros(counts[-1] + 1)
    for count in counts:
        table[count] = evidence[count - 2] - occam.best_fit(squares, n_genes, n_samples, count - 1)
    table[counts] -= table[counts[0]]
    hopeless = evidence < evidence[counts[0] - 2 :].max() - 200
    if robust:
        voters = voting_genes(axes.mean * gene_scale)
        candidates = {n: robust_candidate(axes, voters, n, hopeless[n - 2]) for n in counts}
    else:
        candidates = {n: paper_candidate(axes, n, hopeless[n - 2]) for n in counts}

    notes = [f"Read {len(varies):,} genes in {n_samples:,} samples from {expression.source}."]
    notes += expression.notes
    if not varies.all():
        notes.append(f"Genes that never vary ({(~varies).sum():,}) were left out of the fit.")
    if factors is None and _evidence(axes, 0).argmax() > evidence.argmax():
        notes.append(
            f"Patterns with less than about {min_share:.1%} of the variation between samples "
            "were not counted as factors, though they exceed the noise. --min-share changes that."
        )
    warnings = list(expression.warnings)
    n_rows = max(n_genes, n_samples - 1)
    if occam.minka_evidence(eigenvalues, n_rows, 1) < occam.minka_evidence(eigenvalues, n_rows, 0):
        warnings.append("The samples differ by no more than noise, so the factors mean nothing.")
    return Subspace(
        observed=np.column_stack([coordinates, axes.outside + returned]),
        spread=spread,
        n_genes=n_genes,
        candidates=candidates,
        occam=table,
        samples=expression.samples,
        gene_map=_gene_map(expression, varies, axes, gene_scale, sample_scale, likely),
        notes=tuple(notes),
        warnings=tuple(warnings),
    )


def _absorbed_noise(axes: Axes, coordinates: np.ndarray, n_axes: int) -> np.ndarray:
    """The squared noise of each sample that went into fitting the mean and the first axes.

    A sample of leverage h loses about 2h of its own noise, and gains h of the average sample's.
    """
    n_samples = len(coordinates)
    leverage = (1 + (axes.whitened[:, :n_axes] ** 2).sum(axis=1)) / n_samples
    average = axes.eigenvalues[n_axes:].sum() / (n_samples - 1 - n_axes)
    left = axes.outside + (coordinates[:, n_axes:] ** 2).sum(axis=1)
    own = left / np.maximum(1 - leverage, 0.01)
    absorbed = leverage * np.clip(2 * own / average - 1, 0.01, 10)
    return absorbed / absorbed.sum() * (n_axes + 1) * average


def _varies(expression: Expression) -> np.ndarray:
    return np.ptp(expression.values, axis=1) > 1e-12 * np.abs(expression.values[:, 0])


def factor_range(expression: Expression, factors: int | None, max_factors: int | None) -> list[int]:
    """The numbers of factors to consider. Refuses those that the matrix cannot bear."""
    source, n_samples, n_genes = expression.source, expression.shape[1], _varies(expression).sum()
    allowed = min(n_samples, n_genes) - 1
    if n_samples > 1 and n_genes == 0:
        raise InputError(
            f"{source}: is constant: no gene differs between samples. Give samples that differ."
        )
    if allowed < 2:
        raise InputError(
            f"{source}: has {n_samples} samples, and {n_genes} genes that vary. Unmixing needs "
            "at least 3 of each."
        )
    for option, value in (("--factors", factors), ("--max-factors", max_factors)):
        if value is not None and (value != int(value) or not 2 <= value <= MAX_FACTORS):
            raise InputError(
                f"{source}: {option} is {value}. Give a whole number of factors from 2 to "
                f"{min(allowed, MAX_FACTORS)}, below the {n_samples} samples and the limit of "
                f"{MAX_FACTORS}."
            )
        if value is not None and value > allowed:
            raise InputError(
                f"{source}: {value} factors need more samples and more genes than that, and it has "
                f"{n_samples} samples and {n_genes:,} genes that vary. Give {option} {allowed} "
                "or fewer."
            )
    if factors is None:
        return list(range(2, int(max_factors or min(DEFAULT_MAX_FACTORS, allowed)) + 1))
    if max_factors is not None and factors > max_factors:
        raise InputError(f"--factors {factors} exceeds --max-factors {max_factors}. Give only one.")
    return [int(factors)]


def _min_share(axes: Axes, given: float | None) -> float:
    if given is not None:
        return given
    return occam.default_min_share(axes.eigenvalues, len(axes.mean), *axes.whitened.shape)


def _evidence(axes: Axes, min_share: float) -> np.ndarray:
    n_samples, n_axes = axes.whitened.shape
    return occam.axis_evidence(
        axes.eigenvalues, max(len(axes.mean), n_samples - 1), n_axes, min_share
    )


def _likely_axes(axes: Axes, counts: list[int], min_share: float) -> int:
    return counts[int(_evidence(axes, min_share)[counts[0] - 2 :].argmax())] - 1


def _robust_scales(
    expression: Expression, values: np.ndarray, counts: list[int], min_share: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """What to divide each gene and each sample by, for a matrix of mean square 1."""
    n_axes = counts[-1] - 1
    totals = np.abs(values).sum(axis=0)
    totals = np.maximum(totals / totals.mean(), 1e-9)
    gene_scale = noise_scale_of_genes(principal_axes(values, np.ones(len(values)), totals, n_axes))
    # Each sample's projection on the mean one, which for Poisson noise is its total.
    totals = np.maximum(values @ (1 / totals), 0) / gene_scale**2 @ values
    if (totals <= 0).any():
        raise InputError(
            f"{expression.source}: sample {expression.samples[totals.argmin()]!r} has no "
            "expression of the genes that vary. Remove it."
        )
    totals /= totals.mean()
    axes = principal_axes(values, gene_scale, totals, n_axes)
    likely = _likely_axes(axes, counts, _min_share(axes, min_share))
    sample_scale = scale_of_samples(totals, axes.whitened[:, :likely])
    squares = np.einsum("gi,gi,i->g", values, values, sample_scale**-2) / gene_scale**2
    return gene_scale * np.sqrt(squares.sum() / values.size), sample_scale


def _gene_map(
    expression: Expression,
    varies: np.ndarray,
    axes: Axes,
    gene_scale: np.ndarray,
    sample_scale: np.ndarray,
    likely_axes: int,
) -> GeneMap:
    values = expression.values
    mean, errors = values[:, 0].copy(), np.zeros(len(values))
    loadings = np.zeros((len(values), axes.loadings.shape[1]))
    mean[varies] = axes.mean * gene_scale
    errors[varies] = axes.gene_errors(likely_axes) * gene_scale
    loadings[varies] = axes.loadings * gene_scale[:, None]
    squares = np.einsum("gi,gi->i", values, values) / sample_scale**2
    return GeneMap(
        genes=expression.genes,
        mean=mean,
        loadings=loadings,
        errors=errors,
        sample_scale=sample_scale,
        squares=squares - 2 * (mean @ values) / sample_scale + mean @ mean,
        products=values.T @ loadings / sample_scale[:, None] - mean @ loadings,
        log_jacobian=-np.log(gene_scale).sum() - len(gene_scale) * np.log(sample_scale),
        unit=float(np.sqrt((gene_scale**2).mean())),
    )
