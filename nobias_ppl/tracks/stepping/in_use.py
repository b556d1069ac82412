"""The part of a large model's posterior that is worth reading."""

import numpy as np
import pymc as pm
import xarray as xr

from nobias_ppl.inference.model_graph import parents
from nobias_ppl.tracks.stepping.relabel import evaluator, is_row, log_density

_TRIED_DRAWS = 4


def in_use(model: pm.Model, aligned: xr.DataTree, slot_dims: tuple[str, ...]) -> xr.Dataset:
    """The posterior of the slots that most draws use, with constant and idle variables set aside.

    Those become coordinates, which can be looked up, and which ArviZ does not describe.
    """
    posterior, counts = aligned["posterior"].to_dataset(), aligned["components"]["n_components"]
    idle = _idle(model, posterior)
    used = slice(int(np.quantile(counts, 0.5, method="higher")))
    posterior = posterior.isel(dict.fromkeys(slot_dims, used), missing_dims="ignore")
    constant = [name for name, x in posterior.items() if _has_no_rhat(x.data)]
    return posterior.set_coords([*idle, *constant])


def _has_no_rhat(draws: np.ndarray) -> bool:
    """A constant, or choices of which one is certain, such as the states' kinds."""
    fixed = (draws == draws[0, 0]).all(axis=(0, 1))
    return bool(fixed.all() if draws.dtype.kind == "f" else fixed.any())


def _idle(model: pm.Model, posterior: xr.Dataset) -> list[str]:
    """Parameters that leave the likelihood as it is, such as the size of an effect that is off."""
    inputs = [x for rv in model.observed_RVs for x in rv.owner.inputs]
    if any(variable.name not in posterior for variable in model.free_RVs):
        return []
    names = [
        v.name for v in parents(model, inputs) if v.dtype.startswith("float") and not is_row(v)
    ]
    density = evaluator(model, [log_density(model, rv).sum() for rv in model.observed_RVs])
    places = list(np.ndindex(posterior.sizes["chain"], posterior.sizes["draw"]))
    for at in places[:: -(-len(places) // _TRIED_DRAWS)]:
        before = np.sum(density(posterior, at))
        for name in names.copy():
            values = posterior[name].data
            # The farthest draw gives a value within the variable's support.
            far = places[np.abs(values - values[at]).reshape(len(places), -1).sum(axis=1).argmax()]
            other = posterior[name].copy(data=np.broadcast_to(values[far], values.shape))
            try:
                after = np.sum(density(posterior.assign({name: other}), at))
            except ValueError:  # It does not go with this draw's other values.
                after = -np.inf
            if not abs(after - before) < 1e-3:
                names.remove(name)
    return names
