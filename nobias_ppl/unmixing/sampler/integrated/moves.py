"""The moves on the vertices, the scalars and R. samplers/reversible_jump.md derives them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from nobias_ppl.inference import student_t
from nobias_ppl.inference.hamiltonian import DIVERGENT
from nobias_ppl.inference.model_graph import slice_sample
from nobias_ppl.unmixing.kernels.integrated import hamiltonian_move
from nobias_ppl.unmixing.sampler.integrated.target import State, Target

DEGREES_OF_FREEDOM = 5
_MOST_LEAPS = 40


@dataclass
class Tuning:
    """How to move within, and propose into, the model of R factors.

    Attributes:
        state: where the pilot run ended.
        centre, slopes, root: given the scalars θ, the flat vertices are about centre + slopes @ θ,
            with the covariance root @ root.T.
        scalar_sd: of each scalar.
        step: of the Hamiltonian move.
        corners: (R, few) the samples that lie nearest to each vertex.
        log_evidence: a rough estimate, for this number of factors.
    """

    state: State
    centre: np.ndarray
    slopes: np.ndarray
    root: np.ndarray
    scalar_sd: np.ndarray
    step: float
    corners: np.ndarray
    log_evidence: float = 0.0

    def propose(
        self, rng: np.random.Generator, scalars: np.ndarray, size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Vertices (size, R, K) from a Student-t, and their log densities."""
        standard = [student_t.draw(len(self.centre), DEGREES_OF_FREEDOM, rng) for _ in range(size)]
        flat = self.centre + self.slopes @ scalars + np.array(standard) @ self.root.T
        return flat.reshape(size, *self.state.vertices.shape), self._log_densities(standard)

    def log_density(self, vertices: np.ndarray, scalars: np.ndarray) -> float:
        gap = vertices.ravel() - self.centre - self.slopes @ scalars
        return self._log_densities(
            [solve_triangular(self.root, gap, lower=True, check_finite=False)]
        )[0]

    def _log_densities(self, standard: list[np.ndarray]) -> np.ndarray:
        densities = [student_t.log_density(z, DEGREES_OF_FREEDOM) for z in standard]
        return np.array(densities) - np.log(self.root.diagonal()).sum()


def move_faces(
    rng: np.random.Generator, target: Target, tuning: Tuning, state: State
) -> tuple[State, float, float]:
    """A Hamiltonian move of all the vertices. Returns the next state, the energy and its gain."""
    # A vertex that a pure sample holds has far less room than a free one, so steps vary in size.
    step = tuning.step * np.exp(rng.uniform(-1, 0.5))
    n_leaps = int(np.clip(rng.uniform(1, 2.5) / step, 2, _MOST_LEAPS))
    vertices, prior = state.vertices.copy(), target.subspace.candidates[state.count].prior
    own, energy, gain = hamiltonian_move(
        rng, vertices, state.layout, prior, tuning.root, step, n_leaps
    )
    return replace(state, vertices=vertices, own_density=own), energy - state.other_density, gain


def move_vertex(
    rng: np.random.Generator, target: Target, tuning: Tuning, state: State, r: int
) -> tuple[State, bool]:
    """Put vertex `r` on a sample, which may then be pure, or take it off again."""
    layout, n_axes, corners = state.layout, state.count - 1, tuning.corners[r]
    rows = slice(r * n_axes, (r + 1) * n_axes)
    free = tuning.centre[rows] + tuning.slopes[rows] @ target.scalars(state.point)
    centres = np.vstack([layout.coordinates[corners], free])
    noise = np.sqrt(np.outer(layout.sample_noise[corners], layout.axis_variance))
    sds = np.vstack([noise, 1.5 * np.linalg.norm(tuning.root[rows], axis=1)])
    shares = np.append(np.full(len(corners), 0.5 / len(corners)), 0.5)
    chosen = len(corners) if rng.random() < 0.5 else rng.integers(len(corners))
    vertices = state.vertices.copy()
    vertices[r] = centres[chosen] + sds[chosen] * rng.normal(size=n_axes)
    gaps = (np.array([state.vertices[r], vertices[r]])[:, None] - centres) / sds
    before, after = np.logaddexp.reduce(
        np.log(shares) - (gaps**2 / 2 + np.log(sds)).sum(axis=2), axis=1
    )
    own = target.own_densities(state, vertices[None])[0]
    if -rng.exponential() < own - state.own_density + before - after:
        return replace(state, vertices=vertices, own_density=own), True
    return state, False


