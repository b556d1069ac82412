"""Warm-up: climb to the posterior's modes by splitting and merging, and chart those that matter.

Nothing here needs to keep the posterior. A poor chart slows a chain, and cannot bias it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import lgamma

import numpy as np
from scipy.optimize import minimize

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.tracks.camera.sampler import jumps
from nobias_ppl.tracks.camera.sampler.mode_proposals import (
    Chart,
    hamiltonian,
    locate,
    matching,
    new_chart,
    reshaped,
    rough_scale,
)
from nobias_ppl.tracks.camera.sampler.target import Space, State

_EXPLORE, _KEEP = 2.0, 5.0
"""How far below the best log-evidence a mode is still explored, and still charted."""
_MAX_CLIMBS, _MAX_CHARTS = 80, 6


@dataclass
class _Mode:
    state: State
    chart: Chart
    log_evidence: float
    neighbours: Iterator[State] = field(repr=False)


def dispersed_start(space: Space, like: State, rng: np.random.Generator) -> State:
    """A random count of states, scattered about the prior's mode."""
    for attempt in range(200):
        n = (
            like.n
            if space.count is None
            else int(rng.integers(min(4 + attempt, space.max_states))) + 1
        )
        values = space.centre + rng.normal(size=space.n_values) / (1 + attempt / 5)
        state = space.evaluate(space.build(np.arange(n), like.flags, values, space.even_rows(n)))
        if state.cameras:
            return space.sort(state)
    names = ", ".join(f"'{variable.name}'" for variable in space.continuous)
    raise UnsupportedModelError(
        f"No start with a positive density was found for {names}. Check that D is not negative, "
        "that the exposure is within a frame, and that each Potential is finite near the priors."
    )


def _curvature(space: Space, state: State, directions: np.ndarray) -> np.ndarray:
    """Minus the change of the gradient along each row of ``directions``."""
    moved = (space.evaluate(replace(state, x=state.x + step), gradient=True) for step in directions)
    return np.array(
        [
            state.gradient - (-step if m.gradient is None else m.gradient)
            for m, step in zip(moved, directions, strict=True)
        ]
    )  # type: ignore[operator]


def _scale(space: Space, state: State) -> np.ndarray:
    """Each coordinate's conditional spread, guessed from counts and probed for shared values."""
    scale = rough_scale(space, state)
    shared = np.setdiff1d(np.arange(space.n_values), space.columns)
    steps = 0.05 * np.eye(len(scale))[shared]
    curvature = (
        np.abs(_curvature(space, state, steps)[np.arange(len(shared)), shared]) / 0.05
        if len(shared)
        else 0
    )
    scale[shared] = (1 + curvature) ** -0.5
    vectors, matrices = map(np.exp, space.rows(state))
    counts = matrices * space.n_links / (4 * state.n * len(matrices))
    tracks = sum(len(data.packing.pieces.ravel()) for data in space.data) / (4 * len(vectors))
    starts = vectors * np.where(np.arange(len(vectors)) > 0, tracks, 10)[:, None]
    off_diagonal = counts[:, ~np.eye(state.n, dtype=bool)]
    scale[space.n_values :] = (1 + np.concatenate([starts[:, 1:], off_diagonal], axis=None)) ** -0.5
    return scale


def _climb(space: Space, state: State) -> State:
    """The nearest mode, by L-BFGS in coordinates of about unit spread."""
    for limit in (20, 150):
        state = space.evaluate(state, gradient=True)
        if state.gradient is None:
            break
        start, scale = state, _scale(space, state)

        def cost(
            z: np.ndarray, start: State = start, scale: np.ndarray = scale
        ) -> tuple[float, np.ndarray]:
            new = space.evaluate(replace(start, x=start.x + scale * z), gradient=True)
            if new.gradient is None:
                return 1e4 + z @ z, 2 * z
            return start.log_density - new.log_density, -scale * new.gradient

        options = {"maxiter": limit, "maxcor": 30, "gtol": 0.03, "ftol": 1e-7}
        found = minimize(cost, np.zeros(len(scale)), jac=True, method="L-BFGS-B", options=options)
        state = space.sort(space.evaluate(replace(start, x=start.x + scale * found.x)))
    return state


def _laplace(space: Space, state: State) -> tuple[Chart, float]:
    """The chart that matches the curvature at a mode, and the log-evidence that it implies."""
    state = space.evaluate(state, gradient=True)
    scale = _scale(space, state)
    hessian = _curvature(space, state, np.diag(0.1 * scale)) * scale / 0.1
    # No direction may be wider than 3, where a prior or the next mode takes over.
    precision = (hessian + hessian.T) / 2 / np.outer(scale, scale)
    values, vectors = np.linalg.eigh(precision)
    chart = new_chart(state, vectors / np.maximum(np.abs(values), 1 / 9) @ vectors.T)
    log_volume = chart["log_volume"] + len(scale) / 2 * np.log(2 * np.pi)
    return chart, state.log_density + log_volume + lgamma(state.n + 1)


def _neighbours(space: Space, state: State, rng: np.random.Generator) -> Iterator[State]:
    """Starts for further climbs: each merge, split and flip, the most promising first."""
    starts = [jumps.flipped(state, index) for index in range(len(state.flags))]
    if space.count is not None:
        starts = [jumps.merge(space, state, k, k + 1).state for k in range(state.n - 1)] + starts
    if space.count is not None and state.n < space.max_states:
        x, spare = state.x.copy(), space.columns[state.n]
        x[spare] = space.centre[spare] + 1 / jumps.SEPARATION
        drawn = jumps.SplitDraws.draw(space.rows(state), rng)
        draws = jumps.SplitDraws(*(0.3 * part for part in drawn))._replace(
            twins=0 * drawn.twins + [-2.5, 2.5]
        )
        splits = [
            jumps.split(space, replace(state, x=x), k, draws, rng).state for k in range(state.n)
        ]
        starts += [*splits, _with_fast_state(space, state)]
    return iter(sorted(starts, key=lambda start: -space.evaluate(start).log_density))


