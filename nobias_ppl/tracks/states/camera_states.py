"""The states of the camera model, from its records. Every component in use is a state."""

import numpy as np
import xarray as xr
from scipy.linalg import expm

from nobias_ppl.inference.conditioning import draws_where, most_probable
from nobias_ppl.tracks.camera.parameters import NO_RADIUS
from nobias_ppl.tracks.data import AXES
from nobias_ppl.tracks.motion import (
    CUSTOM,
    KINDS,
    LONGEST_LAG,
    Motion,
    chance_in_slab,
    reported_lags,
)
from nobias_ppl.tracks.states.alignment import (
    PAIR,
    STATE,
    Variables,
    as_dataset,
    continuous_rates,
    dwell_times,
    label_free,
    match_states,
)

Arrays = dict[str, np.ndarray]
_SHOWN = 0.9
"""The probability of a focal slab or a search radius from which its size is reported."""
_ONE_FRAME, _EIGHT_FRAMES = 2, 7
"""Places among the reported lags."""


def _msd(records: Arrays, lags: np.ndarray, interval: float) -> np.ndarray:
    """(..., components, lags) one likelihood's MSD. Each component may have its own ``lags``."""
    kinds = records["kind"]
    lags = np.broadcast_to(lags, (*kinds.shape, lags.shape[-1]))
    found = np.empty(lags.shape)
    for index in np.unique(kinds).astype(int):
        here, curve = kinds == index, KINDS[index].msd
        if curve is None:  # Between the lags of a modeler's table, the curve is a power law.
            known = np.log(np.append(reported_lags(interval), LONGEST_LAG))
            order = np.argsort(known)
            tables = np.log(records["msd"][here][:, -len(known) - 1 : -1] + 1e-300)[:, order]
            pairs = zip(np.log(lags[here]), tables, strict=True)
            found[here] = np.exp([np.interp(x, known[order], table) for x, table in pairs])
        else:
            values = records["D"].mean(axis=-1), *(records[name] for name in Motion._fields[1:])
            motion = Motion(*(x[here][:, None] for x in values))
            found[here] = curve(lags[here], motion, interval, records["D"].shape[-1])
    return found


@np.errstate(divide="ignore", invalid="ignore")
def apparent(records: Arrays, interval: float) -> tuple[np.ndarray, np.ndarray]:
    """(..., components) the lag for which a molecule is followed in each, and its D at that lag.

    The lag is the mean run before a switch or a loss from focus. A D from any longer lag would
    rest on the kind of motion, and not on the data.
    """
    step = _msd(records, np.array([interval]), interval)[..., 0]
    blur, depth = (records[name][..., None] for name in ("exposure", "focal_depth"))
    seen = np.where(depth > 0, chance_in_slab(depth, step * (1 - blur / interval / 3) + 1e-30), 1)
    ending = 1 - np.diagonal(records["transition"], axis1=-2, axis2=-1) * seen
    lag = np.clip(interval / np.maximum(ending, 1e-12), interval, max(interval, LONGEST_LAG))
    return lag, _msd(records, lag[..., None], interval)[..., 0] / (2 * lag)


