"""The report of ``nobias batch``."""

from pathlib import PurePath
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
from nobias_ppl.tracks.report import wording
from nobias_ppl.tracks.report.references import cited_in

type Summary = dict[str, Any]

_LABELS = {
    "slow_share": "bound fraction",
    "mean_D": "mean D",
    "mobile_D": "free D",
    "release_rate": "release rate",
}
_UNITS = {"slow_share": "%", "mean_D": "µm²/s", "mobile_D": "µm²/s", "release_rate": "1/s"}
_HEADINGS = {k: f"{x[0].upper()}{x[1:]} ({_UNITS[k]})" for k, x in _LABELS.items()}
_SHARES = ("slow_share", "occupancy")
_MAX_HIGHLIGHTED, _MAX_TOLD = 4, 4
_WHOLLY = 0.95
"""A state is wholly bound, or wholly free, if this part of it is."""
_ABSENT = 0.02
"""A condition lacks a state that its cells do not need, if it holds less than this share."""


def batch_content(idata: xr.DataTree, summary: Summary) -> Content:
    from nobias_ppl.tracks.report import batch_plots as plots

    joint = _joint(summary)
    figures: list[str | Table | Plot] = [plots.bound_fraction_plot(summary, joint["conditions"])]
    if "distributions" in idata.children:
        pictured = idata["distributions"].to_dataset()
        draw = (plots.spectrum_plot, plots.jump_plot, plots.map_plot)
        figures += [plot(summary, pictured) for plot in draw]
    if joint["states"] and (effects := _shown_effects(joint)):
        labels = [_effect_name(effect, joint) for effect in effects]
        names = [row["condition"] for row in joint["conditions"]]
        figures.insert(0, plots.effect_plot(effects, labels, names))
    # Shared states have rates of their own, beside which a sum over them would only confuse.
    headings = {k: x for k, x in _HEADINGS.items() if k != "release_rate" or not joint["states"]}
    conditions = [row for row in joint["conditions"] if row.keys() >= headings.keys()]
    by_cell = _cell_table(summary, headings), plots.cell_plot(summary, conditions, headings)
    methods = _methods(summary)
    return Content(
        title="Comparison of conditions",
        answer=batch_answer(summary),
        tables=batch_tables(summary)[bool(_highlights(joint)) :],
        sections=[Section("Figures", figures), Section("Cells", by_cell)],
        methods=methods,
        highlights=_highlights(joint),
        references=cited_in(methods),
    )


def _joint(summary: Summary) -> Summary:
    """The comparison. Formats 1 and 2 may hold t-tests instead of a joint model."""
    if joint := summary.get("joint"):
        return joint
    effects = [test | test["effect"] for test in summary["comparisons"]]
    return {"states": [], "conditions": summary["conditions"], "effects": effects}


def batch_answer(summary: Summary) -> str:
    joint = _joint(summary)
    if all(effect["p_adjusted"] is None for effect in joint["effects"]):
        return "Nothing was tested: that takes two conditions with two or more cells each."
    shifts: dict[tuple[str, str], list[Summary]] = {}
    for effect in (effect for effect in _shown_effects(joint) if effect["shift"]):
        shifts.setdefault((effect["condition"], effect["reference"]), []).append(effect)
    verdicts = [_verdict(effects, joint) for effects in shifts.values()] or [
        "No change was found. The intervals show how large a change could have been missed."
    ]
    return " ".join([*_own_states(joint), *verdicts])


def _own_states(joint: Summary) -> list[str]:
    """A sentence on each state that some conditions are shown to lack."""
    sentences, rows = [], joint["conditions"]
    for k, state in enumerate(joint["states"]):
        lacking = [row["condition"] for row in rows if _lacks(row, k, joint)]
        changed = (
            e["shift"] for e in joint["effects"] if (e["quantity"], e["state"]) == ("occupancy", k)
        )
        if lacking and any(changed):
            shares = [
                f"{row['condition']} ({row['states'][k]['occupancy']['mean']:.0%})"
                for row in rows
                if row["condition"] in state["found_in"]
            ]
            sentences.append(
                f"State {k}, with D = {number(state['apparent_D']['mean'], 2)} µm²/s, is found "
                f"only in {' and '.join(shares)}, and not in {' or '.join(lacking)}."
            )
    return sentences


def _lacks(row: Summary, k: int, joint: Summary) -> bool:
    needed = row["condition"] in joint["states"][k].get("found_in", [row["condition"]])
    return not needed and row["states"][k]["occupancy"]["mean"] < _ABSENT


