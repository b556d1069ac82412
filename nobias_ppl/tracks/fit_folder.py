"""From tracks to a result folder: the work that ``fit``, ``demo`` and ``batch`` share."""

import json
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nobias_ppl.classifier.states import classify_states
from nobias_ppl.errors import InputError
from nobias_ppl.files.result_folder import CHECKPOINT, ResultFolder, load_result, load_summary
from nobias_ppl.inference.diagnostics import diagnose
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.report.spot_table import spot_table
from nobias_ppl.tracks.states.draws import state_draws
from nobias_ppl.tracks.states.focal import check_focal_depth, with_corrected_occupancy
from nobias_ppl.tracks.states.quantities import (
    SLOW_BELOW,
    check_slow_below,
    shares_of,
    slow_and_mobile,
)
from nobias_ppl.tracks.states.segments import segment_table
from nobias_ppl.tracks.states.summary import step_table, summarize, summary_dict

TABLES = ("states.csv", "steps.csv", "segments.csv", "spots.csv")
_NO_EFFECT = ("cores", "client", "progressbar", "mp_ctx")
_CALIBRATION = ("frame_interval", "exposure", "localization_error")


def fit_to_folder(
    tracks: Tracks,
    out: str | Path,
    *,
    classify: bool = True,
    report: bool = True,
    overwrite: bool = False,
    resume: bool = False,
    request: Mapping[str, Any] | None = None,
    log: Callable[[str], object] = print,
    **options: Any,
) -> dict[str, Any]:
    """Fit tracks, write the tables and the report to ``out``, and return the summary.

    Args:
        classify: also give each state the classifier's type of diffusion.
        overwrite, resume: replace an earlier result, and go on with an unfinished run, or with a
            finished one if more draws are asked for.
        request: further settings to record, which a resumed run must repeat.
        log: takes each line that says what was read.
        options: those of ``fit_tracks``.
    """
    settings = {name: value for name, value in options.items() if name not in _NO_EFFECT}
    calibration = {name: getattr(tracks, name) for name in _CALIBRATION}
    calibration |= {"positions": tracks.fingerprint()}
    wanted = {"command": "fit", **settings, "classify": classify, **(request or calibration)}
    with claim_folder(Path(out), tracks, wanted, overwrite=overwrite, resume=resume) as folder:
        log("\n".join(tracks.notes))
        if folder.finished:
            log(f"{out} already holds the finished result.")
            return load_summary(out)
        if folder.damaged:
            log(f"Fitting again, as these are missing or damaged: {', '.join(folder.damaged)}.")

        from nobias_ppl.tracks.fit import fit_tracks

        if options.get("random_seed") is None:
            options["random_seed"] = folder.earlier_seed  # so that its draws come first again
        idata = fit_tracks(tracks, checkpoint=folder.checkpoint, **options)
        return save_fit(folder, idata, report=report)


def claim_folder(
    path: Path, tracks: Tracks, request: dict[str, Any], *, overwrite: bool, resume: bool
) -> ResultFolder:
    """Check all that can be checked before sampling."""
    check_focal_depth(request.get("focal_depth"))
    check_slow_below(request.get("slow_below", SLOW_BELOW))
    if request.get("mask") is not None:
        request = request | {"spots_in_mask": tracks.fingerprint()}  # The image may be edited.
    return ResultFolder(
        path,
        request | {"input_checksum": tracks.checksum},
        tables=TABLES,
        overwrite=overwrite,
        resume=resume,
    )


def save_fit(folder: ResultFolder, idata: xr.DataTree, *, report: bool) -> dict[str, Any]:
    """Summarise a fit, add the classifier's types if they were requested, and write it all."""
    summary, table = summary_dict(idata), summarize(idata).reset_index()
    if folder.request["classify"]:
        _add_types(summary, table, classify_states(idata))

    options = {k: v for k, v in folder.request.items() if k not in ("command", "input_checksum")}
    idata.attrs["settings"] = json.dumps(options | json.loads(idata.attrs["settings"]))
    found = table, step_table(idata), segment_table(idata), spot_table(idata)
    tables = dict(zip(TABLES, found, strict=True))
    return folder.save(
        summary, idata=idata, tables=tables, report=_write_report if report else None
    )


