"""The default fit of real cells, and whether parts of one cell's data agree with each other."""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import nobias_ppl as nb
from benchmarks import common
from nobias_ppl.files.result_folder import load_summary
from nobias_ppl.page.content import estimate
from nobias_ppl.tracks.states.summary import summary_dict

CELLS = (
    "The cells are Halo-CTCF (Hansen et al. 2018) and Halo-NLS (Heckert et al. 2022), as `nobias "
    "batch data/tracks/cells/sheet.csv --focal-depth 0.7` fitted them. The bound fraction is of "
    "molecules. The published one is Spot-On's for CTCF and saSPT's for NLS, from the data's "
    "manifest."
)
PARTS = (
    "Parts of CTCF rep1 cell01, each by `approximate_fit` with the same focal depth. Rates are "
    "those of leaving each state, a second, from slow to fast. A star marks a rate whose dwell "
    "time is only a lower bound."
)
FIRST = "U2OS_C32_Halo-CTCF_PA-JF646_1ms-633nm_134Hz_rep1_cell01.mat"


def published(tracks_folder):
    manifest = json.loads((tracks_folder / "files" / "manifest.json").read_bytes())
    answers = {Path(x["path"]).name: x.get("published_answer") or {} for x in manifest["files"]}
    keys = ("F_bound", "occupation_D_below_0p1")
    return {name: answer[key] for name, answer in answers.items() for key in keys if key in answer}


def describe(summary):
    states = summary["states"]
    return {
        "States": f"{len(states)} ({summary['n_states_posterior'][str(len(states))]:.2f})",
        "D at 0.1 s": ", ".join(f"{state['apparent_D']['mean']:.2g}" for state in states),
        "Bound fraction": estimate(summary["slow_share"]),
    }


def label(file):
    return Path(file).name.split("134Hz_")[-1]


def cell_rows(batch, answers):
    for folder in sorted((batch / "cells").iterdir()):
        summary = load_summary(folder)
        name = Path(nb.load_result(folder)[0]["tracks"]["files"].data[0]).name
        failed = [check["name"] for check in summary["fit_check"]["checks"] if not check["passed"]]
        yield {
            "Cell": label(name),
            **describe(summary),
            "Published": answers.get(name, ""),
            "Converged": summary["converged"],
            "R-hat": summary["diagnostics"]["max_rhat"],
            "Failed checks": ", ".join(failed),
        }


def left_out(sheet, cells):
    """A sentence for each cell of the shared sheet that the batch does not hold."""
    fitted = {cell["Cell"] for cell in cells}
    return [
        f"{name} is left out of the table and the joint model: its fit had not finished."
        for name in map(label, pd.read_csv(sheet)["file"])
        if name not in fitted
    ]


def joint_words(summary):
    settings = summary["settings"]
    length = f"{settings['draws']} draws" if settings["draws"] else "a run to convergence"
    [effect] = (x for x in summary["joint"]["effects"] if x["quantity"] == "slow_share")
    return (
        f"Each cell had {settings['chains']} chains, with {length}. In the joint model of "
        f"{summary['joint']['n_states']} states, the bound fraction of {effect['condition']} less "
        f"that of {effect['reference']} is {estimate(effect)}, and a change is "
        f"{'' if effect['shift'] else 'not '}declared."
    )


def subset(tracks, kept, every=1):
    starts = np.flatnonzero(np.diff(track := tracks.track_of_point[kept], prepend=-1))
    return replace(
        tracks,
        positions=tracks.positions[kept],
        frames=tracks.frames[kept] // every,
        starts=np.append(starts, len(track)),
        names=tracks.names[track[starts]],
        files=tracks.files[track[starts]],
        file_scale=None,
        frame_interval=every * tracks.frame_interval,
    )


def rate(state):
    inverse = {k: 1 / v if v else 0.0 for k, v in state["dwell_time"].items()}
    found = {"mean": inverse["mean"], "lower": inverse["upper"], "upper": inverse["lower"]}
    return estimate(found) + "*" * state["dwell_time_is_lower_bound"]


def part_rows(path):
    tracks = nb.read_tracks(path, frame_interval=0.007477, exposure=0.001)
    parts = {
        "Even tracks": subset(tracks, tracks.track_of_point % 2 == 0),
        "Odd tracks": subset(tracks, tracks.track_of_point % 2 == 1),
        "Every second frame": subset(tracks, tracks.frames % 2 == 0, every=2),
    }
    for name, part in parts.items():
        summary = summary_dict(nb.approximate_fit(part, focal_depth=0.7))
        yield {"Part": name, **describe(summary), "Rates": "; ".join(map(rate, summary["states"]))}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("batch", type=Path, help="the --out folder of that batch")
    folder = common.shared_folder() / "data" / "tracks"
    batch = parser.parse_args().batch
    cells, joint = list(cell_rows(batch, published(folder))), joint_words(load_summary(batch))
    parts = list(part_rows(folder / "files" / "spoton_mat" / FIRST))
    joint = " ".join([*left_out(folder / "cells" / "sheet.csv", cells), joint])
    common.save_results("real_cells", {"cells": cells, "joint": joint, "parts": parts})
    blocks = [CELLS, common.markdown_table(cells), joint, PARTS, common.markdown_table(parts)]
    common.save_page("real_cells", "Real cells", blocks)


if __name__ == "__main__":
    main()
