"""The words and tables of a residence result, for the page and the terminal."""

from typing import Any

import xarray as xr

from nobias_ppl.page.content import Content, Highlight, Section, Table, estimate, number
from nobias_ppl.tracks.report.references import cited_in
from nobias_ppl.tracks.residence.checks import MISFIT_BELOW, REPLICATES
from nobias_ppl.tracks.residence.classes import reported_chains
from nobias_ppl.tracks.residence.plots import class_plot, residual_plot, survival_plot
from nobias_ppl.tracks.residence.stays import Stays
from nobias_ppl.tracks.residence.summary import residence_tables

_QUANTITIES = {
    "residence_time": "time",
    "share_of_events": "share of events",
    "mean_residence_time": "mean residence time",
}


def residence_content(idata: xr.DataTree, summary: dict[str, Any]) -> Content:
    from nobias_ppl.page.chain_plots import chain_plots

    checks, stays = idata["checks"].to_dataset(), Stays.from_dataset(idata["stays"])
    chains = reported_chains(idata["posterior"].to_dataset(), stays)
    shown = {"bleaching": chains["bleaching_per_frame"][..., 0]}
    for name in summary["conditions"]:
        times = chains[f"residence_time of {name}"]
        if len(times) == len(shown["bleaching"]):
            shown |= {f"{name}, time {k}": times[..., k] for k in range(times.shape[2])}
    classes = class_plot(summary, residence_tables(summary)["classes.csv"])
    sections = [
        Section("Survival", [survival_plot(checks, summary)]),
        Section("Classes", [classes]),
        Section("Does the model fit?", [_check_table(summary), residual_plot(checks, summary)]),
        Section("Cells", [_cell_table(summary)], folded=True),
        Section("Chains", chain_plots(shown), folded=True),
    ]
    highlights = [
        Highlight(f"Longest stay, {name}", *_headline(condition["classes"][-1]["residence_time"]))
        for name, condition in summary["conditions"].items()
    ]
    bleaching = summary["bleaching_per_frame"]
    highlights.append(
        Highlight("Bleaching a frame", number(bleaching["mean"], 2), _range(bleaching))
    )
    methods, answer = _methods(summary), residence_answer(summary)
    return Content(
        "Residence times",
        answer,
        answer_tables(summary),
        sections,
        methods,
        highlights,
        cited_in(methods),
    )


def residence_answer(summary: dict[str, Any]) -> str:
    sentences = []
    for name, condition in summary["conditions"].items():
        count = condition["n_classes"]
        times = [_headline(found["residence_time"])[0] for found in condition["classes"]]
        sentences.append(
            f"{name} has {count} kind{'s' * (count > 1)} of stay, with probability "
            f"{condition['n_classes_posterior'][str(count)]:.2f}: {_listed(times)}."
        )
    tested = [effect for effect in summary["effects"] if effect["p_adjusted"] is not None]
    for name in dict.fromkeys(effect["condition"] for effect in tested):
        shifts = [_change(e) for e in tested if e["shift"] and e["condition"] == name]
        found = _listed(shifts) if shifts else "no change was found"
        sentences.append(f"In {name}, against {tested[0]['reference']}, {found}.")
    return " ".join(sentences)


def answer_tables(summary: dict[str, Any]) -> list[Table]:
    rows = []
    for name, condition in summary["conditions"].items():
        for index, found in enumerate(condition["classes"]):
            shares = (estimate(found[key]) for key in ("share_of_events", "share_of_bound"))
            rows.append([name, str(index), _time(found["residence_time"]), *shares])
        if condition["n_classes"] > 1:
            rows.append([name, "mean", _time(condition["mean_residence_time"]), "", ""])
    header = ("Condition", "Class", "Residence time (s)", "Share of events", "Share of bound")
    tables = [Table(header, rows, "A typical cell, corrected for bleaching, with 95% intervals.")]
    if effects := summary["effects"]:
        rows = [
            [
                effect["condition"],
                _quantity(effect),
                ("" if effect["quantity"] == "share_of_events" else "× ") + estimate(effect),
                "not tested"
                if effect["p_adjusted"] is None
                else "yes"
                if effect["shift"]
                else "no",
            ]
            for effect in effects
        ]
        caption = f"Against {effects[0]['reference']}. All tests share 5% of false alarms."
        tables.append(Table(("Condition", "Quantity", "Effect", "Changed"), rows, caption))
    return tables


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _range(value: dict[str, Any]) -> str:
    return f"95% interval {number(value['lower'])} to {number(value['upper'])}"


