"""The robust model of a matrix that has no reference: weighted axes, and vertices near markers."""

import numpy as np

from nobias_ppl.errors import InputError
from nobias_ppl.unmixing.knowledge import Knowledge
from nobias_ppl.unmixing.subspace import spectrum
from nobias_ppl.unmixing.subspace.anchors import gene_slopes, marker_prior, vague_prior
from nobias_ppl.unmixing.subspace.axes import Axes, Scaling, principal_axes
from nobias_ppl.unmixing.subspace.candidates import (
    axis_noise,
    replicates,
    robust_candidate,
    yield_sd,
)
from nobias_ppl.unmixing.subspace.record import NO_STRUCTURE, Reduction
from nobias_ppl.unmixing.subspace.weights import refined_scaling, to_unit_square

# The log evidence, against the best, of a number of factors at which given markers place no vertex.
_UNPLACED = -1000.0


def robust_reduction(
    values: np.ndarray, first: Axes, counts: list[int], knowledge: Knowledge
) -> Reduction:
    """`values` holds the genes in use, and `first` is from ``first_axes``."""
    depths, markers = knowledge.expression.library_sizes, knowledge.markers
    n_covariates, n_samples = knowledge.design.shape[1], values.shape[1]
    n_rows, n_patterns = max(len(values), n_samples - 1), n_samples - 1 - n_covariates
    by_axes = spectrum.evidence_of(first, n_covariates)
    evidence = {count: float(by_axes[count - 1]) for count in counts}
    # The cap stands for itself and for every larger number.
    evidence[counts[-1]] = float(np.logaddexp.reduce(by_axes[counts[-1] - 1 :]))
    likely = max(evidence, key=evidence.__getitem__) - 1

    scaling = refined_scaling(values, depths, first, likely)
    axes = principal_axes(values, scaling, counts[-1] - 1)
    scaling = refined_scaling(values, depths, axes, likely)._replace(samples=scaling.samples)
    scaling = _favour_markers(scaling, axes, markers)
    axes = principal_axes(values, to_unit_square(values, scaling), counts[-1] - 1)

    excess, edge = spectrum.above_noise(axes.eigenvalues[:n_patterns], n_rows)
    noise, candidates, unplaced = axis_noise(axes, likely), {}, []
    for count in counts:
        n_axes, pattern, prior = count - 1, excess[count - 1], None
        points = axes.whitened[:, :n_axes]
        if n_axes:
            # An axis that barely rises above the noise is itself made of noise.
            weakest = axes.eigenvalues[n_axes - 1]
            pattern = max(pattern, edge * (edge / weakest) ** 8)
            genes = gene_slopes(axes, n_axes, counted=depths is not None)
            prior = marker_prior(points, genes, markers, pattern / weakest)
            unplaced += [count] * bool(markers and prior is None)
        prior = prior or vague_prior(points, len(markers))
        yields = yield_sd(excess[n_axes] / axes.eigenvalues[0])
        candidates[count] = robust_candidate(axes, prior, noise, pattern, yields)
    if unplaced == counts:
        raise InputError(
            f"The markers of {', '.join(knowledge.types)} do not behave like those of distinct "
            "types in a mixture: some rise and fall together, or with none of the other genes. "
            "Merge or remove such types, allow more factors, or give a reference."
        )
    evidence = spectrum.steepened({n: evidence[n] for n in counts if n not in unplaced})
    evidence = {n: evidence.get(n, max(evidence.values()) + _UNPLACED) for n in counts}
    likely = max(evidence, key=evidence.__getitem__) - 1

    warnings = [NO_STRUCTURE] * bool(by_axes.argmax() == 0 and counts[0] > 1)
    warnings += _weak_markers(values, knowledge)
    patterns, edge = spectrum.above_noise(first.eigenvalues[:n_patterns], n_rows)
    copies = replicates(axes, candidates[likely + 1], noise)
    return Reduction(axes, candidates, evidence, 1 + patterns / edge, copies, tuple(warnings))


def _favour_markers(scaling: Scaling, axes: Axes, markers: list[np.ndarray]) -> Scaling:
    """Weight each type's markers to vary as much as the first axis, so that axes follow them."""
    genes = scaling.genes.copy()
    squares = axes.gene_squares * (axes.scaling.genes / genes) ** 2
    largest = len(axes.whitened) * ((axes.loadings[:, 0] * axes.scaling.genes / genes) ** 2).sum()
    for rows in markers:
        genes[rows] *= min(1, np.sqrt(squares[rows].sum() / largest))
    return scaling._replace(genes=genes)


def _weak_markers(values: np.ndarray, knowledge: Knowledge) -> list[str]:
    """A warning for types whose markers cannot all be following one share."""
    weak = []
    for name, rows in zip(knowledge.types, knowledge.markers, strict=True):
        pairs = np.corrcoef(values[rows])[np.triu_indices(len(rows), 1)] if len(rows) > 1 else [0]
        weak += [name] * bool(np.quantile(pairs, 0.75) < 0.5)
    return [
        f"The markers of {', '.join(weak)} are single genes, or barely rise and fall together in "
        "these samples. Those shares follow the listed genes, and may not be the types'."
    ] * bool(weak)
