"""The camera model: blur, noise, gaps and wrong links in the likelihood, and a free count."""

import os

import numpy as np
import pymc as pm

import nobias_ppl as nb

QUICK = {"draws": 20, "tune": 5, "chains": 2, "cores": 1} if os.getenv("NOBIAS_QUICK") else {}
L = 6

tracks, truth = nb.simulate_tracks(
    D=(0.015, 0.15, 1.5), n_tracks=500, missing=0.05, wrong_links=0.01, link_radius=2, random_seed=1
)

with pm.Model(coords={"slot": range(L), "next_slot": range(L)}) as model:
    # Each further state costs 7 nats of prior log-odds. Any prior on 1 to L will do here.
    n_states = nb.StateCount("n_components", cost=7, max_states=L)
    weights = nb.StateWeights("weights", 10 * n_states, L, n_states, dims="slot")
    stickiness = pm.LogNormal("stickiness", np.log(30), 1)
    nb.CameraTracks(
        "steps",
        tracks,
        initial=nb.InitialStates("initial", weights, n_states, dims="slot"),
        transition=nb.StickyTransitions(
            "transition", weights, n_states, stickiness, dims=("slot", "next_slot")
        ),
        D=pm.LogNormal("D", np.log(0.2), 2.5, dims="slot"),
        localization_error=pm.HalfNormal("localization_error", 0.05),
        exposure=pm.Uniform("exposure", 0, tracks.frame_interval),
        outlier_share=pm.Beta("outlier_share", 1, 50),
        outlier_scale=pm.LogNormal("outlier_scale", 0, 0.3),
    )

    idata = nb.sample(random_seed=1, **QUICK)

print(nb.summarize(idata)[["D", "D_lower", "D_upper", "occupancy"]])
print("True D:", truth.D)
