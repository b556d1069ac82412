"""Train the recurrent network on a stream of fresh simulations, none of them seen twice."""

import numpy as np

from nobias_ppl.classifier.features import LONGEST, SHORTEST, describe
from nobias_ppl.classifier.network import Weights
from nobias_ppl.classifier.training.examples import draw_examples
from nobias_ppl.classifier.training.keras_models import build_network, import_keras, loss, targets

# Shortest and longest segment of a batch, and the share of batches with those lengths.
_BANDS = ((SHORTEST, 12, 0.17), (13, 28, 0.3), (29, 50, 0.42), (51, LONGEST, 0.11))
_ONE_DIMENSIONAL = 0.05
_BATCH = 256


def train_network(seed: int, batches: int) -> Weights:
    keras = import_keras()
    keras.utils.set_random_seed(seed)
    rng = np.random.default_rng(seed)
    model = build_network()
    schedule = keras.optimizers.schedules.CosineDecay(
        1e-4, batches, warmup_target=5e-3, warmup_steps=batches // 100
    )
    optimizer = keras.optimizers.Muon(schedule, weight_decay=0.02, global_clipnorm=1.0)
    model.compile(optimizer, loss, jit_compile=False)
    losses = []
    for batch in range(1, batches + 1):
        shortest, longest, _ = _BANDS[rng.choice(len(_BANDS), p=[band[2] for band in _BANDS])]
        dims = 1 if rng.random() < _ONE_DIMENSIONAL else 2
        segments, classes, alpha = draw_examples(rng, _BATCH, shortest, longest, dims)
        model.reset_metrics()
        losses.append(model.train_on_batch(describe(segments), targets(classes, alpha)))
        if batch % 1000 == 0:
            print(f"batch {batch} of {batches}: loss {np.mean(losses[-1000:]):.4f}", flush=True)
    return model.get_weights()
