"""Tracks from delimited tables and DataFrames. One reader, driven by the names of the columns."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.files.delimited import Layout, Rows, find_layout, is_number, read_rows, to_numbers
from nobias_ppl.files.source import NoTableError, Source
from nobias_ppl.tracks.data import Origin
from nobias_ppl.tracks.readers.columns import (
    EXAMPLE,
    Columns,
    assign_roles,
    find_column,
    list_names,
    parse_columns,
    recognise,
    split_name,
)
from nobias_ppl.tracks.readers.flags import drop_flagged, find_flags
from nobias_ppl.tracks.readers.parsed_file import Export, Reading
from nobias_ppl.tracks.readers.units import MICROMETRES, parse_unit

_TEXT_ROLES = ("track", "unit", "movie", "channel")
_LENGTH_ROLES = ("z", "x_error", "y_error", "z_error", "error")
# Names that give a program away.
_SIGNATURES = {
    "picasso_csv": {"lpx", "lpy"},
    "dom_csv": {"trackid", "framenumber", "xlocerror"},
    "btrack_csv": {"id", "parent", "root"},
    "mtrackj_csv": {"tid", "pid"},
    "minflux_csv": {"tid", "tim"},
    "imaris_csv": {"positionx", "collection"},
    "trackmate_csv": {"trackid", "quality"},
    "quot_saspt_csv": {"trajectory", "yerr"},
    "mosaic_csv": {"trajectory", "m0"},
    "swift_csv": {"trackid", "segid"},
    "palmtracer_csv": {"track", "plane"},
    "extrack_csv": {"trackid", "pred0"},
    "andi2_csv": {"trajidx"},
    "trackpy": {"particle", "frame"},
}
_SPOT_ON = {"frame", "t", "trajectory", "x", "y"}
# What those programs' tables leave unsaid.
_OWN_NAMES = {"picasso_csv": {"track": "group"}, "mtrackj_csv": {"movie": "cid", "channel": "c"}}
_OWN_ORIGINS = {
    "dom_csv": Origin(frame=1, pixel=0.5),
    "mosaic_csv": Origin(pixel=0.5),
    "imaris_csv": Origin(frame=1),
    "palmtracer_csv": Origin(frame=1),
}
_OWN_UNITS = {
    "spoton_csv": {"x": "um", "time": "s"},
    "picasso_csv": {"x": "px", "x_error": "px", "y_error": "px", "z": "nm", "z_error": "nm"},
    "minflux_csv": {"time": "s"},
}


# Gives the columns at the first positions, with those at the second as text.
type _Fetch = Callable[[list[int], list[int]], Rows]


def parse_text_table(source: Source, reading: Reading) -> Export:
    layout = find_layout(source)
    top, header = _find_header(layout, reading.columns)
    first = top + bool(header)
    # TrackMate follows its header with up to three rows of longer names and of units.
    units: dict[int, str] = {}
    while header and first < min(top + 4, len(layout.rows)):
        if any(map(is_number, row := layout.rows[first])):
            break
        units |= {at: unit for at, cell in enumerate(row) if (unit := parse_unit(cell))}
        first += 1
    body = layout.rows[first:]
    if header and body and all(len(row) == len(header) + 1 and row[-1] for row in body):
        header = _with_row_names(header, body)

    def fetch(positions: list[int], text: list[int]) -> Rows:
        if header:
            _refuse_shifted_rows(layout, first, header)
        return read_rows(layout, first, columns=positions, text=text)

    export = _parse(header, max(map(len, layout.rows[top:])), units, fetch, reading, "line")
    _read_palmtracer_preamble(layout.rows[:top], export)
    return export


def parse_data_frame(frame: pd.DataFrame, reading: Reading) -> Export:
    """Named levels of the index count as columns, unless a column has their name."""
    header = [str(name) for name in frame.columns]
    cells = [frame.iloc[:, position] for position in range(len(header))]
    for level, name in enumerate(frame.index.names):
        if name is not None and str(name) not in header:
            header.append(str(name))
            cells.append(frame.index.get_level_values(level).to_series())
    units = {at: "s" for at, cell in enumerate(cells) if pd.api.types.is_timedelta64_dtype(cell)}
    for at in units:
        cells[at] = cells[at].dt.total_seconds()

    def fetch(positions: list[int], _: list[int]) -> Rows:
        return Rows(pd.DataFrame({at: cells[at].reset_index(drop=True) for at in positions}), ".")

    return _parse(header, len(header), units, fetch, reading, "row")


def _parse(
    header: list[str], width: int, units: dict[int, str], fetch: _Fetch, reading: Reading, row: str
) -> Export:
    roles = assign_roles(header, width, reading.columns, reading.unit)
    chosen = parse_columns(reading.columns, header)
    plain, format = [split_name(cell)[0] for cell in header], _format(header)
    for role, name in _OWN_NAMES.get(format, {}).items():
        if role not in roles and role not in chosen and name in plain:
            roles[role] = plain.index(name)
    _require_roles(roles, header)
    if format == "picasso_csv" and {"len", "n"} <= set(plain) and "track" not in chosen:
        raise InputError(
            "is Picasso's table of linked events (it has the columns len and n). Each row is the "
            "average of a whole binding event, and group is a picked region, so there are no "
            "steps. Link the localizations from before that with a tracker, such as trackpy."
        )
    # Imaris' ID numbers spots and its Parent is their track. In btrack, ID is the track.
    by_parent = "track" not in chosen and "id" in plain and plain[roles["track"]] == "parent"
    ids = [plain.index("id")] if by_parent else []
    flags = {at: mark for at, mark in find_flags(header).items() if at not in roles.values()}
    wanted = {name: find_column(name, header, width, "covariates") for name in reading.covariates}
    text = [*(roles[role] for role in _TEXT_ROLES if role in roles), *ids, *flags]
    rows = fetch(sorted({*roles.values(), *wanted.values(), *text}), text)
    cells = rows.cells
    if ids and "unit" not in roles and not cells[ids[0]].dropna().is_unique:
        roles["track"] = ids[0]

    export = _export(cells, header, roles, rows.decimal, row)
    export.origin = _OWN_ORIGINS.get(format, Origin())
    if format == "dom_csv" and plain[roles["track"]] == "trackid":
        tracks = export.table["track"]  # DoM puts all the spots that it did not link in track 0.
        export.table["track"] = tracks.mask(pd.to_numeric(tracks, errors="coerce") == 0)
    export.units |= {role: units[at] for role, at in roles.items() if at in units}
    for role, unit in _OWN_UNITS.get(format, {}).items():
        export.units[role] = export.units.get(role) or unit
    # Beside x and x_um, a column without a unit belongs with x, whichever of them is used.
    if export.units["x"] in MICROMETRES and {("x", None), ("x", "px")} & {*map(split_name, header)}:
        export.units |= {r: export.units[r] or "px" for r in _LENGTH_ROLES if r in roles}
    for at, mark in flags.items():
        drop_flagged(export, header[at], cells[at], mark)
    export.covariates = {name: _covariate(cells[at], rows.decimal) for name, at in wanted.items()}
    return export


def _covariate(column: pd.Series, decimal: str) -> pd.Series:
    """Floats, or text if the column holds any."""
    if pd.api.types.is_bool_dtype(column):
        return column.astype(float)
    try:
        return pd.Series(to_numbers(column, decimal, ""), column.index)
    except InputError:
        return column.astype(object).fillna("").astype(str).str.strip().astype(object)


def _find_header(layout: Layout, columns: Columns | None) -> tuple[int, list[str]]:
    """The index of the table's first row, and that row's cells if it is a header."""
    for index, row in enumerate(layout.rows):
        roles = recognise(row) if not any(map(is_number, row)) else {}
        if "x" in roles and len(roles) > 2:
            return index, layout.heading(index)
    index = layout.header_row()
    row = layout.rows[index]
    if 2 * sum(map(is_number, row)) < sum(map(bool, row)):
        return index, layout.heading(index)
    if not parse_columns(columns, ()):
        raise NoTableError(
            "has no header, so its columns are unknown. Give their roles in order with --columns, "
            "such as --columns x,y,frame,track for evalSPT, track,frame,-,x,y for SMAUG, or "
            "track,time,x,y for MINFLUX."
        )
    return index, []


def _with_row_names(header: list[str], body: list[list[str]]) -> list[str]:
    """R leaves the column of row names out of the header."""
    names = [row[0] for row in body]
    return ["", *header] if len(set(names)) == len(names) else header


def _refuse_shifted_rows(layout: Layout, first: int, header: list[str]) -> None:
    width, named = len(header), max(at for at, name in enumerate(header, 1) if name or at == 1)
    lengths = {len(row) for row in layout.rows[first:] if any(map(is_number, row))}
    if len(lengths) == 1 and max(lengths) < named:
        raise InputError(
            f"every row has {max(lengths)} cells but the header has {named}, so the names may "
            "stand over the wrong columns. Delete the name that has no column."
        )
    for row, line in zip(layout.rows[first:], layout.ends[first:], strict=True):
        # Between spaces an empty cell leaves no trace, and the cells after it move left.
        short = layout.separator == " " and len(row) < width and not row[0].startswith("#")
        if (short or any(row[width:])) and any(map(is_number, row)):
            raise InputError(
                f"line {line} has {len(row)} cells but the header has {width}. Give each "
                "column one name and one value, and separate them by a mark that no cell holds."
            )


def _require_roles(roles: dict[str, int], header: Sequence[str]) -> None:
    missing = [role for role in ("track", "x") if role not in roles]
    if "frame" not in roles and "time" not in roles:
        missing.append("frame")
    if not missing:
        return
    names = {split_name(cell)[0] for cell in header}
    mend = f"Name the columns, like {EXAMPLE}."
    if names & {"spotsourceid", "sourcespotid", "numberspots", "nspots"}:
        mend = "This is TrackMate's table of edges or tracks: export the table of spots."
    elif missing == ["track"]:
        mend = "Link the spots into tracks first, or name the column with --columns track=NAME."
    among = f" among {list_names(header)}" if header else ""
    raise NoTableError(f"found no column for {' or '.join(missing)}{among}. {mend}")


def _export(
    cells: pd.DataFrame, header: Sequence[str], roles: dict[str, int], decimal: str, row: str
) -> Export:
    names = {role: header[at] if at < len(header) else str(at + 1) for role, at in roles.items()}
    units = {role: split_name(name)[1] for role, name in names.items()}
    table = pd.DataFrame({"track": cells[roles["track"]]})
    if decimal == ",":
        table["track"] = table["track"].str.replace(r"^(-?\d+),0+$", r"\1", regex=True)
    if "channel" in roles:
        table["channel"] = cells[roles["channel"]]
    notes = []
    for role in ("x", "y", "frame", "time", "z"):
        if role not in roles:
            continue
        try:
            table[role] = to_numbers(cells[roles[role]], decimal, f"column {names[role]!r}", row)
        except InputError:
            # Clock times beside frame numbers are no reason to refuse a file.
            if role != "time" or "frame" not in roles:
                raise
            notes.append(f"Column {names.pop(role)!r} does not hold numbers, and is not used.")
    for role in ("x_error", "y_error", "z_error", "error"):
        if role in roles:
            table[role] = _lenient_numbers(cells[roles[role]], decimal)
    if "unit" in roles:
        stated = {parse_unit(str(cell)) for cell in cells[roles["unit"]].dropna().unique()}
        if len(stated) > 1:
            raise InputError(f"column {names['unit']!r} mixes units. Export in one unit.")
        units["x"] = units["x"] or next(iter(stated), None)
    if "movie" in roles and not _keep_movies_apart(table, cells[roles["movie"]]):
        del names["movie"]
    if split_name(names["track"])[0] == "id" and len(table) > 1 and table["track"].is_unique:
        raise InputError(
            f"column {names['track']!r} numbers the spots, and none names their tracks. Link the "
            "spots into tracks first, or name the column with --columns track=NAME."
        )
    used = ", ".join(f"{role} = {name!r}" for role, name in names.items())
    return Export(_format(header), table, units, notes=[f"Columns: {used}.", *notes])


def _format(header: Sequence[str]) -> str:
    plain = {cell.lower() for cell in header if not re.fullmatch(r"|Unnamed: \d+", cell)}
    if plain == _SPOT_ON:
        return "spoton_csv"
    names = {split_name(cell)[0] for cell in header}
    return next((name for name, marks in _SIGNATURES.items() if marks <= names), "table")


def _lenient_numbers(column: pd.Series, decimal: str) -> np.ndarray:
    """Where a fit of one spot failed, its error may be anything. It then counts as missing."""
    if not pd.api.types.is_numeric_dtype(column):
        column = pd.to_numeric(column.astype(str).str.replace(decimal, "."), errors="coerce")
    return column.to_numpy(dtype=np.float64, na_value=np.nan)


def _keep_movies_apart(table: pd.DataFrame, movies: pd.Series) -> bool:
    """Prefix ids with the movie's name, if a table that joins several uses one id in two."""
    frames = table["frame" if "frame" in table else "time"]
    if frames.groupby(movies).nunique().max() == 1:
        return False  # Each frame has a file of its own.
    table["field"] = pd.factorize(movies, sort=True)[0]
    if not (movies.groupby(table["track"]).nunique() > 1).any():
        return False
    table["movie"] = movies.astype(object).fillna("").astype(str)
    return True


def _read_palmtracer_preamble(rows: list[list[str]], export: Export) -> None:
    """``trcPALMTracer.txt`` starts with a table of one row that holds the calibration."""
    if len(rows) < 2:
        return
    stated = {
        split_name(name): float(value.replace(",", "."))
        for name, value in zip(rows[-2], rows[-1], strict=False)
        if re.fullmatch(r"[0-9]+([.,][0-9]+)?", value)
    }
    export.pixel_size = stated.get(("pixelsize", "um")) or None
    if interval := stated.get(("frameduration", "s")):
        export.frame_interval, export.units["time"] = interval, "s"
