"""Fit tracks.npz with saSPT, and write result.npz. Runs on its own.

saSPT returns a spectrum of D. It is cut into states halfway, in log D, between the given ones.
"""

from importlib.metadata import version

import numpy as np
import pandas as pd
from saspt import RBME, StateArray

job = np.load("tracks.npz")
if job["positions"].shape[1] != 2:
    raise SystemExit("it takes 2-D tracks only")
lengths = np.diff(job["starts"])
detections = pd.DataFrame(job["positions"], columns=["x", "y"]).assign(
    trajectory=np.repeat(np.arange(len(lengths)), lengths),
    frame=np.concatenate([np.arange(length) for length in lengths]),
)
fit = StateArray.from_detections(
    detections,
    likelihood_type=RBME,
    pixel_size_um=1.0,
    frame_interval=float(job["frame_interval"]),
    focal_depth=np.inf,
)
spectrum = fit.posterior_occs.sum(axis=1)
state = np.searchsorted(np.sqrt(job["D"][:-1] * job["D"][1:]), fit.diff_coefs)
occupancy = np.bincount(state, spectrum)
filled = occupancy > 0
np.savez(
    "result.npz",
    version=version("saspt"),
    D=np.bincount(state, spectrum * fit.diff_coefs)[filled] / occupancy[filled],
    occupancy=occupancy[filled],
)
