"""Giving each factor one label across draws and chains, and finding what the step recorded."""

import re
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment

from nobias_ppl.inference.conditioning import draws_where, most_probable
from nobias_ppl.unmixing.subspace.record import Subspace

_MONITORED_SAMPLES = 24
_CLEARLY_BETTER = 1.02


def matching(vertices: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The order of `vertices` (R, K) that brings them nearest to `reference`."""
    return linear_sum_assignment(reference @ vertices.T, maximize=True)[1]


def matching_orders(vertices: np.ndarray, n_named: int = 0) -> np.ndarray:
    """(draws, R) the order of each draw's unnamed factors that is most like the other draws'.

    `vertices` is (draws, R, K). The factors keep the places that they hold in most draws.
    """
    free, rows = vertices[:, n_named:], np.arange(len(vertices))[:, None]
    reference, order = free[-1], np.zeros(free.shape[:2], int)
    for _ in range(10 if free.shape[1] else 0):
        previous, order = order, np.array([matching(draw, reference) for draw in free])
        reference = free[rows, order].mean(axis=0)
        if (order == previous).all():
            break
    visits = (order[:, None, :] == np.arange(free.shape[1])[:, None]).sum(axis=0)
    order = order[:, linear_sum_assignment(visits, maximize=True)[1]]
    return np.column_stack([np.tile(np.arange(n_named), (len(order), 1)), n_named + order])


def relabelled(idata: xr.DataTree, *names: str) -> xr.DataTree:
    """With each count's factors matched, most abundant first, in the vertices and scores named."""
    posterior = idata["posterior"].to_dataset()
    counts = idata["sample_stats"]["n_factors"].to_numpy()
    vertices, scores = (posterior[name].to_numpy() for name in names)
    orders = np.broadcast_to(np.arange(vertices.shape[2]), vertices.shape[:3]).copy()
    for count in np.unique(counts):
        here = counts == count
        order = matching_orders(vertices[here][:, :count])
        abundance = np.take_along_axis(scores.mean(axis=2)[here], order, axis=1).mean(axis=0)
        orders[here, :count] = order[:, np.argsort(-abundance)]
    for name, axis in zip(names, (2, 3), strict=True):
        array = _ordered(posterior[name].to_numpy(), orders, axis)
        posterior[name] = posterior[name].copy(data=array)
    idata["posterior"] = posterior
    return idata


def recorded(idata: xr.DataTree, name: str) -> xr.DataArray | None:
    """A variable of the posterior or, as plain ``pm.sample`` leaves the step's records, a stat."""
    return idata["posterior"].data_vars.get(name, idata["sample_stats"].data_vars.get(name))


class AtMode(NamedTuple):
    """The draws at the most probable count, unpadded and with their factors matched."""

    kept: tuple[np.ndarray, np.ndarray]  # their chains and draws
    vertices: np.ndarray
    scores: np.ndarray
    others: dict[str, xr.Variable]  # the model's other variables


def factors_at_mode(
    idata: xr.DataTree, subspace: Subspace, vertices_name: str, scores_name: str
) -> AtMode:
    posterior, counts = idata["posterior"], idata["sample_stats"]["n_factors"].to_numpy()
    count = most_probable(counts)
    kept = draws_where(counts == count)
    vertices = posterior[vertices_name].to_numpy()[..., :count, : count - 1][kept]
    scores = np.asarray(recorded(idata, scores_name))[..., :count][kept]
    order = np.broadcast_to(np.arange(count), vertices.shape[:3])
    if scores_name in posterior and "yields" not in idata["sample_stats"]:
        flat = vertices.reshape(kept[1].size, count, count - 1)
        order = matching_orders(flat, len(subspace.types)).reshape(order.shape)
    others = {
        str(name): _following(
            xr.Variable(array.dims, array.to_numpy()[kept]), order, subspace.max_factors
        )
        for name, array in posterior.data_vars.items()
        if name not in (vertices_name, scores_name)
    }
    return AtMode(kept, _ordered(vertices, order, 2), _ordered(scores, order, 3), others)


def _ordered(array: np.ndarray, order: np.ndarray, axis: int) -> np.ndarray:
    """With `axis` cut to the factors of `order` (chain, draw, factors), and in that order."""
    others = tuple(k for k in range(2, array.ndim) if k != axis)
    return np.take_along_axis(array, np.expand_dims(order, others), axis)


def _following(draws: xr.Variable, order: np.ndarray, most: int) -> xr.Variable:
    """A user's variable in the factors' `order`, if it lies along them.

    It does along a dimension named ``factor``. Where labels switched, it also does along an unnamed
    one of that length if its draws agree better once they are reordered.
    """
    values, axes = draws.to_numpy(), [k for k in range(2, draws.ndim) if draws.shape[k] == most]
    if "factor" in draws.dims and draws.get_axis_num("factor") in axes:
        return xr.Variable(draws.dims, _ordered(values, order, draws.get_axis_num("factor")))
    unnamed = [k for k in axes if re.search(r"_dim_\d+$", str(draws.dims[k]))]
    gains = [
        _ordered(values, np.sort(order), k).var(axis=(0, 1)).sum()
        / (_ordered(values, order, k).var(axis=(0, 1)).sum() + 1e-300)
        for k in unnamed
    ]
    if max(gains, default=0) < _CLEARLY_BETTER:
        return draws
    axis = unnamed[np.argmax(gains)]
    dims = [*draws.dims[:axis], "factor", *draws.dims[axis + 1 :]]
    return xr.Variable(dims, _ordered(values, order, axis))


def monitored(
    idata: xr.DataTree, subspace: Subspace, vertices_name: str, scores_name: str = "scores"
) -> dict[str, np.ndarray]:
    """The count and, at the most probable, the vertices, some scores, and what follows them."""
    _, vertices, scores, others = factors_at_mode(idata, subspace, vertices_name, scores_name)
    return {name: v.to_numpy() for name, v in others.items() if "factor" in v.dims} | {
        "n_factors": idata["sample_stats"]["n_factors"].to_numpy(),
        "vertices": vertices,
        "scores": some_samples(scores),
    }


def some_samples(scores: np.ndarray) -> np.ndarray:
    """The part of the scores (chain, draw, samples, factors) that convergence is judged on."""
    return scores[:, :, :: -(-scores.shape[2] // _MONITORED_SAMPLES)]


def with_records_in_place(idata: xr.DataTree, subspace: Subspace, likelihood: str) -> xr.DataTree:
    """Move the step's records of each sample out of the stats, to where ArviZ looks for them."""
    stats, posterior = idata["sample_stats"].to_dataset(), idata["posterior"].to_dataset()
    pointwise = stats["log_likelihood"]
    moved = [name for name in ("log_likelihood", "scores") if name in stats]
    if "scores" in stats:
        idata["posterior"] = posterior.assign(scores=stats["scores"])
    idata["sample_stats"] = stats.drop_dims([dim for name in moved for dim in stats[name].dims[2:]])
    pointwise = pointwise.rename({pointwise.dims[-1]: "specimen"})
    pointwise["specimen"] = subspace.samples
    idata["log_likelihood"] = xr.Dataset({likelihood: pointwise})
    return idata
