"""The states that an experiment's cells share, chosen by the sum of the cells' evidences.

A few scouts search in full. Every cell then climbs from their modes to its own, which gives its
evidence for each count. The sums choose the count, and then each state's kind of motion.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import median_low
from typing import Any, TypedDict

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax

from nobias_ppl.tracks.conditions.cell_modes import Mode, Motion, recast, scout, survey

type State = dict[str, Any]
type RunOnCells = Callable[[Mapping[int, Callable[..., Any]]], dict[int, Any]]
"""Calls each function on its cell's tracks and options, and leaves out the cells that fail."""

SCOUTS, PANEL = 2, 8
"""The cells of each condition that search in full, and the most that weigh the kinds of motion."""
DECISIVE = 10.0
"""The gain in log-evidence from which a single cell is said to need a state."""
_LACKING = np.log(9)
"""The log prior odds against a condition's lacking a state that another has."""
_UNUSED_STATE = 12.0
"""What a state costs a cell in which no climb found a use for it, in nats."""
_OTHER_STATE = np.log(20)
"""Two conditions' states are not the same one if their log D differ by more."""
_TYPICAL, _SCATTERS, _APART = np.log(1.5), 3.0, np.log(4)
_LOG_D_SD = {"shown": 0.5, "borrowed": 0.25, "hidden": 2.0}


class Settled(TypedDict):
    """The outcome of the search, as JSON values.

    Attributes:
        states: each shared state's ``motion_probabilities``, and where it was ``found_in``.
        priors: by cell, the ``states`` to give to ``fit_tracks``.
        unlike: by cell, how it departs from the others, if it does.
    """

    n_states_posterior: dict[str, float]
    states: list[State]
    priors: dict[str, list[State]]
    unlike: dict[str, str]


def settle_states(
    conditions: Sequence[str],
    sizes: Sequence[int],
    intervals: Sequence[float],
    names: Sequence[str],
    run: RunOnCells,
) -> Settled | None:
    """Search, given each cell's condition, steps, frame interval and name. None if all fail."""
    modes = _survey_cells(conditions, sizes, run)
    if not modes:
        return None
    groups = _grouped(conditions, list(modes))
    evidence = dict(zip(modes, evidence_by_count(list(modes.values())), strict=True))
    sums = np.array([sum(evidence[i] for i in cells) for cells in groups.values()])
    chances = count_posterior(sums)
    count = int(chances.argmax()) + 1
    own_counts = dict(zip(groups, (sums[:, :count].argmax(axis=1) + 1).tolist(), strict=True))

    # A cell that could do with fewer states says nothing of what they are.
    panel: dict[int, Mode] = {}
    for condition, cells in groups.items():
        n = own_counts[condition]
        showing = [i for i in cells if n in modes[i] and evidence[i][:n].argmax() == n - 1]
        panel |= {i: modes[i][n] for i in (showing or [i for i in cells if n in modes[i]])[:PANEL]}
    recasts = run({i: partial(recast, mode=mode) for i, mode in panel.items()})
    shared = _examples(panel, recasts, conditions)

    states, priors = [], {names[i]: list[State]() for i in modes}
    for examples in shared:
        kinds = kind_probabilities(list(examples.values()))
        kind = max(kinds, key=kinds.__getitem__)
        motions = {i: x[kind][1] for i, x in sorted(examples.items()) if kind in x}
        found_in = _grouped(conditions, list(motions))
        states.append({"motion_probabilities": kinds, "found_in": list(found_in)})
        centres = prior_centres(motions, found_in)
        for i in modes:
            typical = centres.get(conditions[i]) or _typical(motions, list(motions))
            priors[names[i]].append(_prior(typical, intervals[i], conditions[i] in found_in))
    apart = len(shared) - count
    return {
        "n_states_posterior": {
            str(n + apart): float(p) for n, p in enumerate(chances, 1) if p >= 5e-4
        },
        "states": states,
        "priors": priors,
        "unlike": {names[i]: text for i, text in _unlike(evidence, groups, count).items()},
    }


