"""Your own emissions: Student-t steps, whose heavy tails would buy a normal model extra states."""

import os
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import nobias_ppl as nb

QUICK = {"draws": 20, "tune": 40, "chains": 1, "cores": 1} if os.getenv("NOBIAS_QUICK") else {}
L = 2

tracks, truth = nb.simulate_tracks(
    D=(0.03, 1.5), n_tracks=100, exposure=0, localization_error=0, random_seed=1
)
# Dividing each step by the root of a gamma variable makes it Student-t, with 5 degrees of freedom.
stretch = np.random.default_rng(1).gamma(2.5, 1 / 2.5, (len(tracks.frames), 1)) ** -0.5
tracks = replace(
    tracks, positions=(np.diff(tracks.positions, axis=0, prepend=0) * stretch).cumsum(axis=0)
)

with pm.Model(coords={"slot": range(L)}) as model:
    weights = nb.StateWeights("weights", 2, L, dims="slot")
    D = pm.LogNormal("D", np.log([0.05, 1]), 1.5, dims="slot")
    nu = pm.Gamma("nu", 3, 0.4)

    def log_emission(steps):
        """(steps, 2) displacements to (steps, components) log densities of a 2-D Student-t."""
        variance = 2 * D * tracks.frame_interval
        square = (steps**2).sum(axis=1, keepdims=True) / variance
        return -pt.log(2 * np.pi * variance) - (nu / 2 + 1) * pt.log1p(square / nu)

    nb.CustomSteps(
        "steps",
        tracks,
        initial=nb.InitialStates("initial", weights, 2),
        transition=nb.StickyTransitions("transition", weights, 2, pm.LogNormal("stickiness", 3, 1)),
        log_emission=log_emission,
        D=D,
    )

    idata = nb.sample(random_seed=1, **(QUICK or {"tune": 300}))

print(nb.summarize(idata)[["D", "D_lower", "D_upper", "occupancy"]])
print(
    "True D:", truth.D, "and degrees of freedom: 5, found", float(idata["posterior"]["nu"].mean())
)
