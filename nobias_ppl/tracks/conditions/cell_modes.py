"""One cell's part in the search for an experiment's states: modes of its default model.

Each function takes the tracks and the model's options of ``fit_tracks``, and can run on a worker.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nobias_ppl.inference.model_graph import Point
from nobias_ppl.tracks.camera.sampler.curvature import Peak, climb
from nobias_ppl.tracks.camera.sampler.neighbours import neighbours, rested, without
from nobias_ppl.tracks.camera.sampler.reference import Reference, find_reference
from nobias_ppl.tracks.camera.sampler.search import search
from nobias_ppl.tracks.camera.sampler.target import State, Target
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.fit import default_step
from nobias_ppl.tracks.motion import KINDS
from nobias_ppl.tracks.states.camera_states import apparent
from nobias_ppl.tracks.states.quantities import SLOW_BELOW

_FOLLOWED = 8.0
"""A climb is given up once it will end this many nats below the mode that it left."""
_HIDDEN = 0.05
"""A state that adds less than this share to the variance of a step passes for noise."""


class Motion(NamedTuple):
    """One state at a mode.

    Attributes:
        named: the state as ``fit_tracks`` takes it, for a movie of this ``frame_interval``.
        size: the logarithm of its apparent D, or of the least that the noise would show.
        is_hidden: it is the latter.
    """

    named: dict[str, Any]
    size: float
    is_hidden: bool
    frame_interval: float


class Mode(NamedTuple):
    """A mode with its Laplace evidence. ``motions`` are by slot, and ``point`` suits any cell."""

    log_evidence: float
    motions: list[Motion]
    point: Point


class _Cell:
    def __init__(self, tracks: Tracks, options: Mapping[str, Any]) -> None:
        options = {**options, "slow_below": SLOW_BELOW, "states": None}
        step = default_step(tracks, "camera", options, {})[0]
        self.target: Target = step.target
        self.tracks, self.model, self.rng = tracks, step.model, np.random.default_rng(0)
        self.reference: Reference

    def state(self, point: Point) -> State:
        """Another cell's point. Where its model differs, this one's initial values fill in."""
        names = {value.name for value in self.model.value_vars}
        axes = {x.shape[1] for name, x in point.items() if name.startswith("D") and x.ndim == 2}
        if names - point.keys() or axes - {self.tracks.dims}:
            own = self.model.initial_point(0)
            point = own | {k: x for k, x in point.items() if k in own and x.shape == own[k].shape}
        return self.target.from_point(point)

    def climb(self, state: State, must_reach: float = -np.inf) -> Peak | None:
        return climb(self.target, self.reference, state, must_reach)

    def moves(self, peak: Peak) -> dict[tuple[Any, ...], Any]:
        return neighbours(self.target, peak, self.reference, False, self.rng)

    def point(self, peak: Peak) -> Point:
        return self.target.to_point(rested(self.target, peak, self.reference))

    def mode(self, peak: Peak) -> Mode:
        value, interval = peak.state.values[0], self.tracks.frame_interval
        camera = self.target.data[0].layout(value.states).unpack(value.vector[None])
        speeds = apparent(camera, interval)[1][0]
        noise = np.median(self.target.setups[0].links.noise) * camera["localization_error"] ** 2
        least, motions = _HIDDEN * noise.min() / interval, []
        for k in np.argsort(peak.state.slots):
            kind = KINDS[int(camera["kind"][0, k])]
            named = {"motion": kind.name, "D": max(float(camera["D"][0, k].mean()), least)}
            if kind.shape:
                named[kind.shape.name] = abs(float(camera[kind.shape.name][0, k]))
            size = float(np.log(max(speeds[k], least)))
            motions.append(Motion(named, size, bool(speeds[k] < least), interval))
        return Mode(peak.log_evidence, motions, self.point(peak))


@np.errstate(all="ignore")  # A point without a density is rejected.
def scout(tracks: Tracks, options: Mapping[str, Any]) -> list[Mode]:
    """The whole search of a single fit: its best mode, and the best with a state more or fewer."""
    cell = _Cell(tracks, options)
    start = cell.target.from_point(cell.model.initial_point(0))
    found = search(cell.target, start, cell.rng, here=False, widely=True)
    cell.reference, best = found.reference, dict[int, Peak]()
    for peak in found.peaks:
        if abs(peak.state.n - found.peaks[0].state.n) <= 1:
            best.setdefault(peak.state.n, peak)
    return [cell.mode(peak) for peak in best.values()]


@np.errstate(all="ignore")
def survey(tracks: Tracks, options: Mapping[str, Any], starts: Sequence[Point]) -> dict[int, Mode]:
    """The cell's best mode at each count, from other cells' modes and from one state more."""
    cell, best = _Cell(tracks, options), dict[int, Peak]()
    target = cell.target

    def attempt(state: State, margin: float = np.inf) -> None:
        known = best[state.n].log_evidence if state.n in best else -np.inf
        top = max((peak.log_evidence for peak in best.values()), default=-np.inf)
        if (peak := cell.climb(state, max(known, top - margin))) and peak.log_evidence > known:
            best[state.n] = peak

    def leader() -> Peak:
        return max(best.values(), key=lambda peak: peak.log_evidence)

    def flip(n: int, entries: np.ndarray, margin: float = np.inf) -> None:
        for entry in entries:
            state = rested(target, best[n], cell.reference)
            attempt(state.chosen(entry, 1 - state.choices[entry]), margin)

    cell.reference = find_reference(target, first := cell.state(starts[0]))
    attempt(first)
    if not best:  # These tracks are impossible there.
        return {len(mode.motions): mode for mode in scout(tracks, options)}
    # A nuisance that is left off, such as wrong links, would be taken for a state.
    switches = np.setdiff1d(np.arange(len(first.choices)), target.choice_columns)
    flip(first.n, switches)
    own = {name: x for name, x in cell.point(leader()).items() if not x.ndim}
    for start in starts[1:]:
        either = (name for name in own.keys() & start.keys() if own[name].dtype.kind == "i")
        point = start | own | {name: np.maximum(own[name], start[name]) for name in either}
        attempt(cell.state(point | {"n_components": start["n_components"]}), _FOLLOWED)
    while (peak := leader()).state.n == min(best) > 1:
        deaths = (target.evaluate(without(target, peak.state, k)) for k in range(peak.state.n))
        attempt(max(deaths, key=lambda state: state.log_density))
        if leader() is peak:
            break
    while True:
        for label, grown in cell.moves(peak := leader()).items():
            if label[0] in ("split", "add"):
                attempt(grown(), 0)
        # And one that is on, such as a spread of D, may have stood in for the new state.
        if (n := peak.state.n + 1) in best:
            flip(n, switches[best[n].state.choices[switches] > 0], 0)
        if leader() is peak:
            return {n: cell.mode(best[n]) for n in sorted(best)}


@np.errstate(all="ignore")
def recast(tracks: Tracks, options: Mapping[str, Any], mode: Mode) -> list[dict[str, Mode]]:
    """For each state of one of the cell's modes, the mode at which it has each kind of motion."""
    cell = _Cell(tracks, options)
    cell.reference = find_reference(cell.target, state := cell.state(mode.point))
    found = [{motion.named["motion"]: mode} for motion in mode.motions]
    if (peak := cell.climb(state)) is None:
        return found
    for label, start in cell.moves(peak).items():
        if label[0] == "choose" and label[1] in cell.target.choice_columns:
            [k], _ = np.nonzero(cell.target.choice_columns == label[1])
            if other := cell.climb(start(), peak.log_evidence - _FOLLOWED):
                found[peak.state.slots[k]][KINDS[label[2]].name] = cell.mode(other)
    return found
