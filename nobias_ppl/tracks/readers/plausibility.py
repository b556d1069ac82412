"""Warnings for tracks that no microscope could have recorded, which point to a wrong unit."""

import numpy as np

from nobias_ppl.tracks.data import Tracks

_STEPS = (1e-3, 10.0)  # µm, for the median step.
_FASTEST_D = 1000.0  # µm²/s. A small dye in water has about 400.
_LARGEST_PIXEL = 5.0  # µm
_LONGEST_INTERVAL = 5.0  # s, for steps of under 1 µm.


def suspect_units(tracks: Tracks, unit: str, pixel_size: float | None) -> list[str]:
    """``unit`` says how the positions were read, and ``pixel_size`` is set if they are pixels."""
    squares = (np.diff(tracks.positions[:, :2], axis=0)[tracks.steps] ** 2).sum(axis=1)
    if not squares.any():
        return []
    step = float(np.sqrt(np.median(squares[squares > 0])))
    apparent = step**2 / (2 * min(tracks.dims, 2) * tracks.frame_interval)
    warnings = []
    if pixel_size is not None and pixel_size > _LARGEST_PIXEL:
        warnings.append(
            f"The unit is suspect: the pixel size was read as {pixel_size:g} µm, which makes a "
            f"typical step {step:.3g} µm long. --pixel-size is the size in the sample, in µm, so "
            f"for {pixel_size:g} nm give {pixel_size / 1000:g}."
        )
    elif not _STEPS[0] <= step <= _STEPS[1] or apparent > _FASTEST_D:
        size, instead = ("small", "µm or m") if step < _STEPS[0] else ("large", "nm or pixels")
        warnings.append(
            f"The unit is suspect: with positions in {unit}, a typical step is {step:.3g} µm in "
            f"{tracks.frame_interval:g} s, which is too {size} for a single molecule. The "
            f"positions may be in {instead}. Check --unit, --pixel-size and --frame-interval."
        )
    elif tracks.frame_interval >= _LONGEST_INTERVAL and step < 1:
        warnings.append(
            f"The unit of time is suspect: the frame interval was read as "
            f"{tracks.frame_interval:g} s. If that is in ms, give --frame-interval "
            f"{tracks.frame_interval / 1000:g}."
        )
    error = tracks.localization_error or 0 if tracks.errors is None else np.median(tracks.errors)
    if error > max(0.5, 3 * step) and not warnings:
        origin = "--localization-error" if tracks.errors is None else "the file's column of errors"
        warnings.append(
            f"The unit of {origin} is suspect: it was read as {error:.3g} µm, but a typical step "
            f"is only {step:.3g} µm. It may be in nm."
        )
    return warnings
