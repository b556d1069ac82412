"""What the benchmarks record about one fit of tracks."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats
from scipy.optimize import linear_sum_assignment

from benchmarks import common
from benchmarks.peers.answers import Answer, confusion, score
from benchmarks.track_sets import fit_arguments, true_labels
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.states.summary import summary_dict

COMMON = {"random_seed": 1, "progressbar": False, "cores": 1, "max_draws": 1500}
Case = tuple[Tracks, Answer | None]
_KEPT = (
    *("converged", "n_states", "n_states_posterior", "states", "localization_error"),
    *("transition_matrix", "transition_matrix_lower", "transition_matrix_upper"),
    *("stray_share", "outlier_share", "bleaching_rate", "focal_depth", "diagnostics", "warnings"),
)


def measure(case: Case, fit: Callable[[], xr.DataTree]) -> tuple[dict[str, Any], xr.DataTree]:
    """Call ``fit``, and return its record with its result."""
    tracks, truth = case
    start = common.cpu_seconds()
    idata = fit()
    seconds = common.cpu_seconds() - start
    summary = summary_dict(idata)
    states = summary["states"]
    labels = np.full(len(tracks.frames), -1)
    labels[idata["steps"]["point"]] = idata["steps"]["probability"].to_numpy().argmax(axis=1)
    answer = Answer(
        np.array([state["D"]["mean"] for state in states]),
        np.array([state["occupancy"]["mean"] for state in states]),
        np.array([[state["D"]["lower"], state["D"]["upper"]] for state in states]),
        labels[tracks.steps],
    )
    D, counts = idata["states"]["D"].to_numpy(), idata["sample_stats"]["n_states"].to_numpy()
    record = score(answer, truth) | {
        "truth": None if truth is None else score(truth, None),
        "interval": answer.interval,
        "axes": {k: [s[k]["mean"] for s in states] for k in ("D_x", "D_y") if k in states[0]},
        "transition_matrix": summary["transition_matrix"],
        "converged": summary["converged"],
        "cpu_seconds": seconds,
        "fastest_sd": D[..., -1].std(),
        "mean_count": counts.mean(),
        "first_counts": counts[:2, :40],
        "autocorrelation": array_stats.autocorr(D, axis=1).mean(axis=0)[:21].T.round(3),
    }
    return record, idata


def run_fit(
    arguments: Sequence[str], package: Path | None = None, seed: int = 1
) -> tuple[dict[str, Any], pd.Series, common.Cost]:
    """``nobias fit`` in a process of its own, on one core, without report or classifier.

    Args:
        package: a checkout to run in place of this one.

    Returns:
        Its summary, its label for each track and frame, and the cost of the whole process.
    """
    with tempfile.TemporaryDirectory() as name:
        command = [sys.executable, "-m", "nobias_ppl", "fit", *arguments, "--out", name]
        command += [f"--seed={seed}", "--cores=1", "--no-report", "--no-classify"]
        cost = common.run_measured(command, cwd=package, stdout=subprocess.DEVNULL)
        steps = pd.read_csv(Path(name) / "steps.csv", dtype={"track": str})
        summary = json.loads((Path(name) / "summary.json").read_text())
    return summary, steps.set_index(["track", "frame"])["state"], cost


def fit_set(name: str, *options: str) -> dict[str, Any]:
    """A shared set's fit: its summary, its cost, and how its labels fall on the true states."""
    summary, labels, cost = run_fit([*fit_arguments(name), *options])
    counts = confusion(labels.to_numpy(), true_labels(name).loc[labels.index].to_numpy())
    kept = {key: value for key, value in summary.items() if key in _KEPT}
    return kept | asdict(cost) | {"confusion": counts}


def warm_caches(package: Path | None = None) -> None:
    """Compile the kernels, untimed."""
    run_fit([*fit_arguments("s1_blur_sparse"), "--chains=1", "--tune=4", "--draws=4"], package)


def matched_states(fit: dict[str, Any]) -> tuple[np.ndarray, float] | None:
    """For each true state, the fitted one that shares most steps with it, and the label accuracy.

    It is None if the fit has the wrong number of states.
    """
    seen = np.array(fit["confusion"])
    if fit["n_states"] != seen.shape[1]:
        return None
    counts = np.pad(seen, ((0, fit["n_states"] - len(seen)), (0, 0))).T
    true, found = linear_sum_assignment(counts, maximize=True)
    return found, float(counts[true, found].sum() / counts.sum())
