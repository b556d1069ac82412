"""The default fit of each shared simulation, judged against its truth."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from benchmarks import common
from benchmarks.parts import measure_parts, parts_parser
from benchmarks.track_fits import fit_set, matched_states, warm_caches
from benchmarks.track_sets import (
    BROWNIAN_SETS,
    CELL_LIKE_SETS,
    MOTION_SETS,
    SLAB_SETS,
    simulated_file,
    true_states,
)

NAME = "track_accuracy"
# Part → the set, and any options beyond its unit, frame interval and exposure.
PARTS = {name: (name,) for name in (*MOTION_SETS, *CELL_LIKE_SETS, *BROWNIAN_SETS)}
PARTS |= {f"{name}+depth": (name, "--focal-depth=0.7") for name in SLAB_SETS}
PARTS["s7_blur_sparse_aniso+axes"] = ("s7_blur_sparse_aniso", "--anisotropic")
TOLERANCES = {"K": 0.2, "D": 0.2, "exponent": 0.1, "radius": 0.1, "speed": 0.1, "spread": 0.3}
# The better of the Brownian model and of a maximum-likelihood fit that was told the states' kinds.
REFERENCE_LABELS = {
    "chromatin_and_free": 0.978,
    "corral_and_free": 0.949,
    "motor_and_free": 0.901,
    "same_step_other_memory": 0.881,
    "three_kinds": 0.969,
}
MOST_SECONDS = 60
METHOD = (
    "Each fit is the whole of `nobias fit` on one core, without report or classifier. It is told "
    "only the unit, the frame interval and the exposure, but `+depth` adds `--focal-depth 0.7` and "
    "`+axes` adds `--anisotropic`. Every fit must converge with the true number of states. A "
    "figure meets its criterion if it is within the tolerance, or if its 95% interval holds the "
    "truth. The tracks come from a simulator that is independent of ours."
)
GROUPS = {
    "Kinds of motion": (
        MOTION_SETS,
        "Each state must have its true kind. Exponents, radii and speeds must be within 10%, K and "
        "D within 20%, and the localization error within 15%. Label accuracy may be 0.02 below "
        "the better of two references: a Brownian model, and a maximum-likelihood fit that was "
        f"told the kinds. A fit may take {MOST_SECONDS} CPU seconds.",
    ),
    "Uneven molecules, and a focal slab": (
        CELL_LIKE_SETS,
        "Spreads must be within 30%, D and dwell times within 20%, and, given the depth, shares of "
        "molecules within 0.03. Where nothing switches, each dwell time must be reported as a "
        "lower bound above 1 s.",
    ),
    "Brownian states": (
        BROWNIAN_SETS,
        "D must be within 10%, occupancies within 0.02, and transition probabilities within 0.03.",
    ),
}
_BOUNDS = ("mean", "lower", "upper")
Estimate = dict[str, float | None] | None


@dataclass(frozen=True)
class Check:
    criterion: str
    wanted: Any
    found: Any
    met: bool


def near(name: str, truth: float, found: Estimate, slack: float) -> Check:
    """Whether an estimate is within ``slack`` of the truth, or holds it in its interval."""
    if found is None:
        return Check(name, truth, None, False)
    mean, lower, upper = (np.inf if x is None else x for x in map(found.get, _BOUNDS))
    met = abs(mean - truth) <= slack or lower <= truth <= upper
    return Check(name, truth, f"{mean:.3g} ({lower:.3g}–{upper:.3g})", met)


def brownian_checks(name: str, fit: dict[str, Any], order: np.ndarray) -> Iterator[Check]:
    truth = simulated_file(name)[1]
    matrices = np.array([fit[f"transition_matrix{end}"] for end in ("", "_lower", "_upper")])
    for k, index in enumerate(order):
        state = fit["states"][index]
        for key in ("D_x", "D_y") if state.get("D_x") else ("D",):
            yield near(f"{key} {k}", truth[key][k], state[key], 0.1 * truth[key][k])
        yield near(f"occupancy {k}", truth["occupancy"][k], state["occupancy"], 0.02)
        for j, other in enumerate(order):
            found = dict(zip(_BOUNDS, matrices[:, index, other], strict=True))
            yield near(f"transition {k} to {j}", truth["transition_matrix"][k][j], found, 0.03)


def parameter_checks(name: str, states: list[dict[str, Any]]) -> Iterator[Check]:
    for k, (truth, state) in enumerate(zip(true_states(name), states, strict=True)):
        if name in MOTION_SETS:
            kinds = truth["motion"], state["motion"]
            yield Check(f"kind {k}", *kinds, kinds[0] == kinds[1])
        for key in (key for key in TOLERANCES if key in truth):
            yield near(f"{key} {k}", truth[key], state.get(key), TOLERANCES[key] * truth[key])


def kinetic_checks(name: str, states: list[dict[str, Any]], given_depth: bool) -> Iterator[Check]:
    truth = simulated_file(name)[1]
    for k, (rate, state) in enumerate(zip(truth["leaving_rate"], states, strict=True)):
        dwell, is_bound = state["dwell_time"], state["dwell_time_is_lower_bound"]
        if rate:
            yield near(f"dwell time {k}", 1 / rate, dwell, 0.2 / rate)
        else:
            least = np.inf if dwell["lower"] is None else dwell["lower"]
            found = f"above {least:.3g}" if is_bound else near("", 0, dwell, 0).found
            yield Check(f"dwell time {k}", "above 1", found, is_bound and least > 1)
        if given_depth:
            share = truth["share_of_molecules"][k]
            yield near(f"share of molecules {k}", share, state["occupancy_corrected"], 0.03)


def checks(part: str, fit: dict[str, Any]) -> Iterator[Check]:
    name, *options = PARTS[part]
    count = len(true_states(name))
    yield Check("converged", True, fit["converged"], fit["converged"])
    yield Check("states", count, fit["n_states"], fit["n_states"] == count)
    if name in MOTION_SETS:
        yield Check("CPU s", MOST_SECONDS, fit["cpu_seconds"], fit["cpu_seconds"] <= MOST_SECONDS)
    if (match := matched_states(fit)) is None:
        return
    order, accuracy = match
    if name in BROWNIAN_SETS:
        yield from brownian_checks(name, fit, order)
        return
    states = [fit["states"][index] for index in order]
    yield from parameter_checks(name, states)
    if name in CELL_LIKE_SETS:
        yield from kinetic_checks(name, states, given_depth=bool(options))
        return
    error = simulated_file(name)[1]["localization_error"]
    yield near("localization error", error, fit["localization_error"], 0.15 * error)
    if best := REFERENCE_LABELS.get(name):
        yield Check("label accuracy", best, accuracy, accuracy >= best - 0.02)


def overview(part: str, fit: dict[str, Any]) -> dict[str, Any]:
    made, match = list(checks(part, fit)), matched_states(fit)
    missed = [
        f"**{check.criterion}**: {common.cell(check.found)} for {common.cell(check.wanted)}"
        for check in made
        if not check.met
    ]
    return {
        "Set": part,
        "Converged": fit["converged"],
        "States found": [state["motion"] for state in fit["states"]],
        "D (µm²/s)": [state["D"]["mean"] for state in fit["states"]],
        "Label accuracy": match and match[1],
        "CPU s": fit["cpu_seconds"],
        "Criteria met": f"{len(made) - len(missed)} of {len(made)}",
        "Missed": "; ".join(missed) or None,
    }


def details(fits: dict[str, Any]) -> str:
    rows = (
        {"Set": part, "Criterion": check.criterion, "Truth or reference": check.wanted}
        | {"Found": check.found, "Result": "met" if check.met else "**missed**"}
        for part, fit in fits.items()
        for check in checks(part, fit)
    )
    title = "<details><summary>Each criterion, with the states in the truth's order</summary>"
    return f"{title}\n\n{common.markdown_table(rows)}\n\n</details>"


def main() -> None:
    chosen = parts_parser(__doc__).parse_args().parts
    if chosen != ["page"]:
        warm_caches()
    fits = measure_parts(
        NAME, {part: partial(fit_set, *job) for part, job in PARTS.items()}, chosen
    )
    blocks = [METHOD]
    for title, (names, criteria) in GROUPS.items():
        if group := {part: fit for part, fit in fits.items() if PARTS[part][0] in names}:
            rows = (overview(part, fit) for part, fit in group.items())
            blocks += [f"## {title}", criteria, common.markdown_table(rows), details(group)]
    if absent := [part for part in PARTS if part not in fits]:
        blocks.append(f"Not measured: {', '.join(absent)}.")
    common.save_page(NAME, "Accuracy on tracks", blocks)


if __name__ == "__main__":
    main()
