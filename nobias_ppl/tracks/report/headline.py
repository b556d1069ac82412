"""The few numbers that lead the result of a fit, on its page and in the terminal."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nobias_ppl.page.content import Highlight, number
from nobias_ppl.page.convergence import unsettled
from nobias_ppl.tracks.report import wording
from nobias_ppl.tracks.states.quantities import SLOW_BELOW

type Summary = Mapping[str, Any]

_STRADDLING = 0.05
"""A state straddles the limit if at least this part of it lies on each side."""
_APART, _MOST_NEAR = 10, 0.25
"""Slow molecules are called bound unless over this part is within this factor of the free D."""


def limit_of(summary: Summary) -> float:
    return summary["settings"].get("slow_below", SLOW_BELOW)


def noise_of(summary: Summary) -> float | None:
    return summary["localization_error"] and summary["localization_error"]["mean"]


def _slow_part(state: wording.State, limit: float) -> float:
    """Early formats put a state wholly on one side."""
    if "slow_part" in state:
        return state["slow_part"]["mean"]
    return float(wording.shown_D(state)["mean"] < limit)


def _share_name(summary: Summary) -> tuple[str, str]:
    """The field that holds a state's share, and what that is a share of."""
    if "occupancy_corrected" in summary["states"][0]:
        return "occupancy_corrected", "molecules"
    return "occupancy", "time"


def has_bound_and_free(summary: Summary) -> bool:
    """Whether the slow molecules stand apart from the rest, as in a nucleus.

    In a membrane they are often only the slow end of molecules that all roam.
    """
    if not summary.get("mobile_D"):
        return False
    limit, name, slow, near = limit_of(summary), _share_name(summary)[0], 0.0, 0.0
    for state in summary["states"]:
        share = state[name]["mean"] * _slow_part(state, limit)
        speed = min(wording.shown_D(state)["mean"], limit)
        slow, near = slow + share, near + share * (_APART * speed > summary["mobile_D"]["mean"])
    return near <= _MOST_NEAR * slow


def limit_sentences(summary: Summary) -> list[str]:
    """What makes the bound fraction depend on where the limit is put."""
    limit, (name, whole) = limit_of(summary), _share_name(summary)
    sentences = [
        f"State {k}, with {state[name]['mean']:.0%} of the {whole}, straddles the limit of "
        f"{limit:g} µm²/s: {part:.0%} of it lies below."
        for k, state in enumerate(summary["states"])
        if _STRADDLING <= (part := _slow_part(state, limit)) <= 1 - _STRADDLING
    ]
    if not has_bound_and_free(summary) and summary["slow_share"]["mean"] >= _STRADDLING:
        sentences.append(
            f"No clear gap at {limit:g} µm²/s parts bound molecules from free ones, so the slower "
            "ones are not called bound."
        )
    if sentences:
        sentences.append("To move the limit without a new fit, use nobias report --slow-below.")
    return sentences


def highlights(summary: Summary) -> list[Highlight]:
    """Each is marked if a quantity that it rests on is unsettled."""
    limit, (_, whole) = limit_of(summary), _share_name(summary)
    if has_bound_and_free(summary):
        found = {
            "slow_share": _percent(f"Bound fraction (of {whole})", summary["slow_share"]),
            "mobile_D": wording.highlight("Free D", summary["mobile_D"], " µm²/s"),
            "dwell_time": _release_rate(summary),
        }
    else:
        found = {
            "occupancy": _immobile_fraction(summary),
            "mean_D": wording.highlight("Mean D", summary["mean_D"], " µm²/s"),
            "slow_share": _percent(f"Slower than {limit:g} µm²/s", summary["slow_share"]),
        }
    if noise_of(summary) and summary["settings"].get("localization_error") is None:
        error = summary["localization_error"]
        found["localization_error"] = wording.highlight("Localization error", error, " nm", 1000)
    return [
        replace(item, detail=", ".join(filter(None, [item.detail, "unsettled"])))
        if name in unsettled(summary)
        else item
        for name, item in found.items()
        if item
    ]


def _percent(label: str, share: wording.Estimate) -> Highlight:
    """The soft limit leaves shares like 1e-50, which are none."""
    return wording.highlight(label, {end: round(x, 4) for end, x in share.items()}, "%", 100)


def _immobile_fraction(summary: Summary) -> Highlight:
    (name, whole), noise = _share_name(summary), noise_of(summary)
    label = f"Immobile fraction (of {whole})"
    still = {k: s[name] for k, s in enumerate(summary["states"]) if wording.is_immobile(s, noise)}
    if len(still) == 1:
        return _percent(label, *still.values())
    detail = f"states {wording.listed(map(str, still))}" if still else "every state moves"
    return Highlight(label, f"{number(100 * sum(x['mean'] for x in still.values()))}%", detail)


def _release_rate(summary: Summary) -> Highlight | None:
    bound = [state for state in summary["states"] if _slow_part(state, limit_of(summary)) > 0.5]
    if len(bound) != 1 or summary["n_states"] == 1:
        return None
    label, rate = "Release rate, k_off", wording.rate_of_leaving(bound[0])
    if bound[0].get("dwell_time_is_lower_bound"):
        return Highlight(label, f"< {number(rate['upper'], 2)} /s", "only a bound")
    return wording.highlight(label, rate, " /s")
