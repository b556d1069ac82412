"""The tables and figures of ``benchmarks.nobias_paper``, from its stored results."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from benchmarks import common, published_tracks
from benchmarks.track_fits import COMMON
from nobias_ppl.page.content import color, new_figure

NAME = "nobias_paper"
MODELS = ("camera", "paper")
Fits = dict[str, dict[str, Any]]
"""Model → what was measured."""


def published_row(source: str, D: list[float], percent: list[float]) -> dict[str, Any]:
    return {"Source": source, "States": len(D), "D (µm²/s)": D, "Occupancy (%)": percent}


def measured_rows(fits: Fits) -> list[dict[str, Any]]:
    rows = []
    if truth := fits["camera"]["truth"]:
        rows.append(published_row("truth", truth["D"], [100 * x for x in truth["occupancy"]]))
    for model, fit in fits.items():
        row = published_row(f"measured, {model}", fit["D"], [100 * x for x in fit["occupancy"]])
        row["D (µm²/s)"] = [
            f"{D:.3g} ({lower:.3g}–{upper:.3g})"
            for D, (lower, upper) in zip(fit["D"], fit["interval"], strict=True)
        ]
        if truth:
            row["Label accuracy"] = fit["label_accuracy"]
        rows.append(row | {"Converged": fit["converged"], "CPU s": fit["cpu_seconds"]})
    return rows


def mixture_table(measured: dict[str, Fits], published: dict[str, Any]) -> str:
    rows = []
    for name, (true_D, D, true_percent, percent) in published.items():
        theirs = [
            published_row("published truth", true_D, true_percent),
            published_row("published NOBIAS", D, percent),
        ]
        rows += [{"Set": name} | row for row in theirs + measured_rows(measured[name])]
    return common.markdown_table(rows)


def comparison_table(fits: Fits, published: dict[str, Any]) -> str:
    theirs = [published_row(f"published {tool}", D, p) for tool, (D, p, _) in published.items()]
    return common.markdown_table(theirs + measured_rows(fits))


def figure_s1(found: dict[str, dict[str, Fits]]) -> Figure:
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
        for shade, model in enumerate(MODELS):
            points = {
                float(x): fits[model][key] for x, fits in found[part].items() if model in fits
            }
            axes.plot(points.keys(), points.values(), "o-", color=color(shade), label=model)
        limits = {"label_accuracy": (0.7, 1), "mean_count": (0, None)}.get(key, (0, None))
        axes.set(xscale="linear" if part == "max_states" else "log", ylim=limits)
        if key == "mean_count":
            axes.axhline(3, color="k", linestyle=":")
            axes.set_ylim(top=axes.get_ylim()[1] + 1)
    figure.axes[0].legend()
    return figure


def figure_s3(fits: Fits) -> Figure:
    figure = new_figure(height=2.8)
    for axes, model in zip(figure.subplots(1, 2, sharey=True), MODELS, strict=True):
        for state, values in enumerate(fits[model]["autocorrelation"]):
            axes.plot(values, color=color(state), label=f"state {state}")
        axes.set(title=model, xlabel="Lag (draws)", ylabel="Autocorrelation of D")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.axes[0].legend()
    return figure


def figure_s4(found: dict[str, Fits]) -> Figure:
    figure = new_figure(height=6.5)
    for axes, (name, fits) in zip(figure.subplots(3, 3).flat, found.items(), strict=True):
        for shade, model in enumerate(MODELS):
            counts = np.transpose(fits[model]["first_counts"]) + 0.1 * shade - 0.05
            axes.plot(counts, color=color(shade), linewidth=1)[0].set_label(model)
        if truth := fits["camera"]["truth"]:
            axes.axhline(truth["n_states"], color="k", linestyle=":", linewidth=1)
        axes.set(title=name, xlabel="Draw", ylabel="States", ylim=(0, 10))
    figure.axes[0].legend()
    return figure


def picture(name: str, figure: Figure) -> str:
    figure.savefig(common.RESULTS / f"{NAME}_{name}.png", dpi=90)
    return f"![Figure {name.upper()}]({NAME}_{name}.png)"


def write_page(parts: dict[str, Any]) -> None:
    axes = {
        "truth": {"D_x": [0.021, 0.21, 2.1], "D_y": [0.009, 0.09, 0.9]},
        "published NOBIAS": published_tracks.S7_NOBIAS_AXES,
        **{f"measured, {model}": parts["table_s7"][model]["axes"] for model in MODELS},
    }
    camera = common.load_results("focal_depth")["parts"]
    cells = [
        {"Cell": name} | row
        for name, paper in parts["cells"].items()
        for row in measured_rows({"camera": camera[name], "paper": paper})
    ]
    blocks = [
        "Published rows are from the supplement of Chen, Geffroy and Biteen, on the authors' own "
        "tracks. Measured rows are default fits on one core, with 95% intervals, of other tracks "
        "with the same D: from the shared folder's independent simulator, or from ours for "
        "“standard abundant”, whose states also switch inside frames, unlike the paper's model. "
        "The fits are told the exposure, and the localization error only "
        f"where it is zero. They stop at {COMMON['max_draws']:,} draws a chain if not converged. "
        "The rows for mixtures of BM and FBM are in "
        "[the classifier's tables](classifier_states.md).",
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
        "## In place of Tables S5 and S8: Halo-CTCF",
        "The paper's SusG tracks are not available, so these are Spot-On's example cells "
        "(Hansen and others, 2018). The tables cannot be compared with the paper's. The camera "
        "model's fits are those of [the defocusing benchmark](focal_depth.md).",
        common.markdown_table(cells),
        "## Figure S1: amount of data, length of run, truncation and stickiness",
        "Each point is one chain, of 100 draws unless the axis says otherwise. The tracks are "
        "like those of Table S6, but clean and 100 steps long in C. Only the paper's model is "
        "run at fixed κ, with γ = 0.1 and α = 1. The dotted line is the true count.",
        picture("s1", figure_s1(parts)),
        "## Figure S3: autocorrelation of D, four states, standard abundant",
        "A draw is several passes over the tracks, so a lag here is not a lag of the paper's.",
        picture("s3", figure_s3(parts["table_s2"]["standard abundant"])),
        "## Figure S4: the number of states from the first draw on",
        "Two chains of each model, with no warm-up. The camera model's first draw follows its "
        "own search for a start. The paper's model is here without the merges of its warm-up, and "
        "often keeps extra states, as it does not in the tables. The dotted line is the truth.",
        picture("s4", figure_s4(parts["figure_s4"])),
    ]
    common.save_page(NAME, "The NOBIAS paper, repeated", blocks)
