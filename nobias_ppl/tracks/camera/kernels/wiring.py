"""Joining the formulas into one step of the filter, for any number and kinds of states.

A ``Program`` is a list of calls of compiled formulas, on numbered registers. Nothing is compiled
for a new set of states, and a step holds only the formulas that its states need.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from itertools import count, product, repeat
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from nobias_ppl.tracks.camera.kernels import beliefs as b
from nobias_ppl.tracks.camera.kernels import formulas as f
from nobias_ppl.tracks.camera.kernels.coefficients import (
    Chances,
    Coefficients,
    Recording,
    Structure,
    coefficient_tape,
    wrong_chances,
)
from nobias_ppl.tracks.camera.kernels.tracing import Trace, leaves, refill
from nobias_ppl.tracks.motion import KINDS

ANYWHERE = -1
"""The source of a wrong link's term."""
STAY, FOREIGN = -1, -2
"""The roles of terms that are no switch. A switch has the number of its time."""


class Marks(NamedTuple):
    """Where the parts of a program's registers start, which holds the result, and their number."""

    factors: int
    table: int
    carry: int
    result: int
    length: int


class Program(NamedTuple):
    """One step. The registers hold the data, link factors, coefficients, carry, and then work.

    Attributes:
        begin, step: (calls, 3) each call's formula, first operand and first term.
        operands: the registers of each call's inputs, and then of its outputs.
        first, following: the registers that become the carry, at the start and after a step.
        weights: the places in the carry of each class's weight.
        terms: (terms, 3) each one's source class, destination class and role. Past the last class,
            a source is all of a state's classes: first without its stray spot, and then with it.
    """

    begin: np.ndarray
    step: np.ndarray
    operands: np.ndarray
    first: np.ndarray
    following: np.ndarray
    weights: np.ndarray
    terms: np.ndarray
    marks: Marks


class Formula(NamedTuple):
    """A formula traced for one form of its arguments. ``varies`` is False for data."""

    number: int
    trace: Trace
    varies: list[bool]
    outputs: Any
    terms: tuple[b.Term, ...]


Catalogue = dict[tuple[Callable[..., f.Result], Any], Formula]


class _Builder:
    def __init__(self, formulas: Catalogue, n_data: int) -> None:
        self.formulas, self.n_data = formulas, n_data
        self.registers = count()
        self.calls: list[tuple[int, int, int]] = []
        self.operands: list[int] = []
        self.terms: list[tuple[int, int, int]] = []

    def new(self, form: Any) -> Any:
        return refill(form, self.registers)

    def __call__(self, function: Callable[..., f.Result], *arguments: Any, terms: Any = ()) -> Any:
        inputs = leaves(arguments)
        varies = [register >= self.n_data for register in inputs]
        key = function, refill(arguments, iter(varies))
        if key not in self.formulas:
            trace = Trace()
            result = function(*refill(arguments, iter([trace.input() for _ in inputs])))
            self.formulas[key] = Formula(len(self.formulas), trace, varies, *result)
        formula = self.formulas[key]
        outputs = self.new(formula.outputs)
        self.calls.append((formula.number, len(self.operands), len(self.terms)))
        self.operands += inputs + leaves(outputs)
        self.terms += terms
        return outputs


class _Carry(NamedTuple):
    """The classes are numbered in this order, each part by state."""

    beliefs: tuple[b.Belief, ...]
    strays: tuple[b.Passing, ...]
    clutter: tuple[b.Passing, ...]
    late: tuple[tuple[b.Passing, ...], ...]  # by the time of the switch, from the second
    remembered: tuple[b.Level | None, ...]

    @property
    def classes(self) -> list[Any]:
        return [
            *self.beliefs,
            *self.strays,
            *self.clutter,
            *(x for part in self.late for x in part),
        ]


def _noise(call: _Builder, table: Coefficients, point: Any) -> Any:
    """A point's relative noise, from that in the data and 1 / its track's length."""
    return call(f.dim, *point, table.dimming) if table.dimming else point[0]


def _entered(
    call: _Builder, noise: Any, law: b.Law, weight: int, after: Any, origin: Any
) -> b.Passing:
    """The class of a molecule that switched while its first point was exposed."""
    groups = tuple(m._replace(after=x) for m, x in zip(law.groups, after, strict=True))
    return b.Passing(weight, origin, tuple(x for x, _ in call(f.begin, noise, groups, None)))


