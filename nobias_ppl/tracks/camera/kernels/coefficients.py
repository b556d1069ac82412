"""From the named parameters to the filter's coefficients (samplers/camera.md, sections 1 and 3).

The formulas here are traced, so the gradient needs no code of its own.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import erf

from nobias_ppl.tracks.camera.kernels.beliefs import Frailty, Law, Moments, Number, Timing
from nobias_ppl.tracks.camera.kernels.memory_modes import (
    LEAST_LAG,
    NODES,
    Memory,
    blurred,
    fit_modes,
)
from nobias_ppl.tracks.camera.kernels.tracing import Tape, Trace, leaves
from nobias_ppl.tracks.camera.parameters import layout
from nobias_ppl.tracks.motion import KINDS, Motion, chance_in_slab

SWITCH_TIMES = 3
_LEAST_CHANCE = 1e-12
_LONGEST_CONDITION = 24


class Structure(NamedTuple):
    """Which formulas a value of the parameters needs."""

    kinds: tuple[int, ...]
    uneven: bool
    on_boundary: bool
    strays: bool
    slab: bool
    early_loss: bool
    clutter: bool
    crowding: bool


class Recording(NamedTuple):
    """What the coefficients need to know of the data.

    Attributes:
        groups: the number of axes in each group.
        spans: the frames that links span, starting with 1.
        unit: the length in µm that the filter takes for 1.
        floor: a known noise variance, in that unit.
        nodes: the length of a modeler's table of MSD.
        shortest: the links of the shortest track, or 0 if track ends are no evidence.
        gap_share: how often a molecule that is not seen in the next frame is found again.
        youth: the mean of 1 / a link's place in its track, among those after which it could end.
    """

    groups: tuple[int, ...]
    spans: tuple[int, ...]
    frame_interval: float
    unit: float
    floor: float
    nodes: int
    shortest: int
    gap_share: float
    youth: float


class Chances(NamedTuple):
    """The prior weights of a state's terms."""

    initial: Number
    stay: Number
    switch: tuple[tuple[Number, ...], ...]  # by new state, then by time
    wrong: Number  # that the tracker takes another molecule for this one
    restart: Number  # that a wrong link, from any state, leads to this one
    within: Number  # that its own step is within the search radius
    ending: Number
    stray: tuple[Number, Number, Number, Number] | None  # initial, going, coming back, ending
    clutter: tuple[Number, Number, Number, Number] | None  # initial, restart, wrong, ending
    frailty: Frailty | None


class Start(NamedTuple):
    """A state's classes at the first point, whose own exposure may hold a switch."""

    settled: Number  # the weight of having entered long before
    late: Number  # and of each later time
    after: tuple[tuple[Number, ...], ...]  # B, by later time and group


class Coefficients(NamedTuple):
    """All that the filter reads for a link of one span."""

    laws: tuple[Law, ...]
    chances: tuple[Chances, ...]
    starts: tuple[Start, ...]
    timings: tuple[tuple[Timing, ...], ...]  # by state, then by time
    foreign_variance: Number
    foreign_factor: Number  # 1 / the part of that normal within the search radius
    level_variances: tuple[tuple[Number, Number, Number], ...] | None  # molecule, spot, exponent
    reversion: tuple[Number, Number] | None
    dimming: Number | None
    crowding: tuple[Number, Number, tuple[Number, ...]] | None  # see ``_crowding``
    zero: Number = 0.0
    one: Number = 1.0


def _memories(camera: Any, structure: Structure, recording: Recording, e: Number) -> list[Any]:
    """For each state, its ``Memory`` and each group's factor on it."""
    interval, dims = recording.frame_interval, sum(recording.groups)
    firsts = np.cumsum([0, *recording.groups[:-1]])
    found = []
    for k, kind in enumerate(KINDS[index] for index in structure.kinds):
        D = [camera["D"][k][axis] for axis in firsts]
        if not kind.modes:
            memory = Memory(1 - e / 3, e / 6, (), ())
            found.append((memory, [d * (2 * interval / recording.unit**2) for d in D]))
            continue
        mean = sum(d * (n / dims) for d, n in zip(D, recording.groups, strict=True))
        if kind.msd is None:
            values = camera["msd"][k][: len(NODES)]
        else:
            motion = Motion(mean, *(camera[name][k] for name in Motion._fields[1:]))
            lags = ((lag + offset * e + LEAST_LAG) * interval for lag, offset in NODES)
            values = [kind.msd(lag, motion, interval, dims) for lag in lags]
        M = {lag: value / recording.unit**2 for lag, value in blurred(values).items()}
        found.append((fit_modes(M, kind.modes), [d / mean for d in D] if len(D) > 1 else [1]))
    return found


