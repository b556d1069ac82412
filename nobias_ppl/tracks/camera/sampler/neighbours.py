"""Where the search for modes goes next: other kinds and switches, and one state more or fewer."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from nobias_ppl.tracks.camera.sampler.curvature import Peak
from nobias_ppl.tracks.camera.sampler.reference import Reference
from nobias_ppl.tracks.camera.sampler.target import Rows, State, Target

_RECAST_WEIGHTS = np.array([10, 5, 3, 2])
_LOG_EXCHANGE = -3.0
"""The log odds that a molecule passes between the two halves of a state that has just been cut."""

Label = tuple[Any, ...]
"""The kind of a change, and what it applies to."""


def rested(target: Target, peak: Peak, reference: Reference) -> State:
    """The mode with its idle values at their priors' modes, from where a new kind can climb."""
    state, idle = peak.state, np.flatnonzero(~peak.active)
    x, choices, unused = state.x.copy(), state.choices.copy(), target.unused(state.n)[1]
    x[idle] = reference.centre[idle]
    choices[unused] = reference.log_options[unused].argmax(axis=1)
    return State(state.slots, choices, x)


def _recast(target: Target, state: State, entry: int, option: int, reference: Reference) -> State:
    """One state given another kind, with its values refitted to keep its blurred MSD."""
    [k], _ = np.nonzero(target.choice_columns == entry)
    own, new = target.columns[k], state.chosen(entry, option)
    centre, scale = reference.centre[own], reference.scale[own]
    wanted = np.log(target.data[0].seen_msd(target.prior(state).values[0])[k] + 1e-300)

    def misfit(z: np.ndarray) -> np.ndarray:
        x = new.x.copy()
        x[own] += scale * z
        values = target.prior(replace(new, x=x)).values
        seen = target.data[0].seen_msd(values[0])[k] if values else np.zeros(len(wanted))
        return np.append(
            _RECAST_WEIGHTS * (np.log(seen + 1e-300) - wanted), (x[own] - centre) / scale * read
        )

    read, z = target.active(new)[own] if target.prior(new).values else 0 * own, np.zeros(len(own))
    for _ in range(4 if read.any() else 0):
        here = misfit(z)
        slopes = [(misfit(z + step) - here) / 1e-4 for step in 1e-4 * np.eye(len(z))[read]]
        z[read] -= np.clip(np.linalg.lstsq(np.nan_to_num(slopes).T, np.nan_to_num(here))[0], -1, 1)
    x = new.x.copy()
    x[own] += scale * z
    return replace(new, x=x)


def _twinned(target: Target, state: State, k: int, same: bool) -> State:
    """State ``k`` cut in two. Its twin has the ``same`` choices, or the likeliest ones."""
    x, choices, n = state.x.copy(), state.choices.copy(), state.n
    own, (vectors, matrices) = target.columns[k], target.rows(state)
    x[own], x[target.columns[n]] = x[own] - 0.5, x[own] + 0.5
    if same:
        choices[target.choice_columns[n]] = choices[target.choice_columns[k]]
    copied, halved = [*range(n), k], np.log(2) * np.isin(np.arange(n + 1), (k, n))
    matrices = matrices[:, copied][..., copied] - halved
    matrices[:, [k, n], [k, n]] += np.log(2)
    matrices[:, [k, n], [n, k]] += np.log(2) + _LOG_EXCHANGE
    return target.build([*state.slots, n], choices, x, Rows(vectors[:, copied] - halved, matrices))


def without(target: Target, state: State, k: int) -> State:
    """The other states. Whichever had the last slot takes the one that is freed."""
    state = target.reorder(state, [*range(k), *range(k + 1, state.n), k])
    (vectors, matrices), (*slots, freed) = target.rows(state), state.slots
    slots = [freed if slot == len(slots) else slot for slot in slots]
    return target.build(slots, state.choices, state.x, Rows(vectors[:, :-1], matrices[:, :-1, :-1]))


