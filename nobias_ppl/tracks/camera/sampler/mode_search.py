"""Warm-up: a search over counts, kinds and switches for the posterior's modes.

Nothing here needs to keep the posterior (samplers/camera.md, section 6).
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations, count
from math import lgamma
from typing import Any, TypedDict

import numpy as np

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.tracks.camera.sampler import jumps
from nobias_ppl.tracks.camera.sampler.curvature import Peak, climb
from nobias_ppl.tracks.camera.sampler.idle import Reference, chosen, find_reference
from nobias_ppl.tracks.camera.sampler.mode_moves import state_at
from nobias_ppl.tracks.camera.sampler.mode_sketch import Sketch, fit_sketch
from nobias_ppl.tracks.camera.sampler.target import State, Target

_KEEP = 4.5
"""How far below the best log-evidence a mode is still sketched."""
_KEEP_COUNT = 7.0
_EXPLORE = 2.5
_SAME_GROUND = 12.0
"""A change is taken to gain as much again from a mode within this many nats."""
_MAX_CLIMBS, _MAX_SKETCHES = 250, 12
_SAMPLED_LINKS = 40_000
_RECAST_WEIGHTS = np.array([10, 5, 3, 2])

Label = tuple[Any, ...]


class Findings(TypedDict):
    """``log_evidence`` is the best found at each count, and ``price`` the prior's for a state."""

    sketches: list[Sketch]
    reference: Reference
    log_evidence: np.ndarray
    price: float


@dataclass
class _Mode:
    peak: Peak
    log_evidence: float
    starts: dict[Label, Callable[[], State]] = field(repr=False)


def _log_evidence(target: Target, peak: Peak, reference: Reference) -> float:
    """Laplace's approximation, summed over the labellings and the unused components' choices."""
    state, active, covariance = peak
    idle = np.flatnonzero(~active)
    z = (state.x[idle] - reference["centre"][idle]) / reference["scale"][idle]
    log_volume = np.linalg.slogdet(covariance)[1] / 2 + np.log(reference["scale"][idle]).sum()
    unused = target.choice_columns[state.n :].ravel()
    log_volume += z @ z / 2 - reference["log_options"][unused, state.choices[unused]].sum()
    log_volume += len(active) / 2 * np.log(2 * np.pi) + lgamma(state.n + 1) * bool(target.block.hdp)
    return float(state.log_density + log_volume)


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


