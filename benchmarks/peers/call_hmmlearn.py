"""Fit tracks.npz with hmmlearn, from three starts, and write result.npz. Runs on its own."""

from importlib.metadata import version

import numpy as np
from hmmlearn.hmm import GaussianHMM

job = np.load("tracks.npz")
runs = np.split(job["positions"], job["starts"][1:-1])
steps = np.concatenate([np.diff(run, axis=0) for run in runs])
lengths = [len(run) - 1 for run in runs]
fits = [
    GaussianHMM(int(job["n_states"]), n_iter=200, implementation="scaling", random_state=seed)
    for seed in range(3)
]
best = max((fit.fit(steps, lengths) for fit in fits), key=lambda fit: fit.monitor_.history[-1])
probability = best.predict_proba(steps, lengths)
np.savez(
    "result.npz",
    version=version("hmmlearn"),
    D=np.diagonal(best.covars_, axis1=1, axis2=2).mean(axis=1) / (2 * job["frame_interval"]),
    occupancy=probability.mean(axis=0),
    labels=probability.argmax(axis=1),
)