def _verdict(shifts: list[Summary], joint: Summary) -> str:
    """The changes that are declared for one pair of conditions."""
    condition, reference = shifts[0]["condition"], shifts[0]["reference"]
    sentences, others = [], []
    told = shifts
    if len(shifts) > _MAX_TOLD:
        told = [e for e in shifts if e["quantity"] in _LABELS] or shifts[:_MAX_TOLD]
    for effect in told:
        if effect["quantity"] == "slow_share":
            more, less = (condition, reference)[:: 1 if effect["mean"] > 0 else -1]
            share = {row["condition"]: row["slow_share"]["mean"] for row in joint["conditions"]}
            sentences.append(
                f"{more} is more bound than {less}: {share[more]:.0%} against {share[less]:.0%}."
            )
            continue
        fold = ""
        if _is_factor(effect) and effect["lower"] and effect["upper"]:
            fold = f"{number(max(effect['mean'], 1 / effect['mean']), 2)} times "
        direction = "higher" if effect["mean"] > _is_factor(effect) else "lower"
        others.append(f"the {_effect_name(effect, joint)} is {fold}{direction}")
    if others:
        sentences.append(f"In {condition}, against {reference}, {'; '.join(others)}.")
    if rest := len(shifts) - len(told):
        sentences.append(f"The table has {rest} more change{'s' * (rest > 1)}, of single states.")
    return " ".join(sentences)


def _is_factor(effect: Summary) -> bool:
    return effect["quantity"] not in _SHARES and effect.get("scale") != "difference"


def _side(state: Summary) -> str:
    part = state["slow_part"]["mean"] if "slow_part" in state else state["slow"]
    return "bound" if part > _WHOLLY else "free" if part < 1 - _WHOLLY else "partly bound"


def _shown_effects(joint: Summary) -> list[Summary]:
    """All but the fraction in the only bound state, or the only free one, which says no more."""
    sides = [_side(state) for state in joint["states"]]
    return [
        effect
        for effect in joint["effects"]
        if effect["quantity"] != "occupancy"
        or "partly bound" in sides
        or sides.count(sides[effect["state"]]) > 1
    ]


def _effect_name(effect: Summary, joint: Summary) -> str:
    if effect["quantity"] in _LABELS:
        return _LABELS[effect["quantity"]]
    sides, k = [_side(state) for state in joint["states"]], effect["state"]
    if effect["quantity"] == "leaving_rate" and sides == ["bound", "free"]:
        return ("release rate (k_off)", "binding rate (k*_on)")[k]
    words = {"occupancy": "fraction in", "leaving_rate": "rate of leaving", "D": "D of"}
    state = f"the {sides[k]} state" if sides == ["bound", "free"] else f"state {k}"
    return f"{words[effect['quantity']]} {state}"


def _highlights(joint: Summary) -> list[Highlight]:
    rows = joint["conditions"] if len(joint["conditions"]) <= _MAX_HIGHLIGHTED else []
    shown = [("Bound fraction", "slow_share", "%", 100), ("Free D", "mobile_D", " µm²/s", 1)]
    return [
        wording.highlight(f"{label}, {row['condition']}", row[name], unit, scale)
        for label, name, unit, scale in shown
        for row in rows
        if row[name] is not None and row[name]["lower"] is not None
    ]


def batch_tables(summary: Summary) -> list[Table]:
    """Each condition's figures and states, then the changes."""
    joint = _joint(summary)
    rows = [
        [c["condition"], str(c["n_cells"]), _shown(c["slow_share"], 100), _shown(c["mobile_D"])]
        for c in joint["conditions"]
    ]
    header = ["Condition", "Cells", _HEADINGS["slow_share"], _HEADINGS["mobile_D"]]
    typical = Table(header, rows, "A typical cell, with 95% intervals.", swatches=True)
    effects = [
        [f"{e['condition']} vs {e['reference']}", _effect_name(e, joint), _change(e), *_declared(e)]
        for e in _shown_effects(joint)
    ]
    caption = (
        "Each 95% interval stands alone, while the verdicts allow for the number of questions. If "
        "nothing differed, the bound fraction would be called changed in at most about 1 "
        "experiment in 20, and any of the other quantities in 1 more."
    )
    header = ["Comparison", "Quantity", "Change", "Adjusted p", "Verdict"]
    states = [_state_table(joint)] if joint["states"] else []
    return [typical, *states, *[Table(header, effects, caption)] * bool(effects)]


def _change(effect: Summary) -> str:
    if effect["quantity"] in _SHARES:
        return f"{_shown(effect, 100)} points"
    if effect["lower"] is None or not _is_factor(effect):
        return "× " * _is_factor(effect) + _shown(effect)
    if effect["upper"] is None:
        return f"× {number(effect['lower'], 2)} or more" if effect["lower"] else "not measured"
    return f"× {estimate(effect)}" if effect["lower"] else f"× {number(effect['upper'], 2)} or less"


def _declared(test: Summary) -> list[str]:
    if (p_value := test["p_adjusted"]) is None:
        return ["–", "not tested"]
    shown = "< 0.001" if p_value < 0.001 else number(p_value, 2)
    return [shown, "changed" if test["shift"] else "not shown to change"]


def _count_words(joint: Summary) -> str:
    count, chances = joint["n_states"], joint.get("n_states_posterior")
    words = f"The cells share {count} state{'s' * (count > 1)}"
    if not chances:
        return f"{words}."
    chance = chances[str(count)]
    return f"{words}, with probability {'above 0.99' if chance > 0.99 else f'{chance:.2f}'}."


