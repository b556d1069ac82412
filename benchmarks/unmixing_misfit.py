"""Simulated mixtures that misfit the linear model, as real matrices do."""

import numpy as np
import pandas as pd

from benchmarks.as_read import matrix_as_read

LAYOUTS = ("design with pure samples", "design without", "cohort")


def _as_read(values, scale):
    return matrix_as_read(pd.DataFrame(values).add_prefix("s").add_prefix("g", axis=0), scale)


def simulate(seed, n_genes=3000):
    """An ``Expression`` and its true shares. The seed also picks the layout and the assay.

    Two to five types differ gene by gene with heavy tails, have few or no exclusive markers, and
    differ in yield. Eight technical patterns of fading size distort every gene. Odd seeds are
    counts of uneven depth. Even seeds are arrays, with saturation and a background.
    """
    rng = np.random.default_rng(seed)
    count, spread = int(rng.integers(2, 6)), rng.uniform(0.2, 0.7)
    means = rng.normal(4, 1.6, (n_genes, 1))
    levels = np.exp(means + np.clip(spread * rng.standard_t(3, (n_genes, count)), -5, 5))
    marks = rng.random(n_genes) < rng.choice([0, 0.02, 0.1])
    own = np.arange(count) == rng.integers(count, size=n_genes)[marks, None]
    levels[marks] *= np.where(own, 2, rng.lognormal(-4, 1, own.shape))
    levels *= 1e6 / levels.sum(axis=0) * rng.lognormal(0, 0.1, count)

    if LAYOUTS[seed % 3] == "cohort":
        alpha = rng.choice([1, 3, 8]) * rng.lognormal(0, 0.4, count)
        shares = rng.dirichlet(alpha, int(rng.integers(20, 80)))
    else:
        shares = rng.dirichlet(np.full(count, 2.5), count + int(rng.integers(2, 6)))
        shares = shares if seed % 3 else np.vstack([np.eye(count), shares])
        shares = np.repeat(shares, rng.integers(1, 4), axis=0)

    shape, size = (n_genes, len(shares)), rng.uniform(0.02, 0.08)
    patterns = rng.standard_t(5, (n_genes, 8)) * size / np.arange(1, 9) ** 0.7
    distortion = patterns @ rng.normal(size=(8, shape[1])) + rng.normal(0, 0.05, shape)
    values = levels @ shares.T * np.exp(distortion)
    if seed % 2:
        depths = rng.choice([0.1, 1, 10]) * rng.lognormal(0, 0.4, shape[1])
        return _as_read(rng.poisson(values * depths), "counts"), shares
    values = values / (1 + values / rng.uniform(3e3, 3e4))
    values += rng.uniform(5, 40) * rng.lognormal(0, 0.4, (n_genes, 1))
    return _as_read(values * rng.lognormal(0, 0.06, shape), "linear"), shares
