"""Figures of the states' posterior. ``draws`` is what ``state_draws`` returns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from nobias_ppl.page.chain_plots import CHAIN_COLORS
from nobias_ppl.page.content import Plot, color, new_figure, number
from nobias_ppl.tracks.report.wording import switching_rate
from nobias_ppl.tracks.states import distributions
from nobias_ppl.tracks.states.quantities import apparent_D, shares_of

_CLOUD_POINTS = 800
_TRACE_POINTS = 1000
_MAX_ARROWS = 14
_TYPE_COLORS = ("#d9dee5", "#8d99ae", "#4a5568", "#1c2430", "#b8a88a")


def spectrum_plot(draws: xr.Dataset, slow_below: float, names: Sequence[str]) -> Plot:
    parts, edges = distributions.spectrum(draws, shares_of(draws)), distributions.D_EDGES
    shown = distributions.occupied(parts, 0.01)
    D = distributions.middles(edges)[shown]
    density = parts[:, shown] / np.log10(edges[1] / edges[0])
    figure = new_figure(height=2.8)
    axes = figure.subplots()
    for state, part in enumerate(density):
        axes.fill_between(D, part, color=color(state), alpha=0.6, linewidth=0, label=names[state])
    axes.plot(D, density.sum(axis=0), color="black", linewidth=1)
    axes.axvline(
        slow_below, color="0.4", linestyle="--", linewidth=0.8, label=f"Limit, {slow_below:g} µm²/s"
    )
    axes.set(xscale="log", xlabel="D (µm²/s)", ylabel="Density (per decade)", ylim=(0, None))
    figure.legend(loc="outside right upper")
    caption = (
        "The spectrum of D. A peak's area is its state's fraction, and its width holds both the "
        "uncertainty of D and the differences between molecules. The dashed line divides slow "
        "from fast. Every peak is smoothed by 12% in D."
    )
    numbers = {"D": D} | {f"state_{k}": part for k, part in enumerate(density)}
    return Plot("spectrum", figure, caption, pd.DataFrame(numbers))


def cloud_plot(draws: xr.Dataset, unresolved: Sequence[bool], names: Sequence[str]) -> Plot:
    figure = new_figure(height=3.6)
    axes = figure.subplots()
    stride = -(-draws.sizes["sample"] // _CLOUD_POINTS)
    D, occupancy = apparent_D(draws)[::stride], draws["occupancy"].to_numpy()[::stride]
    for state, is_bound in enumerate(unresolved):
        axes.plot(
            D[:, state], occupancy[:, state], ".", color=color(state), markersize=3.5,
            markeredgewidth=0, alpha=0.3 if len(D) > 400 else 0.6, rasterized=True,
        )  # fmt: skip
        axes.plot(
            np.quantile(D[:, state], 0.975) if is_bound else D[:, state].mean(),
            occupancy[:, state].mean(), "<" if is_bound else "o", color=color(state),
            markersize=4.5, markeredgecolor="black", markeredgewidth=0.7,
            label=names[state],
        )  # fmt: skip
    positive = np.where(D > 0, D, np.nan)
    if np.isfinite(positive).any():
        lowest = np.nanquantile(positive[:, np.isfinite(positive).any(axis=0)], 0.01, axis=0).min()
        axes.set(xscale="log", xlim=(lowest / 1.5, np.nanmax(positive) * 1.5))
    axes.set(xlabel="D (µm²/s)", ylabel="Occupancy", ylim=(0, min(1.05, 1.15 * occupancy.max())))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    figure.legend(loc="outside right upper", markerscale=1.5)
    caption = (
        "D against occupancy. Each faint dot is a draw from the posterior, so a tight cloud is a "
        "well measured state. The outlined mark is its mean"
    )
    bounds = ", or the upper bound of a state too slow to resolve." if any(unresolved) else "."
    draw, state_of = np.indices(D.shape).reshape(2, -1)
    numbers = {"draw": draw, "state": state_of, "D": D.ravel(), "occupancy": occupancy.ravel()}
    return Plot("states", figure, caption + bounds, pd.DataFrame(numbers))


def single_state_plot(draws: xr.Dataset) -> Plot:
    figure = new_figure(4.3, 2.6)
    axes, D = figure.subplots(), apparent_D(draws).ravel()
    axes.stairs(*np.histogram(D, 30), fill=True, color=color(0))
    axes.set(xlabel="D (µm²/s)", ylabel="Draws")
    caption = "The posterior of D. The one state holds all the observed time."
    return Plot("states", figure, caption, pd.DataFrame({"D": D}))


def transition_plot(summary: Mapping[str, Any], names: Sequence[str]) -> Plot:
    occupancy = np.array([state["occupancy"]["mean"] for state in summary["states"]])
    count = len(occupancy)
    figure = new_figure(*{2: (6.5, 2.2), 3: (6.5, 3.6)}.get(count, (9.0, 5.6)))
    axes = figure.subplots()
    angles = np.pi / 2 + np.pi / count - 2 * np.pi * np.arange(count) / count
    centres = np.column_stack([np.cos(angles), np.sin(angles)])
    radii = (0.12 + 0.2 * np.sqrt(occupancy)) * min(1, 5 / count)
    circles = [Circle(centres[k], radii[k], color=color(k), label=names[k]) for k in range(count)]
    for state, circle in enumerate(circles):
        axes.add_patch(circle)
        axes.text(
            centres[state, 0], centres[state, 1], str(state), ha="center", va="center", size=10,
            weight="bold", color=_ink(color(state)),
        )  # fmt: skip
    leaving = np.array(summary["rates"], float) * (1 - np.eye(count))
    # Each state's likeliest exit comes first, so that none looks like a dead end.
    priority = leaving + (leaving == leaving.max(axis=1, keepdims=True)) * (leaving > 0)
    strongest = np.argsort(-priority, axis=None)[: min(_MAX_ARROWS, np.count_nonzero(leaving))]
    for source, target in zip(*np.unravel_index(strongest, leaving.shape), strict=True):
        rate = switching_rate(summary, source, target)
        if rate["mean"] is None:
            label, line = f"< {number(rate['upper'], 2)}", {"linewidth": 0.7, "linestyle": ":"}
        else:
            label = number(rate["mean"], 2)
            line = {"linewidth": 0.6 + 2.4 * rate["mean"] / leaving.max()}
        _arrow(axes, circles[source], circles[target], color(source), label, line)
    low, high = centres.min(axis=0) - 0.36, centres.max(axis=0) + 0.36
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    axes.set_axis_off()
    figure.legend(handles=circles, loc="outside right center")
    caption = (
        "Switches per second, as in the table below. A dotted arrow is only an upper bound, and a "
        "larger circle is a more occupied state."
    )
    if np.count_nonzero(leaving) > _MAX_ARROWS:
        caption += f" Only the main {_MAX_ARROWS} are drawn; the table gives every rate."
    numbers: dict[str, Any] = {"state": range(count), "occupancy": occupancy}
    numbers |= {
        f"to_{k}": column for k, column in enumerate(np.transpose(summary["transition_matrix"]))
    }
    for k in range(count):
        rates = [switching_rate(summary, source, k) for source in range(count)]
        numbers[f"rate_to_{k}"] = [rate["mean"] for rate in rates]
        numbers[f"rate_to_{k}_upper"] = [rate["upper"] for rate in rates]
    return Plot("transitions", figure, caption, pd.DataFrame(numbers))


def _ink(background: str) -> str:
    return "white" if np.dot(to_rgb(background), (0.3, 0.59, 0.11)) < 0.56 else "black"


def _arrow(
    axes: Axes, source: Circle, target: Circle, shade: str, label: str, line: dict[str, Any]
) -> None:
    bend, along = 0.16, 0.42  # Off the middle, so that crossing arrows' labels stay apart.
    start, end = np.array(source.center), np.array(target.center)
    axes.add_patch(
        FancyArrowPatch(
            source.center, target.center, patchA=source, patchB=target, shrinkA=3, shrinkB=3,
            arrowstyle="-|>", connectionstyle=f"arc3,rad={bend}", mutation_scale=11,
            color=shade, joinstyle="miter", **line,
        )
    )  # fmt: skip
    chord = end - start
    spot = start + along * chord + 2 * along * (1 - along) * bend * np.array([chord[1], -chord[0]])
    box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": shade, "linewidth": 0.6}
    axes.text(spot[0], spot[1], label, ha="center", va="center", bbox=box)


def dwell_plot(
    draws: xr.Dataset,
    is_bound: Sequence[bool],
    frame_interval: float,
    longest_track: float,
    names: Sequence[str],
) -> Plot:
    times = draws["dwell_time"].to_numpy()
    count = times.shape[1]
    figure = new_figure(height=1.1 + 0.32 * count)
    axes = figure.subplots()
    ceiling = 1000 * longest_track
    times = times.clip(frame_interval / 100, ceiling)
    bounds = np.quantile(times, [0.025, 0.25, 0.75, 0.975], axis=0)
    rows, shades = np.arange(count), [color(state) for state in range(count)]
    means = np.where(bounds[0] < ceiling, 1 / (1 / times).mean(axis=0), np.nan)
    beyond = (bounds[3] >= ceiling) | is_bound
    bounds[1:3, is_bound], means[is_bound] = np.nan, np.nan
    bounds[3, is_bound] = 3 * max(bounds[3].max(), longest_track)
    axes.hlines(rows, bounds[0], bounds[3], colors=shades, linewidth=1.2)
    axes.hlines(rows, bounds[1], bounds[2], colors=shades, linewidth=5)
    axes.plot(means, rows, "|", color="black", markersize=9)
    if beyond.any():
        axes.plot(bounds[3, beyond], rows[beyond], "k>", markersize=5, label="Or longer")
    for time, style, label in (
        (frame_interval, ":", "One frame"),
        (longest_track, "--", "Longest track"),
    ):
        axes.axvline(time, color="0.4", linestyle=style, linewidth=1, label=label)
    axes.set(xscale="log", xlabel="Mean dwell time (s)", ylim=(count - 0.4, -0.6))
    axes.set_yticks(rows, names)
    figure.legend(loc="outside right upper")
    caption = (
        "How long a molecule stays in each state, on average, with 50% and 95% "
        "intervals. A time near one frame is poorly resolved, and one beyond the longest "
        "track is extrapolated from rare switches. An arrow marks a lower bound."
    )
    numbers = {"state": rows, "mean": means, "lower": bounds[0], "lower_quartile": bounds[1]}
    numbers |= {"upper_quartile": bounds[2], "upper": np.where(beyond, np.inf, bounds[3])}
    return Plot("dwell_times", figure, caption, pd.DataFrame(numbers))


def count_plot(counts: np.ndarray, posterior: Mapping[str, float]) -> Plot:
    """``counts`` is (chain, draw)."""
    figure = new_figure(height=2.4)
    trace, bars = figure.subplots(1, 2, sharey=True, width_ratios=(4, 1))
    shown = np.arange(0, counts.shape[1], -(-counts.shape[1] // _TRACE_POINTS))
    offsets = np.linspace(-0.15, 0.15, len(counts) + 2)[1:-1]
    for chain, offset in enumerate(offsets):
        trace.step(
            shown, counts[chain, shown] + offset, where="post", linewidth=0.9, alpha=0.85,
            color=CHAIN_COLORS[chain % len(CHAIN_COLORS)],
        )  # fmt: skip
    trace.set(xlabel="Draw", ylabel="Number of states")
    trace.set_ylim(max(counts.min() - 1.2, 0.5), counts.max() + 1.2)
    trace.yaxis.set_major_locator(MaxNLocator(integer=True))
    drawn = bars.barh(list(map(int, posterior)), list(posterior.values()), 0.5, color="0.45")
    bars.bar_label(drawn, [f"{p:.2f}" if p >= 0.005 else "" for p in posterior.values()], padding=2)
    bars.set(xlabel="Probability", xlim=(0, 1.3), xticks=(0, 0.5, 1))
    caption = (
        "The number of states along each chain after warm-up, one colour a chain and set slightly "
        "apart, and its "
        "posterior. Chains that stay at different numbers have not converged."
    )
    numbers = {"draw": shown} | {f"chain_{c}": chain[shown] for c, chain in enumerate(counts)}
    return Plot("state_count", figure, caption, pd.DataFrame(numbers))


def type_plot(states: Sequence[Mapping[str, Any]]) -> Plot:
    figure = new_figure(height=1.1 + 0.32 * len(states))
    axes = figure.subplots()
    rows, left = np.arange(len(states)), np.zeros(len(states))
    for name, shade in zip(states[0]["type_probabilities"], _TYPE_COLORS, strict=False):
        shares = np.array([state["type_probabilities"][name] for state in states])
        drawn = axes.barh(rows, shares, 0.75, left=left, color=shade, label=name)
        labels = [f"{name} {share:.2f}" if share > 0.16 else "" for share in shares]
        axes.bar_label(drawn, labels, label_type="center", color=_ink(shade))
        left += shares
    axes.set_yticks(rows, [f"State {k}: {s['diffusion_type']}" for k, s in enumerate(states)])
    axes.set(xlabel="Probability", xlim=(0, 1), ylim=(len(states) - 0.4, -0.6))
    figure.legend(loc="outside right upper")
    caption = (
        "BM is Brownian motion, FBM fractional Brownian motion, CTRW a continuous-time random "
        "walk and LW a Lévy walk. The network knows only the types in the legend, and gives any "
        "other motion the nearest of them."
    )
    numbers = [{"state": k} | state["type_probabilities"] for k, state in enumerate(states)]
    return Plot("diffusion_types", figure, caption, pd.DataFrame(numbers))
