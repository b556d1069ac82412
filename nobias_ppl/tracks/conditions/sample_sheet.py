"""A sample sheet: one row a cell, with its file, its condition and perhaps its calibration."""

import difflib
import hashlib
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nobias_ppl.errors import InputError
from nobias_ppl.files.delimited import MISSING
from nobias_ppl.files.small_table import group_names, plain_name, read_small_table
from nobias_ppl.tracks.readers.columns import split_name
from nobias_ppl.tracks.readers.units import MICROMETRES, SECONDS, parse_unit

# The columns that hold a number, and the units that it may be given in.
_QUANTITIES = {
    "pixel_size": MICROMETRES,
    "frame_interval": SECONDS,
    "exposure": SECONDS,
    "localization_error": MICROMETRES,
    "focal_depth": MICROMETRES,
    "mask_pixel_size": MICROMETRES,
    "slice_spacing": MICROMETRES,
}
_COLUMNS = ("file", "condition", "replicate", "unit", "mask", "channel", *_QUANTITIES)
_SPELLINGS = {plain_name(name): name for name in _COLUMNS} | {
    "units": "unit",
    "replicates": "replicate",
    "exposuretime": "exposure",
    "localisationerror": "localization_error",
    "maskfile": "mask",
}
# Other words for a setting. To pass over such a column would leave its cells miscalibrated.
_HINTS = {
    "replicate": r"(bio(logical)?)?rep(l|licate)?(id|no|number)?",
    "pixel_size": r".*(pixel|pxsize|pixsize|perpx|umpx|nmpx).*|px|pix",
    "frame_interval": r"dt|deltat|fps|interval|time(step|lag|interval)|.*frame(time|rate|dur).*",
    "exposure": r"exp(osure.*|time)|texp",
    "localization_error": r"loc.*(err|prec).*|sigma",
    "focal_depth": r"dz|focal.*|depthof.*",
    "mask": r".*mask.*",
    "slice_spacing": r"(z|slice)(step|spacing|distance)(size)?",
}