def _with_extreme(target: Target, state: State, side: int) -> State:
    """A state added beyond the slowest or the fastest. No split finds one that passes for noise."""
    x, n = state.x.copy(), state.n
    x[target.columns[n]] = x[target.columns[0 if side < 0 else n - 1]]
    x[target.columns[n]] += (
        2 * side * target.active(state)[target.columns[0 if side < 0 else n - 1]]
    )
    return target.build([*state.slots, n], state.choices, x, target.even_rows(n + 1))


def _scattered(
    target: Target, state: State, reference: Reference, rng: np.random.Generator
) -> State:
    """Each state's own values drawn afresh, for a fixed count, where no state can be split."""
    x, own = state.x.copy(), target.columns[: state.n]
    x[own] = rng.normal(reference.centre[own], np.minimum(reference.scale[own], 1.5))
    return target.build(state.slots, state.choices, x, target.even_rows(state.n))


def _swapped(target: Target, state: State, pair: list[int]) -> State:
    """Two states in each other's components, which matters if those have their own priors."""
    if target.block.hdp:
        slots = np.array(state.slots)
        slots[pair] = slots[pair[::-1]]
        return replace(state, slots=tuple(slots.tolist()))
    x = state.x.copy()
    x[target.columns[pair]] = x[target.columns[pair[::-1]]]
    return replace(state, x=x)


def neighbours(
    target: Target, peak: Peak, reference: Reference, swaps: bool, rng: np.random.Generator
) -> dict[Label, Callable[[], State]]:
    """Starts for further climbs, in the order in which they are first tried."""
    state = rested(target, peak, reference)
    n, own = state.n, target.choice_columns
    flips: list[dict[Label, Callable[[], State]]] = [{}, {}]
    for entry in target.used(n)[1].tolist():
        for option in np.flatnonzero(reference.log_options[entry] > -np.inf).tolist():
            if option != state.choices[entry]:
                recast = partial(_recast, target, reference=reference)
                start: Any = recast if entry in own else State.chosen
                flips[entry in own]["choose", entry, option] = partial(start, state, entry, option)
    counts: dict[Label, Callable[[], State]] = {}
    if target.count is not None and n < target.max_states:
        for k in range(n):
            counts["split", k] = partial(_twinned, target, state, k, False)
            if (state.choices[own[k]] != state.choices[own[n]]).any():
                counts["clone", k] = partial(_twinned, target, state, k, True)
        counts |= {("add", side): partial(_with_extreme, target, state, side) for side in (1, -1)}
    deaths: dict[Label, Callable[[], State]] = {
        ("death", k): partial(without, target, state, k)
        for k in range(n if target.count is not None and n > 1 else 0)
    }
    exchanges: dict[Label, Callable[[], State]] = {}
    for pair in combinations(range(n if swaps else 0), 2):
        if not _changes_nothing(target, state, list(pair)):
            exchanges["swap", *pair] = partial(_swapped, target, state, list(pair))
    for attempt in range(3 if swaps and target.count is None and n > 1 else 0):
        counts["scatter", attempt] = partial(_scattered, target, state, reference, rng)
    first, later = (counts, {}) if n == 1 else ({}, counts)
    return first | exchanges | flips[0] | later | flips[1] | deaths


def _changes_nothing(target: Target, state: State, pair: list[int]) -> bool:
    """Whether two states can swap their slots, and the model cannot tell."""
    if not target.block.hdp:
        return False
    first, second = (target.prior(x) for x in (state, _swapped(target, state, pair)))
    same = abs(first.log_density - second.log_density) < 1e-6
    return same and np.allclose(first.values[0].vector, second.values[0].vector)


def is_symmetric(target: Target, state: State) -> bool:
    """Whether the states of a mode may take their slots in any order."""
    return all(_changes_nothing(target, state, [k, k + 1]) for k in range(state.n - 1))
