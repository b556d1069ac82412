"""How often the default fit counts Brownian states right and covers them, on fresh simulations."""

from dataclasses import replace

import numpy as np

import nobias_ppl as nb
from benchmarks import common
from benchmarks.fresh_fits import coverage, holds, run_all, share

EFFECTS = ("spread", "uneven noise", "slab", "stray spots")
DESIGN = (
    "Each simulation has 1 to 4 Brownian states, 3 to 10 times apart in D, which leave at 2% to "
    "15% a frame and at any time within it. It has 3,000 to 12,000 steps in tracks of mean length "
    "4 to 60, a frame of 5 to 50 ms, any exposure, noise of 0.2 to 1.5 times the slowest state's "
    "step, and up to 10% of the frames missing. Each of four effects is present in a third of "
    "them: a spread of log D of up to 0.6, with states 10 to 20 times apart; a spread of the log "
    "error of up to 0.35; a focal slab 2.3 to 10 times the fastest step; and up to 2% stray "
    "spots. The fit is told only the frame interval, and has two chains of 150 draws. Intervals "
    "are judged where the count is right."
)


def camera(rng, slowest_D):
    """A frame interval, with the other settings of a random camera."""
    interval = rng.uniform(0.005, 0.05)
    return {
        "frame_interval": interval,
        "exposure": interval * rng.choice([rng.random(), 1]),
        "localization_error": rng.uniform(0.2, 1.5) * np.sqrt(2 * slowest_D * interval),
        "missing": rng.choice([0, rng.uniform(0, 0.1)]),
        "geometric_lengths": bool(rng.integers(2)),
    }


def switching(rng, count, interval, most=0.15):
    moves = rng.uniform(0.3, 1, (count, count)) * (1 - np.eye(count))
    moves /= np.maximum(moves.sum(axis=1, keepdims=True), 1e-9)
    return moves * rng.uniform(0.02, most, (count, 1)) / interval


def effects_of(index):
    chosen = np.random.default_rng([2027, index]).random(len(EFFECTS)) < 1 / 3
    return [name for name, present in zip(EFFECTS, chosen, strict=True) if present]


def simulate(index):
    rng, count, effects = np.random.default_rng([2026, index]), 1 + index % 4, effects_of(index)
    ratios = np.exp(rng.uniform(*np.log([10, 20] if "spread" in effects else [3, 10]), count - 1))
    D = 10 ** rng.uniform(-2.3, -1) * np.cumprod([1, *ratios])
    options = camera(rng, D[0])
    step = np.sqrt(2 * D[-1] * options["frame_interval"])
    options["rates"] = switching(rng, count, options["frame_interval"])
    options["n_steps"] = int(np.exp(rng.uniform(*np.log([4, 60]))))
    if "spread" in effects:
        options["spread"] = rng.uniform(0.2, 0.6, count)
    if "uneven noise" in effects:
        options["error_spread"] = rng.uniform(0.1, 0.35)
    if "slab" in effects:
        depth = step * rng.uniform(2.3, 10)
        options |= {"focal_depth": depth, "cell_depth": 5 * depth, "geometric_lengths": True}
    if "stray spots" in effects:
        reach = 4 * np.hypot(step, 2 * options["localization_error"])
        options |= {"stray_spots": rng.uniform(0.005, 0.02), "link_radius": reach}
    trial = nb.simulate_tracks(D, n_tracks=1000, random_seed=rng, **options)[0]
    n_tracks = int(1000 * rng.uniform(3000, 12_000) / len(trial.links))
    tracks, truth = nb.simulate_tracks(D, n_tracks=n_tracks, random_seed=rng, **options)
    # In a slab the occupancy is that of the observed time, which favours slow molecules.
    truth = replace(truth, population=truth.occupancy) if "slab" in effects else truth
    return replace(tracks, exposure=None), truth


def judge(summary, truth):
    states, off = summary["states"], ~np.eye(len(truth.D), dtype=bool)
    rates = (summary["rates_lower"] <= truth.rates) & (truth.rates <= summary["rates_upper"])
    shares = zip(states, truth.population, strict=True)
    covered = {
        "D": [holds(state["D"], D) for state, D in zip(states, truth.D, strict=True)],
        "Occupancy": [holds(state["occupancy"], x) for state, x in shares if len(states) > 1],
        "Rates": rates[off].tolist(),
        "Called Brownian": [state["motion"] == "brownian" for state in states],
    }
    return {"covered": covered, "D": [state["D"] for state in states], "true_D": truth.D}


def tally(label, rows):
    return {
        "Simulations": f"{label}: {len(rows)}",
        "Count right": sum(row["count"] == row["true_count"] for row in rows),
        "True count has 0.05": sum(row["chance_of_true_count"] >= 0.05 for row in rows),
        "Fit check passed": sum(row["fit_check"] for row in rows),
        **dict.fromkeys(("D", "Occupancy", "Rates", "Called Brownian"), share([])),
        **coverage(rows),
    }


def main():
    rows = run_all(simulate, judge, 100)
    effects = [effects_of(index) or ["no effect"] for index in range(len(rows))]
    table = [tally(f"{n} state{'s' * (n > 1)}", rows[n - 1 :: 4]) for n in range(1, 5)]
    for name in ("no effect", *EFFECTS):
        table.append(tally(name, [x for x, e in zip(rows, effects, strict=True) if name in e]))
    table.append(tally("all", rows))
    common.save_results("track_coverage", {"table": table, "simulations": rows})
    common.save_page(
        "track_coverage", "State count and 95% intervals", [DESIGN, common.markdown_table(table)]
    )


if __name__ == "__main__":
    main()
