"""The moves between one draw and the next (samplers/camera.md, section 6)."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nobias_ppl.inference.hamiltonian import DIVERGENT, leapfrog
from nobias_ppl.tracks.camera.sampler.proposal import Proposal, Weighed
from nobias_ppl.tracks.camera.sampler.reference import pick
from nobias_ppl.tracks.camera.sampler.sketch import Sketch
from nobias_ppl.tracks.camera.sampler.target import State

_MAX_LEAPFROGS, _MAX_BOUNCES = 40, 20
_STEEPEST = 10.0
"""Beside a sketch's edge the slope has no bound, so the push gets one."""


class Pace(NamedTuple):
    """The work for each draw, which warm-up suits to how well the proposal fits."""

    proposals: float
    renewing: bool  # whether they are taken by ``renew``, or else by Metropolis-Hastings
    local: float  # the chance of the local moves
    step_size: float

    def tuned(self, excess: float) -> "Pace":
        """After a trajectory whose chance of acceptance was above its aim by ``excess``."""
        return self._replace(step_size=float(np.clip(self.step_size * np.exp(excess / 6), 0.02, 1)))


class Trajectory(NamedTuple):
    """The end of a Hamiltonian move, with what NUTS would report of it."""

    end: Weighed
    acceptance: float
    energy: float
    diverging: bool


def renew(
    proposal: Proposal, here: Weighed, left: float, span: float, rng: np.random.Generator
) -> tuple[Weighed, float]:
    """The point that is current ``span`` later, if each proposal lasts for its relative weight.

    ``left`` is the share of its time that a point still has. It is returned for the next draw.
    """
    there: Weighed | None = here
    while True:
        time = np.exp(min(there.log_weight - proposal.log_mass, 600)) if there else 0.0
        if there and left * time > span:
            return there, left - span / time
        span, left, there = span - left * time, 1.0, proposal.fresh(rng)


def sweep(
    proposal: Proposal, here: Weighed, left: float, pace: Pace, rng: np.random.Generator
) -> tuple[Weighed, float, dict[str, Any]]:
    """The next point, the share of its time that is ``left``, and its stats."""
    if pace.renewing:
        here, left = renew(proposal, here, left, pace.proposals, rng)
    else:
        for _ in range(round(pace.proposals)):
            there = proposal.fresh(rng, here.state)
            if there and -rng.exponential() < there.log_weight - here.log_weight:
                here = there
        here = refresh_unused(proposal, here, rng)
    found = [np.nan, rng.gamma(here.u.shape[-1] / 2) - here.state.log_density, False]
    if rng.random() < pace.local:
        here, *found = hamiltonian(
            proposal, change_choice(proposal, here, rng), pace.step_size, rng
        )
    stats = dict(zip(("hamiltonian_acceptance", "energy", "diverging"), found, strict=True))
    return here, left, stats | {"weight": np.exp(here.log_weight - proposal.log_mass)}


def change_choice(proposal: Proposal, here: Weighed, rng: np.random.Generator) -> Weighed:
    """Give one kind or switch another value, or the states other slots."""
    target, state = proposal.target, here.state
    entries = target.used(state.n)[1]
    if (index := int(rng.integers(len(entries) + 1))) < len(entries):
        entry, options = entries[index], target.options[entries[index]]
        new = state.chosen(
            entry, (state.choices[entry] + rng.integers(1, max(options, 2))) % options
        )
    elif target.block.hdp:
        new = replace(state, slots=tuple(rng.permutation(state.n).tolist()))
    else:
        return here
    new = target.evaluate(new)
    if not -rng.exponential() < new.log_density - state.log_density:
        return here
    return proposal.weigh(target.sort(new)) or here


