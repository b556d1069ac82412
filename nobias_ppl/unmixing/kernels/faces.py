"""A Hamiltonian move that rocks each face of the simplex on the samples nearest to it.

A face rests on a few samples, and can pivot about them far further than any one of its vertices
can move alone. samplers/reversible_jump.md derives the move, and names its symbols.
"""

import math

import numpy as np

from nobias_ppl.inference.jit import kernel
from nobias_ppl.unmixing.kernels.scores import SMALLEST_SCORE
from nobias_ppl.unmixing.kernels.vertices import VertexPrior, density_within_limits, is_positive

_LEAPS = 30
_MAX_BOUNCES = 30
_vectorised = kernel(fastmath={"reassoc", "contract"})


@_vectorised
def _glide(
    walls: np.ndarray,
    room: np.ndarray,
    means: np.ndarray,
    velocity: np.ndarray,
    time: float,
    speed: np.ndarray,
) -> bool:
    """Move in straight lines, bouncing where a sample's room runs out. False if that fails."""
    for _ in range(_MAX_BOUNCES):
        speed[:] = 0.0
        for k in range(len(means)):
            for i in range(len(room)):
                speed[i] += walls[k, i] * velocity[k]
        crossings = 0
        for i in range(len(room)):
            crossings += speed[i] * time > room[i]
        flight, hit = time, -1
        for i in range(len(room) if crossings else 0):
            if speed[i] > 0 and speed[i] * flight > room[i]:
                flight, hit = room[i] / speed[i], i
        for i in range(len(room)):
            room[i] -= flight * speed[i]
        inside, norm = True, 0.0
        for k in range(len(means)):
            means[k] += flight * velocity[k]
            inside &= means[k] > 0
            norm += walls[k, hit] ** 2
        if hit < 0 or not inside:
            return inside
        time, room[hit] = time - flight, 0.0
        for k in range(len(means)):
            velocity[k] -= 2 * speed[hit] / norm * walls[k, hit]
    return False


@_vectorised
def _fly(
    walls: np.ndarray,
    room: np.ndarray,
    means: np.ndarray,
    velocity: np.ndarray,
    powers: np.ndarray,
    repulsion: np.ndarray,
    step: float,
) -> bool:
    """Leapfrog steps. The walls' repulsion is softened, as its pole would wreck them."""
    work, softening = np.empty(len(room)), step * (len(means) + 1)
    for leap in range(_LEAPS + 1):
        if leap and not _glide(walls, room, means, velocity, step, work):
            return False
        for i in range(len(room)):
            work[i] = repulsion[i] / (room[i] + softening)
        for k in range(len(means)):
            force = powers[k] / means[k]
            for i in range(len(room)):
                force -= walls[k, i] * work[i]
            velocity[k] += force * (step if 0 < leap < _LEAPS else step / 2)
    return True


@kernel
def rock_faces(
    rng: np.random.Generator,
    vertices: np.ndarray,
    scores: np.ndarray,
    alpha: np.ndarray,
    prior: VertexPrior,
    order: np.ndarray,
) -> float:
    """Move each face, keeping every sample's position. Returns the share of moves accepted."""
    n_factors, n_axes = vertices.shape
    n_samples = len(scores)
    if alpha.min() < 0.7:
        return 0.0  # Such priors pin samples to the faces.
    density, accepted = density_within_limits(vertices, prior), 0
    walls, room, repulsion = np.empty((n_axes, n_samples)), np.empty(n_samples), np.empty(n_samples)
    start, powers, velocity = np.empty(n_axes), np.empty(n_axes), np.empty(n_axes)
    for s in order:
        log_ratio = 0.0
        for k in range(n_axes):
            r = k + (k >= s)
            start[k], powers[k] = 0.0, -n_factors
            for i in range(n_samples):
                start[k] += scores[i, r] / n_samples
                powers[k] += alpha[i, r]
            for i in range(n_samples):
                walls[k, i] = scores[i, r] / start[k]
            velocity[k] = rng.standard_normal()
            log_ratio += velocity[k] ** 2 / 2
        for i in range(n_samples):
            room[i], repulsion[i] = scores[i, s], alpha[i, s] - 1
        # A face lies about 1 / N from its nearest sample.
        means, step = start.copy(), 0.4 * math.exp(-1.5 * rng.random()) / (n_samples * n_factors)
        if not _fly(walls, room, means, velocity, powers, repulsion, step):
            continue
        moved = vertices.copy()
        for k in range(n_axes):
            r = k + (k >= s)
            log_ratio += powers[k] * math.log(means[k] / start[k]) - velocity[k] ** 2 / 2
            for axis in range(n_axes):
                edge = vertices[r, axis] - vertices[s, axis]
                moved[r, axis] = vertices[s, axis] + edge * start[k] / means[k]
        for i in range(n_samples):
            if not room[i] > SMALLEST_SCORE:
                log_ratio = -np.inf
            elif repulsion[i] != 0:
                log_ratio += repulsion[i] * math.log(room[i] / scores[i, s])
        proposed = density_within_limits(moved, prior)
        passed = -rng.standard_exponential() < log_ratio + proposed - density
        for k in range(n_axes):
            # The limits are convex, so a vertex that moves inward keeps within them.
            passed = passed and (means[k] >= start[k] or is_positive(moved[k + (k >= s)], prior))
        if passed:
            density, accepted = proposed, accepted + 1
            for k in range(n_axes):
                r = k + (k >= s)
                for axis in range(n_axes):
                    vertices[r, axis] = moved[r, axis]
                for i in range(n_samples):
                    scores[i, r] = walls[k, i] * means[k]
            for i in range(n_samples):
                scores[i, s] = room[i]
    return accepted / n_factors
