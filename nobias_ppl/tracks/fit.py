"""Tracks in, diffusive states out."""

from typing import Any

import numpy as np
import xarray as xr

from nobias_ppl.errors import InputError
from nobias_ppl.inference.sampling import sample
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.hdp.track_step import TrackStep

MAX_STATES = 30
MIN_STEPS = 10
_MAX_SUBPLOTS = 40
"""ArviZ refuses to draw more."""


def fit_tracks(
    tracks: Tracks,
    *,
    model: str = "camera",
    anisotropic: bool = False,
    max_states: int = 10,
    gamma: float | None = None,
    alpha: float | None = None,
    kappa: float | None = None,
    **sampling: Any,
) -> xr.DataTree:
    """Find the diffusive states in tracks, under default priors.

    Args:
        model: ``"camera"``, or ``"paper"`` for the published sticky HDP-HMM.
        anisotropic: give each axis its own D. The paper's model always does.
        max_states: the most states that the model may use.
        gamma, alpha, kappa: fix the paper's model's concentrations and stickiness.
        sampling: the options of ``sample``, such as ``random_seed``, ``chains`` and ``draws``.

    Returns:
        InferenceData whose ``posterior`` holds the aligned states at the most probable count.
    """
    if not 1 <= max_states <= MAX_STATES:
        raise InputError(f"--max-states is {max_states}: it must be from 1 to {MAX_STATES}.")
    given = {"gamma": gamma, "alpha": alpha, "kappa": kappa}
    fixed = {name: float(value) for name, value in given.items() if value is not None}
    for name, value in fixed.items():
        if model != "paper":
            raise InputError(f"--{name} belongs to the paper's model. Add --model paper.")
        if not (0 < value < np.inf or (name, value) == ("kappa", 0)):
            raise InputError(f"--{name} is {value:g}: it must be a positive number.")
    source = ", ".join(dict.fromkeys(tracks.files))
    try:
        step = _default_step(tracks, model, anisotropic, max_states, fixed)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    step.sort_variables = False
    # The group "components" holds the arrays already. PyMC needs one variable left to store.
    arrays = (v for v in step.model.unobserved_RVs if v.ndim and v is not step.hdp.weights)
    step.hidden = tuple(variable.name for variable in arrays)
    settings = {
        "model": model,
        "anisotropic": anisotropic,
        "max_states": max_states,
        **fixed,
        "dims": tracks.dims,
        "frame_interval": tracks.frame_interval,
        "exposure": tracks.exposure,
        "localization_error": tracks.localization_error,
    }
    idata = sample(
        model=step.model,
        step=step,
        settings=settings,
        input_checksum=tracks.fingerprint(),
        **sampling,
    )
    idata.attrs["input_checksum"] = tracks.checksum or idata.attrs["input_checksum"]
    idata["hyperparameters"] = idata["posterior"].to_dataset()
    idata["posterior"] = _for_plotting(idata["states"].to_dataset())
    return idata.drop_nodes("observed_data")


def _default_step(
    tracks: Tracks, model: str, anisotropic: bool, max_states: int, fixed: dict[str, float]
) -> TrackStep:
    if len(tracks.links) < MIN_STEPS:
        raise InputError(
            f"the tracks hold {len(tracks.links)} steps, and a fit needs at least {MIN_STEPS}. "
            "Pool more tracks or files."
        )
    if model == "camera":
        from nobias_ppl.tracks.camera.model import camera_model
        from nobias_ppl.tracks.camera.sampler.step import CameraStep

        return CameraStep(
            model=camera_model(tracks, anisotropic=anisotropic, max_states=max_states)
        )
    if model == "paper":
        from nobias_ppl.tracks.paper.model import paper_model
        from nobias_ppl.tracks.paper.sampler.step import HDPHMMStep

        return HDPHMMStep(model=paper_model(tracks, max_states=max_states, **fixed))
    raise InputError(f"there is no model {model!r}. Choose 'camera' or 'paper'.")


def _for_plotting(states: xr.Dataset) -> xr.Dataset:
    """The main quantities that vary, as many as ArviZ will draw. The rest stay in ``states``."""
    wanted = [
        "D",
        "occupancy",
        "localization_error",
        "exposure",
        "outlier_share",
        "dwell_time",
        "D_x",
        "D_y",
        "D_z",
    ]
    if states.sizes["state"] == 1:
        wanted = [name for name in wanted if name not in ("occupancy", "dwell_time")]
    kept: list[str] = []
    for name in (name for name in wanted if name in states):
        values = states[name].to_numpy()
        usable = name == "D" or (values.max() < np.inf and values.std() > 1e-12 * values.max())
        if usable and sum(states[k][0, 0].size for k in (*kept, name)) <= _MAX_SUBPLOTS:
            kept.append(name)
    return states[kept]
