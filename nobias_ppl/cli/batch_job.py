"""Fit the cells of a sample sheet, here or on a Dask cluster, each into a folder of its own."""

import argparse
import multiprocessing
import os
import secrets
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import xarray as xr

from nobias_ppl.cli.fit_options import fit_settings, model_keywords
from nobias_ppl.cli.sampling_options import sampling_keywords
from nobias_ppl.cli.terminal import say
from nobias_ppl.cli.track_options import track_keywords
from nobias_ppl.errors import InputError
from nobias_ppl.files.result_folder import SUMMARY, ResultFolder, load_summary
from nobias_ppl.reports import write_report
from nobias_ppl.tracks.conditions.batch_summary import TABLES, summarize_batch
from nobias_ppl.tracks.conditions.sample_sheet import SheetRow, read_sample_sheet
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.fit_folder import claim_folder, classify_here, save_fit
from nobias_ppl.tracks.readers.read_tracks import read_tracks


@dataclass(frozen=True)
class _Job:
    row: SheetRow
    tracks: Tracks
    folder: ResultFolder


def run_batch(args: argparse.Namespace) -> dict[str, Any]:
    """Fit the cells that are not finished, compare the conditions, and return the summary."""
    rows = read_sample_sheet(args.sheet)
    request = {"command": "batch", "slow_below": args.slow_below, **fit_settings(args)}
    folder = ResultFolder(
        args.out, request, tables=TABLES, overwrite=args.overwrite, resume=args.resume
    )
    earlier = load_summary(args.out) if folder.finished else None
    seed = _seed(folder, args)

    jobs, failed = [], {}
    for row in rows:
        try:
            tracks = read_tracks(row.path, **track_keywords(args))
        except InputError as error:
            failed[row] = str(error)
            continue
        cell = claim_folder(
            args.out / "cells" / row.name,
            tracks,
            {"command": "fit", **fit_settings(args), "random_seed": seed},
            overwrite=args.overwrite,
            resume=args.resume,
        )
        jobs.append(_Job(row, tracks, cell))
    if earlier and not args.overwrite:
        _refuse_other_cells(earlier, [job.row for job in jobs], args)
    pending = [job for job in jobs if not job.folder.finished]
    say(f"{len(pending)} cells to fit, {len(jobs) - len(pending)} finished, {len(failed)} unread.")
    unchanged = earlier and _listed(earlier) == {_key(row) for row in rows}
    if earlier and unchanged and not (pending or failed or earlier["failed"]):
        return earlier
    if pending:
        if not earlier:
            folder.checkpoint.write_text(str(seed))
        failed |= _fit_cells(pending, seed, args)

    done = {job.row: job.folder.path for job in jobs if job.row not in failed}
    if not done:
        folder.checkpoint.unlink(missing_ok=True)
        raise InputError("No cell could be fitted.\n  " + "\n  ".join(failed.values()))
    summary, idata, tables = summarize_batch(done, failed, request, seed)
    folder.overwrite |= earlier is not None  # the same comparison, with more cells in it
    return folder.save(
        summary, idata=idata, tables=tables, report=None if args.no_report else write_report
    )


def _key(row: SheetRow) -> tuple[str, str, str | None]:
    return row.file, row.condition, row.replicate


def _listed(summary: dict[str, Any]) -> set[tuple[str, str, str | None]]:
    return {(cell["file"], cell["condition"], cell["replicate"]) for cell in summary["cells"]}


def _refuse_other_cells(
    earlier: dict[str, Any], rows: list[SheetRow], args: argparse.Namespace
) -> None:
    """Resuming may add cells to a finished comparison, but never drop or relabel one."""
    if lost := _listed(earlier) - {_key(row) for row in rows}:
        raise InputError(
            f"{args.out} holds a comparison from other input: {min(key[0] for key in lost)} is "
            f"unreadable, or no longer listed alike in {args.sheet}. Add --overwrite as well to "
            "compare anew; finished cells are kept."
        )


def _seed(folder: ResultFolder, args: argparse.Namespace) -> int:
    """Every cell gets the same seed. An unfinished batch keeps it in its checkpoint."""
    if args.seed is not None:
        return args.seed
    if folder.checkpoint.exists() and (stored := folder.checkpoint.read_bytes()).isdigit():
        return int(stored)
    if args.resume and (folder.path / SUMMARY).exists():
        return load_summary(folder.path)["seed"] or 0
    return secrets.randbits(31)


def _end_with_parent() -> None:
    """Leave Ctrl-C to the parent, and do not outlive it if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def _fit_cells(jobs: list[_Job], seed: int, args: argparse.Namespace) -> dict[SheetRow, str]:
    """Fit and save each cell. Return the message of each that failed."""
    keywords = model_keywords(args) | sampling_keywords(args) | {"random_seed": seed}
    client = keywords.pop("client")
    outcomes = _here(jobs, keywords) if client is None else _on_cluster(client, jobs, keywords)
    failed = {}
    # TensorFlow does not survive the fork of the next cell's chains, so it gets its own process.
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), _end_with_parent
    ) as classifier:
        for number, (job, outcome) in enumerate(outcomes, start=1):
            say(f"Cell {number} of {len(jobs)}, {job.row.condition}:", *job.tracks.notes)
            try:
                idata = outcome()
            except OSError:
                raise  # a full disk or a lost scheduler would fail every cell
            except Exception as error:
                cause = error if isinstance(error, InputError) else repr(error)
                failed[job.row] = f"{job.row.path}: {cause}"
                continue
            save_fit(
                job.folder,
                idata,
                report=not args.no_report,
                classify=lambda idata: classifier.submit(classify_here, idata).result(),
            )
    return failed


_Outcomes = Iterator[tuple[_Job, Callable[[], xr.DataTree]]]


def _here(jobs: list[_Job], keywords: dict[str, Any]) -> _Outcomes:
    from nobias_ppl.tracks.fit import fit_tracks

    for job in jobs:
        yield job, partial(fit_tracks, job.tracks, checkpoint=job.folder.checkpoint, **keywords)


def _on_cluster(client: Any, jobs: list[_Job], keywords: dict[str, Any]) -> _Outcomes:
    from nobias_ppl.tracks.conditions.cluster import fit_cells_on

    for index, future in fit_cells_on(client, [job.tracks for job in jobs], **keywords):
        yield jobs[index], future.result