def refresh_unused(proposal: Proposal, here: Weighed, rng: np.random.Generator) -> Weighed:
    """Move the values of the slots that no state has. That needs no pass over the links.

    The continuous ones take an elliptical slice (Murray, Adams and MacKay 2010).
    """
    target, reference, state = proposal.target, proposal.reference, here.state
    values, entries = target.unused(state.n)
    if not len(values) + len(entries):
        return here

    def log_weight(at: State) -> float:
        z = (at.x[values] - centre) / scale
        return at.log_density + z @ z / 2 - reference.log_choices(at, entries)

    centre, scale = reference.centre[values], reference.scale[values]
    z, other = (state.x[values] - centre) / scale, rng.normal(size=len(values))
    level = log_weight(state) - rng.exponential()
    high = angle = rng.uniform(0, 2 * np.pi)
    low = high - 2 * np.pi
    while len(values) and high - low > 1e-3:
        x = state.x.copy()
        x[values] = centre + scale * (z * np.cos(angle) + other * np.sin(angle))
        if log_weight(new := target.moved(state, x, gradient=False)) > level:
            state = new
            break
        low, high = (angle, high) if angle < 0 else (low, angle)
        angle = rng.uniform(low, high)
    if len(entries):
        choices = state.choices.copy()
        choices[entries] = pick(reference.log_options[entries], rng)
        new = target.evaluate(replace(state, choices=choices))
        state = new if -rng.exponential() < log_weight(new) - log_weight(state) else state
    return proposal.weigh(state) or here


def hamiltonian(
    proposal: Proposal, here: Weighed, step_size: float, rng: np.random.Generator
) -> Trajectory:
    """One trajectory in the coordinates of a member that explains the state.

    That member is an auxiliary variable, so its share enters the ratio.
    """
    target, (start, index, _) = proposal.target, proposal.explain(here, rng)
    sketch, used = proposal.members[index].sketch, target.used(start.n)[0]
    u = sketch.whiten(start.x[used])

    def visit(state: State) -> tuple[State, float, np.ndarray]:
        """The state evaluated, and the log density of u with its gradient."""
        state = state if state.gradient is not None else target.evaluate(state, True)
        if state.gradient is None:
            return state, -np.inf, 0 * u
        x = state.x[used]
        log_density = state.log_density - sketch.straighten(x)[1].sum()
        slope = sketch.slope_over_u(x, state.gradient[used])
        return state, log_density, slope / max(1, np.abs(slope).max() / _STEEPEST)

    # Now and then a much smaller step, which gets a chain out of a narrow corner.
    size = step_size * (rng.uniform(0.8, 1.2) if rng.random() < 0.9 else rng.uniform(0.1, 0.5))
    leapfrogs = min(_MAX_LEAPFROGS, int(np.ceil(rng.uniform(1, 2.5) / step_size)))
    momentum, (state, log_density, slope) = rng.normal(size=len(u)), visit(start)
    before, shift = float(momentum @ momentum) / 2 - log_density, log_density - state.log_density

    def force(u: np.ndarray) -> np.ndarray | None:
        nonlocal state, log_density
        x = start.x.copy()
        x[used] = sketch.place(u)
        state, log_density, slope = visit(State(start.slots, start.choices, x))
        return slope if log_density > -before - DIVERGENT else None

    leapfrog(u, momentum, slope, force, partial(_glide, sketch, time=size), size, leapfrogs)
    if not (after := float(momentum @ momentum) / 2 - log_density) < before + DIVERGENT:
        return Trajectory(here, 0.0, before + shift, True)
    chance = float(np.exp(min(0, before - after)))
    if there := proposal.weigh(state):
        shares = [proposal.log_share(x, start.slots, index) for x in (there, here)]
        if -rng.exponential() < shares[0] - shares[1] + before - after:
            return Trajectory(there, chance, after + log_density - state.log_density, False)
    return Trajectory(here, chance, before + shift, False)


def _glide(sketch: Sketch, u: np.ndarray, momentum: np.ndarray, time: float) -> np.ndarray:
    """Move in a straight line, and bounce off the sketch's edges. Changes ``momentum``."""
    root, (low, high) = sketch.root, sketch.edges()
    for _ in range(_MAX_BOUNCES):
        y, speed = sketch.mean + root @ u, root @ momentum
        times = (np.where(speed > 0, high, low) - y) / speed
        edge = int(np.argmin(times))
        if not times[edge] < time:
            return u + time * momentum
        u, time, normal = u + times[edge] * momentum, time - times[edge], root[edge]
        momentum -= 2 * speed[edge] / (normal @ normal) * normal
    return u * np.nan
