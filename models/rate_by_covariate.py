"""A covariate on a rate: molecules bind faster where a second channel is bright."""

import os

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import nobias_ppl as nb

QUICK = {"draws": 20, "tune": 5, "chains": 2, "cores": 1} if os.getenv("NOBIAS_QUICK") else {}

tables = []
for bright, binding in enumerate([1.0, 3.0]):
    part, truth = nb.simulate_tracks(
        (0.02, 1.0), rates=[[0, 2], [binding, 0]], n_tracks=300, random_seed=bright
    )
    columns = {"track": 1000 * bright + part.track_of_point, "frame": part.frames, "bright": bright}
    tables.append(pd.DataFrame(part.positions, columns=["x", "y"]).assign(**columns))
tracks = nb.read_tracks(pd.concat(tables), unit="um", frame_interval=0.04, covariates=["bright"])

with pm.Model(coords={"name": ["bound", "free"]}) as model:
    effect = pm.Normal("effect", 0, 1)
    k_on = pm.LogNormal("k_on", 0, 1) * pt.exp(effect * tracks.covariates["bright"])
    k_off = pm.LogNormal("k_off", 0, 1)
    # The chances of two states one frame later, from their rates: (points, 2, 2).
    mixed = -pt.expm1(-(k_on + k_off) * tracks.frame_interval) / (k_on + k_off)
    leaving = pt.stack([k_off * mixed, k_on * mixed], axis=-1)[..., None]
    nb.CameraTracks(
        "steps",
        tracks,
        initial=pm.Dirichlet("initial", np.ones(2), dims="name"),
        transition=np.eye(2) + leaving * np.array([[-1, 1], [1, -1]]),
        D=pm.LogNormal("D", np.log([0.02, 1]), 1, dims="name"),
        localization_error=pm.HalfNormal("localization_error", 0.05),
        exposure=0.04,
    )
    idata = nb.sample(random_seed=1, **QUICK)

print(nb.summarize(idata)[["D", "occupancy"]])
print("Factor on binding:", float(np.exp(idata["posterior"]["effect"].mean())), "True: 3")
