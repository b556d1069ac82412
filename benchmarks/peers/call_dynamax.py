"""Fit tracks.npz by dynamax's EM, from three starts, and write result.npz. Runs on its own."""

from importlib.metadata import version

import jax
import numpy as np
from dynamax.hidden_markov_model import DiagonalGaussianHMM

job = np.load("tracks.npz")
runs = np.split(job["positions"], job["starts"][1:-1])
if len({len(run) for run in runs}) > 1:
    raise SystemExit("its EM needs tracks of one length, without gaps")
steps = np.diff(np.stack(runs), axis=1)
scale = steps.std()
batch = jax.numpy.asarray(steps / scale)
model = DiagonalGaussianHMM(int(job["n_states"]), steps.shape[-1])
fits = [
    model.fit_em(*model.initialize(jax.random.PRNGKey(seed)), batch, num_iters=200, verbose=False)
    for seed in range(3)
]
best, _ = max(fits, key=lambda fit: np.nan_to_num(fit[1][-1], nan=-np.inf))
smoothed = jax.vmap(lambda track: model.smoother(best, track).smoothed_probs)(batch)
probability = np.concatenate(np.asarray(smoothed))
variance = np.asarray(best.emissions.scale_diags * scale) ** 2
np.savez(
    "result.npz",
    version=version("dynamax"),
    D=variance.mean(axis=1) / (2 * job["frame_interval"]),
    occupancy=probability.mean(axis=0),
    labels=probability.argmax(axis=1),
)
