"""The report of ``nobias batch``, which needs nothing but the summary."""

import textwrap
from typing import Any

import numpy as np

from nobias_ppl.page.content import (
    Content,
    Plot,
    Section,
    Table,
    color,
    estimate,
    new_figure,
    number,
)
from nobias_ppl.tracks.conditions.comparison import QUANTITIES

_LABELS = [quantity.label for quantity in QUANTITIES.values()]


def batch_content(summary: dict[str, Any]) -> Content:
    meanings = (
        "The slow share is the occupancy of all slow states together. Mean D is weighted by "
        "occupancy. Mobile D is the weighted geometric mean over the other states. The release "
        "rate is the chance that a slow molecule is mobile one frame later, per second."
    )
    return Content(
        title="Comparison of conditions",
        answer=batch_answer(summary),
        tables=batch_tables(summary),
        sections=[Section("Cells", [meanings, _cell_plot(summary), _cell_table(summary)])],
        methods=_methods(summary),
    )


def batch_answer(summary: dict[str, Any]) -> str:
    tests = [test for test in summary["comparisons"] if test["p_adjusted"] is not None]
    if not tests:
        return "Nothing was tested: that takes two conditions with two or more cells each."
    shifts = [
        f"{QUANTITIES[test['quantity']].label.partition(' (')[0]} is "
        f"{'higher' if test['effect']['mean'] > (test['scale'] == 'ratio') else 'lower'} "
        f"in {test['condition']} than in {test['reference']}"
        for test in tests
        if test["shift"]
    ]
    if not shifts:
        return "No shift was found. The intervals show how large a shift could have been missed."
    return f"With cells as the replicates, {'; '.join(shifts)}."


def batch_tables(summary: dict[str, Any]) -> list[Table]:
    means = [
        [row["condition"], str(row["n_cells"]), *(_shown(row[name]) for name in QUANTITIES)]
        for row in summary["conditions"]
    ]
    tests = [
        [
            f"{test['condition']} vs {test['reference']}",
            QUANTITIES[test["quantity"]].label,
            ("× " if test["scale"] == "ratio" else "") + _shown(test["effect"]),
            "–" if test["p_adjusted"] is None else number(test["p_adjusted"], 2),
            "not tested" if test["p_adjusted"] is None else "yes" if test["shift"] else "no",
        ]
        for test in summary["comparisons"]
    ]
    tables = [
        Table(
            ["Condition", "Cells", *_LABELS],
            means,
            "Means over cells, with 95% intervals from the spread between cells.",
            swatches=True,
        ),
        Table(
            ["Comparison", "Quantity", "Change", "Adjusted p", "Shift"],
            tests,
            "Differences, or factors (×). Each 95% interval stands alone, while the p-values are "
            "adjusted for the whole table.",
        ),
    ]
    return [table for table in tables if table.rows]


def _shown(value: dict[str, Any] | None) -> str:
    if value is None:
        return "–"
    return number(value["mean"]) if value["lower"] is None else estimate(value)


def _cell_table(summary: dict[str, Any]) -> Table:
    rows = [
        [
            cell["file"] + ("" if cell["converged"] else " (not converged)"),
            cell["condition"],
            f"{cell['n_steps']:,}",
            str(cell["n_states"]),
            *("–" if cell[name] is None else number(cell[name]["mean"]) for name in QUANTITIES),
        ]
        for cell in summary["cells"]
    ]
    caption = "Intervals are in cells.csv. Each cell's own result is in a folder under cells/."
    return Table(["File", "Condition", "Steps", "States", *_LABELS], rows, caption)


def _cell_plot(summary: dict[str, Any]) -> Plot:
    conditions = summary["conditions"]
    figure = new_figure(height=1.2 + 0.8 * len(conditions))
    panels = figure.subplots(1, len(QUANTITIES), sharey=True)
    for axes, (name, quantity) in zip(panels, QUANTITIES.items(), strict=True):
        for index, condition in enumerate(conditions):
            cells = [c for c in summary["cells"] if c["condition"] == condition["condition"]]
            heights = index + np.linspace(-0.35, 0.2, len(cells) + 2)[1:-1]
            marks = [(c[name], y, color(index), "o") for c, y in zip(cells, heights, strict=True)]
            for value, height, shade, marker in [*marks, (condition[name], index + 0.3, "k", "D")]:
                if value is not None:
                    axes.plot(value["mean"], height, marker, color=shade, markersize=4)
                if value is not None and value["lower"] is not None:
                    axes.hlines(height, value["lower"], value["upper"], color=shade, linewidth=1)
        axes.set(xlabel=quantity.label, ylim=(len(conditions) - 0.5, -0.5))
    names = [textwrap.fill(row["condition"], 18, max_lines=3) for row in conditions]
    panels[0].set_yticks(range(len(conditions)), names)
    caption = (
        "Each coloured point is a cell, with its own 95% interval. The black diamond is the "
        "condition's mean, and its interval comes from the spread between cells."
    )
    return Plot("conditions", figure, caption)


def _methods(summary: dict[str, Any]) -> str:
    settings = summary["settings"]
    depth = settings["focal_depth"]
    corrected = "" if depth is None else f", corrected for a focal depth of {depth:g} µm,"
    return (
        f"The tracks of each of {len(summary['cells'])} cells were fitted separately with the "
        f"{settings['model']} model of nobias_ppl {summary['package_version']}, a sticky HDP-HMM "
        f"with at most {settings['max_states']} states ({settings['chains']} chains, seed "
        f"{summary['seed']}). Occupancies{corrected} were used to reduce each cell to its share "
        f"in states slower than {settings['slow_below']:g} µm²/s, its mean diffusion coefficient, "
        "the geometric mean coefficient of its other states, and its rate of release from the "
        "slow states. Conditions were compared by Welch's t-test on the cells' posterior means "
        "(coefficients on the log scale), with the variance between cells taken as no less than "
        "their mean posterior variance. Holm's method held the family-wise error rate at 5%."
    )
