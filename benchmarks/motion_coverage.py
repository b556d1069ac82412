"""How often the default fit names each state's kind of motion, and covers its parameters."""

import numpy as np
from scipy.optimize import linear_sum_assignment

import nobias_ppl as nb
from benchmarks import common
from benchmarks.fresh_fits import coverage, holds, run_all, share
from benchmarks.track_coverage import camera, switching

DESIGN = (
    "Each simulation has 1 to 3 states, the first of each kind in turn and the others of any "
    "kind. Their one-frame steps have variances 3 to 10 times apart, and they leave at 2% to 6% a "
    "frame. Exponents are 0.3 to 0.7 or 1.3 to 1.7, corrals are crossed in 2 to 10 frames (R² / "
    "D), and runs go 1 to 3 diffusive steps a frame. The cameras are those of the Brownian study, "
    "with 6,000 to 16,000 steps in tracks of mean length 20 to 100. The fit is told the frame "
    "interval and the exposure, and has two chains of 150 draws. Kinds are judged where the count "
    "is right, and intervals where the kind is right."
)
SHAPES = {"fractional": "exponent", "confined": "radius", "directed": "speed"}


def simulate(index):
    rng, count = np.random.default_rng([2028, index]), 1 + index % 3
    kinds = rng.permutation([nb.MOTIONS[index % 4], *rng.choice(nb.MOTIONS, count - 1)])
    ratios = np.exp(rng.uniform(*np.log([3, 10]), count - 1))
    D = 10 ** rng.uniform(-2.3, -1) * np.cumprod([1, *ratios])
    options = camera(rng, D[0])
    interval, shapes = options["frame_interval"], {name: [None] * count for name in SHAPES.values()}
    for k, kind in enumerate(kinds):
        if kind == "fractional":
            shapes["exponent"][k] = rng.uniform(0.3, 0.7) + rng.integers(2)
            D[k] *= interval ** (1 - shapes["exponent"][k])
        if kind == "confined":
            shapes["radius"][k] = np.sqrt(D[k] * interval * rng.uniform(2, 10))
        if kind == "directed":
            steps = rng.uniform(1, 3)
            D[k] /= 1 + steps**2 / 2
            shapes["speed"][k] = steps * np.sqrt(2 * D[k] / interval)
    length = int(np.exp(rng.uniform(*np.log([20, 100]))))
    tracks, truth = nb.simulate_tracks(
        D,
        rates=switching(rng, count, interval, 0.06),
        n_tracks=int(rng.uniform(6000, 16_000) / length),
        n_steps=length,
        random_seed=rng,
        **options,
        **shapes,
    )
    return tracks, truth


def judge(summary, truth):
    """States are paired with the truth by kind, and otherwise in order of D."""
    states = summary["states"]
    found = [np.log((state["K"] or state["D"])["mean"]) for state in states]
    unlike = [[state["motion"] != kind for state in states] for kind in truth.motion]
    order = linear_sum_assignment(abs(np.log(truth.D)[:, None] - found) + 2 * np.array(unlike))[1]
    covered, right = {}, []
    for k, (kind, state) in enumerate(zip(truth.motion, (states[i] for i in order), strict=True)):
        right.append([str(kind), state["motion"]])
        if kind == state["motion"]:
            size = "K" if kind == "fractional" else "D"
            covered.setdefault(f"{size}, {kind}", []).append(holds(state[size], truth.D[k]))
            if name := SHAPES.get(kind):
                covered.setdefault(name, []).append(holds(state[name], getattr(truth, name)[k]))
    return {"covered": covered, "kinds": right}


def main():
    rows = run_all(simulate, judge, 60)
    pairs = [pair for row in rows for pair in row.get("kinds", [])]
    overall = {
        "Count right": share(row["count"] == row["true_count"] for row in rows),
        "Kind right": share(true == found for true, found in pairs),
        "Fit check passed": share(row["fit_check"] for row in rows),
    }
    confusion = [
        {"True kind": true} | {kind: pairs.count([true, kind]) for kind in nb.MOTIONS}
        for true in nb.MOTIONS
    ]
    covered = [{"Parameter": k, "Covered": v} for k, v in sorted(coverage(rows).items())]
    tables = [[overall], confusion, covered]
    common.save_results("motion_coverage", {"tables": tables, "simulations": rows})
    parts = [DESIGN, *map(common.markdown_table, tables)]
    common.save_page("motion_coverage", "Kinds of motion and their 95% intervals", parts)


if __name__ == "__main__":
    main()
