"""How many µm one unit of each column is, from what the file states and what the user gives."""

import math
from dataclasses import dataclass

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.readers.parsed_file import Export
from nobias_ppl.tracks.readers.units import MICROMETRES, show_unit

_LENGTHS = (*MICROMETRES, "px", "inch")


@dataclass(frozen=True)
class Scales:
    """The lengths of one file.

    Attributes:
        export: what the parser found.
        x: µm for each unit of x.
        pixel_size: µm a pixel, if known.
        shown: the unit of x in words.
        origin: where that unit came from, in words.
        warnings: a sentence if the user's unit changed lengths that the file states.
    """

    export: Export
    x: float
    pixel_size: float | None
    shown: str
    origin: str
    warnings: tuple[str, ...] = ()

    def of(self, column: str) -> float:
        """A column in another unit than x, such as z in µm beside pixels, keeps its own."""
        own = self.export.units.get(column)
        if own is None or own not in (*MICROMETRES, "px") or own == stated_unit(self.export):
            return self.x
        return (self.pixel_size or math.nan) if own == "px" else MICROMETRES[own]


def stated_unit(export: Export) -> str | None:
    """The unit of x, if the file or its format gives one."""
    unit = export.units.get("x")
    return unit if unit in _LENGTHS else None


def find_scales(
    export: Export, unit: str | None, pixel_size: float | None, keep_file_units: bool
) -> Scales | tuple[str, str]:
    """The scales or, if they are unknown, what is lacking and the option that gives it."""
    stated = stated_unit(export)
    given = "px" if pixel_size is not None else unit
    if stated in MICROMETRES and (given is None or keep_file_units):
        return _as_stated(export, stated, given, pixel_size)
    size = pixel_size or export.pixel_size
    if stated == "inch" and unit is None and not (export.pixel_width and size):
        cause = "its positions are in inches, the unit inch that ImageJ gives an uncalibrated image"
        if export.pixel_width:
            return cause, "--pixel-size UM"
        raise InputError(
            f"{cause}, and it does not say how many pixels make one. Give TrackMate's session "
            "XML with --pixel-size, or calibrate the image and track again."
        )
    chosen = given or stated
    if chosen is None:
        return "it gives no unit of length", "--unit um, --unit nm, --unit m or --pixel-size UM"
    if chosen == "px":
        if size is None:
            return "its positions are in pixels of unknown size", "--pixel-size UM"
        # A session knows the width of its pixels in its own unit, which takes it back to pixels.
        x = size / (export.pixel_width if export.pixel_width and stated != "px" else 1)
        shown = f"pixels of {size:g} µm"
    else:
        x, shown = MICROMETRES[chosen], show_unit(chosen)
    if stated is None or chosen == stated:
        return Scales(export, x, size, shown, "as given" if given else "from the file")
    option = f"--pixel-size {pixel_size:g}" if pixel_size else f"--unit {unit}"
    says = f"The file's positions are already in {show_unit(stated)}"
    warnings: tuple[str, ...] = ()
    if stated in MICROMETRES and not math.isclose(x, MICROMETRES[stated], rel_tol=1e-3):
        factor = x / MICROMETRES[stated]
        warnings = (
            f"{says}, but {option} rescaled them by {factor:.4g}, and so every D by "
            f"{factor**2:.4g}. Leave that option out unless the file's unit is wrong.",
        )
    elif stated not in MICROMETRES and chosen != "px":
        warnings = (
            f"The file's positions are in {show_unit(stated)}, but {option} read them as {shown}. "
            "Give --pixel-size instead, unless the file's unit is wrong.",
        )
    return Scales(export, x, size, shown, f"as given; the file says {show_unit(stated)}", warnings)


def _as_stated(export: Export, stated: str, given: str | None, pixel_size: float | None) -> Scales:
    scale, shown = MICROMETRES[stated], show_unit(stated)
    origin = "Spot-On's unit" if export.format.startswith("spoton") else "from the file"
    if given not in (None, stated):
        origin += f", so the {'pixel size' if pixel_size else 'unit'} given does not rescale them"
    own = export.pixel_width * scale if export.pixel_width else export.pixel_size
    warnings: tuple[str, ...] = ()
    if export.pixel_width == 1:
        warnings = (
            f"The image's pixels are exactly 1 {shown} wide, so its unit may never have been set. "
            "If so, give --pixel-size or, in a sample sheet, the unit px and a pixel_size.",
        )
    return Scales(export, scale, pixel_size or own, shown, origin, warnings)