def _first_carry(call: _Builder, table: Coefficients, groups: Any, point: Any) -> _Carry:
    noise = _noise(call, table, point)
    zero, variances = table.zero, table.level_variances
    origin, wide = tuple((zero,) * axes for axes in groups), (table.foreign_variance,) * len(groups)
    beliefs, remembered, strays, late = [], [], [], []
    for k, (law, chances, start) in enumerate(zip(*table[:3], strict=True)):
        modes = len(law.gain)
        triangle = tuple((zero,) * (m + 1) for m in range(modes))
        firsts = call(f.begin, noise, law.groups, variances and ())
        carries = tuple(
            b.Carry(
                mean,
                first[0],
                first[1],
                mean if variances else (),
                mean if variances else (),
                (mean,) * modes,
                (zero,) * modes,
                triangle,
            )
            for mean, first in zip(origin, firsts, strict=True)
        )
        levels = variances and b.Levels(*(b.Level(zero, x) for x in variances[k][:2]))
        exponent = variances and b.Level(zero, variances[k][2])
        beliefs.append(b.Belief(start.settled, carries, levels or None, exponent or None))
        remembered.append(levels.molecule if levels else None)
        if chances.stray:
            strays.append(b.Passing(chances.stray[0], origin, wide))
        late.append([_entered(call, noise, law, start.late, x, origin) for x in start.after])
    clutter = tuple(b.Passing(c.clutter[0], (), ()) for c in table.chances if c.clutter)
    return _Carry(
        tuple(beliefs), tuple(strays), clutter, tuple(zip(*late, strict=True)), tuple(remembered)
    )


def _source(call: _Builder, carry: _Carry, law: b.Law, k: int) -> b.Source:
    belief, remembered = carry.beliefs[k], carry.remembered[k]
    source = b.Source(belief.weight, tuple(b.Outlook(*c[:3]) for c in belief.groups), None)
    if law.gain or remembered:
        source = call(f.depart, belief, law.gain, remembered)
    if not carry.late:
        return source
    late = tuple(part[k] for part in carry.late)
    return call(f.gather, source._replace(factors=None), late)._replace(factors=source.factors)


def _thinned(
    call: _Builder, total: int, belief: b.Belief, link: b.Link, own: Chances
) -> tuple[b.Belief, int]:
    levels = belief.levels
    arguments = belief.weight, levels and levels.molecule, link.end_mark, own.ending, own.frailty
    weight, mean, total = call(f.thin, total, *arguments)
    levels = levels and levels._replace(molecule=levels.molecule._replace(mean=mean))
    return belief._replace(weight=weight, levels=levels), total


def _exposed(call: _Builder, table: Coefficients, link: b.Link, classes: Any) -> tuple[int, Any]:
    """The weight of the wrong links before their restarts, and any excess that crowding causes."""

    def summed(factors: Any) -> int:
        total = table.zero
        for source, factor in zip(classes, factors, strict=True):
            total = call(f.add, total, source.weight, factor)
        return total

    exposed = summed(wrong_chances(table.chances))
    if not table.crowding:
        return exposed, None
    power, restarts, rights = table.crowding
    return call(f.crowd, link, power, exposed, restarts, summed(rights))


def _step(
    call: _Builder, table: Coefficients, carry: _Carry, link: b.Link, live: int, factors: Any
) -> tuple[_Carry, int]:
    """Every explanation of one link, collapsed to one belief for each class."""
    n, wide, zero = len(table.laws), table.foreign_variance, table.zero
    first_clutter, pooled = n + len(carry.strays), len(carry.classes)
    first_late = first_clutter + len(carry.clutter)
    sources = [_source(call, carry, law, k) for k, law in enumerate(table.laws)]
    density = call(f.foreign, link, wide, table.foreign_factor)
    exposed, excess = _exposed(call, table, link, [*sources, *carry.strays, *carry.clutter])
    spot_variance = table.level_variances[0][1] if table.level_variances else None
    origin = [(zero,) * len(axes) for axes in link.displacement]
    empty = b.Entry(zero, tuple(b.Sums(mean, zero, None) for mean in origin), None)

    def toward(belief: Any, i: int, j: int) -> Any:
        """With a transition matrix for each link, the weight gains that link's factor."""
        if not factors:
            return belief
        return belief._replace(weight=call(f.scale, belief.weight, factors[i][j]))

    total, beliefs, strays, clutter = zero, [], [], []
    late: list[list[b.Passing]] = []
    left = [remembered and zero for remembered in carry.remembered]
    for j, (law, own) in enumerate(zip(table.laws, table.chances, strict=True)):
        levels, lates = sources[j].factors, range(first_late + j, pooled, n)
        arguments: Any = (
            link,
            call(f.scale, exposed, own.restart),
            density,
            wide,
            law.groups,
            spot_variance,
        )
        entries = call(f.restart, *arguments, terms=[(ANYWHERE, j, FOREIGN)]), *[empty] * len(lates)
        for i in (i for i in range(n) if i != j):
            rates = tuple(moments.rate for moments in table.laws[i].groups)
            arguments = toward(sources[i], i, j), rates, law.groups, levels and levels.entering
            pairs = zip(table.timings[i], table.timings[j], strict=True)
            timings = tuple(old._replace(new=new.new) for old, new in pairs)
            arguments += timings, table.chances[i].switch[j]
            terms = [(pooled + i, target, time) for time, target in enumerate([j, *lates])]
            entries, left[i] = call(f.switch, entries, left[i], link, *arguments, terms=terms)
        late.append([])
        for entry in entries[1:]:
            passing, total = call(f.linger, total, entry, link, own.ending)
            late[j].append(passing)

        entry, feeds = entries[0], tuple(b.Feed(mean, zero, zero) for mean in origin if law.gain)
        settling = [(c, toward(carry.classes[c], j, j), own.stay, STAY) for c in lates]
        if own.stray:
            _, going, back, ending = own.stray
            settling.append((n + j, carry.strays[j], back, FOREIGN))
            plain = tuple(b.Outlook(*outlook[:3]) for outlook in sources[j].groups)
            either = call(f.gather, b.Source(sources[j].weight, plain, None), (carry.strays[j],))
            arguments = (
                total,
                link,
                either._replace(factors=levels),
                law.groups,
                going,
                density,
                wide,
                ending,
            )
            stray, total = call(f.go_astray, *arguments, terms=[(pooled + n + j, n + j, FOREIGN)])
            strays.append(stray)
            left[j] = left[j] and call(f.add, left[j], stray.weight, table.one)
        for source, passing, chance, role in settling:
            arguments = entry, feeds, link, passing, law.groups, levels, chance
            entry, feeds = call(f.settle, *arguments, terms=[(source, j, role)])
        arguments = total, entry, feeds, link, toward(carry.beliefs[j], j, j), law, own.stay
        priors = table.level_variances and table.level_variances[j]
        arguments += own.ending, carry.remembered[j], table.reversion, priors
        belief, total = call(f.stay, *arguments, terms=[(j, j, STAY)])
        if own.frailty:
            belief, total = _thinned(call, total, belief, link, own)
        beliefs.append(belief)
        if own.clutter:
            arguments = link, call(f.scale, exposed, own.clutter[1]), density, wide, own.clutter[3]
            terms = [(ANYWHERE, first_clutter + j, FOREIGN)]
            spot, total = call(f.meet_clutter, total, *arguments, terms=terms)
            clutter.append(spot)

    log_likelihood, inverse = call(f.conclude, total, live, excess)
    parts = [
        tuple(x._replace(weight=call(f.normalize, x.weight, inverse)) for x in part)
        for part in (beliefs, strays, clutter, *zip(*late, strict=True))
    ]
    remembered = (
        own.levels and call(f.remember, old, own.levels.molecule, gone, inverse, new.weight)
        for old, own, gone, new in zip(carry.remembered, carry.beliefs, left, parts[0], strict=True)
    )
    return _Carry(parts[0], parts[1], parts[2], tuple(parts[3:]), tuple(remembered)), log_likelihood


