"""What the reported states predict for jumps and step correlations, beside what was observed."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from nobias_ppl.tracks.data import AXES, Tracks
from nobias_ppl.tracks.states.draws import state_draws

_ENOUGH_PAIRS = 200_000


@dataclass(frozen=True, eq=False)
class Steps:
    """The one-frame steps of a fit.

    Attributes:
        points: (steps,) rising indices in ``tracks`` of the points where they start.
        probability: (steps, states).
        wrong: (steps,) the probability that the link is wrong.
    """

    tracks: Tracks
    points: np.ndarray
    probability: np.ndarray
    wrong: np.ndarray

    @classmethod
    def from_fit(cls, idata: xr.DataTree) -> "Steps":
        stored = idata["steps"]
        points = stored["point"].to_numpy()
        wrong = stored["wrong_link"].to_numpy() if "wrong_link" in stored else np.zeros(len(points))
        tracks = Tracks.from_dataset(idata.children["tracks"])
        return cls(tracks, points, stored["probability"].to_numpy(), wrong)

    def runs(self, length: int) -> np.ndarray:
        """Indices of the steps that begin ``length`` adjoining steps."""
        last = self.points[length - 1 :]
        return np.flatnonzero(last - self.points[: len(last)] == length - 1)

    def jumps(self, first: np.ndarray, lag: int) -> np.ndarray:
        """(jumps, dims) displacements over ``lag`` frames from the steps ``first``."""
        start = self.points[first]
        return self.tracks.positions[start + lag] - self.tracks.positions[start]

    def relative_noise(self, points: np.ndarray) -> np.ndarray:
        """(points, dims) noise variance, relative to that of a typical point."""
        errors = self.tracks.errors
        if errors is None:
            return np.ones((len(points), self.tracks.dims))
        return (errors[points] / np.median(errors[np.append(self.points, self.points + 1)])) ** 2


class StepLaw(NamedTuple):
    """The moments of a step, for each posterior draw.

    Attributes:
        variance: (draws, states, dims) of a step, without noise.
        covariance: (draws, states, dims) of two neighbouring steps, without noise.
        noise: (draws,) the variance of a typical point's localization error.
        transition: (draws, states, states).
        wrong_share: (draws,) the probability that a link is wrong.
        wrong_variance: of a wrong link along each axis.
    """

    variance: np.ndarray
    covariance: np.ndarray
    noise: np.ndarray
    transition: np.ndarray
    wrong_share: np.ndarray
    wrong_variance: float


def step_law(idata: xr.DataTree, steps: Steps) -> StepLaw:
    draws, tracks = state_draws(idata), steps.tracks
    transition, zeros = draws["transition_matrix"].to_numpy(), np.zeros(draws.sizes["sample"])
    if "localization_error" not in draws:
        # The paper's steps are independent. Its D is corrected afterwards, so it does not give
        # their variance along each axis, but the states' own steps do.
        weights = steps.probability / steps.probability.sum(axis=0).clip(min=1e-30)
        squares = weights.T @ steps.jumps(np.arange(len(weights)), 1) ** 2
        variance = np.broadcast_to(squares, (len(zeros), *squares.shape))
        return StepLaw(variance, 0 * variance, zeros, transition, zeros, 0.0)
    names = [f"D_{axis}" if f"D_{axis}" in draws else "D" for axis in AXES[: tracks.dims]]
    spread = 2 * tracks.frame_interval * np.stack([draws[name] for name in names], axis=-1)
    # Neighbouring steps have the covariance q λ, and each has the variance (1 - 2 q) λ.
    if "step_correlation" in draws:
        correlation = draws["step_correlation"].to_numpy()[..., None]
        q = correlation / (1 + 2 * correlation)
    else:
        q = draws["exposure"].to_numpy()[:, None, None] / tracks.frame_interval / 6
    return StepLaw(
        variance=(1 - 2 * q) * spread,
        covariance=q * spread,
        noise=draws["localization_error"].to_numpy() ** 2,
        transition=transition,
        wrong_share=draws["outlier_share"].to_numpy(),
        wrong_variance=float(idata["components"]["wrong_scale"].median()) ** 2,
    )


def predict_jumps(
    law: StepLaw, steps: Steps, lag: int, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """(size, dims) jumps over ``lag`` frames, each from its own draw, and (size,) first states.

    Each starts where an observed jump does, in a state drawn from that step's probabilities. So
    the prediction shares the data's selection: long tracks are mostly those of slow molecules.
    """
    first = rng.choice(steps.runs(lag), size)
    draw = rng.integers(len(law.noise), size=size)
    path = [_choose(steps.probability[first], rng)]
    for _ in range(lag - 1):
        path.append(_choose(law.transition[draw, path[-1]], rng))
    points = steps.points[first]
    ends = steps.relative_noise(np.append(points, points + lag)).reshape(2, size, -1).sum(axis=0)
    variance = law.noise[draw, None] * ends
    for index, state in enumerate(path):
        neighbours = (index > 0) + (index < lag - 1)
        variance += law.variance[draw, state] + neighbours * law.covariance[draw, state]
    variance += law.wrong_variance * rng.binomial(lag, law.wrong_share[draw])[:, None]
    return np.sqrt(variance.clip(min=0)) * rng.standard_normal(variance.shape), path[0]


def _choose(probability: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    cumulative = probability.cumsum(axis=1)
    return (cumulative < rng.random((len(cumulative), 1)) * cumulative[:, -1:]).sum(axis=1)


def observed_correlation(steps: Steps, lag: int) -> tuple[np.ndarray, np.ndarray]:
    """(states,) the correlation of steps ``lag`` frames apart, and its standard error.

    A pair is weighted by the probability that both are right links in that state. A state with
    fewer than 20 such pairs gets NaN.
    """
    first = steps.runs(lag + 1)
    first = first[:: len(first) // _ENOUGH_PAIRS + 1]
    a, b = steps.jumps(first, 1), steps.jumps(first + lag, 1)
    # States persist, so the smaller of two probabilities is nearer the joint one than the product.
    right = (1 - steps.wrong[first]) * (1 - steps.wrong[first + lag])
    weights = np.minimum(steps.probability[first], steps.probability[first + lag]) * right[:, None]
    products, squares = (a * b).sum(axis=1), (a**2 + b**2).sum(axis=1) / 2
    total = np.where(weights.sum(axis=0) >= 20, squares @ weights, np.nan).clip(min=1e-300)
    correlation = products @ weights / total
    residuals = weights * (products[:, None] - correlation * squares[:, None])
    return correlation, np.sqrt((residuals**2).sum(axis=0)) / total


def predicted_correlation(law: StepLaw, steps: Steps) -> np.ndarray:
    """(states,) the correlation of neighbouring steps. At longer lags the models have none."""
    weights = steps.probability / steps.probability.sum(axis=0).clip(min=1e-30)
    noise = law.noise.mean() * weights.T @ steps.relative_noise(steps.points).sum(axis=1)
    variance, covariance = (np.median(x, 0).sum(axis=1) for x in (law.variance, law.covariance))
    return (covariance - noise) / (variance + 2 * noise).clip(min=1e-300)
