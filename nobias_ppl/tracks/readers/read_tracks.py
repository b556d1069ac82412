"""``read_tracks``: any tracker's files, or DataFrames, as one calibrated set of tracks."""

import hashlib
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.files.parquet import is_parquet, read_parquet
from nobias_ppl.files.source import Source, open_source
from nobias_ppl.files.workbook import is_workbook, read_workbook
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.readers.calibrate import Calibration, calibrate
from nobias_ppl.tracks.readers.columns import Columns
from nobias_ppl.tracks.readers.drift import settle_drift
from nobias_ppl.tracks.readers.mask import apply_mask
from nobias_ppl.tracks.readers.mat_file import is_matlab
from nobias_ppl.tracks.readers.matlab import parse_matlab
from nobias_ppl.tracks.readers.mosaic import is_mosaic_report, parse_mosaic_report
from nobias_ppl.tracks.readers.mtrackj import is_mtrackj, parse_mtrackj
from nobias_ppl.tracks.readers.parsed_file import Export, Reading
from nobias_ppl.tracks.readers.scales import stated_unit
from nobias_ppl.tracks.readers.selection import in_frames, keep_points
from nobias_ppl.tracks.readers.spots import Spots, link_spots
from nobias_ppl.tracks.readers.tables import parse_data_frame, parse_text_table
from nobias_ppl.tracks.readers.units import MICROMETRES, parse_unit
from nobias_ppl.tracks.readers.xml_files import parse_xml

_LOSSES = ("Dropped", "Kept")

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
    worksheet: str | None = None,
    z_unit: str | None = None,
    frames: Sequence[int | None] | None = None,
    mask: str | os.PathLike[str] | None = None,
    mask_pixel_size: float | None = None,
    channel: str | int | None = None,
    slice_spacing: float | None = None,
    keep_drift: bool = False,
    remove_drift: bool = False,
    keep_filled: bool = False,
    keep_file_units: bool = False,
) -> Tracks:
    """Read tracks. An option overrides the file, and what neither gives is asked for.

    Args:
        source: a path or a DataFrame, or a list of them to pool. Their track ids stay apart.
        frame_interval: seconds from one frame to the next.
        unit: ``"um"``, ``"nm"``, ``"mm"``, ``"m"`` or ``"px"``, the unit of the file's positions.
        pixel_size: µm a pixel. It implies ``unit="px"``.
        exposure: seconds of light in each frame.
        localization_error: standard error of each coordinate in µm.
        dims: how many of x, y and z to use.
        columns: for a table with unusual names, ``{"track": "ID", "x": "PosX"}``, or the roles
            of its columns in order, ``"x,y,frame,track"``.
        covariates: other columns of a table to keep, as ``Tracks.covariates``.
        worksheet: the worksheet to read, if several of a workbook hold tracks.
        z_unit: the unit of z, if it is not that of x and y.
        frames: the first and the last frame to keep, numbered as in the file. None is no limit.
        mask: a TIFF label image. Only spots on a pixel that is not 0 are kept.
        mask_pixel_size: µm a pixel of the mask, if not the image's own or else the tracks'.
        channel: the one to read, if the file has several.
        slice_spacing: µm between z slices, if z counts them.
        keep_drift, remove_drift: a motion that the tracks share is their own, or the stage's.
            Without either, it is removed only if the tracks show it to be the stage's.
        keep_filled: keep spots that look made up to close a gap. An error of 0 implies this.
        keep_file_units: let ``unit`` and ``pixel_size`` pass over a file that states a unit of
            length, as a batch does.

    Returns:
        Tracks in µm and seconds. Their ``notes`` say what was read, dropped and assumed, and
        their ``warnings`` what may spoil a fit.

    Raises:
        InputError: with the file, the cause and the remedy.
    """
    options = Calibration(
        frame_interval,
        unit,
        pixel_size,
        exposure,
        localization_error,
        dims,
        z_unit,
        mask_pixel_size,
        slice_spacing,
    )
    options.check()
    if keep_drift and remove_drift:
        raise InputError("--keep-drift and --remove-drift contradict each other. Give one.")
    wanted = [covariates] if isinstance(covariates, str) else list(covariates)
    given = "px" if pixel_size is not None else parse_unit(unit)
    given = None if keep_file_units else given
    # Without noise, a straight or still stretch is no sign of a filled gap.
    keep_filled = keep_filled or localization_error == 0
    reading = Reading(columns, wanted, worksheet, given, channel, frame_interval, keep_filled)
    sources = [source] if isinstance(source, str | os.PathLike | pd.DataFrame) else list(source)
    labels = _labels(sources)
    files = [read_spots(one, reading, label) for one, label in zip(sources, labels, strict=True)]
    # Where only some files state a unit of length, the option is meant for the others.
    mixed = len({stated_unit(spots.export) in MICROMETRES for spots, _ in files}) > 1
    options = replace(options, keep_file_units=keep_file_units or mixed)
    parts = []
    for (spots, checksum), label in zip(files, labels, strict=True):
        with _naming(label):
            calibrated = calibrate(spots, options, label, checksum)
            part, movies = calibrated.tracks, calibrated.movies
            if frames is not None:
                inside = in_frames(part.frames, frames)
                where = f"in frames {part.frames[inside].min()} to {part.frames[inside].max()}"
                part, movies = keep_points(part, inside, where), movies[inside]
            # Spots outside the mask, such as beads, show the drift too.
            if spots.export.has_frames and not keep_drift:
                part = settle_drift(part, movies, remove_drift)
            elif remove_drift:
                raise InputError("has no frame numbers, which --remove-drift needs. Leave it out.")
            if mask is not None:
                origin, pixel = spots.export.origin, calibrated.pixel_size
                part = apply_mask(part, Path(mask), mask_pixel_size, pixel, origin)
            parts.append(part)
    tracks = _pool(parts, labels)
    with _naming(", ".join(labels)):
        _require_steps(tracks)
    return tracks


