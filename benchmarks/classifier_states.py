"""Types of diffusion end to end: simulate, fit, cut by the inferred labels, and classify."""

from typing import Any

import numpy as np

from benchmarks.as_read import tracks_as_read
from benchmarks.common import markdown_table, save_page, save_results
from nobias_ppl.classifier.kinds import TYPES
from nobias_ppl.classifier.pooling import ANOMALOUS_LEVEL, decide, pool
from nobias_ppl.classifier.states import classify_states
from nobias_ppl.classifier.training.experiments import known_states
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.fit import approximate_fit, fit_tracks
from nobias_ppl.tracks.simulate.anomalous import Motion, simulate_mixture
from nobias_ppl.tracks.simulate.switching import simulate_tracks

NAME = "classifier_states"
MODELS = ("camera", "paper")
VERDICTS = (*TYPES, "undetermined")
# Each state's true motion, and its row of Table S4 in the NOBIAS paper: % BM, FBM, CTRW and LW.
MIXTURES = {
    "Table S1": [
        (Motion("FBM", 0.045, 0.5), (6.04, 90.35, 2.71, 0.90)),
        (Motion("BM", 0.9), (90.06, 1.57, 0.66, 7.71)),
    ],
    "Table S2": [
        (Motion("FBM", 0.015, 0.5), (4.41, 90.89, 3.63, 1.07)),
        (Motion("BM", 0.135), (91.44, 0.59, 0.23, 7.73)),
        (Motion("BM", 0.54), (81.60, 0.92, 0.75, 16.73)),
        (Motion("FBM", 2.21, 1.5), (0.33, 82.59, 15.26, 1.82)),
    ],
}
BROWNIAN_D = ((0.135, 1.8), (0.015, 0.15, 1.5), (0.009, 0.09, 0.54, 2.25), (0.002, 0.5))
# Tracks, steps a track, the probability of switching in a frame, and the error in µm.
BROWNIAN_DESIGNS = (
    (2000, 10, 0.1, 0.02),
    (600, 30, 0.05, 0.04),
    (300, 10, 0.05, 0.03),
    (400, 50, 0.1, 0.01),
)
HELD_OUT_SEED = 1000  # The shipped weights come from seed 0.
HELD_OUT = {"camera": 12, "paper": 50, "known": 400}
CUT_BY = {
    "camera": "`approximate_fit` of the camera model",
    "paper": "the paper's model",
    "known": "their known parameters",
}
BANDS = (0, 0.6, 0.8, 0.9, 0.97, 1)


def fitted_states(tracks: Tracks, model: str) -> list[dict[str, Any]]:
    tracks = tracks_as_read(tracks)
    if model == "camera":
        idata = approximate_fit(tracks, draws=100, max_states=5, random_seed=1)
    else:
        idata = fit_tracks(
            tracks, model=model, chains=1, draws=100, random_seed=1, progressbar=False
        )
    D = idata["states"]["D"].mean(("chain", "draw")).to_numpy()
    return [{"D": value, **answer} for value, answer in zip(D, classify_states(idata), strict=True)]


def paper_mixtures() -> dict[str, Any]:
    results = {}
    for name, states in MIXTURES.items():
        tracks, _ = simulate_mixture([motion for motion, _ in states], random_seed=1)
        results[name] = {model: fitted_states(tracks, model) for model in MODELS}
    return results


def brownian_states() -> dict[str, list[dict[str, Any]]]:
    results: dict[str, list[dict[str, Any]]] = {model: [] for model in MODELS}
    cases = [(D, *design) for D, design in zip(BROWNIAN_D, BROWNIAN_DESIGNS, strict=True)]
    for seed, (D, n_tracks, n_steps, switching, error) in enumerate(cases):
        tracks, _ = simulate_tracks(
            D,
            rates=np.full((len(D), len(D)), switching / 0.04 / (len(D) - 1)),
            n_tracks=n_tracks,
            n_steps=n_steps,
            frame_interval=0.04,
            localization_error=error,
            random_seed=seed,
        )
        for model in MODELS:
            for state in fitted_states(tracks, model):
                kept = {key: state[key] for key in ("D", "diffusion_type")}
                kept["anomalous"] = state["type_probabilities"]["BM"] <= 1 - ANOMALOUS_LEVEL
                results[model].append({"simulation": seed, **kept})
    return results


