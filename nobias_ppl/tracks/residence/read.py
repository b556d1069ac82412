"""``read_stays``: from a sample sheet to the stays of its bound molecules."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.conditions.sample_sheet import read_sample_sheet, sheet_warnings
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.readers.read_tracks import read_tracks
from nobias_ppl.tracks.residence.passers import sort_tracks
from nobias_ppl.tracks.residence.stays import Stays, nominal_intervals

LEAST_INTERVAL_RATIO = 1.5
"""Intervals that are closer than this cannot tell bleaching from leaving."""
FEWEST_TRACKS = 10
_LARGEST_BOUND_STEP = 0.3  # µm
_SURELY_FREE = 1e-4
_SELDOM_MISSED = 1e-3
_LONG_INTERVAL = "The unit of time is suspect"
"""The reader's doubt about an interval of seconds, which is usual here."""


def read_stays(sheet: str | Path, *, control: str | None = None, **options: Any) -> Stays:
    """Read the cells of a sample sheet, and find the stays of their bound molecules.

    Args:
        control: the condition that never leaves, such as H2B. Without one, a condition must have
            several frame intervals, with the same light in each frame.
        options: keywords of ``read_tracks``. The sheet's columns override them.

    Raises:
        InputError: a file cannot be read, or nothing in the experiment measures bleaching.
    """
    rows = read_sample_sheet(sheet)
    cells, failed = [], []
    for row in rows:
        try:
            cells.append(read_tracks(row.path, **row.track_keywords(options)))
        except InputError as error:
            failed.append(str(error))
    if failed:
        heading = f"{len(failed)} of its {len(rows)} files cannot be read. Mend or remove them."
        raise InputError("\n  ".join([f"{sheet}: {heading}", *failed]))
    columns = {
        "sheet_" + re.sub(r"\W+", "_", name).strip("_"): [row.extra[name] for row in rows]
        for name in rows[0].extra
    }
    columns |= {"file": [row.file for row in rows]}
    columns |= {"replicate": [row.replicate or "" for row in rows]}
    conditions = [row.condition for row in rows]
    try:
        return stays_of(
            cells, conditions, control=control, columns=columns, warnings=sheet_warnings(rows)
        )
    except InputError as error:
        raise InputError(f"{sheet}: {error}") from None


def stays_of(
    tracks: Sequence[Tracks],
    conditions: Sequence[str],
    *,
    control: str | None = None,
    columns: Mapping[str, Sequence[Any]] | None = None,
    warnings: Sequence[str] = (),
) -> Stays:
    """``read_stays`` for cells that are already read, each from one movie.

    Args:
        tracks, conditions: one for each cell.
        columns: further columns of ``Stays.cells``, such as ``replicate``.
        warnings: to put before those of the cells.
    """
    given: dict[str, Any] = {
        "file": [one.files[0] for one in tracks],
        "condition": list(conditions),
    }
    given |= {"replicate": [""] * len(tracks), **(columns or {})}
    cells = pd.DataFrame(given | {"frame_interval": [one.frame_interval for one in tracks]})
    control = _named_control(control, list(cells["condition"].unique()))
    intervals = nominal_intervals(cells)
    cells["light"] = _lights(cells, [one.exposure for one in tracks], control)
    cells = cells.join(pd.DataFrame(map(_filming, tracks)))
    # One tracker's setting serves all movies of an interval, and a small one may not show it.
    cells["reach"] = cells.groupby(intervals)["reach"].transform("max")

    parts, steps, n_free = {}, np.empty(len(cells)), np.empty(len(cells))
    for index in cells.groupby(["condition", intervals]).indices.values():
        bound, steps[index] = sort_tracks([tracks[cell] for cell in index])
        for cell, chance in zip(index, bound, strict=True):
            n_free[cell] = (1 - chance)[np.diff(tracks[cell].starts) > 1].sum()
            parts[cell] = _bound_tracks(tracks[cell], chance, cells.iloc[cell], control)
    cells = cells.assign(n_free=n_free, bound_step=steps)
    table = pd.concat([parts[cell].assign(cell=cell) for cell in sorted(parts)], ignore_index=True)

    named = list(zip(cells["file"], tracks, strict=True))
    doubts = [f"{file}: {text}" for file, one in named for text in one.warnings]
    notes = [" ".join(one.notes) for one in tracks if one.notes]
    notes += [text for text in doubts if _LONG_INTERVAL in text]
    doubts = [*warnings, *(text for text in doubts if _LONG_INTERVAL not in text), *_doubts(cells)]
    identity = json.dumps([cells.to_dict("list"), [one.fingerprint() for one in tracks], control])
    checksum = hashlib.sha256(identity.encode()).hexdigest()
    return Stays(cells, table, control, tuple(notes), tuple(doubts), checksum)


