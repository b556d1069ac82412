"""Tracks in, diffusive states out."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from arviz_base import dict_to_dataset
from threadpoolctl import threadpool_limits

from nobias_ppl import FORMAT_VERSION, __version__
from nobias_ppl.errors import InputError
from nobias_ppl.inference.readable_result import readable
from nobias_ppl.inference.sampling import sample
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.motion import SHAPES
from nobias_ppl.tracks.states.focal import check_focal_depth, with_corrected_occupancy
from nobias_ppl.tracks.states.quantities import SLOW_BELOW, check_slow_below
from nobias_ppl.tracks.stepping.track_step import MOST_PANELS, TrackStep

if TYPE_CHECKING:
    from nobias_ppl.tracks.camera.model import FocalDepth, NamedState

MAX_STATES = 30
MIN_STEPS = 10
_PLOTTED = (
    *(
        "D",
        "apparent_D",
        "occupancy",
        "localization_error",
        "localization_error_z",
        "exposure",
        "outlier_share",
    ),
    *("dwell_time", "D_x", "D_y", "D_z", "bleaching_rate", "focal_depth"),
)


def fit_tracks(
    tracks: Tracks,
    *,
    model: str = "camera",
    anisotropic: bool = False,
    max_states: int = 10,
    motion: str | Sequence[str] | None = None,
    focal_depth: "FocalDepth" = None,
    slow_below: float = SLOW_BELOW,
    states: "Sequence[NamedState] | None" = None,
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
        motion, states: as in ``camera_model``.
        focal_depth: the thickness of the focal slab in µm, which also gives shares of molecules.
            By default it is inferred, and ``"none"`` says that there is no slab.
        slow_below: the D in µm²/s below which a molecule counts as bound.
        gamma, alpha, kappa: fix the paper's model's concentrations and stickiness.
        sampling: the options of ``sample``, such as ``random_seed``, ``chains`` and ``draws``.

    Returns:
        InferenceData whose ``posterior`` holds the aligned states at the most probable count.
        PyMC's predictive functions take it with ``camera_model`` or ``paper_model``.
    """
    given = {"gamma": gamma, "alpha": alpha, "kappa": kappa}
    fixed = {name: float(value) for name, value in given.items() if value is not None}
    options: dict[str, Any] = {
        "anisotropic": anisotropic,
        "max_states": max_states,
        "motion": motion,
    }
    options |= {"focal_depth": focal_depth, "slow_below": slow_below, "states": states}
    step, settings = default_step(tracks, model, options, fixed)
    step.sort_variables = False
    checksum = tracks.fingerprint()
    idata = sample(
        model=step.model, step=step, settings=settings, input_checksum=checksum, **sampling
    )
    return _as_fit(idata, tracks, focal_depth)


def approximate_fit(
    tracks: Tracks, *, draws: int = 300, random_seed: int = 0, **options: Any
) -> xr.DataTree:
    """A quick fit of the camera model, by importance sampling from the first sketches.

    It takes the model's options of ``fit_tracks``, and gives its states and steps. No chain runs,
    so the intervals are approximate, and the result never counts as converged.
    """
    defaults = {"anisotropic": False, "max_states": 10, "motion": None, "focal_depth": None}
    options = defaults | {"slow_below": SLOW_BELOW, "states": None} | options
    step, settings = default_step(tracks, "camera", options, {})
    with threadpool_limits(1, "blas"):
        stats = step.approximate(step.model.initial_point(random_seed), draws, random_seed)
    idata = step.align(xr.DataTree.from_dict({"sample_stats": dict_to_dataset(stats)}))
    step.label_steps(idata, 5)
    idata.attrs.update(
        kind="tracks",
        format_version=FORMAT_VERSION,
        package_version=__version__,
        seed=random_seed,
        settings=json.dumps(settings),
        input_checksum=tracks.fingerprint(),
    )
    return _as_fit(idata, tracks, options["focal_depth"])


