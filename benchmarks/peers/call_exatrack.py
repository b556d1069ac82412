"""Fit tracks.npz with ExaTrack, from one start, and write result.npz. Runs on its own.

ExaTrack is told each state's kind. Its graph grows with the length of a track, so tracks are cut
into pieces that share their end points, and no step is lost. The optimizer and the size of
a batch are those of its tutorial.
"""

import sys
import time

import numpy as np
import tensorflow as tf

job = np.load("tracks.npz")
sys.path.insert(0, str(job["peer"]))
tf.config.threading.set_inter_op_parallelism_threads(1)
tf.config.threading.set_intra_op_parallelism_threads(1)
tf.random.set_seed(1)

import exatrack  # noqa: E402

kinds, interval = job["kinds"], float(job["frame_interval"])
points, epochs, n_states = int(job["points"]), int(job["epochs"]), len(job["kinds"])
runs = np.split(job["positions"], job["starts"][1:-1])
pieces = [run[i : i + points] for run in runs for i in range(0, len(run) - 1, points - 1)]
# Batches must be whole, so the last one is filled with the first few pieces.
n_batches = -(-len(pieces) // 100)
batch = -(-len(pieces) // n_batches)
padded, _, mask = exatrack.padding([pieces[i % len(pieces)] for i in range(batch * n_batches)])
inputs = padded[:, None, :, None, None, :], mask
dims = padded.shape[-1]

# A row holds the logs of the error and of the diffusive step, then the log of a run's step or the
# logit of a corral's pull, the log of the change in that velocity or centre, and 1 for a run.
step = np.concatenate([np.diff(run, axis=0) for run in runs]).std()
rows = {
    "confined": [*np.log([step / 3, step, 0.5, step / 100]), 0],
    "directed": [*np.log([step / 3, step / 2, step / 2, step / 100]), 1],
    "brownian": [*np.log([step / 3, step, step / 1000, step / 1000]), 1],
}
free = {kind: [1, 1, kind != "brownian", kind != "brownian", 0] for kind in rows}


def build(memory):
    return exatrack.build_model(
        track_len=padded.shape[1],
        nb_states=n_states,
        params=np.array([rows[kind] for kind in kinds]),
        initial_params=np.log([[np.ptp(job["positions"]), step]] * n_states),
        transition_rates=3 * np.eye(n_states),
        transition_shapes=np.zeros((n_states, n_states)),
        initial_fractions=np.array([[0.0] * n_states + [-5.0]]),
        batch_size=batch,
        nb_dims=dims,
        sequence_length=memory,
        vary_params=np.array([free[kind] for kind in kinds], float),
        vary_transition_shapes=np.zeros((n_states, n_states)),
    )


model = build(3)[0]
rate = exatrack.WarmupLearningRateSchedule(10, 1 / 30, 0.005, 2 * epochs * n_batches // 3)
optimizer = tf.keras.optimizers.Adam(rate, beta_2=0.99, clipvalue=1.0)
model.compile(loss=exatrack.MLE_loss, optimizer=optimizer)
clock = []
timer = tf.keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: clock.append(time.process_time()))
history = model.fit(inputs, inputs[0], batch, epochs, verbose=0, callbacks=[timer]).history

memory = min(10, padded.shape[1] - 1)
twin, labeller = build(memory)
twin.set_weights(model.get_weights())
chances = labeller.predict(inputs, batch_size=batch, verbose=0)
exatrack.correct_state_predictions_padding(chances, mask, memory)
# It labels points, and its last state is for wrong links. A step takes the mean of its two ends.
ends = [row[: len(piece), :n_states] for piece, row in zip(pieces, chances, strict=False)]
probability = np.concatenate([row[:-1] + row[1:] for row in ends])

fitted = exatrack.get_model_params(model)
length, factor = fitted["d"], np.asarray(fitted["anomalous factors"])
with np.errstate(invalid="ignore"):
    # The disc with the same plateau: its positions have a variance of R²/4 along an axis.
    radius = 2 * length / np.sqrt(1 - (1 - factor) ** 2)
np.savez(
    "result.npz",
    D=length**2 / (2 * interval),
    occupancy=probability.sum(axis=0) / probability.sum(),
    labels=probability.argmax(axis=1),
    radius=np.where(kinds == "confined", radius, np.nan),
    speed=np.where(kinds == "directed", factor / interval, np.nan),
    localization_error=fitted["Localization errors"],
    loss=history["loss"],
    epoch_seconds=np.diff(clock).mean(),
)