def rewrite_fit(folder: str | Path, slow_below: float, *, report: bool = False) -> dict[str, Any]:
    """Move the limit between bound and free in a stored fit, and return its new summary.

    Nothing is sampled. The summary, ``states.csv`` and any report are written again, and the draws,
    the classifier's types and the other tables are kept.

    Args:
        report: write a report even if the folder has none.
    """
    check_slow_below(slow_below)
    path, moved = Path(folder), {"slow_below": slow_below}
    idata, earlier = load_result(path)
    if (path / CHECKPOINT).exists():
        raise InputError(
            f"{path}: a later fit into this folder did not finish. Repeat that command with "
            "--resume, and then move the limit."
        )
    settings = json.loads(idata.attrs["settings"]) | moved
    idata.attrs["settings"] = json.dumps(settings)
    if "occupancy_corrected" in earlier["states"][0].keys() - idata["states"].keys():  # format 1
        idata["states"] = with_corrected_occupancy(idata, settings["focal_depth"])
    summary, table = summary_dict(_judged_at(idata, slow_below)), summarize(idata).reset_index()
    if "diffusion_type" in earlier["states"][0]:
        pairs = zip(earlier["states"], summary["states"], strict=True)
        _add_types(summary, table, [{k: old[k] for k in old if k not in new} for old, new in pairs])

    def add_the_rest(draft: Path, idata: xr.DataTree, stored: dict[str, Any]) -> None:
        for name in TABLES[1:]:
            if name in earlier["output_files"] and (path / name).is_file():
                shutil.copyfile(path / name, draft / name)
        stored["table_checksums"] = earlier.get("table_checksums", {}) | stored["table_checksums"]
        if report or "report.html" in earlier["output_files"]:
            _write_report(draft, idata, stored)

    claimed = ResultFolder(path, earlier["request"] | moved, overwrite=True)
    return claimed.save(summary, idata=idata, tables={TABLES[0]: table}, report=add_the_rest)


def _judged_at(idata: xr.DataTree, slow_below: float) -> xr.DataTree:
    """The fit, with diagnostics that also cover the bound fraction and free D at this limit."""
    draws, shape = state_draws(idata), idata["states"]["occupancy"].shape[:2]
    headline = slow_and_mobile(draws, shares_of(draws), slow_below)
    found = diagnose({name: np.nan_to_num(x).reshape(shape) for name, x in headline.items()})
    judged, attrs = idata.copy(), idata.attrs
    # A run that fell short without saying where stays doubtful throughout.
    known = json.loads(attrs.get("unsettled", "[]"))
    if found.unsettled and (attrs["converged"] or known):
        judged.attrs = attrs | {
            "converged": 0,
            "unsettled": json.dumps(list(dict.fromkeys([*known, *found.unsettled]))),
            "max_rhat": max(attrs["max_rhat"], found.max_rhat),
            "min_ess_bulk": min(attrs["min_ess_bulk"], found.min_ess_bulk),
        }
    return judged


def _write_report(folder: Path, idata: xr.DataTree, summary: dict[str, Any]) -> None:
    from nobias_ppl.page.html import write_page
    from nobias_ppl.tracks.report.fit import track_content

    write_page(folder, lambda: track_content(idata, summary), summary)


def _add_types(summary: dict[str, Any], table: pd.DataFrame, types: list[dict[str, Any]]) -> None:
    for state, found in zip(summary["states"], types, strict=True):
        state.update(found)
    table["diffusion_type"] = [found["diffusion_type"] for found in types]
    for name in types[0]["type_probabilities"]:
        table[f"p_{name}"] = [found["type_probabilities"][name] for found in types]
    table["alpha"] = [found["alpha"] for found in types]
