"""Expression in delimited text: plain tables, GEO series matrices, GCT and featureCounts."""

import io
import re
from collections.abc import Collection
from itertools import islice

import numpy as np
import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.files.delimited import (
    MISSING,
    Layout,
    find_layout,
    is_number,
    parse_numbers,
    read_rows,
    to_numbers,
)
from nobias_ppl.files.source import NoTableError, Source
from nobias_ppl.unmixing.expression import check_shape
from nobias_ppl.unmixing.readers.headings import names_genes, read_headings
from nobias_ppl.unmixing.readers.samples import find_samples
from nobias_ppl.unmixing.readers.tallies import find_tallies

# The headings that R and pandas put over row numbers.
_UNNAMED = re.compile(r"|X(\.\d)?|V1|\.{3}1|Unnamed: 0|index|row\.?names")


def read_table(
    source: Source, keep: Collection[str], drop: Collection[str]
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Genes × samples, and notes on what was left out. ``keep`` and ``drop`` settle doubts."""
    path = source.path
    layout = find_layout(source, _series_matrix_preamble(source))
    at, first, described, promised = _gct_shape(layout) or (layout.header_row(), 0, 0, 0)
    first = first or at + 1
    header, body = layout.heading(at), [row for row in layout.rows[first:] if row[0][:1] != "!"]
    if not body:
        raise NoTableError(f"{path}: has a header but no genes under it. Export it again.")
    width = int(np.median([_filled_width(row) for row in body]))
    header = header[: _filled_width(header)]
    if len(header) == width - 1:
        # R leaves out the cell above the row names, unless it is row numbers that lack theirs.
        numbered = _counts_up([row[width - 1] for row in body if len(row) >= width])
        header = [*header, ""] if numbered and width == len(layout.heading(at)) else ["", *header]
    if len(header) < width:
        raise InputError(
            f"{path}: the header on line {layout.ends[at]} has {len(header)} cells, but the rows "
            f"have {width}. Give each sample's column a name."
        )
    cells = [
        [row[j] for row in body if j < len(row) and row[j] not in MISSING]
        for j in range(len(header))
    ]
    names = _name_column(layout, at, header, cells)
    others = [
        j
        for j in range(len(header))
        if j == names
        or 0 < j <= described
        or (j < names and _UNNAMED.fullmatch(header[j]))
        or ((j < names or _UNNAMED.fullmatch(header[j])) and _counts_up(cells[j]))
        or header[j] in drop
        or (cells[j] and not any(map(is_number, cells[j])))
        or not (header[j] or cells[j])
    ]
    columns = sorted(set(range(len(header))) - set(others))
    if not columns:
        raise NoTableError(f"{path}: has no column of numbers. Give a table of genes × samples.")
    plain = sum(not heading.sure for heading in read_headings([header[j] for j in columns]))
    check_shape(str(path), source.lines - layout.ends[at] - 1, plain)

    rows = read_rows(layout, first, text=others)
    table = rows.cells
    genes = table[names].fillna("").str.strip().str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    remark = genes.str.startswith(("!", "#", "```")) & table[columns[-1]].isna()
    if promised and len(table) != promised:
        raise InputError(
            f"{path}: promises {promised:,} genes but holds {len(table):,}, so it may be "
            "truncated. Copy it again, or correct its second line."
        )
    if unknown := {*keep, *drop} - {*header, *genes}:
        raise InputError(
            f"{path}: has no column or row named {min(unknown)!r}. Check --keep and --drop."
        )
    dropped = genes.isin(drop)
    table, kept = table[~(remark | dropped)], genes[~(remark | dropped)]
    if table.empty:
        raise InputError(f"{path}: has no genes under its header. Export it again.")
    values = np.column_stack([parse_numbers(table[j], rows.decimal) for j in columns])
    values[np.isinf(values)] = np.nan
    try:
        tally = find_tallies(kept, values, keep)
        chosen = (
            find_samples([header[j] for j in columns], values[~tally], keep)
            if not tally.all()
            else []
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not chosen:
        raise NoTableError(
            f"{path}: holds only annotation, statistics or tallies. Give a table of genes × "
            "samples, or name the samples with --keep."
        )
    columns, values = [columns[place] for place in chosen], values[np.ix_(~tally, chosen)]
    for place in np.flatnonzero(np.isnan(values).any(axis=0)):
        j = columns[place]  # Text gets a message of its own.
        to_numbers(table[j][~tally], rows.decimal, f"{path}: column {header[j]!r}")
    notes = []
    unused = sorted(set(range(len(header))) - {names, *columns})
    if left_out := dict.fromkeys(header[j] for j in unused if header[j]):
        notes.append(f"These columns were not taken for samples: {', '.join(left_out)}.")
    if no_genes := [*genes[dropped], *kept[tally].replace("", "an unnamed total")]:
        notes.append(f"These rows were not taken for genes: {', '.join(no_genes[:10])}.")
    samples = [header[j] or f"column {j + 1}" for j in columns]
    return pd.DataFrame(values, index=kept[~tally], columns=samples, copy=False), tuple(notes)


def _filled_width(row: list[str]) -> int:
    return max(j for j, cell in enumerate(row) if cell) + 1


def _counts_up(cells: list[str]) -> bool:
    """Whether a column numbers its rows 1, 2, 3, as no sample does."""
    whole = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 16]
    return len(whole) == len(cells) >= 10 and bool((np.diff(whole) == 1).all())


def _name_column(layout: Layout, at: int, header: list[str], cells: list[list[str]]) -> int:
    """The position of the genes' names. Refuses a table that lacks them, or lacks a header."""
    path = layout.source.path
    first = next(j for j in range(len(header)) if cells[j] or j == len(header) - 1)
    labelled = names_genes(header[first])
    if not labelled and all(is_number(cell) for cell in header[first + 1 :] if cell):
        raise NoTableError(
            f"{path}: line {layout.ends[at]} should name the samples, but holds numbers. Add a "
            "header, or if these are the names, put 'gene' in its first cell."
        )
    later = [j for j in range(first + 1, len(header)) if cells[j]]
    named = [j for j in later if header[j] and names_genes(header[j])]
    text = [j for j in later if not any(map(is_number, cells[j]))]
    if 2 * sum(map(is_number, cells[first])) <= len(cells[first]):
        # In a BED file the chromosome comes first, and elsewhere a type or a status may.
        repeats = 2 * len(set(cells[first])) < len(cells[first])
        describes = not labelled and (repeats or read_headings([header[first]])[0].kind)
        return named[0] if describes and named else first
    after_numbers = not labelled or _UNNAMED.fullmatch(header[first]) or _counts_up(cells[first])
    if after_numbers and (found := [j for j in later[:1] if j in text and labelled] + named):
        return found[0]  # Row numbers or a sample stand before the names.
    whole = all(cell.isdecimal() for cell in cells[first])
    if labelled or (whole and re.search("id|gene|probe", header[first], re.IGNORECASE)):
        return first
    if text:
        return text[0]
    raise NoTableError(
        f"{path}: the first column, {header[first]!r}, holds numbers, so it could be a sample or "
        "the genes' names. Put the names first, under the heading 'gene'."
    )


def _gct_shape(layout: Layout) -> tuple[int, int, int, int] | None:
    """Of a GCT file: its header row, first gene row, columns of description, and gene count."""
    if len(layout.rows) < 3 or not re.fullmatch(r"#1[.,][23]", layout.rows[0][0]):
        return None
    sizes = [int(cell) for cell in layout.rows[1] if cell.isdecimal() and len(cell) < 10]
    if len(sizes) not in (2, 4):
        return None
    described, annotated = sizes[2:] or (1, 0)
    return 2, 3 + annotated, described, sizes[0]


def _series_matrix_preamble(source: Source) -> int:
    """How many lines come before the table of a GEO series matrix. 0 for any other file."""
    if not re.search(rb"(?im)^\W{0,4}!(series|sample)_", source.head[: 2**16]):
        return 0
    with source.open() as stream:
        lines = enumerate(io.TextIOWrapper(stream, "utf-8", "replace"), 1)
        begin = next((n for n, line in lines if "!series_matrix_table_begin" in line[:40]), 0)
        table = list(islice((line for _, line in lines if re.search(r"\w", line)), 2))
    if not begin:
        return 0
    if b"!series_matrix_table_end" not in source.tail:
        raise InputError(f"{source.path}: the GEO series matrix is truncated. Download it again.")
    if any("!series_matrix_table_end" in line for line in table):
        raise InputError(
            f"{source.path}: the GEO series matrix has an empty table, as is usual for RNA-seq. "
            "Download the counts from the series' supplementary files instead."
        )
    return begin
