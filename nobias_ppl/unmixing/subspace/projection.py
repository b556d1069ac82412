"""From a matrix, and what is known of it, to the ``Subspace`` that the models are written on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nobias_ppl.errors import InputError
from nobias_ppl.unmixing.expression import Expression
from nobias_ppl.unmixing.knowledge import Knowledge, Markers, Matrix, Sheet, gather
from nobias_ppl.unmixing.reference.panel import Panel, panel_of
from nobias_ppl.unmixing.reference.profiles import Reference
from nobias_ppl.unmixing.subspace import spectrum
from nobias_ppl.unmixing.subspace.axes import Axes, absorbed_noise, principal_axes
from nobias_ppl.unmixing.subspace.batches import adjusted
from nobias_ppl.unmixing.subspace.candidates import axis_noise
from nobias_ppl.unmixing.subspace.occam import best_fit
from nobias_ppl.unmixing.subspace.paper import paper_reduction
from nobias_ppl.unmixing.subspace.record import GeneMap, Reduction, Subspace
from nobias_ppl.unmixing.subspace.robust import robust_reduction
from nobias_ppl.unmixing.subspace.weights import first_axes, refined_scaling

MODELS = ("robust", "paper")
DEFAULT_MAX_FACTORS = 10
DEFAULT_MAX_UNKNOWN = 3
MAX_FACTORS = 30
# A sample is named in a warning if its noise variance is this many times the median sample's.
OUTLYING_NOISE = 10


def project(
    expression: Matrix,
    *,
    model: str = "robust",
    factors: int | None = None,
    max_factors: int | None = None,
    reference: Matrix | Reference | None = None,
    markers: Markers | None = None,
    samples: Sheet | None = None,
    adjust: str | Sequence[str] = (),
    compare: str | None = None,
) -> Subspace | Panel:
    """Reduce a matrix to what a model is written on, and set the priors that depend on it.

    That is a ``Subspace`` of a few axes or, with a reference, a ``Panel`` of marker genes. The
    arguments are those of ``unmix``.
    """
    knowledge = gather(
        expression,
        reference=reference,
        markers=markers,
        samples=samples,
        adjust=adjust,
        compare=compare,
    )
    return subspace_of(knowledge, model, factors, max_factors)


def subspace_of(
    knowledge: Knowledge, model: str, factors: int | None, max_factors: int | None
) -> Subspace | Panel:
    counts = factor_range(knowledge, model, factors, max_factors)
    if knowledge.reference is not None:
        return panel_of(knowledge, counts)
    expression, used = knowledge.expression, knowledge.used
    values = expression.values if used.all() else expression.values[used]
    n_covariates, depths = knowledge.design.shape[1], expression.library_sizes
    room = min(len(values), values.shape[1] - n_covariates) - 2

    def survey(matrix: np.ndarray) -> Axes:
        n_axes = min(MAX_FACTORS - 1, room)
        return first_axes(matrix, expression.samples, depths, n_axes)

    def factor_axes(matrix: np.ndarray) -> tuple[Axes, int]:
        evidence = spectrum.evidence_of(axes := survey(matrix), n_covariates)
        return axes, min(factors - 1 if factors else int(evidence.argmax()), counts[-1] - 1, room)

    if n_covariates:
        values = adjusted(values, knowledge.design, factor_axes)
        whole = expression.values.copy()
        whole[used] = values
        expression = replace(expression, values=whole)
    first, chosen = survey(values), None
    if model == "paper":
        found = paper_reduction(values, counts, n_covariates)
    else:
        if len(counts) > 1 and (chosen := spectrum.chosen_count(first, n_covariates)):
            counts = [min(max(chosen, counts[0]), counts[-1])]
        found = robust_reduction(values, first, counts, knowledge)
    offset = _log_jacobian(found.axes) - _log_baseline(values, depths, first, n_covariates)
    return replace(_assemble(knowledge, expression, found, offset), chosen=bool(chosen))


def factor_range(
    knowledge: Knowledge, model: str, factors: int | None, max_factors: int | None
) -> list[int]:
    """The numbers of factors to consider. Refuses those that the matrix cannot bear."""
    if model not in MODELS:
        raise InputError(f"The model is {model!r}: it must be one of {', '.join(MODELS)}.")
    if model == "paper" and knowledge.types:
        raise InputError("The paper's model takes no reference or markers. Use --model robust.")
    source, n_samples = knowledge.expression.source, knowledge.expression.shape[1]
    n_genes, n_known = int(knowledge.used.sum()), len(knowledge.types)
    free_samples = n_samples - knowledge.design.shape[1]
    has = f"{n_samples} samples and {n_genes:,} genes that vary"
    has += f", and {n_samples - free_samples} effects to adjust for" * (free_samples < n_samples)
    if n_samples > 1 and n_genes == 0:
        raise InputError(
            f"{source}: is constant: no gene differs between samples. Give samples that differ."
        )
    allowed, usual = min(free_samples, n_genes) - 1, max(DEFAULT_MAX_FACTORS, n_known)
    limit = MAX_FACTORS
    if knowledge.reference is not None:
        free_samples = n_samples - knowledge.gene_design.shape[1]
        allowed = n_known + max(min(free_samples, n_genes - n_known) - 2, 0)
        usual, limit = n_known + DEFAULT_MAX_UNKNOWN, max(limit, n_known)
    if allowed < 2 or (free_samples < 3 and knowledge.adjusted):
        raise InputError(
            f"{source}: has {has}. Unmixing needs at least 3 of each, or a reference of two types."
        )
    for option, value in (("--factors", factors), ("--max-factors", max_factors)):
        if value is not None and (value != int(value) or not max(2, n_known) <= value <= limit):
            raise InputError(
                f"{source}: {option} is {value}. Give a whole number of factors from "
                f"{max(2, n_known)} to {min(allowed, limit)}: no fewer than the named types, "
                f"and within what the samples allow and the limit of {limit}."
            )
    if (most := max(factors or 0, max_factors or 0, n_known)) > min(allowed, limit):
        raise InputError(
            f"{source}: {most} factors need more samples and more genes than that, and the limit "
            f"is {limit}. It has {has}. Ask for {min(allowed, limit)} factors or fewer."
        )
    if factors is None:
        fewest = max(n_known, 1 + (model == "paper"))
        return list(range(fewest, int(max_factors or min(usual, allowed, limit)) + 1))
    if max_factors is not None and factors > max_factors:
        raise InputError(f"--factors {factors} exceeds --max-factors {max_factors}. Give only one.")
    return [int(factors)]


def _log_jacobian(axes: Axes) -> np.ndarray:
    """(samples,) of the map from the input to what is modelled."""
    return -np.log(axes.scaling.genes).sum() - len(axes.mean) * np.log(axes.scaling.samples)


def _log_baseline(
    values: np.ndarray, depths: np.ndarray | None, first: Axes, n_covariates: int
) -> np.ndarray:
    """Each sample's log density under a fit that depends on the matrix alone.

    ArviZ exponentiates each term to weigh models, and a sum over many genes would underflow.
    """
    n_axes = int(spectrum.evidence_of(first, n_covariates).argmax())
    axes = principal_axes(values, refined_scaling(values, depths, first, n_axes), n_axes)
    return _log_jacobian(axes) + _log_fit(axes.outside + absorbed_noise(axes, n_axes), len(values))


def _log_fit(squares: np.ndarray, n_genes: int) -> np.ndarray:
    """The normal log density of residuals with these sums of squares, each at its own variance."""
    return -n_genes / 2 * np.log(2 * np.pi * squares / n_genes) - n_genes / 2


def _assemble(
    knowledge: Knowledge, expression: Expression, found: Reduction, log_offset: np.ndarray
) -> Subspace:
    axes, likely, noise = found.axes, found.likely_axes, 1 / found.axes.scaling.weights
    n_genes, n_samples = len(axes.mean), len(noise)
    absorbed = absorbed_noise(axes, likely)
    squares = np.append(axes.eigenvalues, (absorbed / noise).sum())
    evidence, occam = np.zeros((2, max(found.evidence) + 1))
    for count, value in found.evidence.items():
        evidence[count] = value - found.evidence[likely + 1]
        occam[count] = value - best_fit(squares, n_genes, n_samples, count - 1)
    occam[list(found.evidence)] -= occam[min(found.evidence)]
    return Subspace(
        observed=np.column_stack([axes.whitened * axes.spread, axes.outside + absorbed]),
        spread=axes.spread,
        n_genes=n_genes,
        candidates=found.candidates,
        replicates=found.replicates,
        occam=occam,
        evidence=evidence,
        samples=expression.samples,
        sample_noise=noise,
        noise_variance=float((axes.gene_errors(likely) ** 2).mean()),
        axis_noise=axis_noise(axes, likely),
        strengths=tuple(found.strengths),
        types=knowledge.types,
        log_offset=log_offset,
        gene_map=GeneMap.of(expression, knowledge.used, axes, likely),
        notes=knowledge.notes,
        warnings=knowledge.warnings + found.warnings + _outliers(expression, noise),
    )


def _outliers(expression: Expression, noise: np.ndarray) -> tuple[str, ...]:
    ratios, depths = noise / np.median(noise), expression.library_sizes
    worst = [i for i in np.argsort(-ratios) if ratios[i] > OUTLYING_NOISE]
    named = [
        f"{expression.samples[i]} ({ratios[i]:,.0f} times"
        + (")" if depths is None else f", with {depths[i]:,.0f} reads)")
        for i in worst[:5]
    ] + [f"{len(worst) - 5} more"] * (len(worst) > 5)
    return (
        f"Some samples are far noisier than the median one: {', '.join(named)}. They may be failed "
        "libraries, or hold something that no other sample does. They count for little in the "
        "factors, and their intervals are wide.",
    ) * bool(worst)
