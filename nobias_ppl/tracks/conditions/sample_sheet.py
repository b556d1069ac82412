"""A sample sheet: one row a cell, with its file, its condition and perhaps its replicate."""

import csv
import hashlib
import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from nobias_ppl.errors import InputError
from nobias_ppl.files.source import open_source

MAX_BYTES = 2**20


@dataclass(frozen=True)
class SheetRow:
    """``file`` is as written, and ``path`` is where it was found. ``name`` names its folder."""

    file: str
    path: Path
    condition: str
    replicate: str | None
    name: str


def read_sample_sheet(path: str | Path) -> list[SheetRow]:
    """Read a delimited sheet. Paths are relative to its folder, or else to the current one."""
    source = open_source(path)
    if source.size > MAX_BYTES or b"\0" in source.head:
        raise InputError(
            f"{path}: is not a sample sheet, which is UTF-8 text of under 1 MiB. "
            "Save a table with the columns file and condition as CSV."
        )
    rows = []
    repeats: Counter[str] = Counter()
    for line, record in _records(path, source.head.decode("utf-8-sig", "backslashreplace")):
        for column in ("file", "condition"):
            if not record.get(column):
                raise InputError(f"{path}: line {line} has no {column}. Fill it in, or delete it.")
        file = record["file"]
        found = source.path.parent / file
        if not found.exists() and Path(file).exists():
            found = Path(file)
        repeats[file] += 1
        name = _folder_name(file, repeats[file])
        rows.append(
            SheetRow(file, found, record["condition"], record.get("replicate") or None, name)
        )
    if not rows:
        raise InputError(f"{path}: lists no files. Add a row for each cell.")
    spellings: dict[str, str] = {}
    for row in rows:
        if (
            first := spellings.setdefault(row.condition.casefold(), row.condition)
        ) != row.condition:
            raise InputError(
                f"{path}: the conditions {first!r} and {row.condition!r} differ only in letter "
                "case. Spell them alike, or give them different names."
            )
    return rows


def _records(path: str | Path, text: str) -> list[tuple[int, dict[str, str]]]:
    """Line numbers and rows under the header, which shows which separator the file has."""
    for separator in ",;\t":
        reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error:
            continue
        for index, (_, cells) in enumerate(rows):
            header = [cell.lower() for cell in cells]
            if not {"file", "condition"} <= set(header):
                continue
            body = [(line, row) for line, row in rows[index + 1 :] if any(row)]
            for line, row in body:
                if any(row[len(header) :]):
                    raise InputError(
                        f"{path}: line {line} has more cells than the header. "
                        f"Put quotes around a name that holds {separator!r}."
                    )
            return [(line, dict(zip(header, row, strict=False))) for line, row in body]
    raise InputError(
        f"{path}: has no header with the columns file and condition. "
        "Start it with the line file,condition,replicate."
    )


def _folder_name(file: str, repeat: int) -> str:
    """A safe name that stays the same when other rows are added, removed or moved."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", Path(file).stem)[-60:].strip("_")
    return f"{stem or 'cell'}-{hashlib.sha256(f'{repeat} {file}'.encode()).hexdigest()[:8]}"
