"""Simplices about the samples. `points` are (samples, K) and `vertices` (K + 1, K), whitened."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_ndtr

from nobias_ppl.unmixing.kernels.truncated_normal import LOG_ROOT_TWO_PI


def vertex_components(points: np.ndarray) -> np.ndarray:
    """Indices of K + 1 extreme points, by VCA (Nascimento and Bioucas-Dias 2005).

    VCA draws random directions. The largest simplex of 20 fixed runs is kept.
    """
    lifted = lift(points)
    runs = []
    for directions in np.random.default_rng(0).normal(size=(20, *2 * lifted.shape[1:])):
        rest, chosen = lifted, []
        for direction in directions:
            chosen.append(int(np.abs(rest @ direction).argmax()))
            found = rest[chosen[-1]]
            rest = rest - np.outer(rest @ found, found / max(found @ found, 1e-300))
        runs.append(sorted(chosen))
    return np.array(max(runs, key=lambda run: round(log_volume(points[run]), 6)))


def barycentric(points: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """Scores (samples, R) that sum to one but may be negative."""
    return lift(points) @ np.linalg.inv(lift(vertices))


def log_volume(vertices: np.ndarray) -> float:
    """Of the simplex, times K!."""
    return np.linalg.slogdet(lift(vertices))[1]


def score_errors(vertices: np.ndarray, noise_sd: np.ndarray) -> np.ndarray:
    """The standard deviation (R,) of each score, for that of each coordinate (K,)."""
    return np.linalg.norm(np.linalg.inv(lift(vertices))[1:] * noise_sd[:, None], axis=0)


def enclose(points: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """The simplex with each face pushed out, as far as it takes to hold every point."""
    margins = np.minimum(barycentric(points, vertices).min(axis=0) - 1e-3, 0)
    return (margins + (1 - margins.sum()) * np.eye(len(vertices))) @ vertices


def tightest_simplex(
    points: np.ndarray, start: np.ndarray, noise_sd: np.ndarray, limits: np.ndarray
) -> tuple[np.ndarray, float]:
    """The best fit of points spread uniformly over a simplex, and its log-likelihood less N log K!.

    Noise blurs the faces, and vertices are held to about 1 + `limits` @ vertex >= 0.
    """
    blur = np.maximum(score_errors(start, noise_sd), 0.003)

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        vertices = flat.reshape(start.shape)
        inverse = np.linalg.inv(lift(vertices))
        scores = lift(points) @ inverse
        inside = log_ndtr(depth := scores / blur)
        push = np.exp(-(depth**2) / 2 - LOG_ROOT_TWO_PI - inside) / blur
        negative = 100 * np.minimum(1 + vertices @ limits.T, 0)
        gradient = (len(points) * np.eye(len(start)) + scores.T @ push) @ inverse.T
        value = len(points) * log_volume(vertices) - inside.sum() + (negative**2).sum() / 2
        return value, (gradient[:, 1:] + 100 * negative @ limits).ravel()

    found = minimize(cost, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": 300})
    return found.x.reshape(start.shape), -found.fun


def lift(points: np.ndarray) -> np.ndarray:
    """With a first column of ones, which makes an affine map linear."""
    return np.column_stack([np.ones(len(points)), points])
