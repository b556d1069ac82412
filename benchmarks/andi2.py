"""The single-trajectory task of the 2nd AnDi Challenge, on fresh draws of its nine experiments.

The metrics are those of andi-datasets, which conflicts with this package's dependencies, so the
scoring script of the shared folder runs under the Python that ``--scorer-python`` names.
"""

import argparse
import io
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.common import markdown_table, run_measured, save_page, save_results, shared_folder
from nobias_ppl.files.result_folder import load_summary

NAME = "andi2"
TRUE_COUNTS = (3, 2, 2, 2, 2, 2, 2, 1, 2)
OPTIONS = (
    "--unit um --frame-interval 1 --exposure 0 --localization-error 0.12 "
    "--seed 1 --cores 1 --no-report --no-classify"
)
CUT_SHORT = {"exp_9": ["--draws=200"]}
METRICS = {
    "RMSE": "Change-point RMSE",
    "Jaccard": "Change-point Jaccard",
    "MAE_alpha": "MAE of α",
    "MSLE_K": "MSLE of K",
    "F1": "F1 of the kind",
}
WINNER = {"RMSE": 1.363, "Jaccard": 0.771, "MAE_alpha": 0.167, "MSLE_K": 0.0099, "F1": 0.986}


def fit(data: Path, name: str, folder: Path) -> dict[str, Any]:
    command = [sys.executable, "-m", "nobias_ppl", "fit", data / f"{name}.csv.gz", *OPTIONS.split()]
    cost = run_measured(
        [*command, *CUT_SHORT.get(name, []), "--out", folder / name], stdout=subprocess.DEVNULL
    )
    summary = load_summary(folder / name)
    found = {"motion": [state["motion"] for state in summary["states"]]}
    found |= {"converged": summary["converged"], "cpu": cost.cpu_seconds}
    print(name, found, flush=True)
    return found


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
            "Converged": found["converged"],
            "CPU s": found["cpu"],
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
        f"Each is fitted by `nobias fit {OPTIONS}`. Experiment 9 also has `--draws=200`, because "
        "its chains otherwise run for 20 CPU minutes, and still do not converge.",
        "The scores are those of `segments.csv`. The challenge's labels have no stay under three "
        "steps, so the scorer merges such a stay into its neighbour.",
        markdown_table(each),
    ]
    save_page(NAME, "The 2nd AnDi Challenge", blocks)


if __name__ == "__main__":
    main()
