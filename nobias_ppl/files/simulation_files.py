"""A simulated table as CSV, with its truth in a JSON file beside it."""

import json
import os
import secrets
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from nobias_ppl.errors import InputError
from nobias_ppl.files.csv_output import write_csv
from nobias_ppl.files.result_folder import plain


def truth_path(table_path: str | Path) -> Path:
    return Path(str(table_path).removesuffix(".gz")).with_suffix(".json")


def write_simulation(
    out: str | Path,
    simulate: Callable[[int], tuple[pd.DataFrame, dict[str, Any]]],
    seed: int | None,
    overwrite: bool,
) -> dict[str, Any]:
    """Write the table and truth that ``simulate(seed)`` returns. Return the truth as stored."""
    out = Path(out)
    if out.is_dir() or out.suffix == ".json":
        raise InputError(f"{out}: --out names the table. Give a file name that ends in .csv.")
    paths = (out, truth_path(out))
    for path in paths:
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists. Add --overwrite, or choose another --out.")
    seed = secrets.randbits(31) if seed is None else seed
    table, truth = simulate(seed)
    truth = plain(truth | {"seed": seed})
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as draft:
        write_csv(table, Path(draft, out.name))
        Path(draft, paths[1].name).write_text(json.dumps(truth, indent=1))
        for path in paths:
            os.replace(Path(draft, path.name), path)
    return truth
