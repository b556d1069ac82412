"""The figures of a batch. ``pictured`` is its group ``distributions``."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from nobias_ppl.page.content import Plot, color, new_figure, number
from nobias_ppl.tracks.states.distributions import occupied

type Summary = dict[str, Any]

_MAP_ROWS, _MAP_COLUMNS = 6, 5
_BOUND, _FREE = "#1c2430", "#5fc4b0"


def _names(summary: Summary) -> list[str]:
    return [row["condition"] for row in summary["conditions"]]


def _short(name: str) -> str:
    return textwrap.fill(name, 18, max_lines=3)


def bound_fraction_plot(summary: Summary, typical: list[Summary]) -> Plot:
    figure = new_figure(min(9.0, 2.0 + 1.2 * len(typical)), 3.2)
    axes, rows = figure.subplots(), []
    for index, condition in enumerate(typical):
        name, value = condition["condition"], condition["slow_share"]
        cells = [cell for cell in summary["cells"] if cell["condition"] == name]
        shade = color(_names(summary).index(name))
        axes.bar(index, value["mean"], 0.7, color=shade, alpha=0.25)
        if value["lower"] is not None:
            axes.vlines(index, value["lower"], value["upper"], color="black", zorder=3)
        places = index + np.linspace(-0.3, 0.3, len(cells) + 2)[1:-1]
        axes.plot(places, [c["slow_share"]["mean"] for c in cells], "o", color=shade, ms=4.5)
        rows.append({"condition": name, "file": None} | value)
        rows += [{"condition": name, "file": c["file"]} | c["slow_share"] for c in cells]
    axes.set_xticks(range(len(typical)), [_short(row["condition"]) for row in typical])
    axes.set(ylabel="Bound fraction", ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    caption = (
        "The bound fraction. Each point is a cell. The bar is the condition's "
        "typical cell, and the black line its 95% interval."
    )
    return Plot("bound_fraction", figure, caption, pd.DataFrame(rows))


def effect_plot(effects: list[Summary], labels: list[str], names: list[str]) -> Plot:
    """``labels`` has one entry for each effect, and ``names`` one for each condition."""
    is_share = np.array([effect["quantity"] in ("slow_share", "occupancy") for effect in effects])
    figure = new_figure(height=1.3 + 0.3 * max(is_share.sum(), (~is_share).sum()))
    for axes, shares in zip(figure.subplots(1, 2), (True, False), strict=True):
        chosen = np.flatnonzero(is_share == shares)
        limit, scale = (np.inf, 100) if shares else (30, 1)
        for row, effect in enumerate(effects[i] for i in chosen):
            shade = color(names.index(effect["condition"]))
            ends = scale * np.array([effect["mean"], effect["lower"], effect["upper"]], float)
            if not shares:
                reach = max(limit, 2 * ends[0], 2 / ends[0])
                ends = np.nan_to_num(ends, nan=reach).clip(1 / reach, reach)
            is_open = effect["upper"] is None or (not shares and effect["lower"] == 0)
            axes.hlines(row, *ends[1:], color=shade, linestyle=":" if is_open else "-")
            face = shade if effect["shift"] else "white"
            axes.plot(ends[0], row, "o", color=shade, markerfacecolor=face)
        axes.axvline(0 if shares else 1, color="0.5", linewidth=0.8, zorder=0)
        axes.set_yticks(range(len(chosen)), [labels[i] for i in chosen])
        axes.set(ylim=(len(chosen) - 0.5, -0.5), xscale="linear" if shares else "log")
        axes.set_xlabel("Change (percentage points)" if shares else "Fold change")
    marks = [Line2D([], [], color=color(i), marker="o") for i in range(1, len(names))]
    versus = [f"{name} against {names[0]}" for name in names[1:]]
    figure.legend(marks, versus, loc="outside lower center", ncols=3)
    caption = (
        "Effects with their 95% intervals. A filled point is a change that is declared. A dotted "
        "interval is open at one end or both, because the cells give only a bound."
    )
    return Plot("effects", figure, caption, pd.DataFrame(effects, dtype=object))


def spectrum_plot(summary: Summary, pictured: xr.Dataset) -> Plot:
    groups = [(cell["condition"], "") for cell in summary["cells"]]
    caption = (
        "The spectrum of D. Each cell's states are spread by their uncertainty and by the "
        "differences between their molecules. Thick lines are means over the cells, thin lines "
        "single cells, and the dashed line divides bound from free. Where the noise hides all "
        "movement, the shape of the lowest peak means little. Peaks are smoothed by 12% in D."
    )
    plot = _overlay("spectrum", pictured["spectrum"], groups, _names(summary), caption)
    axes = plot.figure.axes[0]
    axes.set(xlabel="D (µm²/s)", ylabel="Density (per decade)")
    axes.axvline(summary["settings"]["slow_below"], color="0.4", linestyle="--", linewidth=0.8)
    return plot


def jump_plot(summary: Summary, pictured: xr.Dataset) -> Plot:
    groups = [
        (cell["condition"], f", {number(1000 * cell['frame_interval'], 2)} ms")
        for cell in summary["cells"]
    ]
    caption = (
        "Observed jump lengths over one frame, without any model. Thick lines are means over the "
        "cells, and thin lines single cells. Compare only lines with the same frame interval."
    )
    plot = _overlay("jump_lengths", pictured["jumps"], groups, _names(summary), caption)
    plot.figure.axes[0].set(xlabel="Jump length (µm)", ylabel="Density (per decade)")
    return plot


def _overlay(
    name: str, shares: xr.DataArray, groups: list[tuple[str, str]], names: list[str], caption: str
) -> Plot:
    """``groups`` has each cell's condition, and what else sets its line apart."""
    shown, grid = occupied(shares.data), shares[shares.dims[1]].data
    x, density = grid[shown], shares.data[:, shown] / np.log10(grid[1] / grid[0])
    figure = new_figure(height=3.2)
    axes, numbers = figure.subplots(), {str(shares.dims[1]): x}
    variants = list(dict.fromkeys(variant for _, variant in groups))
    lines = []
    for condition, variant in dict.fromkeys(groups):
        own = density[[group == (condition, variant) for group in groups]]
        shade, dashes = color(names.index(condition)), ("-", "--", ":")[variants.index(variant) % 3]
        axes.plot(x, own.T, color=shade, linewidth=0.6, alpha=0.35)
        lines += axes.plot(x, own.mean(axis=0), dashes, color=shade, linewidth=2.2)
        numbers[f"mean of {condition}{variant}"] = own.mean(axis=0)
    labels = [_short(condition) + variant for condition, variant in dict.fromkeys(groups)]
    figure.legend(lines, labels, loc="outside right upper")
    axes.set(xscale="log", xlim=(x[0], x[-1]), ylim=(0, None))
    numbers |= dict(zip(shares["cell"].data, density, strict=True))
    return Plot(name, figure, caption, pd.DataFrame(numbers))


