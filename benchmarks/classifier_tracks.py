"""The recurrent network on tracks from andi-datasets, which it was neither trained nor tuned on."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.as_read import tracks_as_read
from benchmarks.common import RESULTS, markdown_table, save_page, save_results, shared_folder
from nobias_ppl.classifier.kinds import FREE_TYPES as TYPES
from nobias_ppl.classifier.whole_tracks import classify_tracks
from nobias_ppl.tracks.readers.read_tracks import read_tracks
from nobias_ppl.tracks.simulate.switching import simulate_tracks

NAME = "classifier_tracks"
COLUMNS = [f"p_{name}" for name in TYPES]
RADII = (1, 2, 4)
# Steps, noise, the accuracy that we aim for, and that of the original NOBIAS network.
CASES = (
    (40, 0.0, 91.5, 81.9),
    (40, 0.1, None, None),
    (40, 0.5, 87.0, 75.0),
    (40, 1.0, 78.5, 45.4),
    (20, 0.0, 88.0, None),
    (20, 0.5, None, None),
    (10, 0.0, None, None),
    (10, 0.5, None, None),
    (5, 0.0, None, None),
)


def classify(positions: np.ndarray, **camera: float) -> tuple[np.ndarray, ...]:
    """Type probabilities, alpha and confinement of (tracks, points, 2) positions, as a user's."""
    count, points, _ = positions.shape
    spots = pd.DataFrame(positions.reshape(-1, 2).astype(float), columns=["x", "y"])
    spots["track"], spots["frame"] = np.divmod(np.arange(count * points), points)
    tracks = read_tracks(spots, unit="um", frame_interval=1.0, **camera)
    table = classify_tracks(tracks)
    return table[COLUMNS].to_numpy(), table["alpha"].to_numpy(), table["confinement"].to_numpy()


