"""Gaussian emissions: their densities, and the normal-inverse-Wishart update (step 5).

The matrices are at most 3 × 3, where loops beat calls to LAPACK.
"""

import math
from typing import NamedTuple

import numpy as np

from nobias_ppl.inference.jit import inner, kernel


class NormalInverseWishart(NamedTuple):
    """Σ ~ InverseWishart(df, scale) and μ ~ Normal(0, Σ / strength), for each component."""

    df: np.ndarray  # (components,)
    scale: np.ndarray  # (components, dims, dims)
    strength: np.ndarray  # (components,)


@inner
def cholesky(matrix: np.ndarray) -> np.ndarray:
    root = np.zeros(matrix.shape)
    for a in range(len(matrix)):
        for b in range(a + 1):
            rest = matrix[a, b]
            for c in range(b):
                rest -= root[a, c] * root[b, c]
            root[a, b] = np.sqrt(max(rest, 1e-14 * matrix[a, a])) if a == b else rest / root[b, b]
    return root


@inner
def invert_lower(lower: np.ndarray) -> np.ndarray:
    inverse = np.zeros(lower.shape)
    for b in range(len(lower)):
        for a in range(b, len(lower)):
            rest = 1.0 if a == b else 0.0
            for c in range(b, a):
                rest -= lower[a, c] * inverse[c, b]
            inverse[a, b] = rest / lower[a, a]
    return inverse


@inner
def whiten(mean: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """W, (states, dims, dims + 1), and c, such that log N(x) = c - |W [x, 1]|²."""
    states, dims = mean.shape
    whitener, constant = np.zeros((states, dims, dims + 1)), np.zeros(states)
    for k in range(states):
        inverse = invert_lower(cholesky(covariance[k]))
        for a in range(dims):
            constant[k] += np.log(inverse[a, a] / np.sqrt(2 * np.pi))
            for b in range(a + 1):
                whitener[k, a, b] = inverse[a, b] / np.sqrt(2)
                whitener[k, a, dims] -= whitener[k, a, b] * mean[k, b]
    return whitener, constant


@kernel
def log_emissions(steps: np.ndarray, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """(steps, states) log densities."""
    whitener, constant = whiten(mean, covariance)
    dims = steps.shape[1]
    table = np.empty((len(steps), len(mean)))
    for t in range(len(steps)):
        for k in range(len(mean)):
            table[t, k] = constant[k]
            for a in range(dims):
                white = whitener[k, a, dims]
                for b in range(a + 1):
                    white += whitener[k, a, b] * steps[t, b]
                table[t, k] -= white * white
    return table


@inner
def log_prior(
    prior: NormalInverseWishart, k: int, mean: np.ndarray, covariance: np.ndarray
) -> float:
    """The log density of component ``k``'s mean and covariance."""
    dims, df, strength = mean.shape[1], prior.df[k], prior.strength[k]
    inverse, root = invert_lower(cholesky(covariance[k])), cholesky(prior.scale[k])
    density = dims / 2 * (np.log(strength / (2 * np.pi)) - df * np.log(2))
    for a in range(dims):
        density += df * np.log(root[a, a]) + (df + dims + 2) * np.log(inverse[a, a])
        density -= math.lgamma((df - a) / 2) + a / 2 * np.log(np.pi)
        for b in range(a + 1):
            for c in range(a + 1):
                spread = prior.scale[k, b, c] + strength * mean[k, b] * mean[k, c]
                density -= inverse[a, b] * spread * inverse[a, c] / 2
    return density


@kernel
def draw_emissions(
    rng: np.random.Generator,
    prior: NormalInverseWishart,
    moments: np.ndarray,
    which: np.ndarray,
    mean: np.ndarray,
    covariance: np.ndarray,
) -> None:
    """Draw ``mean`` and ``covariance`` of the components ``which``, in place.

    ``moments`` is (components, dims + 1, dims + 1): the lower triangle of Σ [x, 1] [x, 1]ᵀ.
    """
    dims = mean.shape[1]
    scale, bartlett, root = np.zeros((dims, dims)), np.zeros((dims, dims)), np.zeros((dims, dims))
    for k in which:
        count, total = moments[k, dims, dims], moments[k, dims]
        strength = prior.strength[k] + count
        for a in range(dims):
            for b in range(a + 1):
                scale[a, b] = (
                    prior.scale[k, a, b] + moments[k, a, b] - total[a] * total[b] / strength
                )
                bartlett[a, b] = rng.standard_normal()
            bartlett[a, a] = np.sqrt(2 * rng.standard_gamma((prior.df[k] + count - a) / 2))
        # Σ⁻¹ = L⁻ᵀ A Aᵀ L⁻¹ is Wishart if L Lᵀ is the scale, so L A⁻ᵀ is a root of Σ.
        lower, inverse = cholesky(scale), invert_lower(bartlett)
        for a in range(dims):
            mean[k, a] = total[a] / strength
            for b in range(dims):
                root[a, b] = covariance[k, a, b] = 0.0
                for c in range(dims):
                    root[a, b] += lower[a, c] * inverse[b, c]
        for c in range(dims):
            normal = rng.standard_normal() / np.sqrt(strength)
            for a in range(dims):
                mean[k, a] += root[a, c] * normal
                for b in range(dims):
                    covariance[k, a, b] += root[a, c] * root[b, c]
