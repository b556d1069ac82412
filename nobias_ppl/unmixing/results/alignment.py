"""Giving each factor one label across draws and chains, and finding what the step recorded."""

import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment

from nobias_ppl.inference.conditioning import draws_where, most_probable
from nobias_ppl.unmixing.subspace.record import Subspace

_MONITORED_SAMPLES = 24


def matching_orders(vertices: np.ndarray, n_named: int = 0) -> np.ndarray:
    """(draws, R) the order of each draw's unnamed factors that is most like the other draws'.

    `vertices` is (draws, R, K). The factors keep the places that they hold in most draws.
    """
    free, rows = vertices[:, n_named:], np.arange(len(vertices))[:, None]
    reference, order = free[-1], np.zeros(free.shape[:2], int)
    for _ in range(10 if free.shape[1] else 0):
        previous, likeness = order, reference @ free.transpose(0, 2, 1)
        order = np.array([linear_sum_assignment(pairs, maximize=True)[1] for pairs in likeness])
        reference = free[rows, order].mean(axis=0)
        if (order == previous).all():
            break
    visits = (order[:, None, :] == np.arange(free.shape[1])[:, None]).sum(axis=0)
    order = order[:, linear_sum_assignment(visits, maximize=True)[1]]
    return np.column_stack([np.tile(np.arange(n_named), (len(order), 1)), n_named + order])


def relabelled(idata: xr.DataTree, names: list[str]) -> xr.DataTree:
    """With the factors of each count matched, most abundant first, in the variables of `names`.

    These are the vertices, the scores, and any other array whose last axis is the factor.
    """
    posterior, counts = (
        idata["posterior"].to_dataset(),
        idata["sample_stats"]["n_factors"].to_numpy(),
    )
    vertices, scores = (posterior[name].to_numpy() for name in names[:2])
    orders = np.broadcast_to(np.arange(vertices.shape[2]), vertices.shape[:3]).copy()
    for count in np.unique(counts):
        here = counts == count
        order = matching_orders(vertices[here][:, :count])
        abundance = np.take_along_axis(scores.mean(axis=2)[here], order, axis=1).mean(axis=0)
        orders[here, :count] = order[:, np.argsort(-abundance)]
    layouts = (orders[..., None], 2), (orders[:, :, None], 3), (orders, 2)
    for name, (order, axis) in zip(names, layouts, strict=False):
        array = np.take_along_axis(posterior[name].to_numpy(), order, axis=axis)
        posterior[name] = posterior[name].copy(data=array)
    idata["posterior"] = posterior
    return idata


def recorded(idata: xr.DataTree, name: str) -> xr.DataArray | None:
    """A variable of the posterior or, as plain ``pm.sample`` leaves the step's records, a stat."""
    return idata["posterior"].data_vars.get(name, idata["sample_stats"].data_vars.get(name))


def factors_at_mode(
    idata: xr.DataTree, subspace: Subspace, vertices_name: str, scores_name: str
) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray, np.ndarray]:
    """The draws at the most probable count, and their matched vertices and scores, unpadded."""
    counts = idata["sample_stats"]["n_factors"].to_numpy()
    count = most_probable(counts)
    kept = draws_where(counts == count)
    vertices = idata["posterior"][vertices_name].to_numpy()[..., :count, : count - 1][kept]
    scores = np.asarray(recorded(idata, scores_name))[..., :count][kept]
    if scores_name in idata["posterior"] and "yields" not in idata["sample_stats"]:
        order = matching_orders(
            vertices.reshape(kept[1].size, count, count - 1), len(subspace.types)
        )
        order = order.reshape(vertices.shape[:3])
        vertices = np.take_along_axis(vertices, order[..., None], axis=2)
        scores = np.take_along_axis(scores, order[:, :, None], axis=3)
    return kept, vertices, scores


def monitored(
    idata: xr.DataTree, subspace: Subspace, vertices_name: str, scores_name: str = "scores"
) -> dict[str, np.ndarray]:
    """The number of factors and, at the most probable, the vertices and some samples' scores."""
    _, vertices, scores = factors_at_mode(idata, subspace, vertices_name, scores_name)
    stride = -(-scores.shape[2] // _MONITORED_SAMPLES)
    counts = idata["sample_stats"]["n_factors"].to_numpy()
    return {"n_factors": counts, "vertices": vertices, "scores": scores[:, :, ::stride]}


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
