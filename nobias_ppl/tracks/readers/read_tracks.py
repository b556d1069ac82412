"""``read_tracks``: any tracker's files, or DataFrames, as one calibrated set of tracks."""

import hashlib
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.files.source import open_source
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.readers.calibrate import Calibration, calibrate
from nobias_ppl.tracks.readers.columns import Columns
from nobias_ppl.tracks.readers.mat_file import is_matlab
from nobias_ppl.tracks.readers.matlab import parse_matlab
from nobias_ppl.tracks.readers.mosaic import is_mosaic_report, parse_mosaic_report
from nobias_ppl.tracks.readers.spots import Spots, link_spots
from nobias_ppl.tracks.readers.tables import parse_data_frame, parse_text_table
from nobias_ppl.tracks.readers.xml_files import parse_xml

type TrackSource = str | os.PathLike[str] | pd.DataFrame


def read_tracks(
    source: TrackSource | Sequence[TrackSource],
    *,
    frame_interval: float | None = None,
    unit: str | None = None,
    pixel_size: float | None = None,
    exposure: float | None = None,
    localization_error: float | None = None,
    dims: int = 2,
    columns: Columns | None = None,
    covariates: str | Sequence[str] = (),
    keep_file_units: bool = False,
) -> Tracks:
    """Read tracks. An option overrides the file, and what neither gives is asked for.

    Args:
        source: a path or a DataFrame, or a list of them to pool. Their track ids stay apart.
        frame_interval: seconds from one frame to the next.
        unit: ``"um"``, ``"nm"`` or ``"px"``, the unit of the positions in the file.
        pixel_size: µm a pixel. It implies ``unit="px"``.
        exposure: seconds of light in each frame.
        localization_error: standard error of each coordinate in µm.
        dims: how many of x, y and z to use.
        columns: for a table with unusual names, ``{"track": "ID", "x": "PosX"}``, or the roles
            of its columns in order, ``"x,y,frame,track"``.
        covariates: other columns of a table to keep, as ``Tracks.covariates``.
        keep_file_units: let ``unit`` and ``pixel_size`` pass over a file that states a unit of
            length, as a batch does.

    Returns:
        Tracks in µm and seconds. Their ``notes`` say what was read, dropped and assumed.

    Raises:
        InputError: with the file, the cause and the mend.
    """
    options = Calibration(
        frame_interval, unit, pixel_size, exposure, localization_error, dims, keep_file_units
    )
    options.check()
    covariates = [covariates] if isinstance(covariates, str) else list(covariates)
    sources = [source] if isinstance(source, str | os.PathLike | pd.DataFrame) else list(source)
    labels = _labels(sources)
    parts = []
    for one, label in zip(sources, labels, strict=True):
        spots, checksum = read_spots(one, columns, label, covariates)
        with _naming(label):
            parts.append(calibrate(spots, options, label, checksum))
    tracks = _pool(parts, labels)
    with _naming(", ".join(labels)):
        _require_steps(tracks)
    return tracks


def read_spots(
    source: TrackSource, columns: Columns | None, label: str, covariates: Sequence[str] = ()
) -> tuple[Spots, str]:
    """One source in its own units, and its checksum. The content decides the format."""
    with _naming(label):
        if isinstance(source, pd.DataFrame):
            spots = link_spots(parse_data_frame(source, columns, covariates))
            digest = hashlib.sha256("\n".join(spots.names).encode(errors="backslashreplace"))
            digest.update(spots.table.select_dtypes("number").to_numpy(dtype=float).tobytes())
            return spots, digest.hexdigest()
        file = open_source(Path(source))
        if is_matlab(file):
            export = parse_matlab(file, columns)
        elif file.head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
            export = parse_xml(file)
        elif is_mosaic_report(file):
            export = parse_mosaic_report(file)
        else:
            export = parse_text_table(file, columns, covariates)
        if covariates and not export.covariates:
            raise InputError("has no columns to take covariates from. Export it as a table.")
        return link_spots(export), file.checksum


@contextmanager
def _naming(label: str) -> Iterator[None]:
    """Put the file's name before every message."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(f"{label}: "):
            raise
        raise InputError(f"{label}: {error}") from error.__cause__
    except MemoryError:
        raise InputError(f"{label}: does not fit in memory. Split it, or free memory.") from None


def _labels(sources: list[TrackSource]) -> list[str]:
    if not sources:
        raise InputError("No track file was given. Give a path or a DataFrame.")
    labels, seen = [], set()
    for number, source in enumerate(sources, 1):
        if isinstance(source, pd.DataFrame):
            labels.append("DataFrame" if len(sources) == 1 else f"DataFrame {number}")
            continue
        if not isinstance(source, str | os.PathLike):
            raise InputError(f"Cannot read a {type(source).__name__}. Give a path or a DataFrame.")
        if (path := os.path.realpath(source)) in seen:
            raise InputError(f"{source}: is given twice, so it would count twice. Give it once.")
        seen.add(path)
        labels.append(str(Path(source)))
    return labels


def _pool(parts: list[Tracks], labels: list[str]) -> Tracks:
    first = parts[0]
    if len(parts) == 1:
        return replace(first, notes=(f"{labels[0]}: {first.notes[0]}", *first.notes[1:]))
    for part, label in zip(parts, labels, strict=True):
        if not math.isclose(part.frame_interval, first.frame_interval, rel_tol=1e-3):
            raise InputError(
                f"{label}: its frame interval is {part.frame_interval:g} s, but that of "
                f"{labels[0]} is {first.frame_interval:g} s. Fit them apart, as nobias batch does."
            )
    notes = [f"{label}: {' '.join(part.notes)}" for part, label in zip(parts, labels, strict=True)]
    errors = [part.errors for part in parts if part.errors is not None]
    if 0 < len(errors) < len(parts):
        notes.append("Per-point errors are not used, because only some of the files have them.")
    exposures = {part.exposure for part in parts}
    if len(exposures) > 1:
        notes.append("The files do not all state the same exposure, so none is taken from them.")
    lengths = np.concatenate([np.diff(part.starts) for part in parts])
    return Tracks(
        positions=np.concatenate([part.positions for part in parts]),
        frames=np.concatenate([part.frames for part in parts]),
        starts=np.append(0, np.cumsum(lengths)),
        names=np.concatenate([part.names for part in parts]),
        files=np.concatenate([part.files for part in parts]),
        frame_interval=first.frame_interval,
        errors=np.concatenate(errors) if len(errors) == len(parts) else None,
        exposure=first.exposure if len(exposures) == 1 else None,
        localization_error=first.localization_error,
        notes=tuple(notes),
        checksum=hashlib.sha256(" ".join(part.checksum for part in parts).encode()).hexdigest(),
        covariates={
            name: np.concatenate([part.covariates[name] for part in parts])
            for name in first.covariates
        },
        file_scale=np.concatenate([part.file_scale for part in parts]),
    )


def _require_steps(tracks: Tracks) -> None:
    if not len(tracks.links):
        raise InputError(
            "every track is a single point, so there are no steps. Link the spots into tracks, "
            "or choose another column with --columns track=NAME."
        )
    if not len(tracks.steps):
        raise InputError(
            "no two points of a track are one frame apart, so there are no steps. Number the "
            "frames in ones, or if that column holds times, give --columns time=NAME."
        )
