"""Residence times by GRIDLib and by the two-exponential correction.

Both get the tracks that ``read_stays`` calls bound, so only the fits are compared.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import label
from scipy.optimize import curve_fit

from benchmarks.common import run_measured
from nobias_ppl.tracks.residence.stays import Stays

LEAST_PEAK = 1e-3


def survival_curves(stays: Stays, condition: str) -> dict[str, dict[str, list[float]]]:
    """By interval, the number of tracks that last at least each time. The cells are pooled."""
    cells = stays.cells[stays.cells["condition"] == condition]
    curves = {}
    for interval, group in cells.groupby("frame_interval"):
        tracks = stays.tracks[
            stays.tracks["cell"].isin(group.index) & (stays.tracks["bound"] > 0.5)
        ]
        counts = np.cumsum(np.bincount(tracks["span"])[::-1])[::-1]
        lags = np.arange(tracks["span"].min(), len(counts))
        curves[f"{interval:g}"] = {
            "time": (interval * lags).tolist(),
            "value": counts[lags].tolist(),
        }
    return curves


def two_exponential_times(stays: Stays, condition: str) -> list[float]:
    """Fit two exponentials to each curve, and take the control's slow rate from both rates."""
    (own,), (control,) = (survival_curves(stays, x).values() for x in (condition, stays.control))
    rates = _two_rates(own) - _two_rates(control).min()
    return sorted(1 / rates[rates > 0])


def _two_rates(curve: dict[str, list[float]]) -> np.ndarray:
    time = np.subtract(curve["time"], curve["time"][0])
    share = np.divide(curve["value"], curve["value"][0])

    def model(t: np.ndarray, fast_share: float, fast: float, slow: float) -> np.ndarray:
        return fast_share * np.exp(-fast * t) + (1 - fast_share) * np.exp(-slow * t)

    typical = 1 / np.trapezoid(share, time)
    start, bounds = (0.5, 3 * typical, typical / 2), (0, (1, np.inf, np.inf))
    return curve_fit(model, time, share, start, bounds=bounds, max_nfev=10_000)[0][1:]


def gridlib_times(python: Path, experiments: list[dict[str, Any]]) -> tuple[list[list[float]], str]:
    """The times of GRIDLib's peaks for some ``survival_curves``, and its version."""
    with tempfile.TemporaryDirectory() as folder:
        job, answer = Path(folder, "job.json"), Path(folder, "answer.json")
        job.write_text(json.dumps(experiments))
        run_measured([python, Path(__file__).parent / "peers" / "call_gridlib.py", job, answer])
        found = json.loads(answer.read_text())
    return [_peaks(one["rates"], one["weights"]) for one in found["answers"]], found["version"]


def _peaks(rates: list[float], weights: list[float]) -> list[float]:
    """A peak is a run of neighbouring rates with some weight, at its mean log rate."""
    table = pd.DataFrame({"weight": weights, "moment": np.multiply(weights, np.log(rates))})
    used = table["weight"] > LEAST_PEAK / 100
    peaks = table[used].groupby(label(used)[0][used]).sum().query("weight >= @LEAST_PEAK")
    return sorted(np.exp(-peaks["moment"] / peaks["weight"]))