@dataclass(frozen=True)
class SheetRow:
    """One cell of an experiment.

    Attributes:
        file: as written in the sheet.
        path: where the file was found.
        name: of the cell's folder.
        overrides: the row's filled settings, in µm and seconds. ``mask`` is a path, as text, and
            ``focal_depth`` may be ``"none"``.
        extra: the text of every other column, such as a dose.
    """

    file: str
    path: Path
    condition: str
    replicate: str | None
    name: str
    overrides: dict[str, Any] = field(default_factory=dict, hash=False)
    extra: dict[str, str] = field(default_factory=dict, hash=False)

    def track_keywords(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The keywords of ``read_tracks`` for this row, given those for the whole batch.

        Only the row's own ``unit`` overrides a unit of length that its file states.
        """
        own = {name: value for name, value in self.overrides.items() if name != "focal_depth"}
        keywords = {**options, **own, "keep_file_units": "unit" not in own}
        if own.get("unit") in MICROMETRES:
            pixel_size = keywords.pop("pixel_size", None)
            if keywords.get("mask") is not None:
                keywords["mask_pixel_size"] = keywords.get("mask_pixel_size") or pixel_size
        elif "pixel_size" in own:
            keywords["unit"] = own.get("unit")
        return keywords


def sheet_warnings(rows: Sequence[SheetRow]) -> list[str]:
    """A sentence that names the columns which have no effect, if there are any."""
    if not (names := ", ".join(map(repr, rows[0].extra))):
        return []
    return [
        f"These columns of the sample sheet are not understood, and have no effect: {names}. "
        f"The known columns are {', '.join(_COLUMNS)}."
    ]


def read_sample_sheet(path: str | Path) -> list[SheetRow]:
    """Read a text or Excel sheet. Paths are relative to its folder, or else to the current one."""
    table = read_small_table(path, required=("file", "condition"))
    known = _known_columns(path, list(table.columns))
    for name in known.keys() & {"condition", "replicate"}:
        table[known[name]] = group_names(table[known[name]], f"{path}: the {name}s")
    rows = []
    repeats: Counter[str] = Counter()
    for line, record in table.iterrows():
        cells = {name: record[heading] for name, heading in known.items()}
        for column in ("file", "condition"):
            if not cells[column]:
                raise InputError(f"{path}: line {line} has no {column}. Fill it in, or delete it.")
        file, condition, replicate = (cells.pop(name, "") for name in _COLUMNS[:3])
        overrides = {
            name: _setting(name, known[name], cell, Path(path), line)
            for name, cell in cells.items()
            if cell not in (*MISSING, "-") or (name, cell.lower()) == ("focal_depth", "none")
        }
        extra = {str(name): cell for name, cell in record.items() if name not in known.values()}
        repeats[file] += 1
        name = _folder_name(file, repeats[file])
        found = _locate(file, Path(path))
        rows.append(SheetRow(file, found, condition, replicate or None, name, overrides, extra))
    if not rows:
        raise InputError(f"{path}: lists no files. Add a row for each cell.")
    return rows


def _known_columns(path: str | Path, headings: list[str]) -> dict[str, str]:
    """The heading of each known column. A heading that only resembles one is refused."""
    known: dict[str, str] = {}
    for heading in headings:
        plain, unit = split_name(heading)
        name = _SPELLINGS.get(plain_name(heading))
        if name is None and unit in _QUANTITIES.get(_SPELLINGS.get(plain, ""), ()):
            name = _SPELLINGS[plain]
        if name in known:
            raise InputError(
                f"{path}: the columns {known[name]!r} and {heading!r} both give {name}. Keep one."
            )
        if name is not None:
            known[name] = heading
    for heading in (heading for heading in headings if heading not in known.values()):
        plain = split_name(heading)[0]
        close = [_SPELLINGS[s] for s in difflib.get_close_matches(plain, _SPELLINGS, cutoff=0.8)]
        close += [name for name, hint in _HINTS.items() if re.fullmatch(hint, plain)]
        if meant := [name for name in close if name not in known]:
            raise InputError(
                f"{path}: the column {heading!r} is not understood, but looks like {meant[0]}. "
                "Give it that name, with lengths in µm and times in seconds, or an unrelated one."
            )
    return known


def _setting(name: str, heading: str, cell: str, sheet: Path, line: object) -> str | float:
    where = f"{sheet}: line {line} has {cell[:40]!r} as its {name}"
    if name == "mask":
        return str(_locate(cell, sheet))
    if name == "channel":
        return cell
    if name == "unit":
        if (unit := parse_unit(cell)) is None or unit not in (*MICROMETRES, "px"):
            raise InputError(f"{where}. Give um, nm, mm, m or px.")
        return unit
    if (name, cell.lower()) == ("focal_depth", "none"):
        return "none"
    scales = _QUANTITIES[name]
    if found := re.fullmatch(r"\+?((?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?)\s*(\D*)", cell):
        if re.fullmatch(r"[1-9]\d{0,2},\d00", found[1]):
            raise InputError(
                f"{where}, whose comma could mark decimals or thousands. Write 1000 or 1.0."
            )
        unit = parse_unit(found[2]) or found[2] or split_name(heading)[1]
        value = float(found[1].replace(",", ".")) * (scales.get(unit, math.nan) if unit else 1)
        if 0 < value < math.inf or (value == 0 and name in ("exposure", "localization_error")):
            return float(f"{value:.12g}")
    wanted = "seconds" if scales is SECONDS else "µm"
    raise InputError(f"{where}. Give a positive number of {wanted}, or leave the cell empty.")


def _locate(file: str, sheet: Path) -> Path:
    """Where a file is. A sheet that was written on Windows has backslashes."""
    names = (file, file.replace("\\", "/"))
    places = [folder / name for folder in (sheet.parent, Path()) for name in names]
    return next((place for place in places if place.exists()), places[0])


def _folder_name(file: str, repeat: int) -> str:
    """A safe name that stays the same when other rows are added, removed or moved."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", Path(file).stem)[-60:].strip("_")
    return f"{stem or 'cell'}-{hashlib.sha256(f'{repeat} {file}'.encode()).hexdigest()[:8]}"
