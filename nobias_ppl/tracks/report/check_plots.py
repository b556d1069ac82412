"""Figures of a fit's group ``checks``: the tracks, beside tracks that the fitted model draws."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from nobias_ppl.page.chain_plots import CHAIN_COLORS
from nobias_ppl.page.content import Plot, Table, color, estimate, new_figure, number
from nobias_ppl.tracks.states.histograms import ANGLE_EDGES


def verdict_table(fit_check: dict[str, Any]) -> Table:
    rows = [
        [
            check["description"].removeprefix("the ").capitalize()
            + " (µm)" * check["name"].startswith("jump"),
            number(check["observed"]),
            estimate(check["predicted"]),
            "passed" if check["passed"] else "FAILED",
        ]
        for check in fit_check["checks"]
    ]
    caption = (
        "A prediction has the range of 95% of the simulated data sets. A check fails only if it "
        "lies far outside that range, and the difference is large enough to matter."
    )
    return Table(["Check", "Observed", "Predicted", "Verdict"], rows, caption)


def jump_histogram(checks: xr.Dataset, frame_interval: float, names: Sequence[str]) -> Plot | None:
    if "observed_histogram" not in checks:
        return None
    lags, edges, numbers = checks["jump_lag"].data, checks["jump_edge"].data, []
    middles = np.sqrt(edges[1:] * edges[:-1])
    figure = new_figure(min(9.0, 4.3 * len(lags)), 2.8 + 0.2 * math.ceil(len(names) / 2))
    panels = figure.subplots(1, len(lags), sharey=True, squeeze=False)[0]
    for axes, lag, observed, parts in zip(
        panels,
        lags,
        checks["observed_histogram"].data,
        checks["predicted_histogram"].data,
        strict=True,
    ):
        axes.stairs(observed, edges, fill=True, color="#cfd5dd", label="Observed")
        axes.plot(middles, sum(parts), color="black", linewidth=1.2, label="Predicted", zorder=3)
        for state, part in enumerate(parts if len(parts) > 1 else []):
            axes.plot(middles, part, color=color(state), linewidth=0.9, label=names[state])
        columns = {"lag": lag, "length": middles, "observed": observed, "predicted": sum(parts)}
        numbers.append(pd.DataFrame(columns | {f"state_{k}": x for k, x in enumerate(parts)}))
        title = f"{lag} frame{'s' * int(lag > 1)} ({number(1000 * lag * frame_interval)} ms)"
        axes.set(xscale="log", xlabel="Jump length (µm)", title=title)
    panels[0].set_ylabel("Share of jumps")
    panels[0].yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    panels[0].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    marks = panels[0].get_legend_handles_labels()
    figure.legend(*marks, loc="outside lower center", ncols=min(len(lags) + 1, 3))
    caption = (
        "Jump lengths, with the fit over them. The black line should follow the grey bars at every "
        "lag; a coloured line is its part that starts in one state. If observed jumps fall short "
        "as the lag grows, motion is confined or fast molecules leave the focal plane. If they "
        "run beyond, motion is directed or the sample drifts."
    )
    return Plot("jump_histogram", figure, caption, pd.concat(numbers))


def jump_plot(checks: xr.Dataset, frame_interval: float) -> Plot | None:
    if not checks.sizes["jump_lag"]:
        return None
    figure, share, numbers = new_figure(height=3.3), checks["probability"].data, []
    curves, ratios = figure.subplots(1, 2)
    for index, lag in enumerate(checks["jump_lag"].data):
        observed, replicates = checks["observed_jumps"][index], checks["predicted_jumps"][:, index]
        lower, middle, upper = np.quantile(replicates, [0.025, 0.5, 0.975], axis=0)
        shade, label = CHAIN_COLORS[index], f"{number(1000 * lag * frame_interval)} ms"
        curves.plot(observed, share, ".", color=shade, markersize=4)
        curves.plot(middle, share, color=shade, linewidth=1, label=label)
        ratios.fill_between(share, lower / middle, upper / middle, color=shade, alpha=0.12, lw=0)
        ratios.plot(share, observed / middle, ".", color=shade, markersize=4)
        columns = {"lag": lag, "fraction": share, "observed": observed.data, "predicted": middle}
        numbers.append(pd.DataFrame(columns | {"lower": lower, "upper": upper}))
    curves.set(xscale="log", xlabel="Jump length (µm)", ylabel="Jumps up to this length")
    curves.yaxis.set_major_formatter(PercentFormatter(1))
    curves.legend(title="Lag")
    ratios.axhline(1, color="0.4", linewidth=0.8)
    ratios.set(yscale="log", xlabel="Percentile of the jumps", ylabel="Observed / predicted length")
    ratios.xaxis.set_major_formatter(PercentFormatter(1, symbol=""))
    caption = (
        "Jump lengths at several lags. On the left, the observed points should follow the "
        "predicted lines. On the right, they should mostly stay in the band of their colour, which "
        "holds 95% of the simulated data sets. Jumps that fall short as the lag grows suggest "
        "confinement, and jumps that run beyond suggest directed motion or drift."
    )
    return Plot("jump_lengths", figure, caption, pd.concat(numbers))


def correlation_plot(checks: xr.Dataset) -> Plot | None:
    turns = checks.isel(check=checks["statistic"].data == "step_correlation")
    if not turns.sizes["check"]:
        return None
    lower, middle, upper = np.quantile(turns["predicted"], [0.025, 0.5, 0.975], axis=0)
    figure, lags = new_figure(5.5, 2.4), turns["frames"].data
    axes = figure.subplots()
    axes.vlines(lags, lower, upper, color="#cfd5dd", linewidth=12, label="Predicted (95%)")
    axes.plot(lags, turns["observed"], "ko", markersize=4, label="Observed")
    axes.axhline(0, color="0.4", linewidth=0.8, zorder=0)
    axes.set(xlabel="Lag (frames)", ylabel="Correlation", xticks=lags, xmargin=0.15)
    figure.legend(loc="outside right upper")
    caption = (
        "The correlation of two steps of a track. Localization error makes lag 1 negative, "
        "and motion blur positive. From lag 2 on, negative values point to confinement or "
        "subdiffusion, and positive ones to directed motion."
    )
    numbers = {"lag": lags, "observed": turns["observed"].data, "predicted": middle}
    numbers |= {"lower": lower, "upper": upper}
    return Plot("step_correlation", figure, caption, pd.DataFrame(numbers))


def _state_panels(names: Sequence[str]) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(len(names) / 4)
    columns = math.ceil(len(names) / rows)
    figure = new_figure(min(9.0, 1.1 + 2.7 * columns), 0.5 + 2.5 * rows)
    return figure, [
        figure.add_subplot(rows, columns, k + 1, title=name) for k, name in enumerate(names)
    ]


def angle_plot(
    observed: np.ndarray, replicates: np.ndarray | None, names: Sequence[str]
) -> Plot | None:
    """``observed`` is (states, bins), and ``replicates`` has one such for each simulation."""
    if not np.isfinite(observed).any():
        return None
    (figure, panels), numbers = _state_panels(names), []
    middles, even = (ANGLE_EDGES[1:] + ANGLE_EDGES[:-1]) / 2, 1 / observed.shape[1]
    for k, axes in enumerate(panels):
        values = {"state": k, "angle": middles, "observed": observed[k]}
        axes.bar(
            middles, observed[k], np.diff(ANGLE_EDGES), color=color(k), alpha=0.6, label="Observed"
        )
        if replicates is not None:
            values["predicted"] = pd.DataFrame(replicates[:, k]).mean().to_numpy()
            axes.plot(middles, values["predicted"], color="black", linewidth=1.2, label="Predicted")
        axes.axhline(even, color="0.4", linestyle="--", linewidth=0.8, label="No preference")
        if np.isnan(observed[k]).all():
            axes.text(90, even / 2, "Too few turns", ha="center")
        axes.set(xlabel="Angle between steps (°)", xlim=(0, 180), xticks=range(0, 181, 45))
        axes.set(ylim=(0, 1.15 * np.nanmax(observed)), ylabel="" if k else "Share of turns")
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        numbers.append(pd.DataFrame(values))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    caption = (
        "The angle between two successive steps in one state, in x and y: 0° goes straight on, and "
        "180° turns back. Localization error, confinement and subdiffusion favour turning back. "
        "Motion blur and directed motion favour going on."
    )
    if replicates is not None:
        caption += " The prediction allows for all of these, so the bars should follow it."
    return Plot("angles", figure, caption, pd.concat(numbers))


def msd_plot(checks: xr.Dataset, draws: xr.Dataset, names: Sequence[str]) -> Plot | None:
    """None if no state has enough runs of steps."""
    if not np.isfinite(checks["observed_msd"]).any():
        return None
    times = checks["msd_lag"].data * draws.attrs["frame_interval"]
    (figure, panels), numbers = _state_panels(names), []
    true = draws["msd"].median("sample").sel(lag=draws["lag"] <= 1.001 * times.max())
    for k, axes in enumerate(panels):
        observed = checks["observed_msd"].data[k]
        replicates = pd.DataFrame(checks["predicted_msd"].data[:, k])
        lower, mean, upper = replicates.agg(["min", "mean", "max"]).to_numpy()
        axes.fill_between(times, lower, upper, color=color(k), alpha=0.25, linewidth=0)
        axes.plot(times, mean, color=color(k))
        axes.plot(times, observed, "ko", markersize=4)
        axes.plot([0, *true["lag"].data], [0, *true.data[k]], "--", color="0.4", linewidth=1)
        axes.set(xlim=(0, None), ylim=(0, None), xlabel="Lag (s)", ylabel="" if k else "MSD (µm²)")
        axes.locator_params(nbins=4)
        values = {"state": k, "lag": times, "observed": observed, "predicted": mean}
        values |= {"lower": lower, "upper": upper}
        values["without_camera"] = np.interp(times, true["lag"], true.data[k])
        numbers.append(pd.DataFrame(values))
    marks = [
        Line2D([], [], color="black", marker="o", markersize=4, linestyle=""),
        Line2D([], [], color=color(0)),
        Line2D([], [], color="0.4", linestyle="--", linewidth=1),
    ]
    labels = ["Observed", "Predicted", "Without noise or blur"]
    figure.legend(marks, labels, loc="outside lower center", ncols=3)
    caption = (
        "Each state's mean squared displacement (MSD) along one axis, over the runs of steps that "
        "were assigned to it. The points should follow the coloured line, which comes from "
        "simulated tracks that were assigned in the same way. The band is the range of only a "
        "few simulations, so points may lie a little outside it."
    )
    return Plot("msd", figure, caption, pd.concat(numbers))
