"""Where marker genes put the vertices, and how far to trust them.

A gene that only factor r expresses is proportional to r's share, so it reaches zero on the face
of the simplex that lies opposite r. The most specific genes thus give a simplex, whose vertices
are the *anchors*. The true vertices lie near them: inside if the markers leak into other factors,
and to either side if the markers misfit.

At the point t, a gene's expression over its mean is 1 + slope · t.
"""

from typing import NamedTuple

import numpy as np

from nobias_ppl.unmixing.kernels.vertices import VertexPrior, anchored_density, draw_anchored
from nobias_ppl.unmixing.subspace.axes import Axes
from nobias_ppl.unmixing.subspace.simplex import barycentric, enclose, lift, vertex_components

MARKERS = 5
_RUNNERS_UP = 15
_ROUNDS = 10
# No set of markers is taken to place a face better than this, in shares.
LEAST_ERROR = 0.01
# Where the matrix misfits, a response that is not linear moves a face by this part of a mean share.
BEND = 0.1


class Genes(NamedTuple):
    """The genes as evidence on the vertices."""

    slopes: np.ndarray  # (genes, K)
    errors: np.ndarray  # (genes,): the standard error of each of a gene's slopes
    trust: np.ndarray  # (genes,): from 0 to 1, and low where the background could bend the slopes


def gene_slopes(axes: Axes, n_axes: int, counted: bool) -> Genes:
    """An array's background shows in its faintest genes, and counts have next to none."""
    mean = np.maximum(axes.mean, 1e-9 * np.abs(axes.mean).mean())
    levels = mean * axes.scaling.genes
    faint, middle, high = np.quantile(levels, [0.05, 0.5, 0.99])
    background = 0.1 * middle + (0 if counted else min(40 * faint, 0.2 * high))
    errors = axes.gene_errors(n_axes) / mean / np.sqrt(len(axes.whitened))
    # A slope is a ratio to the gene's mean, and is void if that mean is itself lost in the noise.
    trust = levels / (levels + background) / (1 + (errors / 0.3) ** 4)
    return Genes(axes.loadings[:, :n_axes] / mean[:, None], errors, trust)


def marker_prior(
    points: np.ndarray, genes: Genes, given: list[np.ndarray], misfit: float
) -> VertexPrior | None:
    """The prior of the vertices about the best markers' anchors, or None if they give none.

    Args:
        points: (samples, K), whitened.
        given: for each of the first factors, the indices of the genes that may mark it.
        misfit: the size of the largest pattern that is no factor, over the weakest factor's.
    """
    count = points.shape[1] + 1
    ranked = _best_markers(points, genes, given)
    if ranked is None:
        return None
    corners = np.array([genes.slopes[markers[:MARKERS]].mean(axis=0) for markers in ranked])
    dual = np.linalg.inv(lift(corners))
    centre = dual[0]
    anchors = np.linalg.inv(centre * lift(corners).T)[:, 1:]
    leak, error = np.zeros((2, count, count))
    # With few residuals, the genes whose errors happen to look small are the ones chosen.
    doubt = 1 + 8 / (len(points) - count)
    bend = BEND * np.sqrt(misfit / (misfit + 0.02))
    for r, markers in enumerate(ranked):
        # What each marker says that the other anchors hold of factor r. The best average zero.
        held = centre[r] * (1 + genes.slopes[markers] @ anchors.T)
        others = np.arange(count) != r
        # If the next best markers are much worse, the best are unlikely to be exclusive either.
        later = held[MARKERS:, others]
        leak[:, r] = 1.5 * max(later.mean(), 0) if later.size else 0.15 * centre[r]
        noise = centre[r] * genes.errors[markers[:MARKERS]].mean() * np.linalg.norm(anchors, axis=1)
        scatter = held[:, others].var(axis=0).mean()
        error[:, r] = np.sqrt(
            LEAST_ERROR**2 + np.maximum(scatter / 2, (doubt * noise) ** 2) + (bend * centre[r]) ** 2
        )
    shared, own = np.minimum([np.hypot(leak, error), error], 0.5)
    return anchored_prior(anchors, leak, shared, own, len(given))


