"""Warm-up: a search over counts, kinds and switches for the posterior's modes.

Nothing here needs to keep the posterior (samplers/camera.md, section 7).
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.tracks.camera.sampler.curvature import Peak, climb
from nobias_ppl.tracks.camera.sampler.neighbours import (
    Label,
    neighbours,
    rested,
    without,
)
from nobias_ppl.tracks.camera.sampler.reference import Reference, find_reference
from nobias_ppl.tracks.camera.sampler.ridges import loose, stretches
from nobias_ppl.tracks.camera.sampler.target import State, Target

_KEEP, _KEEP_COUNT = 5.0, 8.0
"""How far below the best log-evidence a mode is still sketched, and the best one of a count."""
_EXPLORE = 2.5
_SAME_GROUND = 12.0
"""A change is taken to gain as much again from a mode within this many nats."""
_MAX_TURNS, _MAX_SKETCHES = 600, 24
_RIDGES, _BESIDE = 5, 0.8
_SAMPLED_LINKS = 40_000


class Findings(NamedTuple):
    """``log_evidence`` is the best found at each count, and ``price`` the prior's for a state."""

    peaks: list[Peak]
    stretches: list[Peak]
    reference: Reference
    log_evidence: np.ndarray
    price: float


class _Change(NamedTuple):
    """What a change did when it was last tried, from a mode with the log-evidence ``ground``."""

    ground: float
    gain: float
    shift: np.ndarray | None = None


@dataclass(eq=False)
class _Mode:
    peak: Peak
    log_evidence: float
    starts: dict[Label, Callable[[], State]] | None = None


def _is_known(target: Target, peak: Peak, peaks: list[Peak]) -> bool:
    """Whether a mode was found before, perhaps under other labels that change nothing."""
    for state, active, covariance, _ in peaks:
        if target.key(state) != target.key(peak.state):
            continue
        apart = (peak.state.x - state.x)[active]
        if apart @ np.linalg.solve(covariance, apart) < 9:
            same = abs(state.log_density - peak.state.log_density) < 1
            if same or state.slots == peak.state.slots:
                return True
        elif not target.block.hdp and abs(state.log_density - peak.state.log_density) < 0.3:
            old, new = (sorted(target.data[0].sizes(s.values[0])) for s in (state, peak.state))
            if np.allclose(old, new, rtol=0.05):
                return True
    return False


def _likelier(target: Target, *states: State) -> State:
    return max(map(target.evaluate, states), key=lambda state: state.log_density)


def plausible(peaks: list[Peak]) -> list[Peak]:
    """Those of the modes, best first, that are worth a sketch."""
    best, n = peaks[0].log_evidence, peaks[0].state.n
    kept = [peak for peak in peaks if peak.log_evidence > best - _KEEP][:_MAX_SKETCHES]
    # A larger count has many wide modes, whose sum may far exceed what Laplace gives its best.
    for peak in peaks[len(kept) :]:
        alike = [other.state for other in kept if other.state.n == peak.state.n]
        room = _MAX_SKETCHES // 3 if peak.state.n == n + 1 else 1
        if peak.log_evidence > best - _KEEP_COUNT and len(alike) < room:
            kept.append(peak)
    return kept


