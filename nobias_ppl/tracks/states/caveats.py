"""What a reader must be told about a track fit."""

from typing import Any

import xarray as xr

from nobias_ppl.inference.diagnostics import MAX_RHAT, MIN_ESS
from nobias_ppl.tracks.states.counting import DISTINCT_RATIO, MIN_FRAMES, MIN_SHARE

COUNTING_RULE = (
    "Components are one state if their step variances differ by less than a factor of "
    f"{DISTINCT_RATIO}, and by less than its square along each axis. A state counts if it holds "
    f"{MIN_SHARE:.0%} of the observed time, or {MIN_FRAMES} frames. One that is left on most "
    "frames, and lies between a slower and a faster state, is a switch in progress and no state."
)
_FEW_STEPS = 200
_HEADLINES = {
    "n_states": "the number of states",
    "slow_share": "the bound fraction",
    "mobile_D": "the free D",
    "apparent_D": "each state's D",
    "occupancy": "the occupancies",
    "rate": "the rates",
    "dwell_time": "the dwell times",
    "motion": "the kinds of motion",
    "localization_error": "the localization error",
}


def warnings(idata: xr.DataTree, summary: dict[str, Any]) -> list[str]:
    """Reasons to doubt the answer."""
    found, attrs, count = [], idata.attrs, summary["n_states"]
    if summary["fit_check"] and not summary["fit_check"]["passed"]:
        misses = (
            f"{check['description']} is {check['observed']:.3g}, where the model predicts "
            f"{check['predicted']['lower']:.3g} to {check['predicted']['upper']:.3g}"
            for check in summary["fit_check"]["checks"]
            if not check["passed"]
        )
        found.append(
            f"The fit check failed: {'; '.join(misses)}. The model misses something in these "
            "tracks, so the number of states and the rates are less sure than their intervals say."
        )
    if "max_rhat" not in attrs:
        found.append("Convergence was not judged, since the draws do not come from nb.sample.")
    elif not summary["converged"]:
        unsettled = summary["diagnostics"]["unsettled"]
        if "motion" not in summary["states"][0]:  # Its one D is the field D.
            unsettled = ["apparent_D" if name == "D" else name for name in unsettled]
        reported = [
            name
            for name in _HEADLINES
            if summary.get(name, summary["states"][0].get(name, name == "rate"))
        ]
        doubtful = [_HEADLINES[name] for name in reported if name in unsettled]
        if not set(unsettled) <= set(reported):
            doubtful.append(f"{'others' if doubtful else 'details'} that summary.json lists")
        usable = [_HEADLINES[name] for name in reported if name not in unsettled]
        found.append(
            f"The run did not converge: R-hat is {attrs['max_rhat']:.3f} (target {MAX_RHAT}) and "
            f"the effective sample size {attrs['min_ess_bulk']:.0f} (target {MIN_ESS}). "
            + f"These are unsettled: {', '.join(doubtful)}. " * bool(unsettled)
            + f"These can be used: {', '.join(usable)}. " * bool(unsettled and usable)
            + "Add --resume and a larger --max-draws to go on."
        )
    limit = int(idata["states"].attrs["max_states"])
    named = "price" in idata["components"] and not idata["components"]["price"].any()
    if summary["n_states_posterior"].get(str(limit), 0) > 0.1 and not named:
        found.append(
            f"The states fill --max-states ({limit}), so the data may hold more. Raise it."
        )
    if (chance := summary["n_states_posterior"][str(count)]) < 0.8:
        found.append(
            f"The number of states is uncertain: {count} has probability {chance:.2f}. "
            "The figures for each state hold only if that count is right."
        )
    if (frames := int(idata["components"]["frames"].data[0, 0].sum().round())) < _FEW_STEPS:
        found.append(f"With only {frames} steps, the data may hold states that they cannot show.")
    if summary["outlier_share"] and summary["outlier_share"]["lower"] > 0.03:
        found.append(
            f"{summary['outlier_share']['mean']:.1%} of the links look wrong. "
            "Check the tracker's linking distance and the density of spots."
        )
    return found


def notes(summary: dict[str, Any], settings: dict[str, Any]) -> list[str]:
    """What was assumed, and how to read some figures."""
    found = []
    for k, state in enumerate(summary["states"]):
        if state["D_is_upper_bound"]:
            found.append(
                f"State {k} is slower than the noise can resolve: read its D as at most "
                f"{state['apparent_D']['upper']:.2g} µm²/s."
            )
        if state.get("dwell_time_is_lower_bound") and len(summary["states"]) > 1:
            found.append(
                f"About {state['n_switches']} exits from state {k} were seen, too few to measure "
                f"its dwell time: read it as at least {state['dwell_time']['lower'] or 0:.2g} s."
            )
    if "occupancy_corrected" in summary["states"][0]:
        depth = f"{settings['focal_depth']:g} µm"
        if seen := summary["focal_depth"]:
            depth = (
                f"{seen['lower']:.2g} to {seen['upper']:.2g} µm, from your {depth} and the tracks"
            )
        found.append(
            f"Corrected occupancies are shares of molecules, for a focal depth of {depth}. They "
            "assume that molecules move freely along z, and that short tracks were kept."
        )
    if settings.get("model") == "paper" and (
        settings["exposure"],
        settings["localization_error"],
    ) != (0, 0):
        found.append(
            "Each D is corrected for blur and noise by the covariance of neighbouring steps."
        )
    if summary["outlier_share"] and summary["outlier_share"]["lower"] > 0:
        found.append(
            f"Set aside {summary['outlier_share']['mean']:.2%} of the links as probably wrong."
        )
    if summary["stray_share"] and summary["stray_share"]["lower"] > 0:
        found.append(
            f"Set aside {summary['stray_share']['mean']:.2%} of the points as stray spots."
        )
    if (
        summary["n_states"] == 1
        and settings.get("model") == "camera"
        and settings["exposure"] is None
        and settings["localization_error"] is None
    ):
        found.append(
            "With one state, the data fix D and σ² - D × exposure / 3, but not the localization "
            "error σ and the exposure apart. Give --exposure to narrow σ."
        )
    if "uncounted_share" in summary and summary["uncounted_share"]["mean"] > 0.002:
        found.append(
            f"{summary['uncounted_share']['mean']:.1%} of the time is in components too small to "
            "count. It is added to the nearest state."
        )
    return found
