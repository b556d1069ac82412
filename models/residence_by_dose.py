"""Residence times: a brief stay that all conditions share, and a long one that a drug shortens."""

import os

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import nobias_ppl as nb

QUICK = {"draws": 30, "tune": 20, "chains": 1, "cores": 1} if os.getenv("NOBIAS_QUICK") else {}
DOSES = np.array([0.0, 1.0, 2.0])
TRUE_SLOPE = -0.5  # of the logarithm of the long time

classes = {f"{dose:g} µM": ([1.5, 25 * np.exp(TRUE_SLOPE * dose)], [0.7, 0.3]) for dose in DOSES}
cells = nb.simulate_residence({"H2B": None} | classes, n_cells=2, random_seed=1)
# From a sample sheet, this is nb.read_stays("sheet.csv", control="H2B", unit="um").
stays = nb.stays_of(
    [nb.read_tracks(table, unit="um", frame_interval=interval) for _, interval, table in cells],
    [condition for condition, _, _ in cells],
    control="H2B",
)

with pm.Model() as model:
    brief = pm.LogNormal("brief", np.log(1), 0.7)
    untreated = pm.LogNormal("untreated", np.log(30), 0.7)
    slope = pm.Normal("slope", 0, 0.5)
    times = pt.stack([brief * np.ones(len(DOSES)), untreated * pt.exp(slope * DOSES)], axis=1)
    nb.observe_stays(stays, max_classes=2, n_classes=2, residence_time=times)
    idata = nb.sample(random_seed=1, **QUICK)

print(
    "Slope:", idata["posterior"]["slope"].quantile([0.025, 0.5, 0.975]).data, "truth:", TRUE_SLOPE
)
for condition, found in nb.residence_summary(idata)["conditions"].items():
    print(condition, found["classes"][1]["residence_time"])
