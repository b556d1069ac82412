"""A state's numbers in the field's words, for the reports of a fit and of a batch."""

from collections.abc import Mapping
from typing import Any

from nobias_ppl.page.content import Highlight, estimate, number

type State = Mapping[str, Any]
type Estimate = Mapping[str, Any]


def motion_words(state: State) -> str:
    match state.get("motion", "brownian"):
        case "confined":
            return f"confined to {number(1000 * state['radius']['mean'], 2)} nm"
        case "directed":
            return f"moving at {number(state['speed']['mean'], 2)} µm/s"
        case "fractional":
            exponent = state["exponent"]["mean"]
            return f"{'sub' if exponent < 1 else 'super'}diffusive, α = {exponent:.2f}"
        case "brownian":
            return "immobile" if state["D_is_upper_bound"] else "Brownian"
        case other:
            return str(other)


def motion_parameters(state: State) -> str:
    match state["motion"]:
        case "confined":
            return f"radius {estimate(state['radius'], 1000)} nm; D is that inside the corral"
        case "directed":
            return f"speed {estimate(state['speed'])} µm/s; D is the diffusive part"
        case "fractional":
            return f"α = {estimate(state['exponent'])}, K = {estimate(state['K'])} µm²/s^α"
    return "–"


def coefficient(state: State, name: str = "D") -> str:
    if state["D_is_upper_bound"]:
        return f"below {number(state[name]['upper'], 2)}"
    return estimate(state[name])


def dwell_time(state: State) -> str:
    if state.get("dwell_time_is_lower_bound"):
        return f"at least {number(state['dwell_time']['lower'], 2)}"
    return estimate(state["dwell_time"])


def rate_of_leaving(state: State) -> dict[str, float]:
    """The inverse of the dwell time, per second."""
    ends = {"mean": "mean", "lower": "upper", "upper": "lower"}
    return {name: 1 / (state["dwell_time"][end] or float("inf")) for name, end in ends.items()}


def leaving_rate(state: State) -> str:
    rate = rate_of_leaving(state)
    if state.get("dwell_time_is_lower_bound"):
        return f"below {number(rate['upper'], 2)}"
    return estimate(rate)


def highlight(label: str, value: Estimate, unit: str, scale: float = 1.0) -> Highlight:
    mean, lower, upper = (number(scale * value[key]) for key in ("mean", "lower", "upper"))
    return Highlight(label, mean + unit, f"95% interval {lower} to {upper}" * (lower != upper))
