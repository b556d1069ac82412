"""Random simulated experiments, cut into states by our own sampler, on which pooling is fitted."""

from dataclasses import replace
from typing import Any

import numpy as np

from nobias_ppl.classifier.evidence import Labelling
from nobias_ppl.classifier.kinds import ALPHA_RANGES, CLASS_TYPES
from nobias_ppl.classifier.training.examples import log_uniform
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.fit import fit_tracks
from nobias_ppl.tracks.simulate.anomalous import Motion, simulate_mixture
from nobias_ppl.tracks.simulate.switching import simulate_tracks

_ALL_BROWNIAN = 0.3
_CLASS_SHARES = (0.35, 0.27, 0.16, 0.1, 0.12)  # of the states in the other experiments
_INTERVAL = 0.02


def draw_experiment(rng: np.random.Generator) -> tuple[Tracks, np.ndarray, list[Motion]]:
    """Tracks, the true state of each point (points,), and the motion of each state."""
    count = int(rng.choice([1, 2, 3, 4], p=[0.12, 0.33, 0.33, 0.22]))
    D = 0.003 * np.cumprod(log_uniform(rng, 3, 100 if count < 3 else 20, count))
    length = int(log_uniform(rng, 6, 150))
    n_tracks = int(count**0.5 * log_uniform(rng, 2_000, 25_000) / length)
    geometric = length < 40 and rng.random() < 0.6
    switching = float(log_uniform(rng, 0.004, 0.15))
    exposure = _INTERVAL * rng.choice([0, 1, rng.random()], p=[0.3, 0.4, 0.3])
    # In units of the slowest step. Above 2, that state is as good as stuck.
    noise = rng.choice([0, log_uniform(rng, 0.15, 2), log_uniform(rng, 2, 10)], p=[0.2, 0.65, 0.15])
    dims = 1 if rng.random() < 0.06 else 2
    shared: dict[str, Any] = {
        "n_tracks": n_tracks,
        "frame_interval": _INTERVAL,
        "exposure": exposure,
        "dims": dims,
    }

    if rng.random() < _ALL_BROWNIAN:
        motions = [Motion("BM", value) for value in D]
        rates = switching / _INTERVAL / max(count - 1, 1) * log_uniform(rng, 0.4, 2.5, (count,) * 2)
        tracks, truth = simulate_tracks(
            D,
            rates=rates,
            n_steps=length,
            geometric_lengths=geometric,
            localization_error=0.0,
            missing=0.05 if rng.random() < 0.3 else 0.0,
            random_seed=rng,
            **shared,
        )
        states = truth.state
    else:
        classes = rng.choice(len(CLASS_TYPES), count, p=_CLASS_SHARES)
        motions = [
            Motion(CLASS_TYPES[kind], value, rng.uniform(*ALPHA_RANGES[kind]))
            for kind, value in zip(classes, D, strict=True)
        ]
        lengths = np.minimum(rng.geometric(1 / length, n_tracks), 5 * length)
        tracks, states = simulate_mixture(
            motions,
            n_steps=lengths if geometric else length,
            switching=switching,
            random_seed=rng,
            **shared,
        )

    # Real motion is not always isotropic, nor every spot equally bright.
    stretch = np.exp(rng.choice([0, 0.3], p=[0.8, 0.2]) * rng.standard_normal(dims))
    spread = rng.choice([0, rng.uniform(0.1, 0.4)], p=[0.7, 0.3])
    errors = noise * np.sqrt(2 * D[0] * _INTERVAL) * rng.lognormal(0, spread, (len(states), 1))
    positions = tracks.positions * stretch + errors * rng.standard_normal(tracks.positions.shape)
    stated = exposure if rng.random() < 0.5 else None
    return replace(tracks, positions=positions, exposure=stated), states, motions


def cut_experiment(seed: int, index: int) -> tuple[Labelling, list[Motion | None]]:
    """One experiment's inferred labels, and the commonest true motion in each inferred state."""
    rng = np.random.default_rng([seed, index])
    tracks, states, motions = draw_experiment(rng)
    idata = fit_tracks(
        tracks,
        model="camera" if rng.random() < 0.6 else "paper",
        chains=1,
        draws=40,
        random_seed=int(rng.integers(2**31)),
        progressbar=False,
    )
    labelling = Labelling.from_fit(idata)
    true_states = states[labelling.point]
    found = (true_states[labelling.state == state] for state in range(labelling.n_states))
    return labelling, [motions[np.bincount(own).argmax()] if len(own) else None for own in found]
