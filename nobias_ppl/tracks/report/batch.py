"""The report of ``nobias batch``. Results of format 1 have no joint model and no distributions."""

from typing import Any

import xarray as xr

from nobias_ppl.page.content import (
    Content,
    Highlight,
    Link,
    Plot,
    Section,
    Table,
    estimate,
    number,
)
from nobias_ppl.tracks.conditions.comparison import QUANTITIES
from nobias_ppl.tracks.report import wording
from nobias_ppl.tracks.report.references import cited_in

type Summary = dict[str, Any]

_LABELS = [quantity.label[0].upper() + quantity.label[1:] for quantity in QUANTITIES.values()]
_MAX_HIGHLIGHTED = 4


def batch_content(idata: xr.DataTree, summary: Summary) -> Content:
    from nobias_ppl.tracks.report import batch_plots as plots

    joint, sections = summary.get("joint"), []
    figures: list[str | Table | Plot] = [plots.bound_fraction_plot(summary)]
    if "distributions" in idata.children:
        pictured = idata["distributions"].to_dataset()
        draw = (plots.spectrum_plot, plots.jump_plot, plots.map_plot)
        figures += [plot(summary, pictured) for plot in draw]
    if joint:
        items: list[str | Table | Plot] = [_state_table(joint)]
        if effects := [e for e in joint["effects"] if not _is_the_slow_share(e, joint)]:
            labels = [_effect_name(effect, joint) for effect in effects]
            names = [row["condition"] for row in joint["conditions"]]
            items.append(plots.effect_plot(effects, labels, names))
        sections.append(Section("States", items))
    meanings = (
        "These tests use only each cell's own fit, so they do not depend on the cells sharing "
        "their states. Mean D is weighted by the states' fractions. Free D is the weighted "
        "geometric mean over the states that are not bound. The release rate is the chance that a "
        "bound molecule is free one frame later, per second."
    )
    tests: list[str | Table | Plot] = [meanings, plots.cell_plot(summary)]
    tests += _t_test_tables(summary) if joint else []
    sections += [
        Section("Figures", figures),
        Section("Cells", [_cell_table(summary)]),
        Section("Cell by cell, with t-tests", tests, folded=bool(joint)),
    ]
    methods = _methods(summary)
    return Content(
        title="Comparison of conditions",
        answer=batch_answer(summary),
        tables=batch_tables(summary)[bool(joint and _highlights(joint)) :],
        sections=sections,
        methods=methods,
        highlights=_highlights(joint) if joint else (),
        references=cited_in(methods),
    )


def batch_answer(summary: Summary) -> str:
    joint = summary.get("joint")
    tests = joint["effects"] if joint else summary["comparisons"]
    if all(test["p_adjusted"] is None for test in tests):
        return "Nothing was tested: that takes two conditions with two or more cells each."
    shifts = [test for test in tests if test["shift"]]
    if not shifts:
        return "No change was found. The intervals show how large a change could have been missed."
    if joint:
        names = dict.fromkeys(test["condition"] for test in shifts)
        return " ".join(_verdict([t for t in shifts if t["condition"] == n], joint) for n in names)
    changes = [
        f"{QUANTITIES[test['quantity']].label.partition(' (')[0]} is "
        f"{'higher' if test['effect']['mean'] > (test['scale'] == 'ratio') else 'lower'} "
        f"in {test['condition']} than in {test['reference']}"
        for test in shifts
    ]
    return f"With cells as the replicates, {'; '.join(changes)}."


def _verdict(shifts: list[Summary], joint: Summary) -> str:
    """The changes that are declared for one condition."""
    condition, reference = shifts[0]["condition"], shifts[0]["reference"]
    sentences, others = [], []
    for effect in shifts:
        if effect["quantity"] == "slow_share":
            more, less = (condition, reference)[:: 1 if effect["mean"] > 0 else -1]
            share = {row["condition"]: row["slow_share"]["mean"] for row in joint["conditions"]}
            sentences.append(
                f"{more} is more bound than {less}: {share[more]:.0%} against {share[less]:.0%}."
            )
        elif not (sentences and _is_the_slow_share(effect, joint)):
            rises = effect["mean"] > (effect["quantity"] != "occupancy")
            fold = ""
            if effect["quantity"] != "occupancy" and effect["lower"] and effect["upper"]:
                fold = f"{number(max(effect['mean'], 1 / effect['mean']), 2)} times "
            name = _effect_name(effect, joint)
            others.append(f"the {name} is {fold}{'higher' if rises else 'lower'}")
    if others:
        sentences.append(f"In {condition}, against {reference}, {'; '.join(others)}.")
    return " ".join(sentences)


