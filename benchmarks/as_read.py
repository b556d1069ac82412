"""Simulated data by way of a CSV file, so that they pass through the readers as a user's do."""

import tempfile
from pathlib import Path

import pandas as pd

import nobias_ppl as nb
from nobias_ppl.tracks.data import AXES, Tracks
from nobias_ppl.unmixing.expression import Expression


def tracks_as_read(tracks: Tracks) -> Tracks:
    spots = pd.DataFrame(tracks.positions, columns=list(AXES[: tracks.dims]))
    camera = ("frame_interval", "exposure", "localization_error", "dims")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tracks.csv")
        spots.assign(track=tracks.track_of_point, frame=tracks.frames).to_csv(path, index=False)
        return nb.read_tracks(path, unit="um", **{name: getattr(tracks, name) for name in camera})


def matrix_as_read(frame: pd.DataFrame, scale: str = "linear") -> Expression:
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "matrix.csv"))
        return nb.read_expression(path, scale)
