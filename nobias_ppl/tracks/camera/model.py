"""The camera model with priors that take their scale from the data."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import logit

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.camera.likelihood import CameraTracks
from nobias_ppl.tracks.camera.parameters import NO_RADIUS
from nobias_ppl.tracks.camera.track_ends import TrackEnds
from nobias_ppl.tracks.data import AXES, Tracks
from nobias_ppl.tracks.hdp.distributions import InitialStates, StateWeights, StickyTransitions
from nobias_ppl.tracks.hdp.state_count import StateCount
from nobias_ppl.tracks.links import Links
from nobias_ppl.tracks.motion import KIND_NAMED, MOTIONS, Shape

FocalDepth = float | Literal["none"] | None
NamedState = Mapping[str, Any]

_GAIN_PER_LINK, _CROSSOVER = 1e-3, 10_000
_ERRORS = ("localization_error", "localization_error_z")
_IMMOBILE = 7.0
"""How far the log D of an immobile state is below the typical one."""


def state_price(n_links: int) -> float:
    """The log of the prior odds against one more state.

    No model fits many tracks exactly, and the evidence for a state that only absorbs misfit grows
    in proportion to the data. So the price does too, but only once there are many links.
    """
    return float(np.log(10) + _GAIN_PER_LINK * n_links**2 / (n_links + _CROSSOVER))


def camera_model(
    tracks: Tracks,
    *,
    anisotropic: bool = False,
    max_states: int = 10,
    motion: str | Sequence[str] | None = None,
    focal_depth: FocalDepth = None,
    states: Sequence[NamedState] | None = None,
    track_ends: bool = True,
) -> pm.Model:
    """The default model of tracks. docs/models.md gives the reason for each prior.

    The exposure and the localization error are inferred unless ``tracks`` holds them.

    Args:
        motion: the kinds that a state may take. The default is all of ``MOTIONS``.
        focal_depth: the slab's thickness in µm, ``"none"`` for no slab, or None to infer both.
        states: fixes the states. Each is a dict of ``D``, and perhaps ``motion``, ``exponent``,
            ``radius``, ``speed``, and ``log_D_sd``: the spread of the prior about that ``D``.
        track_ends: whether the lengths of tracks are evidence, where most are seen to end.
    """
    links = CameraTracks.links_of(tracks)
    slots = np.arange(len(states) if states else max_states)
    coords = {"slot": slots, "next_slot": slots, "axis": AXES[: tracks.dims]}
    with pm.Model(coords=coords) as model:
        if states:
            parts = _named_states(states, tracks, anisotropic)
        else:
            parts = _free_states(links, max_states, _allowed(motion), anisotropic)
        # At 2.5, the molecules of one state would span four decades of D.
        parts["spread"] = pm.Bernoulli("molecules_differ", 0.1) * pm.Truncated(
            "spread", pm.LogNormal.dist(np.log(0.35), 0.7), lower=0, upper=2.5, dims="slot"
        )
        parts["exponent_spread"] = pm.Bernoulli("exponents_differ", 0.1) * pm.Truncated(
            "exponent_spread", pm.LogNormal.dist(np.log(0.15), 0.6), lower=0, upper=0.7, dims="slot"
        )
        if track_ends and (ends := TrackEnds.of(links)).informative:
            parts |= _losses(links, ends, focal_depth)
        parts |= _camera(links, parts) | _mislinks(links, "bleaching_rate" in parts)
        CameraTracks("steps", links, **parts)
    return model


def _allowed(motion: str | Sequence[str] | None) -> list[str]:
    names = MOTIONS if motion is None else [motion] if isinstance(motion, str) else motion
    if not names or not set(names) <= set(MOTIONS):
        raise InputError(f"the motion is {list(names)}. Choose among {', '.join(MOTIONS)}.")
    return [name for name in MOTIONS if name in names]


def _free_states(
    links: Links, length: int, allowed: list[str], anisotropic: bool
) -> dict[str, Any]:
    n_states = StateCount(
        "n_components", pm.Data("state_cost", state_price(len(links.point))), length
    )
    stickiness = 10 + pm.LogNormal("extra_stickiness", np.log(20), 1.5)
    weights = StateWeights("weights", 10 * n_states, length, n_states, dims="slot")
    initial = InitialStates("initial", weights, n_states, dims="slot")
    dims = ("slot", "next_slot")
    transition = StickyTransitions("transition", weights, n_states, stickiness, dims=dims)

    small, large = np.quantile(links.step_size, [0.1, 0.95])
    interval = _interval(links.tracks)
    log_typical = pm.Data(
        "log_typical_D", np.log(small * large / (2 * links.tracks.frame_interval))
    )
    # One state in ten does not move at all, so that pure noise needs no corral to explain it.
    either = pm.LogNormal.dist(log_typical - np.array([0, _IMMOBILE]), [2.5, 2])
    D = pm.Mixture("D", [0.9, 0.1], either, dims=("slot", "axis")[: 1 + anisotropic])
    odds = np.array([KIND_NAMED[name].odds * (name in allowed) for name in MOTIONS])
    kind = (
        pm.Categorical("kind", odds / odds.sum(), dims="slot")
        if len(allowed) > 1
        else odds.argmax()
    )
    shapes = (KIND_NAMED[name].shape for name in allowed)
    priors = _shapes(D, interval, {shape: shape.centre for shape in shapes if shape}, free=True)
    return {"initial": initial, "transition": transition, "D": D, "kind": kind, **priors}


def _shapes(D: Any, interval: Any, centres: dict[Shape, Any], free: bool = False) -> dict[str, Any]:
    """The parameter of each shape, under a prior with this centre. A named state's has no floor."""
    mean_D, parts = D.mean(axis=1) if D.ndim == 2 else D, {}
    for shape, centre in centres.items():
        if shape.high < np.inf:
            quantity = pt.sigmoid(pm.Normal(shape.variable, centre, shape.sd, dims="slot"))
        else:
            quantity = pm.LogNormal(shape.variable, centre, shape.sd, dims="slot")
        if free and shape.least:
            quantity = pt.maximum(quantity, shape.least)
        parts[shape.name] = shape.unit(mean_D, interval) * quantity**shape.power
    if "speed" in parts:
        parts["speed_spread"] = pm.LogNormal("speed_spread", np.log(0.2), 0.9)
    return parts


