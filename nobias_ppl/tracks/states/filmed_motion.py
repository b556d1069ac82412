"""Each state of a fit as an MSD curve and a camera, at their posterior means."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.interpolate import CubicSpline

from nobias_ppl.tracks.data import AXES, Tracks
from nobias_ppl.tracks.motion import blur_rule

Curve = Callable[[np.ndarray], np.ndarray]
_TEN_FRAMES = np.arange(1.0, 11)


@dataclass(frozen=True)
class FilmedMotion:
    """One state, with lengths in µm and time in frames.

    Attributes:
        motion: its kind.
        size: the mean squared displacement along one axis in one frame.
        exponent: that of the power law, or of the one nearest to `curve` over ten frames.
        curve: the MSD over `size`, for a state that follows no power law.
        axes: (dims,) each axis's share of the motion, with mean 1.
        error: (dims,) the localization error of a typical point.
        shutter: the share of each frame that is exposed.
        spread: the standard deviation of log `size` between molecules.
    """

    motion: str
    size: float
    exponent: float
    curve: Curve | None
    axes: np.ndarray
    error: np.ndarray
    shutter: float
    spread: float = 0.0

    def shape(self, lags: np.ndarray, exponents: np.ndarray) -> np.ndarray:
        """(lags, exponents) the true MSD over `size`. A curve has no exponent to change."""
        if self.curve is None:
            return lags[..., None] ** exponents
        return self.curve(lags)[..., None] * np.ones_like(exponents)

    def blurred_shape(self, longest: int, exponents: np.ndarray) -> np.ndarray:
        """(longest + 1, exponents) the same at whole frames, between means over the exposure."""
        rules = (np.transpose(blur_rule(lag)) for lag in range(longest + 1))
        mean = np.array(
            [
                w @ self.shape(abs(lag + u * self.shutter), exponents)
                for lag, (u, w) in enumerate(rules)
            ]
        )
        return mean - mean[0]


def filmed_motions(idata: xr.DataTree, tracks: Tracks) -> list[FilmedMotion]:
    """The states of a result. One that names no kinds of motion has Brownian states."""
    means = idata["states"].to_dataset().mean(("chain", "draw"))
    return [_filmed(means.isel(state=k), tracks) for k in range(means.sizes["state"])]


def relative_errors(idata: xr.DataTree, tracks: Tracks) -> np.ndarray:
    """(points, dims) the file's error of each point, over that of a typical point."""
    if tracks.errors is None:
        return np.ones(tracks.positions.shape)
    if "localization_error_z" not in idata["states"]:
        return tracks.errors / np.median(tracks.errors)
    lateral, axial = np.median(tracks.errors[:, :2]), np.median(tracks.errors[:, 2])
    return tracks.errors / [lateral, lateral, axial]


def allows_memory(idata: xr.DataTree) -> bool:
    """Whether the fit could give its states an exponent, and so tell memory from noise."""
    if "states" not in idata.children or "motion" not in idata["states"].variables:
        return False
    allowed = json.loads(idata.attrs.get("settings", "{}")).get("motion")
    return not allowed or "fractional" in allowed


def _filmed(state: xr.Dataset, tracks: Tracks) -> FilmedMotion:
    interval = tracks.frame_interval
    motion = str(state["motion"].item()) if "motion" in state else "brownian"
    size, exponent, curve = 2 * float(state["D"]) * interval, 1.0, None
    if motion == "fractional":
        exponent = float(state["exponent"])
        size = float(state["msd"].sel(lag=interval, method="nearest"))
    elif motion != "brownian":
        size, exponent, curve = _nearest_power_law(state["msd"], interval)
    error, shutter = _camera(state, tracks)
    # A state that the noise hides may have a D of 0, or under the paper's model a negative one.
    size = max(size, 1e-4 * error[0] ** 2, 1e-20)
    axes = np.array([float(state.get(f"D_{axis}", 1)) for axis in AXES[: tracks.dims]])
    axes = axes / axes.mean() if axes.min() > 0 else np.ones(tracks.dims)
    spread = float(state.get("spread", 0))
    return FilmedMotion(motion, size, exponent, curve, axes, error, shutter, spread)


def _nearest_power_law(msd: xr.DataArray, interval: float) -> tuple[float, float, Curve]:
    """Its value at one frame, its exponent, and the tabulated curve over that value."""
    known = np.log(msd["lag"].to_numpy() / interval)
    spline = CubicSpline(known, np.log(msd.to_numpy()))
    exponent, log_size = np.polyfit(np.log(_TEN_FRAMES), spline(np.log(_TEN_FRAMES)), 1)

    def curve(lags: np.ndarray) -> np.ndarray:
        wanted = np.log(np.maximum(lags, 1e-300))
        inside = np.clip(wanted, known[0], known[-1])
        return np.exp(spline(inside) + spline(inside, 1) * (wanted - inside) - log_size)

    return float(np.exp(log_size)), float(exponent), curve


def _camera(state: xr.Dataset, tracks: Tracks) -> tuple[np.ndarray, float]:
    interval = tracks.frame_interval
    shutter = float(state.get("exposure", tracks.exposure or 0)) / interval
    error = np.full(
        tracks.dims, float(state.get("localization_error", tracks.localization_error or 0))
    )
    error[2:] = float(state.get("localization_error_z", error[0]))
    if "localization_error" not in state and "step_variance" in state:
        # The paper's model has no camera. Its steps' variance is 2DΔt (1 - shutter / 3) + 2σ².
        variance = float(state["step_variance"])
        free = max(2 * float(state["D"]) * interval, 1e-6 * variance)
        shutter = max(shutter, min(3 * (1 - variance / free), 1))
        error[:] = np.sqrt(max(variance - free * (1 - shutter / 3), 0) / 2)
    return error, shutter
