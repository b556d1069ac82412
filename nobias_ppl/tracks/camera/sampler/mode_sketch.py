"""A sketch of one mode of the posterior: coordinates in which it is nearly a standard normal.

samplers/camera.md, section 5. A poor sketch slows a chain, and cannot bias it.
"""

from dataclasses import replace
from typing import NamedTuple, TypedDict

import numpy as np
from scipy.special import expit, log_expit, logit

from nobias_ppl.tracks.camera.sampler.curvature import Peak, along, invert
from nobias_ppl.tracks.camera.sampler.idle import Reference
from nobias_ppl.tracks.camera.sampler.target import State, Target

_STRAIGHT = 1e-6
_RIDGE_RATIO = 3.0
_STEEPEST = 15.0
"""A steeper gradient so near the mode is a local cliff, and says nothing of the width."""
_OLD_DRAWS = 15
"""How many draws a sketch's present shape is worth."""


class Sketch(TypedDict):
    """The active coordinates are x(y), where y = mean + root @ z lies between ``low`` and ``high``.

    Each y is (exp(bend × (x - origin)) - 1) / bend, which straightens the long tail that a
    logarithm gives to a quantity near zero. Where ``logistic`` is set, y is the variable's own
    place between its bounds. A plain dict, so that a checkpoint can hold it.
    """

    key: tuple[int, ...]
    slots: tuple[int, ...]
    active: np.ndarray
    origin: np.ndarray
    bend: np.ndarray
    logistic: np.ndarray
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    root: np.ndarray
    whitener: np.ndarray
    log_volume: float
    log_evidence: float
    log_weight: float
    step_size: float
    redraw_rate: float


class Position(NamedTuple):
    """A state in a sketch's coordinates ``z``, with the log density and its gradient over those."""

    state: State
    z: np.ndarray
    log_density: float
    gradient: np.ndarray


