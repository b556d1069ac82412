"""Mixtures of known signatures in known proportions."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.unmixing.expression import check_shape

SIGNATURES = ("dense", "sparse", "tissue")


class MixtureTruth(NamedTuple):
    signatures: np.ndarray  # (genes, factors)
    scores: np.ndarray  # (samples, factors)
    noise_variance: float


def simulate_mixtures(
    n_genes: int = 512,
    n_samples: int = 128,
    n_factors: int = 3,
    *,
    signatures: str = "dense",
    snr_db: float = 20.0,
    concentration: float = 1.0,
    n_pure: int = 0,
    depth: float | None = None,
    random_seed: int | None = None,
) -> tuple[pd.DataFrame, MixtureTruth]:
    """A genes × samples matrix and its truth. The defaults are the scenario of uBLU's supplement.

    Args:
        signatures: ``"dense"`` entries are gamma with shape 2 and mean 100. ``"sparse"`` zeroes
            three quarters of them. ``"tissue"`` has log-normal gene levels over several decades,
            with heavy-tailed differences between factors.
        snr_db: the signal's mean square over the variance of normal noise, which can make a value
            negative.
        concentration: of the scores' symmetric Dirichlet.
        n_pure: pure samples of each factor, which come first.
        depth: if given, the values are Poisson counts with no other noise, and samples' totals
            vary about this number. Signatures then have equal totals.
    """
    if signatures not in SIGNATURES:
        raise InputError(
            f"signatures is {signatures!r}: it must be one of {', '.join(SIGNATURES)}."
        )
    positive = min(n_genes, n_samples, n_factors, concentration, 1 if depth is None else depth) > 0
    if not (positive and np.isfinite(snr_db) and 0 <= n_pure * n_factors <= n_samples):
        raise InputError("Give positive sizes, and no more pure samples than there are samples.")
    check_shape("The simulation", n_genes, max(n_samples, n_factors))
    rng = np.random.default_rng(random_seed)
    shape = n_genes, n_factors
    if signatures == "tissue":
        logs = rng.normal(4, 1.5, (n_genes, 1)) + np.clip(0.5 * rng.standard_t(3, shape), -4, 4)
        levels = np.exp(logs)
    else:
        levels = rng.gamma(2, 50, shape) * (
            rng.random(shape) < (0.25 if signatures == "sparse" else 1)
        )
    scores = rng.dirichlet(np.full(n_factors, concentration), n_samples)
    scores[: n_pure * n_factors] = np.repeat(np.eye(n_factors), n_pure, axis=0)
    if depth is None:
        values: np.ndarray = levels @ scores.T
        variance = float(np.einsum("gi,gi->", values, values) / values.size / 10 ** (snr_db / 10))
        for row in values:
            row += rng.normal(0, np.sqrt(variance), n_samples)
    else:
        levels *= 1e6 / levels.sum(axis=0)
        values = rng.poisson(levels @ scores.T * depth / 1e6 * rng.lognormal(0, 0.5, n_samples))
        variance = float("nan")
    genes = pd.Index([f"gene_{g}" for g in range(n_genes)], name="gene")
    frame = pd.DataFrame(values, genes, [f"sample_{i}" for i in range(n_samples)], copy=False)
    return frame, MixtureTruth(levels, scores, variance)
