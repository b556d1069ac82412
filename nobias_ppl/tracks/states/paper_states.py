"""The states of the paper's model, from the records of its components."""

import numpy as np
import xarray as xr

from nobias_ppl.inference.conditioning import draws_where, most_probable
from nobias_ppl.tracks.data import AXES
from nobias_ppl.tracks.states.alignment import (
    PAIR,
    STATE,
    Variables,
    as_dataset,
    dwell_times,
    label_free,
    match_states,
    single_switch_rates,
)
from nobias_ppl.tracks.states.counting import Grouping, group_components, membership


def paper_states(records: xr.Dataset) -> tuple[list[xr.Dataset], xr.Dataset]:
    """The states at the most probable count, and the label-free quantities of every draw."""
    shape, interval = records["frames"].shape[:2], float(records["frame_interval"][0, 0, 0])
    variance, D, frames, transition = (
        records[name].data.reshape(-1, *records[name].shape[2:])
        for name in ("variance", "D", "frames", "transition")
    )
    frames = frames.sum(axis=1)
    grouping = group_components(variance, frames, transition)
    counts = grouping.n_states.reshape(shape)
    chains, draws = draws_where(counts == most_probable(counts))
    source = (chains * shape[1] + draws).ravel()
    chosen = (x[source] for x in (variance, D, frames, transition))
    found = _states(*chosen, Grouping(*(x[source] for x in grouping)), interval)  # type: ignore[call-arg, arg-type]
    if "covariance" not in records and not np.ptp(D, axis=-1).any():
        found = {name: x for name, x in found.items() if not name.startswith("D_")}
    states = as_dataset(found | {"source": ((), source)}, chains.ravel(), shape[1])
    states.attrs.update(max_states=frames.shape[1], frame_interval=interval)
    return [states], label_free(counts, frames, D.mean(axis=2), variance.mean(axis=2))


def _states(
    variance: np.ndarray,
    D: np.ndarray,
    frames: np.ndarray,
    transition: np.ndarray,
    grouping: Grouping,
    interval: float,
) -> Variables:
    """Every reported quantity, for draws of one count that lie along a single axis."""
    member = membership(grouping, transition)
    own = member * (frames * grouping.counted)[:, None]
    order = match_states(np.log(own @ variance / own.sum(axis=2, keepdims=True) + 1e-300))
    mean_D = np.take_along_axis((own @ D).mean(axis=2) / own.sum(axis=2), order, 1).mean(axis=0)
    member, own = (
        np.take_along_axis(x, order[:, np.argsort(mean_D), None], 1) for x in (member, own)
    )
    weights = own / own.sum(axis=2, keepdims=True)

    # All the motion in a switch is the faster state's, though only part of the time is.
    size = variance.sum(axis=2)
    faster = member * grouping.passing[:, None] * (weights @ size[..., None] > size[:, None])
    motion = frames[:, None] * faster / (faster.sum(axis=1, keepdims=True) + 1e-300)
    D = (own + motion) @ D / (own + frames[:, None] * faster).sum(axis=2, keepdims=True)

    time, matrix = (member @ frames[..., None])[..., 0], weights @ transition @ member.mT
    rates = single_switch_rates(matrix, interval)
    uncounted = frames * ~(grouping.counted | grouping.passing)
    return {
        "D": (STATE, D.mean(axis=2)),
        **{f"D_{AXES[axis]}": (STATE, D[..., axis]) for axis in range(D.shape[2])},
        "occupancy": (STATE, time / time.sum(axis=1, keepdims=True)),
        "dwell_time": (STATE, dwell_times(rates)),
        "transition_matrix": (PAIR, matrix),
        "rate": (PAIR, rates),
        "step_variance": (STATE, (weights @ variance).mean(axis=2)),
        "uncounted_share": ((), uncounted.sum(axis=1) / frames.sum(axis=1)),
        "membership": (("state", "slot"), member),
    }
