"""Whole sweeps of the blocked sampler, on the occupied states alone."""

from typing import NamedTuple

import numpy as np

from nobias_ppl.inference.jit import kernel
from nobias_ppl.tracks.paper.kernels import hdp
from nobias_ppl.tracks.paper.kernels.gaussian import NormalInverseWishart, draw_emissions
from nobias_ppl.tracks.paper.kernels.gaussian_hmm import Labelling, PackedSteps, draw_labels


class Parameters(NamedTuple):
    """Arrays that the sweeps update in place. ``rows`` is π with π₀ beneath it."""

    weights: np.ndarray
    rows: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray


@kernel
def occupied(counts: np.ndarray) -> np.ndarray:
    """The components that the labels use."""
    used, n = np.empty(counts.shape[1], np.int64), 0
    for k in range(counts.shape[1]):
        for j in range(len(counts)):
            if counts[j, k]:
                used[n], n = k, n + 1
                break
    return used[:n]


@kernel
def label_among(
    rng: np.random.Generator,
    data: PackedSteps,
    parameters: Parameters,
    used: np.ndarray,
    labels: np.ndarray,
) -> Labelling:
    """``draw_labels`` among the components ``used``. ``labels`` receives indices into them."""
    _, rows, mean, covariance = parameters
    (length, dims), n = mean.shape, len(used)
    few_rows, few_means = np.empty((n + 1, n)), np.empty((n, dims))
    few_covariances = np.empty((n, dims, dims))
    for k in range(n):
        for j in range(n + 1):
            few_rows[j, k] = rows[used[j] if j < n else length, used[k]]
        for a in range(dims):
            few_means[k, a] = mean[used[k], a]
            for b in range(dims):
                few_covariances[k, a, b] = covariance[used[k], a, b]
    found = draw_labels(rng, data, few_rows, few_means, few_covariances, labels)
    counts, moments = np.zeros(rows.shape), np.zeros((length, dims + 1, dims + 1))
    for k in range(n):
        for j in range(n + 1):
            counts[used[j] if j < n else length, used[k]] = found.counts[j, k]
        for a in range(dims + 1):
            for b in range(a + 1):
                moments[used[k], a, b] = found.moments[k, a, b]
    return Labelling(found.log_likelihood, counts, moments)


@kernel
def sweep_occupied(
    rng: np.random.Generator,
    data: PackedSteps,
    parameters: Parameters,
    hyper: hdp.Concentrations,
    prior: NormalInverseWishart,
    conjugate: bool,
    labelling: Labelling,
    sweeps: int,
) -> Labelling:
    """Alternate the parameters, in place, and the labels.

    The labels are drawn among the states that they now use, and kept only if they still use them
    all. That is an exact update given the set of occupied states, at a fraction of the cost.
    Unoccupied states are integrated out, so the caller must draw all parameters afterwards.
    """
    weights, rows, mean, covariance = parameters
    used, no_labels = occupied(labelling.counts), np.empty(0, np.int8)
    for _ in range(sweeps):
        tables = hdp.draw_tables(rng, labelling.counts, weights, hyper)[0]
        hdp.draw_weights(rng, tables, hyper, weights)
        hdp.draw_rows(rng, labelling.counts, hyper, used, weights, rows)
        if conjugate:
            draw_emissions(rng, prior, labelling.moments, used, mean, covariance)
        new = label_among(rng, data, parameters, used, no_labels)
        if len(occupied(new.counts)) == len(used):
            labelling = new
    return labelling
