"""``fit_batch``: from a sample sheet to a folder with every cell's fit and their comparison."""

import hashlib
import json
import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import xarray as xr

from nobias_ppl.errors import InputError
from nobias_ppl.files.result_folder import CHECKPOINT, SUMMARY, ResultFolder, load_summary, plain
from nobias_ppl.tracks.conditions.batch_summary import (
    TABLES,
    FittedCell,
    load_cell,
    summarize_batch,
)
from nobias_ppl.tracks.conditions.cell_estimates import stack_cells
from nobias_ppl.tracks.conditions.sample_sheet import SheetRow, read_sample_sheet
from nobias_ppl.tracks.conditions.shared_states import shared_states
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.fit_folder import claim_folder, save_fit
from nobias_ppl.tracks.readers.read_tracks import read_tracks
from nobias_ppl.tracks.states.focal import check_focal_depth
from nobias_ppl.tracks.states.quantities import SLOW_BELOW, check_slow_below

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class _Cell:
    """``request`` is what ``nobias fit`` would record for it."""

    row: SheetRow
    tracks: Tracks
    request: dict[str, Any]


@dataclass(frozen=True)
class _Run:
    """How the work is done. Of these, only ``fitting`` changes a result."""

    out: Path
    fitting: dict[str, Any]
    overwrite: bool
    resume: bool
    report: bool
    cores: int | None
    client: "Client | None"
    log: Callable[[str], object]

    def path(self, cell: _Cell) -> Path:
        return self.out / "cells" / cell.row.name

    def folder(self, cell: _Cell) -> ResultFolder:
        return claim_folder(
            self.path(cell), cell.tracks, cell.request, overwrite=self.overwrite, resume=self.resume
        )


def fit_batch(
    sheet: str | Path,
    out: str | Path,
    *,
    read_options: Mapping[str, object] | None = None,
    fit_options: Mapping[str, object] | None = None,
    focal_depth: float | Literal["none"] | None = None,
    slow_below: float = SLOW_BELOW,
    classify: bool = True,
    report: bool = True,
    overwrite: bool = False,
    resume: bool = False,
    random_seed: int | None = None,
    cores: int | None = None,
    client: "Client | None" = None,
    log: Callable[[str], object] = print,
) -> dict[str, Any]:
    """Fit every cell of a sample sheet, compare the conditions, and write the result to ``out``.

    Args:
        read_options: keywords of ``read_tracks``, such as ``unit`` and ``frame_interval``.
        fit_options: keywords of ``fit_tracks``, such as ``max_states``, ``chains`` and ``draws``.
        focal_depth: as in ``fit_tracks``. The sheet's columns override it and ``read_options``.
        slow_below: the D, in µm²/s, below which a state counts as bound.
        classify: give each cell's states their types of diffusion.
        report: write the reports and figures.
        overwrite, resume: replace an earlier result, and keep the cells that are finished.
        client: a Dask client, whose workers then take one cell at a time.
        log: takes each line of progress.

    Returns:
        The content of ``summary.json``. A cell that cannot be read or fitted stops no other, and
        is listed under ``failed``.
    """
    check_slow_below(slow_below)
    check_focal_depth(focal_depth)
    rows, reading, fitting = read_sample_sheet(sheet), read_options or {}, fit_options or {}
    settings = {**reading, **fitting, "focal_depth": focal_depth, "slow_below": slow_below}
    settings |= {"classify": classify, "random_seed": random_seed}
    request = {"command": "batch", **settings}
    with ResultFolder(out, request, tables=TABLES, overwrite=overwrite, resume=resume) as folder:
        earlier = load_summary(out) if folder.finished or folder.damaged else None
        seed = _seed(folder, resume) if random_seed is None else random_seed
        fitting = {**fitting, "random_seed": seed}
        run = _Run(Path(out), fitting, overwrite, resume, report, cores, client, log)
        cells, failed = _read_cells(rows, reading, {"command": "fit", **settings, **fitting})
        if earlier and not overwrite:
            _refuse_other_cells(earlier, cells, sheet, out)
        pending, identity = [cell for cell in cells if _is_pending(cell, run)], _identity(cells)
        log(
            f"{len(pending)} cells to fit, {len(cells) - len(pending)} finished, "
            f"{len(failed)} unread."
        )
        is_whole = folder.finished and not (pending or failed or folder.checkpoint.exists())
        if earlier and is_whole and earlier.get("cells_checksum") == identity:
            return earlier
        folder.checkpoint.write_text(str(seed))
        failed |= _fit_cells(pending, run)

        cells = [cell for cell in cells if cell.row not in failed]
        if not cells:
            folder.checkpoint.unlink()
            raise InputError("No cell could be fitted.\n  " + "\n  ".join(failed.values()))
        # Cells are read back from their folders, so that a resumed batch gives the same numbers.
        fitted = [load_cell(cell.row, run.out, slow_below) for cell in cells]
        estimates, unshared = None, list[str]()
        if fitting.get("model", "camera") == "camera":
            estimates, unshared = _fit_shared_states(cells, fitted, slow_below, run)
        summary, idata, tables = summarize_batch(fitted, estimates, failed, settings, seed)
        summary["warnings"][:0] = [f"Left out of the joint model: {cause}" for cause in unshared]
        summary["cells_checksum"] = None if failed or unshared else identity
        folder.overwrite |= earlier is not None  # the same comparison, with more cells in it
        page = _write_page if report else None
        return folder.save(summary, idata=idata, tables=tables, report=page)