def _run(memory: Memory) -> Number:
    """The part of a step's variance that is a steady run. Only that has a single mode."""
    return memory.sizes[0] * (1 - 1e-6) if len(memory.sizes) == 1 else 0


def _laws(
    camera: Any, memories: Any, recording: Recording, e: Number, span: int
) -> tuple[Law, ...]:
    firsts, laws = np.cumsum([0, *recording.groups[:-1]]), []
    for (memory, factors), errors in zip(memories, camera["localization_error"], strict=True):
        sums = [over(span) for over in memory.sums]
        rate = (memory.variance - _run(memory)) / (1 - e / 3) if sums else 1
        after = rate * e / 3
        common = memory.msd(span) - after, after, memory.shared, rate
        squares = (errors[axis] * errors[axis] / recording.unit**2 for axis in firsts)
        groups = tuple(
            Moments._make([*(factor * value for value in common), square, recording.floor])
            for factor, square in zip(factors, squares, strict=True)
        )
        gains, decays = tuple(s.gain for s in sums), tuple(s.decay for s in sums)
        drive = [c * gain for c, gain in zip(memory.sizes, gains, strict=True)]
        drives = tuple(tuple(factor * x for x in drive) for factor in factors)
        looseness = camera["speed_spread"] * camera["speed_spread"] if len(sums) == 1 else None
        laws.append(Law(groups, gains, decays, drives, looseness))
    return tuple(laws)


def _timings(e: Number, span: int, on_boundary: bool) -> tuple[Timing, ...]:
    """The earliest first. A link runs from the end of one exposure to the end of the next."""
    whole = span - 2 * e / 3, e / 3, e / 6

    def timing(new: Any, left: Number) -> Timing:
        lit = np.minimum(left, e)
        shown = lit * lit / (2 * e + 1e-9) + left - lit
        old: Any = tuple(a - b for a, b in zip(whole, new, strict=True))
        return Timing(old, new, 1 - shown / span, (e / 2 - left + shown) / span)

    if on_boundary:
        dark = (span - 1) / 2
        return (timing((e / 3 + dark, e / 3, e / 6), e + dark),)

    def integrals(left: float) -> tuple[Number, Number, Number]:
        """The new state's parts of A, B and C, integrated over the time left after the switch."""
        lit, dark = np.minimum(left / (e + 1e-9), 1), np.maximum(left - e, 0)
        square = e * e * lit * lit
        return (
            square * lit * lit / 12 + dark * (e / 3 + dark / 2),
            square * (0.5 - lit * (1 / 3 - lit / 12)) + dark * e / 3,
            square * lit * (1 / 6 - lit / 12) + dark * e / 6,
        )

    width = span / SWITCH_TIMES
    edges = [(0, 0, 0), *(integrals(width * (u + 1)) for u in range(SWITCH_TIMES))]
    return tuple(
        timing(
            tuple((b - a) / width for a, b in zip(edges[u], edges[u + 1], strict=True)),
            width * (u + 0.5),
        )
        for u in reversed(range(SWITCH_TIMES))
    )


def _with_run(timings: Any, memory: Memory, e: Number, span: int) -> tuple[Timing, ...]:
    """A state's own timings. A run's variance grows as the square of its share of the step."""
    if len(memory.sizes) != 1:
        return timings
    run = _run(memory) * span**2 * (1 - e / 3) / (memory.variance - _run(memory))
    # The time of the switch is only known to lie in its third of the link.
    doubt = (1 - e / 2) / (12 * SWITCH_TIMES**2) * (len(timings) > 1)
    return tuple(
        t._replace(
            old=(t.old[0] + run * (t.held * t.held + doubt), *t.old[1:]),
            new=(t.new[0] + run * ((1 - t.held) * (1 - t.held) + doubt), *t.new[1:]),
        )
        for t in timings
    )


