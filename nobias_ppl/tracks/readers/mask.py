"""Keeping the spots inside a mask."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from nobias_ppl.errors import InputError
from nobias_ppl.files.source import open_source
from nobias_ppl.tracks.data import Origin, Tracks
from nobias_ppl.tracks.readers.selection import keep_points
from nobias_ppl.tracks.readers.units import MICROMETRES, parse_unit

MAX_MASK_PIXELS = 2**28


@dataclass(frozen=True)
class _Mask:
    """(rows, columns) which pixels are inside, and µm a pixel if the image is calibrated."""

    inside: np.ndarray
    pixel_size: float | None
    warnings: list[str]


def apply_mask(
    tracks: Tracks, path: Path, given: float | None, movie_pixel: float | None, origin: Origin
) -> Tracks:
    """Keep the spots on a pixel that is not 0. A track is cut where it leaves the mask.

    Args:
        given: the user's µm a pixel of the mask.
        movie_pixel: µm a pixel of the movie, if known.
    """
    if tracks.dims < 2:
        raise InputError("--mask needs both x and y. Leave it out, or give --dims 2.")
    mask = _read_mask(path)
    image, warnings = mask.inside, mask.warnings
    if (size := given or mask.pixel_size or movie_pixel) is None:
        raise InputError(
            f"its positions are not in pixels, and the mask {path} does not state its scale. "
            "Give --mask-pixel-size UM, or the column mask_pixel_size in a sample sheet."
        )
    if not given and movie_pixel and not math.isclose(size, movie_pixel, rel_tol=0.01):
        warnings.append(
            f"The mask {path} states pixels of {size:g} µm, and was read so, but the tracks have "
            f"pixels of {movie_pixel:g} µm. Settle it with --mask-pixel-size."
        )
    seen = (tracks.positions if tracks.drift is None else tracks.positions + tracks.drift)[:, :2]
    corner = origin.pixel * (movie_pixel or size) - size / 2
    pixels = np.floor((seen - corner) / size)[:, :: 1 if origin.x_is_row else -1]
    on_image = ((pixels >= 0) & (pixels < image.shape)).all(axis=1)
    inside = on_image.copy()
    inside[on_image] = image[tuple(pixels[on_image].astype(int).T)]
    named = f"the mask {path} ({image.shape[1]} × {image.shape[0]} pixels of {size:g} µm)"
    check = (
        "Check that it belongs to this movie and is not transposed, and check its pixel size "
        "(--mask-pixel-size)."
    )
    if not inside.any():
        raise InputError(f"no spot lies inside {named}. {check}")
    rows, columns = pixels[on_image].max(axis=0).astype(int) + 1
    if (beyond := 1 - on_image.mean()) > 0.05:
        warnings.append(f"{beyond:.0%} of the spots lie beyond the edges of {named}. {check}")
    elif tracks.n_tracks >= 20 and 2 * image[:rows, :columns].sum() < image.sum():
        warnings.append(f"Most of the region in {named} lies beyond every spot. {check}")
    tracks = replace(tracks, warnings=(*tracks.warnings, *warnings))
    return keep_points(tracks, inside, f"inside {named}")


def _read_mask(path: Path) -> _Mask:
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
                image, page = file.series[0].asarray().reshape(shape), file.pages.first
                # To ImageJ and tifffile this tag is a colour table, which leaves the values alone.
                by_value = file.is_imagej or page.software.startswith("tifffile")
                white_is_zero = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and not by_value
                pixel_size = _pixel_size(file)
        except InputError:
            raise
        except Exception as error:  # Each codec has errors of its own.
            raise InputError(
                f"the mask {path} cannot be read as a TIFF image ({error}). Save it as a TIFF."
            ) from error
    if (image > 0).all() or (image[image > 0] % 1).any():
        raise InputError(
            f"the mask {path} is no label image. Give whole numbers, with 0 outside the region."
        )
    # MATLAB saves a logical image so: in one bit, with true as white and white as 0.
    inverted = white_is_zero and image.dtype == bool
    inside, warnings = (image > 0) ^ inverted, []
    if white_is_zero:
        kept = "white region was" if inverted else "pixels that are not 0, which look dark, were"
        warnings.append(
            f"The mask {path} is stored inverted (WhiteIsZero), and its {kept} taken for the "
            "inside. If that is wrong, save it with 0 as black and as the outside."
        )
    elif inside[[0, -1]].all() and inside[:, [0, -1]].all():
        warnings.append(
            f"The whole border of the mask {path} counts as inside, so it may be inverted. "
            "0 must be the outside."
        )
    return _Mask(inside, pixel_size, warnings)


def _pixel_size(file: Any) -> float | None:
    """µm a pixel, as ImageJ or OME states it. A plain TIFF's resolution is that of a printer."""
    ome = dict(re.findall(r'PhysicalSizeX(Unit)?="([^"]*)"', file.ome_metadata or ""))
    if "" in ome:
        return float(ome[""]) * MICROMETRES.get(parse_unit(ome.get("Unit", "um")) or "", 0) or None
    unit = parse_unit(str((file.imagej_metadata or {}).get("unit", "")))
    per_unit = file.pages.first.resolution[0]
    return MICROMETRES[unit] / per_unit if unit in MICROMETRES and per_unit else None
