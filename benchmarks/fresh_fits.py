"""Fitting many fresh simulations, and tallying how often the intervals hold the truth."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import nobias_ppl as nb
from benchmarks import common
from benchmarks.as_read import tracks_as_read
from benchmarks.track_fits import COMMON
from nobias_ppl.tracks.states.summary import summary_dict

SHORT = {"chains": 2, "draws": 150}
Row = dict[str, Any]


def holds(estimate: dict[str, Any], truth: float) -> bool:
    upper = estimate["upper"]
    return bool(estimate["lower"] <= truth and (upper is None or truth <= upper))


def run_all(simulate: Callable[[int], Any], judge: Callable[..., Row], default: int) -> list[Row]:
    """``judge(summary, truth)`` gives the row of each ``simulate(index)``."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--simulations", type=int, default=default)
    rows = []
    for index in range(parser.parse_args().simulations):
        (tracks, truth), start = simulate(index), common.cpu_seconds()
        summary = summary_dict(nb.fit_tracks(tracks_as_read(tracks), **SHORT, **COMMON))
        row = {
            "seconds": round(common.cpu_seconds() - start, 1),
            "max_rhat": summary["diagnostics"]["max_rhat"],
            "fit_check": summary["fit_check"]["passed"],
            "true_count": len(truth.D),
            "count": summary["n_states"],
            "chance_of_true_count": summary["n_states_posterior"].get(str(len(truth.D)), 0),
        }
        rows.append(row | (judge(summary, truth) if row["count"] == row["true_count"] else {}))
        print(index, rows[-1], flush=True)
    return rows


def share(flags: Iterable[Any]) -> str:
    flags = list(flags)
    return f"{sum(flags)} of {len(flags)}"


def coverage(rows: list[Row]) -> dict[str, str]:
    """Each list of flags under ``covered``, pooled over the rows."""
    pooled = defaultdict(list)
    for row in rows:
        for name, flags in row.get("covered", {}).items():
            pooled[name] += flags
    return {name: share(flags) for name, flags in pooled.items()}
