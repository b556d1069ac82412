"""Your own kind of motion: hop diffusion, free within a compartment and slow between them."""

import os

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import nobias_ppl as nb

QUICK = {"draws": 20, "tune": 5, "chains": 2, "cores": 1} if os.getenv("NOBIAS_QUICK") else {}

# A corral is hop diffusion that never hops, so D_macro should come out near zero.
tracks, truth = nb.simulate_tracks(
    [0.2], radius=[0.25], n_tracks=200, n_steps=30, frame_interval=0.01, random_seed=1
)

with pm.Model() as model:
    D_micro = pm.LogNormal("D_micro", np.log(0.2), 1)
    D_macro = pm.HalfNormal("D_macro", 0.05)
    size = pm.LogNormal("size", np.log(0.1), 1)  # s.d. of the position in a compartment, in µm

    def msd(lag):
        """Lags in seconds to the (components, lags) mean squared displacement along one axis."""
        inside = 2 * size**2 * -pt.expm1(-D_micro * lag / size**2)
        return (inside + 2 * D_macro * lag)[None]

    nb.CameraTracks(
        "steps",
        tracks,
        initial=[1.0],
        transition=[[1.0]],
        msd=msd,
        localization_error=pm.HalfNormal("localization_error", 0.05),
        exposure=tracks.exposure,
    )
    idata = nb.sample(random_seed=1, **QUICK)

print(idata["posterior"].to_dataset().mean())
print("True D inside:", truth.D, "and true size:", truth.radius / 2)