def read_spots(source: TrackSource, reading: Reading, label: str) -> tuple[Spots, str]:
    """One source in its own units, and its checksum."""
    with _naming(label):
        if isinstance(source, pd.DataFrame):
            spots = link_spots(parse_data_frame(source, reading), reading)
            digest = hashlib.sha256("\n".join(spots.names).encode(errors="backslashreplace"))
            digest.update(spots.table.select_dtypes("number").to_numpy(dtype=float).tobytes())
            return spots, digest.hexdigest()
        file = open_source(Path(source))
        export = _parse(file, reading)
        if reading.covariates and not export.covariates:
            raise InputError("has no columns to take covariates from. Export it as a table.")
        return link_spots(export, reading), file.checksum


def _parse(file: Source, reading: Reading) -> Export:
    """The content decides the format."""
    if is_workbook(file):
        parse = partial(parse_text_table, reading=reading)
        export, note = read_workbook(file, parse, reading.worksheet)
        return replace(export, notes=[note, *export.notes])
    if is_parquet(file):
        return parse_data_frame(read_parquet(file), reading)
    if is_matlab(file):
        return parse_matlab(file, reading.columns)
    if file.head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return parse_xml(file)
    if is_mosaic_report(file):
        return parse_mosaic_report(file)
    if is_mtrackj(file):
        return parse_mtrackj(file)
    return parse_text_table(file, reading)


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
    drifts = [0 * part.positions if part.drift is None else part.drift for part in parts]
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
        warnings=tuple(
            f"{label}: {warning}"
            for part, label in zip(parts, labels, strict=True)
            for warning in part.warnings
        ),
        drift=np.concatenate(drifts) if any(drift.any() for drift in drifts) else None,
        covariates={
            name: np.concatenate([part.covariates[name] for part in parts])
            for name in first.covariates
        },
        file_scale=np.concatenate([np.asarray(part.file_scale) for part in parts]),
        origins={file: origin for part in parts for file, origin in part.origins.items()},
    )


def _require_steps(tracks: Tracks) -> None:
    if not len(tracks.steps) and (lost := [n for n in tracks.notes if n.startswith(_LOSSES)]):
        raise InputError(f"no steps are left. {' '.join(lost)}")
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
