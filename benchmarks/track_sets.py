"""The track sets of the shared folder: simulated ones with their truth, and real cells."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.common import shared_folder
from benchmarks.peers.answers import Answer
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.readers.read_tracks import read_tracks

BROWNIAN_SETS = (
    *("one_state_noisy", "s1_clean_sparse", "s1_blur_sparse", "s1_blur_abundant"),
    *("s2_clean_sparse", "s2_blur_sparse", "s2_blur_abundant"),
    *("s6_clean", "s6_blur_sparse", "s7_blur_sparse_aniso", "strobe_gaps"),
)
MOTION_SETS = (
    *("one_subdiffusive", "chromatin_and_free", "corral_and_free", "motor_and_free"),
    *("same_step_other_memory", "three_kinds"),
)
SLAB_SETS = ("slab_no_switching", "slab_switching", "slab_uneven_error", "slab_stray_spots")
CELL_LIKE_SETS = ("uneven_molecules", *SLAB_SETS)


def simulated_file(name: str) -> tuple[Path, dict[str, Any]]:
    """The file, and the record of how it was simulated."""
    kind = "motion" if name in (*MOTION_SETS, *CELL_LIKE_SETS) else "simulated"
    folder = shared_folder() / "data" / "tracks" / kind
    return folder / f"{name}.csv.gz", json.loads((folder / f"{name}.json").read_text())


def fit_arguments(name: str) -> list[str]:
    """What ``nobias fit`` is told of a set: its file, unit, frame interval and exposure."""
    path, truth = simulated_file(name)
    timing = [f"--frame-interval={truth['frame_interval']}", f"--exposure={truth['exposure']}"]
    return [str(path), "--unit=um", *timing]


def true_states(name: str) -> list[dict[str, Any]]:
    """Each state's kind and parameters, under the names that ``summary.json`` gives them."""
    truth = simulated_file(name)[1]
    states = truth.get("states") or [{"kind": "brownian", "D": D} for D in truth["D"]]
    renamed = {"kind": "motion", "alpha": "exponent"}
    return [{renamed.get(key, key): value for key, value in state.items()} for state in states]


def true_labels(name: str) -> pd.Series:
    """The state of the step that starts at each track and frame, or -1 where none starts."""
    table = pd.read_csv(simulated_file(name)[0], dtype={"track": str})
    return table.set_index(["track", "frame"])["state"]


def simulated_set(name: str, part: Path | None = None) -> tuple[Tracks, Answer]:
    """The tracks, told their exposure, and their localization error only if it is zero.

    The D of a fractional state is K Δt^(exponent - 1). ``part`` is a file of some of the tracks.
    """
    path, truth = simulated_file(name)
    interval = truth["frame_interval"]
    tracks = read_tracks(
        part or path,
        unit="um",
        frame_interval=interval,
        exposure=truth["exposure"],
        localization_error=0 if truth.get("localization_error") == 0 else None,
    )
    steps = tracks.steps
    keys = zip(tracks.names[tracks.track_of_point[steps]], tracks.frames[steps], strict=True)
    labels = true_labels(name).loc[list(keys)].to_numpy()
    D = [s.get("D") or s["K"] * interval ** (s["exponent"] - 1) for s in true_states(name)]
    occupancy = truth.get("occupancy") or np.bincount(labels) / len(labels)
    return tracks, Answer(np.array(D), np.array(occupancy), labels=labels)


def real_cells(protein: str) -> dict[str, tuple[Tracks, dict[str, Any]]]:
    """The Halo-"CTCF" or Halo-"NLS" files by name, each with the answer published for it."""
    files = shared_folder() / "data" / "tracks" / "files"
    manifest = json.loads((files / "manifest.json").read_text())
    folder = {"CTCF": "spoton_mat/", "NLS": "quot_saspt_csv/"}[protein]
    cells = {}
    for entry in manifest["files"]:
        if entry["path"].startswith(folder):
            stem = Path(entry["path"]).stem
            name = stem.rpartition("_")[2] if protein == "CTCF" else stem.removesuffix("_7ms_trajs")
            # Only the CTCF files state their exposure, in their names.
            known = {"exposure": 0.001} if protein == "CTCF" else {"pixel_size": 0.16}
            tracks = read_tracks(
                files / entry["path"], frame_interval=entry["frame_interval_s"], **known
            )
            cells[f"{protein} {name}"] = tracks, entry["published_answer"]
    return cells
