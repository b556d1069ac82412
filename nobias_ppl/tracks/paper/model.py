"""The sticky HDP-HMM of Chen, Geffroy and Biteen's NOBIAS."""

import numpy as np
import pymc as pm

from nobias_ppl.tracks.data import AXES, Tracks
from nobias_ppl.tracks.hdp.distributions import InitialStates, StateWeights, StickyTransitions
from nobias_ppl.tracks.hdp.state_cost import state_cost
from nobias_ppl.tracks.paper.emission_priors import InverseWishart, StepMeans
from nobias_ppl.tracks.paper.likelihood import GaussianSteps


def paper_model(
    tracks: Tracks,
    *,
    max_states: int = 10,
    gamma: float | None = None,
    alpha: float | None = None,
    kappa: float | None = None,
) -> pm.Model:
    """The paper's model. docs/models.md gives the reason for each prior.

    The concentrations γ and α and the stickiness κ are inferred unless given. The paper's Table S3
    has γ = 0.1, α = 1, and κ = 5, 10 or 100.
    """
    links = GaussianSteps.links_of(tracks)
    component, axis = np.arange(max_states), AXES[: tracks.dims]
    coords = {"component": component, "next_component": component, "axis": axis, "other_axis": axis}
    with pm.Model(coords=coords) as model:
        if gamma is None:
            # Each further state multiplies the prior by about γ. The cap avoids underflow.
            rate = pm.Data("gamma_rate", np.exp(min(state_cost(links), 600)))
            gamma = pm.Exponential("gamma", rate)
        alpha = pm.LogNormal("alpha", np.log(2), 0.5) if alpha is None else alpha
        kappa = 10 + pm.LogNormal("extra_kappa", np.log(20), 1.5) if kappa is None else kappa
        weights = StateWeights("weights", gamma, max_states, dims="component")
        initial = InitialStates("initial", weights, alpha, dims="component")
        transition = StickyTransitions(
            "transition", weights, alpha, kappa, dims=("component", "next_component")
        )

        # One step's worth of belief, at the small end so that it cannot inflate a slow state.
        scale = pm.Data("small_variance", np.quantile(links.step_size, 0.25) ** 2) * np.eye(
            tracks.dims
        )
        covariance = InverseWishart(
            "covariance", tracks.dims, scale, max_states, dims=("component", "axis", "other_axis")
        )
        # Blur makes neighbouring steps alike, which free means would take for drifting states.
        strength = pm.Data("mean_strength", float(len(links.point)))
        mean = StepMeans("mean", covariance, strength, dims=("component", "axis"))
        GaussianSteps(
            "steps", links, initial=initial, transition=transition, mean=mean, covariance=covariance
        )
    return model
