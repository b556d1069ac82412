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


def simulated_file(name: str) -> tuple[Path, dict[str, Any]]:
    """The file, and the record of how it was simulated."""
    folder = shared_folder() / "data" / "tracks" / "simulated"
    return folder / f"{name}.csv.gz", json.loads((folder / f"{name}.json").read_text())


def simulated_set(name: str) -> tuple[Tracks, Answer]:
    """The tracks, told their exposure, and their localization error only if it is zero."""
    path, truth = simulated_file(name)
    tracks = read_tracks(
        path,
        unit="um",
        frame_interval=truth["frame_interval"],
        exposure=truth["exposure"],
        localization_error=None if truth["localization_error"] else 0,
    )
    steps = tracks.steps
    states = pd.read_csv(path, dtype={"track": str}).set_index(["track", "frame"])["state"]
    keys = zip(tracks.names[tracks.track_of_point[steps]], tracks.frames[steps], strict=True)
    labels = states.loc[list(keys)].to_numpy()
    return tracks, Answer(np.array(truth["D"]), np.array(truth["occupancy"]), labels=labels)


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
