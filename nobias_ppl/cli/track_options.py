"""The options that say how to read a track file."""

import argparse
import re
from typing import Any

_KEYWORDS = (
    "frame_interval",
    "unit",
    "pixel_size",
    "exposure",
    "localization_error",
    "dims",
    "columns",
    "worksheet",
    "z_unit",
    "frames",
    "mask",
    "mask_pixel_size",
    "channel",
    "slice_spacing",
    "keep_drift",
    "remove_drift",
    "keep_filled",
)
_UNITS = ("um", "nm", "mm", "m", "px")


def focal_depth(text: str) -> float | str:
    return "none" if text.lower() == "none" else float(text)


def frame_range(text: str) -> list[int | None]:
    if not (found := re.fullmatch(r"(\d*)[:-](\d*)", text)):
        raise argparse.ArgumentTypeError("give FIRST:LAST, such as 100:500, 100: or :500")
    return [int(limit) if limit else None for limit in found.groups()]


def add_track_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("tracks", "An option overrides what the file says.")
    add = group.add_argument
    add("--frame-interval", type=float, metavar="S", help="seconds from one frame to the next")
    add("--unit", choices=_UNITS, help="unit of the positions in the file")
    add("--pixel-size", type=float, metavar="UM", help="µm a pixel; implies --unit px")
    add("--exposure", type=float, metavar="S", help="seconds of light in each frame; may be 0")
    add(
        "--localization-error",
        type=float,
        metavar="UM",
        help="standard error of each coordinate in µm; may be 0",
    )
    add(
        "--focal-depth",
        type=focal_depth,
        metavar="UM",
        help="thickness of the detection slab in µm, or 'none' if molecules stay in focus",
    )
    add("--dims", type=int, choices=(1, 2, 3), default=2, help="coordinates to use (default: 2)")
    add(
        "--columns",
        metavar="ROLES",
        help="for unusual names, track=ID,frame=F,x=X,y=Y; without a header, the roles of the "
        "columns in order, such as x,y,frame,track",
    )
    add("--worksheet", metavar="NAME", help="the worksheet to read, if several hold tracks")
    add("--z-unit", choices=_UNITS, help="unit of z, if it is not that of x and y")
    add("--slice-spacing", type=float, metavar="UM", help="µm between z slices, if z counts them")
    add("--channel", metavar="NAME", help="the channel to read, if the file has several")
    add("--frames", type=frame_range, metavar="FIRST:LAST", help="keep these frames, ends included")
    add("--mask", metavar="TIFF", help="keep the spots where this label image is not 0")
    add(
        "--mask-pixel-size",
        type=float,
        metavar="UM",
        help="µm a pixel of the mask (default: the image's own, or else the tracks' pixel size)",
    )
    add("--keep-filled", action="store_true", help="keep spots that look made up to close gaps")
    add = group.add_mutually_exclusive_group().add_argument
    add("--keep-drift", action="store_true", help="a motion that the tracks share is their own")
    add("--remove-drift", action="store_true", help="a motion that the tracks share is the stage's")


def track_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of ``read_tracks``. The focal depth is not among them."""
    return {name: getattr(args, name) for name in _KEYWORDS}
