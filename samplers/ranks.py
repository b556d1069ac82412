"""Judging a simulation-based calibration study (Talts et al. 2018).

Draw the truth from the prior and data from the truth, sample, and rank the truth among the draws.
If the step is right, the ranks are uniform.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

KEPT_DRAWS = 15
LEVEL = 0.01


def rank(truth, draws, rng):
    """Each quantity's rank from 0 to KEPT_DRAWS, with ties broken at random."""
    gaps = np.array(draws[-KEPT_DRAWS:], float) - np.array(truth, float)
    return (gaps < 0).sum(axis=0) + rng.integers((gaps == 0).sum(axis=0) + 1)


def p_values(found):
    """For each column of ranks, the lesser of a test of the mean and of the bins, doubled."""
    n_bins = KEPT_DRAWS + 1 if len(found) >= 150 else 4
    bins = [np.bincount(ranks * n_bins // (KEPT_DRAWS + 1), minlength=n_bins) for ranks in found.T]
    error = np.arange(KEPT_DRAWS + 1).std() / np.sqrt(len(found))
    shifted = 2 * stats.norm.sf(abs(found.mean(axis=0) - KEPT_DRAWS / 2) / error)
    return np.minimum(1, 2 * np.minimum(shifted, stats.chisquare(bins, axis=1).pvalue))


def passes(found):
    return p_values(found).min() > LEVEL / found.shape[1]


def conclude(found, quantities, name, bug):
    """Write the rank plot, print the verdict, and exit with status 1 on failure."""
    figure = Figure(figsize=(1.7 * len(quantities), 2.1), layout="constrained")
    band = stats.binom.interval(0.99, len(found), 1 / (KEPT_DRAWS + 1))
    axes = figure.subplots(1, len(quantities), sharey=True)
    for axis, quantity, column, p in zip(axes, quantities, found.T, p_values(found), strict=True):
        axis.axhspan(*band, color="0.88")
        axis.hist(column, np.arange(KEPT_DRAWS + 2) - 0.5, color="#0072b2")
        axis.set(title=f"{quantity}\np = {p:.2g}", xlabel="Rank")
        print(f"{quantity:14} p = {p:.2g}")
    figure.savefig(
        Path(__file__).with_name(f"{name}_ranks{f'_{bug}_bug' if bug else ''}.png"), dpi=80
    )
    print("Passed." if passes(found) else "Failed.")
    raise SystemExit(not passes(found))
