"""The worksheets of an Excel or OpenDocument workbook, as text for the readers of tables."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Callable

from python_calamine import CalamineError, CalamineWorkbook

from nobias_ppl.errors import InputError
from nobias_ppl.files.source import Source, check_size

MAX_UNPACKED_BYTES = 2**30
MAX_CELLS = 30_000_000
_ZIP, _EXCEL_97 = b"PK\3\4", b"\xd0\xcf\x11\xe0"


def is_workbook(source: Source) -> bool:
    return source.head.startswith((_ZIP, _EXCEL_97))


def read_workbook[T](source: Source, parse: Callable[[Source], T], worksheet: str | None) -> T:
    """What ``parse`` makes of the named worksheet, or else of the only one that it accepts."""
    parsed, refusals = {}, []
    for name, text in _worksheets(source, worksheet).items():
        try:
            parsed[name] = parse(source.converted(text))
        except InputError as error:
            cause = str(error).removeprefix(f"{source.path}: ")
            refusals.append((len(text), f"{source.path}: in worksheet {name!r}: {cause}"))
    if len(parsed) > 1:
        raise InputError(
            f"{source.path}: the worksheets {', '.join(map(repr, parsed))} could each hold the "
            "table. Save the one that you want by itself or, for tracks or a matrix, name it "
            "with --worksheet."
        )
    if not parsed:
        empty = f"{source.path}: the workbook is empty. Export it again."
        raise InputError(max(refusals)[1] if refusals else empty)
    return next(iter(parsed.values()))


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
                skip_empty_area=False
            )
            for name in (book.sheet_names if chosen is None else [chosen])
        }
    except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise InputError(
            f"{source.path}: is an archive, or a workbook that is damaged or has a password. "
            "Unpack it, or save the table again as xlsx or CSV."
        ) from error
    return {name: _as_text(rows) for name, rows in sheets.items() if rows}


def _check_extent(source: Source, archive: zipfile.ZipFile) -> None:
    """A worksheet takes memory for every cell up to its last, however many are empty."""
    members = archive.infolist()
    check_size(source.path, sum(member.file_size for member in members), limit=MAX_UNPACKED_BYTES)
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


def _as_text(rows: list[list]) -> bytes:
    """Tab-separated. A workbook keeps 7 as 7.0, which as a name must read 7 again."""
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
        [repr(cell).removesuffix(".0") if isinstance(cell, float) else cell for cell in row]
        for row in rows
    )
    return text.getvalue().encode()