def move_scalar(
    rng: np.random.Generator, target: Target, tuning: Tuning, state: State, place: int
) -> tuple[State, bool]:
    """Slice-sample a scalar, then step it while the vertices follow as they did in the pilot.

    Returns the next state, and whether that stretch was accepted.
    """
    name, sd = target.scalar_names[place], tuning.scalar_sd[place]
    seen = {float(state.point[name]): state}

    def at(vertices: np.ndarray, value: float) -> State:
        return target.at(vertices, state.point | {name: np.array(value, state.point[name].dtype)})

    def log_density(value: float) -> float:
        if value not in seen:
            seen[value] = at(state.vertices, value)
        return seen[value].density

    value = slice_sample(log_density, float(state.point[name]), rng, 6 * sd)
    state, shift = seen[value], 2 * sd * rng.normal()
    moved = at(
        state.vertices + shift * tuning.slopes[:, place].reshape(state.vertices.shape),
        value + shift,
    )
    accepted = bool(-rng.exponential() < moved.density - state.density)
    return moved if accepted else state, accepted


def sweep(
    rng: np.random.Generator, target: Target, tuning: Tuning, state: State
) -> tuple[State, dict[str, float]]:
    """Every move at a fixed R. Returns the next state, and stats of the moves."""
    faces, vertices, stretches, energy, gain = [], [], [], -state.density, 0.0
    for _ in range(2 if state.count > 1 else 0):
        state, energy, gain = move_faces(rng, target, tuning, state)
        faces.append(np.exp(-max(gain, 0)))
    for r in range(state.count if state.count > 1 else 0):
        state, accepted = move_vertex(rng, target, tuning, state, r)
        vertices.append(accepted)
    for place in range(len(target.scalar_names)):
        state, accepted = move_scalar(rng, target, tuning, state, place)
        stretches.append(accepted)
    rates = {"face": faces, "vertex": vertices, "stretch": stretches}
    stats = {f"{move}_acceptance": sum(tries) / max(len(tries), 1) for move, tries in rates.items()}
    return state, stats | {"energy": energy, "diverging": bool(DIVERGENT < gain < np.inf)}


def log_weights(
    rng: np.random.Generator, target: Target, tuning: Tuning, template: State, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fresh vertices at the R of `template`, their densities, and log(posterior / proposal)."""
    batch, proposal = tuning.propose(rng, target.scalars(template.point), size)
    own = target.own_densities(template, batch) if template.layout else np.full(size, -np.inf)
    return batch, own, template.other_density + own - proposal


def jump(
    rng: np.random.Generator,
    target: Target,
    tunings: dict[int, Tuning],
    chances: np.ndarray,
    state: State,
    n_jumps: int,
) -> tuple[State, list[tuple[int, bool]]]:
    """Independence proposals of R, from `chances`, and of its vertices. The scalars stay.

    Returns the next state and, for each try, its change in R and whether it was accepted.
    """
    counts, offers, tries = rng.choice(len(chances), n_jumps, p=chances), {}, []
    for count, size in zip(*np.unique(counts, return_counts=True), strict=True):
        template = target.at(tunings[count].state.vertices, state.point)
        offers[count] = (
            template,
            zip(*log_weights(rng, target, tunings[count], template, size), strict=True),
        )
    proposal = tunings[state.count].log_density(state.vertices, target.scalars(state.point))
    weight = state.density - proposal - np.log(chances[state.count])
    for count in counts:
        template, batch = offers[count]
        vertices, own, offered = next(batch)
        offered -= np.log(chances[count])
        tries.append((count - state.count, bool(-rng.exponential() < offered - weight)))
        if tries[-1][1]:
            state, weight = replace(template, vertices=vertices.copy(), own_density=own), offered
    return state, tries
