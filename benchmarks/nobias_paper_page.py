"""The tables and figures of ``benchmarks.nobias_paper``, from its stored results."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from benchmarks import common, published_tracks
from benchmarks.track_fits import COMMON
from nobias_ppl.page.content import color, new_figure

NAME = "nobias_paper"
Fit = dict[str, Any]


def published_row(source: str, D: list[float], percent: list[float]) -> dict[str, Any]:
    return {"Source": source, "States": len(D), "D (µm²/s)": D, "Occupancy (%)": percent}


def measured_rows(fit: Fit) -> list[dict[str, Any]]:
    truth, row = (
        published_row(source, found["D"], [100 * x for x in found["occupancy"]])
        for source, found in {"truth": fit["truth"], "measured": fit}.items()
    )
    row["D (µm²/s)"] = [
        f"{D:.3g} ({lower:.3g}–{upper:.3g})"
        for D, (lower, upper) in zip(fit["D"], fit["interval"], strict=True)
    ]
    row |= {"Label accuracy": fit["label_accuracy"], "Converged": fit["converged"]}
    return [truth, row | {"CPU s": fit["cpu_seconds"]}]


def mixture_table(measured: dict[str, Fit], published: dict[str, Any]) -> str:
    rows = []
    for name, (true_D, D, true_percent, percent) in published.items():
        theirs = [
            published_row("published truth", true_D, true_percent),
            published_row("published NOBIAS", D, percent),
        ]
        rows += [{"Set": name} | row for row in theirs + measured_rows(measured[name])]
    return common.markdown_table(rows)


def comparison_table(fit: Fit, published: dict[str, Any]) -> str:
    theirs = [published_row(f"published {tool}", D, p) for tool, (D, p, _) in published.items()]
    return common.markdown_table(theirs + measured_rows(fit))


def figure_s1(found: dict[str, dict[str, Fit]]) -> Figure:
    figure = new_figure(height=6.5)
    panels = (
        ("steps", "A: steps", "label_accuracy", "Label accuracy"),
        ("steps", "A: steps", "fastest_sd", "S.d. of the fastest D"),
        ("draws", "B: draws, with no warm-up", "label_accuracy", "Label accuracy"),
        ("max_states", "C: truncation level", "cpu_seconds", "CPU seconds"),
        ("max_states", "C: truncation level", "mean_count", "Mean number of states"),
        ("kappa", "D: fixed κ", "mean_count", "Mean number of states"),
        ("kappa", "D: fixed κ", "label_accuracy", "Label accuracy"),
    )
    for index, (part, xlabel, key, ylabel) in enumerate(panels, start=1):
        axes = figure.add_subplot(3, 3, index, xlabel=xlabel, ylabel=ylabel)
        points = {float(x): fit[key] for x, fit in found[part].items() if x.isdigit()}
        axes.plot(points.keys(), points.values(), "o-", color=color(0))
        limits = {"label_accuracy": (0.7, 1), "mean_count": (0, None)}.get(key, (0, None))
        axes.set(xscale="linear" if part == "max_states" else "log", ylim=limits)
        if key == "mean_count":
            axes.axhline(3, color="k", linestyle=":")
            axes.set_ylim(top=axes.get_ylim()[1] + 1)
    return figure


def figure_s3(fit: Fit) -> Figure:
    figure = new_figure(height=2.8)
    axes = figure.add_subplot(xlabel="Lag (draws)", ylabel="Autocorrelation of D")
    for state, values in enumerate(fit["autocorrelation"]):
        axes.plot(values, color=color(state), label=f"state {state}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()
    return figure


def figure_s4(found: dict[str, Fit]) -> Figure:
    figure = new_figure(height=6.5)
    fits = {name: fit for name, fit in found.items() if name != "measured_at"}
    for axes, (name, fit) in zip(figure.subplots(3, 3).flat, fits.items(), strict=True):
        axes.plot(np.transpose(fit["first_counts"]), color=color(0), linewidth=1)
        if truth := fit["truth"]:
            axes.axhline(truth["n_states"], color="k", linestyle=":", linewidth=1)
        axes.set(title=name, xlabel="Draw", ylabel="States", ylim=(0, 10))
    return figure


def picture(name: str, figure: Figure) -> str:
    figure.savefig(common.RESULTS / f"{NAME}_{name}.png", dpi=90)
    return f"![Figure {name.upper()}]({NAME}_{name}.png)"


def write_page(parts: dict[str, Any]) -> None:
    axes = {
        "truth": {"D_x": [0.021, 0.21, 2.1], "D_y": [0.009, 0.09, 0.9]},
        "published NOBIAS": published_tracks.S7_NOBIAS_AXES,
        "measured": parts["table_s7"]["axes"],
    }
    blocks = [
        "Published rows are from the supplement of Chen, Geffroy and Biteen, on the authors' own "
        "tracks. Measured rows are fits with `--model paper` on one core, with 95% intervals, of "
        "other tracks with the same D: from the shared folder's independent simulator, or from "
        "ours for “standard abundant”, whose states also switch inside frames, unlike the paper's "
        "model. The fits are told the exposure, and the localization error only where it is zero. "
        f"They stop at {COMMON['max_draws']:,} draws a chain if not converged.",
        "The default camera model is in [the accuracy tables](track_accuracy.md), and the rows for "
        "mixtures of BM and FBM are in [the classifier's tables](classifier_states.md). The tracks "
        "of Tables S5 and S8 are not available.",
        "## Table S1: two states",
        mixture_table(parts["table_s1"], published_tracks.TABLE_S1),
        "## Table S2: four states",
        mixture_table(parts["table_s2"], published_tracks.TABLE_S2),
        "## Table S6: three states, blurred and sparse",
        "The peers on these same tracks are in [the side-by-side tables](track_peers.md).",
        comparison_table(parts["table_s6"], published_tracks.TABLE_S6),
        "## Table S7: the same, with D_x and D_y apart",
        comparison_table(parts["table_s7"], published_tracks.TABLE_S7),
        common.markdown_table({"Source": source} | D for source, D in axes.items()),
        "## Figure S1: amount of data, length of run, truncation and stickiness",
        "Each point is one chain, of 100 draws unless the axis says otherwise. The tracks are "
        "like those of Table S6, but clean and 100 steps long in C. In D, κ is "
        "fixed, with γ = 0.1 and α = 1. The dotted line is the true count.",
        picture("s1", figure_s1(parts)),
        "## Figure S3: autocorrelation of D, four states, standard abundant",
        "A draw is several passes over the tracks, so a lag here is not a lag of the paper's.",
        picture("s3", figure_s3(parts["table_s2"]["standard abundant"])),
        "## Figure S4: the number of states from the first draw on",
        "Two chains, with no warm-up. The dotted line is the truth.",
        picture("s4", figure_s4(parts["figure_s4"])),
    ]
    common.save_page(NAME, "The NOBIAS paper, repeated", blocks)
