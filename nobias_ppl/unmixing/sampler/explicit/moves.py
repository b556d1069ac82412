"""The moves of the reversible-jump step. samplers/reversible_jump.md derives them."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import gammaln

from nobias_ppl.inference import student_t
from nobias_ppl.inference.model_graph import slice_sample
from nobias_ppl.unmixing.kernels.scores import propose_scores
from nobias_ppl.unmixing.kernels.sweep import sweep
from nobias_ppl.unmixing.kernels.vertices import invert_lifted
from nobias_ppl.unmixing.results.alignment import matching
from nobias_ppl.unmixing.sampler.explicit.coupled import coupled_sweep
from nobias_ppl.unmixing.sampler.explicit.target import State, Target

DEGREES_OF_FREEDOM = 8


def relabel(state: State, order: np.ndarray) -> None:
    state.vertices = state.vertices[order]
    state.scores = np.ascontiguousarray(state.scores[:, order])


def flatten(target: Target, state: State) -> np.ndarray:
    """All that a jump proposes apart from the scores: vertices, then scalars."""
    scalars = [float(state.point[name]) for name in target.scalar_names]
    return np.concatenate([state.vertices.ravel(), scalars])


@dataclass
class Tuning:
    """How to move within, and propose into, the model of R factors.

    Attributes:
        state: where the pilot run ended.
        stretch_step: of the stretches' random walk.
        widths: of each scalar's slice window.
        centre, root: mean and lower Cholesky factor of a Student-t over ``flatten``'s vector.
        log_evidence: a rough estimate, for this number of factors.
    """

    state: State
    stretch_step: float
    widths: dict[str, float]
    centre: np.ndarray
    root: np.ndarray
    log_evidence: float = 0.0

    @property
    def reference(self) -> np.ndarray:
        shape = self.state.vertices.shape
        return self.centre[: shape[0] * shape[1]].reshape(shape)

    def log_density(self, vector: np.ndarray, exchangeable: bool) -> float:
        """Of the Student-t, spread evenly over the R! labellings if they are `exchangeable`."""
        standard = solve_triangular(self.root, vector - self.centre, lower=True, check_finite=False)
        density = student_t.log_density(standard, DEGREES_OF_FREEDOM)
        labellings = gammaln(self.state.count + 1) if exchangeable else 0.0
        return density - np.log(self.root.diagonal()).sum() - labellings


def sweep_block(
    rng: np.random.Generator, target: Target, state: State, stretch_step: float
) -> tuple[float, float, float, float]:
    """Move the vertices and scores. Returns the kernel's rates."""
    if state.count == 1:
        return 0.0, 0.0, 0.0, 0.0
    if target.block.readers:
        return coupled_sweep(rng, target, state)
    prior = target.subspace.candidates[state.count].prior
    return sweep(rng, state.vertices, state.scores, state.samples, prior, stretch_step)


def swap_labels(rng: np.random.Generator, target: Target, state: State) -> State:
    """Propose to exchange two factors. Returns the next state."""
    order, pair = np.arange(state.count), rng.integers(state.count, size=2)
    order[pair] = pair[::-1]
    relabel(swapped := state.copy(), order)
    if target.block.exchangeable:  # Only the means of the paper's prior tell labels apart.
        log_ratio = target.vertex_density(swapped) - target.vertex_density(state)
    else:
        log_ratio = target.density(target.evaluate(swapped)) - target.density(state)
    return swapped if -rng.exponential() < log_ratio else state


def update_scalar(
    rng: np.random.Generator, target: Target, state: State, name: str, width: float
) -> None:
    """Slice-sample one scalar against every factor of the model that it enters."""
    dtype = state.point[name].dtype

    def log_density(value: float) -> float:
        if value != state.point[name]:
            state.point[name] = np.array(value, dtype)
            target.evaluate(state)
        upper = state.other_density
        return upper + target.sample_density(state) if np.isfinite(upper) else -np.inf

    new = slice_sample(log_density, float(state.point[name]), rng, width)
    if new != state.point[name]:
        log_density(new)


def dilation_jacobian(factor: float, n_samples: int, count: int) -> float:
    """The log Jacobian: R vertices grow, and each sample's scores shrink, in K dimensions."""
    return (count - 1) * (count - n_samples) * np.log(factor)