class _Search:
    """A best-first search. ``modes`` are those found, best first. ``relief`` rewards each state."""

    def __init__(
        self,
        target: Target,
        reference: Reference,
        widely: bool,
        rng: np.random.Generator,
        relief: float = 0.0,
    ) -> None:
        self.target, self.reference, self.widely, self.rng = target, reference, widely, rng
        self.relief = relief
        self.modes: list[_Mode] = []
        self.stretches: list[Peak] = []
        self._last_tried: dict[Label, int] = {}
        self._changes: dict[Label, _Change] = {}
        self._highest: dict[int, _Mode] = {}
        self._turns = count()

    def attempt(self, state: State, must_reach: float = -np.inf) -> _Mode | None:
        """Climb, and keep the mode if it is new and high enough."""
        relief = self.relief * state.n
        if (peak := climb(self.target, self.reference, state, must_reach - relief)) is None:
            return None
        mode = _Mode(peak, peak.log_evidence + relief)
        known, n = [other.peak for other in self.modes], peak.state.n
        self._highest[n] = max(self._highest.get(n, mode), mode, key=attrgetter("log_evidence"))
        if mode.log_evidence >= must_reach and not _is_known(self.target, peak, known):
            self.modes.append(mode)
            self.modes.sort(key=lambda mode: -mode.log_evidence)
        return mode

    def explore(self, only: int | None = None, margin: float = _KEEP) -> None:
        """Try the neighbours of the best modes, or of the best at ``only`` that count."""
        while modes := [mode for mode in self.modes if only in (None, mode.peak.state.n)]:
            best, turn = modes[0].log_evidence, next(self._turns)
            near = modes[:1] if only else [m for m in modes if m.log_evidence > best - _EXPLORE]
            open_modes = ((mode, self._untried(mode, only)) for mode in near)
            mode, labels = next((pair for pair in open_modes if pair[1]), (None, []))
            if mode is None or turn > _MAX_TURNS:
                return
            label = min(labels, key=partial(self._urgency, mode.peak.state.n))
            crowded = modes[_MAX_SKETCHES].log_evidence if len(modes) > _MAX_SKETCHES else -np.inf
            self._try(mode, label, max(best - margin, crowded))
            self._last_tried[label] = turn

    def _untried(self, mode: _Mode, only: int | None) -> list[Label]:
        if mode.starts is None:
            mode.starts = neighbours(self.target, mode.peak, self.reference, self.widely, self.rng)
        if not only:
            return list(mode.starts)
        # With fewer states, a switch that the best mode clearly needs is needed all the more.
        lost = {name for name, change in self._changes.items() if change.gain < -_SAME_GROUND}
        usual = self.reference.log_options.argmax(axis=1)
        choices = (label for label in mode.starts if label[0] == "choose")
        return [x for x in choices if not (x in lost and usual[x[1]] == x[2])]

    def _urgency(self, n: int, label: Label) -> tuple[bool, int]:
        """What lost clearly waits until all else has been tried."""
        known = self._changes.get(self._name(label, n))
        return bool(known and known.gain < -_KEEP), self._last_tried.get(label, -1)

    def _name(self, label: Label, n: int) -> Label:
        """A switch is the same change at any count, unless fewer states may need it more."""
        shared = label[0] == "choose" and label[1] not in self.target.choice_columns
        fewer = bool(self.modes) and n < self.modes[0].peak.state.n
        return label if shared and not fewer else (n, *label)

    def _try(self, mode: _Mode, label: Label, must_reach: float) -> None:
        target, here, state = self.target, mode.log_evidence, mode.peak.state
        start, name = (mode.starts or {}).pop(label), self._name(label, state.n)
        ground, gain, shift = self._changes.get(name, _Change(here, np.inf))
        moved = abs(ground - here)
        if moved < _SAME_GROUND and here + gain < must_reach:
            return
        if label[0] == "choose":
            new = rested(target, mode.peak, self.reference).chosen(*label[1:])
            floor = here - min(_SAME_GROUND, 2 + max(0, -gain))
            rivals = (m for m in self.modes if m.log_evidence > floor)
            if any(self._is_beside(rival.peak.state, new, label[1]) for rival in rivals):
                return
            if shift is not None and shift.shape == new.x.shape and moved < _SAME_GROUND:
                start = partial(_likelier, target, start(), replace(new, x=new.x + shift))
        elif label[0] != "swap" and here == self.modes[0].log_evidence:
            must_reach = here - _KEEP_COUNT
        found = self.attempt(start(), must_reach)
        gain = found.log_evidence - here if found else -np.inf
        if found and label[0] == "choose" and found.peak.state.slots == state.slots:
            shift = rested(target, found.peak, self.reference).x - new.x
            back = self._name(("choose", label[1], int(state.choices[label[1]])), state.n)
            self._changes[back] = _Change(found.log_evidence, -gain, -shift)
        self._changes[name] = _Change(here, gain, shift)

    def _is_beside(self, known: State, new: State, entry: int) -> bool:
        """Whether a mode has this structure, and the same other states as the changed ``entry``."""
        target = self.target
        if target.key(known) != target.key(new):
            return False
        firsts = target.columns[: new.n, :1][(target.choice_columns[: new.n] != entry).all(axis=1)]
        return bool((abs(known.x[firsts] - new.x[firsts]) < _BESIDE).all())

    def run(self, start: State) -> list[_Mode]:
        """Explore, and then trade states for other kinds or switches, and the reverse."""
        self.attempt(start)
        self.explore()
        if not self.modes:
            return self.modes
        while self.target.count is not None and (best := self.modes[0].peak.state).n > 1:
            deaths = (without(self.target, best, k) for k in range(best.n))
            self.attempt(_likelier(self.target, *deaths))
            self.explore(only=best.n - 1, margin=0)
            self.explore()
            if self.modes[0].peak.state.n >= best.n:
                break
        self._spare_choices(self.modes[0])
        self._simplify_larger(self.modes[0])
        self.explore()
        self._follow_ridges()
        self._extend()
        return self.modes

    def _unusual(self, state: State) -> list[tuple[int, int]]:
        """Each entry in use that is not at its likeliest option, with that option."""
        usual = self.reference.log_options.argmax(axis=1).tolist()
        entries = self.target.used(state.n)[1].tolist()
        return [(entry, usual[entry]) for entry in entries if state.choices[entry] != usual[entry]]

    def _spare_choices(self, mode: _Mode) -> None:
        """Undo each unusual choice again, since a later one may have taken over its work.

        So may one more state: a spread or a corral can stand in for two.
        """
        state = mode.peak.state
        starts = neighbours(self.target, mode.peak, self.reference, False, self.rng)
        for choice in self._unusual(state):
            label = "choose", *choice
            known = self._changes.get(self._name(label, state.n), _Change(0, 0))
            if not _EXPLORE < -known.gain < 2 * _SAME_GROUND:
                continue
            if plain := self.attempt(starts[label](), mode.log_evidence - 2 * _SAME_GROUND):
                self._grow(plain, mode.log_evidence - _KEEP)

    def _simplify_larger(self, best: _Mode) -> None:
        """One more state may win only once it is rid of a choice that it has made needless."""
        highest = self._highest.get(best.peak.state.n + 1)
        larger = highest and self.attempt(highest.peak.state, best.log_evidence - 2 * _KEEP_COUNT)
        if not larger:
            return
        state = larger.peak.state
        for choice in self._unusual(state):
            plain = self.target.evaluate(state.chosen(*choice))
            if plain.log_density > state.log_density - _SAME_GROUND:
                self.attempt(plain, best.log_evidence - _KEEP_COUNT)

    def _follow_ridges(self) -> None:
        """For each set of kinds that the loose states have. A ridge may lead to a second mode."""
        followed: list[Any] = []
        for _ in range(_RIDGES):
            best = self.modes[0].log_evidence
            near = (m for m in self.modes if m.log_evidence > best - _KEEP)
            mode = next((m for m in near if self._loose_kinds(m) not in followed), None)
            if mode is None:
                return
            followed.append(self._loose_kinds(mode))
            found = list(stretches(self.target, self.reference, mode.peak, best - _KEEP - 1))
            self.stretches += found
            for before, peak in pairwise([mode.peak, *found]):
                if peak.log_evidence > before.log_evidence - 0.7:
                    self.attempt(peak.state, best - _KEEP)
            self.explore()

    def _loose_kinds(self, mode: _Mode) -> tuple[int, dict[int, list[int]]]:
        state, columns = mode.peak.state, self.target.choice_columns
        return state.n, {
            k: state.choices[columns[k]].tolist() for k in loose(self.target, mode.peak)
        }

    def _grow(self, mode: _Mode, must_reach: float) -> None:
        starts = neighbours(self.target, mode.peak, self.reference, False, self.rng)
        for label in (label for label in starts if label[0] == "split"):
            self.attempt(starts[label](), must_reach)

    def _extend(self) -> None:
        """Go on to larger counts, for as long as the largest so far may matter."""
        best = self.modes[0]
        for n in range(best.peak.state.n + 1, self.target.max_states):
            modes = [mode for mode in self.modes if mode.peak.state.n == n]
            if not modes or modes[0].log_evidence < best.log_evidence - _KEEP:
                return
            self._grow(modes[0], best.log_evidence - _KEEP_COUNT)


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
    for attempt in range(100):
        x = like.x + rng.normal(size=len(like.x)) * min(attempt / 10, 2)
        for n in [like.n] if here else target.counts:
            rows = target.rows(like) if here else target.even_rows(n)
            if (state := target.prior(target.build(range(n), like.choices, x, rows))).values:
                return state
    names = ", ".join(f"'{name}'" for name in target.names)
    raise UnsupportedModelError(
        f"No start with a positive density was found for {names}. Check that D is not negative, "
        "that the exposure is within a frame, and that each Potential is finite near the priors."
    )


