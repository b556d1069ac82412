"""A table that someone typed, such as a sample sheet or a list of markers."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.files.source import NoTableError, Source, open_source
from nobias_ppl.files.workbook import is_workbook, read_workbook

MAX_BYTES = 4 * 2**20


def plain_name(heading: str) -> str:
    """A heading in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", heading).lower()


def group_names(cells: Iterable[str], where: str) -> list[str]:
    """The cells of a column of groups, in which spaces that look alike, or 1.0 and 1, are one.

    Args:
        where: begins a message, such as ``"sheet.csv: the conditions"``.
    """
    names = [re.sub(r"^(\d+)[.,]0$", r"\1", " ".join(cell.split())) for cell in cells]
    names = [unicodedata.normalize("NFC", name) for name in names]
    spellings: dict[str, str] = {}
    for name in dict.fromkeys(names):
        if re.fullmatch(r"#[A-Z/0]+[!?]|#N/A", name):
            raise InputError(f"{where} include {name}, a spreadsheet's error. Correct that cell.")
        alike = unicodedata.normalize("NFKC", name).casefold()
        alike = re.sub("[\u200b-\u200f\ufeff]|[.,;]+$", "", alike)
        if (first := spellings.setdefault(alike, name)) != name:
            raise InputError(
                f"{where} {first!r} and {name!r} differ only in letter case, or in signs that are "
                "easily missed. Spell them alike, or give them different names."
            )
    return names


def read_small_table(path: str | Path, required: Sequence[str]) -> pd.DataFrame:
    """Read delimited text or a workbook, from the first row that names the required columns.

    Returns:
        Stripped text, with ``""`` for an empty cell, indexed by line number. The required columns
        are named as in ``required``, whatever their case in the file, and the others as written.
    """
    source, parse = open_source(path), partial(_parse, required=required)
    return read_workbook(source, parse, None)[0] if is_workbook(source) else parse(source)


def _parse(source: Source, required: Sequence[str]) -> pd.DataFrame:
    columns = f"the column{'s' * (len(required) > 1)} {' and '.join(required)}"
    if source.size > MAX_BYTES or b"\0" in source.head:
        raise NoTableError(
            f"{source.path}: is neither a workbook nor UTF-8 text of under 4 MiB. "
            f"Save a table with {columns} as CSV (UTF-8)."
        )
    text = source.head.decode("utf-8-sig", "backslashreplace")
    spelling = {plain_name(name): name for name in required}
    found = []
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error:
            continue
        for index, (_, cells) in enumerate(rows):
            header = [spelling.get(plain_name(cell), cell) for cell in cells]
            if set(required) <= set(header):
                found.append((header, rows[index + 1 :], separator))
                break
    if not found:
        raise NoTableError(
            f"{source.path}: has no header with {columns}. "
            f"Start it with the line {','.join(required)}."
        )
    return _table(source.path, *max(found, key=lambda reading: len(reading[0])))


def _table(
    path: Path, header: list[str], rows: list[tuple[int, list[str]]], separator: str
) -> pd.DataFrame:
    named = {at: name for at, name in enumerate(header) if name}
    if twice := [name for name in named.values() if header.count(name) > 1]:
        raise InputError(f"{path}: has two columns named {twice[0]!r}. Keep one of them.")
    body = {}
    for line, row in rows:
        if not any(row) or (row[0].startswith("#") and not any(row[1:]) and len(named) > 1):
            continue
        if any(row[max(named) + 1 :]):
            raise InputError(
                f"{path}: line {line} has more cells than the header. Give each column a name, "
                f"and put quotes around a cell that holds {separator!r}."
            )
        body[line] = [row[at] if at < len(row) else "" for at in named]
    return pd.DataFrame(list(body.values()), list(body), list(named.values()), dtype=object)