def _wire(
    formulas: Catalogue, coefficients: Coefficients, groups: tuple[int, ...], by_link: bool
) -> Program:
    states = len(coefficients.laws)
    call = _Builder(formulas, 5 + sum(groups) + 2 * len(groups))
    live, end_mark, crowding = call.new((0, 0, 0))
    displacement = call.new(tuple((0,) * axes for axes in groups))
    later_point, first_point = call.new(((groups, 0), (groups, 0)))
    factors = call.new(((0,) * states,) * states if by_link else ())
    table = call.new(coefficients)
    carry_start = leaves(table)[-1] + 1
    # The carry's registers follow the coefficients, so its form is found first, on scrap.
    form = _first_carry(_Builder(formulas, call.n_data), table, groups, first_point)
    carry = call.new(form)
    first = _first_carry(call, table, groups, first_point)
    begin, call.calls = call.calls, []
    link = b.Link(displacement, _noise(call, table, later_point), end_mark, crowding)
    following, result = _step(call, table, carry, link, live, factors)
    weights = [x.weight - carry_start for x in carry.classes]
    marks = Marks(call.n_data, leaves(table)[0], carry_start, result, next(call.registers))
    lists = begin, call.calls, call.operands, leaves(first), leaves(following), weights, call.terms
    return Program._make([*(np.array(x, np.int32) for x in lists), marks])


@cache
def catalogue(groups: tuple[int, ...]) -> Any:
    """Every form of every formula that a program for these groups can call, in a fixed order."""
    formulas: Catalogue = {}
    kinds = tuple({len(kind.modes): index for index, kind in enumerate(KINDS[:-1])}.values())
    recording = Recording(groups, (1,), 1.0, 1.0, 0.0, 0, 1, 0.0, 0.0)
    for uneven, on_boundary in product((False, True), repeat=2):
        structure = Structure(kinds, uneven, on_boundary, True, False, True, True, on_boundary)
        _wire(formulas, coefficient_tape(structure, recording)[1], groups, True)
    return MappingProxyType(formulas)  # A form that was not compiled must fail, not be added.


@lru_cache(2048)
def program(structure: Structure, recording: Recording, by_link: bool) -> Program:
    """The step for these states. With ``by_link``, each link has factors on its transitions."""
    form = refill(coefficient_tape(structure, recording)[1], repeat(0))
    return _program(form, recording.groups, by_link)


@lru_cache(512)
def _program(form: Coefficients, groups: tuple[int, ...], by_link: bool) -> Program:
    """Kinds with as many modes share one."""
    return _wire(catalogue(groups), form, groups, by_link)
