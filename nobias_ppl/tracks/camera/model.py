"""The camera model with priors that take their scale from the data."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from nobias_ppl.tracks.camera.likelihood import CameraTracks
from nobias_ppl.tracks.data import AXES, Tracks
from nobias_ppl.tracks.hdp.distributions import InitialStates, StateWeights, StickyTransitions
from nobias_ppl.tracks.hdp.state_cost import state_cost
from nobias_ppl.tracks.hdp.state_count import StateCount


def camera_model(tracks: Tracks, *, anisotropic: bool = False, max_states: int = 10) -> pm.Model:
    """The default model of tracks. docs/models.md gives the reason for each prior.

    The exposure and the localization error are inferred unless ``tracks`` holds them.
    """
    links = CameraTracks.links_of(tracks)
    small, median, large, extreme = np.quantile(links.step_size, [0.1, 0.5, 0.95, 0.99])
    component = np.arange(max_states)
    coords = {"component": component, "next_component": component, "axis": AXES[: tracks.dims]}
    with pm.Model(coords=coords) as model:
        n_states = StateCount("n_components", pm.Data("state_cost", state_cost(links)), max_states)
        stickiness = 10 + pm.LogNormal("extra_stickiness", np.log(20), 1.5)
        weights = StateWeights("weights", 10 * n_states, max_states, n_states, dims="component")
        initial = InitialStates("initial", weights, n_states, dims="component")
        transition = StickyTransitions(
            "transition", weights, n_states, stickiness, dims=("component", "next_component")
        )

        log_typical = pm.Data("log_typical_D", np.log(small * large / (2 * tracks.frame_interval)))
        D = pm.LogNormal("D", log_typical, 2.5, dims=("component", "axis")[: 1 + anisotropic])
        if tracks.localization_error is None:
            error = pm.HalfNormal("localization_error", pm.Data("median_step", median))
        else:
            error = pm.Data("localization_error", float(tracks.localization_error))

        correlated = pm.Bernoulli("correlated", 1e-3)
        if tracks.exposure is None:
            # The states' own correlations would hide the exposure, so they take its place.
            interval = pm.Data("frame_interval", tracks.frame_interval)
            exposure = (1 - correlated) * interval * pm.Uniform("exposure_share")
        else:
            exposure = pm.Data("exposure", float(tracks.exposure))
        correlation = pm.Normal("correlation", -1, 2.5, dims="component")
        if tracks.localization_error != 0:
            # A negative correlation is just what noise gives, so it is left to the noise.
            correlation = pt.softplus(correlation)

        # Switches on the boundaries of frames make a mode of their own, far from the others.
        on_boundary = pm.Bernoulli("on_boundary", 0.5)
        switch_time = pt.maximum(on_boundary, pm.Uniform("switch_time", 0.5, 0.95))

        width = pm.LogNormal("outlier_width")
        CameraTracks(
            "steps",
            links,
            initial=initial,
            transition=transition,
            D=D,
            localization_error=error,
            exposure=exposure,
            switch_time=switch_time,
            correlation=correlated * correlation,
            outlier_share=pm.Beta("outlier_share", 1, 50),
            outlier_scale=pm.Data("long_step", 0.7 * extreme) * (1 + width),
        )
    return model
