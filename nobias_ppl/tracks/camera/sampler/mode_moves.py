"""The moves that use sketches of the modes (samplers/camera.md, section 5)."""

from math import lgamma
from operator import ne
from typing import NamedTuple

import numpy as np

from nobias_ppl.inference import student_t
from nobias_ppl.tracks.camera.sampler.idle import Reference, draw_choices, log_choices
from nobias_ppl.tracks.camera.sampler.mode_sketch import (
    Sketch,
    locate,
    place,
    rough_sketch,
    visit,
    whiten,
)
from nobias_ppl.tracks.camera.sampler.target import State, Target

_DEGREES = 40
_MAX_LEAPFROGS = 40
_MAX_BOUNCES = 20
_DIVERGENT = 1000.0


class Trajectory(NamedTuple):
    """The end of a Hamiltonian move, with what NUTS would report of it."""

    state: State
    acceptance: float
    energy: float
    diverging: bool


def matching(target: Target, sketches: list[Sketch], state: State) -> list[Sketch]:
    key = target.key(state)
    return [sketch for sketch in sketches if sketch["key"] == key]


def nearest(target: Target, sketches: list[Sketch], state: State) -> list[Sketch]:
    """The sketches of these states, or else the one of this count that is most alike."""
    key = target.key(state)
    alike = [sketch for sketch in sketches if sketch["key"][0] == state.n]
    exact = [sketch for sketch in alike if sketch["key"] == key]
    return exact or sorted(alike, key=lambda sketch: sum(map(ne, sketch["key"], key)))[:1]


def _log_shares(sketches: list[Sketch], x: np.ndarray) -> np.ndarray:
    """How well each of several sketches, of the same states, accounts for ``x``."""
    if len(sketches) == 1:
        return np.zeros(1)
    pairs = ((sketch, *whiten(sketch, x)) for sketch in sketches)
    logs = np.array([s["log_weight"] + j + student_t.log_density(z, _DEGREES) for s, z, j in pairs])
    return logs - np.logaddexp.reduce(logs)


def _pick(log_weights: np.ndarray, rng: np.random.Generator) -> int:
    return int(np.argmax(log_weights + rng.gumbel(size=len(log_weights))))


def _drift(sketch: Sketch, z: np.ndarray, momentum: np.ndarray, time: float) -> np.ndarray | None:
    """Move in a straight line, and bounce off the sketch's edges. Changes ``momentum``."""
    root = sketch["root"]
    for _ in range(_MAX_BOUNCES):
        y, speed = sketch["mean"] + root @ z, root @ momentum
        times = (np.where(speed > 0, sketch["high"], sketch["low"]) - y) / speed
        edge = int(np.argmin(times))
        if not times[edge] < time:
            return z + time * momentum
        z, time, normal = z + times[edge] * momentum, time - times[edge], root[edge]
        momentum -= 2 * speed[edge] / (normal @ normal) * normal
    return None


def hamiltonian(
    target: Target,
    state: State,
    sketches: list[Sketch],
    reference: Reference,
    rng: np.random.Generator,
    tuning: tuple[float, float] = (0, 0),
    moving: bool = True,
) -> Trajectory:
    """One trajectory in a sketch of the current mode. ``tuning`` is a rate and a wanted acceptance.

    The sketch is an auxiliary variable, so its conditional probability enters the ratio. Unless
    ``moving``, the trajectory has no length, and only gives an energy.
    """
    sketches = nearest(target, sketches, state) or [
        rough_sketch(target, state, reference, float(np.exp(rng.uniform(-2, 0))))
    ]
    shares = _log_shares(sketches, state.x)
    index = _pick(shares, rng)
    sketch = sketches[index]
    if not moving:
        z, log_jacobian = whiten(sketch, state.x)
        return Trajectory(
            state, np.nan, rng.gamma(len(z) / 2) - state.log_density + log_jacobian, False
        )
    here = there = locate(target, sketch, state)
    if here is None or not len(here.z):
        return Trajectory(state, 0.0, -state.log_density, False)
    # Now and then a much smaller step, which gets a chain out of a narrow corner.
    usual = rng.random() < 0.9
    size = sketch["step_size"] * (rng.uniform(0.8, 1.2) if usual else rng.uniform(0.1, 0.5))
    # Where independent proposals fail, the mode is wider than its sketch in some direction.
    length = rng.uniform(1.1, 2.1 if sketch["redraw_rate"] > 0.35 else 4.2)
    leapfrogs = min(_MAX_LEAPFROGS, int(np.ceil(length / sketch["step_size"])))
    momentum = rng.normal(size=len(here.z))
    start = float(momentum @ momentum) / 2 - here.log_density
    for _ in range(leapfrogs):
        if there:
            momentum += size / 2 * there.gradient
            reached = _drift(sketch, there.z, momentum, size)
            there = None if reached is None else visit(target, sketch, state, reached)
        if there:
            momentum += size / 2 * there.gradient
    end = np.inf if there is None else float(momentum @ momentum) / 2 - there.log_density
    error = float(np.nan_to_num(end - start, nan=np.inf))
    if usual and sketch["key"] == target.key(state):
        change = np.exp(tuning[0] * (np.exp(min(0, -error)) - tuning[1]))
        sketch["step_size"] = min(max(float(sketch["step_size"] * change), 1e-3), 1.5)
    if there is None or not there.state.is_sorted:
        return Trajectory(here.state, 0.0, start, False)
    log_ratio = _log_shares(sketches, there.state.x)[index] - shares[index] - error
    chance = float(np.exp(min(0, log_ratio)))
    if rng.random() < chance:
        return Trajectory(there.state, chance, end, False)
    return Trajectory(here.state, chance, start, error > _DIVERGENT)


