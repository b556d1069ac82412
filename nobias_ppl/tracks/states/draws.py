"""From what a track step records to aligned draws of the states that are reported.

``find_states`` reads nothing but the InferenceData, so it serves plain ``pm.sample`` too.
"""

import numpy as np
import xarray as xr

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.states.camera_states import camera_states
from nobias_ppl.tracks.states.paper_states import paper_states

_BOOKKEEPING = ("source", "membership", "has_motion")
PREFIX = "component_"
"""What the name of each record starts with, among the sampler's statistics."""
_SLOTS, _PAIRS = ("likelihood", "slot"), ("likelihood", "slot", "next_slot")
_DIMS = {
    "transition": _PAIRS,
    "msd": (*_SLOTS, "node"),
    "covariance": ("slot", "axis", "other_axis"),
    "typical_noise": ("likelihood", "axis"),
    "log_evidence": ("count",),
    "frames": _SLOTS,
    "frame_interval": ("likelihood",),
}


def find_states(
    idata: xr.DataTree, *, names: list[str] | None = None, keep_order: bool = False
) -> xr.DataTree:
    """The result with the groups ``states`` and ``components``, from the draws of a track step.

    A result that has its states is returned as it is. With several likelihoods, ``states`` pools
    them by the time that each observes, and each also gets a group ``states_NAME``.

    Args:
        names: the likelihoods' names, in the model's order. By default they are numbered.
        keep_order: list the states as the model does, and not from slow to fast.
    """
    if "states" in idata.children:
        return idata
    stats = idata["sample_stats"].to_dataset() if "sample_stats" in idata.children else xr.Dataset()
    recorded = [str(name) for name in stats if str(name).startswith(PREFIX)]
    if not recorded:
        raise InputError("This is not a fit of tracks: it has no states, and no records of them.")
    is_camera = f"{PREFIX}kind" in recorded
    records = xr.Dataset(
        {
            name.removeprefix(PREFIX): _labelled(
                name.removeprefix(PREFIX), stats[name].data, is_camera
            )
            for name in recorded
        },
        {"chain": stats["chain"], "draw": stats["draw"]},
    )
    (pooled, *each), label_free = (
        camera_states(records, keep_order) if is_camera else paper_states(records)
    )
    stats = stats.drop_vars(recorded)
    stats = stats.drop_dims([dim for dim in stats.dims if str(dim).startswith(PREFIX)])
    groups = {name: group.to_dataset() for name, group in idata.children.items()}
    groups |= {"sample_stats": stats.assign(label_free), "states": pooled, "components": records}
    groups |= {
        f"states_{name}": x for name, x in zip(names or range(len(each)), each, strict=False)
    }
    result = xr.DataTree.from_dict(groups)
    result.attrs.update(idata.attrs)
    return result


def _labelled(name: str, values: np.ndarray, is_camera: bool) -> tuple[tuple[str, ...], np.ndarray]:
    """The camera step records for each likelihood, and the paper's step has only one."""
    dims = _DIMS.get(name, (*_SLOTS, "axis")[0 if is_camera else 1 :])
    dims = dims[1:] if name == "transition" and not is_camera else dims
    return ("chain", "draw", *dims[: values.ndim - 2]), values


def states_group(idata: xr.DataTree, likelihood: str | None = None) -> xr.Dataset:
    """The states of a fit, or those that one of its likelihoods sees."""
    idata = find_states(idata)
    own = [name.removeprefix("states_") for name in idata.children if name.startswith("states_")]
    if likelihood is not None and own and likelihood not in own:
        raise InputError(f"There is no likelihood {likelihood!r}. The fit has {own}.")
    return idata[f"states_{likelihood}" if likelihood in own else "states"].to_dataset()


def state_draws(idata: xr.DataTree, likelihood: str | None = None) -> xr.Dataset:
    """All that is reported for each state, with the draws along one dimension, ``sample``."""
    states = states_group(idata, likelihood).drop_vars(_BOOKKEEPING, errors="ignore")
    return states.stack(sample=("chain", "draw"), create_index=False).transpose("sample", ...)
