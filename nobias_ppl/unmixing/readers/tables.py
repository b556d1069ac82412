"""Expression in delimited text: plain tables, GEO series matrices, GCT and featureCounts."""

import re

import numpy as np
import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.files.delimited import (
    MISSING,
    Layout,
    find_layout,
    is_number,
    read_rows,
    to_numbers,
)
from nobias_ppl.files.source import Source
from nobias_ppl.unmixing.expression import check_shape

# Columns that describe a gene, though they may hold numbers.
_ANNOTATION = re.compile(
    r"(gene|tx|transcript|exon|effective|eff)?(chr|chrom|chromosome|start|end|stop|strand|length"
    r"|len|width|description|name|symbol|biotype)|(entrez|ncbi|gene|probe|probeset)(gene)?(id)?s?"
    r"|id|idref|ids|index|feature|featureid"
)
# The tallies that HTSeq, STAR and spreadsheets put among the genes.
_TALLY = re.compile(
    r"__[a-z_]+|N_(unmapped|multimapping|noFeature|ambiguous)|(?i:(grand )?totals?|sum)"
)


def read_table(source: Source) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Genes × samples, and notes on what was left out."""
    path = source.path
    _check_series_matrix(source)
    layout = find_layout(source)
    at, first, described, promised = _gct_shape(layout) or (layout.header_row(), 0, 0, 0)
    first = first or at + 1
    header, body = layout.rows[at], [row for row in layout.rows[first:] if row[0][:1] != "!"]
    if not body:
        raise InputError(f"{path}: has a header but no genes under it. Export it again.")
    width = int(np.median([_filled_width(row) for row in body]))
    header = header[: _filled_width(header)]
    if len(header) == width - 1:
        header = ["", *header]  # R leaves out the cell above the row names.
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
        or (j < names and not header[j])
        or _is_annotation(header[j])
        or (cells[j] and not any(map(is_number, cells[j])))
        or not (header[j] or cells[j])
    ]
    columns = sorted(set(range(len(header))) - set(others))
    if not columns:
        raise InputError(f"{path}: has no column of numbers. Give a table of genes × samples.")
    check_shape(str(path), source.lines - first, len(columns))

    rows = read_rows(layout, first, text=others)
    table = rows.cells
    genes = table[names].fillna("").str.strip()
    tally = genes.str.fullmatch(_TALLY)
    remark = genes.str.startswith(("!", "#")) & table[columns[-1]].isna()
    if promised and len(table) != promised:
        raise InputError(
            f"{path}: promises {promised:,} genes but holds {len(table):,}, so it may be "
            "truncated. Copy it again, or correct its second line."
        )
    kept = ~(tally | remark)
    values = np.empty((kept.sum(), len(columns)))
    for place, j in enumerate(columns):
        values[:, place] = to_numbers(table[j][kept], rows.decimal, f"{path}: column {header[j]!r}")
    notes = []
    if left_out := [header[j] for j in others if header[j] and j != names]:
        notes.append(f"These columns were not taken for samples: {', '.join(left_out)}.")
    if tally.any():
        notes.append(f"These rows were not taken for genes: {', '.join(genes[tally][:10])}.")
    samples = [header[j] or f"column {j + 1}" for j in columns]
    return pd.DataFrame(values, index=genes[kept], columns=samples, copy=False), tuple(notes)


def _filled_width(row: list[str]) -> int:
    return max(j for j, cell in enumerate(row) if cell) + 1


def _is_annotation(name: str) -> bool:
    return _ANNOTATION.fullmatch(re.sub(r"[\W_]", "", name).lower()) is not None


def _name_column(layout: Layout, at: int, header: list[str], cells: list[list[str]]) -> int:
    """The position of the genes' names. Refuses a table that lacks them, or lacks a header."""
    path = layout.source.path
    first = next(j for j in range(len(header)) if cells[j] or j == len(header) - 1)
    labelled = not header[first] or _is_annotation(header[first])
    if not labelled and all(is_number(cell) for cell in header[first + 1 :] if cell):
        raise InputError(
            f"{path}: line {layout.ends[at]} should name the samples, but holds numbers. Add a "
            "header, or if these are the names, put 'gene' in its first cell."
        )
    if not all(map(is_number, cells[first])):
        return first
    following = cells[first + 1] if first + 1 < len(cells) else []
    if labelled and following and not any(map(is_number, following)) and not header[first]:
        return first + 1  # Row numbers, then the names.
    whole = all(cell.isdecimal() for cell in cells[first])
    if labelled or (whole and re.search("id|gene|probe", header[first], re.IGNORECASE)):
        return first
    for j in range(first + 1, len(header)):
        if cells[j] and not any(map(is_number, cells[j])):
            return j
    raise InputError(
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


def _check_series_matrix(source: Source) -> None:
    _, begins, table = source.head.partition(b"!series_matrix_table_begin")
    if not begins:
        return
    if b"!series_matrix_table_end" not in source.tail:
        raise InputError(f"{source.path}: the GEO series matrix is truncated. Download it again.")
    if len(re.findall(rb"(?m)^\W*\w", table.partition(b"!series_matrix_table_end")[0])) < 2:
        raise InputError(
            f"{source.path}: the GEO series matrix has an empty table, as is usual for RNA-seq. "
            "Download the counts from the series' supplementary files instead."
        )
