"""What both models' states need: one label for each across draws, kinetics, and a dataset."""

import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment

Variables = dict[str, tuple[tuple[str, ...], np.ndarray]]
"""Name, then the dimensions after the draws', and the values with the draws on one axis."""
STATE, PAIR = ("state",), ("state", "to_state")
_LEAST_VARIANCE = 0.01


def match_states(features: np.ndarray) -> np.ndarray:
    """(draws, states) the order that best matches each draw's (states, features) to the others'.

    Sorting alone would swap states of the same speed that differ in kind, or along the axes.
    A feature is a logarithm, and counts for more the better it is known.
    """
    order = features.mean(axis=2).argsort(axis=1)
    reference = np.take_along_axis(features, order[..., None], 1)[-1]
    variance = np.ones(reference.shape)
    for _ in range(5):
        costs = ((reference[:, None] - features[:, None]) ** 2 / variance[:, None]).sum(axis=-1)
        order = costs.argmin(axis=2)
        for draw in np.flatnonzero((np.diff(np.sort(order), axis=1) == 0).any(axis=1)):
            order[draw] = linear_sum_assignment(costs[draw])[1]
        matched = np.take_along_axis(features, order[..., None], 1)
        reference, variance = matched.mean(axis=0), matched.var(axis=0) + _LEAST_VARIANCE
    return order


def single_switch_rates(matrix: np.ndarray, frame_interval: float) -> np.ndarray:
    """(draws, states, states) rates a second, if a molecule switches at most once in a frame."""
    moves = matrix * (1 - np.eye(matrix.shape[1]))
    leaving = moves.sum(axis=2, keepdims=True)
    return moves * -np.log1p(-np.minimum(leaving, 1 - 1e-12)) / (leaving + 1e-300) / frame_interval


def continuous_rates(matrix: np.ndarray, frame_interval: float) -> np.ndarray:
    """The rates whose matrix exponential over a frame is ``matrix``.

    Where a route through a third state explains more than all of a switch, its own rate is zero.
    A matrix that no rates give, as when states alternate, is read as one switch a frame.
    """
    values, vectors = np.linalg.eig(matrix)
    usable = (values.real.min(axis=1) > 0.05) & (np.linalg.cond(vectors) < 1e6)
    rates = single_switch_rates(matrix, frame_interval)
    logs = vectors[usable] * np.log(values[usable, None]) @ np.linalg.inv(vectors[usable])
    rates[usable] = np.maximum(logs.real, 0) * (1 - np.eye(matrix.shape[1])) / frame_interval
    return rates


def dwell_times(rates: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / rates.sum(axis=2)


def as_dataset(variables: Variables, chains: np.ndarray, n_draws: int) -> xr.Dataset:
    shaped = {
        name: (("chain", "draw", *dims), values.reshape(len(chains), n_draws, *values.shape[1:]))
        for name, (dims, values) in variables.items()
    }
    dataset = xr.Dataset(shaped, {"chain": chains, "draw": np.arange(n_draws)})
    return dataset.assign_coords(
        {d: np.arange(dataset.sizes[d]) for d in PAIR if d in dataset.dims}
    )


def label_free(
    counts: np.ndarray, frames: np.ndarray, D: np.ndarray, size: np.ndarray
) -> xr.Dataset:
    """Quantities of every draw, whatever its count. All but ``counts`` are (draws, components)."""
    share = frames / frames.sum(axis=1, keepdims=True)
    found = {
        "n_states": counts.ravel(),
        "mean_D": (share * D).sum(axis=1),
        "mean_log_variance": (share * np.log(size + 1e-300)).sum(axis=1),
    }
    return as_dataset(
        {k: ((), v) for k, v in found.items()}, np.arange(len(counts)), counts.shape[1]
    )
