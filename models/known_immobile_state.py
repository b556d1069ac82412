"""Informative priors: a state known to be immobile, and noise measured on a fixed sample."""

import os

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import nobias_ppl as nb

QUICK = {"draws": 20, "tune": 5, "chains": 2, "cores": 1} if os.getenv("NOBIAS_QUICK") else {}
L = 4

tracks, truth = nb.simulate_tracks(
    D=(0, 0.8), n_tracks=200, frame_interval=0.02, localization_error=0.03, random_seed=1
)

with pm.Model(coords={"slot": range(L)}) as model:
    n_states = pm.DiscreteUniform("n_components", 2, L)
    weights = nb.StateWeights("weights", 10 * n_states, L, n_states, dims="slot")

    # Component 0 is always in use, so it is the one to pin. The others are free protein.
    mobile = pm.LogNormal("mobile_D", np.log(1), 0.7, dims="slot")
    D = pt.where(np.arange(L) == 0, 0, mobile)
    nb.CameraTracks(
        "steps",
        tracks,
        initial=nb.InitialStates("initial", weights, 3),
        transition=nb.StickyTransitions("transition", weights, 3, stickiness=30),
        D=D,
        localization_error=pm.Gamma("localization_error", mu=0.03, sigma=0.002),
        exposure=0.02,
    )
    pm.Potential("states_cost", -3.0 * n_states)

    idata = nb.sample(random_seed=1, **QUICK)

print(nb.summarize(idata)[["D", "D_lower", "D_upper", "occupancy"]])
print("True D:", truth.D)
