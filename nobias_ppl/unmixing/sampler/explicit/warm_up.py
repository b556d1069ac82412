"""The pilots of a model with explicit scores."""

from itertools import islice, permutations

import numpy as np
from scipy.special import logsumexp

from nobias_ppl.inference.model_graph import Point
from nobias_ppl.unmixing.results.alignment import matching
from nobias_ppl.unmixing.sampler.explicit.moves import (
    Tuning,
    flatten,
    log_weight,
    propose,
    relabel,
    sweep_block,
    update_scalar,
)
from nobias_ppl.unmixing.sampler.explicit.target import State, Target
from nobias_ppl.unmixing.sampler.pilots import within_reach
from nobias_ppl.unmixing.subspace.simplex import barycentric, enclose

SHORT_SWEEPS = 30
# A number of factors gets the long run if a short one puts it within this many nats of the best.
WITHIN_REACH = 60


def run_pilots(target: Target, point: Point, n_sweeps: int) -> tuple[dict[int, Tuning], np.ndarray]:
    """The tuning for each number of factors that the prior allows, and the routes between them."""
    rng = np.random.default_rng(0)
    tunings = {}
    for count in target.block.counts:
        state = _first_state(rng, target, count, point)
        if state is not None:
            tunings[count] = _run(rng, target, state, 1.0, {}, SHORT_SWEEPS)
            tunings[count].log_evidence = _log_evidence(rng, target, tunings[count], 10)
            point = state.point
    for count in within_reach(tunings, target.block.counts, WITHIN_REACH):
        short = tunings[count]
        tunings[count] = _run(rng, target, short.state, short.stretch_step, short.widths, n_sweeps)
        tunings[count].log_evidence = _log_evidence(rng, target, tunings[count], n_sweeps // 10)
    return tunings, _routes({count: tuning.log_evidence for count, tuning in tunings.items()})


def _first_state(
    rng: np.random.Generator, target: Target, count: int, point: Point
) -> State | None:
    vertices = target.subspace.candidates[count].start.copy()
    scores = np.full((len(target.subspace.samples), count), 1 / count)
    state = target.evaluate(State(vertices, scores, dict(point)))
    if count > 1 and np.linalg.matrix_rank(vertices[1:] - vertices[0]) == count - 1:
        # With little noise, a simplex that leaves a sample outside would take long to reach it.
        points = state.samples.coordinates
        state.vertices = enclose(points, vertices)
        if not np.isfinite(target.vertex_density(state)):
            state.vertices = vertices
        scores = np.maximum(barycentric(points, state.vertices), 1e-6)
        state.scores[:] = scores / scores.sum(axis=1, keepdims=True)
    if not target.block.exchangeable:
        if count > 2 and (fewer := target.anchors.get(count - 1)) and not target.subspace.types:
            # A factor that keeps its place from one count to the next keeps the user's variables.
            order = matching(state.vertices[:, :-1], fewer.vertices)
            relabel(state, np.append(order, np.setdiff1d(range(count), order)))
        state = _best_order(target, state)
    if not np.isfinite(state.other_density):
        return None
    for name in 12 * target.scalar_names:
        if name not in target.score_scalars:
            update_scalar(rng, target, state, name, 10.0)
    return state


def _best_order(target: Target, state: State) -> State:
    """The order of the unnamed factors that best suits the user's priors, if they differ."""
    named, states = range(len(target.subspace.types)), []
    for order in islice(permutations(range(len(named), state.count)), 720):
        relabel(trial := state.copy(), np.array([*named, *order]))
        states.append(target.evaluate(trial))
    fits = [trial.other_density + target.sample_density(trial) for trial in states]
    return states[int(np.argmax(fits)) if max(fits) > fits[0] + 1e-6 else 0]


def _run(
    rng: np.random.Generator,
    target: Target,
    state: State,
    stretch_step: float,
    widths: dict[str, float],
    n_sweeps: int,
) -> Tuning:
    widths = dict.fromkeys(target.scalar_names, 3.0) | widths
    if not target.block.exchangeable and n_sweeps > SHORT_SWEEPS:
        state = _best_order(target, state)
    reference, vectors = state.vertices.copy(), []
    _anchor(target, state)
    for done in range(1, n_sweeps + 1):
        rate = max(0.03, 2 / (done + 5))
        surplus = sweep_block(rng, target, state, stretch_step)[-1]
        stretch_step = min(stretch_step * np.exp(2 * rate * surplus), 10.0)
        for name, width in widths.items():
            if name in target.score_scalars or done % 2:
                before = float(state.point[name])
                update_scalar(rng, target, state, name, width)
                widths[name] += rate * (9 * abs(float(state.point[name]) - before) - width)
        if target.block.exchangeable:
            relabel(state, matching(state.vertices, reference))
        reference += max(0.01, 1 / done) * (state.vertices - reference)
        vectors.append(flatten(target, state))
    _anchor(target, state)
    kept = np.array(vectors[n_sweeps // 3 :])
    covariance = np.atleast_2d(np.cov(kept.T))
    variances = np.maximum(covariance.diagonal(), 1e-12)
    shrink = len(variances) / (len(variances) + len(kept) / 5)
    covariance = (1 - shrink) * covariance + shrink * np.diag(variances)
    return Tuning(state, stretch_step, widths, kept.mean(axis=0), np.linalg.cholesky(covariance))


def _anchor(target: Target, state: State) -> None:
    """Off the faces, where a user's density, such as that of a log share, may bend without end."""
    target.anchors[state.count] = anchor = state.copy()
    anchor.scores = 0.95 * state.scores + 0.05 / state.count


def _log_evidence(rng: np.random.Generator, target: Target, tuning: Tuning, n_draws: int) -> float:
    """A rough importance-sampling estimate. The pilot's own state stands in if every draw fails."""
    weights = [propose(rng, target, tuning, tuning.state.point)[1] for _ in range(n_draws)]
    weights.append(log_weight(rng, target, tuning, tuning.state, draw_scores=False))
    return max(float(logsumexp(weights)) - np.log(len(weights)), -1e300)


def _routes(evidence: dict[int, float]) -> np.ndarray:
    """Half of the jumps go one up, one down or stay. The rest go where the evidence seems to be."""
    counts = np.array(list(evidence))
    likely = np.exp((np.array(list(evidence.values())) - max(evidence.values())) / 10) + 0.01
    routes = np.zeros((counts.max() + 1, counts.max() + 1))
    for count in counts:
        near = abs(counts - count) <= 1
        routes[count, counts] = (near / near.sum() + likely / likely.sum()) / 2
    return routes
