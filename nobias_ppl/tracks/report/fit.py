"""The report of a track fit."""

from typing import Any

import numpy as np
import xarray as xr

from nobias_ppl.page.chain_plots import chain_plots
from nobias_ppl.page.content import Content, Highlight, Plot, Section, Table, estimate, number
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.report import brownian_checks, check_plots, state_plots, wording
from nobias_ppl.tracks.report.methods import methods
from nobias_ppl.tracks.report.predictive import Steps, step_law
from nobias_ppl.tracks.report.references import cited_in
from nobias_ppl.tracks.report.track_map import density_plot, track_plot
from nobias_ppl.tracks.states.draws import state_draws
from nobias_ppl.tracks.states.quantities import SLOW_BELOW, apparent_D, slow_and_mobile
from nobias_ppl.tracks.states.summary import estimate as summarize_draws

type Summary = dict[str, Any]
type Item = str | Table | Plot


def track_content(idata: xr.DataTree, summary: Summary) -> Content:
    draws, steps = state_draws(idata), Steps.from_fit(idata)
    states = summary["states"]
    slow_below = summary["settings"].get("slow_below", SLOW_BELOW)
    if len(states) > 1:
        cloud = state_plots.cloud_plot(draws, [state["D_is_upper_bound"] for state in states])
    else:
        cloud = state_plots.single_state_plot(draws)
    maps = [track_plot, density_plot][: 1 + (steps.tracks.dims > 1 and len(states) > 1)]
    sections = [
        Section("States", [state_plots.spectrum_plot(draws, slow_below), cloud]),
        Section("Maps", [plot(steps.tracks, steps.points, steps.probability) for plot in maps]),
    ]
    if len(states) > 1:
        sections.append(Section("Switching", _switching(draws, summary, steps.tracks)))
    counts = idata["sample_stats"]["n_states"].to_numpy()
    chains = [
        state_plots.count_plot(counts, summary["n_states_posterior"]),
        *chain_plots(_followed(idata["states"].to_dataset())),
    ]
    sections += [
        Section("Kinds of motion", _kinds(idata, draws, states)),
        Section("Does the model fit?", [*_checks(idata, summary, steps), *_prices(summary)]),
        Section("Did the chains converge?", chains, folded=summary["converged"]),
    ]
    paragraph = methods(summary, steps)
    return Content(
        title="Diffusive states",
        answer=_answer(summary, steps),
        tables=[table for table in (_state_table(states), _axis_table(states)) if table.rows],
        sections=sections,
        methods=paragraph,
        highlights=_highlights(summary, draws, slow_below),
        references=cited_in(paragraph),
    )


def _answer(summary: Summary, steps: Steps) -> str:
    count = summary["n_states"]
    chance = summary["n_states_posterior"][str(count)]
    owners = np.unique(steps.tracks.track_of_point[steps.points]).size
    return (
        f"The {len(steps.points):,} steps of {owners:,} track{'s' * (owners != 1)} show "
        f"{count} diffusive state{'s' * (count != 1)}, with probability "
        f"{_probability(chance)}."
        + " The model passes its checks."
        * bool((summary.get("fit_check") or {}).get("passed"))
    )


def _highlights(summary: Summary, draws: xr.Dataset, slow_below: float) -> list[Highlight]:
    states, overall, of_molecules = summary["states"], summary, False
    if "slow_share" in summary:
        of_molecules = "occupancy_corrected" in states[0]
    else:  # format 1
        values = slow_and_mobile(draws, draws["occupancy"].to_numpy(), slow_below)
        overall = {name: summarize_draws(x) for name, x in values.items() if np.isfinite(x).all()}
    label = f"Bound fraction ({'molecules' if of_molecules else 'of time'})"
    found = [wording.highlight(label, overall["slow_share"], "%", 100)]
    if overall.get("mobile_D"):
        found.append(wording.highlight("Free D", overall["mobile_D"], " µm²/s"))
    slow = apparent_D(draws).mean(axis=0) < slow_below
    if len(states) > 1 and slow.sum() == 1:
        rate = wording.rate_of_leaving(bound := states[slow.argmax()])
        found.append(
            Highlight("Release rate, k_off", f"< {number(rate['upper'], 2)} /s", "only a bound")
            if bound.get("dwell_time_is_lower_bound")
            else wording.highlight("Release rate, k_off", rate, " /s")
        )
    error = summary["localization_error"]
    if error is not None and summary["settings"].get("localization_error") is None:
        found.append(wording.highlight("Localization error", error, " nm", 1000))
    return found


def _state_table(states: list[Summary]) -> Table:
    columns = {"State": [str(index) for index in range(len(states))]}
    if "motion" in states[0]:
        columns["Motion"] = [wording.motion_words(state) for state in states]
    elif "diffusion_type" in states[0]:
        columns["Type"] = [state["diffusion_type"] for state in states]
    apparent = ["motion" not in s and bool(s.get("D_is_apparent")) for s in states]
    columns["D (µm²/s)"] = [
        wording.coefficient(s) + " *" * star for s, star in zip(states, apparent, strict=True)
    ]
    columns["Fraction of time (%)"] = [estimate(state["occupancy"], 100) for state in states]
    caption = "Posterior means, with 95% intervals."
    if "occupancy_corrected" in states[0]:
        columns["Fraction of molecules (%)"] = [
            estimate(state["occupancy_corrected"], 100) for state in states
        ]
        caption += " The fraction of molecules allows for fast ones that leave the focal plane."
    if len(states) > 1:
        columns["Dwell time (s)"] = [wording.dwell_time(state) for state in states]
    if any(apparent):
        caption += " * Not Brownian, so this D is an apparent one, at this frame interval."
    return Table(list(columns), list(zip(*columns.values(), strict=True)), caption, swatches=True)


