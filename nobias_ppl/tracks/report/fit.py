"""The report of a track fit."""

from typing import Any

import numpy as np
import xarray as xr

from nobias_ppl.page.chain_plots import chain_plots
from nobias_ppl.page.content import Content, Plot, Section, Table, estimate, number
from nobias_ppl.tracks.report import state_plots
from nobias_ppl.tracks.report.check_plots import correlation_plot, jump_plot
from nobias_ppl.tracks.report.methods import methods
from nobias_ppl.tracks.report.track_map import track_plot
from nobias_ppl.tracks.states.draws import state_draws
from nobias_ppl.tracks.states.predictive import Steps, step_law

type Summary = dict[str, Any]


def track_content(idata: xr.DataTree, summary: Summary) -> Content:
    draws, steps = state_draws(idata), Steps.from_fit(idata)
    tracks, states, law = steps.tracks, summary["states"], step_law(idata, steps)
    if len(states) > 1:
        cloud = state_plots.cloud_plot(draws, [state["D_is_upper_bound"] for state in states])
    else:
        cloud = state_plots.single_state_plot(draws)
    sections = [Section("States", [cloud, track_plot(tracks, steps.points, steps.probability)])]
    if len(states) > 1:
        spans = tracks.frames[tracks.starts[1:] - 1] - tracks.frames[tracks.starts[:-1]]
        longest = spans.max() * tracks.frame_interval
        dwell = state_plots.dwell_plot(draws, tracks.frame_interval, longest)
        switching: list[Plot | Table] = [
            state_plots.transition_plot(draws),
            _rate_table(summary),
            dwell,
        ]
        sections.append(Section("Switching", switching))
    checks = [jump_plot(law, steps), correlation_plot(law, steps)]
    counts = idata["sample_stats"]["n_states"].to_numpy()
    chains = [
        state_plots.count_plot(counts, summary["n_states_posterior"]),
        *chain_plots(_followed(idata["states"].to_dataset())),
    ]
    sections += [
        Section("Does the model fit?", [plot for plot in checks if plot is not None]),
        Section("Types of diffusion", _types(states)),
        Section("Did the chains converge?", chains),
    ]
    return Content(
        title="Diffusive states",
        answer=_answer(summary, steps),
        tables=[table for table in (_state_table(states), _axis_table(states)) if table.rows],
        sections=sections,
        methods=methods(summary, steps),
    )


def _answer(summary: Summary, steps: Steps) -> str:
    count = summary["n_states"]
    chance = summary["n_states_posterior"][str(count)]
    owners = np.unique(steps.tracks.track_of_point[steps.points]).size
    answer = (
        f"The {len(steps.points):,} steps of {owners:,} track{'s' * (owners != 1)} show "
        f"{count} diffusive state{'s' * (count != 1)}, with probability "
        f"{'above 0.99' if chance > 0.99 else f'{chance:.2f}'}."
    )
    error = summary["localization_error"]
    if error is not None and summary["settings"].get("localization_error") is None:
        answer += (
            f" The localization error is {number(1000 * error['mean'])} nm "
            f"({number(1000 * error['lower'])} to {number(1000 * error['upper'])})."
        )
    return answer


def _coefficient(state: Summary, name: str) -> str:
    if state["D_is_upper_bound"]:
        return f"below {number(state[name]['upper'], 2)}"
    return estimate(state[name]) + " *" * bool(state.get("D_is_apparent"))


def _state_table(states: list[Summary]) -> Table:
    columns = {
        "State": [str(index) for index in range(len(states))],
        "D (µm²/s)": [_coefficient(state, "D") for state in states],
        "Occupancy (%)": [estimate(state["occupancy"], 100) for state in states],
    }
    caption = "Posterior means, with 95% intervals. Occupancy is the share of the observed time."
    if "occupancy_corrected" in states[0]:
        columns["Corrected (%)"] = [estimate(s["occupancy_corrected"], 100) for s in states]
        caption += " The corrected share allows for fast molecules that leave the focal plane."
    if len(states) > 1:
        columns["Dwell time (s)"] = [estimate(state["dwell_time"]) for state in states]
    if "diffusion_type" in states[0]:
        columns["Type"] = [state["diffusion_type"] for state in states]
    if any(cell.endswith("*") for cell in columns["D (µm²/s)"]):
        caption += " * Not Brownian, so this D is an apparent one, at this frame interval."
    return Table(list(columns), list(zip(*columns.values(), strict=True)), caption, swatches=True)


def _axis_table(states: list[Summary]) -> Table:
    names = [name for name in ("D_x", "D_y", "D_z") if name in states[0]]
    rows = [[str(k), *(_coefficient(s, name) for name in names)] for k, s in enumerate(states)]
    header = ["State", *(f"D along {name[-1]} (µm²/s)" for name in names)]
    return Table(header, rows if len(names) > 1 else [], swatches=True)


def _rate_table(summary: Summary) -> Table:
    states = range(summary["n_states"])

    def rate(source: int, target: int) -> str:
        keys = ("rates", "rates_lower", "rates_upper")
        mean, lower, upper = (summary[key][source][target] for key in keys)
        # Sparse rows give lower bounds like 1e-40, which would read as a measurement.
        lower = 0 if lower < upper / 1000 else lower
        return f"{number(mean, 2)} ({number(lower, 2)} to {number(upper, 2)})"

    rows = [[f"From {a}", *("–" if a == b else rate(a, b) for b in states)] for a in states]
    caption = "Switches per second, with 95% intervals."
    return Table(["", *(f"To {b}" for b in states)], rows, caption, swatches=True)


def _types(states: list[Summary]) -> list[str | Plot]:
    if "diffusion_type" not in states[0]:
        return [
            "The states were not classified, so each is taken to be Brownian. To classify them, "
            "install the extra rnn and fit without --no-classify."
        ]
    exponents = [
        f"{state['alpha']:.2f} in state {index}"
        for index, state in enumerate(states)
        if state["alpha"] is not None and state["diffusion_type"] != "undetermined"
    ]
    items: list[str | Plot] = [state_plots.type_plot(states)]
    if exponents:
        items.append(f"The exponent α is {', '.join(exponents)}. Brownian motion has α = 1.")
    return items + [f"State {k}: {s['type_note']}" for k, s in enumerate(states) if s["type_note"]]


def _followed(states: xr.Dataset) -> dict[str, np.ndarray]:
    """The quantities whose chains are drawn: every D, and the noise where it is identified."""
    followed = {f"D of state {k}": states["D"].data[..., k] for k in range(states.sizes["state"])}
    if "localization_error" in states and len(followed) > 1:
        followed["Localization error"] = states["localization_error"].data
    return followed
