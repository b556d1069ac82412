"""Castelloe and Zimmerman's (2002) scale reduction factors for chains that change dimension."""

import numpy as np


def psrf(values: np.ndarray, models: np.ndarray) -> tuple[float, float]:
    """PSRF1 = V / Wc and PSRF2 = Wm / WmWc, equation 9 of uBLU's supplement.

    Each term is a mean square of `values` (chain, draw): about the grand mean, the chains' means,
    the means in each of `models` (chain, draw), and the means in each chain and model.
    """
    chains = np.broadcast_to(np.arange(len(values))[:, None], values.shape)

    def mean_square(groups: np.ndarray) -> float:
        labels = np.unique(groups.ravel(), return_inverse=True)[1]
        means = np.bincount(labels, values.ravel()) / np.bincount(labels)
        freedom = values.size - len(means)
        return ((values.ravel() - means[labels]) ** 2).sum() / freedom if freedom else np.nan

    total, in_chains = mean_square(0 * chains), mean_square(chains)
    in_models, in_both = mean_square(models), mean_square(models * len(values) + chains)
    with np.errstate(invalid="ignore", divide="ignore"):
        return float(np.divide(total, in_chains)), float(np.divide(in_models, in_both))
