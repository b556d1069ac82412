"""Checks of fits without a group ``checks``: the paper's model, and results of format 1."""

import math

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator, PercentFormatter

from nobias_ppl.page.content import Plot, color, new_figure, number
from nobias_ppl.tracks.report.predictive import (
    StepLaw,
    Steps,
    observed_correlation,
    predict_jumps,
    predicted_correlation,
)

_JUMP_LAGS = (1, 2, 4)
_CORRELATION_LAGS = np.arange(1, 6)
_PREDICTED_JUMPS = 100_000
_MIN_JUMPS = 20


def _independent(law: StepLaw) -> bool:
    return not (law.noise.any() or law.covariance.any())


def jump_plot(law: StepLaw, steps: Steps) -> Plot:
    lags = [lag for lag in _JUMP_LAGS if lag == 1 or len(steps.runs(lag)) >= _MIN_JUMPS]
    rng, numbers = np.random.default_rng(0), []
    figure = new_figure(min(9.0, 4.5 * len(lags)), 3.2)
    panels = figure.subplots(1, len(lags), sharey=True, squeeze=False)[0]
    for axes, lag in zip(panels, lags, strict=True):
        observed = np.linalg.norm(steps.jumps(steps.runs(lag), lag), axis=1)
        jumps, first_states = predict_jumps(law, steps, lag, _PREDICTED_JUMPS, rng)
        predicted = np.linalg.norm(jumps, axis=1)
        if lag == 1:
            low, high = np.quantile(np.append(observed, predicted).clip(min=1e-9), [0.004, 0.9995])
            bins = int(np.clip(np.sqrt(len(observed)), 10, 40))
            edges = np.geomspace(low, 2.5 * high, bins + 1)
            middles = np.sqrt(edges[1:] * edges[:-1])
        shares = np.histogram(observed, edges)[0] / len(observed)
        axes.stairs(shares, edges, fill=True, color="#cfd5dd", label="Observed")
        parts = [
            np.histogram(predicted[first_states == state], edges)[0] / len(predicted)
            for state in range(law.variance.shape[1])
        ]
        axes.plot(middles, sum(parts), color="black", linewidth=1.4, label="Predicted", zorder=3)
        for state, part in enumerate(parts if len(parts) > 1 else []):
            axes.plot(middles, part, color=color(state), linewidth=1, label=f"State {state}")
        columns = {"lag": lag, "length": middles, "observed": shares, "predicted": sum(parts)}
        numbers.append(pd.DataFrame(columns | {f"state_{k}": x for k, x in enumerate(parts)}))
        milliseconds = number(1000 * lag * steps.tracks.frame_interval)
        title = f"{lag} frame{'s' * (lag > 1)} ({milliseconds} ms), {len(observed):,} jumps"
        axes.set(xscale="log", xlabel="Jump length (µm)", title=title)
    panels[0].set_ylabel("Share of jumps")
    panels[0].yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    panels[0].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    caption = (
        "Jump lengths. The black line should follow the grey bars at every lag; a coloured line is "
        "its part that starts in one state. If observed jumps fall short as the lag grows, motion "
        "is confined or fast molecules leave the focal plane. If they run beyond, motion is "
        "directed or the sample drifts."
    )
    if _independent(law):
        caption += " This fit takes steps as independent, so blur and noise also show as misfit."
    return Plot("jump_lengths", figure, caption, pd.concat(numbers))


def correlation_plot(law: StepLaw, steps: Steps) -> Plot | None:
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
        axes.set(title=f"State {state}{few}", xlabel="Lag (frames)", xticks=_CORRELATION_LAGS)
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
