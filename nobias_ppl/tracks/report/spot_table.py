"""Every spot with its state, where it lies in the movie, as a table for napari's tracks layer."""

import numpy as np
import pandas as pd
import xarray as xr

from nobias_ppl.tracks.data import AXES, Tracks


def spot_table(idata: xr.DataTree) -> pd.DataFrame:
    """One row for each spot, in its file's own units and with any drift left in.

    The first columns are those of a tracks layer: ``track_id``, ``frame``, ``z`` if any, ``y`` and
    ``x``. Frames and pixels count from 0, and y is the row, however the tracker counted. A spot has
    the state of the step that starts there, or else of the one that ends there, or else -1.
    """
    tracks, steps = Tracks.from_dataset(idata["tracks"]), idata["steps"]
    point, probability = steps["point"].to_numpy(), steps["probability"].to_numpy()
    state, chance = np.full(len(tracks.frames), -1), np.zeros(len(tracks.frames))
    for end in (point + 1, point):
        state[end], chance[end] = probability.argmax(axis=1), probability.max(axis=1)
    track = tracks.track_of_point
    frames, positions = tracks.frames.copy(), tracks.file_positions().copy()
    for file, origin in tracks.origins.items():
        own = (tracks.files == file)[track]
        frames[own] -= origin.frame
        xy = positions[own, :2] - origin.pixel
        positions[own, :2] = xy[:, ::-1] if origin.x_is_row else xy
    axes = {"x": 0.0, "y": 0.0} | dict(zip(AXES, positions.T, strict=False))
    return pd.DataFrame(
        {"track_id": track, "frame": frames}
        | dict(reversed(axes.items()))
        | {"state": state, "probability": chance}
        | {"file": tracks.files[track], "track": tracks.names[track]}
    )
