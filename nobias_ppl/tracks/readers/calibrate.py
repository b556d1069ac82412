"""From one file's spots to tracks in µm and seconds. Nothing here is guessed."""

import math
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.data import AXES, Origin, Tracks
from nobias_ppl.tracks.readers.parsed_file import count
from nobias_ppl.tracks.readers.plausibility import suspect_units
from nobias_ppl.tracks.readers.scales import Scales, find_scales, stated_unit
from nobias_ppl.tracks.readers.split_tracks import cut_at_forks, name_parts
from nobias_ppl.tracks.readers.spots import Spots
from nobias_ppl.tracks.readers.units import MICROMETRES, SECONDS, parse_unit


@dataclass(frozen=True)
class Calibration:
    """The user's options, which override the file. See ``read_tracks``."""

    frame_interval: float | None
    unit: str | None
    pixel_size: float | None
    exposure: float | None
    localization_error: float | None
    dims: int
    z_unit: str | None = None
    mask_pixel_size: float | None = None
    slice_spacing: float | None = None
    keep_file_units: bool = False

    def check(self) -> None:
        for name, unit, may_be_zero in (
            ("frame_interval", "seconds", False),
            ("pixel_size", "µm", False),
            ("mask_pixel_size", "µm", False),
            ("slice_spacing", "µm", False),
            ("exposure", "seconds", True),
            ("localization_error", "µm", True),
        ):
            value = getattr(self, name)
            if value is None or (may_be_zero and value == 0):
                continue
            if not (isinstance(value, Real) and 1e-12 <= float(value) <= 1e12):
                wanted = "0 or a positive number" if may_be_zero else "a positive number"
                raise InputError(f"--{name.replace('_', '-')} is {value}. Give {wanted} of {unit}.")
        if self.dims not in (1, 2, 3):
            raise InputError(f"--dims is {self.dims}. Give 1, 2 or 3.")
        for option, given in (("--unit", self.unit), ("--z-unit", self.z_unit)):
            if given is not None and parse_unit(given) not in (*MICROMETRES, "px"):
                raise InputError(f"{option} is {given!r}. Give um, nm, mm, m or px.")
        if self.slice_spacing is not None and parse_unit(self.z_unit) not in (None, "px"):
            raise InputError(
                f"--slice-spacing says that z counts slices, but --z-unit is {self.z_unit}. "
                "Give only one of them."
            )
        if self.pixel_size is not None and parse_unit(self.unit) not in (None, "px"):
            raise InputError(
                f"--pixel-size says that positions are in pixels, but --unit is {self.unit}. "
                "Give only one of them. For the pixels of a mask, give --mask-pixel-size."
            )


def file_interval(spots: Spots) -> tuple[float | None, str]:
    """The file's frame interval in seconds, or None and why it has none."""
    step, unit = spots.time_step, spots.export.units.get("time")
    if step is None or not 0 < step < math.inf:
        return None, "it gives no frame interval"
    if unit == "frame" or (step == 1 and unit not in SECONDS):
        return None, "its time is counted in frames"
    if unit not in SECONDS:
        return None, f"its time advances by {step:g} a frame, but in no stated unit"
    seconds = float(f"{step * SECONDS[unit]:.12g}")
    if seconds == 1:
        return None, "its frame interval of exactly 1 s is what an uncalibrated movie shows"
    return seconds, ""


@dataclass(frozen=True)
class Calibrated:
    """One file's tracks, the (points,) number of each point's movie, and µm a pixel if known."""

    tracks: Tracks
    movies: np.ndarray
    pixel_size: float | None


