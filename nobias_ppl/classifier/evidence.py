"""From the labels of a fit to a fixed set of numbers for each state, which pooling weighs.

The network is told the camera of a fit whose states could be fractional. Any other fit mistakes
memory for noise or blur, so there the network is told nothing. No fitted error is exact, so pooling
also sees the step correlations beyond lag 1, which neither blur nor noise can make.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from nobias_ppl.classifier.network import CLASSES, Network, interpret
from nobias_ppl.classifier.windows import Windows, cut, gather, run_network
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.states.filmed_motion import allows_memory, relative_errors

MOST_STEPS = 20_000  # Pooling is calibrated up to this many steps of one state.
POOLED_FEATURES = 40
_LAGS = np.arange(13)


@dataclass(frozen=True)
class Labelling:
    """The most probable state of each one-frame step. Arrays are (steps,), in track order.

    Attributes:
        tracks: stating as much of the camera as the network is to be told.
        point: index of the point where the step starts.
        confidence: the probability of `state`.
    """

    tracks: Tracks
    point: np.ndarray
    state: np.ndarray
    confidence: np.ndarray
    n_states: int

    @classmethod
    def from_fit(cls, idata: xr.DataTree) -> "Labelling":
        tracks = _with_fitted_camera(idata)
        steps = idata["steps"]
        point = steps["point"].to_numpy()
        probability = steps["probability"].transpose("step", "state").to_numpy()
        rows = np.argsort(point)
        if "wrong_link" in steps:  # Past a wrong link, the track follows another molecule.
            rows = rows[steps["wrong_link"].to_numpy()[rows] < 0.5]
        chosen = probability[rows]
        return cls(tracks, point[rows], chosen.argmax(axis=1), chosen.max(axis=1), chosen.shape[1])

    def windows(self) -> Windows:
        """Unbroken runs of one state, never stitched, and evenly thinned past `MOST_STEPS`."""
        opens = (np.diff(self.point, prepend=-2) != 1) | (np.diff(self.state, prepend=-1) != 0)
        first = np.flatnonzero(opens)
        windows = cut(self.point[first], np.diff(first, append=len(opens)), self.state[first])
        keep = np.zeros(len(windows.first), bool)
        for state in np.unique(windows.owner):
            rows = np.flatnonzero(windows.owner == state)
            wanted = min(len(rows), len(rows) * MOST_STEPS // windows.length[rows].sum())
            keep[rows[np.arange(wanted) * len(rows) // wanted]] = True
        return windows[keep]


@dataclass(frozen=True)
class Evidence:
    """What the segments of one state show, one row a segment.

    Attributes:
        output: (segments, 12) the recurrent network's raw output.
        length: (segments,) steps.
        products: (segments, 13) sums of the dot products of steps 0 to 12 frames apart.
        shape: (segments, 2) the mean of |step| and of |step|⁴, in units of the segment's RMS step.
        noise: (segments,) the stated error's variance, summed over steps and axes; else NaN.
        shutter: the stated share of the frame that is exposed; else NaN.
        setting: (5,) how cleanly the fit could cut this state from the others.
    """

    output: np.ndarray
    length: np.ndarray
    products: np.ndarray
    shape: np.ndarray
    noise: np.ndarray
    shutter: float
    setting: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Evidence":
        parts = (self.output, self.length, self.products, self.shape, self.noise)
        output, length, products, shape, noise = (part[rows] for part in parts)
        return Evidence(output, length, products, shape, noise, self.shutter, self.setting)

    def pooled(self) -> np.ndarray:
        """(40,) the input of the pooling network."""
        weight = self.length / self.length.sum()
        probabilities, alpha = interpret(self.output)
        against_brownian = np.clip(self.output[:, 1:CLASSES] - self.output[:, :1], -8, 8)
        pairs = np.maximum(self.length[:, None] - _LAGS, 0).sum(axis=0)
        covariance = self.products.sum(axis=0) / np.maximum(pairs, 1)
        correlation = _ratio(covariance, covariance[0])
        # Three tests of memory, each a weighted sum of correlations over its Brownian error.
        decay = 1 / np.maximum(_LAGS, 1)
        tests = np.array([_LAGS == 2, (_LAGS >= 2) * decay, (_LAGS >= 3) * decay]) * pairs
        memory = _ratio(tests @ correlation, tests.sum(axis=1))
        error = np.sqrt((tests**2 / np.maximum(pairs, 1)).sum(axis=1) / 2)
        return np.concatenate(
            [
                np.log(weight @ probabilities + 0.01),
                weight @ against_brownian / 3,
                [weight @ alpha - 1, 3 * correlation[1]],
                np.arcsinh(30 * memory),
                2 * (_exponents(correlation) - 1),
                np.arcsinh(_ratio(tests @ correlation, error) / 3),
                [np.log(self.length.sum() / 1000) / 2, np.log(weight @ self.length / 20)],
                [np.log(len(weight) / 50) / 2, 10 * correlation[1] ** 2 - 1],
                np.log(weight @ self.shape + 0.05) * (8, 2),
                np.arcsinh(10 * correlation[2:4]),
                self._against_camera(correlation[1], pairs[1]),
                self.setting,
            ]
        )

    def _against_camera(self, neighbours: float, pairs: int) -> np.ndarray:
        """(5,) the camera, and how far the lag-1 correlation is from that of Brownian motion."""
        if np.isnan(self.shutter):
            return np.zeros(5)
        noise = min(float(_ratio(self.noise.sum(), self.products[:, 0].sum())), 0.6)
        excess = neighbours + noise - (1 - 2 * noise) * self.shutter / (6 - 2 * self.shutter)
        scaled = np.arcsinh([20 * excess, excess * np.sqrt(pairs) / 3])
        return np.array([1, 4 * noise, self.shutter, *scaled])


def blind(tracks: Tracks) -> Tracks:
    return replace(tracks, errors=None, localization_error=None, exposure=None)


def _with_fitted_camera(idata: xr.DataTree) -> Tracks:
    tracks = Tracks.from_dataset(idata.children["tracks"])
    if not allows_memory(idata):
        return blind(tracks)
    states = idata["states"]
    errors = float(states["localization_error"].mean()) * relative_errors(idata, tracks)
    return replace(blind(tracks), errors=errors, exposure=float(states["exposure"].mean()))


def gather_evidence(labelling: Labelling, network: Network | None = None) -> list[Evidence | None]:
    """For each state its evidence, or None if it has no segment of 5 steps."""
    tracks, windows = labelling.tracks, labelling.windows()
    output = run_network(tracks, windows, network)
    found: list[Evidence | None] = [None] * labelling.n_states
    for state in np.unique(windows.owner):
        rows = np.flatnonzero(windows.owner == state)
        length = windows.length[rows]
        segments = gather(tracks, windows[rows])
        steps, noise = segments.steps, segments.noise**2 * length * segments.steps.shape[2]
        products = np.zeros((len(rows), len(_LAGS)))
        for lag in _LAGS[: steps.shape[1]]:
            products[:, lag] = (steps[:, lag:] * steps[:, : steps.shape[1] - lag]).sum(axis=(1, 2))
        squares = _ratio((steps**2).sum(axis=2), (products[:, 0] / length)[:, None])
        shape = np.column_stack([(squares**power).sum(axis=1) / length for power in (0.5, 2)])
        shutter, setting = segments.exposure[0], _setting(labelling, state)
        found[state] = Evidence(output[rows], length, products, shape, noise, shutter, setting)
    return found


def _exponents(correlation: np.ndarray) -> np.ndarray:
    """(3,) estimates of alpha that noise does not bias, from step correlations at lags 0 to 12.

    If MSD(k) = A k^alpha + c, then MSD(2k) - MSD(k) grows as k^alpha, whatever c is.
    """
    mean_square = np.cumsum([0, *(2 * np.cumsum(correlation) - correlation[0])])
    lags = np.array([2, 3, 6])
    growth = _ratio(mean_square[2 * lags] - mean_square[lags], mean_square[2] - mean_square[1])
    return np.log(np.clip(growth, 0.8, lags**2)) / np.log(lags)


def _setting(labelling: Labelling, state: int) -> np.ndarray:
    """Cutting by step size distorts a state more when its neighbours are close and visits short."""
    positions = labelling.tracks.positions[:, :2]
    squares = ((positions[labelling.point + 1] - positions[labelling.point]) ** 2).sum(axis=1)
    counts = np.bincount(labelling.state)
    sizes = _ratio(np.bincount(labelling.state, squares), counts)
    others = sizes[(counts > 0) & (np.arange(len(counts)) != state)]
    mine = labelling.state == state
    leaves = (np.diff(labelling.state) != 0)[mine[:-1] & (np.diff(labelling.point) == 1)]
    return np.array(
        [
            _ratio(others[others <= sizes[state]].max(initial=0), sizes[state]) ** 0.5 * 3,
            (sizes[state] / others[others > sizes[state]].min(initial=np.inf)) ** 0.5 * 3,
            5 * (1 - labelling.confidence[mine].mean()),
            np.log(leaves.mean() + 0.01) + 3,
            positions.shape[1] == 1,
        ]
    )


def _ratio(top: Any, bottom: Any) -> np.ndarray:
    """A quotient that is 0 where there is nothing to divide by, as in a motionless state."""
    return np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), 0.0)
