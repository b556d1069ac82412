"""Links packed once for the camera filter, and its passes in terms of the named parameters.

A *vector* here is the flat form of the parameters of the states in use, as ``Layout`` packs it.
"""

from copy import copy
from functools import cache
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from nobias_ppl.tracks.camera.kernels import lane_filter
from nobias_ppl.tracks.camera.kernels.coefficients import (
    SWITCH_TIMES,
    Coefficients,
    Recording,
    Structure,
    class_chain,
    coefficient_tape,
    first_classes,
    wrong_chances,
)
from nobias_ppl.tracks.camera.kernels.lane_filter import DISPLACEMENT
from nobias_ppl.tracks.camera.kernels.memory_modes import LEAST_LAG, NODES, blurred
from nobias_ppl.tracks.camera.kernels.tracing import leaves, refill
from nobias_ppl.tracks.camera.kernels.wiring import ANYWHERE, FOREIGN, Program, program
from nobias_ppl.tracks.camera.parameters import Layout, layout
from nobias_ppl.tracks.camera.track_ends import TrackEnds
from nobias_ppl.tracks.links import Links
from nobias_ppl.tracks.motion import KINDS, Motion
from nobias_ppl.tracks.vectors.lanes import WIDTH
from nobias_ppl.tracks.vectors.packing import plan

_SCORED_BLOCKS = 32
_RECENT_PASSES = 24
_SIZE_LAG = 4
_SIZE_NODE = [lag for lag, _ in NODES].index(_SIZE_LAG)
_NODE_FRAMES, _NODE_OFFSETS = np.transpose(NODES)
_AXIS_WEIGHTS = np.array([0.6, 0.4, 0.25])
_NOTHING = np.zeros((0, 1, WIDTH), np.float32)
_NO_SLOTS = np.zeros(0, np.int64)


class Value(NamedTuple):
    """The parameters of ``states`` states, and any (links, states, states) transition factors."""

    states: int
    vector: np.ndarray
    factors: np.ndarray | None = None


class Chain(NamedTuple):
    """How tracks go on and end, over the classes: the states, any stray spots, and clutter."""

    first: np.ndarray
    links: np.ndarray  # (spans, classes, classes)
    endings: np.ndarray
    frailty: np.ndarray  # (3, classes) the fields of ``Frailty``


class _Ready(NamedTuple):
    structure: Structure
    program: Program
    table: np.ndarray
    factors: np.ndarray
    log_long_enough: float
    intermediates: np.ndarray


@cache
def _switches(places: Layout) -> np.ndarray:
    names = ["kind", "spread", "exponent_spread", "error_spread", "dimming"]
    names += [
        "on_boundary",
        "stray_share",
        "focal_depth",
        "early_loss",
        "clutter_share",
        "crowding",
    ]
    return np.concatenate([places.places[name].ravel() for name in names])