def dilate(rng: np.random.Generator, target: Target, state: State, name: str, step: float) -> State:
    """Change a scalar behind the concentration, and swell the simplex to keep the samples' spread.

    The samples stay where they are. Returns the next state.
    """
    moved = State(state.vertices, state.scores, dict(state.point))
    moved.point[name] = np.asarray(state.point[name] + step * rng.normal(), state.point[name].dtype)
    upper = target.evaluate(moved).other_density
    if not np.isfinite(upper):
        return state
    # A symmetric Dirichlet's variance is proportional to 1 / (R α + 1).
    before, after = (s.samples.concentration.sum() + len(s.scores) for s in (state, moved))
    factor = np.sqrt(after / before)
    centre = invert_lifted(state.vertices)[0][0]
    moved.vertices = factor * state.vertices
    moved.scores = centre + (state.scores - centre) / factor
    if not moved.scores.min() > 1e-9 or not state.scores.min() > 1e-9:
        return state
    log_ratio = dilation_jacobian(factor, *state.scores.shape)
    log_ratio += upper + target.vertex_density(moved) + target.sample_density(moved)
    log_ratio -= state.other_density + target.vertex_density(state)
    accepted = bool(-rng.exponential() < log_ratio - target.sample_density(state))
    return moved if accepted else state


def update_concentration(
    rng: np.random.Generator, target: Target, state: State, name: str, width: float
) -> State:
    """One of the two moves for a scalar behind the concentration. The two suit different data."""
    if rng.random() < 0.3 or target.block.readers or state.count == 1:
        update_scalar(rng, target, state, name, width)
        return state
    return dilate(rng, target, state, name, min(width, 1.5) * np.exp(rng.uniform(-1.5, 0.5)))


def log_weight(
    rng: np.random.Generator, target: Target, tuning: Tuning, state: State, draw_scores: bool
) -> float:
    """log(posterior / proposal) at a state, whose scores are drawn first if `draw_scores`."""
    density, block = target.vertex_density(state), target.block
    if not np.isfinite(density + (0 if block.readers else state.other_density)):
        return -np.inf
    arrays = state.vertices, state.scores
    density += propose_scores(rng, draw_scores, *arrays, state.samples, target.guide(state)).sum()
    if block.readers and draw_scores:
        target.evaluate(state)
    ordered = State(*arrays, state.point)
    if block.exchangeable:
        relabel(ordered, matching(state.vertices, tuning.reference))
    proposal = tuning.log_density(flatten(target, ordered), block.exchangeable)
    return density + state.other_density - proposal


def propose(
    rng: np.random.Generator, target: Target, tuning: Tuning, point: dict[str, np.ndarray]
) -> tuple[State, float]:
    """A whole new state under one number of factors, and its log weight."""
    count, reference = tuning.state.count, tuning.reference
    vector = tuning.centre + tuning.root @ student_t.draw(
        len(tuning.centre), DEGREES_OF_FREEDOM, rng
    )
    vertices, rest = vector[: reference.size].reshape(reference.shape), vector[reference.size :]
    scalars = {
        n: np.array(x, point[n].dtype) for n, x in zip(target.scalar_names, rest, strict=True)
    }
    state = State(vertices, tuning.state.scores.copy(), {**point, **scalars})
    if target.block.exchangeable:
        # Refusing draws of another labelling leaves one term in the symmetrised density.
        if (matching(vertices, reference) != np.arange(count)).any():
            return state, -np.inf
        relabel(state, rng.permutation(count))
    weight = log_weight(rng, target, tuning, target.evaluate(state), draw_scores=True)
    return state, weight if np.isfinite(weight) else -np.inf


def jump(
    rng: np.random.Generator,
    target: Target,
    tunings: dict[int, Tuning],
    routes: np.ndarray,
    state: State,
) -> tuple[State, int, bool]:
    """A birth, death or switch. `routes[R, R']` is the chance of trying R' from R.

    Returns the chain's next state, the R' that was tried, and whether it was accepted.
    """
    count = int(rng.choice(len(routes), p=routes[state.count]))
    proposed, weight = propose(rng, target, tunings[count], state.point)
    if weight == -np.inf:
        return state, count, False
    log_ratio = weight - log_weight(rng, target, tunings[state.count], state, draw_scores=False)
    log_ratio += np.log(routes[count, state.count] / routes[state.count, count])
    accepted = bool(-rng.exponential() < log_ratio)
    return proposed if accepted else state, count, accepted
