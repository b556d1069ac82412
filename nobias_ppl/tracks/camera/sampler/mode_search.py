"""Warm-up: a search over counts, kinds and switches for the posterior's modes.

Nothing here needs to keep the posterior (samplers/camera.md, section 6).
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from math import lgamma
from typing import TypedDict

import numpy as np

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.tracks.camera.sampler.curvature import Peak, climb
from nobias_ppl.tracks.camera.sampler.idle import Reference, chosen, find_reference
from nobias_ppl.tracks.camera.sampler.jumps import death
from nobias_ppl.tracks.camera.sampler.mode_moves import state_at
from nobias_ppl.tracks.camera.sampler.mode_sketch import Sketch, fit_sketch
from nobias_ppl.tracks.camera.sampler.neighbours import Label, neighbours
from nobias_ppl.tracks.camera.sampler.target import State, Target

_KEEP = 4.5
"""How far below the best log-evidence a mode is still sketched."""
_KEEP_COUNT = 7.0
_EXPLORE = 2.5
_SAME_GROUND = 12.0
"""A change is taken to gain as much again from a mode within this many nats."""
_MAX_TURNS, _MAX_SKETCHES = 400, 12
_SAMPLED_LINKS = 40_000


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
    starts: dict[Label, Callable[[], State]] | None = None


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
            old, new = (sorted(target.data[0].sizes(s.values[0])) for s in (state, peak.state))
            if np.allclose(old, new, rtol=0.05):
                return True
    return False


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
        self._last_tried: dict[Label, int] = {}
        self._gains: dict[Label, tuple[float, float]] = {}
        self._turns = count()

    def attempt(self, state: State, must_reach: float = -np.inf) -> float:
        """Climb, keep the mode if it is new, and return its log-evidence."""
        peak = climb(self.target, state, must_reach)
        if peak is None:
            return -np.inf
        log_evidence = _log_evidence(self.target, peak, self.reference) + self.relief * peak.state.n
        if not _is_known(self.target, peak, self.modes):
            self.modes.append(_Mode(peak, log_evidence))
            self.modes.sort(key=lambda mode: -mode.log_evidence)
        return log_evidence

    def explore(self, only: int | None = None, margin: float = _KEEP) -> None:
        """Try the neighbours of the best modes, or of the best at ``only`` that count."""
        while modes := [mode for mode in self.modes if only in (None, mode.peak.state.n)]:
            best, turn = modes[0].log_evidence, next(self._turns)
            near = modes[:1] if only else [m for m in modes if m.log_evidence > best - _EXPLORE]
            open_modes = ((mode, self._untried(mode, only)) for mode in near)
            mode, labels = next((pair for pair in open_modes if pair[1]), (None, []))
            if mode is None or turn > _MAX_TURNS:
                return
            label = min(labels, key=lambda label: self._last_tried.get(label, -1))
            self._try(mode, label, best, margin)
            self._last_tried[label] = turn

    def _untried(self, mode: _Mode, only: int | None) -> list[Label]:
        if mode.starts is None:
            mode.starts = neighbours(self.target, mode.peak, self.reference, self.widely, self.rng)
        return [label for label in mode.starts if not only or label[0] == "choose"]

    def _try(self, mode: _Mode, label: Label, best: float, margin: float) -> None:
        target, here, n = self.target, mode.log_evidence, mode.peak.state.n
        start = (mode.starts or {}).pop(label)
        ground, gain = self._gains.get((n, *label), (-np.inf, 0.0))
        if abs(ground - here) < _SAME_GROUND and here + gain < best - margin:
            return
        if label[0] == "choose":
            key = target.key(chosen(mode.peak.state, *label[1:]))
            rivals = (m for m in self.modes if m.log_evidence > best - _SAME_GROUND)
            if any(target.key(rival.peak.state) == key for rival in rivals):
                return
        state = start()
        # Fewer parameters free some volume, but seldom more than a few nats each.
        slack = 8 * n if state.n < n else 3
        level = mode.peak.state.log_density + self.relief * (n - state.n) + best - here
        self._gains[n, *label] = here, self.attempt(state, level - margin - slack) - here

    def run(self, start: State) -> list[_Mode]:
        """Explore, and then trade states for other kinds or switches, and the reverse."""
        self.attempt(start)
        self.explore()
        fewer = True
        while fewer and self.modes and self.target.count is not None:
            best = self.modes[0].peak.state
            if best.n == 1:
                break
            deaths = (
                self.target.evaluate(death(self.target, best, k).state) for k in range(best.n)
            )
            self.attempt(max(deaths, key=lambda state: state.log_density))
            self.explore(only=best.n - 1, margin=0)
            self.explore()
            fewer = self.modes[0].peak.state.n < best.n
        if self.modes and self.target.count is not None:
            self._spare_choices(self.modes[0])
            self.explore()
        return self.modes

    def _spare_choices(self, mode: _Mode) -> None:
        """A spread or a corral can stand in for two states, and no single change shows that."""
        target, state = self.target, mode.peak.state
        usual = self.reference["log_options"].argmax(axis=1)
        unusual = np.flatnonzero(state.choices != usual)
        starts = neighbours(target, mode.peak, self.reference, False, self.rng)
        for entry in np.setdiff1d(unusual, target.choice_columns[state.n :]).tolist():
            plain = starts["choose", entry, usual[entry]]()
            if peak := climb(target, plain, state.log_density - 2 * _SAME_GROUND):
                for label, start in neighbours(
                    target, peak, self.reference, False, self.rng
                ).items():
                    if label[0] == "split":
                        self.attempt(start(), state.log_density - _SAME_GROUND)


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
    if share < 0.4:
        with _sampled(target, share, rng):
            found = _Search(target, reference, widely, rng, (1 - share) * max(0, price - 3)).run(
                start
            )
        # All the links may show subtler kinds, but a state that pays its price is in the sample.
        whole = _Search(target, reference, widely, rng)
        for mode in found:
            if mode.log_evidence > found[0].log_evidence - _EXPLORE:
                whole.attempt(mode.peak.state)
        if modes := whole.modes:
            whole.explore(only=modes[0].peak.state.n, margin=_KEEP)
    else:
        found = modes = _Search(target, reference, widely, rng).run(start)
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
    log_weights = np.array([0.75 * mode.log_evidence for mode in kept])
    log_weights -= np.logaddexp.reduce(log_weights)
    sketches: list[Sketch] = [
        {**fit_sketch(target, mode.peak), "log_weight": float(w), "log_evidence": mode.log_evidence}
        for mode, w in zip(kept, log_weights, strict=True)
    ]
    log_evidence = np.full(target.max_states, np.nan)
    scale = 1 if found is modes else 1 / share
    for mode in reversed(found):
        log_evidence[mode.peak.state.n - 1] = scale * (mode.log_evidence - found[0].log_evidence)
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
            # States in another order would be trapped there, far from every sketch.
            if state.is_sorted or width < 0.1:
                break
        elif width <= 0:
            raise UnsupportedModelError("No start with a positive density was found near the mode.")
    assert state is not None
    return state
