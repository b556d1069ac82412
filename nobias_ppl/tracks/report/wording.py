"""A state's numbers in the field's words, for the reports of a fit and of a batch."""

from collections.abc import Iterable, Mapping
from math import inf
from typing import Any

from nobias_ppl.page.content import Highlight, estimate, number
from nobias_ppl.tracks.motion import KIND_NAMED, LONGEST_LAG

type State = Mapping[str, Any]
type Estimate = Mapping[str, Any]


_SURE = 0.8
"""A kind of motion is named alone if it has this probability."""


def listed(words: Iterable[str], conjunction: str = "and") -> str:
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def shown_D(state: State) -> Estimate:
    """The one D of a state. Format 1 has no other."""
    return state.get("apparent_D") or state["D"]


def is_immobile(state: State, noise: float | None = None) -> bool:
    """Whether no motion shows beyond the localization error ``noise``, whatever kind was fitted."""
    if not noise or "motion" not in state:
        return bool(state.get("D_is_upper_bound"))
    lag = state["apparent_lag"]["mean"] if "apparent_lag" in state else LONGEST_LAG
    hidden = 2 * shown_D(state)["mean"] * lag < noise**2
    return hidden and (state["D_is_upper_bound"] or state["motion"] == "confined")


def likely_kinds(state: State) -> dict[str, float]:
    """The fewest kinds of motion that are probable together, with their probabilities."""
    chances = state.get("motion_probabilities") or {state.get("motion", "brownian"): 1.0}
    found: dict[str, float] = {}
    for kind in sorted(chances, key=lambda kind: -chances[kind]):
        if sum(found.values()) < _SURE:
            found[kind.replace("brownian", "Brownian")] = chances[kind]
    return found


def motion_words(state: State, noise: float | None = None) -> str:
    if is_immobile(state, noise):
        return "immobile"
    if len(kinds := likely_kinds(state)) > 1:
        return f"uncertain: {listed(kinds, 'or')}"
    if not (shape := KIND_NAMED[state.get("motion", "brownian")].shape):
        return next(iter(kinds))
    value = shape.scale * state[shape.name]["mean"]
    text = f"{value:.2f}" if shape.high < inf else number(value, 2)
    return shape.brief.format(value=text, regime="sub" if value < 1 else "super")


def state_name(index: int, state: State, noise: float | None = None) -> str:
    """For a legend: the state's number, its kind if that is known, and its D."""
    D, kinds = shown_D(state), likely_kinds(state)
    value = (
        f"< {number(D['upper'], 2)}" if state["D_is_upper_bound"] else f"= {number(D['mean'], 2)}"
    )
    kind = f"{next(iter(kinds))}, " * ("motion" in state and len(kinds) == 1)
    return f"State {index}: {'immobile, ' if is_immobile(state, noise) else kind}D {value} µm²/s"


def motion_parameters(state: State) -> str:
    if not (shape := KIND_NAMED[state["motion"]].shape):
        return "–"
    sizes = {name: estimate(state[name]) for name in ("D", "K") if state.get(name)}
    return shape.full.format(value=estimate(state[shape.name], shape.scale), **sizes)


def second_opinion(state: State, noise: float | None = None) -> str | None:
    """The network's verdict. It is set against the fit's kind only if the fit has settled one."""
    if not state.get("type_note") or ("motion" in state and is_immobile(state, noise)):
        return None
    if len(likely_kinds(state)) > 1:
        return f"The fit leaves the kind open, and the network's type is {state['diffusion_type']}."
    return state["type_note"]


def coefficient(state: State, name: str | None = None) -> str:
    """The state's D, or the field ``name``, such as that along one axis."""
    value = state[name] if name else shown_D(state)
    return f"below {number(value['upper'], 2)}" if state["D_is_upper_bound"] else estimate(value)


def switching_rate(summary: Mapping[str, Any], source: int, target: int) -> Estimate:
    """Switches a second. Where the data give only an upper bound, the mean is None."""
    keys = {"mean": "rates", "lower": "rates_lower", "upper": "rates_upper"}
    rate = {end: summary[key][source][target] for end, key in keys.items()}
    # Sparse rows give lower ends like 1e-40, which would read as a measurement.
    unseen = rate["lower"] <= rate["upper"] / 1000
    if unseen or summary["states"][source].get("dwell_time_is_lower_bound"):
        return rate | {"mean": None, "lower": 0.0}
    return rate


def dwell_time(state: State) -> str:
    if state.get("dwell_time_is_lower_bound"):
        return f"at least {number(state['dwell_time']['lower'], 2)}"
    return estimate(state["dwell_time"])


def rate_of_leaving(state: State) -> dict[str, float]:
    """The inverse of the dwell time, per second."""
    ends = {"mean": "mean", "lower": "upper", "upper": "lower"}
    return {name: 1 / (state["dwell_time"][end] or inf) for name, end in ends.items()}


def leaving_rate(state: State) -> str:
    rate = rate_of_leaving(state)
    if state.get("dwell_time_is_lower_bound"):
        return f"below {number(rate['upper'], 2)}"
    return estimate(rate)


def highlight(label: str, value: Estimate, unit: str, scale: float = 1.0) -> Highlight:
    mean, lower, upper = (number(scale * value[key]) for key in ("mean", "lower", "upper"))
    return Highlight(label, mean + unit, f"95% interval {lower} to {upper}" * (lower != upper))
