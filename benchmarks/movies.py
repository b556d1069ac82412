"""Tracks that a real tracker found in simulated movies, beside Spot-On and saSPT."""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import common
from benchmarks.fresh_fits import holds
from benchmarks.parts import measure_parts, parts_parser
from benchmarks.track_fits import run_fit
from nobias_ppl.page.content import estimate

NAME = "movies"
FORMS = {"with": "With the error columns", "without": "Without them"}
METHOD = (
    "The optics and motion are sptPALMsim's, and the tracker is quot (both by Alec Heckert). Each "
    "file is fitted by `nobias fit`, told the frame interval, the exposure and a focal depth of "
    "0.7 µm. The true bound fraction is that among the molecules which the movie had near its "
    "focus. Spot-On's answers (`fastspt` 16.1, first four jumps) and saSPT's (0.4, below "
    "0.15 µm²/s) come with the movies, and were told the same depth. The true free D is the mean "
    "over the free molecules. Rates are those of release and of binding, a second."
)
_KEPT = ("converged", "n_states", "slow_share", "mobile_D", "rates")


def truths():
    folder = common.shared_folder() / "data" / "tracks" / "movies"
    return {path: json.loads(path.read_bytes()) for path in sorted(folder.glob("*.json"))}


def fit(path, truth, form):
    with tempfile.TemporaryDirectory() as folder:
        file = path.with_suffix(".csv.gz")
        if form == "without":
            table, file = pd.read_csv(file), Path(folder) / "tracks.csv"
            table[["track", "frame", "x", "y"]].to_csv(file, index=False)
        timing = [f"--frame-interval={truth['frame_interval']}", f"--exposure={truth['exposure']}"]
        summary, _, cost = run_fit([str(file), "--unit=um", "--focal-depth=0.7", *timing])
    return {key: summary[key] for key in _KEPT} | {"cpu_seconds": cost.cpu_seconds}


def free_D(truth):
    return np.average(truth["D"][1:], weights=truth["fractions"][1:])


def row(name, truth, found):
    rates = [[x[0][1], x[1][0]] for x in (truth["rates_per_s"], found["rates"])]
    switching = any(rates[0]) and found["n_states"] == 2
    return {
        "Movie": name,
        "States, true and found": [len(truth["D"]), found["n_states"]],
        "Bound, true": truth["bound_fraction_realised"],
        "Bound, found": estimate(found["slow_share"]),
        "Free D, true": free_D(truth),
        "Free D, found": estimate(found["mobile_D"]),
        "Rates, true": rates[0] if switching else None,
        "Rates, found": rates[1] if switching else None,
        "Converged": found["converged"],
    }


def overall(tool, pairs):
    """``pairs`` are each movie's truth with a bound fraction and a free D."""
    bound = np.array([x - truth["bound_fraction_realised"] for truth, x, _ in pairs])
    free = np.array([x / free_D(truth) - 1 for truth, _, x in pairs])
    return {
        "Tool": tool,
        "Bound fraction, mean error": bound.mean(),
        "Mean absolute error": abs(bound).mean(),
        "Free D, mean error in %": 100 * free.mean(),
        "Free D within 10%": f"{(abs(free) <= 0.1).sum()} of {len(free)}",
    }


def main():
    movies = truths()
    runs = {
        f"{path.stem}_{form}": partial(fit, path, truth, form)
        for form in FORMS
        for path, truth in movies.items()
    }
    parts = measure_parts(NAME, runs, parts_parser(__doc__).parse_args().parts)
    totals = []
    blocks = []
    for form, title in FORMS.items():
        fits = [(path.stem, truth, parts[f"{path.stem}_{form}"]) for path, truth in movies.items()]
        means = [(t, x["slow_share"]["mean"], x["mobile_D"]["mean"]) for _, t, x in fits]
        held = sum(holds(x["slow_share"], t["bound_fraction_realised"]) for _, t, x in fits)
        right = sum(x["n_states"] == len(t["D"]) for _, t, x in fits)
        counts = {"Interval holds the bound fraction": held, "Count right": right}
        totals.append(overall(f"nobias, {form} errors", means) | counts)
        blocks += [f"## {title}", common.markdown_table(row(*x) for x in fits)]
    for tool, key in {"Spot-On": "F_bound", "saSPT": "below_0p15"}.items():
        peers = [(t, t["peers"][tool][key], t["peers"][tool]["D_free"]) for t in movies.values()]
        totals.append(overall(tool, peers))
    common.save_page(NAME, "Tracked movies", [METHOD, common.markdown_table(totals), *blocks])


if __name__ == "__main__":
    main()
