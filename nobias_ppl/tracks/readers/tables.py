"""Tracks from delimited tables and DataFrames. One reader, driven by the names of the columns."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.files.delimited import Layout, find_layout, is_number, read_rows, to_numbers
from nobias_ppl.files.source import Source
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
from nobias_ppl.tracks.readers.parsed_file import Export
from nobias_ppl.tracks.readers.units import parse_unit

_TEXT_ROLES = ("track", "unit", "movie")
# Names that give a program away. Only the label of the format depends on them.
_SIGNATURES = {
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


def parse_text_table(source: Source, columns: Columns | None, covariates: Sequence[str]) -> Export:
    layout = find_layout(source)
    top, header = _find_header(layout, columns)
    first = top + bool(header)
    # TrackMate follows its header with up to three rows of longer names and of units.
    extra: list[list[str]] = []
    while header and len(extra) < 3 and first < len(layout.rows):
        if any(map(is_number, layout.rows[first])):
            break
        extra.append(layout.rows[first])
        first += 1
    body = layout.rows[first:]
    if header and body and all(len(row) == len(header) + 1 and row[-1] for row in body):
        header = _with_row_names(header, body)
    width = max(map(len, layout.rows[top:]))
    roles = assign_roles(header, width, columns)
    wanted = {name: find_column(name, header, width, "covariates") for name in covariates}
    _require_roles(roles, header)
    if header:
        _refuse_shifted_rows(layout, first, len(header))
    text = [roles[role] for role in _TEXT_ROLES if role in roles]
    rows = read_rows(layout, first, columns=sorted({*roles.values(), *wanted.values()}), text=text)
    export = _export(rows.cells, header, roles, rows.decimal, "line")
    export.covariates = {
        name: _covariate(rows.cells[at], rows.decimal) for name, at in wanted.items()
    }
    for row in extra:
        for role, position in roles.items():
            if position < len(row) and role != "frame" and (unit := parse_unit(row[position])):
                export.units[role] = unit
    _read_palmtracer_preamble(layout.rows[:top], export)
    return export


def parse_data_frame(
    frame: pd.DataFrame, columns: Columns | None, covariates: Sequence[str]
) -> Export:
    """Named levels of the index count as columns, unless a column has their name."""
    header = [str(name) for name in frame.columns]
    cells = [frame.iloc[:, position] for position in range(len(header))]
    for level, name in enumerate(frame.index.names):
        if name is not None and str(name) not in header:
            header.append(str(name))
            cells.append(frame.index.get_level_values(level).to_series())
    roles = assign_roles(header, len(header), columns)
    _require_roles(roles, header)
    table = pd.DataFrame({at: cells[at].reset_index(drop=True) for at in roles.values()})
    if "time" in roles and pd.api.types.is_timedelta64_dtype(table[roles["time"]]):
        table[roles["time"]] = table[roles["time"]].dt.total_seconds()
        header[roles["time"]] += " [s]"
    export = _export(table, header, roles, ".", "row")
    for name in covariates:
        column = cells[find_column(name, header, len(header), "covariates")]
        export.covariates[name] = _covariate(column.reset_index(drop=True), ".")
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
            # NumPy writes "# x y frame", in which the mark is no column.
            return index, row[1:] if row[0] == "#" and layout.separator == " " else row
    index = layout.header_row()
    row = layout.rows[index]
    if 2 * sum(map(is_number, row)) < sum(map(bool, row)):
        return index, row
    if not parse_columns(columns, ()):
        raise InputError(
            "has no header, so its columns are unknown. Give their roles in order with --columns, "
            "such as --columns x,y,frame,track (evalSPT's order)."
        )
    return index, []


def _with_row_names(header: list[str], body: list[list[str]]) -> list[str]:
    """R leaves the column of row names out of the header."""
    names = [row[0] for row in body]
    return ["", *header] if len(set(names)) == len(names) else header


def _refuse_shifted_rows(layout: Layout, first: int, width: int) -> None:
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
    raise InputError(f"found no column for {' or '.join(missing)}{among}. {mend}")


def _export(
    cells: pd.DataFrame, header: Sequence[str], roles: dict[str, int], decimal: str, row: str
) -> Export:
    names = {role: header[at] if at < len(header) else str(at + 1) for role, at in roles.items()}
    units = {role: split_name(name)[1] for role, name in names.items()}
    table = pd.DataFrame({"track": cells[roles["track"]]})
    if decimal == ",":
        table["track"] = table["track"].str.replace(r"^(-?\d+),0+$", r"\1", regex=True)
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
    export = Export(_format(header), table, units, notes=[f"Columns: {used}.", *notes])
    if export.format == "spoton_csv":
        export.units |= {"x": "um", "time": "s"}
    return export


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
    names_each_frame = frames.groupby(movies).nunique().max() == 1
    if names_each_frame or not (movies.groupby(table["track"]).nunique() > 1).any():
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
