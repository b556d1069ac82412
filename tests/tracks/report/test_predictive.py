"""The report's predictions, from formulas, against the simulator, which films real paths."""

import numpy as np
import pytest
from scipy.stats import ks_2samp

from nobias_ppl.tracks.report.predictive import (
    Steps,
    observed_correlation,
    predict_jumps,
    predicted_correlation,
    step_law,
)

SLOW_SWITCHING = {"n_tracks": 6000, "n_steps": 6, "rates": [[0, 0.1], [0.1, 0]], "missing": 0.05}


def mismatch(idata, lag):
    """The p-value of jumps along x, from the first of each track so that they are independent."""
    steps = Steps.from_fit(idata)
    first = steps.runs(lag)
    first = first[np.unique(steps.tracks.track_of_point[steps.points[first]], return_index=True)[1]]
    predicted, _ = predict_jumps(
        step_law(idata, steps), steps, lag, 50_000, np.random.default_rng(0)
    )
    return ks_2samp(np.abs(steps.jumps(first, lag)[:, 0]), np.abs(predicted[:, 0])).pvalue


@pytest.mark.parametrize("exposure", [0.0, 0.04])
@pytest.mark.parametrize("lag", [1, 2, 4])
def test_the_true_parameters_predict_the_jumps(known_fit, exposure, lag):
    idata = known_fit([[0.02, 0.01], [1.0, 3.0]], exposure=exposure, **SLOW_SWITCHING)
    assert mismatch(idata, lag) > 1e-3


def test_a_model_without_blur_is_seen_to_miss_at_longer_lags(known_fit):
    idata = known_fit([0.2, 2.0], model="paper", **SLOW_SWITCHING)
    assert mismatch(idata, 1) > 1e-3
    assert mismatch(idata, 4) < 1e-3


@pytest.mark.parametrize(("D", "expected"), [(1e-6, -0.5), (0.06, 0.1), (50.0, 0.25)])
def test_step_correlation_runs_from_noise_to_blur(known_fit, D, expected):
    idata = known_fit([D], n_tracks=2000, missing=0.05)
    steps = Steps.from_fit(idata)
    assert predicted_correlation(step_law(idata, steps), steps) == pytest.approx(
        expected, abs=0.005
    )
    for lag, wanted in ((1, expected), (2, 0)):
        [found], [error] = observed_correlation(steps, lag)
        assert error < 0.01
        assert found == pytest.approx(wanted, abs=4 * error)
