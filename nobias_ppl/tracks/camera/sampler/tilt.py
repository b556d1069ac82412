"""A cubic correction to the members' log densities, from gradients. It is drawn by rejection.

samplers/camera.md, section 5. Like a poor sketch, a poor tilt slows a chain and cannot bias it.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.sparse import diags_array
from scipy.sparse.linalg import LinearOperator, cg

from nobias_ppl.inference.jit import kernel
from nobias_ppl.tracks.camera.sampler.sketch import Sketch, robust_weights

TAIL = 0.25
"""A standard normal z is drawn out to sinh(tail × z) / tail, so that few weights are large."""
_MOST, _LEAST = 3.5, -1.4
"""The range of the log tilt, about the logarithm of its mean."""
_SCALE, _NOISE = 3.0, 0.25
"""The kernel is (1 + u·v / scale)³, and the gradients' noise is this share of its diagonal."""
_KINDRED, _UNSHARED, _OWN = 14.0, 0.03, 0.05
"""Kinship fades over this many standard deviations, and by this for each coordinate not shared."""
_TRIALS, _ITERATIONS = 400, 30


class Tilt(NamedTuple):
    """Member m has the log density Σ kinship[m] (1 + u·anchors)² (u·pulls) - u·u / 2.

    That holds in its ``active`` coordinates, up to its ``offset``, and within a range about the
    density of its sketch. A member with none keeps its sketch's density.
    """

    anchors: np.ndarray  # (coordinates, gradients)
    pulls: np.ndarray
    kinship: np.ndarray  # (members, gradients)
    active: np.ndarray  # (members, coordinates)
    offset: np.ndarray

    @classmethod
    def flat(cls) -> "Tilt":
        empty = np.zeros((0, 0), np.float32)
        return cls(empty, empty, empty, np.zeros((0, 0), bool), np.zeros(0))

    def covering(self, members: int) -> "Tilt":
        """With no tilt for any further members."""
        more = members - len(self.offset)
        added = (np.pad(x, [(0, more), (0, 0)][: x.ndim]) for x in self[2:])
        return Tilt._make([*self[:2], *added])


class Family(NamedTuple):
    """The members of one count, and for each the points and gradients that it was shown."""

    indices: list[int]
    sketches: list[Sketch]
    active: np.ndarray  # (members, coordinates)
    seen: list[list[tuple[np.ndarray, np.ndarray]]]

    def slopes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each point's member, its u, and its gradient less a standard normal's."""
        owners = np.repeat(np.arange(len(self.seen)), [len(points) for points in self.seen])
        x, gradients = np.array([*chain(*self.seen)]).transpose(1, 0, 2)
        for index, sketch in enumerate(self.sketches):
            own = owners == index
            gradients[own], x[own] = (
                sketch.slope_over_u(x[own], gradients[own]),
                sketch.whiten(x[own]),
            )
        read = self.active[owners]
        u, misfit = np.where(read, [x, gradients + x], 0)
        near = ((u * u).sum(axis=1) < 3 * read.sum(axis=1) + 20) & (abs(misfit).max(axis=1) < 100)
        return owners[near], u[near], misfit[near]

    def kinship(self) -> np.ndarray:
        """(members, members) how alike their corrections are taken to be."""
        first, active = self.sketches[0], self.active
        places = np.array([sketch.origin - first.origin for sketch in self.sketches])
        places *= active * active[0] / np.linalg.norm(first.root, axis=1)
        apart = ((places - places[:, None]) / _KINDRED) ** 2 + _UNSHARED * (
            active != active[:, None]
        )
        return (1 - _OWN) * np.exp(-apart.sum(axis=2)) + _OWN * np.eye(len(active))


def fit_tilt(families: Sequence[Family], members: int, rng: np.random.Generator) -> Tilt:
    shown = ((family, *family.slopes()) for family in families if any(family.seen))
    if not (usable := [parts for parts in shown if parts[2].size]):
        return Tilt.flat()
    size, total = max(x[2].shape[1] for x in usable), sum(len(x[2]) for x in usable)
    anchors, pulls = np.zeros((2, size, total), np.float32)
    kinship, active = np.zeros((members, total), np.float32), np.zeros((members, size), bool)
    start = 0
    for family, owners, u, misfit in usable:
        own = slice(start, start := start + len(u))
        width = u.shape[1]
        alike = family.kinship()[:, owners]
        anchors[:width, own], pulls[:width, own] = _regress(
            u, misfit, family.active[owners], alike[owners]
        )
        kinship[family.indices, own], active[family.indices, :width] = alike, family.active
    tilt = Tilt(anchors, pulls, kinship, active, np.zeros(members))
    for member in np.flatnonzero(active.any(axis=1)):
        u = with_tails(rng.normal(size=(_TRIALS, 1, size)))
        logs = _log_ratios(tilt, np.array([member]), u)
        tilt.offset[member] = np.median(logs)
        for _ in range(4):
            tilt.offset[member] += np.log(np.exp(_cut(logs - tilt.offset[member])).mean())
    return tilt


def _regress(
    u: np.ndarray, misfit: np.ndarray, read: np.ndarray, kinship: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The anchors and pulls, by kernel ridge regression on the gradients."""
    trust = robust_weights(misfit)[:, None]
    # Directions in which the gradients misfit most are taken to interact most.
    values, vectors = np.linalg.eigh((misfit * trust).T @ misfit)
    widths = np.sqrt(np.maximum(values, 1e-12))
    metric = vectors * (widths / widths.sum() * read.sum(axis=1).mean()) @ vectors.T
    anchors = u @ metric / _SCALE
    products = 1 + anchors @ u.T
    once, twice = kinship * products, kinship * products**2
    noise = _NOISE * np.median(np.diag(twice)) / trust**2

    def gradients(flat: np.ndarray) -> np.ndarray:
        pulls = (weights := flat.reshape(u.shape)) @ metric
        found = twice @ pulls + 2 * (once * (u @ pulls.T)) @ anchors
        return (found * read + noise * weights).ravel()

    operator = LinearOperator((u.size, u.size), gradients, dtype=float)
    scales = diags_array(1 / (np.diag(twice)[:, None] * np.diag(metric) + noise).ravel())
    weights = cg(operator, misfit.ravel(), maxiter=_ITERATIONS, M=scales)[0].reshape(u.shape)
    return anchors.T, (weights @ metric).T


