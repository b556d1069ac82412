"""The pilots of a model whose scores are integrated out."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag, solve_triangular
from scipy.special import logsumexp

from nobias_ppl.inference.model_graph import Point
from nobias_ppl.unmixing.kernels.vertices import VertexPrior
from nobias_ppl.unmixing.sampler.integrated.moves import Tuning, log_weights, sweep
from nobias_ppl.unmixing.sampler.integrated.target import State, Target
from nobias_ppl.unmixing.sampler.pilots import best_of, within_reach
from nobias_ppl.unmixing.subspace.simplex import barycentric

SHORT_SWEEPS = 20
# A number of factors gets the short run, and then the long ones, within these nats of the best.
SHORT_REACH, LONG_REACH = 30, 7
_CORNER_SAMPLES = 3


def run_pilots(
    target: Target, point: Point, n_sweeps: int, target_accept: float
) -> tuple[dict[int, Tuning], np.ndarray]:
    """The tuning for each number of factors that the prior allows, and the chance of trying it."""
    rng, tunings = np.random.default_rng(0), {}
    for count in target.block.counts:
        state = target.at(target.subspace.candidates[count].start.copy(), point)
        if np.isfinite(state.density):
            tunings[count] = replace(_untuned(target, state), log_evidence=state.other_density)
    for reach, length in (
        (SHORT_REACH, SHORT_SWEEPS),
        (2 * LONG_REACH, n_sweeps // 12),
        (LONG_REACH, n_sweeps // 4),
    ):
        near = within_reach(tunings, target.block.counts, reach)
        best = best_of(tunings).log_evidence
        for count in near:
            tunings[count] = _run(
                rng, target, tunings[count], max(length, SHORT_SWEEPS), target_accept
            )
        for count in set(tunings) - set(near):  # These keep their distance from the best.
            tunings[count].log_evidence += max(tunings[n].log_evidence for n in near) - best
    evidence = np.full(max(tunings) + 1, -np.inf)
    evidence[list(tunings)] = [tuning.log_evidence for tuning in tunings.values()]
    chances = np.exp((evidence - evidence.max()) / 2) + 0.002 * np.isfinite(evidence)
    return tunings, chances / chances.sum()


def _prior_root(prior: VertexPrior) -> np.ndarray:
    """A Cholesky factor of the scale matrix of the flat vertices under their anchored prior."""
    count, anchors = len(prior.mean), prior.mean
    directions = []
    for r in range(count):
        edges = block_diag(*(anchors[r] - anchors)[:, None]).reshape(count, anchors.size)
        directions += [prior.shared_error[:, r] @ edges, edges * prior.own_error[:, r, None]]
    # The anchors of too many factors can be nearly flat, and their covariance would lose its rank.
    root = np.linalg.qr(np.vstack(directions), mode="r").T
    return np.ascontiguousarray(root * np.sign(root.diagonal()))


def _untuned(target: Target, state: State) -> Tuning:
    n_scalars = len(target.scalar_names)
    root = _prior_root(target.subspace.candidates[state.count].prior)
    slopes = np.zeros((len(root), n_scalars))
    corners = _corners(state.layout.coordinates, state.vertices)
    return Tuning(state, state.vertices.ravel(), slopes, root, np.ones(n_scalars), 0.1, corners)


def _corners(points: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    return np.argsort(-barycentric(points, vertices), axis=0)[:_CORNER_SAMPLES].T


def _run(
    rng: np.random.Generator, target: Target, tuning: Tuning, n_sweeps: int, target_accept: float
) -> Tuning:
    state, vertices, scalars = tuning.state, [], []
    for done in range(n_sweeps):
        state, stats = sweep(rng, target, tuning, state)
        surplus = stats["face_acceptance"] - target_accept
        tuning.step = min(tuning.step * np.exp(surplus * max(0.1, 6 / (done + 4))), 1.0)
        vertices.append(state.vertices.ravel())
        scalars.append(target.scalars(state.point))
    flat, others = (np.array(draws[n_sweeps // 5 :]) for draws in (vertices, scalars))
    mean, middle = flat.mean(axis=0), others.mean(axis=0)
    scalar_sd = np.maximum(others.std(axis=0), 1e-6)
    standard = (others - middle) / scalar_sd
    ridge = standard.T @ standard + 30 * np.eye(len(middle))
    slopes = np.linalg.solve(ridge, standard.T @ (flat - mean))
    root = _shrunk_root(
        flat - mean - standard @ slopes, target.subspace.candidates[state.count].prior
    )
    slopes = slopes.T / scalar_sd
    step = tuning.step
    if len(root):
        step *= np.exp(np.log(tuning.root.diagonal() / root.diagonal()).mean())
    corners = _corners(state.layout.coordinates, mean.reshape(state.vertices.shape))
    tuned = Tuning(state, mean - slopes @ middle, slopes, root, scalar_sd, min(step, 1.0), corners)

    names = target.scalar_names
    typical = {
        name: np.array(x, state.point[name].dtype) for name, x in zip(names, middle, strict=True)
    }
    weights = log_weights(
        rng, target, tuned, target.at(state.vertices, state.point | typical), 300
    )[2]
    visited = state.density - tuned.log_density(state.vertices, scalars[-1])
    # In many dimensions the importance estimate falls short, and that of a visited state is high.
    tuned.log_evidence = float(max(logsumexp(weights, b=1 / len(weights)), visited - 5))
    return tuned


def _shrunk_root(residuals: np.ndarray, prior: VertexPrior) -> np.ndarray:
    """A Cholesky factor of the draws' covariance, shrunk toward the shape of the prior's."""
    root, (n_draws, size) = _prior_root(prior), residuals.shape
    if not size:
        return root
    standard = solve_triangular(root, residuals.T, lower=True)
    covariance, shrink = standard @ standard.T / n_draws, size / (size + n_draws / 1.5)
    typical = max(np.median(covariance.diagonal()), 1e-8)
    return root @ np.linalg.cholesky((1 - shrink) * covariance + shrink * typical * np.eye(size))
