"""Whole sweeps of the blocked sampler, on the occupied states alone."""

from typing import NamedTuple

import numpy as np

from nobias_ppl.inference.jit import kernel
from nobias_ppl.tracks.paper.kernels.gaussian import NormalInverseWishart, draw_emissions
from nobias_ppl.tracks.paper.kernels.gaussian_hmm import Labelling, PackedSteps, draw_labels
from nobias_ppl.tracks.paper.kernels.hdp import Concentrations, draw_rows, draw_tables


class Parameters(NamedTuple):
    """Arrays that the sweeps update in place. ``rows`` is π with π₀ beneath it."""

    weights: np.ndarray
    rows: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray


@kernel
def sweep_occupied(
    rng: np.random.Generator,
    data: PackedSteps,
    parameters: Parameters,
    hyper: Concentrations,
    prior: NormalInverseWishart,
    conjugate: bool,
    labelling: Labelling,
    sweeps: int,
) -> float:
    """Alternate the parameters and the labels, updating ``labelling`` in place.

    The labels are drawn among the states that they now use, and kept only if they still use them
    all. That is an exact update given the set of occupied states, at a fraction of the cost.
    Unoccupied states are integrated out, so the caller must draw all parameters afterwards.

    Returns the mean log-likelihood of the later half of the sweeps.
    """
    weights, rows, mean, covariance = parameters
    _, counts, moments = labelling
    length, dims = mean.shape
    used = np.array([k for k in range(length) if moments[k, dims, dims] > 0])
    n = len(used)
    few = Parameters(weights, np.empty((n + 1, n)), np.empty((n, dims)), np.empty((n, dims, dims)))
    no_labels, log_likelihood = np.empty(0, np.int8), 0.0
    for sweep in range(sweeps):
        draw_rows(
            rng, counts, draw_tables(rng, counts, weights, hyper)[0], hyper, used, weights, rows
        )
        if conjugate:
            draw_emissions(rng, prior, moments, used, mean, covariance)
        for k in range(n):
            for j in range(n + 1):
                few.rows[j, k] = rows[used[j] if j < n else length, used[k]]
            for a in range(dims):
                few.mean[k, a] = mean[used[k], a]
                for b in range(dims):
                    few.covariance[k, a, b] = covariance[used[k], a, b]
        new = draw_labels(rng, data, few.rows, few.mean, few.covariance, no_labels)
        if 2 * sweep >= sweeps - 1:
            log_likelihood += new.log_likelihood / ((sweeps + 1) // 2)
        complete = True
        for k in range(n):
            complete &= new.moments[k, dims, dims] > 0
        for k in range(n if complete else 0):
            for j in range(n + 1):
                counts[used[j] if j < n else length, used[k]] = new.counts[j, k]
            for a in range(dims + 1):
                for b in range(a + 1):
                    moments[used[k], a, b] = new.moments[k, a, b]
    return log_likelihood
