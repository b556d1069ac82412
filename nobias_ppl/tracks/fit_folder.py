"""From tracks to a result folder: the work that ``fit``, ``demo`` and ``batch`` share."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from nobias_ppl.classifier.states import classify_states
from nobias_ppl.files.result_folder import ResultFolder, load_summary
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.report.spot_table import spot_table
from nobias_ppl.tracks.states.focal import check_focal_depth
from nobias_ppl.tracks.states.quantities import SLOW_BELOW, check_slow_below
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
