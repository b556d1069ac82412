"""A dispersed start, and the merges that rid it of duplicate states. Warm-up only."""

from collections.abc import Callable

import numpy as np

from nobias_ppl.tracks.paper.kernels.blocked_sweep import Parameters
from nobias_ppl.tracks.paper.kernels.gaussian_hmm import Labelling

Sweeps = Callable[[Parameters, Labelling, int], float]


def scattered_covariances(
    step_size: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator
) -> np.ndarray:
    """Round covariances at random, evenly spread places in the range of the steps."""
    low, high = np.log(np.quantile(step_size, [0.1, 0.97]) + 1e-12)
    places = (rng.permutation(shape[0]) + rng.random(shape[0])) / shape[0]
    return np.exp(2 * (low + places * (high - low)))[:, None, None] * np.eye(shape[1])


def _merged(labelling: Labelling, kept: int, lost: int) -> Labelling:
    counts, moments = labelling.counts.copy(), labelling.moments.copy()
    for array in (counts, counts.T, moments):
        array[kept] += array[lost]
        array[lost] = 0
    return Labelling(0.0, counts, moments)


def merge_duplicates(
    parameters: Parameters, labelling: Labelling, sweep: Sweeps, gamma: float
) -> tuple[Parameters, Labelling]:
    """Merge neighbours in variance while the fit loses less than the prior charges for a state."""
    dims = parameters.mean.shape[1]
    fit = sweep(parameters, labelling, 40)
    while True:
        sizes = labelling.moments[:, dims, dims]
        used = np.flatnonzero(sizes)
        spread = np.log(np.trace(parameters.covariance[used], axis1=1, axis2=2))
        used, spread = used[np.argsort(spread)], np.sort(spread)
        # Half of Schwarz's penalty, since most transition probabilities are barely measured.
        cost = (2 * len(used) + dims * (dims + 1) / 2) * np.log(sizes.sum()) / 4 - np.log(gamma)
        harm = np.diff(spread) ** 2 / (1 / sizes[used[1:]] + 1 / sizes[used[:-1]])
        for index in np.argsort(harm)[:3]:
            lost, kept = sorted(used[index : index + 2], key=lambda k: sizes[k])
            trial = Parameters(*map(np.copy, parameters)), _merged(labelling, kept, lost)
            if (trial_fit := sweep(*trial, 60)) > fit - cost:
                (parameters, labelling), fit = trial, trial_fit
                break
        else:
            return parameters, labelling