def _neighbours(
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


def _is_known(target: Target, peak: Peak, modes: list[_Mode]) -> bool:
    """Whether a mode was found before, perhaps under other labels that change nothing."""
    for mode in modes:
        state, active, covariance = mode.peak
        if target.key(state) != target.key(peak.state):
            continue
        apart = (peak.state.x - state.x)[active]
        if apart @ np.linalg.solve(covariance, apart) < 9:
            same = abs(state.log_density - peak.state.log_density) < 1
            if same or state.slots == peak.state.slots:
                return True
        elif not target.block.hdp and abs(state.log_density - peak.state.log_density) < 0.3:
            sizes = (sorted(target.data[0].sizes(s.values[0])) for s in (state, peak.state))
            if np.allclose(*sizes, rtol=0.05):
                return True
    return False


def _explore(
    target: Target,
    start: State,
    reference: Reference,
    swaps: bool,
    rng: np.random.Generator,
    relief: float = 0.0,
) -> list[_Mode]:
    """The modes that a best-first search finds, best first. ``relief`` is added for each state."""
    modes: list[_Mode] = []
    last_tried: dict[Label, int] = {}
    gains: dict[Label, tuple[float, float]] = {}

    def attempt(state: State, must_reach: float) -> float:
        peak = climb(target, state, must_reach)
        if peak is None:
            return -np.inf
        log_evidence = _log_evidence(target, peak, reference) + relief * peak.state.n
        if not _is_known(target, peak, modes):
            near = not modes or log_evidence > modes[0].log_evidence - _EXPLORE
            starts = _neighbours(target, peak, reference, swaps, rng) if near else {}
            modes.append(_Mode(peak, log_evidence, starts))
            modes.sort(key=lambda mode: -mode.log_evidence)
        return log_evidence

    attempt(start, -np.inf)
    for turn in range(_MAX_CLIMBS if modes else 0):
        best = modes[0].log_evidence
        mode = next((m for m in modes if m.starts and m.log_evidence > best - _EXPLORE), None)
        if mode is None:
            break
        label = min(mode.starts, key=lambda label: last_tried.get(label, -1))
        state, n = mode.starts.pop(label)(), mode.peak.state.n
        ground, gain = gains.get((n, *label), (-np.inf, 0.0))
        if (
            abs(ground - mode.log_evidence) < _SAME_GROUND
            and mode.log_evidence + gain < best - _KEEP
        ):
            continue
        if label[0] == "choose" and any(
            target.key(m.peak.state) == target.key(state) and m.log_evidence > best - _SAME_GROUND
            for m in modes
        ):
            continue
        # Fewer parameters free some volume, but seldom more than a few nats each.
        slack = 8 * n if state.n < n else 6 if label[0] == "choose" else 3
        level = mode.peak.state.log_density + relief * (n - state.n) + best - mode.log_evidence
        reached = attempt(state, level - _KEEP - slack)
        last_tried[label], gains[n, *label] = turn, (mode.log_evidence, reached - mode.log_evidence)
    return modes


@contextmanager
def _sampled(target: Target, share: float, rng: np.random.Generator) -> Iterator[None]:
    """The target on a share of the pieces."""
    whole = target.data
    target.data = [data.sample(share, rng) for data in whole]
    try:
        yield
    finally:
        target.data = whole


def _price(target: Target, state: State) -> float:
    """What the prior of the count charges for one more state."""
    if target.count is None or target.max_states < 2:
        return 0.0
    one, two = (target.build(range(n), state.choices, state.x, target.even_rows(n)) for n in (1, 2))
    return float(
        np.nan_to_num(target.log_factors(one) - target.log_factors(two), posinf=0, neginf=0)
    )


def _valid_start(target: Target, like: State, here: bool, rng: np.random.Generator) -> State:
    """A state of positive density: the given one if ``here``, or else one of the fewest states."""
    counts = [like.n] if here or target.count is None else range(1, target.max_states + 1)
    for attempt in range(100):
        x = like.x + rng.normal(size=len(like.x)) * min(attempt / 10, 2)
        for n in counts:
            rows = target.rows(like) if here else target.even_rows(n)
            if (state := target.prior(target.build(range(n), like.choices, x, rows))).values:
                return state
    names = ", ".join(f"'{name}'" for name in target.names)
    raise UnsupportedModelError(
        f"No start with a positive density was found for {names}. Check that D is not negative, "
        "that the exposure is within a frame, and that each Potential is finite near the priors."
    )


def _check_rows(target: Target, state: State) -> None:
    for likelihood, data, value in zip(
        target.block.likelihoods, target.data, state.values, strict=True
    ):
        camera = data.layout(state.n).unpack(value.vector)
        for name in ("initial", "transition"):
            if not np.allclose(camera[name].sum(axis=-1), 1, atol=1e-5):
                raise UnsupportedModelError(
                    f"The {name} of '{likelihood.name}' must hold probabilities that sum to 1 "
                    f"along its last axis, and they sum to {camera[name].sum(axis=-1)}."
                )


def search(
    target: Target, like: State, rng: np.random.Generator, *, here: bool, widely: bool
) -> Findings:
    """Find and sketch the modes that matter.

    The search starts at ``like`` if ``here``, and else at the priors' centres. Unless ``widely``,
    it keeps each state in its own component.
    """
    start = _valid_start(target, like, here, rng)
    _check_rows(target, start)
    reference, price = find_reference(target, start), _price(target, start)
    if not here:
        x, own = start.x.copy(), target.columns[: start.n]
        x[: target.n_values] = reference["centre"]
        if widely and start.n > 1:  # Equal states would stay equal.
            x[own] += np.linspace(-0.5, 0.5, start.n)[:, None] * np.minimum(
                reference["scale"][own], 2
            )
        centred = State(start.slots, reference["log_options"].argmax(axis=1), x)
        start = centred if target.prior(centred).values else start
    share = _SAMPLED_LINKS / target.n_links
    if share < 0.5:
        with _sampled(target, share, rng):
            found = _explore(target, start, reference, widely, rng, (1 - share) * max(0, price - 3))
        start = found[0].peak.state if found else start
    modes = _explore(target, start, reference, widely, rng)
    if not modes:
        raise UnsupportedModelError(
            f"The density has no finite gradient at the start of {target.names}. Check the "
            "priors and any msd there, or give other initvals."
        )
    kept = [m for m in modes if m.log_evidence > modes[0].log_evidence - _KEEP][:_MAX_SKETCHES]
    # Each plausible count needs one, since it has many minor modes and blind jumps are slow.
    for mode in (m for m in modes if m.log_evidence > modes[0].log_evidence - _KEEP_COUNT):
        kept += [mode] * all(mode.peak.state.n != other.peak.state.n for other in kept)
    # Flattened, so that a mode whose evidence was underrated is still proposed.
    log_weights = np.array([0.6 * mode.log_evidence for mode in kept])
    log_weights -= np.logaddexp.reduce(log_weights)
    sketches: list[Sketch] = [
        {**fit_sketch(target, mode.peak), "log_weight": float(w), "log_evidence": mode.log_evidence}
        for mode, w in zip(kept, log_weights, strict=True)
    ]
    log_evidence = np.full(target.max_states, np.nan)
    for mode in reversed(modes):
        log_evidence[mode.peak.state.n - 1] = mode.log_evidence - modes[0].log_evidence
    return {
        "sketches": sketches,
        "reference": reference,
        "log_evidence": log_evidence,
        "price": price,
    }


def first_state(
    target: Target,
    sketches: list[Sketch],
    reference: Reference,
    like: State,
    rng: np.random.Generator,
    overdispersion: float | None,
) -> State:
    """A draw from the sketches: overdispersed to start a chain, or else by their evidence."""
    logs = np.array([s["log_weight" if overdispersion else "log_evidence"] for s in sketches])
    for attempt in count():
        sketch = sketches[int(np.argmax(logs + rng.gumbel(size=len(logs))))]
        width = (overdispersion or 1) * min(1, 2 - attempt / 20)
        normals = width * rng.normal(size=len(sketch["active"]))
        state = state_at(target, sketch, reference, like, normals)
        if state is not None and (state := target.prior(state)).values:
            break
        if width <= 0:
            raise UnsupportedModelError("No start with a positive density was found near the mode.")
    assert state is not None
    return state