def _as_fit(idata: xr.DataTree, tracks: Tracks, focal_depth: Any) -> xr.DataTree:
    idata.attrs["input_checksum"] = tracks.checksum or idata.attrs["input_checksum"]
    if focal_depth not in (None, "none") and "occupancy_corrected" not in idata["states"]:
        idata["states"] = with_corrected_occupancy(idata, focal_depth)
    return readable(idata, _for_plotting(idata["states"].to_dataset()))


def default_step(
    tracks: Tracks, model: str, options: dict[str, Any], fixed: dict[str, float]
) -> tuple[Any, dict[str, Any]]:
    """The step for a default model, and the settings that its result records."""
    if not 1 <= options["max_states"] <= MAX_STATES:
        raise InputError(
            f"--max-states is {options['max_states']}: it must be from 1 to {MAX_STATES}."
        )
    check_focal_depth(options["focal_depth"])
    check_slow_below(options["slow_below"])
    for name, value in fixed.items():
        if model != "paper":
            raise InputError(f"--{name} belongs to the paper's model. Add --model paper.")
        if not (0 < value < np.inf or (name, value) == ("kappa", 0)):
            raise InputError(f"--{name} is {value:g}: it must be a positive number.")
    try:
        step = _step(tracks, model, {k: v for k, v in options.items() if k != "slow_below"}, fixed)
    except InputError as error:
        raise InputError(f"{', '.join(dict.fromkeys(tracks.files))}: {error}") from None
    step.slow_below = options["slow_below"]
    step.focal_depth = None if options["focal_depth"] == "none" else options["focal_depth"]
    calibration = ("dims", "frame_interval", "exposure", "localization_error")
    return step, {
        "model": model,
        **options,
        **fixed,
        **{k: getattr(tracks, k) for k in calibration},
    }


def _step(
    tracks: Tracks, model: str, options: dict[str, Any], fixed: dict[str, float]
) -> TrackStep:
    if len(tracks.links) < MIN_STEPS:
        raise InputError(
            f"the tracks hold {len(tracks.links)} steps, and a fit needs at least {MIN_STEPS}. "
            "Pool more tracks or files."
        )
    if model == "camera":
        from nobias_ppl.tracks.camera.model import camera_model
        from nobias_ppl.tracks.camera.sampler.step import CameraStep

        built = camera_model(tracks, **options)
        kinds = [state.get("motion") for state in options["states"] or ()]
        form = repr((options["motion"], kinds, tracks.dims, options["anisotropic"]))
        step = CameraStep(model=built, named_states=bool(kinds), reuse=form)
        # The states speak for these, and some are idle while their effect is switched off.
        step.unmonitored = tuple(variable.name for variable in built.free_RVs)
        return step
    if model == "paper":
        from nobias_ppl.tracks.paper.model import paper_model
        from nobias_ppl.tracks.paper.sampler.step import HDPHMMStep

        if options["states"] or set(np.ravel(options["motion"] or [])) - {"brownian"}:
            raise InputError(
                "the paper's model has only free, Brownian states. Drop --model paper."
            )
        return HDPHMMStep(model=paper_model(tracks, max_states=options["max_states"], **fixed))
    raise InputError(f"there is no model {model!r}. Choose 'camera' or 'paper'.")


def _for_plotting(states: xr.Dataset) -> xr.Dataset:
    """The main quantities that vary, as many as ArviZ will draw. The rest stay in ``states``."""
    lone = ("occupancy", "dwell_time") if states.sizes["state"] == 1 else ()
    wanted = {name: states[name] for name in _PLOTTED if name in states and name not in lone}
    if "apparent_D" in wanted and wanted["apparent_D"].equals(wanted["D"]):
        del wanted["apparent_D"]
    for name in (name for name in ("K", *SHAPES) if name in states):
        # Only some states have these, so each lies along a dimension of its own.
        wanted[name] = states[name].dropna("state").rename(state=f"{name}_state")
    kept: dict[str, xr.DataArray] = {}
    for name, array in wanted.items():
        values = array.to_numpy()
        usable = values.size and values.max() < np.inf and values.std() > 1e-12 * values.max()
        panels = sum(x[0, 0].size for x in (*kept.values(), array))
        if name == "D" or (usable and panels <= MOST_PANELS):
            kept[name] = array.reset_coords(drop=True)
    return xr.Dataset(kept)