def _switching(draws: xr.Dataset, summary: Summary, tracks: Tracks) -> list[Plot | Table]:
    spans = tracks.frames[tracks.starts[1:] - 1] - tracks.frames[tracks.starts[:-1]]
    is_bound = [bool(state.get("dwell_time_is_lower_bound")) for state in summary["states"]]
    interval = tracks.frame_interval
    dwell = state_plots.dwell_plot(draws, is_bound, interval, spans.max() * interval)
    return [state_plots.transition_plot(draws), _rate_table(summary), dwell]


def _axis_table(states: list[Summary]) -> Table:
    names = [name for name in ("D_x", "D_y", "D_z") if name in states[0]]
    rows = [
        [str(k), *(wording.coefficient(s, name) for name in names)] for k, s in enumerate(states)
    ]
    header = ["State", *(f"D along {name[-1]} (µm²/s)" for name in names)]
    return Table(header, rows if len(names) > 1 else [], swatches=True)


def _rate_table(summary: Summary) -> Table:
    states = range(summary["n_states"])

    def rate(source: int, target: int) -> str:
        keys = ("rates", "rates_lower", "rates_upper")
        mean, lower, upper = (summary[key][source][target] for key in keys)
        if summary["states"][source].get("dwell_time_is_lower_bound"):
            return f"below {number(upper, 2)}"
        # Sparse rows give lower bounds like 1e-40, which would read as a measurement.
        lower = 0 if lower < upper / 1000 else lower
        return f"{number(mean, 2)} ({number(lower, 2)} to {number(upper, 2)})"

    rows = [[f"From {a}", *("–" if a == b else rate(a, b) for b in states)] for a in states]
    header, caption = ["", *(f"To {b}" for b in states)], "Switches per second, with 95% intervals."
    if "n_switches" in summary["states"][0]:
        header.append("Exits seen")
        for row, state in zip(rows, summary["states"], strict=True):
            row.append(f"{state['n_switches']:,.0f}")
    return Table(header, rows, caption, swatches=True)


def _kinds(idata: xr.DataTree, draws: xr.Dataset, states: list[Summary]) -> list[Item]:
    items: list[Item | None] = []
    if "motion" in states[0]:
        items.append(_motion_table(states))
    if "checks" in idata.children:
        items.append(check_plots.msd_plot(idata["checks"].to_dataset(), draws, states))
    if "diffusion_type" not in states[0]:
        return [*filter(None, items), "The neural network was not asked for a second opinion."]
    if "motion" not in states[0]:
        exponents = [
            f"{state['alpha']:.2f} in state {index}"
            for index, state in enumerate(states)
            if state["alpha"] is not None and state["diffusion_type"] != "undetermined"
        ]
        if exponents:
            items.append(f"The exponent α is {', '.join(exponents)}. Brownian motion has α = 1.")
    items += [f"State {k}: {s['type_note']}" for k, s in enumerate(states) if s["type_note"]]
    return [*filter(None, items), state_plots.type_plot(states)]


def _motion_table(states: list[Summary]) -> Table:
    rows = [
        [
            str(k),
            state["motion"].replace("brownian", "Brownian"),
            _probability(state["motion_probabilities"][state["motion"]]),
            wording.motion_parameters(state),
            estimate(state["spread"]) if state["spread"]["lower"] else "none shown",
        ]
        for k, state in enumerate(states)
    ]
    header = ["State", "Kind", "Probability", "Parameters", "Spread of log D"]
    caption = (
        "Each state's most probable kind of motion, with 95% intervals. The spread is the standard "
        "deviation of the natural logarithm of D between the state's molecules."
    )
    return Table(header, rows, caption, swatches=True)


def _probability(chance: float) -> str:
    return "above 0.99" if chance > 0.99 else f"{chance:.2f}"


def _checks(idata: xr.DataTree, summary: Summary, steps: Steps) -> list[Item]:
    if "checks" not in idata.children:
        law = step_law(idata, steps)
        plots = [
            brownian_checks.jump_plot(law, steps),
            brownian_checks.correlation_plot(law, steps),
        ]
        return [*filter(None, plots)]
    checks, interval = idata["checks"].to_dataset(), steps.tracks.frame_interval
    if not checks.sizes["check"]:
        return ["The tracks are too few for a check."]
    plots = [check_plots.jump_plot(checks, interval), check_plots.correlation_plot(checks)]
    return [check_plots.verdict_table(summary["fit_check"]), *filter(None, plots)]


def _prices(summary: Summary) -> list[Item]:
    if not (rows := summary.get("count_by_price")):
        return []
    counts = [str(row["n_states"]) for row in rows]
    text = (
        "No model fits real tracks exactly, so one more state must improve the fit by a set price. "
        + (
            "Here the number of states stays the same over a wide range of prices."
            if len(set(counts)) == 1
            else "Here the number of states depends on that price, so treat it with care."
        )
    )
    header = ["Price of a state (log odds)", *(number(row["price"], 2) for row in rows)]
    caption = "The middle price was used. These counts rest on approximate evidence."
    if most := [row["n_states"] for row in rows if row["or_more"]]:
        caption += f" The search for states ended at {most[0]}, so a lower price might admit more."
    return [text, Table(header, [["Number of states", *counts]], caption)]


def _followed(states: xr.Dataset) -> dict[str, np.ndarray]:
    """The quantities whose chains are drawn: every D, and the noise where it is identified."""
    followed = {f"D of state {k}": states["D"].data[..., k] for k in range(states.sizes["state"])}
    if "localization_error" in states and len(followed) > 1:
        followed["Localization error"] = states["localization_error"].data
    return followed
