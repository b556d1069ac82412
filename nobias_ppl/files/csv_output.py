"""Tables for spreadsheets, in which names from users' files cannot become formulas."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def as_text(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run. Ids such as -1 are safe."""
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write the columns of ``table``, without its index."""
    safe = table.copy(deep=False)
    for position, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            codes, names = pd.factorize(table.iloc[:, position], use_na_sentinel=False)
            safe.isetitem(position, pd.Index(map(as_text, names), dtype=object).take(codes))
    safe.rename(columns=as_text).to_csv(path, index=False)
