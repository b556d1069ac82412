"""Rebuilding the report of a stored result, whichever product wrote it."""

from pathlib import Path
from typing import Any

import xarray as xr

from nobias_ppl.errors import InputError
from nobias_ppl.files.result_folder import (
    CHECKPOINT,
    POSTERIOR,
    REPORT,
    load_result,
    load_summary,
    replace_report,
)
from nobias_ppl.page.content import Content
from nobias_ppl.page.html import write_page


def rebuild_report(folder: str | Path, slow_below: float | None = None) -> Path:
    """Write the report and figures of a result folder again, without fitting a cell.

    Args:
        slow_below: for a fit or a batch, a new limit between bound and free, in µm²/s. The summary
            and the tables are then rewritten too.
    """
    idata, summary = None, load_summary(folder)
    if summary.get("kind") in ("tracks", "unmix", "batch", "residence"):
        idata, summary = load_result(folder)
        if any(idata.attrs.get(key) != summary.get(key) for key in ("kind", "input_checksum")):
            raise InputError(
                f"{folder}: summary.json and {POSTERIOR} come from different runs. "
                "Restore the folder, or fit again."
            )
    if summary.get("kind") == "batch" and (Path(folder) / CHECKPOINT).exists():
        raise InputError(
            f"{folder}: a later batch into this folder did not finish, so the stored comparison "
            "may not match its cells. Repeat that command with --resume."
        )
    if slow_below is None:
        replace_report(folder, lambda draft: write_report(draft, idata, summary))
    elif summary.get("kind") == "tracks":
        from nobias_ppl.tracks.fit_folder import rewrite_fit

        rewrite_fit(folder, slow_below, report=True)
    elif summary.get("kind") == "batch":
        from nobias_ppl.tracks.conditions.batch import rewrite_batch

        rewrite_batch(folder, slow_below)
        if REPORT not in load_summary(folder)["output_files"]:
            return rebuild_report(folder)
    else:
        raise InputError(
            f"{folder} holds a result of kind {summary.get('kind')!r}, which has no bound "
            "fraction. Drop --slow-below, or give the --out folder of fit or batch."
        )
    return Path(folder) / REPORT


def write_report(folder: str | Path, idata: xr.DataTree | None, summary: dict[str, Any]) -> Path:
    """Write ``report.html`` and ``figures/`` for any kind of result, and return the page's path."""
    return write_page(folder, lambda: _content(idata, summary), summary)


def _content(idata: xr.DataTree | None, summary: dict[str, Any]) -> Content:
    """Only the modules of the result's own kind are loaded."""
    match summary.get("kind"):
        case "tracks" if idata is not None:
            from nobias_ppl.tracks.report.fit import track_content

            return track_content(idata, summary)
        case "unmix" if idata is not None:
            from nobias_ppl.unmixing.report.content import unmixing_content

            return unmixing_content(idata, summary)
        case "batch" if idata is not None:
            from nobias_ppl.tracks.report.batch import batch_content

            return batch_content(idata, summary)
        case "residence" if idata is not None:
            from nobias_ppl.tracks.residence.report import residence_content

            return residence_content(idata, summary)
        case "classify":
            from nobias_ppl.classifier.report import classification_content

            return classification_content(summary)
    raise InputError(
        f"There is no report for a result of kind {summary.get('kind')!r}. "
        "Give the --out folder of fit, unmix, batch, residence or classify."
    )
