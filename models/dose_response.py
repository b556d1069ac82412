"""Many cells that share their states, with a rate of release that depends on a dose."""

import os

import numpy as np
import pymc as pm

import nobias_ppl as nb

QUICK = {"draws": 100, "tune": 150, "chains": 1} if os.getenv("NOBIAS_QUICK") else {}
DOSES = np.repeat([0.0, 1.0, 2.0, 3.0], 1 if QUICK else 3)
TRUE_SLOPE = 0.4  # of the logarithm of the release rate

rng = np.random.default_rng(1)
tracks = [
    nb.simulate_tracks(
        D=(0.02, 1.0),
        rates=[[0, rng.lognormal(TRUE_SLOPE * dose, 0.1)], [2.0, 0]],
        n_tracks=300,
        random_seed=rng,
    )[0]
    for dose in DOSES
]
# After `nobias batch`, this is the group "cell_estimates" of the result.
cells = nb.estimate_cells(tracks, DOSES.astype(str), [{"D": 0.02}, {"D": 1.0}], random_seed=1)

with pm.Model(coords={"parameter": cells["parameter"].data}):
    baseline = pm.Normal("baseline", 0, 5, dims="parameter")
    slope = pm.StudentT("slope", nu=4, sigma=0.5, dims="parameter")
    cell_sd = pm.HalfNormal("cell_sd", 0.3, dims="parameter")
    nb.observe_cells(cells, baseline + DOSES[:, None] * slope, cell_sd=cell_sd)
    idata = pm.sample(random_seed=1, target_accept=0.95, cores=1, **QUICK)

print(idata["posterior"]["slope"].quantile([0.025, 0.5, 0.975], ("chain", "draw")).T.to_pandas())
print("True slope of leaving_rate_0:", TRUE_SLOPE)
