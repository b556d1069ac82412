import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def walks():
    """Makes a table of random walks in µm. ``velocity`` is a frame's, for all or for each track."""

    def walks(n=100, length=20, step=0.1, noise=0.02, velocity=(0, 0), movie=1, seed=0):
        rng = np.random.default_rng(seed)
        moves = np.reshape(step, (-1, 1, 1)) * rng.normal(size=(n, length, 2))
        xy = rng.uniform(5, 25, (n, 1, 2)) + (moves + np.reshape(velocity, (-1, 1, 2))).cumsum(1)
        xy += noise * rng.normal(size=xy.shape)
        frames = rng.integers(movie, size=(n, 1)) + np.arange(length)
        table = pd.DataFrame({"track": np.repeat(range(n), length), "frame": frames.ravel()})
        return table.assign(x=xy[..., 0].ravel(), y=xy[..., 1].ravel())

    return walks
