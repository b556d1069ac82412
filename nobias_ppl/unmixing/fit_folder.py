"""From a matrix to a result folder: the work of ``nobias unmix``."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from nobias_ppl.files.result_folder import ResultFolder
from nobias_ppl.unmixing.knowledge import Markers, Matrix, Sheet, gather
from nobias_ppl.unmixing.reference.profiles import Reference
from nobias_ppl.unmixing.subspace.projection import factor_range

_BOUNDS = {"mean": "", "lower": "_lower", "upper": "_upper"}
_DECISIVE = ("draws", "tune", "chains", "random_seed", "max_draws", "target_accept")


def unmix_to_folder(
    expression: Matrix,
    out: str | Path,
    *,
    model: str = "robust",
    factors: int | None = None,
    max_factors: int | None = None,
    scale: str | None = None,
    reference: Matrix | Reference | None = None,
    reference_scale: str | None = None,
    cell_type: str | None = None,
    donor: str | None = None,
    groups: Markers | None = None,
    markers: Markers | None = None,
    samples: Sheet | None = None,
    adjust: str | Sequence[str] = (),
    compare: str | None = None,
    report: bool = True,
    overwrite: bool = False,
    resume: bool = False,
    **sampling: Any,
) -> dict[str, Any] | None:
    """``unmix``, with the tables, ``summary.json``, ``posterior.nc`` and report written to `out`.

    Args:
        report: whether to write ``report.html`` and its figures.
        overwrite: replace an earlier result.
        resume: go on with an interrupted run.

    Returns:
        The summary, or None if `resume` found the same run already finished.
    """
    knowledge = gather(
        expression,
        scale=scale,
        reference=reference,
        reference_scale=reference_scale,
        cell_type=cell_type,
        donor=donor,
        groups=groups,
        markers=markers,
        samples=samples,
        adjust=adjust,
        compare=compare,
    )
    factor_range(knowledge, model, factors, max_factors)
    request: dict[str, Any] = {"command": "unmix", "input_checksum": knowledge.expression.checksum}
    request |= {"model": model, "factors": factors, "max_factors": max_factors} | knowledge.settings
    request |= {name: sampling.get(name) for name in _DECISIVE}
    known = knowledge.reference
    cells = known is not None and known.rna_per_cell is not None
    shares = ["scores", *["scores_rna"] * cells, *["groups"] * bool(knowledge.groups)]
    names = [f"{name}{ending}.csv" for name in shares for ending in _BOUNDS.values()]
    names += ["signatures.csv", "markers.csv", *["effects.csv"] * bool(compare)]
    names += ["samples.csv"] * bool(known)
    with ResultFolder(out, request, tables=names, overwrite=overwrite, resume=resume) as folder:
        if folder.finished:
            return None
        if sampling.get("random_seed") is None:
            sampling["random_seed"] = folder.earlier_seed  # so that its draws come first again
        # Bad input has been refused by now, without the wait for PyMC.
        from nobias_ppl.unmixing.fit import fit_knowledge
        from nobias_ppl.unmixing.results.summary import unmixing_summary

        idata = fit_knowledge(
            knowledge, model, factors, max_factors, checkpoint=folder.checkpoint, **sampling
        )
        summary = unmixing_summary(idata)
        if folder.damaged:
            damaged = ", ".join(map(str, folder.damaged))
            summary["notes"].append(
                f"The run was repeated, as these files were damaged: {damaged}."
            )
        page = _write_report if report else None
        return folder.save(summary, idata=idata, tables=_tables(idata), report=page)


def _tables(idata: xr.DataTree) -> dict[str, pd.DataFrame]:
    from nobias_ppl.unmixing.results import summary

    factors, shares = idata["factors"], {"scores": summary.score_tables(idata)}
    if "scores_rna" in factors:
        shares["scores_rna"] = summary.score_tables(idata, of="rna")
    if "groups" in factors.attrs:
        shares["groups"] = summary.group_tables(idata)
    tables = {
        f"{name}{ending}.csv": parts[part].reset_index()
        for name, parts in shares.items()
        for part, ending in _BOUNDS.items()
    }
    if "fit" in factors:
        tables["samples.csv"] = summary.sample_table(idata).reset_index()
    tables["signatures.csv"] = summary.signature_table(idata).reset_index()
    tables["markers.csv"] = summary.marker_table(idata)
    if "effects" in idata.children:
        tables["effects.csv"] = summary.effect_table(idata)
    return tables


def _write_report(folder: Path, idata: xr.DataTree, summary: dict[str, Any]) -> None:
    from nobias_ppl.page.html import write_page
    from nobias_ppl.unmixing.report.content import unmixing_content

    write_page(folder, lambda: unmixing_content(idata, summary), summary)