def _grouped(conditions: Sequence[str], cells: Sequence[int]) -> dict[str, list[int]]:
    groups: dict[str, list[int]] = {}
    for i in sorted(cells):
        groups.setdefault(conditions[i], []).append(i)
    return groups


def _survey_cells(
    conditions: Sequence[str], sizes: Sequence[int], run: RunOnCells
) -> dict[int, dict[int, Mode]]:
    """Each cell's best mode at each count. Scouts are the first cells that are not small."""
    usable, scouted = list(range(len(conditions))), dict[int, list[Mode]]()
    while True:
        scouts = {
            name: [i for i in cells if 2 * sizes[i] >= np.median([sizes[j] for j in cells])][
                :SCOUTS
            ]
            for name, cells in _grouped(conditions, usable).items()
        }
        if not (waiting := [i for cells in scouts.values() for i in cells if i not in scouted]):
            break
        scouted |= run(dict.fromkeys(waiting, scout))
        usable = [i for i in usable if i in scouted or i not in waiting]

    def starts(i: int) -> list[Any]:
        """One for each count and set of kinds. The reference's keeps the conditions in step."""
        own = sorted(scouts[conditions[i]], key=lambda j: j != i)
        known = [mode for j in own for mode in scouted[j]] + scouted[min(scouted)][:1]
        points: dict[tuple[str, ...], Any] = {}
        for mode in known:
            by_size = sorted(mode.motions, key=lambda motion: motion.size)
            points.setdefault(tuple(motion.named["motion"] for motion in by_size), mode.point)
        return list(points.values())

    return dict(sorted(run({i: partial(survey, starts=starts(i)) for i in usable}).items()))


def evidence_by_count(cells: Sequence[Mapping[int, Mode]]) -> np.ndarray:
    """(cells, counts) log-evidences. A cell may always leave a state unused, at a cost."""
    table = np.full((len(cells), max(map(max, cells))), -np.inf)
    for row, modes in zip(table, cells, strict=True):
        for n in range(min(modes), len(row) + 1):
            unused = row[n - 2] - _UNUSED_STATE if n > 1 else -np.inf
            row[n - 1] = max(modes[n].log_evidence, unused) if n in modes else unused
    return table


def count_posterior(sums: np.ndarray) -> np.ndarray:
    """(counts,) the probability of each shared count, from (conditions, counts) log-evidences.

    A condition may lack some of the states, but one at least has them all.
    """
    scores = np.full(sums.shape[1], -np.inf)
    for n in range(sums.shape[1]):
        best = (sums[:, : n + 1] - _LACKING * np.arange(n, -1, -1)).max(axis=1)
        if np.isfinite(best).all():
            scores[n] = best.sum() + (sums[:, n] - best).max()
    return softmax(scores)


type Example = dict[str, tuple[float, Motion]]
"""One state in one cell: for each kind, the cell's log-evidence and the state's values."""


def _examples(
    panel: Mapping[int, Mode],
    recasts: Mapping[int, list[dict[str, Mode]]],
    conditions: Sequence[str],
) -> list[dict[int, Example]]:
    """For each shared state from slow to fast, its example in each cell that shows it."""
    groups = _grouped(conditions, list(panel))
    sizes = {i: [motion.size for motion in mode.motions] for i, mode in panel.items()}
    typical = [np.median([sorted(sizes[i]) for i in cells], axis=0) for cells in groups.values()]
    places = line_up(typical)
    shared: list[dict[int, Example]] = [{} for _ in range(1 + max(map(max, places)))]
    for cells, own in zip(groups.values(), places, strict=True):
        for i in cells:
            for slot, k in zip(np.argsort(sizes[i]), own, strict=True):
                base = {panel[i].motions[slot].named["motion"]: panel[i]}
                modes = recasts[i][slot] if i in recasts else base
                shared[k][i] = {
                    kind: (x.log_evidence, x.motions[slot]) for kind, x in modes.items()
                }
    return shared


