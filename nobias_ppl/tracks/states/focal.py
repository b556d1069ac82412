"""Shares of molecules from shares of steps, when only a slab of the cell is in focus.

Molecules of every state are taken to be spread evenly along z. Then each state has the same
chance of being seen in a frame, and a step is seen if the molecule is still in the slab one frame
later. So the steps of state k are in proportion to (its share of molecules) × (that chance).

Only one frame's loss enters, because the molecules that come back, as new tracks, make up for
those that left earlier. For the same reason every step must count, however short its track.
Switching leaves z even, so it needs no term of its own, and nor do unlinked points.
"""

from typing import Any

import numpy as np
import xarray as xr

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.motion import chance_in_slab
from nobias_ppl.tracks.states.draws import state_draws

_BOOTSTRAP_GROUPS = 1000


def check_focal_depth(focal_depth: float | str | None) -> None:
    if focal_depth in (None, "none"):
        return
    if isinstance(focal_depth, str) or not 0 < (focal_depth or 0) < np.inf:
        raise InputError(
            f"--focal-depth is {focal_depth}. Give a positive depth in µm, like 0.7, or none."
        )


def chance_of_staying(
    D: np.ndarray, focal_depth: Any, frame_interval: float, exposure: Any = 0.0
) -> np.ndarray:
    """Probability that a molecule anywhere in the slab is inside it one frame later."""
    # Blur averages the positions, which takes a third of the exposure from a step's duration.
    return chance_in_slab(focal_depth, 2 * np.maximum(D, 1e-30) * (frame_interval - exposure / 3))


def corrected_occupancy(idata: xr.DataTree, draws: xr.Dataset, focal_depth: float) -> np.ndarray:
    """(sample, state) draws of the share of all molecules in each state.

    Args:
        idata: a fit of tracks.
        draws: its ``state_draws``.
        focal_depth: thickness of the slab in µm, unless the fit has inferred it.
    """
    check_focal_depth(focal_depth)
    D = draws["D_z" if "D_z" in draws else "D"].transpose("sample", "state").to_numpy()
    if "step_share" in draws:
        interval, exposure = draws.attrs["frame_interval"], draws["exposure"].data[:, None]
        one_frame = draws["msd"].sel(lag=interval, method="nearest").data
        D = D * one_frame / (2 * interval * draws["D"].data + 1e-300)
        depth = draws["focal_depth"].data[:, None] if "focal_depth" in draws else focal_depth
        nodes, weights = np.polynomial.hermite_e.hermegauss(7)
        each = D * np.exp(np.multiply.outer(nodes, draws["spread"].data))
        staying = np.tensordot(weights, chance_of_staying(each, depth, interval, exposure), 1)
        shares = draws["step_share"].data / staying
    else:
        # The draws say how uncertain the labels are. Which molecules were seen is chance as well.
        tracks = Tracks.from_dataset(idata.children["tracks"])
        occupancy = draws["occupancy"].transpose("sample", "state").to_numpy()
        seen = _resampled_step_counts(idata, tracks, len(D)) * occupancy / occupancy.mean(axis=0)
        camera = tracks.frame_interval, tracks.exposure or 0
        shares = seen / chance_of_staying(D, focal_depth, *camera)
    return shares / shares.sum(axis=1, keepdims=True)


def with_corrected_occupancy(idata: xr.DataTree, focal_depth: float) -> xr.Dataset:
    """The group ``states``, with the shares of molecules as ``occupancy_corrected``."""
    states = idata["states"].to_dataset()
    shares = corrected_occupancy(idata, state_draws(idata), focal_depth)
    occupancy = states["occupancy"]
    return states.assign(occupancy_corrected=occupancy.copy(data=shares.reshape(occupancy.shape)))


def _resampled_step_counts(idata: xr.DataTree, tracks: Tracks, n_samples: int) -> np.ndarray:
    """(sample, state) one-frame steps of each state, by a Bayesian bootstrap over tracks."""
    points = idata["steps"]["point"].to_numpy()
    probability = idata["steps"]["probability"].to_numpy()
    track = np.unique(tracks.track_of_point[points], return_inverse=True)[1]
    totals = np.array([np.bincount(track % _BOOTSTRAP_GROUPS, column) for column in probability.T])
    rng = np.random.default_rng(int(idata.attrs["seed"]))
    return rng.standard_exponential((n_samples, totals.shape[1])) @ totals.T