def _state_entries(state: Summary, is_absent: bool, is_alone: bool) -> list[str]:
    if is_absent or not state.get("n_cells_measured", 1):
        return ["not found" if is_absent else "too rare to measure", "–", "–", "–"]
    side = _side(state)
    return [
        wording.motion_words(state),
        wording.coefficient(state),
        {"bound": "yes", "free": "no"}.get(side) or f"{state['slow_part']['mean']:.0%}",
        "–" if is_alone else wording.leaving_rate(state),
    ]


def _state_table(joint: Summary) -> Table:
    rows = [
        [
            str(k),
            condition["condition"],
            estimate(state["occupancy"], 100),
            *_state_entries(
                joint["states"][k] | state, _lacks(condition, k, joint), joint["n_states"] == 1
            ),
        ]
        for k in range(joint["n_states"])
        for condition in joint["conditions"]
        for state in [condition["states"][k]]
    ]
    header = ["State", "Condition", "Fraction (%)", "Motion", "D (µm²/s)", "Bound"]
    header += ["Leaving (1/s)"]
    caption = (
        f"{_count_words(joint)} Each row is a condition's typical cell, with 95% intervals. "
        "The molecules of a state may differ in D, so some can lie on each side of the limit. The "
        "rate of leaving a bound state is k_off, and its inverse is the dwell time."
    )
    return Table(header, rows, caption)


def _shown(value: Summary | None, scale: float = 1.0) -> str:
    if value is None:
        return "–"
    return number(scale * value["mean"]) if value["lower"] is None else estimate(value, scale)


def _cell_table(summary: Summary, headings: dict[str, str]) -> Table:
    cells = summary["cells"]
    distinct = len({PurePath(cell["file"]).name for cell in cells}) == len(cells)

    def name(cell: Summary) -> Link:
        page = "report.html" if cell.get("has_report") else "summary.json"
        text = PurePath(cell["file"]).name if distinct else cell["file"]
        text += "" if cell["converged"] else " (not converged)"
        text += " (unlike the others)" * bool(cell.get("misfit"))
        return Link(text, f"{cell['folder']}/{page}")

    rows: list[list[str | Link]] = [
        [
            name(cell),
            cell["condition"],
            f"{cell['n_steps']:,}",
            *(
                number(cell[k]["mean"] * (100 if k in _SHARES else 1)) if cell[k] else "–"
                for k in headings
            ),
            str(len(cell.get("warnings", ())) or "–"),
        ]
        for cell in summary["cells"]
    ]
    caption = (
        "Each name links to the cell's fit, and cells.csv has the intervals. Mean D is over all "
        "molecules, and free D over those that are not bound."
    ) + " The release rate is that at which bound molecules become free." * (
        "release_rate" in headings
    )
    return Table(["File", "Condition", "Steps", *headings.values(), "Warnings"], rows, caption)


def _methods(summary: Summary) -> str:
    settings, joint = summary["settings"], summary.get("joint")
    camera = settings.get("model", "camera") == "camera"
    sentences = [
        f"The tracks of each of {len(summary['cells'])} cells were fitted with nobias_ppl "
        f"{summary['package_version']} (seed {summary['seed']}), by a hidden Markov model with an "
        "inferred number of diffusive states that follows NOBIAS (Chen et al. 2021)"
        + ", with motion blur and localization error in the likelihood (Berglund 2010)" * camera
        + ", in PyMC (Abril-Pla et al. 2023).",
        f"Molecules slower than {settings['slow_below']:g} µm²/s were counted as bound.",
    ]
    depths = {cell.get("focal_depth", settings["focal_depth"]) for cell in summary["cells"]}
    if depths := depths - {None}:
        sentences.append(
            "Fractions were corrected for the loss of molecules from a focal slab of "
            f"{' or '.join(f'{depth:g}' for depth in sorted(depths))} µm (Hansen et al. 2018)."
        )
    if not joint:
        sentences.append(
            "Conditions were compared by Welch's t-test on the cells' posterior means, and Holm's "
            "method held the family-wise error rate at 5%."
        )
        return " ".join(sentences)
    logs = "bound fraction and the logarithms of its diffusion coefficients and rate of release"
    if count := joint["n_states"]:
        chosen = ", whose number and kinds of motion were chosen by the cells' summed evidence"
        sentences.append(
            f"Every cell was fitted under the same {count} state{'s' * (count > 1)}"
            + chosen * bool(joint.get("n_states_posterior"))
            + "."
        )
        logs = "fractions and the logarithms of its diffusion coefficients and rates of leaving"
    levels = "cells" + " and replicates" * (len(joint["variation"]) > 1)
    sentences += [
        f"A cell's likelihood for the log-odds of its {logs} was approximated as normal.",
        f"These entered a hierarchical Bayesian model with normal variation between {levels}, "
        "and an effect of each condition. Estimates describe the median cell, with 95% "
        "credible intervals.",
        "A change in the bound fraction was declared at a two-sided posterior tail probability "
        "of 5%. All other effects shared a further 5%, by a step-down adjustment on the "
        "posterior draws (after Westfall and Young 1993).",
    ]
    return " ".join(sentences)
