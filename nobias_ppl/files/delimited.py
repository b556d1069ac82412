"""Delimited text as people and spreadsheets save it. The track and expression readers share this.

``find_layout`` looks at the first rows, the caller decides which of them is the header,
``read_rows`` parses the rest, and ``to_numbers`` vouches for a column.
"""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import IO

import numpy as np
import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.files.source import NoTableError, Source

MISSING = (
    *("", "NA", "na", "N/A", "n/a", "#N/A", "<NA>"),
    *("NaN", "nan", "-nan", "NAN", "None", "none", "NULL", "null"),
)
MAX_COLUMNS = 100_000
_SEPARATORS = ("\t", ";", ",", "|", " ")
_HEAD_LINES = 500
_HEAD_CHARACTERS = 4 * 2**20
_NUMBER = re.compile(r"[-+−]?(\d[\d.,'’\s]*|[.,]\d+)([eE][-+]?\d+)?")
_COMMA_DECIMAL = re.compile(r"[-+−]?[\d.'’\s]*,\d+([eE][-+]?\d+)?")
_POINT_DECIMAL = re.compile(r"[-+−]?[\d,'’\s]*\.\d+([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Layout:
    """How a delimited file is written.

    Attributes:
        source: the file.
        separator: one character. A space stands for any run of white space.
        rows: the rows that are not empty among the first 500 lines, as stripped cells.
        ends: for each of those rows, the number of the line on which it ends, from 1.
    """

    source: Source
    separator: str
    rows: list[list[str]]
    ends: list[int]

    def header_row(self) -> int:
        """Index in ``rows`` of the first row as wide as the table, so past titles and comments.

        It may be one cell short, as R writes it, and it is data if the file has no header.
        """
        body = [row for row in self.rows if not _is_comment(row)] or self.rows
        filled = min(sum(map(bool, row)) for row in _widest_half(body))
        for index, row in enumerate(self.rows):
            if not _is_comment(row) and sum(map(bool, row)) >= max(filled - 1, min(filled, 2)):
                return index - self._is_under_commented_header(index)
        return 0

    def heading(self, index: int) -> list[str]:
        """The cells of a header row, without the ``#`` that makes a comment of it."""
        first, *rest = self.rows[index]
        if first == "#" and self.separator == " ":
            return rest
        return [first.lstrip("# ") or first, *rest]

    def _is_under_commented_header(self, index: int) -> bool:
        if not (index and self.rows[index - 1][0].startswith("#")):
            return False
        above, row = self.heading(index - 1), self.rows[index]
        is_data = 2 * sum(map(is_number, row)) >= sum(map(bool, row))
        as_wide = sum(map(bool, above)) >= sum(map(bool, row)) and len(above) == len(row)
        return is_data and as_wide and not all(map(is_number, above[1:]))


@dataclass(frozen=True)
class Rows:
    """The body of a table.

    Attributes:
        cells: columns are labelled by position from 0, and rows by line number from 1.
            Empty rows are gone, and a cell that is blank or in ``MISSING`` is NaN.
        decimal: the decimal mark, for ``to_numbers``.
    """

    cells: pd.DataFrame
    decimal: str


def is_number(cell: str) -> bool:
    """Whether a cell looks like a number, with either decimal mark."""
    return _NUMBER.fullmatch(cell) is not None


def find_layout(source: Source, skip: int = 0) -> Layout:
    """Find the separator, and split the first rows with it, after ``skip`` lines."""
    if b"\0" in source.head:
        raise InputError(
            f"{source.path}: is not UTF-8 text; it may be an image, an archive or "
            "UTF-16. Export the table as CSV (UTF-8)."
        )
    with source.open() as stream:
        text = _as_text(stream)
        for _ in range(skip):
            text.readline()
        lines = list(islice(io.StringIO(text.read(_HEAD_CHARACTERS)), _HEAD_LINES + 1))
        if len(lines) > _HEAD_LINES or text.read(1):
            lines.pop()
    layouts = [_split(source, lines, separator, skip) for separator in _SEPARATORS]
    scores = [_regular_rows(layout.rows) for layout in layouts]
    if max(scores) == 0:
        raise NoTableError(
            f"{source.path}: holds no rows of numbers in columns. Give a table with a header "
            "and data, separated by commas, semicolons, tabs or spaces."
        )
    # Decimal commas split rows evenly too, so a rarer separator that does as well comes first.
    return next(a for a, score in zip(layouts, scores, strict=True) if score >= 0.7 * max(scores))


def read_rows(
    layout: Layout,
    first: int,
    *,
    columns: Sequence[int] | None = None,
    text: Iterable[int] = (),
) -> Rows:
    """Parse the file from ``layout.rows[first]`` on.

    Args:
        columns: positions of the columns to keep. All by default.
        text: positions of the columns that hold names, which are kept as written.
    """
    path, body, text = layout.source.path, layout.rows[first:], set(text)
    if not body:
        raise InputError(f"{path}: has a header but no rows under it. Export it again.")
    width = max(*map(len, layout.rows[max(first - 1, 0) :]), max(columns or [0]) + 1)
    # Short rows are padded, so one wide row among very many would cost as much as a full table.
    if width > MAX_COLUMNS or width * layout.source.lines > 10**8 + layout.source.size:
        raise InputError(
            f"{path}: has a row of {width:,} columns, which is over the limit of {MAX_COLUMNS:,} "
            "or far wider than the other rows. Delete the columns that you do not need."
        )
    _refuse_cut_last_row(layout, body)
    kept = range(width) if columns is None else columns
    numeric = [column for column in kept if column not in text]
    shown = _decimal_mark(layout, body, numeric)
    decimal = shown or "."
    skipped = layout.ends[first - 1] if first else 0
    with layout.source.open() as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        lines = _as_text(stream)
        for _ in range(skipped):
            lines.readline()
        try:
            # Every column is parsed, because pandas lets an overlong row pass under `usecols`.
            chunks = pd.read_csv(
                _WithHeader(lines, layout.separator.join(map(str, range(width)))),
                sep=r"\s+" if layout.separator == " " else layout.separator,
                dtype=dict.fromkeys(map(str, text), str),
                decimal=decimal,
                keep_default_na=False,
                na_values={str(c): [""] if c in text else MISSING for c in range(width)},
                skipinitialspace=True,
                skip_blank_lines=False,
                index_col=False,
                chunksize=max(1000, 4_000_000 // width),
            )
            cells = pd.concat(chunk.iloc[:, list(kept)] for chunk in chunks)
        except pd.errors.ParserError as error:
            raise InputError(f"{path}: {_explain(error, skipped)}") from error
        cells.columns = list(kept)
        cells.index += skipped + 1
        if shown is None:
            _refuse_late_thousands(layout, cells[numeric].select_dtypes(float))
        return Rows(cells.dropna(how="all"), decimal)


def parse_numbers(column: pd.Series, decimal: str) -> np.ndarray:
    """A column as float64, with NaN for each cell that holds no number."""
    if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    # A long file is parsed in chunks, so numbers that pandas has read may sit among text.
    parsed = column.map(lambda cell: type(cell) in (int, float)).to_numpy(dtype=bool)
    cells = column.astype(object).fillna("").astype(str).str.strip()
    plain = cells.where(parsed, _plain_spelling(cells, decimal))
    return pd.to_numeric(plain, errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)


def typed_numbers(column: pd.Series, where: str) -> np.ndarray:
    """A short column of text as float64, with NaN for each cell that holds no number.

    Its own cells must show whether the mark in a cell such as 1,000 is a decimal one.
    """
    marks = {",": _COMMA_DECIMAL, ".": _POINT_DECIMAL}
    for mark, other in (",.", ".,"):
        decimal = column[column.str.fullmatch(marks[mark])]
        if not decimal.str.fullmatch(_is_grouped(re.escape(mark))).all():
            return parse_numbers(column, mark)
        if column.str.fullmatch(rf"[-+−]?\d+(\{mark}\d{{3}}){{2,}}").any():
            return parse_numbers(column, other)
    numbers = column.map(is_number).all()
    # No program writes 1.500 beside 2, but any writes 1.125 so.
    bare = column.str.fullmatch(r"[-+−]?\d+").any()
    for cell in column[column.str.contains(r",|\.\d\d0$" if bare else ",") & numbers]:
        raise InputError(
            f"{where} the mark in {cell!r} could stand for decimals or thousands. Write numbers "
            "without thousands separators, as in 1000 or 1.5."
        )
    return parse_numbers(column, ".")


def to_numbers(column: pd.Series, decimal: str, where: str, row_word: str = "line") -> np.ndarray:
    """A column as float64, with NaN for missing cells. Text and infinities are refused.

    Args:
        column: its index gives the line numbers for messages.
        where: begins the message, such as ``"cells.csv: column 'x'"``.
        row_word: what the index counts.
    """
    values = parse_numbers(column, decimal)
    bad = ~np.isfinite(values)
    bad[bad] = ~column[bad].astype(object).fillna("").astype(str).str.strip().isin(MISSING)
    if bad.any():
        row = int(bad.argmax())
        raise InputError(
            f"{where} holds {str(column.iloc[row])[:40]!r} in {row_word} {column.index[row]}, "
            f"where a finite number belongs (the decimal mark is {decimal!r}). "
            "Correct or delete that row."
        )
    return values


class _WithHeader(io.TextIOBase):
    """A text stream after one more line, which fixes the table's width for pandas."""

    def __init__(self, stream: IO[str], header: str) -> None:
        self._stream, self._pending = stream, header + "\n"

    def read(self, size: int | None = -1) -> str:
        pending, self._pending = self._pending, ""
        return pending + self._stream.read(-1 if size is None else size)


def _as_text(stream: IO[bytes]) -> IO[str]:
    # Escaping stray bytes keeps two names apart that replacing them would merge.
    return io.TextIOWrapper(stream, encoding="utf-8-sig", errors="backslashreplace")


def _split(source: Source, lines: list[str], separator: str, skip: int = 0) -> Layout:
    if separator == " ":
        lines = [" ".join(line.split()) for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, ends = [], []
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                rows.append(cells)
                ends.append(skip + reader.line_num)
    except csv.Error:
        rows, ends = [], []  # One endless cell: this is not the separator.
    return Layout(source, separator, rows, ends)


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith(("#", "!"))


def _widest_half(rows: list[list[str]]) -> list[list[str]]:
    return sorted(rows, key=lambda row: sum(map(bool, row)))[len(rows) // 2 :]


def _regular_rows(rows: list[list[str]]) -> int:
    """How many rows with numbers in them have the commonest width."""
    widths = Counter(
        len(row)
        for row in rows
        if len(row) > 1 and not _is_comment(row) and any(map(is_number, row))
    )
    return max(widths.values(), default=0)


def _is_grouped(mark: str) -> str:
    """The pattern of a whole number with ``mark`` between its thousands."""
    return rf"[-+−]?[1-9]\d{{0,2}}(?:{mark}\d{{3}})+"


def _decimal_mark(layout: Layout, body: list[list[str]], numeric: list[int]) -> str | None:
    """The decimal mark, or None if the first rows hold only whole numbers."""
    columns = [[row[c] for row in body if c < len(row) and is_number(row[c])] for c in numeric[:50]]
    cells = [cell for column in columns for cell in column]
    commas = [cell for cell in cells if _COMMA_DECIMAL.fullmatch(cell)]
    points = [cell for cell in cells if _POINT_DECIMAL.fullmatch(cell)]
    sure_commas = sum(not re.fullmatch(_is_grouped(","), cell) for cell in commas)
    sure_points = sum(not re.fullmatch(_is_grouped(r"\."), cell) for cell in points)
    if sure_commas or sure_points:
        return "," if sure_commas > sure_points else "."
    if not (commas or points):
        return None
    mark, other, marked = (",", ".", commas) if commas else (".", ",", points)
    if any(cell.count(mark) > 1 for cell in cells):
        return other
    # Three fixed decimals mark every cell of a column. Thousands leave the small numbers bare.
    mixed = [column for column in columns if any(mark in cell for cell in column)]
    bare = [cell for column in mixed for cell in column if cell.isdecimal() and cell != "0"]
    large = any(len(cell) > 3 for cell in bare)
    # Where a program drops the zeros of 2.000, it drops that of 8.330 too.
    padded = len(marked) >= 100 or any(cell.endswith("0") for cell in marked)
    if bare and not large and ((len(bare) >= 3 and padded) or layout.separator == mark):
        return other
    usual = mark == "." or layout.separator == ";"
    if usual and (large or len(bare) < 10):
        return mark
    raise _ambiguous(layout, marked[0])


def _ambiguous(layout: Layout, cell: str) -> InputError:
    return InputError(
        f"{layout.source.path}: the {'comma' if ',' in cell else 'point'} in {cell!r} could mark "
        "decimals or thousands. Save the file with decimal points and without thousands separators."
    )


def _refuse_late_thousands(layout: Layout, columns: pd.DataFrame) -> None:
    """After hundreds of whole numbers below 1000, 1.234 is more likely 1234."""
    values = columns.to_numpy()
    fractions = np.abs(values[np.floor(values) < values])
    possible = (fractions > 1) & (fractions < 1000) & (fractions.round(3) == fractions)
    if len(fractions) and possible.all() and (fractions.round(2) != fractions).mean() > 0.5:
        raise _ambiguous(layout, f"{fractions[0]:.3f}")


def _plain_spelling(cells: pd.Series, decimal: str) -> pd.Series:
    """Rewrite numbers for Python, and blank any that use the other mark for decimals."""
    other = "," if decimal == "." else r"\."
    between = f"(?:{other}|['’ \u00a0\u202f])"
    grouped = cells.str.fullmatch(_is_grouped(between) + rf"(?:{re.escape(decimal)}\d*)?")
    # With no cell to show otherwise, a column of 1.234 beside decimal commas may mean either.
    if decimal == "," and cells[cells != ""].str.fullmatch(r"-?\d+\.\d{3}").all():
        grouped[:] = False
    cells = cells.mask(grouped, cells.str.replace(between, "", regex=True))
    cells = cells.mask(cells.str.contains(other), "")
    return cells.str.replace(",", ".").str.replace("−", "-")


def _refuse_cut_last_row(layout: Layout, body: list[list[str]]) -> None:
    last = re.split(rb"[\r\n]", layout.source.tail[-(2**20) :])[-1]
    rows = _split(layout.source, list(_as_text(io.BytesIO(last))), layout.separator).rows
    if not rows or _is_comment(rows[0]):
        return
    usual = Counter(map(len, body)).most_common(1)[0][0]
    if len(rows[0]) < usual and any(map(is_number, rows[0])):
        raise InputError(
            f"{layout.source.path}: looks truncated, because it ends in the middle of a row. "
            "Copy or export it again, or delete its last line."
        )


def _explain(error: pd.errors.ParserError, skipped: int) -> str:
    if found := re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", str(error)):
        expected, line, seen = map(int, found.groups())
        return (
            f"line {line + skipped - 1} has {seen} cells where the table has {expected}. "
            "Correct or delete that row."
        )
    if "out of memory" in str(error):
        return "does not fit in memory. Split it, or free memory."
    return "a quotation mark is never closed, so it may be truncated. Export it again."