def _named_states(
    states: Sequence[NamedState], tracks: Tracks, anisotropic: bool
) -> dict[str, Any]:
    names = [_allowed(state.get("motion", "brownian"))[0] for state in states]
    for state, shape in zip(states, (KIND_NAMED[name].shape for name in names), strict=True):
        for name, high in {"D": np.inf, **({shape.name: shape.high} if shape else {})}.items():
            if not 0 < state.get(name, 0) < high:
                raise InputError(f"the state {dict(state)} needs a usable, positive {name}.")

    def column(name: str, default: float) -> np.ndarray:
        return np.array([state.get(name) or default for state in states], float)

    n, centre, frame = len(states), column("D", 1), tracks.frame_interval
    by_axis = (slice(None), *[None] * anisotropic)
    log_D = pm.Data("log_typical_D", np.log(centre), dims="slot")[by_axis]
    width = pm.Data("log_D_sd", column("log_D_sd", 1.0), dims="slot")[by_axis]
    D = pm.LogNormal("D", log_D, width, dims=("slot", "axis")[: 1 + anisotropic])
    centres = {}
    for name in (name for name in MOTIONS if name in names):
        if shape := KIND_NAMED[name].shape:
            quantity = (column(shape.name, 1) / shape.unit(centre, frame)) ** (1 / shape.power)
            logs = logit(quantity) if shape.high < np.inf else np.log(quantity)
            own = np.where(np.equal(names, name), logs, 0)
            centres[shape] = pm.Data(f"typical_{name}", own, dims="slot")
    kinds = np.array([MOTIONS.index(name) for name in names])
    parts = {"D": D, "kind": kinds, **_shapes(D, _interval(tracks), centres)}
    if n == 1:
        return parts | {"initial": np.ones(1), "transition": np.ones((1, 1))}
    return parts | {
        "initial": pm.Dirichlet("initial", np.ones(n), dims="slot"),
        "transition": pm.Dirichlet("transition", 1 + 20 * np.eye(n), dims=("slot", "next_slot")),
    }


def _interval(tracks: Tracks) -> Any:
    model = pm.modelcontext(None)
    known = "frame_interval" in model.named_vars
    return model["frame_interval"] if known else pm.Data("frame_interval", tracks.frame_interval)


