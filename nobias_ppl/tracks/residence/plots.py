"""The figures of a residence report."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nobias_ppl.page.content import Plot, color, new_figure

_CONTROL_COLOR = "#666666"
_MOST_COLUMNS = 4


def _color(name: str, summary: dict[str, Any]) -> str:
    names = list(summary["conditions"])
    return color(names.index(name)) if name in names else _CONTROL_COLOR


def _curves(checks: xr.Dataset) -> pd.DataFrame:
    table = checks.drop_vars("p_value").to_dataframe().reset_index().drop(columns="curve")
    table["time"] = table["lag"] * table["frame_interval"]
    return table[table["observed"] > 0]


def _panels(table: pd.DataFrame, by: str | list[str], height: float) -> list[tuple[Any, Any]]:
    """Axes that share their scales, each with one group's rows."""
    groups = [rows for _, rows in table.groupby(by, sort=False)]
    n_rows = -(-len(groups) // _MOST_COLUMNS)
    n_columns = -(-len(groups) // n_rows)
    figure = new_figure(min(9.0, 2.5 + 3.0 * n_columns), height * n_rows)
    grid = figure.subplots(n_rows, n_columns, sharey=True, squeeze=False).ravel()
    for axes in grid[len(groups) :]:
        axes.remove()
    figure.supxlabel("Time since the track's first point (s)", fontsize="medium")
    return list(zip(grid, groups, strict=False))


def survival_plot(checks: xr.Dataset, summary: dict[str, Any]) -> Plot:
    table = _curves(checks)
    panels = _panels(table.sort_values("frame_interval", kind="stable"), "frame_interval", 3.4)
    for axes, rows in panels:
        for name, curve in rows.groupby("condition", sort=False):
            shade = _color(str(name), summary)
            band = curve["time"], curve["lower"].clip(1e-9), curve["upper"]
            axes.fill_between(*band, color=shade, alpha=0.25, linewidth=0)
            axes.plot(curve["time"], curve["fitted"].clip(1e-9), color=shade, linewidth=1)
            axes.plot(curve["time"], curve["observed"], "o", color=shade, markersize=3)
        axes.set(xscale="log", yscale="log", ylim=(table["observed"].min() / 2, 1.3))
        axes.set_title(f"{rows['frame_interval'].iloc[0]:g} s a frame")
        # Labels are passed apart, as matplotlib would drop one that starts with an underscore.
        axes.legend(axes.lines[1::2], rows["condition"].unique(), loc="lower left")
    figure = panels[0][0].figure
    figure.supylabel("Share of tracks still there", fontsize="medium")
    caption = (
        "Survival of the bound tracks, with bleaching still in it. Points are the data, by Kaplan "
        "and Meier's method. Lines and bands are the median and 95% range of tracks simulated from "
        "the fit. A curve that falls no faster than the control's shows bleaching alone."
    )
    return Plot("survival", figure, caption, table)


def residual_plot(checks: xr.Dataset, summary: dict[str, Any]) -> Plot:
    table = _curves(checks)
    table = table[table["lower"] > 0]
    table = table.assign(**{k: table[k] / table["fitted"] for k in ("observed", "lower", "upper")})
    panels = _panels(table, ["condition", "frame_interval"], 2.4)
    for axes, curve in panels:
        name, interval = curve[["condition", "frame_interval"]].iloc[0]
        shade = _color(name, summary)
        axes.fill_between(
            curve["time"], curve["lower"], curve["upper"], color=shade, alpha=0.25, linewidth=0
        )
        axes.plot(curve["time"], curve["observed"], "o", color=shade, markersize=3)
        axes.set(xscale="log", title=f"{name}, {interval:g} s")
    figure = panels[0][0].figure
    figure.supylabel("Data over fit", fontsize="medium")
    caption = (
        "The same curves, divided by the fit. Points should stay within the band. Neighbouring "
        "points share most of their tracks, so they stray together."
    )
    return Plot("fit_check", figure, caption, table.drop(columns="fitted"))


def class_plot(summary: dict[str, Any], table: pd.DataFrame) -> Plot:
    """``table`` is ``classes.csv``."""
    figure = new_figure(9.0, 3.2)
    grid = figure.subplots(1, 2, sharex=True, sharey=True)
    labels = {"share_of_events": "binding events", "share_of_bound": "bound molecules"}
    for axes, (share, label) in zip(grid, labels.items(), strict=True):
        marks = {}
        for name, rows in table.groupby("condition", sort=False):
            shade, hidden = _color(str(name), summary), rows["is_lower_bound"].to_numpy()
            low, y = rows["residence_time_lower"], rows[share]
            x = np.where(hidden, low, rows["residence_time"])
            axes.hlines(
                y, low, np.where(hidden, 2 * low, rows["residence_time_upper"].astype(float)), shade
            )
            axes.vlines(x, rows[f"{share}_lower"], rows[f"{share}_upper"], shade)
            marks[name] = axes.plot(x[~hidden], y[~hidden], "o", color=shade)[0]
            axes.plot(2 * x[hidden], y[hidden], ">", color=shade)
        axes.set(
            xscale="log", ylim=(0, 1.05), xlabel="Residence time (s)", ylabel=f"Share of {label}"
        )
    figure.legend(marks.values(), marks.keys(), loc="outside right upper")
    caption = (
        "Each class of a typical cell, with 95% intervals. An arrow starts at a lower bound. Long "
        "stays are a small part of the events, but hold more of the molecules at any moment."
    )
    return Plot("classes", figure, caption, table)
