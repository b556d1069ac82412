"""What the network sees: numbers that no rotation, reflection, shift or unit changes."""

from dataclasses import dataclass

import numpy as np

SHORTEST = 5
LONGEST = 100
STEP_FEATURES = 17
CONTEXT_FEATURES = 20
_FLOOR = 3e-3  # Lengths below this share of a typical step count as no motion at all.
_LONGEST_GAP = 6


@dataclass(frozen=True)
class Segments:
    """Stretches of track, padded on the right to one length.

    Attributes:
        steps: (segments, time, dims) displacements, in one or two dimensions.
        durations: (segments, time) frames that each displacement took, and 0 in the padding.
        noise: (segments,) localization error in the unit of `steps`, NaN where unknown.
        exposure: (segments,) exposure as a share of the frame interval, NaN where unknown.
    """

    steps: np.ndarray
    durations: np.ndarray
    noise: np.ndarray
    exposure: np.ndarray


def describe(segments: Segments) -> tuple[np.ndarray, np.ndarray]:
    """Features of each step (segments, time, 17) and of each segment (segments, 20).

    The first step feature is 1 on real steps, and all are 0 in the padding.
    """
    real = segments.durations > 0
    count = real.sum(axis=1)
    durations = np.maximum(segments.durations, 1)
    dims = segments.steps.shape[2]
    # In the complex plane, Re(a b*) is the dot product of two steps.
    steps = (segments.steps @ np.array([1, 1j])[:dims]) * real / np.sqrt(durations)
    scale = np.sqrt((np.abs(steps) ** 2).sum(axis=1) / (dims * count))
    inverse = np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)
    steps = (steps * inverse[:, None]).astype(np.complex64)

    size = np.abs(steps)
    path = np.cumsum(steps, axis=1)
    previous = _lagged(steps, 1)
    products = [_dot(steps, _lagged(steps, lag)) / dims for lag in (1, 2, 3, 4)]
    spans = {lag: path - _lagged(path, lag) for lag in (2, 3, 4, 6, 8, 12, 16, 24)}
    centre = (path * real).sum(axis=1, keepdims=True) / count[:, None]
    each_step = [
        real,
        np.log(np.minimum(durations, _LONGEST_GAP)),
        size - 1,
        _log(size),
        _log(np.abs(steps - previous)),
        _log(np.abs(size - np.abs(previous))),
        _dot(steps, previous) / (size * np.abs(previous) + _FLOOR),
        *(np.arcsinh(product) for product in products),
        *(np.abs(spans[lag]) / np.sqrt(lag) - 1 for lag in (2, 4, 8)),
        np.arcsinh(_dot(steps, _lagged(spans[8], 2)) / 4),
        np.arcsinh(_dot(spans[3], _lagged(spans[3], 3)) / 4),
        np.abs(path - centre) / np.sqrt(count[:, None]) * 2 - 1,
    ]

    noise = np.minimum(np.nan_to_num(segments.noise) * inverse, 1.2)
    whole = [
        np.isfinite(segments.noise),
        2 * noise,
        4 * noise**2,
        np.isfinite(segments.exposure),
        np.nan_to_num(segments.exposure),
        np.full(len(count), dims == 1),
        np.log(count / 25),
        *(3 * product.sum(axis=1) / count for product in products),
        (size**4).sum(axis=1) ** 0.25 / count**0.25 - 1.5,
        *(_log_mean_square(span, real, lag, dims) for lag, span in spans.items()),
    ]
    sequence = np.stack(each_step, axis=2, dtype=np.float32)
    sequence[~real] = 0
    return sequence, np.stack(whole, axis=1, dtype=np.float32)


def _lagged(values: np.ndarray, lag: int) -> np.ndarray:
    shifted = np.zeros_like(values)
    shifted[:, lag:] = values[:, :-lag]
    return shifted


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first * second.conj()).real


def _log(length: np.ndarray) -> np.ndarray:
    return np.log(length + _FLOOR) / 2


def _log_mean_square(span: np.ndarray, real: np.ndarray, lag: int, dims: int) -> np.ndarray:
    """Log of the mean squared displacement over its Brownian value; 0 if the lag does not fit."""
    inside = real[:, lag - 1 :]
    total = (np.abs(span[:, lag - 1 :]) ** 2 * inside).sum(axis=1)
    windows = inside.sum(axis=1)
    return np.log(total / (np.maximum(windows, 1) * lag * dims) + 0.01) * (windows > 0)