def _camera(links: Links, motion: dict[str, Any]) -> dict[str, Any]:
    """The noise and the exposure."""
    tracks, parts = links.tracks, {}
    if tracks.localization_error is None:
        median = pm.Data("median_step", np.median(links.step_size))
        for name in _ERRORS[: 1 + (tracks.dims == 3)]:
            parts[name] = pm.Weibull(name, 2, median)
    else:
        parts["localization_error"] = pm.Data(
            "localization_error", float(tracks.localization_error)
        )
    if tracks.localization_error != 0:
        differ = pm.Bernoulli("spots_differ", 0.1)
        # At 0.8, spots would span 500-fold in brightness. Beyond it, "noise" is subdiffusion.
        parts["error_spread"] = differ * pm.Truncated(
            "error_spread", pm.LogNormal.dist(np.log(0.3), 0.6), lower=0, upper=0.8
        )
        parts["dimming"] = differ * pm.Normal("dimming", 0, 0.5)
        parts["error_persistence"] = pt.sigmoid(pm.Normal("persistence_logit", 2, 1.5))
    if tracks.exposure is None:
        share = pt.where(pm.Bernoulli("exposed_throughout", 0.3), 1, pm.Uniform("exposure_share"))
        parts["exposure"] = _interval(tracks) * share
    else:
        parts["exposure"] = pm.Data("exposure", float(tracks.exposure))
    # Under an unknown exposure, a shorter one has the same effect.
    if tracks.exposure and tracks.localization_error is None:
        gain = pm.Bernoulli("blur_adds_noise", 0.1) * pm.LogNormal("blur_noise", np.log(0.03), 0.8)
        D = motion["D"].mean(axis=1) if motion["D"].ndim == 2 else motion["D"]
        for name in _ERRORS[: 1 + (tracks.dims == 3)]:
            parts[name] = pt.sqrt(parts[name] ** 2 + gain * 2 * D * parts["exposure"])
    # No molecule switches only between frames, but many simulations do.
    return parts | {"on_boundary": pm.Bernoulli("on_boundary", 0.002)}


def _mislinks(links: Links, ends: bool) -> dict[str, Any]:
    long_step = pm.Data("long_step", 0.7 * np.quantile(links.step_size, 0.99))
    lengths = np.linalg.norm(links.displacement[links.span == 1], axis=1)
    longest = pm.Data("longest_step", lengths.max() if len(lengths) else NO_RADIUS)
    radius = longest * (1 + pm.Exponential("radius_margin", 2))
    wrong = pm.Bernoulli("wrong_links", 0.1)
    return {
        "search_radius": pt.where(pm.Bernoulli("has_radius", 0.1), radius, NO_RADIUS),
        "outlier_share": wrong * pt.sigmoid(pm.Normal("outlier_logit", -5, 1.2)),
        "clutter_share": wrong * pt.sigmoid(pm.Normal("clutter_logit", -1.5, 1.4))
        if ends
        else None,
        "crowding": wrong * pm.Normal("crowding", 1, 0.5),
        "outlier_scale": long_step * (1 + pm.LogNormal("outlier_width")),
        "stray_share": pm.Bernoulli("stray_spots", 0.1)
        * pt.sigmoid(pm.Normal("stray_logit", -4.5, 1)),
    }


def _losses(links: Links, ends: TrackEnds, focal_depth: FocalDepth) -> dict[str, Any]:
    """Bleaching, and the loss of fast molecules from the focal slab."""
    chances = max(len(links.point) - ends.opens.sum() * (ends.shortest - 1), 1)
    hazard = ends.closes.sum() / chances / links.tracks.frame_interval
    parts = {
        "bleaching_rate": pm.LogNormal(
            "bleaching_rate", pm.Data("log_hazard", np.log(hazard / 2)), 1
        )
    }
    parts["early_loss"] = pm.Bernoulli("lost_early", 0.1) * pm.Normal("early_loss", 1, 0.7)
    if focal_depth is None:
        typical = pm.Data("log_typical_depth", np.log(4 * np.quantile(links.step_size, 0.95)))
        parts["focal_depth"] = pm.Bernoulli("in_slab", 0.1) * pm.LogNormal(
            "focal_depth", typical, 1
        )
    elif focal_depth != "none":
        # A real focus has a soft edge, and a tracker may follow bright spots well beyond it.
        stated = pm.Data("log_stated_depth", np.log(focal_depth))
        parts["focal_depth"] = pm.LogNormal("focal_depth", stated, 0.35)
    return parts
