"""The figures of the samples' shares, which stay legible with dozens of types."""

import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nobias_ppl.page.content import Plot, color, new_figure
from nobias_ppl.unmixing.knowledge import OTHER
from nobias_ppl.unmixing.results.summary import POOR_FIT

_NAMED_SAMPLES = 50
# The palette has ten colours, so each further ten gets a pattern too.
_HATCHES = ("", "////", "....", "xxxx", "----", "oo", "||||")


def short(name: str) -> str:
    """Paths and long identifiers differ at their ends."""
    return name if len(name) <= 28 else "…" + name[-27:]


def _color(place: int, name: str) -> str:
    return "0.82" if name == OTHER else color(place)


def _label_samples(axis: Any, samples: pd.Index) -> None:
    if len(samples) <= _NAMED_SAMPLES:
        axis.set_xticks(range(len(samples)), list(map(short, samples)), rotation=90, fontsize=7)
    else:
        axis.set(xticks=[], xlabel=f"{len(samples):,} samples")


def _levels(compared: xr.DataTree) -> list[str]:
    """The compared covariate's levels, or none if it is a number."""
    reference = compared.attrs["reference"]
    return [reference, *compared["level"].to_numpy()] if reference else []


def stacked(mean: pd.DataFrame, compared: xr.DataTree | None) -> Plot:
    values = np.zeros(len(mean)) if compared is None else compared["covariate"].to_numpy()
    mean, values = mean.iloc[np.argsort(values, kind="stable")], np.sort(values)
    figure = new_figure(9, max(3.6, 0.5 + 0.19 * min(mean.shape[1], 31)))
    axis, edges = figure.subplots(), np.arange(len(mean) + 1) - 0.5
    tops = mean.cumsum(axis=1)
    for r, name in enumerate(mean):
        axis.stairs(
            tops[name].to_numpy(),
            edges,
            baseline=(tops[name] - mean[name]).to_numpy(),
            fill=True,
            facecolor=_color(r, name),
            hatch=_HATCHES[r // 10] * (name != OTHER),
            edgecolor="white",
            linewidth=0,
            label=short(name),
        )
    axis.vlines(edges if len(mean) <= 2 * _NAMED_SAMPLES else [], 0, 1, "white", linewidth=0.8)
    if compared is not None and (levels := _levels(compared)):
        axis.vlines(edges[1:-1][np.diff(values) > 0], 0, 1, "black", linewidth=1.2)
        top = axis.secondary_xaxis("top")
        top.set_ticks([np.flatnonzero(values == k).mean() for k in range(len(levels))], levels)
    axis.set(xlim=edges[[0, -1]], ylim=(0, 1), ylabel="Share")
    _label_samples(axis, mean.index)
    columns = math.ceil(mean.shape[1] / 31)
    figure.legend(loc="outside right upper", reverse=True, fontsize=7, ncols=columns)
    order = "" if compared is None else f", in order of {compared.attrs['covariate']}"
    return Plot("stacked", figure, f"Each sample's mean shares{order}.", mean.reset_index())


def _panels(names: pd.Index, columns: int, height: float, margin: float) -> tuple[Any, list[Any]]:
    """A panel for each type, titled with its name."""
    rows = math.ceil(len(names) / columns)
    figure = new_figure(9, margin + height * rows)
    axes = [figure.add_subplot(rows, columns, r + 1) for r in range(len(names))]
    for axis, name in zip(axes, names, strict=True):
        axis.set_title(short(name), fontsize=8, pad=2)
        axis.tick_params(labelsize=7)
        axis.locator_params(axis="y", nbins=3)
    return figure, axes


def intervals(tables: dict[str, pd.DataFrame]) -> Plot:
    mean, lower, upper = (tables[part] for part in ("mean", "lower", "upper"))
    columns, places = 1 if mean.shape[1] <= 8 else 3, np.arange(len(mean))
    figure, axes = _panels(mean.columns, columns, 1.05, 0.9)
    for r, (axis, name) in enumerate(zip(axes, mean, strict=True)):
        style = {"color": "0.5" if name == OTHER else color(r)}
        axis.vlines(places, lower[name], upper[name], linewidth=1, alpha=0.6, **style)
        axis.plot(
            places, mean[name], "o", markersize=4 if len(mean) * columns <= 50 else 2, **style
        )
        axis.set_xticks([])
        axis.set_ylim(bottom=-0.04 * upper[name].max())
    if columns == 1:
        _label_samples(axes[-1], mean.index)
    data = pd.DataFrame({part: table.stack() for part, table in tables.items()})
    caption = "Each sample's shares, in the file's order: mean and 95% interval."
    return Plot("scores", figure, caption, data.rename_axis(["sample", "factor"]).reset_index())


def by_covariate(mean: pd.DataFrame, compared: xr.DataTree) -> Plot:
    values, levels = compared["covariate"].to_numpy(), _levels(compared)
    figure, axes = _panels(mean.columns, min(mean.shape[1], 5), 1.7, 0.4)
    jitter = np.random.default_rng(0).uniform(-0.18, 0.18, len(values)) * bool(levels)
    for r, (axis, name) in enumerate(zip(axes, mean, strict=True)):
        shade = "0.5" if name == OTHER else color(r)
        axis.scatter(values + jitter, mean[name], s=9, color=shade, alpha=0.7, linewidths=0)
        axis.set_ylim(bottom=0)
        if levels:
            places = np.arange(len(levels))
            axis.hlines(mean[name].groupby(values).mean(), places - 0.3, places + 0.3, "black")
            axis.set_xticks(places, list(map(short, levels)), rotation=90 * (len(levels) > 2))
    name = compared.attrs["covariate"]
    figure.supxlabel(name, fontsize=9)
    figure.supylabel("Share", fontsize=9)
    caption = f"Each sample's mean share, by {name}." + " Lines are the means." * bool(levels)
    data = mean.reset_index()
    data.insert(1, name, np.array(levels)[values] if levels else values, allow_duplicates=True)
    return Plot("by_covariate", figure, caption, data)


def fits(table: pd.DataFrame) -> Plot:
    figure = new_figure(9, 3.4)
    above, below = figure.subplots(2, sharex=True)
    places, poor = np.arange(len(table)), table["poor_fit"].to_numpy()
    for axis, column in ((above, "fit"), (below, "noise")):
        axis.plot(places[~poor], table[column][~poor], "o", color=color(0), markersize=4)
        axis.plot(places[poor], table[column][poor], "X", color=color(4), markersize=7)
    above.axhline(POOR_FIT, color="0.6", linewidth=0.8, linestyle="--")
    above.set(ylabel="Fit", ylim=(min(table["fit"].min(), 0) - 0.05, 1.05))
    below.set(ylabel="Noise", ylim=(0, 1.15 * table["noise"].max()))
    _label_samples(below, table.index)
    caption = (
        "Fit is the correlation of the markers' log levels with the fitted mixture of the "
        "reference. Noise is their error once the platform's effects are taken out. Crosses mark "
        "the samples that fit poorly."
    )
    return Plot("sample_fit", figure, caption, table.reset_index())
