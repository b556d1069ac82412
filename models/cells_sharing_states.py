"""Several cells that share their states, each with its own kinetics and localization error."""

import os

import numpy as np
import pymc as pm

import nobias_ppl as nb

QUICK = {"draws": 20, "tune": 5, "chains": 2, "cores": 1} if os.getenv("NOBIAS_QUICK") else {}
L = 4

# The cells differ in how quickly a free molecule binds, in events a second.
simulated = [
    nb.simulate_tracks(
        D=(0.02, 1.0),
        rates=[[0, 1.5], [binding, 0]],
        localization_error=error,
        n_tracks=150,
        random_seed=cell,
    )
    for cell, (binding, error) in enumerate([(0.8, 0.018), (1.5, 0.020), (3.0, 0.024)])
]

truth = simulated[0][1]

with pm.Model(coords={"component": range(L), "cell": range(len(simulated))}) as model:
    n_states = nb.StateCount("n_components", cost=7, max_states=L)
    weights = nb.StateWeights("weights", 10 * n_states, L, n_states, dims="component")
    D = pm.LogNormal("D", np.log(0.2), 2.5, dims="component")

    # No likelihood reads this hyperparameter directly, so it goes to NUTS.
    log_typical_error = pm.Normal("log_typical_error", np.log(0.025), 0.5)
    error = pm.LogNormal("localization_error", log_typical_error, 0.2, dims="cell")
    for cell, (tracks, _) in enumerate(simulated):
        nb.CameraTracks(
            f"steps_{cell}",
            tracks,
            initial=nb.InitialStates(f"initial_{cell}", weights, 3),
            transition=nb.StickyTransitions(f"transition_{cell}", weights, 3, stickiness=20),
            D=D,
            localization_error=error[cell],
            exposure=tracks.exposure,
        )

    idata = nb.sample(random_seed=1, **(QUICK or {"tune": 200}))

print(nb.summarize(idata)[["D", "D_lower", "D_upper"]])
print(idata["states"]["occupancy_by_likelihood"].mean(("chain", "draw")).to_pandas())
print("True occupancy:", [cell.occupancy.round(2) for _, cell in simulated])
print("True D:", truth.D)
