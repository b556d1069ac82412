"""Warm-up: a pilot chain that tunes the sketches, and reshapes those that fit their modes badly.

samplers/camera.md, section 6.
"""

from collections import defaultdict

import numpy as np

from nobias_ppl.tracks.camera.sampler.curvature import climb
from nobias_ppl.tracks.camera.sampler.mode_moves import matching
from nobias_ppl.tracks.camera.sampler.mode_search import Findings, first_state
from nobias_ppl.tracks.camera.sampler.mode_sketch import Sketch, fit_sketch, learn_shape, whiten
from nobias_ppl.tracks.camera.sampler.sweep import sweep
from nobias_ppl.tracks.camera.sampler.target import State, Target

_WINDOWS = (30, 100, 170, 300)
_GOOD_REDRAWS = 0.4
_RESTART = 50
_FEWEST_VISITS, _MOST_SKETCHES = 12, 20


def run_pilot(
    target: Target,
    found: Findings,
    like: State,
    rng: np.random.Generator,
    tune_to: float,
    most_sweeps: int,
) -> None:
    """Improve the sketches in place, until independent proposals work or the sweeps are spent."""
    sketches, reference = found["sketches"], found["reference"]
    visited: list[State] = []
    for window in _WINDOWS:
        redraws = 0.0
        for index in range(window):
            if index % _RESTART == 0:
                state = first_state(target, sketches, reference, like, rng, 1.0)
                state = target.sort(target.evaluate(state))
            state, stats = sweep(target, state, sketches, reference, rng, tune_to)
            redraws += stats["redraw_acceptance"] / window
            visited.append(state)
        if len(visited) > _WINDOWS[0]:
            visited = [x if x.gradient is not None else target.evaluate(x, True) for x in visited]
            _learn(target, sketches, visited)
        if redraws > _GOOD_REDRAWS or 2 * len(visited) > most_sweeps:
            break


def _learn(target: Target, sketches: list[Sketch], visited: list[State]) -> None:
    """Sketch what the search missed, and fit each sketch and its weight to its visits."""
    by_key: dict[tuple[int, ...], list[State]] = defaultdict(list)
    for state in visited:
        by_key[target.key(state)].append(state)
    for states in sorted(by_key.values(), key=len, reverse=True):
        missed = len(states) >= _FEWEST_VISITS and not matching(target, sketches, states[0])
        if missed and len(sketches) < _MOST_SKETCHES and (peak := climb(target, states[-1])):
            sketches.append({**fit_sketch(target, peak), "log_weight": -np.log(len(visited))})

    own: dict[int, list[State]] = defaultdict(list)
    for state in visited:
        if rivals := matching(target, sketches, state):
            own[id(min(rivals, key=lambda s: np.linalg.norm(whiten(s, state.x)[0])))].append(state)
    shares = np.array([len(own[id(sketch)]) / len(visited) for sketch in sketches])
    step_size = np.exp(np.average([np.log(s["step_size"]) for s in sketches], None, shares + 1e-9))
    # Half of each weight stays, since a short chain may seldom reach a mode that matters.
    weights = np.exp([sketch["log_weight"] for sketch in sketches]) + shares
    for sketch, weight in zip(sketches, weights / weights.sum(), strict=True):
        sketch["log_weight"] = float(np.log(weight))
        if len(states := own[id(sketch)]) >= _FEWEST_VISITS:
            sketch.update(learn_shape(target, sketch, states))
        else:
            sketch["step_size"] = min(sketch["step_size"], float(step_size))