def held_out_states(model: str) -> dict[str, Any]:
    experiments = (known_states(HELD_OUT_SEED, index, model) for index in range(HELD_OUT[model]))
    states = [state for found in experiments for state in found if state.cut == model]
    probabilities, alpha = map(np.array, zip(*(pool(s.evidence) for s in states), strict=True))
    truth = np.array([state.motion.kind for state in states])
    verdict = np.array([decide(row) for row in probabilities])
    confidence, right = probabilities.max(axis=1), np.array(TYPES)[probabilities.argmax(1)] == truth
    bands = np.digitize(confidence, BANDS[1:-1])
    return {
        "verdicts": [
            {"Truth": kind, **{name: np.sum(verdict[truth == kind] == name) for name in VERDICTS}}
            for kind in TYPES
        ],
        "calibration": [
            {
                "Highest probability": f"{BANDS[band]} to {BANDS[band + 1]}",
                "States": len(stated := confidence[bands == band]),
                "Mean probability": stated.mean(),
                "Share right": right[bands == band].mean(),
                "Its standard error, if calibrated": np.sqrt(stated @ (1 - stated)) / len(stated),
            }
            for band in np.unique(bands)
        ],
        "alpha_error": np.abs(alpha - [state.motion.alpha for state in states]).mean(),
    }


def mixture_rows(name: str, found: dict[str, list[dict[str, Any]]]) -> list[dict[str, Any]]:
    rows = []
    for index, (motion, published) in enumerate(MIXTURES[name]):
        rows.append((index, "truth", motion.D, motion.kind, motion.alpha, [None] * 5))
        rows.append(
            (index, "published", None, TYPES[np.argmax(published)], None, (*published, None))
        )
    for model, states in found.items():
        for index, state in enumerate(states):
            shares = [round(100 * p, 1) for p in state["type_probabilities"].values()]
            answer = (state["D"], state["diffusion_type"], state["alpha"], shares)
            rows.append((index, f"ours, {model} model", *answer))
    header = ("State", "Source", "D (µm²/s)", "Type", "α", *(f"{kind} (%)" for kind in TYPES))
    rows.sort(key=lambda row: row[0])
    return [dict(zip(header, (*row[:-1], *row[-1]), strict=True)) for row in rows]


def main() -> None:
    results = save_results(
        NAME,
        {
            "mixtures": paper_mixtures(),
            "brownian": brownian_states(),
            "held_out": {model: held_out_states(model) for model in HELD_OUT},
        },
    )
    blocks = [
        "The camera model was fitted by `approximate_fit` with at most 5 states, and the paper's "
        "model by one short chain.",
        "## The paper's mixtures (Table S4)",
        "500 tracks of 100 steps, Δt = 0.04 s, 1% switching a frame, no blur and no noise. The fit "
        "is not told the camera. The true D is the one-step variance over 2Δt. For an FBM state "
        "neither model's D is that one: the camera model's is read at a longer lag, and the "
        "paper's takes the memory for blur or noise.",
    ]
    for name, found in results["mixtures"].items():
        counts = ", ".join(f"{len(states)} by the {model} model" for model, states in found.items())
        blocks += [f"### The mixture of {name}", f"States found: {counts}."]
        blocks.append(markdown_table(mixture_rows(name, found)))
    false_alarms = [
        {
            "Model": model,
            "States": len(states),
            **{name: sum(state["diffusion_type"] == name for state in states) for name in VERDICTS},
            "Called anomalous (%)": 100 * np.mean([state["anomalous"] for state in states]),
        }
        for model, states in results["brownian"].items()
    ]
    blocks += [
        "## Purely Brownian data",
        "Four simulations of 2 to 4 states, with full blur and 10 to 40 nm of noise. The target is "
        "at most 5% of states called anomalous.",
        markdown_table(false_alarms),
        "## Random experiments",
        "Fresh experiments from the distribution that pooling was fitted on. The counts are of "
        "inferred states with enough data to be judged, and a state's truth is the commonest true "
        "motion among its steps.",
    ]
    for model, found in results["held_out"].items():
        blocks += [
            f"### {HELD_OUT[model]} experiments, cut by {CUT_BY[model]}",
            markdown_table(found["verdicts"]),
            markdown_table(found["calibration"]),
            f"The mean absolute error of α is {found['alpha_error']:.3f}.",
        ]
    save_page(NAME, "Classifying inferred states", blocks)


if __name__ == "__main__":
    main()
