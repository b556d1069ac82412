"""The report of ``nobias classify``, which needs nothing but the summary."""

from typing import Any

import pandas as pd

from nobias_ppl.classifier.kinds import NAMES
from nobias_ppl.page.content import Content, Plot, Section, Table, color, new_figure, number


def classification_content(summary: dict[str, Any]) -> Content:
    types, edges = summary["types"], summary["alpha_bin_edges"]
    commonest = max(types, key=lambda name: types[name]["n_tracks"])
    figure = new_figure()
    axes = figure.subplots()
    for index, (name, found) in enumerate(types.items()):
        axes.stairs(found["alpha_counts"], edges, color=color(index), linewidth=2, label=name)
    axes.set(xlabel="Exponent α", ylabel="Tracks")
    axes.legend(title="Most probable type")
    caption = "Brownian motion has α = 1. The estimate for a short track is drawn toward 1."
    counts = pd.DataFrame(
        {"alpha_from": edges[:-1], "alpha_to": edges[1:]}
        | {name: found["alpha_counts"] for name, found in types.items()}
    )
    rows = [
        [
            f"{name}: {NAMES[name]}",
            str(found["n_tracks"]),
            number(found["mean_probability"]),
            "–" if found["median_alpha"] is None else number(found["median_alpha"]),
        ]
        for name, found in types.items()
    ]
    header = ["Type", "Tracks where it is most probable", "Mean probability", "Median α"]
    confined = ""
    if "n_confined" in summary:
        confined = f" {summary['n_confined']} are more likely confined than not."
    return Content(
        title="Types of diffusion",
        answer=(
            f"{summary['n_classified']} of {summary['n_tracks']} tracks have 5 steps or more and "
            f"were classified. The commonest type is {NAMES[commonest]}.{confined}"
        ),
        tables=[Table(header, rows, "Each track's own answer is in tracks.csv.", swatches=True)],
        sections=[Section("Exponents", [Plot("exponents", figure, caption, counts)])],
        methods=(
            "Each track of at least 5 steps was classified as Brownian motion, fractional "
            "Brownian motion, a continuous-time random walk or a Lévy walk by the recurrent "
            f"network of nobias_ppl {summary['package_version']}, which was trained on simulated "
            "tracks with motion blur and localization error, with the four types equally common."
        ),
    )