def with_tails(z: np.ndarray) -> np.ndarray:
    return np.sinh(TAIL * z) / TAIL


def _cut(logs: np.ndarray) -> np.ndarray:
    return np.fmin(np.fmax(logs, _LEAST), _MOST)


def log_tilts(tilt: Tilt, members: np.ndarray, u: np.ndarray) -> np.ndarray:
    """For (points, members, coordinates), what the tilt adds to each member's log density."""
    return _cut(_log_ratios(tilt, members, u) - tilt.offset[members])


@kernel(fastmath={"reassoc", "contract"})
def _log_ratio(tilt: Tilt, member: int, u: np.ndarray, work: np.ndarray) -> float:
    """The cubic's log density less the sketch's."""
    near, pull, total = work[0], work[1], 0.0
    near[:], pull[:] = 1, 0
    for k in range(min(len(u), len(tilt.anchors))):
        if tilt.active[member, k]:
            value, anchors, pulls = np.float32(u[k]), tilt.anchors[k], tilt.pulls[k]
            for a in range(len(near)):
                near[a] += value * anchors[a]
                pull[a] += value * pulls[a]
            stretch = np.sqrt(1 + (TAIL * u[k]) ** 2)
            z = np.log(TAIL * abs(u[k]) + stretch) / TAIL
            total += (z * z - u[k] * u[k]) / 2 + np.log(stretch)
    cubic, kinship = np.float32(0), tilt.kinship[member]
    for a in range(len(near)):
        cubic += kinship[a] * near[a] * near[a] * pull[a]
    return total + float(cubic)


@kernel
def _log_ratios(tilt: Tilt, members: np.ndarray, u: np.ndarray) -> np.ndarray:
    found, work = np.empty(u.shape[:2]), np.empty((2, tilt.kinship.shape[1]), np.float32)
    for point in range(len(u)):
        for index, member in enumerate(members):
            found[point, index] = _log_ratio(tilt, member, u[point, index], work)
    return found


@kernel
def draw_tilted(tilt: Tilt, ends: np.ndarray, u: np.ndarray, rng: np.random.Generator) -> int:
    """A member, from the running sum of their weights. Its active coordinates are put in ``u``."""
    work, trial = np.empty((2, tilt.kinship.shape[1]), np.float32), u.copy()
    while True:
        member = np.searchsorted(ends[:-1], rng.random() * ends[-1])
        for k in range(len(tilt.anchors)):
            if tilt.active[member, k]:
                rise = np.exp(TAIL * rng.standard_normal())
                trial[k] = (rise - 1 / rise) / (2 * TAIL)
        level = _MOST - rng.standard_exponential()
        if level < _LEAST or level < _log_ratio(tilt, member, trial, work) - tilt.offset[member]:
            for k in range(len(tilt.anchors)):
                u[k] = trial[k] if tilt.active[member, k] else u[k]
            return member
