"""``fit_batch``: from a sample sheet to a folder with every cell's fit and their comparison."""

import gc
import hashlib
import json
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import xarray as xr

from nobias_ppl.errors import InputError
from nobias_ppl.files.result_folder import (
    CHECKPOINT,
    REPORT,
    SUMMARY,
    ResultFolder,
    load_summary,
    plain,
)
from nobias_ppl.tracks.conditions.batch_summary import TABLES, row_labels, summarize_batch
from nobias_ppl.tracks.conditions.cell_estimates import with_defaults
from nobias_ppl.tracks.conditions.sample_sheet import SheetRow, read_sample_sheet
from nobias_ppl.tracks.conditions.shared_states import Settled, settle_states
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.fit_folder import claim_folder, rewrite_fit, save_fit
from nobias_ppl.tracks.readers.read_tracks import read_tracks
from nobias_ppl.tracks.states.focal import check_focal_depth
from nobias_ppl.tracks.states.quantities import SLOW_BELOW, check_slow_below

if TYPE_CHECKING:
    from distributed import Client

_SEARCH_OPTIONS = {"anisotropic": False, "max_states": 10, "motion": None, "focal_depth": None}


@dataclass(frozen=True)
class _Cell:
    """Its tracks are read again for each use, so that memory does not grow with the cells.

    ``request`` is what ``nobias fit`` would record for it.
    """

    row: SheetRow
    read: Callable[[], Tracks]
    request: dict[str, Any]
    n_links: int
    frame_interval: float
    fingerprint: str

    def tracks(self) -> Tracks:
        if (tracks := self.read()).fingerprint() != self.fingerprint:
            raise InputError(f"{self.row.path} was changed during the run. Run it again.")
        return tracks


