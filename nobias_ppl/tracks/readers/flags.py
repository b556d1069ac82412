"""Columns in which a tracker marks the spots that it made up, hid or rejected."""

import re
from collections.abc import Sequence

import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.readers.columns import split_name
from nobias_ppl.tracks.readers.parsed_file import Export, count

_TRUE_IF_UNMEASURED = r"dummy|interp(olated)?|virtual|imputed|(gap)?filled|hidden|invalid"
_FALSE_IF_UNMEASURED = r"visible|visibility|valid|vld|fnl|detected|measured"
_TRUE, _FALSE = r"1([.,]0*)?|true|t|yes|y|wahr|vrai", r"0([.,]0*)?|false|f|no|n|falsch|faux"


def find_flags(header: Sequence[str]) -> dict[int, bool]:
    """For the position of each flag, the value that marks a spot as no measurement."""
    return {
        position: mark
        for position, heading in enumerate(header)
        for mark, names in ((True, _TRUE_IF_UNMEASURED), (False, _FALSE_IF_UNMEASURED))
        if re.fullmatch(f"(track|spot)?(is|was)?({names})", split_name(heading)[0])
    }


def drop_flagged(export: Export, heading: str, column: pd.Series, mark: bool) -> None:
    """Drop the spots that have ``mark``, if the column holds nothing but yes and no."""
    words = {cell: str(cell).strip().lower() for cell in column.dropna().unique()}
    if not all(re.fullmatch(f"{_TRUE}|{_FALSE}|", word) for word in words.values()):
        return
    marks = [cell for cell, word in words.items() if re.fullmatch(_TRUE if mark else _FALSE, word)]
    flagged = column.loc[export.table.index].isin(marks)
    if not flagged.any():
        return
    if flagged.all():
        raise InputError(
            f"column {heading!r} marks every spot as hidden or not measured. Check the tracker's "
            "filters, or delete that column."
        )
    export.table = export.table[~flagged]
    export.notes.append(
        f"Dropped {count(int(flagged.sum()), 'spot')} that column {heading!r} marks as hidden or "
        "not measured."
    )