def calibrate(spots: Spots, options: Calibration, label: str, checksum: str) -> Calibrated:
    _refuse_doubled(spots)
    axes = list(AXES[: options.dims])
    if missing := [axis for axis in axes if axis not in spots.axes]:
        raise InputError(
            f"has no {missing[0]} coordinate that varies, which --dims {options.dims} needs. Give "
            f"--dims {AXES.index(missing[0])}, or name the column with --columns {missing[0]}=NAME."
        )
    facts = spots.facts()
    notes = [
        f"read {count(len(spots.names), 'track')} "
        f"({facts['n_singleton_tracks']:,} of a single point), "
        f"{count(len(spots.table), 'localization')}, {count(int(facts['n_steps'] or 0), 'step')} "
        f"and {count(int(facts['n_gaps'] or 0), 'gap')} (format: {spots.export.format}).",
        *spots.notes,
    ]
    if unused := [axis for axis in spots.axes if axis not in axes]:
        notes.append(f"Only {' and '.join(axes)} used; --dims {len(spots.axes)} adds {unused[-1]}.")
    scales, interval = _resolve(spots, options, notes)
    exposure = _exposure(spots, options, interval, notes)
    z_scale = _z_scale(spots, options, scales, notes) if "z" in axes else None

    def scale(column: str) -> float:
        return z_scale if z_scale and column.startswith("z") else scales.of(column)

    def in_micrometres(column: str) -> np.ndarray:
        return spots.table[column].to_numpy() * scale(column)

    positions = np.column_stack([in_micrometres(axis) for axis in axes])
    columns = [_error_column(spots, axis) for axis in axes]
    errors = None
    if all(columns) and options.localization_error is not None:
        notes.append("--localization-error replaces the file's per-point errors.")
    elif all(columns):
        errors = _usable_errors(np.column_stack([in_micrometres(a) for a in columns]), notes)

    rows, starts, names = _paths(spots, np.isfinite(positions).all(axis=1), notes)
    in_pixels = scales.pixel_size if scales.shown.startswith("pixels") else None
    origin = spots.export.origin
    origin = origin._replace(
        frame=min(origin.frame, max(int(spots.table["frame"].min()), 0)),
        pixel=origin.pixel if in_pixels else 0.0,
    )
    tracks = Tracks(
        positions=positions[rows],
        frames=spots.table["frame"].to_numpy()[rows],
        starts=starts,
        names=names,
        files=np.array([label] * len(names), dtype=object),
        frame_interval=interval,
        errors=None if errors is None else errors[rows],
        exposure=exposure,
        localization_error=_float(options.localization_error),
        notes=tuple(notes),
        checksum=checksum,
        covariates={
            name: column.loc[spots.table.index[rows]].to_numpy()
            for name, column in spots.export.covariates.items()
        },
        file_scale=np.tile([scale(axis) for axis in axes], (len(names), 1)),
        origins={} if origin == Origin() else {label: origin},
    )
    warnings = (*scales.warnings, *suspect_units(tracks, scales.shown, in_pixels))
    if "z" in axes and not (z_scale or spots.export.units.get("z")):
        _check_z(tracks, scales.shown)
    movies = spots.table["field"].to_numpy()[rows] if "field" in spots.table else 0 * rows
    return Calibrated(replace(tracks, warnings=warnings), movies, scales.pixel_size)


def _z_scale(spots: Spots, options: Calibration, scales: Scales, notes: list[str]) -> float | None:
    """µm for each unit of z, if an option gives it. Slices are rarely a pixel apart."""
    given, stated = parse_unit(options.z_unit), spots.export.units.get("z")
    if given in MICROMETRES:
        return MICROMETRES[given]
    if options.slice_spacing is not None and (given or stated not in MICROMETRES):
        notes.append(f"z counts slices, which are {options.slice_spacing:g} µm apart.")
        return options.slice_spacing
    if given == "px" and scales.pixel_size:
        return scales.pixel_size
    in_pixels = scales.shown.startswith("pixels") and stated_unit(spots.export) in (None, "px")
    if "px" in (given, stated) or (in_pixels and stated is None):
        raise InputError(
            "its z is in slices or pixels of unknown depth, or in no stated unit. Give the "
            "distance between slices with --slice-spacing UM, or give --z-unit um or nm, or "
            "--z-unit px if a step in z is as long as --pixel-size."
        )
    if options.slice_spacing is not None:
        notes.append("The file gives the unit of z, so --slice-spacing does not rescale it.")
    return None


def _check_z(tracks: Tracks, unit: str) -> None:
    """z was read in the unit of x, for want of its own."""
    steps = np.abs(np.diff(tracks.positions, axis=0)[tracks.steps])
    if len(steps) < 5 or not (steps[:, :2].any() and steps[:, 2].any()):
        return
    if not 1 / 100 < (ratio := steps[:, 2].mean() / steps[:, :2].mean()) < 20:
        raise InputError(
            f"z has no stated unit, and in {unit} its steps are {ratio:.3g} times those in x and "
            "y. Give the unit of z with --z-unit um or nm, or give --slice-spacing UM."
        )


def _float(value: float | None) -> float | None:
    return None if value is None else float(value)


