"""What each format's parser hands over: the file's own numbers, before any checking."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from nobias_ppl.tracks.data import Origin
from nobias_ppl.tracks.readers.columns import Columns


@dataclass(frozen=True)
class Reading:
    """The user's options that bear on which spots a file yields. See ``read_tracks``."""

    columns: Columns | None = None
    covariates: Sequence[str] = ()
    worksheet: str | None = None
    unit: str | None = None
    channel: str | int | None = None
    frame_interval: float | None = None
    keep_filled: bool = False


@dataclass
class Export:
    """The spots of one file. A parser's ``InputError`` need not name the file.

    Attributes:
        format: a short name, such as ``"trackmate_csv"``.
        table: one row a spot. ``track`` holds ids of any type. ``x``, and ``frame`` or ``time``,
            are floats with NaN for missing. So are these, if present: ``y``, ``z``,
            ``x_error``, ``y_error``, ``z_error``. In a table of several movies, ``field``
            numbers them, and ``movie`` names them if they share track ids.
            ``channel``, if present, is of any type.
        units: column -> the unit that the file or its format gives it, from ``parse_unit``.
        frame_interval: in the unit of ``time``, if the file states it.
        exposure: in seconds, if the file states it.
        pixel_size: in µm, if the file states it.
        pixel_width: the same in the unit of ``x``, if the file gives positions in another unit.
        has_frames: False if the frames were made up, so that no two tracks are simultaneous.
        edges: (links, 2) index labels of the spots that the tracker linked, if the file lists
            them. Otherwise each spot is linked to the next of its track.
        notes: sentences on what the parser dropped or assumed.
        covariates: the columns that the user asked for, with the index of ``table``.
        origin: how the tracker counts frames and pixels.
    """

    format: str
    table: pd.DataFrame
    units: dict[str, str | None] = field(default_factory=dict)
    frame_interval: float | None = None
    exposure: float | None = None
    pixel_size: float | None = None
    pixel_width: float | None = None
    has_frames: bool = True
    edges: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)
    covariates: dict[str, pd.Series] = field(default_factory=dict)
    origin: Origin = Origin()


def count(number: int, noun: str) -> str:
    """``"1 track"`` or ``"1,200 tracks"``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
