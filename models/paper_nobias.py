"""The sticky HDP-HMM of the NOBIAS paper, with the concentrations of its Table S3."""

import os

import numpy as np
import pymc as pm

import nobias_ppl as nb

QUICK = {"draws": 20, "tune": 25, "chains": 2, "cores": 1} if os.getenv("NOBIAS_QUICK") else {}
L = 10

# The paper's "standard" tracks have neither blur nor noise.
tracks, truth = nb.simulate_tracks(
    D=(0.135, 1.8), n_tracks=500, exposure=0, localization_error=0, random_seed=1
)

coords = {
    "slot": range(L),
    "next_slot": range(L),
    "axis": ["x", "y"],
    "other_axis": ["x", "y"],
}
with pm.Model(coords=coords) as model:
    weights = nb.StateWeights("weights", concentration=0.1, max_states=L, dims="slot")
    initial = nb.InitialStates("initial", weights, concentration=1, dims="slot")
    transition = nb.StickyTransitions(
        "transition", weights, concentration=1, stickiness=5, dims=("slot", "next_slot")
    )
    covariance = nb.InverseWishart(
        "covariance",
        df=2,
        scale=0.005 * np.eye(2),
        max_states=L,
        dims=("slot", "axis", "other_axis"),
    )
    mean = nb.StepMeans("mean", covariance, strength=5000, dims=("slot", "axis"))
    nb.GaussianSteps(
        "steps", tracks, initial=initial, transition=transition, mean=mean, covariance=covariance
    )

    idata = nb.sample(random_seed=1, **QUICK)

print(nb.summarize(idata)[["D", "D_lower", "D_upper", "occupancy"]])
print("True D:", truth.D)