def search(
    target: Target, like: State, rng: np.random.Generator, *, here: bool, widely: bool
) -> Findings:
    """Find the modes that matter.

    The search starts at ``like`` if ``here``, and else at the priors' centres. Unless ``widely``,
    it keeps each state in its own component.
    """
    start = _valid_start(target, like, here, rng)
    reference, price = find_reference(target, start), _price(target, start)
    if not here:
        x, own = start.x.copy(), target.columns[: start.n]
        x[: target.n_values] = reference.centre
        if widely and start.n > 1:  # Equal states would stay equal.
            x[own] += np.linspace(-0.5, 0.5, start.n)[:, None] * np.minimum(reference.scale[own], 2)
        centred = State(start.slots, reference.log_options.argmax(axis=1), x)
        start = centred if target.prior(centred).values else start
    share = _SAMPLED_LINKS / target.n_links
    if share < 0.4:
        with _sampled(target, share, rng):
            relief = (1 - share) * max(0, price - 3)
            found = _Search(target, reference, widely, rng, relief).run(start)
        # All the links may show subtler kinds, but a state that pays its price is in the sample.
        whole = _Search(target, reference, widely, rng)
        for mode in found:
            if mode.log_evidence > found[0].log_evidence - _EXPLORE:
                whole.attempt(mode.peak.state)
        if modes := whole.modes:
            whole.explore(only=modes[0].peak.state.n, margin=_KEEP)
    else:
        found = modes = (whole := _Search(target, reference, widely, rng)).run(start)
    if not modes:
        raise UnsupportedModelError(
            f"The density has no finite gradient at the start of {target.names}. Check the "
            "priors and any msd there, or give other initvals."
        )
    log_evidence = np.full(target.max_states, np.nan)
    scale = 1 if found is modes else 1 / share
    for mode in reversed(found):
        log_evidence[mode.peak.state.n - 1] = scale * (mode.log_evidence - found[0].log_evidence)
    return Findings([mode.peak for mode in modes], whole.stretches, reference, log_evidence, price)
