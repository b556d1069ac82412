"""``fit_residence``: from a sample sheet to residence times, and to their result folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from nobias_ppl.errors import InputError
from nobias_ppl.files.result_folder import ResultFolder, load_result, plain
from nobias_ppl.inference.sampling import sample
from nobias_ppl.tracks.residence.checks import survival_checks
from nobias_ppl.tracks.residence.model import MAX_CLASSES, residence_model
from nobias_ppl.tracks.residence.read import read_stays
from nobias_ppl.tracks.residence.stays import Stays
from nobias_ppl.tracks.residence.summary import TABLES, residence_summary, residence_tables

_NO_EFFECT = ("cores", "client", "progressbar", "mp_ctx")


def fit_residence(
    sheet: str | Path | Stays,
    out: str | Path | None = None,
    *,
    control: str | None = None,
    read_options: Mapping[str, Any] | None = None,
    max_classes: int = MAX_CLASSES,
    report: bool = True,
    overwrite: bool = False,
    resume: bool = False,
    **sampling: Any,
) -> xr.DataTree:
    """Find each condition's kinds of stay and their times, and compare the conditions.

    Args:
        sheet: a sample sheet, or what ``read_stays`` made of one.
        out: a folder for the summary, tables, draws and report. Without it nothing is written.
        control: the condition that never leaves.
        read_options: keywords of ``read_tracks``, such as ``unit``.
        max_classes: the most classes that a condition may have.
        overwrite, resume: replace an earlier result, and go on with an unfinished run.
        sampling: the options of ``sample``, such as ``random_seed``, ``chains`` and ``draws``.

    Returns:
        InferenceData, with the groups ``stays`` and ``checks``. ``residence_summary`` reads it.
    """
    if not isinstance(sheet, Stays):
        stays = read_stays(sheet, control=control, **(read_options or {}))
    elif read_options or control not in (None, sheet.control):
        raise InputError("These stays are read already. Give control and options to read_stays.")
    else:
        stays = sheet
    model = residence_model(stays, max_classes=max_classes)
    settings = {"control": stays.control, "max_classes": max_classes, **(read_options or {})}
    settings = plain(settings)

    def fit(checkpoint: Path | None = None) -> xr.DataTree:
        options: dict[str, Any] = {"checkpoint": checkpoint} | sampling
        idata = sample(model=model, settings=settings, input_checksum=stays.checksum, **options)
        idata["checks"] = survival_checks(
            model, idata["posterior"].to_dataset(), idata.attrs["seed"]
        )
        return idata

    if out is None:
        return fit()
    request = {"command": "residence", **settings, "input_checksum": stays.checksum}
    request |= {name: value for name, value in sampling.items() if name not in _NO_EFFECT}
    with ResultFolder(out, request, tables=TABLES, overwrite=overwrite, resume=resume) as folder:
        if folder.finished:
            return load_result(out)[0]
        idata = fit(folder.checkpoint)
        summary = residence_summary(idata)
        page = _write_page if report else None
        folder.save(summary, idata=idata, tables=residence_tables(summary), report=page)
    return idata


def _write_page(folder: Path, idata: xr.DataTree, summary: dict[str, Any]) -> None:
    from nobias_ppl.page.html import write_page
    from nobias_ppl.tracks.residence.report import residence_content

    write_page(folder, lambda: residence_content(idata, summary), summary)