def _refuse_doubled(spots: Spots) -> None:
    if not len(spots.doubled):
        return
    frames = spots.table["frame"][spots.table["track"] == spots.doubled[0]]
    others = f" (as do {len(spots.doubled) - 1:,} more)" if len(spots.doubled) > 1 else ""
    raise InputError(
        f"track {spots.names[spots.doubled[0]]!r} has two spots in frame "
        f"{frames[frames.duplicated()].iloc[0]}{others}. If tracks split or merge, give "
        "TrackMate's session XML, or track again without splitting. If the table joins several "
        "movies, give one file for each, or --columns movie=NAME."
    )


def _resolve(spots: Spots, options: Calibration, notes: list[str]) -> tuple[Scales, float]:
    """The scales and the frame interval. One message asks for all that is missing."""
    unit = parse_unit(options.unit)
    scales = find_scales(spots.export, unit, options.pixel_size, options.keep_file_units)
    stated, why_not = file_interval(spots)
    interval = options.frame_interval or stated
    if isinstance(scales, tuple) or interval is None:
        lacks = [scales] if isinstance(scales, tuple) else []
        lacks += [(why_not, "--frame-interval SECONDS")] if interval is None else []
        causes, remedies = zip(*lacks, strict=True)
        raise InputError(f"{', and '.join(causes)}. Give {', and '.join(remedies)}.")
    origin = "from the file" if options.frame_interval is None else "as given"
    if stated not in (None, interval):
        origin += f"; the file says {stated:g} s"
    notes.append(
        f"Positions are in {scales.shown} ({scales.origin}). "
        f"The frame interval is {interval:g} s ({origin})."
    )
    return scales, float(interval)


def _exposure(
    spots: Spots, options: Calibration, interval: float, notes: list[str]
) -> float | None:
    exposure, name = options.exposure, "--exposure"
    if exposure is None and (stated := spots.export.exposure) is not None and stated >= 0:
        exposure, name = stated, "the file's exposure"
        notes.append(f"The exposure is {exposure:g} s (from the file).")
    if exposure is None:
        return None
    if exposure > interval * (1 + 1e-6):
        raise InputError(
            f"{name} of {exposure:g} s is longer than the frame interval of {interval:g} s. "
            "Give both --exposure and --frame-interval in seconds."
        )
    return min(float(exposure), interval)


def _error_column(spots: Spots, axis: str) -> str:
    candidates = [f"{axis}_error", *(["error"] if axis != "z" else [])]
    return next((name for name in candidates if name in spots.table), "")


def _usable_errors(errors: np.ndarray, notes: list[str]) -> np.ndarray | None:
    usable = (np.isfinite(errors) & (errors > 0)).all(axis=1)
    if usable.mean() <= 0.5:
        notes.append("The per-point errors are not used: most are negative, zero or missing.")
        return None
    median = np.median(errors[usable], axis=0)
    notes.append(f"Per-point errors are in the file, with a median of {median[0]:.3g} µm.")
    if not usable.all():
        notes.append(
            f"The median stands in for {count(int((~usable).sum()), 'error')} that the file "
            "gives as negative, zero or missing."
        )
    return np.where(usable[:, None], errors, median)


def _paths(
    spots: Spots, finite: np.ndarray, notes: list[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows of the table in the order of the final tracks, their starts, and their names."""
    tracks = spots.table["track"].to_numpy()
    rows, path = np.arange(len(tracks)), tracks
    if spots.export.edges is not None or len(spots.links) < len(tracks) - len(spots.names):
        rows, starts = cut_at_forks(spots.links, len(tracks))
        path = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    if not finite.any():
        raise InputError("dropping the spots that lack a coordinate leaves none. Lower --dims.")
    if not finite.all():
        notes.append(f"Dropped {count(int((~finite).sum()), 'spot')} with no z.")
        rows, path = rows[finite[rows]], path[finite[rows]]
    starts = np.concatenate([[0], np.flatnonzero(np.diff(path)) + 1, [len(rows)]])
    owner = tracks[rows[starts[:-1]]]
    names = name_parts(spots.names, owner)
    pieces = np.flatnonzero(np.bincount(owner)[owner] > 1)
    if len(pieces):
        notes.append(
            f"Cut {count(len(set(owner[pieces])), 'track')} at forks or breaks, into "
            f"{len(pieces):,} parts named like {names[pieces[0]]!r}."
        )
    return rows, starts, names