def camera_states(records: xr.Dataset, keep_order: bool) -> tuple[list[xr.Dataset], xr.Dataset]:
    """The states at the most probable count, and label-free quantities of every draw.

    The first dataset pools the likelihoods. If there are several, one for each follows.
    """
    counts = records["n_components"].data.astype(int)
    intervals = records["frame_interval"].data[0, 0]
    by_slot = records.isel(slot=slice(counts.max()), next_slot=slice(counts.max()))
    each = [
        {
            str(name): array.data[:, :, index].reshape(counts.size, *array.shape[3:])
            for name, array in by_slot.data_vars.items()
            if "likelihood" in array.dims
        }
        for index in range(len(intervals))
    ]
    for own, interval in zip(each, intervals, strict=True):
        own["curve"] = _msd(own, reported_lags(interval), interval)
        own["lag"], own["apparent"] = apparent(own, interval)
    frames = np.array([own["frames"] for own in each])
    weights = (frames + 1e-9) / (frames + 1e-9).sum(axis=0)
    D = (weights * [own["apparent"] for own in each]).sum(axis=0)
    step = (weights * [own["curve"][..., _ONE_FRAME] for own in each]).sum(axis=0)
    every = label_free(counts, frames.sum(axis=0), D, step)

    count = most_probable(counts)
    at_count = np.flatnonzero(counts == count)
    order = np.tile(np.arange(count), (counts.size, 1))
    if not keep_order:
        order[at_count] = _order(each[0], D, at_count, count)
    chains, draws = draws_where(counts == count)
    source = (chains * counts.shape[1] + draws).ravel()
    kinds = np.take_along_axis(each[0]["kind"][source], order[source], 1).astype(int)
    chances = (kinds[..., None] == np.arange(len(KINDS))).mean(axis=0)
    motion = chances.argmax(axis=1)
    alike = _draws_of_kind((kinds == motion).reshape(*draws.shape, count))

    found = [
        _states(_in_order(own, by_slot, source, order[source]), interval, motion, alike)
        for own, interval in zip(each, intervals, strict=True)
    ]
    if len(found) > 1:
        time = np.take_along_axis(frames[:, source], order[None, source], 2)
        found.insert(0, _pooled(found, time, intervals))
    slots = np.arange(records.sizes["slot"])
    common: Variables = {
        "source": ((), source),
        "has_motion": (STATE, (kinds == motion).astype(np.int8)),
        "membership": (("state", "slot"), (order[source, :, None] == slots).astype(np.int8)),
    }
    shown = slice(CUSTOM, None) if CUSTOM in motion else slice(CUSTOM)
    datasets = []
    for variables, interval in zip(found, [intervals[0], *intervals], strict=False):
        states = as_dataset(variables | common, chains.ravel(), counts.shape[1])
        states["motion_probability"] = ("state", "kind"), chances[:, shown]
        names = np.array([kind.name for kind in KINDS], object)
        labels = {"motion": ("state", names[motion]), "kind": names[shown]}
        states = states.assign_coords(labels | {"lag": reported_lags(interval)})
        datasets.append(states.assign_attrs(max_states=len(slots), frame_interval=interval))
    return datasets, every


def _order(records: Arrays, speeds: np.ndarray, draws: np.ndarray, count: int) -> np.ndarray:
    """(draws, states) each state's component, with the states from slow to fast."""
    D = records["D"][draws, :count]
    shape = (D + 1e-300) / (D.mean(axis=-1, keepdims=True) + 1e-300)
    curve = records["curve"][draws, :count]
    # What the noise hides does not tell states apart.
    noise = 0.01 * records["localization_error"][draws, :count, :1] ** 2 + 1e-300
    sizes = np.dstack([curve[..., [_ONE_FRAME]] * shape, curve[..., _EIGHT_FRAMES]]) + noise
    # Two states of one speed may still differ much in their shares and in how long they last.
    frames, stay = records["frames"][draws, :count], records["transition"].diagonal(0, 1, 2)
    kinetics = frames / frames.sum(axis=1, keepdims=True) + 0.01, 1.01 - stay[draws, :count]
    order = match_states(np.log(np.dstack([sizes, *kinetics])))
    typical = np.median(np.take_along_axis(speeds[draws], order, 1), axis=0)
    return order[:, np.argsort(typical, kind="stable")]


