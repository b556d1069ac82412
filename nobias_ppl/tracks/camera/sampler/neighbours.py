"""Where the search for modes goes next: other kinds and switches, and one state more or fewer."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from nobias_ppl.tracks.camera.sampler import jumps
from nobias_ppl.tracks.camera.sampler.curvature import Peak
from nobias_ppl.tracks.camera.sampler.idle import Reference, chosen
from nobias_ppl.tracks.camera.sampler.target import State, Target

_RECAST_WEIGHTS = np.array([10, 5, 3, 2])

Label = tuple[Any, ...]
"""The kind of a change, and what it applies to."""


def _rested(target: Target, state: State, active: np.ndarray, reference: Reference) -> State:
    """The state with its idle values at their priors' modes, from where a new kind can climb."""
    x, idle = state.x.copy(), np.flatnonzero(~active)
    x[idle] = reference["centre"][idle]
    choices, unused = state.choices.copy(), target.choice_columns[state.n :].ravel()
    choices[unused] = reference["log_options"][unused].argmax(axis=1)
    return State(state.slots, choices, x)


def _recast(target: Target, state: State, entry: int, option: int, reference: Reference) -> State:
    """One state given another kind, with its values refitted to keep its blurred MSD."""
    [k], _ = np.nonzero(target.choice_columns == entry)
    own, new = target.columns[k], chosen(state, entry, option)
    centre, scale = reference["centre"][own], reference["scale"][own]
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


def _twinned(target: Target, state: State, k: int, same: bool, rng: np.random.Generator) -> State:
    """State ``k`` cut in two. Its twin has the ``same`` choices, or the likeliest ones."""
    x, choices, n = state.x.copy(), state.choices.copy(), state.n
    x[target.columns[n]] = 1 / jumps.SEPARATION
    if same:
        choices[target.choice_columns[n]] = choices[target.choice_columns[k]]
    drawn = jumps.SplitDraws.draw(target.rows(state), rng)
    draws = jumps.SplitDraws(*(0 * part for part in drawn))._replace(
        twins=0 * drawn.twins + [-3, 3]
    )
    return jumps.split(target, State(state.slots, choices, x), k, draws, 0 * x, rng).state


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
    x[own] = rng.normal(reference["centre"][own], np.minimum(reference["scale"][own], 1.5))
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
    state = _rested(target, peak.state, peak.active, reference)
    n, own = state.n, target.choice_columns
    flips: list[dict[Label, Callable[[], State]]] = [{}, {}]
    for entry in np.setdiff1d(np.arange(len(target.options)), own[n:]).tolist():
        for option in np.flatnonzero(reference["log_options"][entry] > -np.inf).tolist():
            if option != state.choices[entry]:
                start = partial(_recast, target, reference=reference) if entry in own else chosen
                flips[entry in own]["choose", entry, option] = partial(start, state, entry, option)
    counts: dict[Label, Callable[[], State]] = {}
    if target.count is not None and n < target.max_states:
        for k in range(n):
            counts["split", k] = partial(_twinned, target, state, k, False, rng)
            if (state.choices[own[k]] != state.choices[own[n]]).any():
                counts["clone", k] = partial(_twinned, target, state, k, True, rng)
        counts |= {("add", side): partial(_with_extreme, target, state, side) for side in (1, -1)}
    deaths: dict[Label, Callable[[], State]] = {
        ("death", k): lambda k=k: jumps.death(target, state, k).state  # type: ignore[misc]
        for k in range(n if target.count is not None and n > 1 else 0)
    }
    exchanges: dict[Label, Callable[[], State]] = {}
    for pair in combinations(range(n if swaps else 0), 2):
        other = _swapped(target, state, list(pair))
        if (
            not target.block.hdp
            or abs(target.prior(other).log_density - target.prior(state).log_density) > 1e-6
            or not _same_values(target, state, other)
        ):
            exchanges["swap", *pair] = partial(_swapped, target, state, list(pair))
    for attempt in range(3 if swaps and target.count is None and n > 1 else 0):
        counts["scatter", attempt] = partial(_scattered, target, state, reference, rng)
    first, later = (counts, {}) if n == 1 else ({}, counts)
    return first | exchanges | flips[0] | later | flips[1] | deaths


def _same_values(target: Target, first: State, second: State) -> bool:
    a, b = (target.prior(state).values for state in (first, second))
    return bool(a and b) and np.allclose(a[0].vector, b[0].vector)
