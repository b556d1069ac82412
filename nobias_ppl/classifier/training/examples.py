"""The simulated segments that the recurrent network learns from."""

import numpy as np

from nobias_ppl.classifier.features import SHORTEST, Segments
from nobias_ppl.classifier.kinds import ALPHA_RANGES, CLASS_TYPES, RADII, corral_alpha
from nobias_ppl.tracks.simulate import anomalous

_CLASS_SHARES = np.array([2, 1, 1, 2, 2, 1]) / 9
_SUBSTEPS = 6


def draw_examples(
    rng: np.random.Generator, count: int, shortest: int, longest: int, dims: int = 2
) -> tuple[Segments, np.ndarray, np.ndarray]:
    """Segments of `shortest` to `longest` steps, with their classes and exponents (count,)."""
    classes = rng.choice(len(CLASS_TYPES), count, p=_CLASS_SHARES)
    alpha = rng.uniform(*ALPHA_RANGES[classes].T)
    kinds = np.array(CLASS_TYPES)[classes]
    exposure = _pick(rng, count, (0.55, 0.0), (0.25, 1.0), (0.2, rng.random(count)))
    positions = np.empty((count, longest + 1, dims))
    for kind in dict.fromkeys(CLASS_TYPES):
        rows = kinds == kind
        if kind == "confined":
            radius = log_uniform(rng, *RADII, rows.sum())
            alpha[rows] = corral_alpha(radius, dims)
            increments = _corrals(rng, radius, longest + 1, dims)
        else:
            increments = _increments(rng, kind, alpha[rows], longest + 1, dims)
        positions[rows] = anomalous.film(increments, _SUBSTEPS, exposure[rows])

    typical = np.sqrt(np.mean(np.diff(positions, axis=1) ** 2, axis=(1, 2)))
    noise = np.where(typical > 0, typical, 1) * _pick(
        rng,
        count,
        (0.22, 0.0),
        (0.73, rng.uniform(0, 1.2, count)),
        (0.05, log_uniform(rng, 1.2, 5, count)),
    )
    # Dim spots are located less well than bright ones.
    spread = _pick(rng, count, (0.8, 0.0), (0.2, rng.uniform(0, 0.35, count)))[:, None]
    brightness = np.exp(spread * rng.standard_normal(positions.shape[:2]) - spread**2)
    positions += (noise[:, None] * brightness)[..., None] * rng.standard_normal(positions.shape)

    misstated = _pick(rng, count, (0.5, 0.0), (0.38, 0.15), (0.12, 0.5))
    stated_noise = noise * np.exp(misstated * rng.standard_normal(count))
    segments = Segments(
        *_lose_frames(rng, positions, rng.integers(shortest, longest + 1, count)),
        noise=_pick(rng, count, (0.7, stated_noise), (0.3, np.nan)),
        exposure=_pick(rng, count, (0.7, exposure), (0.3, np.nan)),
    )
    return segments, classes, alpha


def _increments(
    rng: np.random.Generator, kind: str, alpha: np.ndarray, frames: int, dims: int
) -> np.ndarray:
    """The walks have no one definition, so their clocks and ages vary from track to track."""
    count = len(alpha)
    if kind == "BM":
        return anomalous.Motion("BM", 1).increments(rng, count, frames, dims, _SUBSTEPS)
    if kind == "FBM":
        return anomalous.fractional_brownian(rng, alpha, frames, dims, _SUBSTEPS)
    textbook = rng.random(count) < 0.6
    shortest = np.where(textbook, 1, log_uniform(rng, 0.5, 3, count))
    age = np.where(textbook, rng.integers(2, size=count), log_uniform(rng, 0.5, 30, count))
    if kind == "CTRW":
        return anomalous.continuous_time_walk(rng, alpha, frames, dims, _SUBSTEPS, shortest, age)
    whole_frames = textbook & (rng.random(count) < 0.7)
    walks = anomalous.levy_walk(rng, alpha, frames, dims, _SUBSTEPS, shortest, age, whole_frames)
    # A walk in space, seen along fewer axes, no longer has one speed.
    rows = rng.random(count) < 0.15
    walks[rows] = anomalous.levy_walk(
        rng, alpha[rows], frames, 3, _SUBSTEPS, shortest[rows], age[rows], whole_frames[rows]
    )[..., :dims]
    return walks


def _corrals(rng: np.random.Generator, radius: np.ndarray, frames: int, dims: int) -> np.ndarray:
    """Some are balls seen along fewer axes."""
    space = 3 if rng.random() < 0.25 else dims
    return anomalous.confined_walk(rng, radius, frames, space, _SUBSTEPS)[..., :dims]


def _lose_frames(
    rng: np.random.Generator, positions: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Steps and their durations, after some tracks have blinked and all are cut to `lengths`."""
    count, points, _ = positions.shape
    rate = _pick(rng, count, (0.88, 0.0), (0.12, rng.uniform(0, 0.35, count)))
    lost = rng.random((count, points)) < rate[:, None]
    lost[(~lost).sum(axis=1) <= SHORTEST] = False
    frames = np.argsort(lost, axis=1, kind="stable")
    real = np.arange(points - 1) < np.minimum(lengths, (~lost).sum(axis=1) - 1)[:, None]
    steps = np.diff(positions[np.arange(count)[:, None], frames], axis=1)
    return steps * real[..., None], np.diff(frames, axis=1) * real


def _pick(
    rng: np.random.Generator, count: int, *options: tuple[float, float | np.ndarray]
) -> np.ndarray:
    """(count,) draws from a mixture, given as pairs of probability and value."""
    shares, values = zip(*options, strict=True)
    return np.choose(rng.choice(len(shares), count, p=shares), values)


def log_uniform(
    rng: np.random.Generator, low: float, high: float, size: int | tuple[int, ...] = ()
) -> np.ndarray:
    return np.exp(rng.uniform(np.log(low), np.log(high), size))
