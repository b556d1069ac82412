"""Putting the components of a model's own variables in order, where the model cannot tell."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import xarray as xr
from pytensor.graph.replace import graph_replace

from nobias_ppl.inference.model_graph import parents
from nobias_ppl.tracks.hdp.block import is_a
from nobias_ppl.tracks.hdp.distributions import InitialStatesRV, StateWeightsRV, StickyTransitionsRV
from nobias_ppl.tracks.likelihood import TrackRV
from nobias_ppl.tracks.states.camera_states import apparent
from nobias_ppl.tracks.states.counting import MIN_SHARE

_CHECKED_DRAWS, _CHECKED_LIKELIHOODS = 30, 4


def is_row(variable: Any) -> bool:
    return any(is_a(variable, op) for op in (StateWeightsRV, InitialStatesRV, StickyTransitionsRV))


def slot_dims(model: pm.Model, length: int) -> tuple[str, ...]:
    """The named dimensions that run over the components.

    They are those of the HDP's variables. Without one, they are all that have this length.
    """
    rows = [variable for variable in model.free_RVs if is_row(variable)]
    named = [dim for rv in rows for dim in model.named_vars_to_dims.get(rv.name, ()) if dim]
    sized = [
        dim for dim, values in model.coords.items() if values is not None and len(values) == length
    ]
    return tuple(dict.fromkeys(named if rows else sized))


def relabel(model: pm.Model, aligned: xr.DataTree, dims: tuple[str, ...]) -> xr.Dataset:
    """The posterior with each draw's occupied components first, from slow to fast.

    It is left as it is unless the model gives every sorted draw the density of the draw itself.
    Otherwise the labels mean something, and a draw in another order would be a draw of another
    model. Deterministic variables are computed again.
    """
    posterior, order = aligned["posterior"].to_dataset(), _order(aligned)
    length = order.shape[-1]
    changed = np.argwhere((order != np.arange(length)).any(axis=-1))
    if not len(changed) or any(variable.name not in posterior for variable in model.free_RVs):
        return posterior
    moved, labelled = posterior.copy(), []
    for variable in model.free_RVs:
        values = posterior[variable.name].data
        names = model.named_vars_to_dims.get(variable.name) or (None,) * variable.ndim
        for axis, name in enumerate(names):
            if values.shape[axis + 2] == length and (name is None or name in dims):
                shape = [*order.shape[:2], *(-1 if a == axis else 1 for a in range(variable.ndim))]
                values = np.take_along_axis(values, order.reshape(shape), axis + 2)
                labelled.append(variable)
        moved[variable.name] = posterior[variable.name].copy(data=values)

    tracks = [rv for rv in model.observed_RVs if is_a(rv, TrackRV)]
    others = [x for x in (*model.basic_RVs, *model.potentials) if x not in tracks and not is_row(x)]
    # A Potential may be slack at most draws and bind at a few, so then each is checked.
    every = set(labelled).intersection(parents(model, model.potentials))
    vectors = [
        rv for rv in model.free_RVs if is_a(rv, StickyTransitionsRV) and rv.owner.inputs[-1].ndim
    ]
    checks = (
        (others + vectors, len(changed) if every else _CHECKED_DRAWS),
        (tracks, _CHECKED_LIKELIHOODS),
    )
    for factors, times in checks:
        density = evaluator(model, [log_density(model, factor).sum() for factor in factors])
        for at in changed[np.unique(np.linspace(0, len(changed) - 1, times).astype(int))]:
            before, after = (np.sum(density(draws, tuple(at))) for draws in (posterior, moved))
            if not abs(after - before) < 1e-6 + (2e-6 * abs(before) if factors is tracks else 0):
                return posterior

    derived = [x for x in model.deterministics if set(labelled).intersection(parents(model, [x]))]
    compute = evaluator(model, derived)
    found = [compute(moved, at) for at in np.ndindex(order.shape[:2])] if derived else []
    for variable, values in zip(derived, zip(*found, strict=True), strict=True):
        old = posterior[variable.name]
        moved[variable.name] = old.copy(data=np.reshape(values, old.shape))
    return moved


def _order(aligned: xr.DataTree) -> np.ndarray:
    """(chain, draw, slot) the components in use from slow to fast, and then the empty ones."""
    records = aligned["components"].to_dataset()
    if "variance" in records:
        frames = records["frames"].sum("likelihood")
        unused = (frames < MIN_SHARE * frames.sum("slot")).data
        return np.lexsort((records["variance"].mean("axis").data, unused))
    first = records.isel(likelihood=0)
    arrays = {str(name): array.data for name, array in first.items()}
    size = apparent(arrays, float(first["frame_interval"][0, 0]))[1]
    slots = np.arange(records.sizes["slot"])
    unused = slots >= records["n_components"].data[..., None]
    return np.lexsort((np.where(unused, slots, size), unused))


def log_density(model: pm.Model, factor: Any) -> Any:
    if factor in model.potentials:
        return factor
    value = model.rvs_to_values[factor] if factor in model.observed_RVs else factor.type()
    density = pm.logp(factor, value, warn_rvs=False)
    return density if factor in model.observed_RVs else graph_replace(density, {value: factor})


def evaluator(model: pm.Model, tensors: list[Any]) -> Callable[[xr.Dataset, Any], list[np.ndarray]]:
    """The tensors as a function of a posterior and the place of one of its draws."""
    inputs = parents(model, tensors)
    function = pytensor.function(inputs, tensors, mode="FAST_COMPILE", on_unused_input="ignore")
    return lambda draws, at: function(*(draws[variable.name].data[at] for variable in inputs))