def calibration_error(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """Mean gap between confidence and accuracy, over ten equal bins of confidence."""
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == truth
    gaps = np.bincount(np.minimum(confidence * 10, 9).astype(int), confidence - right)
    return np.abs(gaps).sum() / len(truth)


def score(data: Any, steps: int, noise: float, **camera: float) -> dict[str, Any]:
    positions = (data["clean"] + noise * data["unit_noise"])[:, : steps + 1]
    probabilities, alpha, confinement = classify(positions, **camera)
    truth, called = data["label"], probabilities.argmax(axis=1)
    confusion = np.array([np.bincount(called[truth == kind], minlength=4) for kind in range(4)])
    superdiffusive = (truth == 1) & (data["alpha"] > 1)
    return {
        "accuracy": 100 * np.mean(called == truth),
        "calibration_error": 100 * calibration_error(probabilities, truth),
        "alpha_error": np.abs(alpha - data["alpha"]).mean(),
        "superdiffusive_fbm_recall": 100 * np.mean(called[superdiffusive] == 1),
        "called_confined": 100 * np.mean(confinement > 0.5),
        "confusion": 100 * confusion / confusion.sum(axis=1, keepdims=True),
    }


def measure() -> dict[str, Any]:
    data = dict(np.load(shared_folder() / "data/anomalous/andi_test.npz"))
    cases = [
        {
            "steps": steps,
            "noise": noise,
            "target": target,
            "original": original,
            "told": score(data, steps, noise, localization_error=noise, exposure=0.0),
            "told_noise_only": score(data, steps, noise, localization_error=noise),
            "blind": score(data, steps, noise),
        }
        for steps, noise, target, original in CASES
    ]
    misstated = {
        factor: score(data, 40, 0.5, localization_error=0.5 * factor, exposure=0.0)["accuracy"]
        for factor in (0.5, 0.8, 1.25, 2.0)
    }
    cameras = {
        "told both": {"localization_error": 0.0, "exposure": 1.0},
        "told the noise only": {"localization_error": 0.0},
        "blind": {},
    }
    blurred = {
        name: 100 * np.mean(classify(data["bm_blur"], **camera)[0].argmax(axis=1) == 0)
        for name, camera in cameras.items()
    }
    return {
        "cases": cases,
        "misstated_noise": misstated,
        "blurred_bm_called_bm": blurred,
        "corrals": [corrals(steps) for steps in (10, 20, 40, 100)],
    }


def corrals(steps: int) -> dict[str, Any]:
    row: dict[str, Any] = {"Steps": steps}
    for radius in RADII:
        camera = {"frame_interval": 1, "localization_error": 0.2}
        tracks, _ = simulate_tracks(
            [0.5], radius=[radius], n_tracks=1000, n_steps=steps, random_seed=1, **camera
        )
        table = classify_tracks(tracks_as_read(replace(tracks, localization_error=0.2)))
        row[f"Radius {radius}"] = 100 * (table["confinement"] > 0.5).mean()
    return row


def plot_confusion(cases: list[dict[str, Any]]) -> None:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    shown = [case for case in cases if case["original"]]
    for axes, case in zip(figure.subplots(1, len(shown)), shown, strict=True):
        confusion = np.array(case["told"]["confusion"])
        axes.imshow(confusion, cmap="Blues", vmin=0, vmax=100)
        for (row, column), share in np.ndenumerate(confusion):
            ink = "white" if share > 50 else "black"
            axes.text(column, row, f"{share:.1f}", ha="center", va="center", color=ink)
        axes.set(xticks=range(4), xticklabels=TYPES, yticks=range(4), yticklabels=TYPES)
        axes.set(xlabel="Called (%)", ylabel="Truth", title=f"40 steps, noise {case['noise']:g}")
    figure.savefig(RESULTS / f"{NAME}.png", dpi=110)


def main() -> None:
    results = save_results(NAME, measure())
    plot_confusion(results["cases"])
    accuracy = [
        {
            "Steps": case["steps"],
            "Noise": case["noise"],
            "Told noise and exposure": case["told"]["accuracy"],
            "Told noise only": case["told_noise_only"]["accuracy"],
            "Blind": case["blind"]["accuracy"],
            "Target": case["target"],
            "Original network": case["original"],
        }
        for case in results["cases"]
    ]
    quality = [
        {
            "Steps": case["steps"],
            "Noise": case["noise"],
            "Calibration error (points)": [
                case[way]["calibration_error"] for way in ("told", "blind")
            ],
            "Mean absolute error of α": [case[way]["alpha_error"] for way in ("told", "blind")],
            "Wrongly over 0.5 in `confinement` (%)": [
                case[way]["called_confined"] for way in ("told", "blind")
            ],
            "Superdiffusive FBM called FBM (%)": [
                case[way]["superdiffusive_fbm_recall"] for way in ("told", "blind")
            ],
        }
        for case in results["cases"]
    ]
    blocks = [
        "The test set has 1,000 tracks of each type from andi-datasets 2.1.13. Noise is in units "
        "of a track's RMS step. An accuracy has a sampling error of about 0.5 points. The figures "
        "for the original NOBIAS network were measured separately, on the same tracks.",
        "## Accuracy (%)",
        markdown_table(accuracy),
        "## Confusion, told the noise and exposure",
        "The counterpart of Figure S2 in the NOBIAS paper.",
        f"![Confusion matrices]({NAME}.png)",
        "## Calibration and exponent",
        "Each cell gives the figure when told the noise and exposure, then when blind.",
        markdown_table(quality),
        "## Accuracy (%) at 40 steps and noise 0.5, when the stated noise is wrong",
        markdown_table([{f"× {key}": value for key, value in results["misstated_noise"].items()}]),
        "## Fully blurred BM called BM (%), of 2,000 tracks",
        markdown_table([results["blurred_bm_called_bm"]]),
        "## Confined tracks whose `confinement` is over 0.5 (%)",
        "1,000 tracks a cell from our own simulator, fully blurred, with the camera stated. The "
        "radius of the disc, and the noise of 0.2, are in units of a free step along one axis.",
        markdown_table(results["corrals"]),
    ]
    save_page(NAME, "Classifying whole tracks", blocks)


if __name__ == "__main__":
    main()
