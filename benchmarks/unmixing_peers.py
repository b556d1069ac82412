"""What the unmixing benchmarks share: NMF, VCA, NNLS, ν-SVR, and the scoring of proportions."""

import warnings

import numpy as np
from scipy.optimize import linear_sum_assignment, nnls
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import NuSVR

import nobias_ppl as nb
from nobias_ppl.unmixing.subspace.axes import Scaling, principal_axes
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
    even = Scaling(*map(np.ones, (*values.shape, values.shape[1])))
    axes = principal_axes(values, even, n_factors - 1)
    points = axes.whitened * np.sqrt(axes.eigenvalues[: n_factors - 1] / axes.eigenvalues[0])
    lifted = np.column_stack([points, np.full(len(points), 1e4)])
    corners = lifted[vertex_components(axes.whitened)]
    return np.array([nnls(corners.T, point)[0] for point in lifted])


def least_squares(frame, reference):
    """Non-negative least squares of each sample on the reference, rescaled to shares.

    Each gene is divided by its level plus the mean level. Unweighted, a few high genes decide it.
    """
    genes = frame.index.intersection(reference.index)
    signatures, values = reference.loc[genes].to_numpy(), frame.loc[genes].to_numpy()
    scale = signatures.mean(axis=1, keepdims=True) + signatures.mean()
    amounts = np.array([nnls(signatures / scale, column)[0] for column in (values / scale).T])
    return amounts / amounts.sum(axis=1, keepdims=True)


def support_vectors(frame, reference):
    """Linear ν-SVR of each standardised sample, at the best of three ν (Newman et al. 2015)."""
    signatures, found = reference.to_numpy(), []
    signatures = (signatures - signatures.mean()) / signatures.std()
    for column in frame.loc[reference.index].to_numpy().T:
        sample, fits = (column - column.mean()) / column.std(), []
        for nu in (0.25, 0.5, 0.75):
            weights = NuSVR(nu=nu, kernel="linear").fit(signatures, sample).coef_[0].clip(1e-12)
            fits.append(weights / weights.sum())
        found.append(min(fits, key=lambda shares: ((signatures @ shares - sample) ** 2).sum()))
    return np.array(found)


def best_order(scores, truth):
    return linear_sum_assignment(((truth[:, :, None] - scores[:, None]) ** 2).sum(axis=0))[1]


def rmse(scores, truth):
    return float(np.sqrt(((scores[:, best_order(scores, truth)] - truth) ** 2).mean()))


def accuracy(idata, truth, tolerance=0.0):
    """The scores' RMSE, their 95% intervals' coverage within `tolerance`, and their mean width."""
    tables = [
        table.drop(columns="other", errors="ignore").to_numpy()
        for table in nb.score_tables(idata).values()
    ]
    if tables[0].shape != truth.shape:
        return None, None, None
    named = idata["factors"].attrs["n_named"]
    mean, lower, upper = (
        a[:, slice(None) if named else best_order(tables[0], truth)] for a in tables
    )
    covered = (lower - tolerance <= truth) & (truth <= upper + tolerance)
    return float(np.sqrt(((mean - truth) ** 2).mean())), covered.mean(), (upper - lower).mean()