def _within(radius: Number, variance: Number, dims: int) -> Number:
    """The chance that a normal step, with this variance along each axis, is shorter than that."""
    half = radius * radius / (2 * variance)
    if dims == 2:
        return -np.expm1(-half)
    return erf(np.sqrt(half)) - (dims == 3) * 2 * np.sqrt(half / np.pi) * np.exp(-half)


def _least_variance(law: Law, spread: Number, groups: tuple[int, ...]) -> Number:
    """A low figure for a step's variance, given the earlier steps.

    Too high a chance that a step is cut would let a state explain both a step and an end.
    """
    total = 0
    for moments, drive, axes in zip(law.groups, law.drive, groups, strict=True):
        motion = moments.before + moments.after - np.maximum(sum(drive), -sum(drive))
        total += axes * (np.maximum(motion, 1e-9) * np.exp(-spread * spread) + moments.error)
    return total / sum(groups)


def _either(first: Number, second: Number) -> Number:
    """The chance that a step with a switch is within the radius, also on the high side."""
    return 1 - (1 - first) * (1 - second)


def _survival(
    camera: Any, structure: Structure, recording: Recording, laws: Any, timings: Any
) -> tuple[Number, list[list[list[Number]]], list[Frailty | None]]:
    """The chance of being seen in the next frame: anywhere, and for each state, next and time.

    Last comes what moves each state's odds of a loss, if anything does.
    """
    rate = camera["bleaching_rate"] / (1 - recording.gap_share)
    lit = np.exp(rate * -recording.frame_interval) if recording.shortest else 1
    dims = sum(recording.groups)
    # The slab lies along z, which is the last group if it is tracked.
    shares: list[float] = [n / dims for n in recording.groups]
    shares = shares if dims < 3 else [0.0] * (len(shares) - 1) + [1.0]
    rates = [sum(s * g.rate for s, g in zip(shares, law.groups, strict=True)) for law in laws]
    blur = timings[0].old[1] + timings[0].new[1]

    def in_slab(old: Number, new: Number, timing: Timing) -> Number:
        if not structure.slab:
            return lit
        variance = old * (blur + timing.old[0]) + new * timing.new[0]
        return lit * chance_in_slab(camera["focal_depth"] / recording.unit, variance + 1e-12)

    def lost(rate: Number) -> Number:
        return 1 + 1e-9 - in_slab(rate, rate, timings[0])

    def frailty(rate: Number) -> Frailty | None:
        # Early losses add to bleaching, so they matter less where the slab takes its share.
        early = camera["early_loss"] * (1 - lit) / lost(rate) if structure.early_loss else 0
        if not (structure.slab and structure.uneven):
            return Frailty(-early * recording.youth, early, 0) if structure.early_loss else None
        fast, slow = (x / (1 + 2e-9 - x) for x in (lost(rate * np.e**0.5), lost(rate / np.e**0.5)))
        return Frailty(-early * recording.youth, early, np.log(fast / slow))

    chances = [
        [
            [in_slab(old, new, timing) for timing in timings[: 1 if i == j else None]]
            for j, new in enumerate(rates)
        ]
        for i, old in enumerate(rates)
    ]
    return lit, chances, [frailty(rate) for rate in rates]