def _is_pending(cell: _Cell, run: _Run) -> bool:
    with run.folder(cell) as folder:
        if folder.damaged:
            run.log(f"{folder.path} is damaged ({', '.join(folder.damaged)}), so it is refitted.")
        return not folder.finished


def _seed(folder: ResultFolder, resume: bool) -> int:
    """Every cell gets the same seed. An unfinished batch keeps it in its checkpoint."""
    if folder.checkpoint.exists() and (stored := folder.checkpoint.read_bytes()).isdigit():
        return int(stored)
    if resume and (folder.path / SUMMARY).exists():
        return load_summary(folder.path)["seed"] or 0
    return secrets.randbits(31)


def _read_cells(
    rows: list[SheetRow], options: Mapping[str, object], request: dict[str, Any]
) -> tuple[list[_Cell], dict[SheetRow, str]]:
    cells, failed = [], {}
    for row in rows:
        keywords = row.track_keywords(options)
        try:
            tracks = read_tracks(row.path, **keywords)
        except InputError as error:
            failed[row] = str(error)
        else:
            cells.append(_Cell(row, tracks, request | row.overrides | keywords))
    return cells, failed


def _key(row: SheetRow) -> tuple[str, str, str | None]:
    return row.file, row.condition, row.replicate


def _identity(cells: list[_Cell]) -> str:
    """A checksum of all that a comparison rests on: each cell's labels, data and settings."""
    parts = [(_key(c.row), c.row.extra, c.request, c.tracks.fingerprint()) for c in cells]
    return hashlib.sha256(json.dumps(plain(parts), sort_keys=True).encode()).hexdigest()


def _refuse_other_cells(
    earlier: dict[str, Any], cells: list[_Cell], sheet: str | Path, out: str | Path
) -> None:
    """Resuming may add cells to a finished comparison, but never drop or relabel one."""
    listed = {(cell["file"], cell["condition"], cell["replicate"]) for cell in earlier["cells"]}
    if lost := listed - {_key(cell.row) for cell in cells}:
        raise InputError(
            f"{out} holds a comparison from other input: {min(key[0] for key in lost)} is "
            f"unreadable, or no longer listed alike in {sheet}. Add --overwrite as well to "
            "compare anew; finished cells are kept."
        )


def _outcomes(
    tasks: Sequence[Callable[[], Any]], client: "Client | None"
) -> Iterator[tuple[int, Callable[[], Any]]]:
    """Each task's index, and a function that gives its result or raises its error."""
    if client is None:
        return enumerate(tasks)
    from nobias_ppl.tracks.conditions.cluster import run_on

    return ((index, future.result) for index, future in run_on(client, tasks))


