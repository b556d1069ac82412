"""The single-trajectory task of the 2nd AnDi Challenge, on fresh draws of its nine experiments.

The metrics are those of andi-datasets, which conflicts with this package's dependencies, so the
scoring script of the shared folder runs under the Python that ``--scorer-python`` names.
"""

import argparse
import io
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.common import markdown_table, save_page, save_results, shared_folder
from nobias_ppl.files.csv_output import write_csv
from nobias_ppl.tracks.fit import approximate_fit
from nobias_ppl.tracks.readers.read_tracks import read_tracks
from nobias_ppl.tracks.states.segments import segment_table

NAME = "andi2"
TRUE_COUNTS = (3, 2, 2, 2, 2, 2, 2, 1, 2)
CAMERA = {"unit": "um", "frame_interval": 1.0, "exposure": 0.0, "localization_error": 0.12}
METRICS = {
    "RMSE": "Change-point RMSE",
    "Jaccard": "Change-point Jaccard",
    "MAE_alpha": "MAE of α",
    "MSLE_K": "MSLE of K",
    "F1": "F1 of the kind",
}
WINNER = {"RMSE": 1.363, "Jaccard": 0.771, "MAE_alpha": 0.167, "MSLE_K": 0.0099, "F1": 0.986}


def fit(data: Path, name: str, folder: Path) -> dict[str, Any]:
    tracks = read_tracks(data / f"{name}.csv.gz", **CAMERA)
    idata = approximate_fit(tracks, draws=100, random_seed=1)
    (folder / name).mkdir()
    write_csv(segment_table(idata), folder / name / "segments.csv")
    print(name, idata["states"]["motion"].to_numpy(), flush=True)
    return {"motion": idata["states"]["motion"].to_numpy()}


def measure(scorer_python: str) -> dict[str, Any]:
    data, scorer = shared_folder() / "data/andi2", shared_folder() / "tools/score_andi2.py"
    subprocess.run([scorer_python, "-c", "import andi_datasets"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        fits = {f"exp_{n}": fit(data, f"exp_{n}", Path(folder)) for n in range(1, 10)}
        printed = subprocess.check_output([scorer_python, scorer, data, folder], text=True)
    scores = pd.read_csv(io.StringIO(printed), sep=r"\s+").to_dict("index")
    return {"all": scores["all"], "experiments": [scores[name] | fits[name] for name in fits]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scorer-python", required=True, help="with andi-datasets and ipython")
    results = save_results(NAME, measure(parser.parse_args().scorer_python))

    def metrics(scores: dict[str, Any]) -> dict[str, Any]:
        return {heading: scores[key] for key, heading in METRICS.items()}

    overall = [
        {"Method": "nobias_ppl, on fresh draws", **metrics(results["all"])},
        {"Method": "U-AnD-ME, the winner, as published", **metrics(WINNER)},
    ]
    each = [
        {
            "Experiment": number,
            "Tracks": int(found["tracks"]),
            "True states": count,
            "States found": found["motion"],
            **metrics(found),
        }
        for number, (count, found) in enumerate(
            zip(TRUE_COUNTS, results["experiments"], strict=True), 1
        )
    ]
    blocks = [
        "The single-trajectory task of the 2nd AnDi Challenge (Muñoz-Gil et al., 2025), with the "
        "experiments weighted by their tracks. The winner's figures are for the official data. "
        "Ours are for fresh draws of the same nine experiments from andi-datasets, so differences "
        "of 0.01 or 0.02 in Jaccard mean little. Higher is better for Jaccard and F1, and lower "
        "for the rest.",
        markdown_table(overall),
        "## Each experiment",
        "Each fit was told the frame interval, an exposure of 0 and the localization error, and "
        "nothing else. To save time, the fits are those of `approximate_fit`, which runs no chain, "
        "with the default cap on states.",
        "The scores are those of `segments.csv`. The challenge's labels have no stay under three "
        "steps, so the scorer merges such a stay into its neighbour.",
        markdown_table(each),
    ]
    save_page(NAME, "The 2nd AnDi Challenge", blocks)


if __name__ == "__main__":
    main()