def _is_the_slow_share(effect: Summary, joint: Summary) -> bool:
    """Whether the effect is the occupancy of the only bound state, or of the only free one."""
    slow = [state["slow"] for state in joint["states"]]
    return effect["quantity"] == "occupancy" and slow.count(slow[effect["state"]]) == 1


def _state_name(k: int, joint: Summary) -> str:
    slow = [state["slow"] for state in joint["states"]]
    word = "bound" if slow[k] else "free"
    return f"the {word} state" if slow.count(slow[k]) == 1 else f"{word} state {k}"


def _effect_name(effect: Summary, joint: Summary) -> str:
    if effect["quantity"] == "slow_share":
        return "bound fraction"
    slow, k = [state["slow"] for state in joint["states"]], effect["state"]
    if effect["quantity"] == "leaving_rate" and slow == [True, False]:
        return ("release rate (k_off)", "binding rate (k*_on)")[k]
    words = {"occupancy": "fraction in", "leaving_rate": "rate of leaving", "D": "D of"}
    return f"{words[effect['quantity']]} {_state_name(k, joint)}"


def _highlights(joint: Summary) -> list[Highlight]:
    rows = joint["conditions"] if len(joint["conditions"]) <= _MAX_HIGHLIGHTED else []
    shown = [("Bound fraction", "slow_share", "%", 100), ("Free D", "mobile_D", " µm²/s", 1)]
    return [
        wording.highlight(f"{label}, {row['condition']}", row[name], unit, scale)
        for label, name, unit, scale in shown
        for row in rows
        if row[name] is not None
    ]


def batch_tables(summary: Summary) -> list[Table]:
    """Each condition's figures, then the changes."""
    if not (joint := summary.get("joint")):
        return _t_test_tables(summary)
    rows = [
        [c["condition"], str(c["n_cells"]), estimate(c["slow_share"], 100), _shown(c["mobile_D"])]
        for c in joint["conditions"]
    ]
    header = ["Condition", "Cells", "Bound fraction (%)", "Free D (µm²/s)"]
    typical = Table(header, rows, "A typical cell, with 95% intervals.", swatches=True)
    effects = [
        [f"{e['condition']} vs {e['reference']}", _effect_name(e, joint), _change(e), *_declared(e)]
        for e in joint["effects"]
        if not _is_the_slow_share(e, joint)
    ]
    caption = (
        "Each 95% interval stands alone, while the verdicts allow for the number of questions. If "
        "nothing differed, the bound fraction would be called changed in at most about 1 "
        "experiment in 20, and any of the other quantities in 1 more."
    )
    header = ["Comparison", "Quantity", "Change", "Adjusted p", "Verdict"]
    return [typical, Table(header, effects, caption)][: 1 + bool(effects)]


def _change(effect: Summary) -> str:
    if effect["quantity"] in ("slow_share", "occupancy"):
        return f"{estimate(effect, 100)} points"
    if effect["upper"] is None:
        return f"× {number(effect['lower'], 2)} or more" if effect["lower"] else "not measured"
    return f"× {estimate(effect)}" if effect["lower"] else f"× {number(effect['upper'], 2)} or less"


def _declared(test: Summary) -> list[str]:
    if (p_value := test["p_adjusted"]) is None:
        return ["–", "not tested"]
    shown = "< 0.001" if p_value < 0.001 else number(p_value, 2)
    return [shown, "changed" if test["shift"] else "not shown to change"]


def _state_table(joint: Summary) -> Table:
    rows = [
        [
            f"{k}: {'bound' if state['slow'] else 'free'}",
            condition["condition"],
            wording.motion_words(state),
            estimate(state["occupancy"], 100),
            wording.coefficient(state),
            wording.leaving_rate(state) if joint["n_states"] > 1 else "–",
        ]
        for k in range(joint["n_states"])
        for condition in joint["conditions"]
        for state in [condition["states"][k]]
    ]
    header = ["State", "Condition", "Motion", "Fraction (%)", "D (µm²/s)", "Rate of leaving (1/s)"]
    caption = (
        "The states that all cells share, in each condition's typical cell, with 95% intervals. "
        "The rate of leaving a bound state is k_off, and its inverse is the dwell time."
    )
    return Table(header, rows, caption)