@cache
def _pools(classes: int, states: int, strays: bool, clutter: bool) -> np.ndarray:
    """The pairs of ``lane_filter.labels``. The classes come in blocks, with one for each state."""
    own = [c for c in range(classes) if not (clutter and c // states == 1 + strays)]
    without = [(c, classes + c % states) for c in own if not (strays and c // states == 1)]
    return np.array(without + [(c, classes + states + c % states) for c in own if strays])


class PackedCamera:
    """Links ready for the vectorised filter.

    Args:
        displacement: (links, dims) in µm, in place of those of ``links``.
        groups: how many successive axes share their D and noise.
        nodes: the length of a modeler's table of MSD.
        ends: the ends of the tracks, if they are evidence.
        pieces: the pieces to use. The default is all.
    """

    def __init__(
        self,
        links: Links,
        displacement: np.ndarray,
        groups: tuple[int, ...],
        nodes: int = 0,
        ends: TrackEnds | None = None,
        pieces: np.ndarray | None = None,
    ) -> None:
        self._arguments = links, groups, nodes, ends
        self.displacement = displacement
        self.dims, span = displacement.shape[1], links.span
        # A unit near the typical step keeps float32 far from both ends of its range. A power of
        # two lets similar data share their coefficients' tapes.
        unit = 2.0 ** np.round(np.log2(np.median(np.abs(displacement)) or 1.0))
        spans = np.union1d(span, [1])
        end_marks = ends.end_marks(links) if ends else np.zeros(len(span))
        self.recording = Recording(
            groups,
            tuple(spans.tolist()),
            float(links.tracks.frame_interval),
            float(unit),
            float(links.floor / unit**2),
            nodes,
            ends.shortest if ends else 0,
            ends.gap_share if ends else 0.0,
            round(float(abs(end_marks).sum() / max(np.count_nonzero(end_marks), 1)), 2),
        )
        self._longest = self._longest_step()
        self.packing = packing = plan(links.starts, pieces=pieces)
        self.n_links, self._all_links = len(packing.steps), len(span)
        noise = links.noise[..., np.cumsum([0, *groups[:-1]])]
        track = np.repeat(links.track_of_piece, np.diff(links.starts))
        shortness = (1 / np.bincount(track))[track].astype(np.float32)
        shortness = np.broadcast_to(
            (shortness - np.median(shortness))[:, None, None], (len(span), 2, 1)
        )
        noise = np.concatenate([noise, shortness], axis=2)
        channels = [
            np.c_[span, end_marks, links.crowding * (span == 1)],
            displacement / unit,
            noise[:, 1],
        ]
        data = packing.pack(np.concatenate(channels, axis=1, dtype=np.float32))
        # Lanes past their piece's end still run. On zeros, their filters could overflow.
        filler = np.random.default_rng(0).uniform(0.5, 1, (64, data.shape[1] - DISPLACEMENT, 1))
        filler[:, : self.dims] *= np.random.default_rng(1).choice([-1, 1], (64, self.dims, 1))
        rows, lanes = np.nonzero(data[:, 0] == 0)
        data[rows, DISPLACEMENT:, lanes] = filler[rows % 64, :, 0]
        present = [(data[:, 0] == n).any(axis=1) << s for s, n in enumerate(spans) if n > 1]
        gaps = np.zeros(len(data), np.int64) + sum(present)
        first_noise = noise[links.starts[:-1][packing.pieces], 0].transpose(0, 2, 1).copy()
        self._axes = tuple((0,) * n for n in groups)
        self._rows = lane_filter.Rows(data, first_noise, packing.blocks, spans, gaps)

        self._used = packing.pieces >= 0
        self._ones = self._used.astype(np.float32)
        self._one_slot = np.zeros(len(self._ones), np.int64)
        self._opens = self._used * (ends.opens[packing.pieces] if ends else 0.0)
        lengths = np.diff(links.starts)[packing.pieces] * self._used
        self._constants = -lengths * self.dims * np.log(np.sqrt(2 * np.pi) * unit)
        self._constant, self._n_opens = self._constants.sum(), self._opens.sum()
        self._recent: dict[tuple[Structure, bytes], tuple[float, np.ndarray, np.ndarray]] = {}
        self._tallied: tuple[Any, np.ndarray] = None, _NOTHING
        self.n_pieces = len(links.starts) - 1

    def _longest_step(self) -> float:
        steps = self.displacement[self._arguments[0].span == 1]
        return float(np.linalg.norm(steps, axis=1).max(initial=0))

    def _radius(self, value: Value) -> float:
        return float(value.vector[self.layout(value.states).places["search_radius"]])

    def layout(self, states: int) -> Layout:
        return layout(states, self.dims, self.recording.nodes)

    def structure(self, value: Value) -> Structure:
        n, switches = value.states, value.vector[_switches(self.layout(value.states))].tolist()
        on_boundary, strays, depth, early_loss, clutter, crowding = switches[-6:]
        return Structure(
            tuple(map(int, switches[:n])),
            any(switches[n:-6]),
            on_boundary > 0,
            strays > 0,
            depth > 0 and self.recording.shortest > 0,
            early_loss != 0 and self.recording.shortest > 0,
            clutter > 0 and self.recording.shortest > 0,
            crowding != 0,
        )

    def allows(self, value: Value) -> bool:
        places, vector = self.layout(value.states), value.vector
        within = vector[places.places["exposure"]] <= self.recording.frame_interval * (1 + 1e-6)
        within &= self._radius(value) >= self._longest
        return bool(within and ((vector >= places.low) & (vector <= places.high)).all())

    def sizes(self, value: Value) -> tuple[float, ...]:
        """A measure of each state's speed, by which few pairs of distinct states tie."""
        places, interval = self.layout(value.states).places, self.recording.frame_interval
        vector, lag = value.vector, _SIZE_LAG * interval
        sizes = (vector[places["D"]] @ _AXIS_WEIGHTS[: self.dims] * (2 * lag)).tolist()
        for k, kind in enumerate(vector[places["kind"]].tolist()):
            if not (curve := KINDS[int(kind)].msd):
                sizes[k] = float(vector[places["msd"][k, _SIZE_NODE]])
            elif kind:
                shape = (vector[places[name][k]] for name in Motion._fields[1:])
                sizes[k] = curve(lag, Motion(sizes[k] / (2 * lag), *shape), interval, self.dims)
        return tuple(sizes)

    def seen_msd(self, value: Value) -> np.ndarray:
        """(states, lags) each state's blurred MSD at a few lags, without noise."""
        camera = self.layout(value.states).unpack(value.vector)
        interval = self.recording.frame_interval
        lags = _NODE_FRAMES * interval + _NODE_OFFSETS * camera["exposure"] + LEAST_LAG
        found = []
        for k, kind in enumerate(camera["kind"].astype(int)):
            motion = Motion(
                camera["D"][k].mean(), *(camera[name][k] for name in Motion._fields[1:])
            )
            curve = KINDS[kind].msd
            M = blurred(curve(lags, motion, interval, self.dims) if curve else camera["msd"][k])
            found.append([M[1], M[2], M[4], M[12]])
        return np.array(found)

    def sample(self, share: float, rng: np.random.Generator) -> "PackedCamera":
        """A random share of the pieces."""
        links, groups, nodes, ends = self._arguments
        pieces = np.sort(rng.permutation(self.n_pieces)[: 1 + int(share * self.n_pieces)])
        return PackedCamera(links, self.displacement, groups, nodes, ends, pieces)

    def coefficients(self, value: Value) -> np.ndarray:
        """The filter's flat table, and last the log chance of a track that is long enough."""
        return coefficient_tape(self.structure(value), self.recording)[0](value.vector)[0]

    def read(self, value: Value) -> np.ndarray:
        """Which ``coefficients`` matter. With no wrong link or stray spot, their scale does not."""
        camera = self.layout(value.states).unpack(value.vector)
        form = coefficient_tape(self.structure(value), self.recording)[1]
        flags = refill(form, repeat(True))
        foreign = camera["outlier_share"] + camera["stray_share"] > 0
        flags = flags._replace(foreign_variance=foreign, foreign_factor=foreign)
        return np.array(leaves(flags) * len(self.recording.spans) + [True])

    def linearized(self, value: Value, slope: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients, and the gradient of their product with ``slope``. No link is read."""
        tape = coefficient_tape(self.structure(value), self.recording)[0]
        outputs, intermediates = tape(value.vector)
        return outputs, tape.pullback(intermediates, slope)[: len(value.vector)]

    def _ready(self, value: Value) -> _Ready:
        structure, factors = self.structure(value), _NOTHING
        outputs, intermediates = coefficient_tape(structure, self.recording)[0](value.vector)
        table = outputs[:-1].astype(np.float32).reshape(len(self.recording.spans), -1)
        if value.factors is not None:
            factors = 1 + self.packing.pack(value.factors.reshape(self._all_links, -1) - 1)
        step = program(structure, self.recording, value.factors is not None)
        return _Ready(structure, step, table, factors, outputs[-1], intermediates)

    def _filter(
        self, ready: _Ready, weights: np.ndarray, slots: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return lane_filter.log_likelihood(self._axes, self._rows, *ready[1:4], weights, slots)

    def _pass(self, ready: _Ready, gradient: bool) -> tuple[float, np.ndarray, np.ndarray]:
        """The log-likelihood, and any gradients for the coefficients and the packed factors.

        The last few are kept, since many moves change only parameters that no state is using.
        """
        key = ready.structure, ready.table.tobytes()
        found = None if len(ready.factors) else self._recent.pop(key, None)
        if found is None or (gradient and not len(found[1])):
            slots = self._one_slot if gradient else _NO_SLOTS
            pieces, scores, by_factor = self._filter(ready, self._ones, slots)
            slope = scores.sum(axis=-1, dtype=float).ravel()
            found = pieces.sum(dtype=float) + self._constant, slope, by_factor
        if not len(ready.factors):
            self._recent[key] = found
            while len(self._recent) > _RECENT_PASSES:
                del self._recent[next(iter(self._recent))]
        return found[0] - self._n_opens * ready.log_long_enough, found[1], found[2]

    def total(self, value: Value) -> float:
        return self._pass(self._ready(value), False)[0]

    def by_piece(self, value: Value) -> np.ndarray:
        """(pieces,) log-likelihoods."""
        ready, result = self._ready(value), np.zeros(self.n_pieces)
        found = self._filter(ready, self._ones, _NO_SLOTS)[0] + self._constants
        result[self.packing.pieces[self._used]] = (found - self._opens * ready.log_long_enough)[
            self._used
        ]
        return result if self._radius(value) >= self._longest else result - np.inf

    def _in_lanes(self, weights: np.ndarray | None) -> np.ndarray:
        if weights is None:
            return self._ones
        return weights[self.packing.pieces].astype(np.float32) * self._ones

    def with_gradient(self, value: Value) -> tuple[float, Value]:
        ready = self._ready(value)
        total, slope, by_factor = self._pass(ready, True)
        return total, self._gradient(value, ready, np.append(slope, -self._n_opens), by_factor)

    def weighted_gradient(self, value: Value, weights: np.ndarray) -> Value:
        """The gradient of a sum of the pieces' log-likelihoods."""
        ready, packed = self._ready(value), self._in_lanes(weights)
        _, scores, by_factor = self._filter(ready, packed, self._one_slot)
        slope = np.append(scores.sum(axis=-1, dtype=float), -(self._opens * packed).sum())
        return self._gradient(value, ready, slope, by_factor)

    def _gradient(
        self, value: Value, ready: _Ready, slope: np.ndarray, by_factor: np.ndarray
    ) -> Value:
        tape = coefficient_tape(ready.structure, self.recording)[0]
        gradient, factors = tape.pullback(ready.intermediates, slope)[: len(value.vector)], None
        if value.factors is not None:
            factors = self._by_link(by_factor).reshape(value.factors.shape)
        return Value(value.states, gradient, factors)

    def _by_link(self, packed: np.ndarray) -> np.ndarray:
        return self.packing.unpack(packed, np.zeros((self._all_links, packed.shape[1]), np.float32))

    def scores(self, value: Value) -> tuple[np.ndarray, np.ndarray]:
        """The gradient for ``coefficients``, and those of single pieces, less their mean.

        The pieces' outer products sum to an estimate of the information. Of many pieces an even
        sample is kept, and scaled up.
        """
        n_blocks = len(self._ones)
        middles = (np.arange(_SCORED_BLOCKS) + 0.5) * n_blocks / _SCORED_BLOCKS
        chosen = np.unique(middles.astype(int))
        slots = np.zeros(n_blocks + 1, np.int64)
        slots[chosen], slots[-1] = 1 + np.arange(len(chosen)), len(chosen)
        ready = self._ready(value)
        pieces, scores, by_factor = self._filter(ready, self._ones, slots)
        slope = np.append(scores.sum(axis=0).sum(axis=-1, dtype=float), -self._n_opens)
        total = pieces.sum(dtype=float) + self._constant
        self._recent[ready.structure, ready.table.tobytes()] = total, slope[:-1], by_factor
        scores = scores[1:].reshape(len(chosen), -1, WIDTH).transpose(0, 2, 1)
        scores = np.dstack([scores, -self._opens[chosen].astype(np.float32)])[self._used[chosen]]
        return slope, (scores - scores.mean(axis=0)) * (n_blocks / len(chosen)) ** 0.5

    def _named(self, ready: _Ready) -> list[Coefficients]:
        """The coefficients for each span."""
        form = coefficient_tape(ready.structure, self.recording)[1]
        return [refill(form, iter(row)) for row in ready.table.tolist()]

    def _labels(self, value: Value, ready: _Ready, out: np.ndarray) -> np.ndarray:
        source, _, role = ready.program.terms.T
        exposure = value.vector[self.layout(value.states).places["exposure"]]
        lit = exposure / self.recording.frame_interval
        # A step runs from the middle of one exposure to that of the next.
        held = np.minimum(np.maximum(role + 1 - SWITCH_TIMES * (1 - lit) / 2, 0), 1)
        held = np.where((role < 0) | ready.structure.on_boundary, source != ANYWHERE, held)
        classes, structure = len(ready.program.weights), ready.structure
        pools = _pools(classes, value.states, structure.strays, structure.clutter)
        own = wrong_chances(self._named(ready)[0].chances)
        wrongs = np.array((own + own[: value.states] * SWITCH_TIMES)[:classes], np.float32)
        arguments = *ready[1:4], held, wrongs, pools, out
        return lane_filter.labels(self._axes, self._rows, *arguments)

    def tally(self, value: Value, weights: np.ndarray | None) -> np.ndarray:
        """(3, states) expected frames and one-frame steps, with the pieces' weights, and exits."""
        ready = self._ready(value)
        key = ready.structure, ready.table.tobytes(), ready.factors.tobytes()
        if self._tallied[0] != key:  # A chain often repeats its point.
            nothing = np.empty((0, value.states + 1, WIDTH), np.float32)
            self._tallied = key, self._labels(value, ready, nothing)
        each = np.stack([*[self._in_lanes(weights)] * 2, self._ones], axis=1)
        return np.matvec(self._tallied[1], each).sum(axis=0, dtype=float)

    def probabilities(self, value: Value) -> np.ndarray:
        """(links, states + 1) each state's probability, and last that of a wrong or stray spot."""
        out = np.empty((len(self._rows.data), value.states + 1, WIDTH), np.float32)
        self._labels(value, self._ready(value), out)
        return self._by_link(out)

    def observing(self, displacement: np.ndarray) -> "PackedCamera":
        """The same tracks with other displacements."""
        other, data = copy(self), self._rows.data.copy()
        packed = self.packing.pack(displacement / self.recording.unit)
        np.copyto(data[:, DISPLACEMENT : DISPLACEMENT + self.dims], packed, where=data[:, :1] > 0)
        other.displacement, other._tallied = displacement, (None, _NOTHING)
        other._longest = other._longest_step()
        other._rows, other._recent = self._rows._replace(data=data), {}
        return other

    def chain(self, value: Value) -> Chain:
        chances = [table.chances for table in self._named(self._ready(value))]
        endings = [c.ending for c in chances[0]] + [c.stray[3] for c in chances[0] if c.stray]
        endings += [c.clutter[3] for c in chances[0] if c.clutter]
        links = [class_chain(own) for own in chances]
        frailty = np.zeros((3, len(endings)))
        frailty.T[: value.states] = [c.frailty or (0, 0, 0) for c in chances[0]]
        parts = first_classes(chances[0]), links, endings, frailty
        return Chain(*(np.array(x, float) for x in parts))

    def simulate(self, value: Value, rng: np.random.Generator) -> np.ndarray:
        """(links, dims) displacements in µm, given the tracks' lengths, gaps and errors."""
        ready, rows = self._ready(value), self._rows._replace(data=self._rows.data.copy())
        _, chain, endings, _ = self.chain(value)
        groups = self.recording.groups
        group_of_axis = np.repeat(np.arange(len(groups)), groups)
        chain = chain if self.recording.shortest else chain[:0]
        sources, targets, roles = ready.program.terms.T
        # The link back from a stray spot is the molecule's own, and the others are cut to fit.
        cut = (roles == FOREIGN) & ((sources == ANYWHERE) | (targets >= value.states))
        boosts = np.where(cut, self._named(ready)[0].foreign_factor, 1.0)
        radius = self._radius(value) / self.recording.unit
        targets = np.where(targets < len(endings), targets, targets % value.states)
        arguments = *ready[1:4], group_of_axis, targets, chain, endings, radius, boosts, rng
        lane_filter.simulate(self._axes, rows, *arguments)
        return self.recording.unit * self._by_link(
            rows.data[:, DISPLACEMENT : DISPLACEMENT + self.dims]
        ).astype(float)
