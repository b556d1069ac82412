"""Whether two random halves of the Halo-CTCF cells' tracks agree. Give a number of splits."""

import pickle
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks import common
from nobias_ppl.tracks.conditions.effects import joint_effects
from nobias_ppl.tracks.conditions.joint_sampler import sample_joint
from nobias_ppl.tracks.conditions.sample_sheet import read_sample_sheet
from nobias_ppl.tracks.conditions.shared_fits import approximate_estimates
from nobias_ppl.tracks.conditions.shared_states import Settled, settle_states
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.readers.read_tracks import read_tracks

NAME = "shared_states"
OPTIONS = {"anisotropic": False, "max_states": 10, "motion": None, "focal_depth": 0.7}
METHOD = (
    "Each of five Halo-CTCF cells (Hansen et al. 2018) was cut into two random halves of its "
    "tracks. The five first halves, the five second halves, and then all ten as two conditions, "
    "each had the search of `nobias batch --focal-depth 0.7`. The ten were fitted under their "
    "states by `approximate_fit`, to save time, and compared by the joint model. The halves come "
    "from the same cells, which the model was not told."
)


def kinds(settled: Settled) -> str:
    chances = (state["motion_probabilities"] for state in settled["states"])
    return ", ".join(max(x, key=x.get) for x in chances)


def subset(tracks: Tracks, kept: np.ndarray) -> Tracks:
    """The whole tracks whose points are ``kept``."""
    starts = np.flatnonzero(np.diff(track := tracks.track_of_point[kept], prepend=-1))
    return replace(
        tracks,
        positions=tracks.positions[kept],
        frames=tracks.frames[kept],
        starts=np.append(starts, len(track)),
        names=tracks.names[track[starts]],
        files=tracks.files[track[starts]],
        file_scale=None,
    )


def split(cells: list[Tracks], rng: np.random.Generator) -> dict[str, Any]:
    first = [(rng.random(cell.n_tracks) < 0.5)[cell.track_of_point] for cell in cells]
    halves = [subset(c, x == side) for side in (1, 0) for c, x in zip(cells, first, strict=True)]
    conditions, known = [*"a" * len(cells), *"b" * len(cells)], dict[bytes, Any]()

    def settle(chosen: range) -> Settled:
        def result(i: int, task: Callable[..., Any]) -> Any:
            if (key := pickle.dumps((i, task))) not in known:
                known[key] = task(halves[i], OPTIONS)
            return known[key]

        def run(tasks: Mapping[int, Callable[..., Any]]) -> dict[int, Any]:
            return {i: result(chosen[i], task) for i, task in tasks.items()}

        facts = [(conditions[i], len(halves[i].links), halves[i].frame_interval, i) for i in chosen]
        return settle_states(*zip(*facts, strict=True), run)

    one, other = (settle(range(start, start + len(cells))) for start in (0, len(cells)))
    both = settle(range(len(halves)))
    columns = {"condition": conditions, "replicate": [""] * len(halves)}
    priors = list(both["priors"].values())
    estimates = approximate_estimates(halves, priors, columns, focal_depth=0.7)
    effects = joint_effects(sample_joint(estimates, random_seed=rng), estimates)
    changed = effects[effects["shift"]]
    return {
        "First halves": kinds(one),
        "Second halves": kinds(other),
        "Both": kinds(both),
        "Least adjusted p": effects["p_adjusted"].min(),
        "Declared changes": ", ".join(changed["quantity"]) or "none",
    }


def main() -> None:
    sheet = read_sample_sheet(common.shared_folder() / "data" / "tracks" / "cells" / "sheet.csv")
    cells = [read_tracks(x.path, **x.track_keywords({})) for x in sheet if x.condition == "CTCF"]
    rows = []
    for seed in range(int(sys.argv[1]) if sys.argv[1:] else 10):
        rows.append(split(cells, np.random.default_rng(seed)))
        print(rows[-1], flush=True)
        common.save_results(NAME, {"splits": rows})
        common.save_page(NAME, "States of two halves", [METHOD, common.markdown_table(rows)])


if __name__ == "__main__":
    main()
