"""Keeping a range of frames, or the spots inside a mask."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path

import numpy as np

from nobias_ppl.errors import InputError
from nobias_ppl.files.source import open_source
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.readers.parsed_file import count
from nobias_ppl.tracks.readers.split_tracks import name_parts
from nobias_ppl.tracks.readers.units import MICROMETRES, parse_unit

MAX_MASK_PIXELS = 2**28
# These programs count pixels from 1, and SMALL-LABS' x is the row.
_FROM_ONE = ("utrack_mat", "small_labs_mat")
_ROW_FIRST = ("small_labs_mat",)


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


def apply_mask(tracks: Tracks, path: str | Path, pixel_size: float | None, format: str) -> Tracks:
    """Keep the spots on a pixel that is not 0. A track is cut where it leaves the mask."""
    if tracks.dims < 2:
        raise InputError("--mask needs both x and y. Leave it out, or give --dims 2.")
    image, stated = _read_mask(Path(path))
    if (pixel_size := pixel_size or stated) is None:
        raise InputError(
            f"its positions are not in pixels, and the mask {path} does not state its scale. "
            "Give --mask-pixel-size UM, or the column mask_pixel_size in a sample sheet."
        )
    seen = tracks.positions if tracks.drift is None else tracks.positions + tracks.drift
    pixels = np.floor(seen[:, :2] / pixel_size + 0.5) - (format in _FROM_ONE)
    pixels = pixels if format in _ROW_FIRST else pixels[:, ::-1]
    inside = ((pixels >= 0) & (pixels < image.shape)).all(axis=1)
    beyond = 1 - inside.mean()
    inside[inside] = image[tuple(pixels[inside].astype(int).T)]
    mask = f"the mask {path} ({image.shape[1]} × {image.shape[0]} pixels of {pixel_size:g} µm)"
    check = "Check that it belongs to this movie, and check its pixel size (--mask-pixel-size)."
    if not inside.any():
        raise InputError(f"no spot lies inside {mask}. {check}")
    if beyond > 0.05:
        warning = f"{beyond:.0%} of the spots lie beyond the edges of {mask}. {check}"
        tracks = replace(tracks, warnings=(*tracks.warnings, warning))
    return keep_points(tracks, inside, f"inside {mask}")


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


def _read_mask(path: Path) -> tuple[np.ndarray, float | None]:
    """(rows, columns) which pixels are labelled, and µm a pixel if ImageJ calibrated the image."""
    import tifffile

    with open_source(path).open() as stream:
        try:
            with tifffile.TiffFile(stream) as file:
                shape = [length for length in file.series[0].shape if length > 1]
                if len(shape) != 2 or math.prod(shape) > MAX_MASK_PIXELS:
                    raise InputError(
                        f"the mask {path} has the shape {file.series[0].shape}. Give one plane of "
                        f"labels, without colours, of at most {MAX_MASK_PIXELS:,} pixels."
                    )
                image = file.series[0].asarray().reshape(shape)
                unit = parse_unit(str((file.imagej_metadata or {}).get("unit", "")))
                per_unit = file.pages.first.resolution[0]
        except InputError:
            raise
        except Exception as error:  # Each codec has errors of its own.
            raise InputError(
                f"the mask {path} cannot be read as a TIFF image ({error}). Save it as an "
                "uncompressed TIFF."
            ) from error
    if (image > 0).all() or (image[image > 0] % 1).any():
        raise InputError(
            f"the mask {path} is no label image. Give whole numbers, with 0 outside the region."
        )
    return image > 0, MICROMETRES[unit] / per_unit if unit in MICROMETRES and per_unit else None
