"""The moves between one draw and the next."""

from collections import defaultdict
from typing import Any

import numpy as np

from nobias_ppl.tracks.camera.sampler import jumps, mode_moves
from nobias_ppl.tracks.camera.sampler.idle import Reference, refresh_idle
from nobias_ppl.tracks.camera.sampler.mode_sketch import Sketch
from nobias_ppl.tracks.camera.sampler.target import State, Target

_FEW_LINKS = 1000
_LEAST_TRAJECTORIES = 0.05


def sweep(
    target: Target,
    state: State,
    sketches: list[Sketch],
    reference: Reference,
    rng: np.random.Generator,
    tune_to: float | None,
) -> tuple[State, dict[str, Any]]:
    """The next state, and its stats. In warm-up, ``tune_to`` is the wanted acceptance."""
    stats: dict[str, Any] = {}

    def repeat(name: str, times: int, move: Any, *arguments: Any) -> None:
        nonlocal state
        stats[f"{name}_acceptance"] = 0.0
        for _ in range(times):
            state, old = move(target, state, *arguments, rng), state
            stats[f"{name}_acceptance"] += (state is not old) / times

    # Where independent proposals are often accepted, they are far cheaper than a trajectory.
    own = mode_moves.nearest(target, sketches, state)
    exact = bool(own) and own[0]["key"] == target.key(state)
    rate = own[0]["redraw_rate"] if exact else 0.0
    moving = rng.random() < max(0.5 if tune_to else _LEAST_TRAJECTORIES, 1.3 - 2.5 * rate)
    tuning = (0.2, tune_to) if tune_to else (0, 0)
    state, *found = mode_moves.hamiltonian(target, state, sketches, reference, rng, tuning, moving)
    stats |= dict(zip(("hamiltonian_acceptance", "energy", "diverging"), found, strict=True))
    repeat("redraw", 2 + (0.3 < rate < 0.6), mode_moves.redraw, sketches)
    if tune_to and exact:
        own[0]["redraw_rate"] += 0.1 * (stats["redraw_acceptance"] - rate)
    active = own[0]["active"] if own else target.in_use(state)
    state = refresh_idle(target, state, active, reference, rng)
    times = min(len(sketches) - 1, 2 + len(sketches) // 4)
    repeat("jump", times, mode_moves.jump, sketches, reference)
    # Blind moves are seldom accepted once there are many links, and cost as much as any.
    blind = min(0.02 + _FEW_LINKS / target.n_links, 2)
    counting = int(blind + rng.random()) * (target.count is not None)
    repeat("split_merge", min(counting, 1), jumps.split_or_merge, reference["centre"])
    repeat("birth_death", counting, jumps.birth_or_death)
    # Only this move leads out of a mode without a sketch, or out of a tail that its sketch misses.
    # A chain is seldom in a minor mode, so there it can afford to try often.
    weights: dict[tuple[int, ...], float] = defaultdict(float)
    for sketch in sketches:
        weights[sketch["key"]] += np.exp(sketch["log_weight"])
    rare = blind / 2
    repeat("choice", 6, jumps.choose_or_relabel, lambda x: rare / max(weights[target.key(x)], rare))
    return state, stats