def _cause(cell: _Cell, error: Exception) -> str:
    if isinstance(error, OSError):
        raise error  # a full disk or a lost scheduler would fail every cell
    return f"{cell.row.path}: {error if isinstance(error, InputError) else repr(error)}"


def _fit_cells(cells: list[_Cell], run: _Run) -> dict[SheetRow, str]:
    """Fit and save each cell. Return the message of each that failed."""
    from nobias_ppl.tracks.fit import fit_tracks

    def task(cell: _Cell) -> Callable[[], xr.DataTree]:
        where: dict[str, Any] = {"cores": 1, "progressbar": False}
        if run.client is None:
            where = {"cores": run.cores, "checkpoint": run.path(cell) / CHECKPOINT}
        where |= {name: cell.request[name] for name in ("focal_depth", "slow_below")}
        return partial(fit_tracks, cell.tracks, **run.fitting, **where)

    failed = {}
    for number, (index, outcome) in enumerate(_outcomes([*map(task, cells)], run.client), 1):
        cell = cells[index]
        heading = f"Cell {number} of {len(cells)}, {cell.row.condition}:"
        run.log("\n".join([heading, *cell.tracks.notes]))
        with run.folder(cell) as folder:
            try:
                idata = outcome()
            except Exception as error:
                failed[cell.row] = _cause(cell, error)
            else:
                save_fit(folder, idata, report=run.report)
    return failed


def _fit_shared_states(
    cells: list[_Cell], fitted: list[FittedCell], slow_below: float, run: _Run
) -> tuple[xr.Dataset | None, list[str]]:
    """The data of the joint model, and the message of each cell that failed."""
    from nobias_ppl.tracks.conditions.shared_fits import estimate_cell

    conditions = [cell.row.condition for cell in cells]
    states = shared_states([cell.states for cell in fitted], conditions, slow_below)

    def folder(cell: _Cell) -> ResultFolder:
        request = cell.request | {"tracks": cell.tracks.fingerprint()}
        request["states"] = states[cell.row.condition]
        path = run.out / "shared_fits" / cell.row.name
        return ResultFolder(path, request, overwrite=True, resume=run.resume)

    def task(cell: _Cell) -> Callable[[], dict[str, Any]]:
        names = ("focal_depth", "anisotropic", "random_seed")
        options = {name: cell.request[name] for name in names if name in cell.request}
        return partial(
            estimate_cell, cell.tracks, states[cell.row.condition], slow_below, **options
        )

    pending, failed = [cell for cell in cells if not folder(cell).finished], {}
    count = len(states[conditions[0]])
    run.log(f"Fitting {len(pending)} cells under {count} shared state{'s' * (count > 1)}.")
    for index, outcome in _outcomes([*map(task, pending)], run.client):
        try:
            found = outcome()
        except Exception as error:
            failed[pending[index].row] = _cause(pending[index], error)
        else:
            folder(pending[index]).save(found)
    if not (rows := [cell.row for cell in cells if cell.row not in failed]):
        return None, list(failed.values())
    estimates = {row.name: load_summary(run.out / "shared_fits" / row.name) for row in rows}
    # Other columns of the sheet, such as a dose, are kept for a model of one's own.
    columns = {
        "sheet_" + re.sub(r"\W+", "_", name).strip("_"): [row.extra[name] for row in rows]
        for name in rows[0].extra
    }
    columns["condition"] = [row.condition for row in rows]
    columns["replicate"] = [row.replicate or "" for row in rows]
    return stack_cells(estimates, states[conditions[0]], columns), list(failed.values())


def _write_page(folder: Path, idata: xr.DataTree, summary: dict[str, Any]) -> None:
    from nobias_ppl.page.html import write_page
    from nobias_ppl.tracks.report.batch import batch_content

    write_page(folder, lambda: batch_content(idata, summary), summary)
