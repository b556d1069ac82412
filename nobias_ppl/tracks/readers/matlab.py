"""Tracks from the MATLAB files of Spot-On, u-track, NOBIAS, SMAUG, vbSPT and vbSPTu.

Tracks that have no ids count from 1, as MATLAB indexes them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.files.source import Source
from nobias_ppl.tracks.data import AXES, Origin
from nobias_ppl.tracks.readers.columns import Columns, assign_roles, list_names
from nobias_ppl.tracks.readers.mat_file import load_matlab
from nobias_ppl.tracks.readers.parsed_file import Export

type Variables = dict[str, Any]

_FROM_ONE = Origin(frame=1, pixel=1)
_ROW_FIRST = Origin(frame=1, pixel=1, x_is_row=True)


def parse_matlab(source: Source, columns: Columns | None) -> Export:
    variables = load_matlab(source)
    try:
        return _parse(variables, columns)
    except InputError:
        raise
    except (ValueError, TypeError, IndexError, AttributeError) as error:
        raise InputError(
            "its variables have the names of a known format, but other shapes or types. "
            "Save it as the tracker wrote it, or export a table."
        ) from error


def _parse(variables: Variables, columns: Columns | None) -> Export:
    for fields, parse in (
        ({"xy", "Frame"}, _spot_on),
        ({"tracksCoordAmpCG", "seqOfEvents"}, _u_track),
        ({"obs", "TrID"}, _nobias),
        ({"t", "id", "pos"}, _minflux),
    ):
        structs = [name for name, value in variables.items() if fields <= _fields(value)]
        if structs:
            return parse(variables[_choose(structs, ("trackedPar", "tracksFinal", "data"))])
    matrices = [name for name, value in variables.items() if _is_matrix(value, columns=3)]
    if smaug := [name for name in ("trfile", "trackfile") if name in matrices]:
        return _matrix("smaug_mat", variables[smaug[0]], columns, "track,frame,-,x,y", _ROW_FIRST)
    if "tracks" in matrices and "fits" in variables:
        return _matrix(
            "small_labs_mat", variables["tracks"], columns, "frame,x,y,track", _ROW_FIRST
        )
    if any(
        {"tid", "tim"} <= names for names in (set(variables), *map(_fields, variables.values()))
    ):
        raise InputError(
            "is MINFLUX's export of every iteration. Export the final localizations as a table "
            "with the columns tid, tim, x and y."
        )
    if cells := [name for name, value in variables.items() if _is_cell_of_matrices(value)]:
        return _cells(variables, _choose(cells, ("finalTraj", "AllTracks", "x", "X")), columns)
    if matrices and columns:
        return _matrix("matrix_mat", variables[_choose(matrices, ("tracks",))], columns)
    raise InputError(
        f"found no tracks among its variables ({list_names(list(variables))}). Save them as "
        "Spot-On, u-track, NOBIAS, SMAUG or vbSPT does. For a plain matrix, give the roles of "
        "its columns, like --columns x,y,frame,track."
    )


def _choose(names: list[str], usual: Sequence[str]) -> str:
    known = [name for name in usual if name in names]
    if not known and len(names) > 1:
        raise InputError(f"{list_names(names)} could each hold the tracks. Save only one of them.")
    return (known or names)[0]


def _fields(value: Any) -> set[str]:
    return set(value.dtype.names or ()) if isinstance(value, np.ndarray) else set()


def _is_matrix(value: Any, columns: int = 0) -> bool:
    numeric = isinstance(value, np.ndarray) and value.dtype.kind in "fiu" and value.ndim == 2
    return numeric and value.shape[1] >= columns and (columns == 0 or len(value) > 1)


def _is_cell_of_matrices(value: Any) -> bool:
    is_cell = isinstance(value, np.ndarray) and value.dtype == object
    return is_cell and all(map(_is_matrix, value.flat)) and any(len(a) > 1 for a in value.flat)


def _floats(value: Any) -> np.ndarray:
    """MATLAB stores whole numbers in the smallest type that fits, in which differences wrap."""
    dense = value.toarray() if hasattr(value, "toarray") else value
    return np.asarray(dense).astype(np.float64, casting="same_kind")


def _scalar(variables: Variables, *names: str) -> float | None:
    values = (variables[name] for name in names if name in variables)
    return next((float(a.item()) for a in values if _is_matrix(a) and a.size == 1), None)


def _stack(tracks: Sequence[np.ndarray] | np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """Ids and row numbers of a list of (points, columns) arrays, and all their rows."""
    lengths = np.array([len(track) if track.size else 0 for track in tracks], dtype=np.int64)
    if not lengths.any():
        raise InputError("holds no tracks. Check the tracker's filters, and save it again.")
    ids = np.repeat(np.arange(len(tracks)), lengths)
    frames = np.arange(len(ids)) - (np.cumsum(lengths) - lengths)[ids]
    rows = _floats(np.concatenate([track for track in tracks if track.size]))
    return pd.DataFrame({"track": ids + 1, "frame": frames + 1.0}), rows


def _spot_on(tracked: np.ndarray) -> Export:
    tracks = tracked.ravel(order="F")
    table, xy = _stack(tracks["xy"])
    table[list(AXES[: xy.shape[1]])] = xy
    for column, name in (("frame", "Frame"), ("time", "TimeStamp")):
        if name in _fields(tracked):
            ids, values = _stack([value.reshape(-1, 1) for value in tracks[name]])
            if not ids["track"].equals(table["track"]):
                raise InputError(f"xy and {name} differ in length. Save the tracks again.")
            table[column] = values[:, 0]
    return Export("spoton_mat", table, {"x": "um", "time": "s"}, origin=Origin(frame=1))


def _minflux(struct: np.ndarray) -> Export:
    """One struct with a row for each localization in ``id``, ``t`` and ``pos``."""
    ids, times, positions = (_floats(struct[name].item()) for name in ("id", "t", "pos"))
    table = pd.DataFrame({"track": ids.ravel(), "time": times.ravel()})
    table[list(AXES[: positions.shape[1]])] = positions
    return Export("minflux_mat", table, {"time": "s"})


def _u_track(tracked: np.ndarray) -> Export:
    """A compound track has a row for each segment, and 8 numbers for each frame."""
    blocks, edges, total = [], [np.empty((0, 2), dtype=np.int64)], 0
    for number, track in enumerate(tracked.ravel(order="F"), 1):
        events, coordinates = _floats(track["seqOfEvents"]), _floats(track["tracksCoordAmpCG"])
        if not coordinates.size:
            continue
        spots = coordinates.reshape(len(coordinates), -1, 8)
        # Absent spots are NaN, or all zeros when the matrix was sparse.
        segment, offset = np.nonzero(~np.isnan(spots[..., 0]) & spots.any(axis=-1))
        keys = np.column_stack([np.full(len(offset), number), offset + events[:, 0].min()])
        blocks.append(np.hstack([keys, spots[segment, offset][:, [0, 1, 2, 4, 5, 6]]]))
        within = np.flatnonzero(np.diff(segment) == 0)
        edges += [total + np.column_stack([within, within + 1])]
        edges += [total + _u_track_forks(events, segment, offset)]
        total += len(offset)
    names = ["track", "frame", *AXES, *(f"{axis}_error" for axis in AXES)]
    table = pd.DataFrame(_stack(blocks)[1], columns=names)
    return Export("utrack_mat", table, {"x": "px"}, edges=np.concatenate(edges), origin=_FROM_ONE)


def _u_track_forks(events: np.ndarray, segment: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """An event is (frame, 1 for a start or 2 for an end, segment, the other segment or NaN)."""
    forks = []
    for _, kind, own, other in events[~np.isnan(events[:, 3])]:
        spots = np.flatnonzero(segment == own - 1)
        if len(spots) and kind == 1:
            before = np.flatnonzero((segment == other - 1) & (offset < offset[spots[0]]))
            forks += [(spot, spots[0]) for spot in before[-1:]]
        elif len(spots):
            after = np.flatnonzero((segment == other - 1) & (offset > offset[spots[-1]]))
            forks += [(spots[-1], spot) for spot in after[:1]]
    return np.array(forks, dtype=np.int64).reshape(-1, 2)


def _nobias(struct: np.ndarray) -> Export:
    """Each element of a struct array is a movie, with track ids of its own."""
    parts = [
        _nobias_movie({name: element[name] for name in _fields(struct)})
        for element in struct.ravel(order="F")
    ]
    tables, edges, total = [], [], 0
    for number, part in enumerate(parts, 1):
        tables.append(part.table.assign(movie=str(number)) if len(parts) > 1 else part.table)
        linked = np.flatnonzero(np.diff(part.table.pop("run")) == 0) + total
        edges.append(np.column_stack([linked, linked + 1]))
        total += len(part.table)
    table = pd.concat(tables, ignore_index=True)
    links = np.concatenate(edges) if any(part.notes for part in parts) else None
    return Export("nobias_mat", table, has_frames=False, edges=links, notes=parts[0].notes)


def _nobias_movie(data: Variables) -> Export:
    """The column ``run`` numbers the stretches without a break."""
    if np.ndim(data.get("tracks", ())) == 3:
        table, positions = _stack(list(data["tracks"]))
        table[list(AXES[: positions.shape[1]])] = positions
        return Export("nobias_mat", table.assign(run=table["track"]))
    # `obs` holds steps, divided by `scale_factor`. Those over a gap were removed, which shows
    # only as a NaN in `obs_corr`, the product of each step with the next.
    steps = _floats(data["obs"]).T * (_scalar(data, "scale_factor") or 1.0)
    ids = _floats(data["TrID"]).ravel()
    if len(ids) != len(steps) or not np.isfinite(steps).all():
        raise InputError("obs must hold one finite step for each TrID. Prepare the data again.")
    ends = np.diff(ids) != 0
    if "obs_corr" in data:
        ends |= np.isnan(_floats(data["obs_corr"])[0, :-1])
    firsts = np.flatnonzero(np.append(True, ends))
    runs = [np.vstack([0 * run[:1], run.cumsum(axis=0)]) for run in np.split(steps, firsts[1:])]
    table, positions = _stack(runs)
    table[list(AXES[: positions.shape[1]])] = positions
    run = table["track"].to_numpy() - 1
    table["track"] = ids[firsts][run]
    table["frame"] = table.groupby("track").cumcount() + 1.0
    note = "The file holds steps, not positions, so each track starts at the origin."
    return Export("nobias_mat", table.assign(run=run), notes=[note])


def _matrix(
    name: str,
    matrix: np.ndarray,
    columns: Columns | None,
    usual: Columns = (),
    origin: Origin | None = None,
    table: Any = None,
) -> Export:
    """The columns of ``matrix`` by number, over those that ``table`` already has.

    ``usual`` are the program's own roles, to which its ``origin`` refers.
    """
    roles = assign_roles((), matrix.shape[1], columns or usual)
    origin = origin or Origin()
    if origin.x_is_row and columns:
        origin = origin._replace(x_is_row=roles.get("x", 0) < roles.get("y", 0))
    table = pd.DataFrame() if table is None else table
    has_frames = "frame" in roles or "time" in roles
    if "time" in roles and "frame" in table:
        del table["frame"]
    for role, position in roles.items():
        table[role] = _floats(matrix[:, position])
    if not ({"track", "x"} <= set(table) and {"frame", "time"} & set(table)):
        raise InputError("--columns must give track, frame and x, like --columns x,y,frame,track.")
    used = ", ".join(f"{role} = {position + 1}" for role, position in roles.items())
    return Export(name, table, has_frames=has_frames, notes=[f"Columns: {used}."], origin=origin)


def _cells(variables: Variables, name: str, columns: Columns | None) -> Export:
    """One matrix a track: positions first as in vbSPT, or (any, frame, y, x) as in NOBIAS."""
    table, rows = _stack(list(variables[name].ravel(order="F")))
    changes = np.diff(rows, axis=0)[np.diff(table["track"]) == 0]
    rising = (changes > 0).all(axis=0)
    if columns:
        export = _matrix("cells_mat", rows, columns, table=table)
    elif rows.shape[1] >= 4 and rising[1] and (rows[:, 1] % 1 == 0).all():
        export = _matrix("nobias_mat", rows, "-,frame,y,x", origin=_FROM_ONE, table=table)
    elif len(changes) >= 10 and (rising | ~changes.any(axis=0))[:2].any() | rising[2:3].any():
        raise InputError(
            f"the first columns of the cells in {name!r} look like times or ids, not positions. "
            "Give their roles, like --columns frame,x,y or --columns time,x,y."
        )
    else:
        export = _matrix("vbspt_mat", rows, AXES[: rows.shape[1]], table=table)
        if name == "x" and _is_cell_of_matrices(variables.get("v")):
            export.format = "vbsptu_mat"
            _, variances = _stack(list(variables["v"].ravel(order="F")))
            for axis, variance in zip(AXES, variances.T, strict=False):
                export.table[f"{axis}_error"] = np.sqrt(variance.clip(min=0))
    if interval := _scalar(variables, "timestep", "dt"):
        export.frame_interval, export.units["time"] = interval, "s"
    export.exposure = _scalar(variables, "tE")
    return export
