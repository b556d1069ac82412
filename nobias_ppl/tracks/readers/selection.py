"""Keeping some of the spots, such as those in a range of frames."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.readers.parsed_file import count
from nobias_ppl.tracks.readers.split_tracks import name_parts


def in_frames(frames: np.ndarray, limits: Sequence[int | None]) -> np.ndarray:
    """Which frames lie from the first limit to the last, both included. None is no limit."""
    pair = isinstance(limits, tuple | list) and len(limits) == 2
    if not (pair and all(limit is None or isinstance(limit, Integral) for limit in limits)):
        raise InputError(f"frames is {limits!r}. Give the first and the last, such as (100, 500).")
    first, last = limits
    inside = (frames >= (-math.inf if first is None else first)) & (
        frames <= (math.inf if last is None else last)
    )
    if not inside.any():
        raise InputError(
            f"no spot lies in the range of --frames. The file's frames run from {frames.min()} "
            f"to {frames.max()}."
        )
    return inside


def keep_points(tracks: Tracks, keep: np.ndarray, where: str) -> Tracks:
    """Only these points, with a note that says ``where`` they are. No link spans a lost point."""
    points = np.flatnonzero(keep)
    track = tracks.track_of_point[points]
    firsts = np.flatnonzero(np.append(True, (np.diff(points) > 1) | (np.diff(track) != 0)))
    owner = track[firsts]

    def rows(values: np.ndarray | None, chosen: np.ndarray) -> np.ndarray | None:
        return None if values is None else values[chosen]

    note = f"Kept {count(len(points), 'spot')} of {len(keep):,}, those {where}."
    return replace(
        tracks,
        positions=tracks.positions[points],
        frames=tracks.frames[points],
        starts=np.append(firsts, len(points)),
        names=name_parts(tracks.names, owner),
        files=tracks.files[owner],
        errors=rows(tracks.errors, points),
        drift=rows(tracks.drift, points),
        file_scale=rows(tracks.file_scale, owner),
        covariates={name: values[points] for name, values in tracks.covariates.items()},
        notes=(*tracks.notes, note),
    )
