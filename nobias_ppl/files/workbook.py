"""The worksheets of an Excel or OpenDocument workbook, as text for the readers of tables."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Callable
from xml.etree.ElementTree import ParseError

from defusedxml.ElementTree import iterparse
from python_calamine import CalamineError, CalamineWorkbook, CellError

from nobias_ppl.errors import InputError
from nobias_ppl.files.source import NoTableError, Source, check_size

MAX_UNPACKED_BYTES = 2**30
MAX_CELLS = 30_000_000
_BYTES_A_CELL = 32
_SHARED_TEXTS = "xl/sharedStrings.xml"
_ZIP, _EXCEL_97 = b"PK\3\4", b"\xd0\xcf\x11\xe0"


def is_workbook(source: Source) -> bool:
    return source.head.startswith((_ZIP, _EXCEL_97))


def read_workbook[T](
    source: Source, parse: Callable[[Source], T], worksheet: str | None
) -> tuple[T, str]:
    """What ``parse`` makes of the named worksheet, or else of the only one with its kind of table.

    A table with a fault still counts, so that one bad cell never makes another worksheet the one.

    Returns:
        That, and a note that names the worksheet.
    """
    parsed: dict[str, T] = {}
    faults, others = list[tuple[int, str]](), list[tuple[int, str]]()
    for name, text in _worksheets(source, worksheet).items():
        try:
            parsed[name] = parse(source.converted(text))
        except InputError as error:
            cause = str(error).removeprefix(f"{source.path}: ")
            refusal = (len(text), f"{source.path}: in worksheet {name!r}: {cause}")
            (others if isinstance(error, NoTableError) else faults).append(refusal)
    choose = "save it by itself or, for tracks or a matrix, name it with --worksheet."
    listed = ", ".join(map(repr, parsed))
    if faults:
        instead = f" To read another worksheet ({listed}), {choose}" if parsed else ""
        raise InputError(max(faults)[1] + instead)
    if len(parsed) > 1:
        raise InputError(
            f"{source.path}: the worksheets {listed} could each hold the table. "
            f"To read one, {choose}"
        )
    if not parsed:
        empty = f"{source.path}: the workbook is empty. Export it again."
        raise InputError(max(others)[1] if others else empty)
    return next(iter(parsed.values())), f"Read the worksheet {listed}."


def _worksheets(source: Source, chosen: str | None) -> dict[str, bytes]:
    try:
        with source.open() as stream:
            if source.head.startswith(_ZIP):
                _check_extent(source, zipfile.ZipFile(stream))
                stream.seek(0)
            book = CalamineWorkbook.from_filelike(stream)
        if chosen is not None and chosen not in book.sheet_names:
            raise InputError(
                f"{source.path}: has no worksheet {chosen!r}. Give one of "
                f"{', '.join(map(repr, book.sheet_names))}."
            )
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False, preserve_errors=True
            )
            for name in (book.sheet_names if chosen is None else [chosen])
        }
    except InputError:
        raise
    except (
        CalamineError,
        zipfile.BadZipFile,
        zlib.error,
        RuntimeError,
        ParseError,
        ValueError,
    ) as error:
        raise InputError(
            f"{source.path}: is an archive, or a workbook that is damaged or has a password. "
            "Unpack it, or save the table again as xlsx or CSV."
        ) from error
    return {name: _as_text(rows) for name, rows in sheets.items() if rows}


def _check_extent(source: Source, archive: zipfile.ZipFile) -> None:
    """A worksheet takes memory for every cell up to its last, however many are empty."""
    members = archive.infolist()
    check_size(source.path, sum(member.file_size for member in members), limit=MAX_UNPACKED_BYTES)
    if "content.xml" in archive.namelist():
        _check_repeats(source, archive)
    if _SHARED_TEXTS in archive.namelist():
        _check_shared_texts(source, archive)
    for member in members:
        with archive.open(member) as part:
            last = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', part.read(4096))
        if last:
            columns = sum((letter - 64) * 26**k for k, letter in enumerate(last[1][::-1]))
            if columns * int(last[2]) > MAX_CELLS:
                raise InputError(
                    f"{source.path}: a worksheet reaches cell {(last[1] + last[2]).decode()}, past "
                    f"the limit of {MAX_CELLS:,} cells. Delete stray cells, or save it as CSV."
                )


def _check_shared_texts(source: Source, archive: zipfile.ZipFile) -> None:
    """An xlsx file stores a text once, but each cell that uses it gets a copy."""
    lengths = dict(enumerate(map(len, archive.read(_SHARED_TEXTS).split(b"</si>"))))
    size = sum(
        lengths.get(int(use[1]), 0)
        for name in archive.namelist()
        if name.startswith("xl/worksheets/")
        for use in re.finditer(rb't="s"[^>]*><v>(\d{1,10})', archive.read(name))
    )
    check_size(source.path, size, limit=MAX_UNPACKED_BYTES)


def _check_repeats(source: Source, archive: zipfile.ZipFile) -> None:
    """An ods file can repeat any cell, row or space. Only empty ones at the ends cost nothing."""
    cells = characters = row = column = height = width = filled = text = 0
    with archive.open("content.xml") as content:
        for _, element in iterparse(content):
            tag = element.tag.rpartition("}")[2]
            if tag not in ("table", "table-row", "table-cell", "covered-table-cell", "s"):
                continue
            stated = {name.rpartition("}")[2]: value for name, value in element.items()}
            if tag == "s":
                text += abs(int(stated.get("c", 1)))
                continue
            if tag == "table":
                cells, row, height, width = cells + height * width, 0, 0, 0
            elif tag == "table-row":
                repeats = abs(int(stated.get("number-rows-repeated", 1)))
                row, characters = row + repeats, characters + repeats * filled
                height, column, filled = row if filled else height, 0, 0
            else:
                repeats = abs(int(stated.get("number-columns-repeated", 1)))
                column += repeats
                if len(element) or any(name.endswith(("value", "value-type")) for name in stated):
                    text += sum(map(len, [*element.itertext(), stated.get("string-value", "")]))
                    width, filled = max(width, column), filled + repeats * (1 + text)
                text = 0
            element.clear()
    if cells > MAX_CELLS:
        raise InputError(
            f"{source.path}: its worksheets span {cells:,} cells, past the limit of "
            f"{MAX_CELLS:,} cells. Delete stray or repeated cells, or save the table as CSV."
        )
    check_size(source.path, _BYTES_A_CELL * cells + characters, limit=MAX_UNPACKED_BYTES)


def _as_cell(cell: object) -> object:
    if isinstance(cell, CellError):
        return cell.value
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else cell


def _as_text(rows: list[list]) -> bytes:
    """Tab-separated. A workbook keeps 7 as 7.0, which as a name must read 7 again."""
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
        map(_as_cell, row) for row in rows
    )
    return text.getvalue().encode()