def _draws_of_kind(same: np.ndarray) -> np.ndarray:
    """(draws, states) for each state, the draws in which it has its kind, repeated to full length.

    ``same`` is (chain, draw, state). A chain in which a state never has it borrows from the others.
    """
    n_chains, length, count = same.shape
    found = np.empty(same.shape, int)
    for chain, k in np.ndindex(n_chains, count):
        own = chain * length + np.flatnonzero(same[chain, :, k])
        own = own if len(own) else np.flatnonzero(same[..., k])
        found[chain, :, k] = own[np.arange(length) * len(own) // length]
    return found.reshape(-1, count)


def _in_order(own: Arrays, records: xr.Dataset, source: np.ndarray, order: np.ndarray) -> Arrays:
    rows, found = source[:, None], {}
    for name, values in own.items():
        if name == "transition":
            found[name] = values[rows[..., None], order[..., None], order[:, None]]
        else:
            by_slot = name not in records or "slot" in records[name].dims
            found[name] = values[rows, order] if by_slot else values[source]
    return found


def _states(own: Arrays, interval: float, motion: np.ndarray, alike: np.ndarray) -> Variables:
    """Every reported quantity of one likelihood, whose records are in the states' order.

    What only one kind of motion has, and the MSD, come from each state's draws ``alike``.
    """
    of_kind = alike, np.arange(len(motion))
    D, rates = own["D"].mean(axis=2), continuous_rates(own["transition"], interval)
    share, steps = (
        own[k] / (own[k].sum(axis=1, keepdims=True) + 1e-300) for k in ("frames", "steps")
    )
    errors = np.abs(own["localization_error"]) * own["typical_noise"][:, None]
    # Only in a corral or a run is there a second D: that of the diffusion within it.
    inner = np.array([KINDS[index].has_inner_D for index in motion])
    by_state = {
        "D": np.where(inner, D[of_kind], own["apparent"]),
        "apparent_D": own["apparent"],
        "apparent_lag": own["lag"],
        "occupancy": share,
        "step_share": steps,
        "dwell_time": dwell_times(rates),
        "n_switches": own["exits"],
        "spread": own["spread"],
        "exponent_spread": own["exponent_spread"],
    }
    if np.ptp(own["D"], axis=2).any():
        shape = np.moveaxis(own["D"], 2, 0) / (D + 1e-300)
        by_state |= {f"D_{axis}": by_state["D"] * x for axis, x in zip(AXES, shape, strict=False)}
    for index, kind in enumerate(KINDS):
        if kind.shape:
            by_state[kind.shape.name] = np.where(
                motion == index, np.abs(own[kind.shape.name][of_kind]), np.nan
            )
    by_state["K"] = D[of_kind] * interval ** (1 - by_state["exponent"])
    if np.ptp(errors, axis=1).any():
        by_state["state_localization_error"] = errors[..., :2].mean(axis=2)

    typical = (share[..., None] * errors).sum(axis=1)
    shared = {"localization_error": typical[:, :2].mean(axis=1)}
    if typical.shape[1] == 3:
        shared["localization_error_z"] = typical[:, 2]
    shared |= {
        name: own[name] for name in ("exposure", "outlier_share", "stray_share", "error_spread")
    }
    if (own["search_radius"] < NO_RADIUS).mean() > _SHOWN:
        shared["search_radius"] = np.where(
            own["search_radius"] < NO_RADIUS, own["search_radius"], np.nan
        )
    if own["bleaching_rate"].any():
        shared["bleaching_rate"] = own["bleaching_rate"]
    if (own["focal_depth"] > 0).mean() > _SHOWN:
        shared["focal_depth"] = np.where(own["focal_depth"] > 0, own["focal_depth"], np.nan)
    return {
        **{name: (STATE, values) for name, values in by_state.items()},
        **{name: ((), values) for name, values in shared.items()},
        "transition_matrix": (PAIR, own["transition"]),
        "rate": (PAIR, rates),
        "msd": (("state", "lag"), own["curve"][of_kind]),
    }


def _pooled(each: list[Variables], time: np.ndarray, intervals: np.ndarray) -> Variables:
    """Means over the likelihoods, by their (likelihoods, draws, states) frames.

    The transition matrix and the MSD are for the first one's frame interval.
    """
    time = time * intervals[:, None, None] + 1e-300
    pooled: Variables = {}
    for name in (name for name in each[0] if all(name in own for own in each)):
        dims, values = each[0][name][0], np.array([own[name][1] for own in each])
        weights = (time if dims else time.sum(axis=2)).reshape(
            *values.shape[:3], *[1] * (values.ndim - 3)
        )
        if name == "msd":
            weights = weights * (intervals == intervals[0])[:, None, None, None]
        pooled[name] = dims, (weights * values).sum(axis=0) / weights.sum(axis=0)
    rates, shares = pooled["rate"][1], time / time.sum(axis=2, keepdims=True)
    if np.ptp(intervals):
        generator = rates - np.eye(rates.shape[1]) * rates.sum(axis=2, keepdims=True)
        pooled["transition_matrix"] = PAIR, expm(generator * intervals[0])
    overall = time.sum(axis=2, keepdims=True) / time.sum(axis=(0, 2))[:, None]
    return pooled | {
        "dwell_time": (STATE, dwell_times(rates)),
        "occupancy": (STATE, (overall * shares).sum(axis=0)),
        "step_share": (STATE, (overall * [own["step_share"][1] for own in each]).sum(axis=0)),
        "n_switches": (STATE, np.sum([own["n_switches"][1] for own in each], axis=0)),
        "occupancy_by_likelihood": (("likelihood", "state"), shares.transpose(1, 0, 2)),
    }
