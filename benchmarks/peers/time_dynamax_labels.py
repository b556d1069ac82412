"""Time dynamax's jitted label sampler. It runs in dynamax's own environment.

Reads the arrays that ``benchmarks/label_speed.py`` wrote, and prints CPU seconds for one draw.
"""

import sys
import time

import jax
import numpy as np
from dynamax.hidden_markov_model import hmm_posterior_sample

given = np.load(sys.argv[1])
rows, table, starts = (given[name] for name in ("rows", "table", "starts"))
lengths = np.diff(starts)
sample = jax.jit(jax.vmap(lambda key, part: hmm_posterior_sample(key, rows[-1], rows[:-1], part)))
# Tracks of one length share a batch, so that no time goes on padding.
batches = [
    (
        jax.random.split(jax.random.key(0), len(first)),
        jax.numpy.asarray(table[first[:, None] + np.arange(length)]),
    )
    for length in np.unique(lengths)
    for first in [starts[:-1][lengths == length]]
]
times = []
for _ in range(8):
    began = time.process_time()
    for _ in range(5):
        jax.block_until_ready([sample(*batch) for batch in batches])
    times.append((time.process_time() - began) / 5)
print(min(times))
