"""The robust model of a matrix that has no reference: weighted axes, and vertices near markers."""

import numpy as np

from nobias_ppl.unmixing.subspace import spectrum
from nobias_ppl.unmixing.subspace.anchors import anchored_prior, gene_slopes, marker_prior
from nobias_ppl.unmixing.subspace.axes import Axes, Scaling, principal_axes
from nobias_ppl.unmixing.subspace.candidates import (
    axis_noise,
    replicates,
    robust_candidate,
    yield_sd,
)
from nobias_ppl.unmixing.subspace.record import NO_STRUCTURE, Reduction
from nobias_ppl.unmixing.subspace.weights import refined_scaling, to_unit_square


def robust_reduction(
    values: np.ndarray,
    first: Axes,
    counts: list[int],
    markers: list[np.ndarray],
    depths: np.ndarray | None,
    n_covariates: int,
) -> Reduction:
    """`first` is from ``first_axes``, and `markers` lists the rows that mark each named type."""
    n_rows, n_patterns = max(len(values), values.shape[1] - 1), values.shape[1] - 1 - n_covariates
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
    noise, candidates = axis_noise(axes, likely), {}
    for count in counts:
        n_axes, pattern = count - 1, excess[count - 1]
        if n_axes:
            # An axis that barely rises above the noise is itself made of noise.
            pattern = max(pattern, edge * (edge / axes.eigenvalues[n_axes - 1]) ** 8)
            genes = gene_slopes(axes, n_axes, counted=depths is not None)
            misfit = pattern / axes.eigenvalues[n_axes - 1]
            prior = marker_prior(axes.whitened[:, :n_axes], genes, markers, misfit)
        else:
            unused = np.ones((1, 1))
            prior = anchored_prior(np.zeros((1, 0)), unused, unused, unused, len(markers))
        yields = yield_sd(excess[n_axes] / axes.eigenvalues[0])
        candidates[count] = robust_candidate(axes, prior, noise, pattern, yields)
    warnings = (NO_STRUCTURE,) if by_axes.argmax() == 0 and counts[0] > 1 else ()
    patterns, edge = spectrum.above_noise(first.eigenvalues[:n_patterns], n_rows)
    copies = replicates(axes, candidates[likely + 1], noise)
    return Reduction(
        axes, candidates, spectrum.steepened(evidence), 1 + patterns / edge, copies, warnings
    )


def _favour_markers(scaling: Scaling, axes: Axes, markers: list[np.ndarray]) -> Scaling:
    """Weight each type's markers to vary as much as the first axis, so that axes follow them."""
    genes = scaling.genes.copy()
    squares = axes.gene_squares * (axes.scaling.genes / genes) ** 2
    largest = len(axes.whitened) * ((axes.loadings[:, 0] * axes.scaling.genes / genes) ** 2).sum()
    for rows in markers:
        genes[rows] *= min(1, np.sqrt(squares[rows].sum() / largest))
    return scaling._replace(genes=genes)
