"""Putting the components of a model's own variables in order, where the model cannot tell."""

import numpy as np
import pymc as pm
import xarray as xr

from nobias_ppl.tracks.hdp.block import HDPBlock
from nobias_ppl.tracks.states.counting import MIN_SHARE


def relabel(model: pm.Model, hdp: HDPBlock, aligned: xr.DataTree, lag: bool) -> xr.Dataset:
    """The posterior with the occupied components of each draw first, from slow to fast.

    It is left as it is if components have priors or roles of their own: then their labels mean
    something, and a draw in another order would be a draw of another model. With ``lag``, each
    draw is described by the next draw's records.
    """
    posterior, records = aligned["posterior"].to_dataset(), aligned["components"].to_dataset()
    records = records.isel(draw=np.minimum(records["draw"].data + lag, records.sizes["draw"] - 1))
    component = model.named_vars_to_dims.get(hdp.weights.name, (None,))[0]
    axes = {
        name: [i for i, dim in enumerate(dims) if dim == component]
        for name, dims in model.named_vars_to_dims.items()
    }
    axes |= {rv.name: [0] for rv in (hdp.weights, *hdp.initials)} | {
        rv.name: [0, 1] for rv in hdp.transitions
    }
    if not _is_exchangeable(model, hdp, axes):
        return posterior
    variance = records["variance"].mean("axis").to_numpy()
    frames = records["frames"].sum("likelihood")
    empty = (frames < MIN_SHARE * frames.sum("component")).to_numpy()
    in_use = records["n_components"].to_numpy()[..., None] if "n_components" in records else np.inf
    order = np.lexsort(
        (variance, empty, np.broadcast_to(np.arange(hdp.max_states) >= in_use, empty.shape))
    )
    for name, array in posterior.data_vars.items():
        values = array.to_numpy()
        for axis in axes.get(name, []):
            shape = [*order.shape[:2], *(-1 if a == axis else 1 for a in range(values.ndim - 2))]
            values = np.take_along_axis(values, order.reshape(shape), axis + 2)
        posterior[name] = array.copy(data=values)
    return posterior


def _is_exchangeable(model: pm.Model, hdp: HDPBlock, axes: dict[str, list[int]]) -> bool:
    """Whether the log density at a random point survives a cycle and a swap of the components."""
    rng, length = np.random.default_rng(0), hdp.max_states
    point = model.initial_point(random_seed=0)
    names = {model.rvs_to_values[rv].name: rv for rv in model.free_RVs}
    if hdp.n_states in model.free_RVs:
        point[hdp.n_states.name] = np.array(length)
    for name, variable in names.items():
        if variable in hdp.variables:
            point[name] = rng.dirichlet(np.ones(length), point[name].shape[:-1])
        elif variable.dtype.startswith("float"):
            change = 0.1 * rng.normal(size=point[name].shape[:1]).reshape(
                (-1,) + (1,) * (point[name].ndim - 1)
            )
            change = change.reshape(()) if not point[name].ndim else change
            transformed = model.rvs_to_transforms[variable] is not None
            point[name] = np.asarray(
                point[name] * np.exp(change) + change * (transformed or point[name].ndim < 3)
            )
    density = model.compile_logp(mode="FAST_COMPILE")
    values = []
    for order in (np.arange(length), np.roll(np.arange(length), 1), np.arange(length)[::-1]):
        moved = dict(point)
        for name, variable in names.items():
            for axis in axes.get(variable.name, []):
                if moved[name].shape[axis : axis + 1] != (length,):
                    return False
                moved[name] = np.take(moved[name], order, axis)
        values.append(float(density(moved)))
    return bool(np.isfinite(values).all() and np.ptp(values) < 1e-3 + 1e-7 * abs(values[0]))
