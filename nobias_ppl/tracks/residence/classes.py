"""A condition's classes at its most probable count, and which of them bleaching hides."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from nobias_ppl.inference.conditioning import draws_where, most_probable
from nobias_ppl.tracks.residence.stays import Stays

LEVEL = 0.05
RESOLVED = 3
"""A rate of leaving is measured if its mean is this many standard deviations above zero."""
_COUNT_ERROR = 0.05
"""The largest standard error, between chains, of the probability of a condition's count."""


class Classes(NamedTuple):
    """The draws of all chains, along the first axis.

    Attributes:
        counts: (draws,) of classes.
        time, events, bound: (draws, classes), which mean something only where ``chosen``.
        mean_time: (draws,) whatever the count.
        hidden: (classes,) whether the time has only a lower bound.
    """

    name: str
    n_cells: int
    counts: np.ndarray
    time: np.ndarray
    events: np.ndarray
    bound: np.ndarray
    mean_time: np.ndarray
    hidden: np.ndarray

    @property
    def n_classes(self) -> int:
        return len(self.hidden)

    @property
    def chosen(self) -> np.ndarray:
        return self.counts == self.n_classes


def chains_of(posterior: xr.Dataset, name: str) -> np.ndarray:
    """(chain, draw, ...) at its full shape, as a user's prior may be one for all conditions."""
    values, full = posterior[name].data, posterior["share_of_events"].shape
    lights = values.shape[2:] or (1,)
    shape = {"n_classes": full[2:3], "residence_time": full[2:], "bleaching": lights}.get(name)
    if shape is None:
        return values
    values = np.expand_dims(values, tuple(range(2, 4 + len(shape) - values.ndim)))
    return np.broadcast_to(values, (*full[:2], *shape))


def condition_classes(posterior: xr.Dataset, stays: Stays) -> list[Classes]:
    hazards = chains_of(posterior, "bleaching").mean(axis=(0, 1))
    bleaching = hazards.take(stays.cells["light"], mode="clip")
    # How long each cell's tracks could last, if no molecule left.
    horizon = stays.cells["frame_interval"] * np.minimum(1 / bleaching, stays.cells["n_frames"])
    names = ("n_classes", "residence_time", "share_of_events", "share_of_bound")
    found = []
    for index, name in enumerate(stays.conditions):
        counts, *classes, mean_time = (
            np.concatenate(chains_of(posterior, key)[:, :, index])
            for key in (*names, "mean_residence_time")
        )
        count, cells = most_probable(counts), stays.condition_of_cell == index
        time, events, bound = (x[:, :count] for x in classes)
        rate = 1 / time[counts == count]
        hidden = rate.mean(axis=0) < RESOLVED * rate.std(axis=0)
        hidden &= 1 / np.quantile(rate, LEVEL / 2, axis=0) > horizon[cells].max()
        found.append(
            Classes(name, int(cells.sum()), counts, time, events, bound, mean_time, hidden)
        )
    return found


def estimate_of(draws: np.ndarray, geometric: bool = False) -> dict[str, Any]:
    """The mean, which for times and factors is the geometric one, and the central interval."""
    lower, upper = np.quantile(draws, [LEVEL / 2, 1 - LEVEL / 2]).tolist()
    mean = np.exp(np.log(draws).mean()) if geometric else draws.mean()
    return {"mean": float(mean), "lower": lower, "upper": upper}


def reported_chains(posterior: xr.Dataset, stays: Stays) -> dict[str, np.ndarray]:
    """(chain, draw, ...) each condition's classes at its count, and what needs no count."""
    found = {"bleaching_per_frame": chains_of(posterior, "bleaching")}
    for index, condition in enumerate(stays.conditions):
        counts = chains_of(posterior, "n_classes")[..., index]
        count = most_probable(counts)
        chains, draws = draws_where(counts == count)
        for name in ("residence_time", "share_of_events", "share_of_bound"):
            found[f"{name} of {condition}"] = chains_of(posterior, name)[
                chains, draws, index, :count
            ]
        name = "mean_residence_time"
        found[f"{name} of {condition}"] = posterior[name].data[..., index]
    return found


def unsettled_counts(posterior: xr.Dataset, stays: Stays) -> list[str]:
    """The names of the counts on whose probability the chains disagree."""
    counts = np.moveaxis(chains_of(posterior, "n_classes"), 2, 0)
    if (n_chains := counts.shape[1]) == 1:
        return []
    return [
        f"n_classes of {condition}"
        for condition, x in zip(stays.conditions, counts, strict=True)
        if (x == most_probable(x)).mean(axis=1).std(ddof=1) > _COUNT_ERROR * n_chains**0.5
    ]