def _named_control(control: str | None, names: list[str]) -> str | None:
    if control is None:
        return None
    spelled = {name.casefold(): name for name in names}.get(" ".join(control.split()).casefold())
    if spelled is None:
        raise InputError(f"has no condition {control!r}. Give --control one of {names}.")
    if len(names) == 1:
        raise InputError(f"lists only the control {spelled!r}. Add the cells to be measured.")
    return spelled


def _lights(cells: pd.DataFrame, exposures: list[float | None], control: str | None) -> np.ndarray:
    """Number the groups of cells that bleach alike, and refuse any whose bleaching is unknown.

    Cells share a light if they share an exposure. Where the control was filmed at every interval,
    nothing need be assumed between intervals, and each is a light of its own.
    """
    intervals, is_control = nominal_intervals(cells), cells["condition"] == control
    labels = pd.Series(["" if time is None else f"{time:.3g}" for time in exposures])
    for exposure, group in cells.groupby(labels.copy()):
        if set(intervals[group.index]) == set(intervals[group.index][is_control]):
            labels[group.index] += intervals[group.index].map(" at {}".format)
        spread = group.groupby("condition")["frame_interval"].agg(lambda x: x.max() / x.min())
        if not is_control[group.index].any() and spread.max() < LEAST_INTERVAL_RATIO:
            which = f" with an exposure of {exposure} s" if exposure else " of no stated exposure"
            which = which if len(group) < len(cells) else ""
            raise InputError(
                f"nothing measures the bleaching of the cells{which}, and a track that bleaches "
                "looks like one that leaves. Name with --control a condition that never leaves, "
                "such as H2B, filmed in the same light. Or film one condition at several frame "
                f"intervals, at least {LEAST_INTERVAL_RATIO:g}-fold apart, with the same light in "
                "each frame."
            )
    return pd.factorize(labels)[0]


def _filming(tracks: Tracks) -> dict[str, Any]:
    """What the tracks show of the movie's length, the filter on length, and the missed spots."""
    frames, links = tracks.frames, tracks.links
    spans = frames[tracks.starts[1:] - 1] - frames[tracks.starts[:-1]]
    # Whether the filter counted points or frames, a track with this many points has passed it.
    min_points = int(spans[spans > 0].min()) + 1
    lengths = frames[links + 1] - frames[links]
    # Of the molecules that are seen in a frame and two later, the share that is missed between.
    beyond = links - tracks.starts[tracks.track_of_point[links]] >= min_points - 2
    missed = np.count_nonzero(beyond & (lengths == 2))
    seen = np.count_nonzero(beyond[:-1] & (np.diff(links) == 1) & (lengths[:-1] + lengths[1:] == 2))
    return {
        "n_frames": int(np.ptp(frames)) + 1,
        "min_points": min_points,
        "missing": missed / (missed + seen + 1),
        "reach": int(lengths.max()),
    }


def _bound_tracks(
    tracks: Tracks, bound: np.ndarray, cell: pd.Series, control: str | None
) -> pd.DataFrame:
    first, last = tracks.frames[tracks.starts[:-1]], tracks.frames[tracks.starts[1:] - 1]
    start = first - tracks.frames.min()
    keep = (np.diff(tracks.starts) >= cell["min_points"]) & (bound > _SURELY_FREE)
    if cell["condition"] != control:
        # Just after the first frame, an arrival cannot be told from a molecule that was missed.
        keep &= (start == 0) | (cell["missing"] ** start < _SELDOM_MISSED)
    if bound[keep].sum() < FEWEST_TRACKS:
        raise InputError(
            f"{cell['file']} has {bound[keep].sum():.0f} tracks of bound molecules, and a cell "
            f"needs {FEWEST_TRACKS}. Remove its row."
        )
    return pd.DataFrame({"start": start, "span": last - first, "bound": bound})[keep]


def _doubts(cells: pd.DataFrame) -> list[str]:
    moving = cells[cells["bound_step"] > _LARGEST_BOUND_STEP]
    if moving.empty:
        return []
    return [
        f"Even the stillest molecules move {moving['bound_step'].median():.2g} µm a frame in "
        f"{', '.join(moving['file'])}, so they may not be bound. Check --unit and --pixel-size. "
        "For movies that show free molecules, use nobias batch."
    ]
