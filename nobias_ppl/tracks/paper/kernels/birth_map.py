"""The birth of a small state, and its death (section 4 of samplers/hdp_hmm.md).

Both work in place, on weights and rows that sum to 1 over the states in use. ``used`` lists the
states without the new one, ``b``. A seed holds the moments of one track's steps.
"""

import math

import numpy as np

from nobias_ppl.inference.jit import inner
from nobias_ppl.tracks.paper.kernels.blocked_sweep import Parameters
from nobias_ppl.tracks.paper.kernels.gaussian import NormalInverseWishart, draw_emissions, log_prior
from nobias_ppl.tracks.paper.kernels.hdp import Concentrations, prior_count, prior_total
from nobias_ppl.tracks.paper.kernels.split_map import expected_steps

# Guesses at the posterior, which affect only how often a move works.
_TRACKS = 2.0
"""The tracks that start in the new state, and so its tables."""
_TABLES_OF_OTHERS = 8.0


@inner
def _shapes(
    state: Parameters, used: np.ndarray, weight: float, hyper: Concentrations, starts: np.ndarray
) -> np.ndarray:
    """(components + 1, 2) the Beta law of each row's new entry, were it seldom or never used."""
    length, steps = len(state.weights), expected_steps(state.rows, used, starts)
    shapes = np.empty((length + 1, 2))
    for j in used:
        shapes[j, 0], shapes[j, 1] = hyper.transition * weight, prior_total(hyper, j) + steps[j]
    shapes[length, 0] = hyper.initial * weight + _TRACKS
    shapes[length, 1] = hyper.initial + len(starts)
    return shapes


@inner
def _insert(
    rng: np.random.Generator, values: np.ndarray, b: int, first: float, second: float
) -> None:
    new = rng.standard_gamma(first)
    new /= new + rng.standard_gamma(second)
    for k in range(len(values)):
        values[k] *= 1 - new
    values[b] = new


@inner
def _remove(values: np.ndarray, b: int) -> float:
    new, values[b] = values[b], 0.0
    for k in range(len(values)):
        values[k] /= 1 - new
    return new


@inner
def _log_insertion(new: float, first: float, second: float, n_others: int) -> float:
    """The log of the Beta density over the Jacobian of ``_insert``."""
    constant = math.lgamma(first + second) - math.lgamma(first) - math.lgamma(second)
    return constant + (first - 1) * np.log(new) + (second - n_others) * np.log1p(-new)


@inner
def give_birth(
    rng: np.random.Generator,
    state: Parameters,
    used: np.ndarray,
    b: int,
    hyper: Concentrations,
    prior: NormalInverseWishart,
    seeds: np.ndarray,
    starts: np.ndarray,
) -> None:
    weights, rows, mean, covariance = state
    length, total = len(weights), 0.0
    _insert(rng, weights, b, _TRACKS, _TABLES_OF_OTHERS * len(used))
    shapes = _shapes(state, used, weights[b], hyper, starts)
    for index in range(len(used) + 1):
        j = used[index] if index < len(used) else length
        _insert(rng, rows[j], b, shapes[j, 0], shapes[j, 1])
    for k in range(length):
        rows[b, k] = rng.standard_gamma(prior_count(weights, hyper, b, k)) if weights[k] else 0.0
        total += rows[b, k]
    for k in range(length):
        rows[b, k] /= total
    seed, moments = seeds[int(rng.random() * len(seeds))], np.zeros((length, *seeds.shape[1:]))
    for i in range(len(seed)):
        for m in range(i + 1):
            moments[b, i, m] = seed[i, m]
    draw_emissions(rng, prior, moments, np.full(1, b), mean, covariance)


@inner
def undo_birth(
    state: Parameters,
    used: np.ndarray,
    b: int,
    hyper: Concentrations,
    prior: NormalInverseWishart,
    seeds: np.ndarray,
    starts: np.ndarray,
) -> float:
    """Returns the log of the birth's density over its Jacobian."""
    weights, rows, _, _ = state
    length, n, density = len(weights), len(used), -np.inf
    for seed in seeds:
        density = np.logaddexp(density, _log_given_seed(state, b, prior, seed))
    density += math.lgamma(prior_total(hyper, b)) - np.log(len(seeds))
    news = np.empty(length + 1)
    for index in range(n + 1):
        k, j = (used[index], used[index]) if index < n else (b, length)
        count = prior_count(weights, hyper, b, k)
        density += (count - 1) * np.log(rows[b, k]) - math.lgamma(count)
        news[j] = _remove(rows[j], b)
    weight = _remove(weights, b)
    density += _log_insertion(weight, _TRACKS, _TABLES_OF_OTHERS * n, n)
    shapes = _shapes(state, used, weight, hyper, starts)
    for index in range(n + 1):
        j = used[index] if index < n else length
        density += _log_insertion(news[j], shapes[j, 0], shapes[j, 1], n)
    return density


@inner
def _log_given_seed(
    state: Parameters, b: int, prior: NormalInverseWishart, seed: np.ndarray
) -> float:
    """The log density of ``b``'s emissions, under their posterior given the seed's steps."""
    mean, dims = state.mean.copy(), state.mean.shape[1]
    df, scale, strength = prior.df.copy(), prior.scale.copy(), prior.strength.copy()
    df[b] += seed[dims, dims]
    strength[b] += seed[dims, dims]
    for i in range(dims):
        mean[b, i] -= seed[dims, i] / strength[b]
        for m in range(dims):
            scale[b, i, m] += seed[i, m] - seed[dims, i] * seed[dims, m] / strength[b]
    return log_prior(NormalInverseWishart(df, scale, strength), b, mean, state.covariance)
