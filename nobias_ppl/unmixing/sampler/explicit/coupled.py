"""A sweep for models in which the user's own factors read the scores or the vertices.

Each kernel is reversible under the density without those factors. Its result is then a proposal,
which is accepted on their ratio alone (delayed acceptance; Christen and Fox 2005).
"""

import numpy as np

from nobias_ppl.unmixing.kernels.faces import rock_faces
from nobias_ppl.unmixing.kernels.scores import (
    SMALLEST_SCORE,
    propose_scores,
    sample_log_density,
)
from nobias_ppl.unmixing.kernels.sweep import update_vertices
from nobias_ppl.unmixing.sampler.explicit.target import State, Target

_MOST_GROUPS = 12


def coupled_sweep(
    rng: np.random.Generator, target: Target, state: State
) -> tuple[float, float, float, float]:
    """Move `state` in place. Returns the same rates as the kernel ``sweep``."""
    prior, samples = target.subspace.candidates[state.count].prior, state.samples
    _update_scores(rng, target, state)

    # In a random order, a run of reversible moves is reversible.
    moved = state.copy()
    vertex = update_vertices(
        rng, moved.vertices, moved.scores, samples, prior, rng.permutation(state.count)
    )
    vertex *= _settle(rng, target, state, moved)
    moved, alpha = state.copy(), samples.concentration
    face = rock_faces(rng, moved.vertices, moved.scores, alpha, prior, rng.permutation(state.count))
    face *= _settle(rng, target, state, moved)
    stretch = np.mean([_stretch(rng, target, state) for _ in range(2 * state.count)])
    return vertex, face, float(stretch), 0.0


def _settle(
    rng: np.random.Generator, target: Target, state: State, moved: State, log_ratio: float = 0.0
) -> bool:
    """Give `state` the arrays of `moved`, if the user's factors and `log_ratio` accept them."""
    log_ratio += target.evaluate(moved).other_density - state.other_density
    if accepted := bool(-rng.exponential() < log_ratio):
        state.vertices, state.scores = moved.vertices, moved.scores
        state.other_density = moved.other_density
    return accepted


def _update_scores(rng: np.random.Generator, target: Target, state: State) -> None:
    """Propose each sample's scores afresh or by a small step, and settle them group by group.

    Each proposal is first tested with the guide in place of the user's factors. The group's test
    then puts right what the guide got wrong.
    """
    samples, fresh = state.samples, state.scores.copy()
    guide = target.guide(state)
    if rng.random() < 0.7:
        log_ratios = propose_scores(rng, True, state.vertices, fresh, samples, guide)
        log_ratios -= propose_scores(rng, False, state.vertices, state.scores, samples, guide)
    else:
        # A walk in the log ratios, for scores that the user's factors hold tightly or near zero.
        fresh *= np.exp(10 ** rng.uniform(-2.5, 0.5) * rng.normal(size=fresh.shape))
        fresh = np.maximum(fresh / fresh.sum(axis=1, keepdims=True), SMALLEST_SCORE)
        log_ratios = sample_log_density(state.vertices, fresh, samples)
        log_ratios -= sample_log_density(state.vertices, state.scores, samples)
        log_ratios += np.log(fresh / state.scores).sum(axis=1)
    guessed = _guided(guide, fresh) - _guided(guide, state.scores)
    passed = -rng.exponential(size=len(fresh)) < log_ratios + guessed
    for group in np.array_split(rng.permutation(len(fresh)), min(len(fresh), _MOST_GROUPS)):
        if len(rows := group[passed[group]]):
            moved = state.copy()
            moved.scores[rows] = fresh[rows]
            _settle(rng, target, state, moved, -guessed[rows].sum())


def _guided(guide: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each sample's log density under the guide, up to a constant."""
    if not len(guide):
        return np.zeros(len(scores))
    free = scores[:, :-1]
    return np.vecdot(free, guide[:, -1] - np.matvec(guide[:, :-1], free) / 2)


def _stretch(rng: np.random.Generator, target: Target, state: State) -> bool:
    """Slide a vertex along an edge by a step of any size, keeping every sample's position."""
    r, s = rng.permutation(state.count)[:2]
    growth = np.exp(10 ** rng.uniform(-3, -0.5) * rng.normal())
    moved = state.copy()
    moved.vertices[r] += (growth - 1) * (state.vertices[r] - state.vertices[s])
    moved.scores[:, s] += state.scores[:, r] * (1 - 1 / growth)
    moved.scores[:, r] /= growth
    if not moved.scores.min() > SMALLEST_SCORE:
        return False
    log_ratio = (state.count - 1 - len(state.scores)) * np.log(growth)
    log_ratio += target.vertex_density(moved) + target.sample_density(moved)
    log_ratio -= target.vertex_density(state) + target.sample_density(state)
    return _settle(rng, target, state, moved, log_ratio)
