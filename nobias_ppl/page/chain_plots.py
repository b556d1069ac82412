"""Figures that show whether the chains agree and mix, drawn by ArviZ."""

import math
import warnings
from collections.abc import Mapping

import arviz_plots
import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats

from nobias_ppl.page.content import Plot, new_figure

# Chains get their own colours, so that nobody reads them as states.
CHAIN_COLORS = ("#440154", "#31688e", "#35b779", "#c9a800", "#8c510a", "#999999")
# ArviZ's test of the ranks takes a time that grows as the square of the draws.
_RANK_DRAWS = 1000
_MAX_PANELS = 12
_MIN_DRAWS = 20


def chain_plots(quantities: Mapping[str, np.ndarray]) -> list[Plot]:
    """Rank and autocorrelation plots of label -> (chain, draw). Constants are left out."""
    moving = {
        label: np.asarray(draws, dtype=float)
        for label, draws in quantities.items()
        if np.isfinite(draws).all() and np.ptp(draws, axis=1).min() > 1e-12 * np.abs(draws).max()
    }
    moving = dict(list(moving.items())[:_MAX_PANELS])
    if not moving or (shape := next(iter(moving.values())).shape)[1] < _MIN_DRAWS:
        return []
    return [_rank_plot(moving, shape[0]), _autocorrelation_plot(moving, shape[1])]


def _rank_plot(quantities: dict[str, np.ndarray], chains: int) -> Plot:
    caption = (
        "Rank plots. Each line is a chain: the distribution of its ranks among all draws, less the "
        "uniform one. Chains that agree wander about zero. A small p, with marked points, shows "
        "where they differ."
    )
    if chains == 1:
        caption += " There is one chain, so its halves are compared."
        quantities = {k: v[0, : v.size // 2 * 2].reshape(2, -1) for k, v in quantities.items()}
    thinned = {
        label: draws[:, :: max(1, min(draws.size // _RANK_DRAWS, draws.shape[1] // _MIN_DRAWS))]
        for label, draws in quantities.items()
    }
    tree, panels = _panels(thinned)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # ArviZ's own use of xarray
        arviz_plots.plot_rank(
            tree,
            plot_collection=panels,
            visuals={
                "ecdf_lines": {"linewidth": 1},
                "xlabel": {"text": "Fractional rank"},
            },
        )
    draws = tree["posterior"].to_dataset().to_dataframe().reset_index()
    return Plot("ranks", panels.viz["figure"].item(), caption, draws)


def _autocorrelation_plot(quantities: dict[str, np.ndarray], draws: int) -> Plot:
    tree, panels = _panels(quantities)
    lags = min(50, draws // 2)
    arviz_plots.plot_autocorr(
        tree,
        plot_collection=panels,
        max_lag=lags,
        visuals={
            "lines": {"linewidth": 1},
            "credible_interval": False,
            "xlabel": {"text": "Lag (draws)"},
        },
    )
    caption = (
        "Autocorrelation of each chain's draws. The sooner it falls to zero, the more independent "
        "draws the run holds."
    )
    found = {name: array_stats.autocorr(x)[:, :lags].ravel() for name, x in quantities.items()}
    chain, lag = np.divmod(np.arange(len(next(iter(found.values())))), lags)
    numbers = pd.DataFrame({"chain": chain, "lag": lag} | found)
    return Plot("autocorrelation", panels.viz["figure"].item(), caption, numbers)


def _panels(quantities: dict[str, np.ndarray]) -> tuple[xr.DataTree, arviz_plots.PlotCollection]:
    """ArviZ is handed a figure, because one that it made would belong to pyplot and the screen."""
    chains, draws = next(iter(quantities.values())).shape
    posterior = xr.Dataset(
        {label.replace("/", "∕"): (("chain", "draw"), v) for label, v in quantities.items()},
        coords={"chain": np.arange(chains), "draw": np.arange(draws)},
    )
    rows = math.ceil(len(quantities) / 4)
    columns = math.ceil(len(quantities) / rows)
    figure = new_figure(min(9.0, 3.5 * columns), 2.1 * rows)
    axes = {}
    for index, label in enumerate(posterior):
        axes[label] = np.array(figure.add_subplot(rows, columns, index + 1), dtype=object)
        axes[label].item().locator_params(nbins=3)
    targets = xr.DataTree.from_dict(
        {"/": xr.Dataset({"figure": np.array(figure, dtype=object)}), "plot": xr.Dataset(axes)}
    )
    panels = arviz_plots.PlotCollection(
        posterior,
        targets,
        aes={"color": ["chain"]},
        backend="matplotlib",
        color=[CHAIN_COLORS[chain % len(CHAIN_COLORS)] for chain in range(chains)],
    )
    return xr.DataTree.from_dict({"posterior": posterior}), panels
