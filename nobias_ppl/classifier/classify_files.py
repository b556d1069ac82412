"""From track files to a result folder with the type of diffusion of each whole track."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nobias_ppl.classifier.features import SHORTEST
from nobias_ppl.classifier.kinds import FREE_TYPES
from nobias_ppl.classifier.whole_tracks import classify_tracks
from nobias_ppl.errors import InputError
from nobias_ppl.files.result_folder import ResultFolder
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.readers.read_tracks import read_tracks

TABLE = "tracks.csv"


def classify_files(
    files: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    report: bool = True,
    overwrite: bool = False,
    **reading: Any,
) -> dict[str, Any]:
    """Do what ``nobias classify`` does: write ``tracks.csv``, a summary and a report into ``out``.

    Args:
        reading: the keywords of `read_tracks`.

    Returns:
        The summary, as it was stored.
    """
    tracks = read_tracks(files, **reading)
    if np.diff(tracks.starts).max() <= SHORTEST:
        raise InputError(
            f"{', '.join(dict.fromkeys(tracks.files))}: no track has {SHORTEST} steps, the fewest "
            "that can be classified. Give longer tracks, or find their states with `nobias fit`."
        )
    request = {"command": "classify", "input_checksum": tracks.checksum, **reading}
    folder = ResultFolder(out, request, tables=[TABLE], overwrite=overwrite)
    table = classify_tracks(tracks)
    summary = _findings(table) | {
        "notes": [*tracks.notes, *_assumptions(tracks)],
        "warnings": list(tracks.warnings),
        "kind": "classify",
        "settings": reading,
        "input_checksum": tracks.checksum,
        # Nothing is sampled, but every summary has these fields.
        "seed": None,
        "converged": True,
        "diagnostics": {"max_rhat": None, "min_ess_bulk": None, "sweeps": 0, "sampling_seconds": 0},
    }
    return folder.save(summary, tables={TABLE: table}, report=_write_report if report else None)


def _write_report(folder: Path, _: None, summary: dict[str, Any]) -> None:
    from nobias_ppl.classifier.report import classification_content
    from nobias_ppl.page.html import write_page

    write_page(folder, lambda: classification_content(summary), summary)


def _findings(table: pd.DataFrame) -> dict[str, Any]:
    edges = np.arange(21) / 10
    types = {}
    for name in FREE_TYPES:
        alpha = table["alpha"][table["most_probable"] == name]
        types[name] = {
            "n_tracks": len(alpha),
            "mean_probability": table[f"p_{name}"].mean(),
            "median_alpha": alpha.median(),
            "alpha_counts": np.histogram(alpha, edges)[0],
        }
    return {
        "n_tracks": len(table),
        "n_classified": table["alpha"].count(),
        "n_confined": (table["confinement"] > 0.5).sum(),
        "types": types,
        "alpha_bin_edges": edges,
    }


def _assumptions(tracks: Tracks) -> list[str]:
    notes = []
    if tracks.localization_error is None and tracks.errors is None:
        notes.append(
            "The localization error is not known, and noise resembles subdiffusion. "
            "Give --localization-error for a sharper answer."
        )
    elif tracks.localization_error is None:
        notes.append(
            "The file's localization errors were taken as true. If they are too small, Brownian "
            "tracks will look subdiffusive: give --localization-error instead."
        )
    if tracks.exposure is None:
        notes.append(
            "The exposure is not known, and blur resembles superdiffusion. "
            "Give --exposure for a sharper answer."
        )
    if tracks.dims == 3:
        notes.append("Only x and y were classified.")
    return [
        *notes,
        "Every track is matched to one of four types, and the column confinement gives the "
        "probability that it is confined instead. A confined track is matched to FBM, a stuck "
        "particle to CTRW or FBM, and a track that changes state may be matched to CTRW.",
    ]