def _with_fast_state(space: Space, state: State) -> State:
    """A fresh start with a fast state added. No split finds one that passes for wrong links."""
    values, used = space.centre.copy(), space.columns[: state.n]
    values[used] = state.x[used]
    values[space.columns[state.n]] += 2.5
    slots = np.append(state.slots, state.n)
    return space.build(slots, state.flags, values, space.even_rows(state.n + 1))


def _best_deal(space: Space, state: State) -> State:
    """Swap components between states while that raises the density, as unequal priors can."""
    for first in range(state.n):
        for second in range(first):
            slots = state.slots.copy()
            slots[[first, second]] = slots[[second, first]]
            other = space.evaluate(replace(state, slots=slots))
            if other.log_density > state.log_density + 0.5:
                return _best_deal(space, other)
    return state


def _bend(space: Space, state: State) -> np.ndarray:
    """A quarter of each coordinate's third derivative over its second.

    For the logarithm of a gamma variable that gives its fourth root, which is close to normal.
    """
    state = space.evaluate(state, gradient=True)
    step = 0.3 * _scale(space, state)
    up, down = (np.diag(_curvature(space, state, np.diag(sign * step))) for sign in (1, -1))
    bend = np.clip((up + down) / (2 * step * np.maximum(up - down, 1e-9)), -0.25, 0.25)
    return np.where(np.abs(bend) < 1e-6, 1e-6, bend)


def _refine(
    space: Space, chart: Chart, state: State, iterations: int, rng: np.random.Generator
) -> tuple[Chart, State]:
    """Refit a chart to a short run, since the curvature at a mode misjudges a skewed posterior.

    In the old chart's coordinates, the new covariance is the geometric mean of the draws'
    covariance and the inverse of the gradients', each shrunk toward the identity.
    """
    visited = []
    for iteration in range(iterations):
        state = hamiltonian(space, state, [chart], rng, learning_rate=2 / (3 + iteration) ** 0.7)[0]
        if iteration > 3 and (position := locate(space, chart, state)):
            visited.append(position)
    draws, gradients = np.array([p.z for p in visited]), np.array([p.gradient for p in visited])
    prior = 0.3 * len(state.x) * np.eye(len(state.x))
    spread, curvature = (len(x) * np.cov(x.T, bias=True) + prior for x in (draws, gradients))
    root = np.linalg.cholesky(curvature)
    values, vectors = np.linalg.eigh(root.T @ spread @ root)
    half = np.linalg.solve(root.T, vectors * values**0.25)
    # The mean gradient is zero in expectation, so it serves as a control variate.
    centre = draws.mean(axis=0) + half @ half.T @ gradients.mean(axis=0)
    half = chart["root"] @ half
    return reshaped(chart, chart["mean"] + chart["root"] @ centre, half @ half.T), state


def _chart(space: Space, mode: _Mode, alone: bool, rng: np.random.Generator) -> tuple[Chart, State]:
    """A second, longer fit pays if the first is poor, or if chains must jump between modes."""
    chart: Chart = {**mode.chart, "bend": _bend(space, mode.state)}
    chart, state = _refine(space, chart, mode.state, 40, rng)
    if alone and chart["step_size"] > 0.5:
        return chart, state
    return _refine(space, chart, state, 3 * len(state.x), rng)


def survey(space: Space, start: State, rng: np.random.Generator) -> tuple[list[Chart], State]:
    """The charts of the modes that a best-first search finds, and a state near the best one."""
    modes: list[_Mode] = []
    best = -np.inf
    candidate: State | None = start
    for _ in range(_MAX_CLIMBS):
        if candidate is None:
            break
        state = _climb(space, candidate)
        if state.cameras:
            dealt = _best_deal(space, state)
            state = state if dealt is state else _climb(space, dealt)
        known = matching([mode.chart for mode in modes], state)
        seen = any(np.linalg.norm(c["whitener"] @ (state.x - c["origin"])) < 2.5 for c in known)
        # A further state adds volume, but seldom more than a few nats for each state it can reach.
        hopeless = bool(modes) and state.log_density < modes[
            0
        ].state.log_density - _KEEP - 3 * state.n * max(1, state.n - modes[0].state.n)
        if state.cameras and not seen and not hopeless:
            modes.append(_Mode(state, *_laplace(space, state), _neighbours(space, state, rng)))
            modes.sort(key=lambda mode: -mode.log_evidence)
            best = modes[0].log_evidence
        open_modes = (mode for mode in modes if mode.log_evidence > best - _EXPLORE)
        charted = [mode.chart for mode in modes]
        starts = (
            start
            for mode in open_modes
            for start in mode.neighbours
            if start.n != mode.state.n or not matching(charted, start)  # No flipping back.
        )
        candidate = next(starts, None)
    if not modes:
        return [], start
    kept = [mode for mode in modes if mode.log_evidence > best - _KEEP][:_MAX_CHARTS]
    refined = [_chart(space, mode, len(kept) == 1, rng) for mode in kept]
    # Flattened, so that a mode whose evidence was underrated is still proposed.
    log_weights = 0.5 * (np.array([mode.log_evidence for mode in kept]) - best)
    for (chart, _), log_weight in zip(
        refined, log_weights - np.logaddexp.reduce(log_weights), strict=True
    ):
        chart["log_weight"] = float(log_weight)
    return [chart for chart, _ in refined], refined[0][1]