def line_up(sizes: Sequence[np.ndarray]) -> list[list[int]]:
    """The shared state that each of a condition's is, given their log D from slow to fast.

    It is the likeliest match if a state's log D is normal between conditions.
    """
    shared: list[list[float]] = []
    places: dict[int, np.ndarray] = {}
    for index in sorted(range(len(sizes)), key=lambda index: -len(sizes[index])):
        own, known = sizes[index], len(shared)
        cost = np.full((len(own), known + len(own)), _OTHER_STATE**2)
        cost[:, :known] = (own[:, None] - [np.mean(state) for state in shared]) ** 2
        places[index] = linear_sum_assignment(cost)[1]
        for row, size in enumerate(own):
            if places[index][row] >= known:
                places[index][row] = len(shared)
                shared.append([])
            shared[places[index][row]].append(size)
    rank = np.argsort(np.argsort([np.mean(state) for state in shared]))
    return [rank[places[index]].tolist() for index in range(len(sizes))]


def kind_probabilities(examples: Sequence[Example]) -> dict[str, float]:
    """By the summed evidence. A kind that a cell could not take at all counts as its worst."""
    kinds = sorted({kind for example in examples for kind in example})
    sums = [
        sum(x[kind][0] if kind in x else min(e for e, _ in x.values()) - DECISIVE for x in examples)
        for kind in kinds
    ]
    return dict(zip(kinds, softmax(sums).tolist(), strict=True))


def prior_centres(
    motions: Mapping[int, Motion], groups: Mapping[str, list[int]]
) -> dict[str, Motion]:
    """For each condition, the example of a state on which its cells' priors are centred.

    Where the data hold a D loosely, its prior picks the mode, and priors that differed by chance
    would make a change. So a condition gets its own only if it lies beyond the cells' scatter.
    """
    sizes = [np.array([motions[i].size for i in cells]) for cells in groups.values()]
    variance = sum(len(x) * x.var() for x in sizes) / max(len(motions) - len(groups), 1)
    common = _typical(motions, list(motions))
    own = {k: _typical(motions, x) for k, x in groups.items()}
    reach = min(_SCATTERS * np.sqrt(variance), _APART)
    return {name: common if abs(x.size - common.size) < reach else x for name, x in own.items()}


def _typical(motions: Mapping[int, Motion], cells: Sequence[int]) -> Motion:
    """The sheet's first example near the median of ``cells``, which further cells seldom change.

    Conditions that are alike thus get the same prior.
    """
    median = median_low(motions[i].size for i in cells)
    return next(motion for motion in motions.values() if abs(motion.size - median) < _TYPICAL)


def _prior(typical: Motion, frame_interval: float, is_shown: bool) -> State:
    """A narrow prior keeps a state that a condition lacks from being put to other use.

    The values are rounded, so that they do not depend on where a climb began.
    """
    state = dict(typical.named)
    state["D"] *= (frame_interval / typical.frame_interval) ** (state.get("exponent", 1) - 1)
    for name in state.keys() - {"motion", "exponent"}:
        state[name] = float(2 ** (np.round(2 * np.log2(state[name])) / 2))
    if "exponent" in state:
        state["exponent"] = float(np.clip(round(4 * state["exponent"]) / 4, 0.25, 1.75))
    width = "hidden" if typical.is_hidden else "shown" if is_shown else "borrowed"
    return state | {"log_D_sd": _LOG_D_SD[width]}


def _unlike(
    evidence: Mapping[int, np.ndarray], groups: Mapping[str, list[int]], count: int
) -> dict[int, str]:
    """The cells that need more than the shared states, or that alone need one of them."""
    found = {}
    for condition, cells in groups.items():
        for i in cells:
            needed = int(np.argmax(evidence[i] > evidence[i].max() - DECISIVE)) + 1
            others = sum((evidence[j] for j in cells if j != i), np.zeros(len(evidence[i])))
            if needed > count:
                found[i] = f"it shows {needed} states"
            elif len(cells) > 1 and needed > others.argmax() + 1:
                found[i] = f"it shows a state that the other cells of {condition} do not need"
    return found
