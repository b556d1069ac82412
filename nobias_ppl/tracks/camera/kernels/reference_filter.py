"""The camera model in float64: the readable form of ``camera_filter.py``, and its simulator."""

import numpy as np
from scipy.special import logsumexp

from nobias_ppl.tracks.camera.kernels.moments import Camera, moments


class CameraFilter:
    """The filter for many tracks at once. Axes are (track, from, to, axis) or a part of that."""

    def __init__(self, camera: Camera, floor: float, n_tracks: int) -> None:
        self.camera = camera
        self.start, self.end, self.gap, self.covariance = moments(camera, floor)
        self.filtered = np.tile(camera.initial, (n_tracks, 1))
        self.scaled = np.zeros((n_tracks, *camera.variance.shape))  # G
        self.explained = np.zeros_like(self.scaled)  # Q

    def predict(self, span: np.ndarray, noise: np.ndarray) -> None:
        """Set the next link's ``move`` probabilities, ``mean`` and ``variance``.

        ``span`` is (tracks,) and ``noise`` (tracks, 2, dims). Tracks that have ended must be last.
        """
        camera, live = self.camera, slice(len(span))
        self.filtered = self.filtered[live]
        noise = camera.error**2 * noise
        covariance = self.covariance - noise[:, :1]
        self.mean = covariance * self.scaled[live]
        missing = (span - 1)[:, None, None]
        start = self.start + missing * self.gap - covariance**2 * self.explained[live]
        end = self.end + missing * self.gap + noise.sum(axis=1, keepdims=True)
        self.variance = start[:, :, None] + end[:, None]
        # Over a gap the state is kept throughout, or changes once.
        stay, frames = np.diag(camera.transition), np.arange(span.max())
        chances = (frames < span[:, None]) @ stay ** frames[:, None]
        self.move = camera.transition * chances[:, :, None]
        np.einsum("tii->ti", self.move)[:] = stay ** span[:, None]

    def update(self, displacement: np.ndarray) -> np.ndarray:
        """Take in (tracks, dims) displacements, and return their log densities."""
        camera = self.camera
        residual = (displacement[:, None] - self.mean)[:, :, None]
        with np.errstate(divide="ignore"):
            right = np.log((1 - camera.wrong_share) * self.filtered[:, :, None] * self.move)
            wrong = np.log(camera.wrong_share * camera.initial)
        right = right + _log_normal(residual, self.variance)
        wrong = wrong + _log_normal(displacement, camera.wrong_scale**2)[:, None]
        log_mass = np.logaddexp(logsumexp(right, axis=1), wrong)
        share = np.exp(right - np.nan_to_num(log_mass)[:, None])[..., None]
        scaled = residual / self.variance
        self.scaled = (share * scaled).sum(axis=1)
        self.explained = (share * (1 / self.variance - scaled**2)).sum(axis=1) + self.scaled**2
        log_density = logsumexp(log_mass, axis=1)
        self.filtered = np.exp(log_mass - log_density[:, None])
        return log_density

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """(tracks, dims) displacements from the predictive distribution."""
        n_tracks, states, dims = self.mean.shape
        pairs = (self.filtered[:, :, None] * self.move).reshape(n_tracks, -1).cumsum(axis=1)
        pair = (pairs < rng.random((n_tracks, 1)) * pairs[:, -1:]).sum(axis=1)
        track, start, end = np.arange(n_tracks), pair // states, pair % states
        normal = rng.normal(size=(n_tracks, dims))
        right = self.mean[track, start] + np.sqrt(self.variance[track, start, end]) * normal
        wrong = rng.random((n_tracks, 1)) < self.camera.wrong_share
        return np.where(wrong, self.camera.wrong_scale * normal, right)


def _log_normal(residual: np.ndarray, variance: np.ndarray | float) -> np.ndarray:
    return -0.5 * (residual**2 / variance + np.log(2 * np.pi * variance)).sum(axis=-1)


def run_filter(
    camera: Camera,
    floor: float,
    starts: np.ndarray,
    span: np.ndarray,
    noise: np.ndarray,
    source: np.ndarray | np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Filter the displacements ``source``, or new ones that it draws if it is a generator.

    Returns the (links, dims) displacements and each piece's log-likelihood.
    """
    lengths = np.diff(starts)
    order = np.argsort(-lengths)
    drawing = isinstance(source, np.random.Generator)
    displacement = np.empty(noise[:, 0].shape) if drawing else np.asarray(source)
    log_likelihood = np.zeros(len(order))
    state = CameraFilter(camera, floor, len(order))
    for time in range(lengths.max()):
        pieces = order[lengths[order] > time]
        links = starts[pieces] + time
        state.predict(span[links], noise[links])
        if isinstance(source, np.random.Generator):
            displacement[links] = state.draw(source)
        log_likelihood[pieces] += state.update(displacement[links])
    return displacement, log_likelihood
