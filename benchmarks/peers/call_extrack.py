"""Fit tracks.npz with ExTrack, from one start, and write result.npz. Runs on its own."""

from importlib.metadata import version

import numpy as np
from extrack import tracking

job = np.load("tracks.npz")
n_states, interval = int(job["n_states"]), float(job["frame_interval"])
runs = np.split(job["positions"], job["starts"][1:-1])
lengths = np.diff(job["starts"])
members = {str(length): np.flatnonzero(lengths == length) for length in np.unique(lengths)}
by_length = {length: np.stack([runs[i] for i in rows]) for length, rows in members.items()}

start = tracking.generate_params(
    nb_states=n_states, estimated_Ds=list(np.geomspace(0.01, 2, n_states))
)
# No other tool here reads anything into where a track ends.
start["pBL"].set(value=1e-4, vary=False)
shared = {"nb_states": n_states, "cell_dims": [1000], "verbose": 0}
fitted = tracking.param_fitting(by_length, interval, params=start, frame_len=6, **shared).params
points = tracking.predict_Bs(by_length, interval, fitted, frame_len=5, nb_max=200, **shared)

# ExTrack labels points. A step takes the mean of its two ends.
steps = {
    row: (track[:-1] + track[1:]) / 2
    for length, rows in members.items()
    for row, track in zip(rows, points[length], strict=True)
}
probability = np.concatenate([steps[row] for row in range(len(runs))])
np.savez(
    "result.npz",
    version=version("extrack"),
    D=[fitted[f"D{state}"].value for state in range(n_states)],
    occupancy=probability.mean(axis=0),
    labels=probability.argmax(axis=1),
)
