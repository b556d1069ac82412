"""From the draws of components to aligned draws of the states that are reported."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from nobias_ppl.posterior.counting import group_components, match_states
from nobias_ppl.tracks import AXES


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
    """The states at the most probable count, and the label-free quantities of every draw.

    In the first, each chain's draws at that count are repeated evenly to the chain's full length.
    That keeps the arrays whole for ArviZ, whose ESS allows for the repeats. ``source`` is each
    one's flat index among all draws. A chain that hardly visits that count is left out.
    """
    n_chains, n_draws = components.variance.shape[:2]
    variance, D, frames, transition = (x.reshape(-1, *x.shape[2:]) for x in components[:4])
    pooled = frames.sum(axis=1)
    grouping = group_components(variance, pooled)
    counts = grouping.count.reshape(n_chains, n_draws)
    count = int(np.bincount(counts.ravel()).argmax())
    visits = [np.flatnonzero(chain == count) for chain in counts]
    chains = [c for c in range(n_chains) if len(visits[c]) >= 0.05 * max(map(len, visits))]
    source = np.concatenate(
        [c * n_draws + visits[c][np.arange(n_draws) * len(visits[c]) // n_draws] for c in chains]
    )

    member = (grouping.state[source, None] == np.arange(count)[:, None]).astype(float)
    weights = member * (pooled * grouping.shapes)[source, None]
    weights /= weights.sum(axis=2, keepdims=True)
    order = match_states(np.log(np.maximum(weights @ variance[source], 1e-300)))
    mean_D = np.take_along_axis(weights @ D[source], order[..., None], 1).mean(axis=(0, 2))
    order = order[:, np.argsort(mean_D), None]
    member, weights = np.take_along_axis(member, order, 1), np.take_along_axis(weights, order, 1)

    def array(values: np.ndarray, *dims: str) -> tuple[tuple[str, ...], np.ndarray]:
        return ("chain", "draw", *dims), values.reshape(len(chains), n_draws, *values.shape[1:])

    state_D, time = weights @ D[source], frames[source] @ member.transpose(0, 2, 1)
    found = {"D": array(state_D.mean(axis=2), "state")}
    if by_axis:
        found |= {f"D_{AXES[a]}": array(state_D[..., a], "state") for a in range(D.shape[2])}
    found["occupancy"] = array(time.sum(axis=1) / time.sum(axis=(1, 2))[:, None], "state")
    if time.shape[1] > 1:
        found["occupancy_by_likelihood"] = array(
            time / time.sum(axis=2, keepdims=True), "likelihood", "state"
        )
    matrix = weights @ transition[source] @ member.transpose(0, 2, 1)
    rate, dwell_time = _kinetics(matrix, frame_interval)
    found["dwell_time"] = array(dwell_time, "state")
    found["transition_matrix"] = array(matrix, "state", "to_state")
    found["rate"] = array(rate, "state", "to_state")
    for name, values in components.per_state.items():
        found[name] = array(
            (weights * values.reshape(len(pooled), 1, -1)[source]).sum(axis=2), "state"
        )
    found |= {name: array(values.ravel()[source]) for name, values in components.shared.items()}
    found["uncounted_share"] = array(
        ((pooled * ~grouping.shapes).sum(axis=1) / pooled.sum(axis=1))[source]
    )
    found["source"] = array(source)
    found["state_of_component"] = array(member.argmax(axis=1), "component")
    coords = {
        "chain": chains,
        "draw": np.arange(n_draws),
        "state": np.arange(count),
        "to_state": np.arange(count),
    }

    share = pooled / pooled.sum(axis=1, keepdims=True)
    label_free = {
        "n_states": counts,
        "mean_D": (share * D.mean(axis=2)).sum(axis=1),
        "mean_log_variance": (share * np.log(np.maximum(variance.mean(axis=2), 1e-300))).sum(
            axis=1
        ),
    }
    every = {k: (("chain", "draw"), v.reshape(n_chains, n_draws)) for k, v in label_free.items()}
    return xr.Dataset(found, coords), xr.Dataset(
        every, {"chain": np.arange(n_chains), "draw": coords["draw"]}
    )


def _kinetics(matrix: np.ndarray, frame_interval: float) -> tuple[np.ndarray, np.ndarray]:
    """Rates per second and mean dwell times, if a molecule switches at most once in a frame."""
    moves = matrix * (1 - np.eye(matrix.shape[1]))
    leaving = moves.sum(axis=2)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        total = -np.log1p(-np.minimum(leaving, 1 - 1e-12)) / frame_interval
        return moves * np.nan_to_num(total / leaving)[..., None], 1 / np.abs(total)


def state_draws(idata: xr.DataTree) -> xr.Dataset:
    """Everything that is reported for each state, with the draws along one dimension, ``sample``."""
    states = idata["states"].to_dataset().drop_vars(["source", "state_of_component"])
    return states.stack(sample=("chain", "draw"), create_index=False).transpose("sample", ...)
