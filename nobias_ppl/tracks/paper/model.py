"""The sticky HDP-HMM of Chen, Geffroy and Biteen's NOBIAS."""

import numpy as np
import pymc as pm

from nobias_ppl.tracks.data import AXES, Tracks
from nobias_ppl.tracks.hdp.distributions import InitialStates, StateWeights, StickyTransitions
from nobias_ppl.tracks.links import Links
from nobias_ppl.tracks.paper.emission_priors import InverseWishart, StepMeans
from nobias_ppl.tracks.paper.likelihood import GaussianSteps

LEAST_RATE = 50.0
GAIN_PER_STEP = 1e-3
GAIN_PER_ROUNDED_STEP = 0.03
"""On a coarse grid a slow state's steps are far from normal, and further states gain much more."""


def gamma_rate(links: Links) -> float:
    """The rate of γ's exponential prior, which is roughly the prior odds against one more state.

    Blur and noise make real steps depart from this model, and the evidence for a state that only
    absorbs that misfit grows in proportion to the data. So in a large set the log odds do too.
    """
    gain = (GAIN_PER_ROUNDED_STEP if links.floor else GAIN_PER_STEP) * len(links.point)
    return max(LEAST_RATE, float(np.exp(min(gain, 600))))  # the cap keeps γ from underflowing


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
    slot, axis = np.arange(max_states), AXES[: tracks.dims]
    coords = {"slot": slot, "next_slot": slot, "axis": axis, "other_axis": axis}
    with pm.Model(coords=coords) as model:
        if gamma is None:
            rate = pm.Data("gamma_rate", gamma_rate(links))
            gamma = pm.Exponential("gamma", rate)
        alpha = pm.LogNormal("alpha", np.log(2), 0.5) if alpha is None else alpha
        kappa = 10 + pm.LogNormal("extra_kappa", np.log(20), 1.5) if kappa is None else kappa
        weights = StateWeights("weights", gamma, max_states, dims="slot")
        initial = InitialStates("initial", weights, alpha, dims="slot")
        transition = StickyTransitions(
            "transition", weights, alpha, kappa, dims=("slot", "next_slot")
        )

        # One step's worth of belief, at the small end so that it cannot inflate a slow state.
        scale = pm.Data("small_variance", np.quantile(links.step_size, 0.25) ** 2) * np.eye(
            tracks.dims
        )
        covariance = InverseWishart(
            "covariance", tracks.dims, scale, max_states, dims=("slot", "axis", "other_axis")
        )
        # Blur makes neighbouring steps alike, which free means would take for drifting states.
        strength = pm.Data("mean_strength", float(len(links.point)))
        mean = StepMeans("mean", covariance, strength, dims=("slot", "axis"))
        GaussianSteps(
            "steps", links, initial=initial, transition=transition, mean=mean, covariance=covariance
        )
    return model
