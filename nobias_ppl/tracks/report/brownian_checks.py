"""Checks of fits without a group ``checks``: the paper's model, and results of format 1."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from nobias_ppl.page.content import Plot, color, new_figure
from nobias_ppl.tracks.report.check_plots import jump_histogram
from nobias_ppl.tracks.report.predictive import (
    StepLaw,
    Steps,
    observed_correlation,
    predict_jumps,
    predicted_correlation,
)
from nobias_ppl.tracks.states.histograms import jump_edges, jump_shares

_JUMP_LAGS = (1, 2, 4)
_CORRELATION_LAGS = np.arange(1, 6)
_PREDICTED_JUMPS = 100_000
_MIN_JUMPS = 20


def _independent(law: StepLaw) -> bool:
    return not (law.noise.any() or law.covariance.any())


def jump_plot(law: StepLaw, steps: Steps, names: Sequence[str]) -> Plot | None:
    lags = [lag for lag in _JUMP_LAGS if lag == 1 or len(steps.runs(lag)) >= _MIN_JUMPS]
    observed = [np.linalg.norm(steps.jumps(steps.runs(lag), lag), axis=1) for lag in lags]
    rng, edges, parts = np.random.default_rng(0), jump_edges(observed), []
    for lag in lags:
        jumps, first_states = predict_jumps(law, steps, lag, _PREDICTED_JUMPS, rng)
        weights = np.eye(len(names))[first_states]
        parts.append(jump_shares(np.linalg.norm(jumps, axis=1), edges, weights))
    variables = {
        "observed_histogram": (
            ("jump_lag", "jump_bin"),
            [jump_shares(x, edges)[0] for x in observed],
        ),
        "predicted_histogram": (("jump_lag", "state", "jump_bin"), parts),
    }
    checks = xr.Dataset(variables, {"jump_lag": lags, "jump_edge": edges})
    plot = jump_histogram(checks, steps.tracks.frame_interval, names)
    misfit = " This fit takes steps as independent, so blur and noise also show as misfit."
    return plot and replace(
        plot, name="jump_lengths", caption=plot.caption + misfit * _independent(law)
    )


def correlation_plot(law: StepLaw, steps: Steps, names: Sequence[str]) -> Plot | None:
    """None if the tracks are too short to pair any state's steps."""
    found = np.array([observed_correlation(steps, lag) for lag in _CORRELATION_LAGS.tolist()])
    if np.isnan(found[:, 0]).all():
        return None
    predicted = np.outer(_CORRELATION_LAGS == 1, predicted_correlation(law, steps))
    count = predicted.shape[1]
    rows = math.ceil(count / 5)
    columns = math.ceil(count / rows)
    figure = new_figure(min(9.0, 1.5 + 3 * columns), 0.5 + 2.2 * rows)
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False)
    for state, axes in enumerate(panels.flat):
        if state >= count:
            axes.remove()
            continue
        axes.plot(_CORRELATION_LAGS, predicted[:, state], "k--", linewidth=1, label="Predicted")
        axes.errorbar(
            _CORRELATION_LAGS, found[:, 0, state], 1.96 * found[:, 1, state], fmt="o",
            markersize=4, color=color(state), label="Observed, with 95% interval",
        )  # fmt: skip
        few = " (too few pairs)" if np.isnan(found[:, 0, state]).all() else ""
        axes.set(title=names[state] + few, xlabel="Lag (frames)", xticks=_CORRELATION_LAGS)
    for axes in panels[:, 0]:
        axes.set_ylabel("Correlation of steps")
    low, high = panels[0, 0].get_ylim()
    panels[0, 0].set_ylim(min(low, -0.2), max(high, 0.2))
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    caption = (
        "Step autocorrelation in each state. Localization error pulls lag 1 toward −0.5, and "
        "motion blur pushes it toward 0.25. Brownian motion has none from lag 2 on: negative "
        "values there point to confinement or subdiffusion, positive ones to directed motion."
    )
    if _independent(law):
        caption += " This fit takes steps as independent, so it predicts none at lag 1 either."
    lag, state_of = np.indices(predicted.shape).reshape(2, -1)
    numbers = {"state": state_of, "lag": _CORRELATION_LAGS[lag], "predicted": predicted.ravel()}
    numbers |= {"observed": found[:, 0].ravel(), "standard_error": found[:, 1].ravel()}
    return Plot("step_correlation", figure, caption, pd.DataFrame(numbers))
