"""From one file's spots to tracks in µm and seconds. Nothing here is guessed."""

import math
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.data import AXES, Tracks
from nobias_ppl.tracks.readers.parsed_file import count
from nobias_ppl.tracks.readers.split_tracks import cut_at_forks
from nobias_ppl.tracks.readers.spots import Spots
from nobias_ppl.tracks.readers.units import MICROMETRES, SECONDS, parse_unit, show_unit


@dataclass(frozen=True)
class Calibration:
    """The user's options, which override the file. See ``read_tracks``."""

    frame_interval: float | None
    unit: str | None
    pixel_size: float | None
    exposure: float | None
    localization_error: float | None
    dims: int
    keep_file_units: bool = False

    def check(self) -> None:
        for name, unit, may_be_zero in (
            ("frame_interval", "seconds", False),
            ("pixel_size", "µm", False),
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
        if self.unit is not None and parse_unit(self.unit) not in (*MICROMETRES, "px"):
            raise InputError(f"--unit is {self.unit!r}. Give um, nm or px.")
        if self.pixel_size is not None and parse_unit(self.unit) not in (None, "px"):
            raise InputError(
                f"--pixel-size says that positions are in pixels, but --unit is {self.unit}. "
                "Give only one of them."
            )


def file_unit(spots: Spots) -> str | None:
    """The unit of x, if the file or its format gives one."""
    unit = spots.export.units.get("x")
    return unit if unit in (*MICROMETRES, "px") else None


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


def calibrate(spots: Spots, options: Calibration, label: str, checksum: str) -> Tracks:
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
    if options.keep_file_units and file_unit(spots) in MICROMETRES:
        options = replace(options, unit=None, pixel_size=None)
    unit, pixel_size, interval = _resolve(spots, options, notes)
    exposure = _exposure(spots, options, interval, notes)

    def scale(column: str) -> float:
        # A column in another unit than x, such as z in µm beside pixels, keeps its own.
        own = spots.export.units.get(column)
        own = own if own in (*MICROMETRES, "px") and own != file_unit(spots) else unit
        return (pixel_size or math.nan) if own == "px" else MICROMETRES[own]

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
    return Tracks(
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


def _resolve(
    spots: Spots, options: Calibration, notes: list[str]
) -> tuple[str, float | None, float]:
    """The unit, the pixel size and the frame interval. One message asks for all that is missing."""
    stated_unit = file_unit(spots)
    given_unit = "px" if options.pixel_size is not None else parse_unit(options.unit)
    unit = given_unit or stated_unit
    pixel_size = options.pixel_size or spots.export.pixel_size
    stated_interval, why_not = file_interval(spots)
    interval = options.frame_interval or stated_interval
    lacks = []
    if unit is None:
        lacks.append(("it gives no unit of length", "--unit um, --unit nm or --pixel-size UM"))
    elif unit == "px" and pixel_size is None:
        lacks.append(("its positions are in pixels of unknown size", "--pixel-size UM"))
    if interval is None:
        lacks.append((why_not, "--frame-interval SECONDS"))
    if lacks:
        causes, mends = zip(*lacks, strict=True)
        raise InputError(f"{', and '.join(causes)}. Give {', and '.join(mends)}.")
    assert unit is not None and interval is not None

    def origin(given: object, stated: str | None, same: bool) -> str:
        if given is None:
            return "from the file"
        return "as given" if stated is None or same else f"as given; the file says {stated}"

    shown = f"pixels of {pixel_size:g} µm" if unit == "px" else show_unit(unit)
    unit_origin = origin(given_unit, stated_unit and show_unit(stated_unit), unit == stated_unit)
    if given_unit is None and spots.export.format.startswith("spoton"):
        unit_origin = "Spot-On's unit"
    stated = None if stated_interval is None else f"{stated_interval:g} s"
    interval_origin = origin(options.frame_interval, stated, interval == stated_interval)
    notes.append(
        f"Positions are in {shown} ({unit_origin}). "
        f"The frame interval is {interval:g} s ({interval_origin})."
    )
    return unit, pixel_size, float(interval)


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
    if spots.export.edges is not None:
        rows, starts = cut_at_forks(spots.links, len(tracks))
        path = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    if not finite.any():
        raise InputError("dropping the spots that lack a coordinate leaves none. Lower --dims.")
    if not finite.all():
        notes.append(f"Dropped {count(int((~finite).sum()), 'spot')} with no z.")
        rows, path = rows[finite[rows]], path[finite[rows]]
    starts = np.concatenate([[0], np.flatnonzero(np.diff(path)) + 1, [len(rows)]])
    owner = tracks[rows[starts[:-1]]]
    names = spots.names[owner]
    pieces = np.flatnonzero(np.bincount(owner)[owner] > 1)
    for piece in pieces:
        names[piece] += f"_part{piece - np.searchsorted(owner, owner[piece]) + 1}"
    if len(pieces):
        notes.append(
            f"Cut {count(len(set(owner[pieces])), 'track')} at forks or breaks, into "
            f"{len(pieces):,} parts named like {names[pieces[0]]!r}."
        )
    return rows, starts, names