@dataclass(frozen=True)
class _Run:
    """How the work is done. Of these, only ``fitting`` changes a result.

    ``failed`` gathers the message of each cell that could not be read or fitted.
    """

    out: Path
    fitting: dict[str, Any]
    overwrite: bool
    resume: bool
    report: bool
    cores: int | None
    client: "Client | None"
    log: Callable[[str], object]
    failed: dict[SheetRow, str] = field(default_factory=dict)

    def path(self, cell: _Cell) -> Path:
        return self.out / "cells" / cell.row.name

    def earlier_fit(self, cell: _Cell, tracks: Tracks) -> ResultFolder:
        """The cell's folder, as claimed for the states that it holds. Other input is refused."""
        states = None
        with suppress(InputError):
            states = load_summary(self.path(cell)).get("request", {}).get("states")
        flags = {"overwrite": self.overwrite, "resume": self.resume}
        return claim_folder(self.path(cell), tracks, cell.request | {"states": states}, **flags)

    def results(
        self, cells: list[_Cell], tasks: Mapping[int, Callable[[Tracks], Any]]
    ) -> Iterator[tuple[int, Any]]:
        """Run each task on its cell's tracks, and yield the cell's index with the result."""
        bound = ((i, partial(task, cells[i].tracks())) for i, task in tasks.items())
        outcomes: Iterator[tuple[int, Callable[[], Any]]] = bound
        if self.client is not None:
            from nobias_ppl.tracks.conditions.cluster import run_on

            outcomes = ((i, future.result) for i, future in run_on(self.client, bound))
        for index, outcome in outcomes:
            try:
                result = outcome()
            except OSError:
                raise  # a full disk or a lost scheduler would fail every cell
            except Exception as error:
                cause = str(error) if isinstance(error, InputError) else repr(error)
                row = cells[index].row
                self.failed[row] = f"{row.path}: {cause.removeprefix(f'{row.path}: ')}"
            else:
                yield index, result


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
    """Settle the states of a sample sheet's cells, fit each, and compare the conditions in ``out``.

    Args:
        read_options: keywords of ``read_tracks``, such as ``unit`` and ``frame_interval``.
        fit_options: keywords of ``fit_tracks``, such as ``max_states``, ``chains`` and ``draws``.
            With ``states``, those are the shared states, and there is no search.
        focal_depth: as in ``fit_tracks``. The sheet's columns override it and ``read_options``.
        slow_below: the D, in µm²/s, below which a molecule counts as bound.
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
        earlier = load_summary(out) if (folder.finished or folder.damaged) else None
        progress = _progress(folder, resume)
        seed = progress.get("seed", secrets.randbits(31)) if random_seed is None else random_seed
        fitting = {**fitting, "random_seed": seed}
        run = _Run(Path(out), fitting, overwrite, resume, report, cores, client, log)
        cells, finished = _read_cells(rows, reading, {"command": "fit", **settings, **fitting}, run)
        if earlier and not overwrite:
            _refuse_other_cells(earlier, cells, sheet, out)
        identity = _identity(cells)
        whole = folder.finished and len(finished) == len(rows) and not folder.checkpoint.exists()
        if earlier and whole and earlier.get("cells_checksum") == identity:
            log(f"{out} already holds the finished result.")
            return earlier

        if progress.get("cells_checksum") != identity:
            progress = {}
            for cell in cells:  # An unfinished fit may be under other states.
                (run.path(cell) / CHECKPOINT).unlink(missing_ok=True)
        folder.checkpoint.write_text(json.dumps(progress | {"seed": seed}))
        settled = progress.get("search") or _settle(cells, run)
        progress = {"seed": seed, "search": settled, "cells_checksum": identity}
        if not run.failed:
            folder.checkpoint.write_text(json.dumps(progress))
        _fit_cells([cell for cell in cells if cell.row not in run.failed], finished, settled, run)

        if not (fitted := [cell.row for cell in cells if cell.row not in run.failed]):
            folder.checkpoint.unlink()
            raise InputError("No cell could be fitted.\n  " + "\n  ".join(run.failed.values()))
        failed = [row_labels(row) | {"error": run.failed[row]} for row in rows if row in run.failed]
        summary, idata, tables = summarize_batch(run.out, fitted, settled, failed, settings, seed)
        summary["cells_checksum"] = None if failed else identity
        folder.overwrite |= earlier is not None  # the same comparison, with more cells in it
        page = _write_page if report else None
        return folder.save(summary, idata=idata, tables=tables, report=page)


def rewrite_batch(folder: str | Path, slow_below: float) -> dict[str, Any]:
    """Move the limit between bound and free in a stored batch, and return its new summary.

    No cell is fitted again. Their summaries, the joint model, the tables and any reports follow.
    """
    check_slow_below(slow_below)
    out, moved, earlier = Path(folder), {"slow_below": slow_below}, load_summary(folder)
    if (out / CHECKPOINT).exists():
        raise InputError(
            f"{out}: a later batch into this folder did not finish. Repeat that command with "
            "--resume, and then move the limit."
        )
    extra, rows = earlier.get("other_columns", {}), []
    for i, cell in enumerate(earlier["cells"]):
        labels = cell["file"], Path(cell["file"]), cell["condition"], cell["replicate"]
        own = {name: values[i] for name, values in extra.items()}
        rows.append(SheetRow(*labels, Path(cell["folder"]).name, extra=own))
        load_summary(out / "cells" / rows[-1].name)  # Nothing is changed if a cell is missing.
    with ResultFolder(out, earlier["request"] | moved, tables=TABLES, overwrite=True) as claimed:
        for row in rows:
            rewrite_fit(out / "cells" / row.name, slow_below)
        settings, seed = earlier["settings"] | moved, earlier["seed"] or 0
        summary, idata, tables = summarize_batch(
            out, rows, earlier.get("search"), earlier["failed"], settings, seed
        )
        summary["cells_checksum"] = earlier.get("cells_checksum")
        page = _write_page if REPORT in earlier["output_files"] else None
        return claimed.save(summary, idata=idata, tables=tables, report=page)


def _progress(folder: ResultFolder, resume: bool) -> dict[str, Any]:
    """The ``seed`` of an earlier run, and its ``search`` of the cells with a ``cells_checksum``."""
    with suppress(OSError, ValueError):
        if isinstance(stored := json.loads(folder.checkpoint.read_bytes()), dict):
            return stored
    if resume and (folder.path / SUMMARY).exists():
        summary = load_summary(folder.path)
        kept = {name: summary.get(name) for name in ("search", "cells_checksum")}
        return kept | {"seed": summary["seed"] or 0}
    return {}


def _read_cells(
    rows: list[SheetRow], options: Mapping[str, object], request: dict[str, Any], run: _Run
) -> tuple[list[_Cell], dict[SheetRow, Any]]:
    """The cells that can be read, and the states of each that has a finished fit.

    A folder that holds a fit from other input is refused here, before any work is done.
    """
    cells, finished = [], {}
    for row in rows:
        keywords = row.track_keywords(options)
        read = partial(read_tracks, row.path, **keywords)
        try:
            tracks = read()
        except InputError as error:
            run.failed[row] = str(error)
            continue
        facts = len(tracks.links), tracks.frame_interval, tracks.fingerprint()
        cells.append(cell := _Cell(row, read, request | row.overrides | keywords, *facts))
        with run.earlier_fit(cell, tracks) as folder:
            if folder.finished:
                finished[row] = folder.request["states"]
            if damaged := ", ".join(folder.damaged):
                run.log(f"{folder.path} is damaged ({damaged}), so it is refitted.")
    run.log(f"{len(cells)} cells read, {len(finished)} fitted before, {len(run.failed)} unread.")
    return cells, finished


def _key(row: SheetRow) -> tuple[str, str, str | None]:
    return row.file, row.condition, row.replicate


def _identity(cells: list[_Cell]) -> str:
    """A checksum of each cell's labels, data and settings, but for the movable limit."""
    parts = [
        (_key(c.row), c.row.extra, c.request | {"slow_below": 0}, c.fingerprint) for c in cells
    ]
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


