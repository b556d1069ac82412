"""The figures of an unmixing."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.ticker import MaxNLocator

from nobias_ppl.page.chain_plots import CHAIN_COLORS
from nobias_ppl.page.content import Plot, color, new_figure
from nobias_ppl.unmixing.report.share_plots import short
from nobias_ppl.unmixing.results.summary import factor_names

_PLOTTED_GENES = 2000


def simplex(idata: xr.DataTree) -> Plot:
    factors, names = idata["factors"], factor_names(idata)
    points = factors["coordinates"].to_numpy()
    vertices = factors["vertices"].to_numpy().reshape(-1, points.shape[1] + 1, points.shape[1])
    vertices = vertices[:: max(1, len(vertices) // 200)]
    flat = points.shape[1] == 1
    if flat:
        points, vertices = (np.concatenate([a, 0 * a], axis=-1) for a in (points, vertices))
    figure = new_figure(6.5, 1.8 if flat else 4.2)
    axis, corners = figure.subplots(), vertices.mean(axis=0)[:, :2]
    for r, corner in enumerate(corners):
        for other in corners[:r]:
            axis.plot(*np.transpose([corner, other]), color="0.8", linewidth=0.8, zorder=0)
        axis.scatter(
            vertices[:, r, 0], vertices[:, r, 1], s=6, color=color(r), alpha=0.25, linewidths=0
        )
        axis.plot(*corner, "D", color=color(r), markeredgecolor="white", label=short(names[r]))
    axis.scatter(
        points[:, 0], points[:, 1], s=10, color="black", linewidths=0, label="samples", zorder=3
    )
    axis.set_xlabel("First axis (standard deviations)")
    axis.set_ylabel("Second axis")
    axis.yaxis.set_visible(not flat)
    figure.legend(loc="outside right center")
    caption = (
        "The samples, and draws of each factor's signature, on the two leading axes. The "
        "further a signature lies from every sample, the more it rests on the prior."
    )
    data = pd.DataFrame(np.vstack([corners, points[:, :2]]), columns=["axis_1", "axis_2"])
    data.insert(0, "name", [*names, *factors["specimen"].to_numpy()])
    data.insert(0, "kind", ["factor"] * len(names) + ["sample"] * len(points))
    return Plot("simplex", figure, caption, data)


def signatures(table: pd.DataFrame) -> Plot:
    levels = table.to_numpy()
    shown = np.sort(np.argsort(-levels.max(axis=1), kind="stable")[:_PLOTTED_GENES])
    figure = new_figure(9, 0.6 + 0.95 * table.shape[1])
    axes = figure.subplots(table.shape[1], sharex=True, sharey=True)
    for r, (axis, name) in enumerate(zip(axes, table.columns, strict=True)):
        axis.vlines(shown + 1, 0, levels[shown, r], color=color(r), linewidth=0.6, rasterized=True)
        axis.set_ylabel(short(name))
    axes[-1].set_xlabel("Gene, in the file's order")
    which = "" if len(shown) == len(table) else f", for the {len(shown):,} highest genes"
    caption = f"Each factor's expression on the linear scale{which}."
    return Plot("signatures", figure, caption, table.iloc[shown].reset_index())


def markers(table: pd.DataFrame, found: pd.DataFrame) -> Plot:
    best = found[found["rank"] <= np.clip(50 // table.shape[1], 1, 10)]
    # Names can repeat in a file, so a marker is told from its namesakes by its level.
    levels = np.array(
        [
            table.to_numpy()[(table.index == gene) & (table[factor].to_numpy() == level)][0]
            for gene, factor, level in zip(best["gene"], best["factor"], best["level"], strict=True)
        ]
    ).reshape(len(best), table.shape[1])
    figure = new_figure(9, 1.7 + 0.2 * table.shape[1])
    axis = figure.subplots()
    image = axis.pcolormesh(levels.T / levels.max(axis=1), cmap="Blues", vmin=0, vmax=1)
    axis.set_xticks(
        np.arange(len(best)) + 0.5, list(map(short, best["gene"])), rotation=90, fontsize=7
    )
    axis.set_yticks(np.arange(table.shape[1]) + 0.5, table.columns)
    axis.invert_yaxis()
    figure.colorbar(image, label="Relative level")
    caption = "The most specific genes of each factor. A gene's highest level is set to 1."
    data = pd.DataFrame(levels, pd.Index(best["gene"]), table.columns).reset_index()
    return Plot("markers", figure, caption, data)


def counts(idata: xr.DataTree, summary: dict[str, Any]) -> Plot:
    stats, fixed = idata["sample_stats"].to_dataset(), idata["factors"].attrs
    figure = new_figure(9, 2.7)
    bars, trace, error = figure.subplots(1, 3)
    posterior = summary["n_factors_posterior"]
    limits = fixed["min_factors"] - 0.6, fixed["max_factors"] + 0.6
    bars.bar(list(map(int, posterior)), list(posterior.values()), color="0.4")
    bars.set(xlabel="Number of factors", ylabel="Probability", xlim=limits, ylim=(0, 1.03))
    n_chains = stats.sizes["chain"]
    for chain in range(n_chains):
        style = {"color": CHAIN_COLORS[chain % len(CHAIN_COLORS)], "linewidth": 0.8}
        shift = 0.3 * (chain - (n_chains - 1) / 2) / n_chains
        trace.plot(stats["n_factors"][chain] + shift, drawstyle="steps-mid", **style)
        trace.plot(0, stats["first_n_factors"][chain, 0] + shift, "o", fillstyle="none", **style)
        error.plot(stats["reconstruction_error"][chain], alpha=0.7, rasterized=True, **style)
    trace.set(xlabel="Draw", ylabel="Number of factors", ylim=limits)
    error.set(xlabel="Draw", ylabel="Reconstruction error")
    for axis in (bars.xaxis, trace.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    caption = (
        "The posterior of the number of factors, its trace in each chain, and the mean squared "
        "difference between the matrix and its fit. Rings show where chains began their warm-up."
    )
    data = pd.DataFrame({"n_factors": list(posterior), "probability": list(posterior.values())})
    return Plot("factor_count", figure, caption, data)