def map_plot(summary: Summary, pictured: xr.Dataset) -> Plot:
    cells = summary["cells"]
    shown = [
        [i for i, cell in enumerate(cells) if cell["condition"] == name][:_MAP_COLUMNS]
        for name in _names(summary)[:_MAP_ROWS]
    ]
    columns = max(map(len, shown))
    side = min(3.0, 9.0 / columns)
    figure, numbers = new_figure(max(5.0, side * columns), 0.4 + side * len(shown)), []
    for row, indices in enumerate(shown):
        for column, index in enumerate(indices):
            axes = figure.add_subplot(len(shown), columns, row * columns + column + 1)
            spots = pd.DataFrame(pictured["spots"].data[index], columns=pictured["column"].data)
            spots = spots.dropna(subset="x").fillna(0)
            slow = spots["p_slow"] > 0.5
            for part, shade in ((spots[~slow], _FREE), (spots[slow], _BOUND)):
                axes.plot(part["x"], part["y"], ".", color=shade, ms=2.5, markeredgewidth=0)
            stem = Path(cells[index]["file"]).name.split(".")[0]
            axes.set_title(stem if len(stem) < 22 else f"…{stem[-20:]}", size=8)
            axes.set_aspect("equal", adjustable="datalim")
            axes.invert_yaxis()
            axes.tick_params(labelsize=7)
            axes.locator_params(nbins=3)
            axes.set_ylabel("" if column else _short(cells[index]["condition"]))
            numbers.append(spots.assign(file=cells[index]["file"]))
    marks = [Line2D([], [], color=shade, marker="o", linestyle="") for shade in (_BOUND, _FREE)]
    figure.legend(marks, ["Bound", "Free"], loc="outside lower center", ncols=2)
    caption = (
        f"Where the bound and the free molecules are, in µm, with y downward as in the movie. Up "
        f"to {pictured.sizes['spot']:,} spots are drawn for the first cells of each condition. "
        "Each cell's own report maps all its states."
    )
    return Plot("maps", figure, caption, pd.concat(numbers))


def cell_plot(summary: Summary, typical: list[Summary], headings: dict[str, str]) -> Plot:
    """A panel for each quantity in ``headings``. ``typical`` may lack some conditions."""
    conditions, rows = _names(summary), []
    figure = new_figure(height=1.2 + 0.8 * len(conditions))
    panels = figure.subplots(1, len(headings), sharey=True)
    for axes, (name, heading) in zip(panels, headings.items(), strict=True):
        scale = 100 if name == "slow_share" else 1
        for index, condition in enumerate(conditions):
            cells = [c for c in summary["cells"] if c["condition"] == condition]
            heights = index + np.linspace(-0.35, 0.2, len(cells) + 2)[1:-1]
            marks = [(c, y, color(index), "o") for c, y in zip(cells, heights, strict=True)]
            marks += [(c, index + 0.3, "k", "D") for c in typical if c["condition"] == condition]
            for owner, height, shade, marker in marks:
                if (value := owner[name]) is None:
                    continue
                axes.plot(scale * value["mean"], height, marker, color=shade, markersize=4)
                if value["lower"] is not None:
                    ends = scale * value["lower"], scale * value["upper"]
                    axes.hlines(height, *ends, color=shade, linewidth=1)
                names = {"condition": condition, "file": owner.get("file")}
                rows.append({"quantity": name} | names | value)
        axes.set(xlabel=heading, ylim=(len(conditions) - 0.5, -0.5))
    panels[0].set_yticks(range(len(conditions)), [_short(name) for name in conditions])
    caption = "Each coloured point is a cell, with its own 95% interval."
    caption += " The black diamond is the condition's typical cell." * bool(typical)
    return Plot("conditions", figure, caption, pd.DataFrame(rows))