def _settle(cells: list[_Cell], run: _Run) -> Settled | None:
    """The shared states. Under the paper's model each cell finds its own."""
    if run.fitting.get("model", "camera") != "camera":
        return None
    names = [cell.row.name for cell in cells]
    if given := plain(with_defaults(run.fitting.get("states") or ())):
        priors = dict.fromkeys(names, given)
        return {
            "n_states_posterior": {},
            "states": [{}] * len(given),
            "priors": priors,
            "unlike": {},
        }

    def on_cells(tasks: Mapping[int, Callable[..., Any]]) -> dict[int, Any]:
        bound = {
            i: partial(
                task, options={k: cells[i].request.get(k, x) for k, x in _SEARCH_OPTIONS.items()}
            )
            for i, task in tasks.items()
        }
        return dict(run.results(cells, bound))

    run.log("Searching for the states that the cells share.")
    conditions, sizes = [c.row.condition for c in cells], [c.n_links for c in cells]
    return settle_states(conditions, sizes, [c.frame_interval for c in cells], names, on_cells)


def _fit_cells(
    cells: list[_Cell], finished: dict[SheetRow, Any], settled: Settled | None, run: _Run
) -> None:
    """Fit and save each cell that has no finished fit under the shared states."""
    from nobias_ppl.tracks.fit import fit_tracks

    states = [settled["priors"][cell.row.name] if settled else None for cell in cells]
    tasks = {}
    for index, cell in enumerate(cells):
        if cell.row in finished and finished[cell.row] == states[index]:
            continue
        options: dict[str, Any] = {"cores": 1, "progressbar": False}
        if run.client is None:
            options = {"cores": run.cores, "checkpoint": run.path(cell) / CHECKPOINT}
        options |= {name: cell.request[name] for name in ("focal_depth", "slow_below")}
        options |= {"states": states[index]} if settled else {}
        tasks[index] = partial(fit_tracks, **run.fitting | options)
    count = len(settled["states"]) if settled else 0
    under = f" under {count} shared state{'s' * (count > 1)}" * bool(count)
    run.log(f"Fitting {len(tasks)} of {len(cells)} cells{under}.")
    for number, (index, idata) in enumerate(run.results(cells, tasks), 1):
        cell, tracks = cells[index], cells[index].tracks()
        run.log("\n".join([f"Cell {number} of {len(tasks)}, {cell.row.condition}:", *tracks.notes]))
        request = cell.request | {"states": states[index]}
        with claim_folder(run.path(cell), tracks, request, overwrite=True, resume=True) as folder:
            save_fit(folder, idata, report=run.report)
        gc.collect()  # A cell's figures and model are cycles of 100 MB, which would pile up.


def _write_page(folder: Path, idata: xr.DataTree, summary: dict[str, Any]) -> None:
    from nobias_ppl.page.html import write_page
    from nobias_ppl.tracks.report.batch import batch_content

    write_page(folder, lambda: batch_content(idata, summary), summary)
