"""Small tracks, and comparisons whose tolerance is Monte Carlo error."""

import numpy as np
from arviz_stats.base import array_stats

from nobias_ppl.tracks.data import Tracks

Z_LIMIT = 4.5
"""A correct sampler passes 100 comparisons at this limit with probability 0.999."""


def tracks_from(paths, frames=None, frame_interval=0.5, **known):
    """Tracks from a list of (points, dims) arrays."""
    frames = frames or [np.arange(len(path)) for path in paths]
    return Tracks(
        positions=np.concatenate(paths).astype(float),
        frames=np.concatenate(frames).astype(np.int64),
        starts=np.cumsum([0, *map(len, paths)]),
        names=np.arange(len(paths)).astype(str),
        files=np.full(len(paths), "test"),
        frame_interval=frame_interval,
        **known,
    )


def random_walks(lengths, dims=2, seed=0, scales=(1.0,), **options):
    rng = np.random.default_rng(seed)
    paths = [
        scales[index % len(scales)] * rng.normal(size=(length + 1, dims)).cumsum(axis=0)
        for index, length in enumerate(lengths)
    ]
    return tracks_from(paths, **options)


def chain_error(draws):
    """The standard error of the mean of (chain, draw) or (draw,) draws."""
    draws = np.atleast_2d(np.asarray(draws, float))
    return float(array_stats.mcse(draws, chain_axis=0, draw_axis=1, method="mean"))


def z_score(draws, expected, error=0.0):
    return (np.mean(draws) - expected) / np.hypot(chain_error(draws), error)


def weighted_mean(values, log_weights):
    """An importance-sampling estimate and its standard error."""
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    mean = weights @ values
    return mean, np.sqrt(weights**2 @ (values - mean) ** 2)