def _t_test_tables(summary: Summary) -> list[Table]:
    means = [
        [row["condition"], str(row["n_cells"]), *(_shown(row[name]) for name in QUANTITIES)]
        for row in summary["conditions"]
    ]
    tests = [
        [
            f"{test['condition']} vs {test['reference']}",
            QUANTITIES[test["quantity"]].label,
            ("× " if test["scale"] == "ratio" else "") + _shown(test["effect"]),
            *_declared(test),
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
            ["Comparison", "Quantity", "Change", "Adjusted p", "Verdict"],
            tests,
            "Differences, or factors (×). Each 95% interval stands alone, while the p-values are "
            "adjusted for the whole table.",
        ),
    ]
    return [table for table in tables if table.rows]


def _shown(value: Summary | None) -> str:
    if value is None:
        return "–"
    return number(value["mean"]) if value["lower"] is None else estimate(value)


def _cell_table(summary: Summary) -> Table:
    def name(cell: Summary) -> Link:
        page = "report.html" if cell.get("has_report") else "summary.json"
        text = cell["file"] + ("" if cell["converged"] else " (not converged)")
        return Link(text, f"{cell['folder']}/{page}")

    rows: list[list[str | Link]] = [
        [
            name(cell),
            cell["condition"],
            f"{cell['n_steps']:,}",
            str(cell["n_states"]),
            *("–" if cell[name] is None else number(cell[name]["mean"]) for name in QUANTITIES),
            str(len(cell.get("warnings", ())) or "–"),
        ]
        for cell in summary["cells"]
    ]
    caption = "Each cell's own fit, which its name links to. The intervals are in cells.csv."
    return Table(["File", "Condition", "Steps", "States", *_LABELS, "Warnings"], rows, caption)


def _methods(summary: Summary) -> str:
    settings, joint = summary["settings"], summary.get("joint")
    camera = settings.get("model", "camera") == "camera"
    sentences = [
        f"The tracks of each of {len(summary['cells'])} cells were fitted with nobias_ppl "
        f"{summary['package_version']} (seed {summary['seed']}), by a hidden Markov model with an "
        "inferred number of diffusive states that follows NOBIAS (Chen et al. 2021)"
        + ", with motion blur and localization error in the likelihood (Berglund 2010)" * camera
        + ", in PyMC (Abril-Pla et al. 2023).",
        f"States slower than {settings['slow_below']:g} µm²/s were counted as bound.",
    ]
    depths = {cell.get("focal_depth", settings["focal_depth"]) for cell in summary["cells"]}
    if depths := depths - {None}:
        sentences.append(
            "Fractions were corrected for the loss of molecules from a focal slab of "
            f"{' or '.join(f'{depth:g}' for depth in sorted(depths))} µm (Hansen et al. 2018)."
        )
    if joint:
        count, levels = (
            joint["n_states"],
            "cells" + " and replicates" * (len(joint["variation"]) > 1),
        )
        sentences += [
            f"Every cell was then fitted under the same {count} state{'s' * (count > 1)}, and its "
            "likelihood for the log-odds of their fractions and the logarithms of their diffusion "
            "coefficients and rates of leaving was approximated as normal.",
            f"These entered a hierarchical Bayesian model with normal variation between {levels}, "
            "and an effect of each condition. Estimates describe the median cell, with 95% "
            "credible intervals.",
            "A change in the bound fraction was declared at a two-sided posterior tail probability "
            "of 5%. All other effects shared a further 5%, by a step-down adjustment on the "
            "posterior draws (after Westfall and Young 1993).",
        ]
    else:
        sentences.append(
            "Each cell was reduced to its bound fraction, its mean diffusion coefficient, the "
            "geometric mean coefficient of its other states, and its rate of release. Conditions "
            "were compared by Welch's t-test on the cells' posterior means (coefficients on the "
            "log scale), with the variance between cells taken as no less than their mean "
            "posterior variance. Holm's method held the family-wise error rate at 5%."
        )
    return " ".join(sentences)
