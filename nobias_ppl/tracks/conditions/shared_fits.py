"""``estimate_cells``: the data of the joint model, from tracks and states that are given."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from nobias_ppl.tracks.conditions.cell_estimates import (
    State,
    at_lags,
    common_lags,
    normal_likelihood,
    stack_cells,
    with_defaults,
)
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.fit import approximate_fit
from nobias_ppl.tracks.states.draws import state_draws
from nobias_ppl.tracks.states.quantities import SLOW_BELOW


def estimate_cells(
    cells: Sequence[Tracks],
    conditions: Sequence[str],
    states: Sequence[Mapping[str, Any]],
    *,
    replicates: Sequence[str] | None = None,
    slow_below: float = SLOW_BELOW,
    **options: Any,
) -> xr.Dataset:
    """Each cell's estimate and standard error for each parameter, as ``joint_model`` takes them.

    Args:
        conditions, replicates: one label for each cell. The first condition is the reference.
        states: as in ``fit_tracks``, such as ``[{"motion": "brownian", "D": 0.02}, ...]``.
        options: keywords of ``approximate_fit``, such as ``focal_depth`` and ``random_seed``.
    """
    columns = {"condition": conditions, "replicate": replicates or [""] * len(cells)}
    priors = [with_defaults(states)] * len(cells)
    return approximate_estimates(cells, priors, columns, slow_below, **options)


def approximate_estimates(
    cells: Sequence[Tracks],
    priors: Sequence[Sequence[State]],
    columns: Mapping[str, Sequence[Any]],
    slow_below: float = SLOW_BELOW,
    **options: Any,
) -> xr.Dataset:
    """The same, where each cell has the states with priors of its own."""
    pairs = list(zip(cells, priors, strict=True))
    fits = [state_draws(approximate_fit(tracks, states=own, **options)) for tracks, own in pairs]
    lags = common_lags(
        [np.mean(draws["apparent_lag"].data, axis=0) for draws in fits],
        [tracks.frame_interval for tracks in cells],
    )
    found = {
        str(i): normal_likelihood(at_lags(fits[i], lags), own, len(tracks.steps), slow_below)
        for i, (tracks, own) in enumerate(pairs)
    }
    return stack_cells(found, priors[0], lags, columns)