def _headline(time: dict[str, Any]) -> tuple[str, str]:
    if time["upper"] is None:
        return f"over {number(time['lower'])} s", "a lower bound"
    return f"{number(time['mean'])} s", _range(time)


def _time(time: dict[str, Any]) -> str:
    return f"over {number(time['lower'])}" if time["upper"] is None else estimate(time)


def _quantity(effect: dict[str, Any]) -> str:
    of_class = "" if effect["class"] is None else f" of class {effect['class']}"
    return _QUANTITIES[effect["quantity"]] + of_class


def _change(effect: dict[str, Any]) -> str:
    if effect["quantity"] == "share_of_events":
        size = f"{number(abs(effect['mean']), 2)} {'higher' if effect['mean'] > 0 else 'lower'}"
    elif effect["upper"] is None:
        size = f"over {number(effect['lower'], 2)} times as long"
    elif not effect["lower"]:
        size = f"under {number(effect['upper'], 2)} times as long"
    else:
        size = f"{number(effect['mean'], 2)} times as long"
    return f"the {_quantity(effect)} is {size}"


def _check_table(summary: dict[str, Any]) -> Table:
    rows = [
        [
            check["condition"],
            f"{check['frame_interval']:g}",
            number(check["p_value"], 2),
            "no" if check["p_value"] < MISFIT_BELOW else "yes",
        ]
        for check in summary["fit_check"]
    ]
    caption = (
        f"p is the share of {REPLICATES} simulated experiments whose tracks' lengths lie further "
        f"from the fit than the data's do. Below {MISFIT_BELOW:g}, the model does not fit."
    )
    return Table(("Condition", "Interval (s)", "p", "Fits"), rows, caption)


def _cell_table(summary: dict[str, Any]) -> Table:
    columns = {
        "frame_interval": "Interval (s)",
        "n_frames": "Frames",
        "n_bound": "Bound tracks",
        "n_free": "Free tracks",
        "min_points": "Fewest points",
        "missing": "Missed",
        "bound_step": "Bound step (µm)",
    }
    rows = [
        [cell["file"], cell["condition"]]
        + [f"{cell[k]:,.0f}" if k.startswith("n_") else number(cell[k]) for k in columns]
        for cell in summary["cells"]
    ]
    return Table(("File", "Condition", *columns.values()), rows, "What was read from each movie.")


def _methods(summary: dict[str, Any]) -> str:
    cells, settings, checks = summary["cells"], summary["settings"], summary["diagnostics"]
    intervals = sorted({float(f"{cell['frame_interval']:.3g}") for cell in cells})
    source = (
        "the comparison of frame intervals, with the same light in each frame"
        if summary["control"] is None
        else f"{summary['control']}, which was taken never to leave"
    )
    sentences = [
        f"Residence times were inferred with nobias_ppl {summary['package_version']}, from "
        f"{sum(cell['n_bound'] for cell in cells):,.0f} tracks of bound molecules in {len(cells)} "
        f"movies at {_listed([f'{x:g}' for x in intervals])} s a frame.",
        "Each track was weighted by the probability, from its steps, that its molecule was bound.",
        "Stays were modelled as a mixture of exponential classes, whose number (at most "
        f"{settings['max_classes']}) was inferred for each condition.",
        "The likelihood of the tracks' lengths allowed for missed frames, stays that fell between "
        "frames, both ends of each movie, and the filter on length.",
        "The hazard of bleaching was gamma-distributed between molecules, and learned from "
        f"{source}.",
        "Times, shares and bleaching varied log-normally between cells.",
        f"The posterior was sampled in PyMC (Abril-Pla et al. 2023) with {settings['chains']} "
        "chains of Hamiltonian moves and reversible jumps. The largest R-hat was "
        f"{number(checks['max_rhat'], 4)} and the smallest bulk effective sample size "
        f"{number(checks['min_ess_bulk'])} (Vehtari et al. 2021)"
        + ("." if summary["converged"] else ", so the chains did not converge."),
        "Estimates are posterior means, geometric for times, with central 95% intervals. Those of "
        "classes are given the most probable number of classes.",
    ]
    if any(effect["p_adjusted"] is not None for effect in summary["effects"]):
        sentences.append(
            "A change was declared where twice the posterior probability beyond no change was "
            "below 0.05 after Holm's adjustment."
        )
    return " ".join(sentences)
