"""What the benchmarks record about one fit of tracks."""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats

from benchmarks import common
from benchmarks.peers.answers import Answer, score
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.fit import fit_tracks
from nobias_ppl.tracks.simulate.switching import simulate_tracks
from nobias_ppl.tracks.states.summary import summary_dict

COMMON = {"random_seed": 1, "progressbar": False, "cores": 1, "max_draws": 1500}
Case = tuple[Tracks, Answer | None]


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


def measure_parts(name: str, parts: dict[str, Callable[[], Any]]) -> dict[str, Any] | None:
    """Measure the parts named on the command line, or all, and store each as it finishes.

    Returns every stored part, or None while some have never been measured.
    """
    parser = argparse.ArgumentParser(description="Name parts to measure only those again.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of: {', '.join(parts)}")
    chosen = parser.parse_args().parts or list(parts)
    if unknown := set(chosen) - set(parts):
        parser.error(f"there is no part {min(unknown)!r}")
    tracks = simulate_tracks(n_tracks=50, random_seed=1)[0]
    for model in ("camera", "paper"):  # compiles, untimed
        fit_tracks(tracks, model=model, chains=1, draws=4, **COMMON)
    exists = (common.RESULTS / f"{name}.json").exists()
    stored = common.load_results(name)["parts"] if exists else {}
    for part in chosen:
        stored = common.save_results(name, {"parts": stored | {part: parts[part]()}})["parts"]
    return {part: stored[part] for part in parts} if stored.keys() >= parts.keys() else None
