"""What the unmixing benchmarks share: NMF, VCA, and the scoring of proportions."""

import warnings

import numpy as np
from scipy.optimize import linear_sum_assignment, nnls
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning

from nobias_ppl.unmixing.subspace.axes import principal_axes
from nobias_ppl.unmixing.subspace.simplex import vertex_components


def highest_genes(values, count=10_000):
    return values[np.argsort(-values.mean(axis=1))[:count]]


def nmf(values, n_factors, starts=3, max_iter=2000):
    """scikit-learn's best of `starts`, with factors rescaled so that scores sum to about one."""
    fits = []
    for start in range(starts):
        model = NMF(n_factors, init="random", random_state=start, max_iter=max_iter)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fits.append(model.fit(np.maximum(values, 0)))
    scores = min(fits, key=lambda model: model.reconstruction_err_).components_.T
    scores = scores * nnls(scores, np.ones(len(scores)))[0]
    return scores / scores.sum(axis=1, keepdims=True)


def vca(values, n_factors):
    """VCA's extreme samples, then least squares on the simplex."""
    axes = principal_axes(values, *map(np.ones, values.shape), n_factors - 1)
    points = axes.whitened * np.sqrt(axes.eigenvalues[: n_factors - 1] / axes.eigenvalues[0])
    lifted = np.column_stack([points, np.full(len(points), 1e4)])
    corners = lifted[vertex_components(axes.whitened)]
    return np.array([nnls(corners.T, point)[0] for point in lifted])


def best_order(scores, truth):
    return linear_sum_assignment(((truth[:, :, None] - scores[:, None]) ** 2).sum(axis=0))[1]


def rmse(scores, truth):
    return float(np.sqrt(((scores[:, best_order(scores, truth)] - truth) ** 2).mean()))


def accuracy(idata, truth, level=0.9, tolerance=0.0):
    """The scores' RMSE, and the share of true scores within `tolerance` of their interval."""
    draws = (
        idata["factors"]["scores"]
        .to_numpy()
        .reshape(-1, len(truth), idata["factors"].sizes["factor"])
    )
    if draws.shape[2] != truth.shape[1]:
        return None, None
    mean = draws.mean(axis=0)
    limits = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    lower, upper = limits[..., best_order(mean, truth)]
    return rmse(mean, truth), float(
        ((lower - tolerance <= truth) & (truth <= upper + tolerance)).mean()
    )
