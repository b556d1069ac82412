"""Fit cells under states that they share, which gives the data of the joint model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.conditions.cell_estimates import normal_likelihood, stack_cells
from nobias_ppl.tracks.conditions.shared_states import LOG_D_SD, State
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
        states: as in ``fit_tracks``, such as ``[{"motion": "brownian", "D": 0.02}, ...]``. A
            state is bound if its ``D`` is below ``slow_below``, unless its ``"slow"`` says else.
        options: keywords of ``approximate_fit``, such as ``focal_depth`` and ``random_seed``.
    """
    defaults = {"motion": "brownian", "log_D_sd": LOG_D_SD}
    shared = [defaults | {"slow": state["D"] < slow_below, **state} for state in states]
    found = {
        str(i): estimate_cell(tracks, shared, slow_below, **options)
        for i, tracks in enumerate(cells)
    }
    columns = {"condition": conditions, "replicate": replicates or [""] * len(cells)}
    return stack_cells(found, shared, columns)


def estimate_cell(
    tracks: Tracks, states: Sequence[State], slow_below: float, **options: Any
) -> dict[str, Any]:
    """One cell's entry for ``stack_cells``."""
    starts = [{name: x for name, x in state.items() if name != "slow"} for state in states]
    draws = state_draws(approximate_fit(tracks, states=starts, **options))
    # A normal approximation can put a draw where the tracks are impossible.
    usable = np.isfinite(draws.get("occupancy_corrected", draws["occupancy"]).data).all(axis=1)
    if usable.mean() < 0.5:
        raise InputError("its fit under the shared states is too far from normal to be summarised.")
    draws = draws.isel(sample=usable)
    by_state = {name: draws[name].data.mean(axis=0) for name in ("n_switches", "spread")}
    return normal_likelihood(draws, states, len(tracks.steps), slow_below) | by_state
