"""Simulated tracks as a file that ``nobias fit`` reads."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.files.simulation_files import write_simulation
from nobias_ppl.tracks.data import AXES
from nobias_ppl.tracks.simulate.switching import simulate_tracks

_TRUTH = (
    *("D", "motion", "exponent", "radius", "speed", "spread"),
    *("occupancy", "population", "dwell_time", "transition_matrix"),
)


def write_simulated_tracks(
    out: str | Path,
    D: Sequence[float] = (0.015, 0.15, 1.5),
    *,
    occupancy: Sequence[float] | None = None,
    switch_rate: float = 4.0,
    anisotropy: float = 1.0,
    dims: int = 2,
    localization_error: float | Sequence[float] = 0.02,
    focal_depth: float | None = None,
    random_seed: int | None = None,
    overwrite: bool = False,
    **simulation: Any,
) -> dict[str, Any]:
    """Do what ``nobias simulate tracks`` does: write a CSV file, and its truth as JSON beside it.

    Args:
        occupancy: each state's share of the molecules; by default they are equal.
        switch_rate: times a second that a molecule's state is drawn anew from those shares.
        anisotropy: D along x over D along the other axes.
        simulation: further keywords of `simulate_tracks`, which also explains the rest.

    Returns:
        The truth, as it was stored.
    """
    shares = np.ones(len(D)) if occupancy is None else np.array(occupancy)
    if len(shares) != len(D) or not shares.min() > 0 or not anisotropy > 0:
        raise InputError("Give one positive --occupancy for each --D, and a positive --anisotropy.")
    axes = np.array([anisotropy, 1, 1])[:dims]

    def simulate(seed: int) -> tuple[pd.DataFrame, dict[str, Any]]:
        tracks, truth = simulate_tracks(
            np.outer(D, axes / axes.mean()),
            rates=np.tile(switch_rate * shares / shares.sum(), (len(shares), 1)),
            population=shares,
            dims=dims,
            localization_error=localization_error,
            focal_depth=focal_depth,
            random_seed=seed,
            **simulation,
        )
        columns = dict(zip(AXES, tracks.positions.T.round(6), strict=False))
        table = pd.DataFrame({"track": tracks.track_of_point, "frame": tracks.frames, **columns})
        camera = {
            "frame_interval": tracks.frame_interval,
            "exposure": tracks.exposure,
            "focal_depth": focal_depth,
            "dims": None if dims == 2 else dims,
            "localization_error": np.squeeze(localization_error),
            "error_spread": simulation.get("error_spread"),
            "stray_spots": simulation.get("stray_spots"),
        }
        record = {name: value for name, value in camera.items() if value is not None}
        record |= {name: getattr(truth, name) for name in _TRUTH}
        record |= {f"D_{axis}": D for axis, D in zip(AXES, truth.D_axes.T, strict=False)}
        return table.assign(state=truth.state), record

    return write_simulation(out, simulate, random_seed, overwrite)