def _chances(
    camera: Any,
    structure: Structure,
    recording: Recording,
    survival: Any,
    span: int,
    within: list[Number],
) -> list[Chances]:
    """The weights of a link's terms. A gap is a loss of the molecule, followed by its return."""
    (lit, survive, frailties), wrongs = survival, [camera["outlier_share"]] * len(within)
    clutter = camera["clutter_share"] if structure.clutter else 0
    if structure.slab or structure.clutter:
        # A wrong link needs the molecule to be lost, so fast states have more, and clutter most.
        lost = [1 + 1e-9 - row[i][0] for i, row in enumerate(survive)]
        length = sum(share / x for share, x in zip(camera["initial"], lost, strict=True))
        odds = wrongs[0] / (1 - wrongs[0]) * length * (1 - clutter)
        *wrongs, from_clutter = (odds * x / (1 + odds * x) for x in (*lost, 1))
    stray = camera["stray_share"] if structure.strays else 0
    times = 1 if structure.on_boundary else SWITCH_TIMES

    def seen(chance: Number) -> Number:
        return chance if span == 1 or not recording.shortest else (1 - chance) * recording.gap_share

    found = []
    for i, (row, wrong) in enumerate(zip(camera["transition"], wrongs, strict=True)):
        right = (1 - wrong) * (1 - stray)
        if not recording.shortest:  # With no ends to take the steps that are cut, none is drawn.
            kept = (x if j == i else _either(x, within[i]) for j, x in enumerate(within))
            right = right / (1 - sum(p * (1 - x) for p, x in zip(row, kept, strict=True)))
        # Over a gap the state is kept, or changes once.
        kept, series = row[i], 1
        for _ in range(span - 1):
            kept, series = kept * row[i], series + kept
        switch = tuple(
            tuple(right * series * row[j] * seen(s) / times + _LEAST_CHANCE for s in survive[i][j])
            if j != i
            else ()
            for j in range(len(row))
        )
        own, initial = seen(survive[i][i][0]), camera["initial"][i] + _LEAST_CHANCE
        spots = (
            (initial * clutter, initial * clutter * seen(lit), from_clutter, 1)
            if structure.clutter
            else None
        )
        initial = initial * (1 - clutter)
        strays = initial * stray, (1 - wrong) * stray * own + _LEAST_CHANCE, right * own, 1
        found.append(
            Chances(
                initial * (1 - stray),
                right * kept * own + _LEAST_CHANCE,
                switch,
                wrong,
                initial * seen(lit),
                within[i],
                1,
                strays if structure.strays else None,
                spots,
                frailties[i],
            )
        )
    return found


def _start(camera: Any, laws: Any, timings: Any, j: int, weight: Number) -> Start:
    """The state before is the one that ``initial`` and one transition make likely."""
    if len(laws) == 1 or len(timings) == 1:
        return Start(weight, 0, ())
    pairs = zip(camera["initial"], camera["transition"], strict=True)
    flows = [initial * row[j] + _LEAST_CHANCE for initial, row in pairs]
    others = [i for i in range(len(laws)) if i != j]
    entered = sum(flows[i] for i in others)
    rates = [
        (sum(flows[i] * laws[i].groups[g].rate for i in others) / entered, own.rate)
        for g, own in enumerate(laws[j].groups)
    ]
    after = tuple(tuple(a * t.old[1] + b * t.new[1] for a, b in rates) for t in timings[1:])
    late = weight * entered / sum(flows) / len(timings)
    return Start(weight - len(after) * late, late, after)


def class_chain(chances: Any) -> list[list[Number]]:
    """The weight of a link from each class to each: the states, their stray spots, and clutter."""
    count = len(chances)
    restarts = [c.restart for c in chances] + [0 for c in chances if c.stray]
    restarts += [c.clutter[1] for c in chances if c.clutter]
    chain = [[wrong * restart for restart in restarts] for wrong in wrong_chances(chances)]
    for i, own in enumerate(chances):
        for j, times in enumerate(own.switch):
            moved = _either(own.within, chances[j].within) * sum(times)
            chain[i][j] = chain[i][j] + (own.within * own.stay if i == j else moved)
        if own.stray:
            chain[i][count + i] = chain[count + i][count + i] = own.stray[1]
            chain[count + i][i] = chain[count + i][i] + own.stray[2] * own.within
    return chain


def wrong_chances(chances: Any) -> list[Number]:
    """For each class of ``class_chain``, the chance that the tracker links it to another spot."""
    molecules = [*chances, *(c for c in chances if c.stray)]
    return [c.wrong for c in molecules] + [c.clutter[2] for c in chances if c.clutter]


def first_classes(chances: Any) -> list[Number]:
    strays = [c.stray[0] for c in chances if c.stray]
    return [c.initial for c in chances] + strays + [c.clutter[0] for c in chances if c.clutter]


def _crowding(power: Number, chances: Any) -> tuple[Number, Number, tuple[Number, ...]]:
    """The power, the sum of the restarts, and each class's weight of links that are right."""
    restarts = sum(c.restart + (c.clutter[1] if c.clutter else 0) for c in chances)
    rows = zip(class_chain(chances), wrong_chances(chances), strict=True)
    return (
        power,
        restarts,
        tuple(sum(row) - wrong * restarts + _LEAST_CHANCE for row, wrong in rows),
    )