def _straighten(sketch: Sketch, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """y, log dy/dx, and the derivative of that logarithm."""
    x, bend = x[sketch["active"]], sketch["bend"]
    log_slope = np.minimum(bend * (x - sketch["origin"]), 100)
    y = np.expm1(log_slope) / bend
    if len(at := sketch["logistic"]):
        bend, y[at], log_slope[at] = bend.copy(), expit(x[at]), log_expit(x[at]) + log_expit(-x[at])
        bend[at] = 1 - 2 * y[at]
    return y, log_slope, bend


def whiten(sketch: Sketch, x: np.ndarray) -> tuple[np.ndarray, float]:
    """z, and the log of the determinant of dz/dx."""
    y, log_slope, _ = _straighten(sketch, x)
    return sketch["whitener"] @ (y - sketch["mean"]), log_slope.sum() - sketch["log_volume"]


def place(sketch: Sketch, z: np.ndarray, x: np.ndarray) -> np.ndarray | None:
    """``x`` with its active coordinates set from ``z``, or None beyond the sketch's edge."""
    y = sketch["mean"] + sketch["root"] @ z
    if not ((y > sketch["low"]) & (y < sketch["high"])).all():
        return None
    values = sketch["origin"] + np.log1p(sketch["bend"] * y) / sketch["bend"]
    if len(at := sketch["logistic"]):
        values[at] = logit(y[at])
    x = x.copy()
    x[sketch["active"]] = values
    return x


def locate(target: Target, sketch: Sketch, state: State) -> Position | None:
    """None if the state has no density."""
    state = state if state.gradient is not None else target.evaluate(state, gradient=True)
    if state.gradient is None:
        return None
    y, log_slope, bend = _straighten(sketch, state.x)
    gradient = ((state.gradient[sketch["active"]] - bend) * np.exp(-log_slope)) @ sketch["root"]
    log_density = state.log_density - log_slope.sum() + sketch["log_volume"]
    return Position(state, sketch["whitener"] @ (y - sketch["mean"]), log_density, gradient)


def visit(target: Target, sketch: Sketch, like: State, z: np.ndarray) -> Position | None:
    x = place(sketch, z, like.x)
    return None if x is None else locate(target, sketch, State(like.slots, like.choices, x))


def _reshaped(sketch: Sketch, mean: np.ndarray, covariance: np.ndarray) -> Sketch:
    root = np.linalg.cholesky(covariance)
    whitener, log_volume = np.ascontiguousarray(np.linalg.inv(root)), np.log(np.diag(root)).sum()
    shape = {"mean": mean, "root": root, "whitener": whitener, "log_volume": float(log_volume)}
    return {**sketch, **shape}  # type: ignore[typeddict-item]


def _sketch(target: Target, peak: Peak, bend: np.ndarray, logistic: np.ndarray) -> Sketch:
    state, active, covariance = peak
    bend = np.where(logistic | (np.abs(bend) < _STRAIGHT), _STRAIGHT, bend)
    sketch: Sketch = {  # type: ignore[typeddict-item]
        "key": target.key(state),
        "slots": state.slots,
        "active": active,
        "origin": state.x[active],
        "bend": bend,
        "logistic": np.flatnonzero(logistic),
        "low": np.where(logistic, 0, np.where(bend > 0, -1 / bend, -np.inf)),
        "high": np.where(logistic, 1, np.where(bend < 0, -1 / bend, np.inf)),
        "log_evidence": 0.0,
        "log_weight": 0.0,
        "step_size": 0.7,
        "redraw_rate": 0.4,
    }
    y, log_slope, _ = _straighten(sketch, state.x)
    return _reshaped(sketch, y, covariance * np.exp(log_slope + log_slope[:, None]))


def rough_sketch(target: Target, state: State, reference: Reference, step_size: float) -> Sketch:
    """For a state that warm-up did not foresee. It depends on the state only through its count."""
    scale = np.full(len(state.x), (1 + target.n_links / (50 * state.n**2)) ** -0.5)
    scale[target.columns[: state.n]] = (1 + target.n_links / (4 * state.n)) ** -0.5
    scale[: target.n_values] = np.minimum(scale[: target.n_values], reference["scale"])
    active = target.in_use(state)
    origin = State(state.slots, state.choices, np.zeros(len(scale)))
    peak = Peak(origin, active, np.diag(scale[active] ** 2))
    sketch = _sketch(target, peak, 0 * scale[active], np.zeros(active.sum(), bool))
    return {**sketch, "step_size": step_size}


def fit_sketch(target: Target, peak: Peak) -> Sketch:
    """Bend each coordinate to remove its skew, and then fit the normal across its whole width."""
    state, active, covariance = peak
    wide, narrow = np.sqrt(np.diag(covariance)), np.diag(np.linalg.inv(covariance)) ** -0.5
    state, skew = target.evaluate(state, True), np.zeros(len(wide))
    assert state.gradient is not None
    for index in np.flatnonzero(wide > 0.04):
        step = 1.5 * min(narrow[index], 1) * (np.arange(len(wide)) == index)
        up, down = (target.moved(state, along(state, active, x)).gradient for x in (step, -step))
        if up is not None and down is not None:
            second, third = (x[active][index] for x in (down - up, 2 * state.gradient - up - down))
            skew[index] = 2 * third / (step[index] * max(second, 1e-9))
    # A third of the skew gives a gamma variable's cube root, which is close to normal.
    most = np.clip(0.3 / wide, 0.3, 2)
    bend = np.clip(skew / 3, -most, most)
    # A thin ridge, as between noise and blur in one state, is straight in the coefficients.
    ridge = wide > _RIDGE_RATIO * narrow
    bounded = np.append(target.bounded, np.zeros(len(active) - target.n_values, bool))[active]
    logistic = ridge & bounded & (wide > 0.3)
    for index in np.flatnonzero(ridge & ~logistic & logistic.any()):
        bend[index] = _power(target, state, np.flatnonzero(active)[index])
    sketch = _sketch(target, peak, bend, logistic)
    for _ in range(3):
        sketch, change = _refit(target, sketch, state)
        if change < 0.5:
            break
    return sketch


def _power(target: Target, state: State, index: int) -> float:
    """The bend in which the filter's coefficients are most nearly linear: 2 for a log σ."""
    steps = (0.01 * sign * (np.arange(len(state.x)) == index) for sign in (-1, 0, 1))
    values = [target.prior(replace(state, x=state.x + step)).values for step in steps]
    if not all(values):
        return 0.0
    low, middle, high = (target.data[0].coefficients(value[0]) for value in values)
    slope = (high - low) / 0.02
    return float(
        np.clip((high - 2 * middle + low) / 0.01**2 @ slope / (slope @ slope + 1e-300), -2, 2)
    )


def _refit(target: Target, sketch: Sketch, state: State) -> tuple[Sketch, float]:
    """One step toward the normal whose mean gradient and curvature are the posterior's.

    Returns it with the largest change of a log variance.
    """
    size = len(sketch["mean"])
    centre = visit(target, sketch, state, np.zeros(size))
    if centre is None or not size or np.abs(centre.gradient).max() > _STEEPEST:
        return sketch, 0.0
    precision, slope = np.eye(size), centre.gradient.copy()
    for index, axis in enumerate(np.eye(size)):
        for reach in (1.0, 0.3, 0.05):
            up, down = (visit(target, sketch, state, sign * reach * axis) for sign in (1, -1))
            if up and down and max(np.abs(x.gradient).max() for x in (up, down)) < _STEEPEST:
                precision[index] = (down.gradient - up.gradient) / (2 * reach)
                slope += (up.gradient + down.gradient) / 2 - centre.gradient
                break
    covariance = invert(precision, 2.0)
    shift = covariance @ slope
    shift *= min(1, 1.5 / max(np.abs(shift).max(), 1e-9))
    while visit(target, sketch, state, shift) is None:
        shift /= 2
    root = sketch["root"]
    whole = root @ covariance @ root.T
    # Between two bounds, no density is wider than the even one.
    shrink = np.minimum(1, (sketch["high"] - sketch["low"]) / np.sqrt(12 * np.diag(whole)))
    for index in np.flatnonzero(shrink < 1).tolist():
        whole -= (
            (1 - shrink[index] ** 2) * np.outer(whole[index], whole[index]) / whole[index, index]
        )
    change = np.abs(np.log(np.linalg.eigvalsh(covariance))).max()
    return _reshaped(sketch, sketch["mean"] + root @ shift, whole), float(change)


def learn_shape(target: Target, sketch: Sketch, states: list[State]) -> Sketch:
    """The sketch moved toward some draws of its mode, which have their gradients.

    A normal's covariance S solves S Cov(gradient) S = Cov(z), which few draws estimate well.
    """
    places = [place for state in states if (place := locate(target, sketch, state))]
    if not places:
        return sketch
    z, slopes = np.array([p.z for p in places]), np.array([p.gradient for p in places])
    slopes = np.clip(slopes, -_STEEPEST / 2, _STEEPEST / 2)
    shift = z.sum(axis=0) / (len(z) + _OLD_DRAWS)
    spread, steepness = (
        x.T @ x + _OLD_DRAWS * np.eye(z.shape[1]) for x in (z - shift, slopes - slopes.mean(axis=0))
    )
    lower = np.linalg.cholesky(steepness)
    values, vectors = np.linalg.eigh(lower.T @ spread @ lower)
    root = sketch["root"] @ np.linalg.solve(lower.T, vectors * values**0.25)
    return _reshaped(sketch, sketch["mean"] + sketch["root"] @ shift, root @ root.T)
