"""Whether a fit passes its checks, from the stored statistics of the data and their replicates."""

from typing import Any

import numpy as np
import xarray as xr

STANDARD_DEVIATIONS = 4
SMALLEST_MISFIT = {"jump_length": 0.03, "step_correlation": 0.02, "track_length": 0.05}
"""A smaller difference passes, however many steps show it. For a jump it is relative."""
_WORDS = {
    "jump_length": "the typical jump over {n} frame{s}",
    "step_correlation": "the correlation of steps {n} frame{s} apart",
    "track_length": "the share of tracks longer than {n} step{s}",
}


def fit_verdict(checks: xr.Dataset) -> dict[str, Any]:
    """``fit_check`` of the summary. A predicted value has the central 95% of the replicates."""
    rows = []
    for index in range(checks.sizes["check"]):
        check = checks.isel(check=index)
        statistic, frames = str(check["statistic"].item()), int(check["frames"])
        observed, predicted = float(check["observed"]), check["predicted"].data
        mean, spread = float(predicted.mean()), float(predicted.std(ddof=1))
        least = SMALLEST_MISFIT[statistic] * (mean if statistic == "jump_length" else 1)
        lower, upper = np.quantile(predicted, [0.025, 0.975]).tolist()
        rows.append(
            {
                "name": f"{statistic}_{frames}",
                "description": _WORDS[statistic].format(n=frames, s="s" * (frames != 1)),
                "observed": observed,
                "predicted": {"mean": mean, "lower": lower, "upper": upper},
                "passed": abs(observed - mean) <= max(STANDARD_DEVIATIONS * spread, least),
            }
        )
    return {"passed": all(row["passed"] for row in rows), "checks": rows}
