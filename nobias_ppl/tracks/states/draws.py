"""From the draws of components to aligned draws of the states that are reported."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from nobias_ppl.tracks.data import AXES
from nobias_ppl.tracks.states.counting import Grouping, group_components, match_states, membership

_Variables = dict[str, tuple[tuple[str, ...], np.ndarray]]


class Components(NamedTuple):
    """What a track step records at each draw. Every array starts with (chain, draw).

    Attributes:
        variance: (..., components, dims) the step variance by which states are told apart.
        D: (..., components, dims).
        frames: (..., likelihoods, components) the frames in each, along one draw of the labels.
        transition: (..., components, components).
        per_state: other (..., components) quantities, to be averaged within a state.
        shared: (...) quantities that carry no label.
    """

    variance: np.ndarray
    D: np.ndarray
    frames: np.ndarray
    transition: np.ndarray
    per_state: dict[str, np.ndarray]
    shared: dict[str, np.ndarray]


def report_states(
    components: Components, frame_interval: float, by_axis: bool
) -> tuple[xr.Dataset, xr.Dataset]:
    """The states at the most probable count, and the label-free quantities of every draw."""
    shape = components.variance.shape[:2]
    variance, D, frames, transition = (x.reshape(-1, *x.shape[2:]) for x in components[:4])
    grouping = group_components(variance, frames.sum(axis=1), transition)
    share = frames.sum(axis=1) / frames.sum(axis=(1, 2))[:, None]
    label_free = {
        "n_states": grouping.n_states,
        "mean_D": (share * D.mean(axis=2)).sum(axis=1),
        "mean_log_variance": (share * np.log(variance.mean(axis=2) + 1e-300)).sum(axis=1),
    }
    chains, source = _at_modal_count(grouping.n_states.reshape(shape))

    def chosen(values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, *values.shape[2:])[source]

    per_state, shared = (
        {k: chosen(v) for k, v in x.items()} for x in (components.per_state, components.shared)
    )
    draws = Components(
        variance[source], D[source], frames[source], transition[source], per_state, shared
    )
    found = _states(draws, Grouping(*(x[source] for x in grouping)), frame_interval, by_axis)
    states = _dataset(found | {"source": ((), source)}, chains, shape[1])
    count = np.arange(states.sizes["state"])
    every = _dataset({k: ((), v) for k, v in label_free.items()}, list(range(shape[0])), shape[1])
    return states.assign_coords(state=count, to_state=count), every


def _at_modal_count(counts: np.ndarray) -> tuple[list[int], np.ndarray]:
    """The chains that visit the most probable count, and the flat indices of their draws there.

    Each chain's draws are repeated evenly to its full length. That keeps the arrays whole for
    ArviZ, whose ESS allows for the repeats. A chain that hardly visits the count is left out.
    """
    length = counts.shape[1]
    visits = [np.flatnonzero(chain == np.bincount(counts.ravel()).argmax()) for chain in counts]
    chains = [c for c, found in enumerate(visits) if len(found) >= 0.05 * max(map(len, visits))]
    picks = [c * length + visits[c][np.arange(length) * len(visits[c]) // length] for c in chains]
    return chains, np.concatenate(picks)


def _dataset(variables: _Variables, chains: list[int], n_draws: int) -> xr.Dataset:
    shaped = {
        name: (("chain", "draw", *dims), values.reshape(len(chains), n_draws, *values.shape[1:]))
        for name, (dims, values) in variables.items()
    }
    return xr.Dataset(shaped, {"chain": chains, "draw": np.arange(n_draws)})


def _states(draws: Components, grouping: Grouping, interval: float, by_axis: bool) -> _Variables:
    """Every reported quantity, for draws of one count that lie along a single axis."""
    pooled, member = draws.frames.sum(axis=1), membership(grouping, draws.transition)
    own = member * (pooled * grouping.counted)[:, None]
    order = match_states(np.log(own @ draws.variance / own.sum(axis=2, keepdims=True) + 1e-300))
    mean_D = np.take_along_axis((own @ draws.D).mean(axis=2) / own.sum(axis=2), order, 1).mean(
        axis=0
    )
    member, own = (
        np.take_along_axis(x, order[:, np.argsort(mean_D), None], 1) for x in (member, own)
    )
    weights = own / own.sum(axis=2, keepdims=True)

    # All the motion in a switch is the faster state's, though only part of the time is.
    size = draws.variance.sum(axis=2)
    faster = member * grouping.passing[:, None] * (weights @ size[..., None] > size[:, None])
    motion = pooled[:, None] * faster / (faster.sum(axis=1, keepdims=True) + 1e-300)
    D = (own + motion) @ draws.D / (own + pooled[:, None] * faster).sum(axis=2, keepdims=True)

    state, pair = ("state",), ("state", "to_state")
    time, matrix = draws.frames @ member.mT, weights @ draws.transition @ member.mT
    rate, dwell_time = _kinetics(matrix, interval)
    found: _Variables = {"D": (state, D.mean(axis=2))}
    if by_axis:
        found |= {f"D_{AXES[axis]}": (state, D[..., axis]) for axis in range(D.shape[2])}
    if time.shape[1] > 1:
        shares = time / time.sum(axis=2, keepdims=True)
        found["occupancy_by_likelihood"] = (("likelihood", "state"), shares)
    uncounted = pooled * ~(grouping.counted | grouping.passing)
    return found | {
        "occupancy": (state, time.sum(axis=1) / time.sum(axis=(1, 2))[:, None]),
        "dwell_time": (state, dwell_time),
        "transition_matrix": (pair, matrix),
        "rate": (pair, rate),
        **{k: (state, (weights * v[:, None]).sum(axis=2)) for k, v in draws.per_state.items()},
        **{k: ((), v) for k, v in draws.shared.items()},
        "uncounted_share": ((), uncounted.sum(axis=1) / pooled.sum(axis=1)),
        "membership": (("state", "component"), member),
    }


def _kinetics(matrix: np.ndarray, frame_interval: float) -> tuple[np.ndarray, np.ndarray]:
    """Rates per second and mean dwell times, if a molecule switches at most once in a frame."""
    moves = matrix * (1 - np.eye(matrix.shape[1]))
    leaving = moves.sum(axis=2)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        total = -np.log1p(-np.minimum(leaving, 1 - 1e-12)) / frame_interval
        return moves * np.nan_to_num(total / leaving)[..., None], 1 / np.abs(total)


def state_draws(idata: xr.DataTree) -> xr.Dataset:
    """All that is reported for each state, with the draws along one dimension, ``sample``."""
    states = idata["states"].to_dataset().drop_vars(["source", "membership"])
    return states.stack(sample=("chain", "draw"), create_index=False).transpose("sample", ...)