def class_endings(chances: Any, gap_share: float) -> list[Number]:
    return [(1 - gap_share) * (1 - sum(row)) + 1e-9 for row in class_chain(chances)]


def _with_endings(chances: list[Chances], endings: list[Number]) -> tuple[Chances, ...]:
    n = len(chances)
    return tuple(
        own._replace(
            ending=endings[k],
            stray=own.stray and (*own.stray[:3], endings[n + k]),
            clutter=own.clutter and (*own.clutter[:3], endings[k - n]),
        )
        for k, own in enumerate(chances)
    )


def _log_long_enough(chances: list[Chances], recording: Recording) -> Number:
    """The log chance that a track has as many links as the shortest one, on which we condition."""
    chain, share = class_chain(chances), recording.gap_share
    returning = [share * (1 - sum(row)) for row in chain]
    ahead: list[Number] = [1] * len(chain)
    first, log_chance = first_classes(chances), 0
    steps = min(recording.shortest, _LONGEST_CONDITION)
    for _ in range(steps):
        ahead = [
            sum(w * a for w, a in zip(row, ahead, strict=True)) + back * own
            for row, back, own in zip(chain, returning, ahead, strict=True)
        ]
        before = log_chance
        log_chance = np.log(sum(p * a for p, a in zip(first, ahead, strict=True)))
    return log_chance + (recording.shortest - steps) * (log_chance - before)


def coefficients(
    camera: Any, structure: Structure, recording: Recording
) -> tuple[list[Coefficients], Number]:
    """The coefficients for each span, and the log chance of a track that is long enough.

    ``camera`` holds each parameter as nested lists, of numbers or of traced values.
    """
    e = camera["exposure"] / recording.frame_interval
    memories = _memories(camera, structure, recording, e)
    scale = camera["outlier_scale"] / recording.unit
    spot, dims = 4 * camera["error_spread"] * camera["error_spread"], sum(recording.groups)
    spreads = zip(camera["spread"], camera["exponent_spread"], strict=True)
    level_variances = tuple((a * a, spot, b * b) for a, b in spreads) if structure.uneven else None
    persistence = camera["error_persistence"]
    reversion = level_variances and (persistence, spot * (1 - persistence * persistence))
    found, dimming = [], camera["dimming"] if structure.uneven else None
    for span in recording.spans:
        laws = _laws(camera, memories, recording, e, span)
        timings = _timings(e, span, structure.on_boundary)
        within, inside = [1] * len(laws), 1
        if span == 1:  # Over a gap, trackers differ in how far they search.
            survival = _survival(camera, structure, recording, laws, timings)
            radius = camera["search_radius"] / recording.unit
            pairs = zip(laws, camera["spread"], strict=True)
            within = [_within(radius, _least_variance(*x, recording.groups), dims) for x in pairs]
            inside = _within(radius, scale * scale, dims)
        chances = _chances(camera, structure, recording, survival, span, within)
        if span == 1:
            one_frame, endings = chances, class_endings(chances, recording.gap_share)
            crowding = _crowding(camera["crowding"], chances) if structure.crowding else None
            starts = tuple(
                _start(camera, laws, timings, j, c.initial) for j, c in enumerate(chances)
            )
        final = _with_endings(chances, endings) if recording.shortest else tuple(chances)
        own = tuple(_with_run(timings, memory, e, span) for memory, _ in memories)
        levels = level_variances, reversion or None, dimming, crowding
        found.append(Coefficients(laws, final, starts, own, scale * scale, 1 / inside, *levels))
    return found, _log_long_enough(one_frame, recording) if recording.shortest else 0.0


@lru_cache(2048)
def coefficient_tape(structure: Structure, recording: Recording) -> tuple[Tape, Coefficients]:
    """A tape from a ``Layout``'s vector to the flat result of ``coefficients``, and one's form."""
    places = layout(len(structure.kinds), sum(recording.groups), recording.nodes)
    trace = Trace()
    inputs = np.array([trace.input() for _ in range(places.size)], object)
    camera = {name: np.asarray(inputs[at], object).tolist() for name, at in places.places.items()}
    by_span, log_chance = coefficients(camera, structure, recording)
    return Tape(trace, [*leaves(tuple(by_span)), log_chance]), by_span[0]
