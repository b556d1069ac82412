"""The report of a track fit."""

from typing import Any

import numpy as np
import xarray as xr

from nobias_ppl.page.chain_plots import chain_plots
from nobias_ppl.page.content import Content, Plot, Section, Table, estimate, number
from nobias_ppl.page.convergence import unsettled
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.motion import KIND_NAMED
from nobias_ppl.tracks.report import brownian_checks, check_plots, headline, state_plots, wording
from nobias_ppl.tracks.report.methods import methods
from nobias_ppl.tracks.report.predictive import Steps, step_law
from nobias_ppl.tracks.report.references import cited_in
from nobias_ppl.tracks.report.track_map import density_plot, track_plot
from nobias_ppl.tracks.states.draws import state_draws
from nobias_ppl.tracks.states.histograms import angle_shares
from nobias_ppl.tracks.states.quantities import slow_and_mobile
from nobias_ppl.tracks.states.summary import estimate as summarize_draws

type Summary = dict[str, Any]
type Item = str | Table | Plot


def track_content(idata: xr.DataTree, summary: Summary) -> Content:
    draws, steps = state_draws(idata), Steps.from_fit(idata)
    paragraph = methods(summary, steps, idata.attrs)
    states, limit = summary["states"], headline.limit_of(summary)
    if "slow_share" not in summary:  # format 1
        shares = np.array(
            [state.get("occupancy_corrected", state["occupancy"])["mean"] for state in states]
        )
        time = draws["occupancy"].to_numpy()
        values = slow_and_mobile(draws, time * shares / time.mean(axis=0), limit)
        summary = summary | {
            k: summarize_draws(x) for k, x in values.items() if np.isfinite(x).all()
        }
    names = [wording.state_name(k, s, headline.noise_of(summary)) for k, s in enumerate(states)]
    if len(states) > 1:
        cloud = state_plots.cloud_plot(draws, [s["D_is_upper_bound"] for s in states], names)
    else:
        cloud = state_plots.single_state_plot(draws)
    maps = [track_plot, density_plot][: 1 + (steps.tracks.dims > 1 and len(states) > 1)]
    sections = [
        Section("States", [state_plots.spectrum_plot(draws, limit, names), cloud]),
        Section(
            "Maps", [plot(steps.tracks, steps.points, steps.probability, names) for plot in maps]
        ),
    ]
    if len(states) > 1:
        sections.append(Section("Switching", _switching(draws, summary, steps.tracks, names)))
    counts = idata["sample_stats"]["n_states"].to_numpy()
    chains = [
        state_plots.count_plot(counts, summary["n_states_posterior"]),
        *chain_plots(_followed(idata["states"].to_dataset())),
    ]
    sections += [
        Section("Kinds of motion", _kinds(idata, draws, summary, steps, names)),
        Section("Does the model fit?", [*_checks(idata, summary, steps, names), *_prices(summary)]),
        Section("Did the chains converge?", chains, folded=summary["converged"]),
    ]
    return Content(
        title="Diffusive states",
        answer=" ".join([_answer(summary, steps), *headline.limit_sentences(summary)]),
        tables=[table for table in (_state_table(summary), _axis_table(states)) if table.rows],
        sections=sections,
        methods=paragraph,
        highlights=headline.highlights(summary),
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


def _state_table(summary: Summary) -> Table:
    states, noise = summary["states"], headline.noise_of(summary)

    def title(words: str, name: str) -> str:
        return words + ", unsettled" * (name in unsettled(summary))

    columns = {"State": [str(index) for index in range(len(states))]}
    if "motion" in states[0]:
        columns[title("Motion", "motion")] = [wording.motion_words(s, noise) for s in states]
    elif "diffusion_type" in states[0]:
        columns["Type"] = [state["diffusion_type"] for state in states]
    apparent = ["motion" not in s and bool(s.get("D_is_apparent")) for s in states]
    columns[title("D (µm²/s)", "apparent_D" if "motion" in states[0] else "D")] = [
        wording.coefficient(s) + " *" * star for s, star in zip(states, apparent, strict=True)
    ]
    caption = "Posterior means, with 95% intervals."
    if "motion" in states[0]:
        caption += f" D is read from the mean squared displacement at {_lags(states)}."
    for name, whole in (("occupancy", "time"), ("occupancy_corrected", "molecules")):
        if name in states[0]:
            shares = [estimate(state[name], 100) for state in states]
            columns[title(f"Fraction of {whole} (%)", name)] = shares
    if "occupancy_corrected" in states[0]:
        caption += " The fraction of molecules allows for fast ones that leave the focal plane."
    if len(states) > 1:
        columns[title("Dwell time (s)", "dwell_time")] = [wording.dwell_time(s) for s in states]
    if any(apparent):
        caption += " * Not Brownian, so this D is an apparent one, which depends on the lag."
    return Table(list(columns), list(zip(*columns.values(), strict=True)), caption, swatches=True)


def _lags(states: list[Summary]) -> str:
    if "apparent_lag" not in states[0]:  # format 2
        return "0.1 s"
    lags = [number(1000 * state["apparent_lag"]["mean"], 2) for state in states]
    listed = lags[0] if len(set(lags)) == 1 else wording.listed(lags)
    return f"the lag for which a state's molecules are followed, up to 0.1 s (here {listed} ms)"


def _switching(
    draws: xr.Dataset, summary: Summary, tracks: Tracks, names: list[str]
) -> list[Plot | Table]:
    spans = tracks.frames[tracks.starts[1:] - 1] - tracks.frames[tracks.starts[:-1]]
    is_bound = [bool(state.get("dwell_time_is_lower_bound")) for state in summary["states"]]
    interval = tracks.frame_interval
    dwell = state_plots.dwell_plot(draws, is_bound, interval, spans.max() * interval, names)
    return [state_plots.transition_plot(summary, names), _rate_table(summary), dwell]


def _axis_table(states: list[Summary]) -> Table:
    names = [name for name in ("D_x", "D_y", "D_z") if name in states[0]]
    rows = [
        [str(k), *(wording.coefficient(s, name) for name in names)] for k, s in enumerate(states)
    ]
    header = ["State", *(f"D along {name[-1]} (µm²/s)" for name in names)]
    inner = any(KIND_NAMED[state.get("motion", "brownian")].has_inner_D for state in states)
    caption = "In a confined or directed state, these are of the diffusion within it." * inner
    return Table(header, rows if len(names) > 1 else [], caption, swatches=True)


def _rate_table(summary: Summary) -> Table:
    states = range(summary["n_states"])

    def rate(source: int, target: int) -> str:
        mean, lower, upper = wording.switching_rate(summary, source, target).values()
        if mean is None:
            return f"below {number(upper, 2)}"
        return f"{number(mean, 2)} ({number(lower, 2)} to {number(upper, 2)})"

    rows = [[f"From {a}", *("–" if a == b else rate(a, b) for b in states)] for a in states]
    header, caption = ["", *(f"To {b}" for b in states)], "Switches per second, with 95% intervals."
    caption += " They are unsettled." * ("rate" in unsettled(summary))
    if "n_switches" in summary["states"][0]:
        header.append("Exits seen")
        for row, state in zip(rows, summary["states"], strict=True):
            row.append(f"{state['n_switches']:,.0f}")
    return Table(header, rows, caption, swatches=True)


def _kinds(
    idata: xr.DataTree, draws: xr.Dataset, summary: Summary, steps: Steps, names: list[str]
) -> list[Item]:
    states, noise = summary["states"], headline.noise_of(summary)
    checks = idata["checks"].to_dataset() if "checks" in idata.children else xr.Dataset()
    items: list[Item | None] = []
    if "motion" in states[0]:
        items.append(_motion_table(states, noise))
    if "observed_msd" in checks:
        items.append(check_plots.msd_plot(checks, draws, names))
    if "observed_angles" in checks:
        angles = checks["observed_angles"].data, checks["predicted_angles"].data
        items.append(check_plots.angle_plot(*angles, names))
    elif steps.tracks.dims > 1:
        jumps = steps.jumps(np.arange(len(steps.points)), 1)
        observed = angle_shares(jumps, steps.runs(2), steps.probability)
        items.append(check_plots.angle_plot(observed, None, names))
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
    opinions = (wording.second_opinion(state, noise) for state in states)
    items += [f"State {k}: {opinion}" for k, opinion in enumerate(opinions) if opinion]
    return [*filter(None, items), state_plots.type_plot(states)]


def _motion_table(states: list[Summary], noise: float | None) -> Table:
    def kind(state: Summary) -> list[str]:
        if wording.is_immobile(state, noise):
            return ["immobile", "–", "no motion shows beyond the localization error"]
        kinds, parameters = wording.likely_kinds(state), wording.motion_parameters(state)
        if len(kinds) > 1 and parameters != "–":
            parameters = f"if {state['motion']}: {parameters}"
        return [
            wording.listed(kinds, "or"),
            ", ".join(map(_probability, kinds.values())),
            parameters,
        ]

    rows = [
        [str(k), *kind(s), estimate(s["spread"]) if s["spread"]["lower"] else "none shown"]
        for k, s in enumerate(states)
    ]
    header = ["State", "Kind", "Probability", "Parameters", "Spread of log D"]
    caption = (
        "Each state's probable kinds of motion, with 95% intervals. The spread is the standard "
        "deviation of the natural logarithm of D between the state's molecules."
    )
    return Table(header, rows, caption, swatches=True)


def _probability(chance: float) -> str:
    return "above 0.99" if chance > 0.99 else f"{chance:.2f}"


def _checks(idata: xr.DataTree, summary: Summary, steps: Steps, names: list[str]) -> list[Item]:
    if "checks" not in idata.children:
        law = step_law(idata, steps)
        plots = [
            brownian_checks.jump_plot(law, steps, names),
            brownian_checks.correlation_plot(law, steps, names),
        ]
        return [*filter(None, plots)]
    checks, interval = idata["checks"].to_dataset(), steps.tracks.frame_interval
    if not checks.sizes["check"]:
        return ["The tracks are too few for a check."]
    plots = [
        check_plots.jump_histogram(checks, interval, names),
        check_plots.jump_plot(checks, interval),
        check_plots.correlation_plot(checks),
    ]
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
    D = states.get("apparent_D", states["D"]).data
    followed = {f"D of state {k}": D[..., k] for k in range(states.sizes["state"])}
    if "localization_error" in states and len(followed) > 1:
        followed["Localization error"] = states["localization_error"].data
    return followed