def vague_prior(points: np.ndarray, n_named: int) -> VertexPrior:
    """Where the axes hold no simplex of genes, the samples' own is all that there is to go by."""
    count = points.shape[1] + 1
    anchors = 1.3 * enclose(points, points[vertex_components(points)])
    wide = np.full((count, count), 0.5 / count)
    return anchored_prior(anchors, 0 * wide, wide, wide, n_named)


def anchored_prior(
    anchors: np.ndarray,
    leak: np.ndarray,
    shared: np.ndarray,
    own: np.ndarray,
    n_named: int,
    degrees: float = 4.0,
) -> VertexPrior:
    """See ``VertexPrior`` for the three (R, R) arrays."""
    count = len(anchors)
    # Leaks that add up to one would shrink the simplex to a point.
    leak = leak * (1 - np.eye(count))
    leak *= min(1, 0.5 / max(leak.sum(axis=1).max(), 1e-9))
    prior = VertexPrior(
        mean=np.ascontiguousarray(anchors),
        variance=np.inf,
        limits=np.zeros((count - 1, 0)),
        limit_norms=np.zeros(0),
        to_shares=np.ascontiguousarray(np.linalg.inv(lift(anchors))),
        leak=leak,
        shared_error=shared,
        own_error=own,
        degrees=degrees,
        n_named=n_named,
        log_constant=0.0,
    )
    rng, unused = np.random.default_rng(0), np.empty_like(prior.mean)
    kept = [
        anchored_density(draw_anchored(rng, prior), prior, unused) > -np.inf for _ in range(500)
    ]
    return prior._replace(log_constant=float(np.log(max(np.mean(kept), 0.002))))


def _best_markers(
    points: np.ndarray, genes: Genes, given: list[np.ndarray]
) -> list[np.ndarray] | None:
    """Each factor's most specific genes, best first, or None if they enclose no simplex.

    A gene's specificity depends on the markers of all the factors, so the two are found in turn,
    from the most extreme genes and from the most extreme samples. The larger simplex is kept.
    """
    lengths = np.maximum(np.linalg.norm(genes.slopes, axis=1), 1e-12)
    sure = genes.slopes * (np.maximum(1 - 2 * genes.errors / lengths, 0.01) * genes.trust)[:, None]
    shares = barycentric(points, points[vertex_components(points)])
    profiles = np.linalg.lstsq(lift(points), shares)[0]
    starts = sure[vertex_components(sure)], (profiles[1:] / np.maximum(profiles[0], 0.05)).T
    best, largest = None, -np.inf
    for corners in starts:
        for r, markers in enumerate(given):
            listed = genes.trust[markers] @ genes.slopes[markers] / genes.trust[markers].sum()
            nearest = r + (corners[r:] @ listed / np.linalg.norm(corners[r:], axis=1)).argmax()
            corners[nearest], corners[r] = corners[r].copy(), listed
        for _ in range(_ROUNDS):
            ranked, before = _rank(genes, corners, given), corners
            corners = np.array([genes.slopes[markers[:MARKERS]].mean(axis=0) for markers in ranked])
            if (corners == before).all():
                break
        if np.linalg.cond(lift(corners)) < 1e4 and np.linalg.inv(lift(corners))[0].min() > 1e-3:
            cautious = np.array([sure[markers[:MARKERS]].mean(axis=0) for markers in ranked])
            if (volume := np.linalg.slogdet(lift(cautious))[1]) > largest:
                best, largest = ranked, volume
    return best


def _rank(genes: Genes, corners: np.ndarray, given: list[np.ndarray]) -> list[np.ndarray]:
    """Genes by a lower bound on the share of their expression that comes from each factor."""
    dual = np.linalg.pinv(lift(corners))[1:]
    bounds = dual.T @ genes.slopes.T - 2 * np.outer(np.linalg.norm(dual, axis=0), genes.errors)
    size, ranked = min(MARKERS + _RUNNERS_UP, len(genes.errors)), []
    for r, merit in enumerate(bounds * genes.trust):
        pool = given[r] if r < len(given) else np.argpartition(-merit, size - 1)[:size]
        ranked.append(pool[np.argsort(-merit[pool], kind="stable")][:size])
    return ranked