def _normals(sketch: Sketch, reference: Reference, x: np.ndarray) -> tuple[np.ndarray, float]:
    """Every coordinate, the idle ones too, as nearly standard normals. With log det dz/dx."""
    z, log_jacobian = whiten(sketch, x)
    normals, idle = np.empty(len(x)), np.flatnonzero(~sketch["active"])
    normals[sketch["active"]] = z
    normals[idle] = (x[idle] - reference["centre"][idle]) / reference["scale"][idle]
    return normals, log_jacobian - np.log(reference["scale"][idle]).sum()


def state_at(
    target: Target, sketch: Sketch, reference: Reference, like: State, normals: np.ndarray
) -> State | None:
    """The inverse of ``_normals``. Components that the sketch does not use keep their choices."""
    x, n_values = np.empty(len(normals)), target.n_values
    x[:n_values] = reference["centre"] + reference["scale"] * normals[:n_values]
    placed, wanted = place(sketch, normals[sketch["active"]], x), np.array(sketch["key"][1:], int)
    choices = np.where(wanted < 0, like.choices, wanted)
    return None if placed is None else State(sketch["slots"], choices, placed)


def _log_labellings(target: Target, n: int) -> float:
    return lgamma(n + 1) if target.block.hdp else 0.0


def jump(
    target: Target,
    state: State,
    sketches: list[Sketch],
    reference: Reference,
    rng: np.random.Generator,
) -> State:
    """Go to the same place in another mode's sketch: other kinds, switches or another count."""
    own = matching(target, sketches, state)
    if not own or len(sketches) < 2:
        return state
    shares = _log_shares(own, state.x)
    source = own[index := _pick(shares, rng)]
    goal = sketches[_pick(np.array([sketch["log_weight"] for sketch in sketches]), rng)]
    if goal is source:
        return state
    normals, log_jacobian = _normals(source, reference, state.x)
    n, n_values, log_ratio = goal["key"][0], target.n_values, 0.0
    like, slots = state, state.slots
    if n != state.n:
        # The HDP's rows have another length, and are drawn afresh. So are newly unused choices.
        fresh = student_t.draw(len(goal["active"]) - n_values, _DEGREES, rng)
        log_ratio += student_t.log_density(normals[n_values:], _DEGREES)
        log_ratio -= student_t.log_density(fresh, _DEGREES)
        normals, slots = np.append(normals[:n_values], fresh), tuple(rng.permutation(n).tolist())
        freed, taken = (target.choice_columns[a:b].ravel() for a, b in ((n, state.n), (state.n, n)))
        like = State(slots, state.choices.copy(), state.x)
        like.choices[freed] = draw_choices(reference, freed, rng)
        log_ratio += log_choices(reference, taken, state) - log_choices(reference, freed, like)
        log_ratio += _log_labellings(target, n) - _log_labellings(target, state.n)
    if (new := state_at(target, goal, reference, like, normals)) is None:
        return state
    new = target.evaluate(State(slots, new.choices, new.x))
    if not new.is_sorted:
        return state
    theirs = matching(target, sketches, new)
    log_ratio += _log_shares(theirs, new.x)[[s is goal for s in theirs]][0] - shares[index]
    log_ratio += log_jacobian - _normals(goal, reference, new.x)[1]
    log_ratio += source["log_weight"] - goal["log_weight"]
    return new if -rng.exponential() < log_ratio + new.log_density - state.log_density else state


def redraw(target: Target, state: State, sketches: list[Sketch], rng: np.random.Generator) -> State:
    """An independent proposal from a sketch of the current mode, which needs no gradient."""
    own = nearest(target, sketches, state)
    if not own:
        return state
    shares = _log_shares(own, state.x)
    sketch = own[index := _pick(shares, rng)]
    x = place(sketch, student_t.draw(len(sketch["mean"]), _DEGREES, rng), state.x)
    if x is None or not (new := target.moved(state, x, gradient=False)).is_sorted:
        return state

    def log_weight(at: State) -> float:
        z, log_jacobian = whiten(sketch, at.x)
        return at.log_density - log_jacobian - student_t.log_density(z, _DEGREES)

    log_ratio = log_weight(new) - log_weight(state) + _log_shares(own, x)[index] - shares[index]
    return new if -rng.exponential() < log_ratio else state
