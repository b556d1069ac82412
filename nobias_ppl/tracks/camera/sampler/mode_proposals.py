"""Sketches of the posterior's modes, and the moves that use them (samplers/camera.md, section 5).

A chart maps a mode, with its states sorted by D, to coordinates in which it is nearly a standard
normal. Hamiltonian Monte Carlo runs in those, and the charts together are a proposal for jumping
between modes and between state counts.
"""

from math import lgamma
from typing import NamedTuple, TypedDict

import numpy as np

from nobias_ppl.tracks.camera.sampler.target import Space, State

_DEGREES = 100
_TARGET_ACCEPTANCE = 0.8
_MAX_LEAPFROGS = 60


class Chart(TypedDict):
    """x = origin + log(1 + bend × y) / bend, where y = mean + root @ z.

    The bend straightens the long tail that the logarithm gives to a quantity near zero. A plain
    dict, so that a checkpoint can hold it.
    """

    n: int
    flags: tuple[int, ...]
    origin: np.ndarray
    bend: np.ndarray
    mean: np.ndarray
    root: np.ndarray
    whitener: np.ndarray
    log_volume: float
    log_weight: float
    step_size: float


class Position(NamedTuple):
    """A state in a chart's coordinates ``z``, with the log density and its gradient over those."""

    state: State
    z: np.ndarray
    log_density: float
    gradient: np.ndarray


def new_chart(state: State, covariance: np.ndarray, step_size: float = 0.5) -> Chart:
    """A straight chart about ``state``."""
    zeros = np.zeros(len(state.x))
    chart = {"n": state.n, "flags": state.flags, "origin": state.x, "bend": zeros + 1e-6}
    return reshaped({**chart, "log_weight": 0.0, "step_size": step_size}, zeros, covariance)  # type: ignore[typeddict-item]


def reshaped(chart: Chart, mean: np.ndarray, covariance: np.ndarray) -> Chart:
    root = np.linalg.cholesky(covariance)
    whitener, log_volume = np.ascontiguousarray(np.linalg.inv(root)), np.log(np.diag(root)).sum()
    return {
        **chart,
        "mean": mean,
        "root": root,
        "whitener": whitener,
        "log_volume": float(log_volume),
    }


def rough_scale(space: Space, state: State) -> np.ndarray:
    """A guess at each coordinate's spread that depends on the state only through its count."""
    scale = np.full(len(state.x), (1 + space.n_links / (50 * state.n**2)) ** -0.5)
    scale[space.columns[: state.n]] = (1 + space.n_links / (4 * state.n)) ** -0.5
    scale[space.columns[state.n :]] = 1
    return scale


def matching(charts: list[Chart], state: State) -> list[Chart]:
    return [chart for chart in charts if (chart["n"], chart["flags"]) == (state.n, state.flags)]


def _to_chart(chart: Chart, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """z, and log dy/dx for each coordinate."""
    log_slope = np.minimum(chart["bend"] * (x - chart["origin"]), 100)
    return chart["whitener"] @ (np.expm1(log_slope) / chart["bend"] - chart["mean"]), log_slope


def _from_chart(chart: Chart, z: np.ndarray) -> np.ndarray | None:
    """x, or None beyond the chart's edge."""
    bent = chart["bend"] * (chart["mean"] + chart["root"] @ z)
    return chart["origin"] + np.log1p(bent) / chart["bend"] if bent.min(initial=0) > -1 else None


def locate(space: Space, chart: Chart, state: State) -> Position | None:
    """None if the state has no density."""
    state = state if state.gradient is not None else space.evaluate(state, gradient=True)
    if state.gradient is None:
        return None
    z, log_slope = _to_chart(chart, state.x)
    gradient = ((state.gradient - chart["bend"]) * np.exp(-log_slope)) @ chart["root"]
    return Position(state, z, state.log_density - log_slope.sum() + chart["log_volume"], gradient)


def _visit(space: Space, chart: Chart, slots: np.ndarray, z: np.ndarray) -> Position | None:
    x = _from_chart(chart, z)
    return None if x is None else locate(space, chart, State(slots, chart["flags"], x))


def _log_densities(charts: list[Chart], x: np.ndarray) -> np.ndarray:
    """Each chart's weight times its density, which is Student's t in z."""
    power = (_DEGREES + len(x)) / 2
    constant = lgamma(power) - lgamma(_DEGREES / 2) - len(x) / 2 * np.log(_DEGREES * np.pi)
    result = np.empty(len(charts))
    for index, chart in enumerate(charts):
        z, log_slope = _to_chart(chart, x)
        jacobian = log_slope.sum() - chart["log_volume"]
        result[index] = chart["log_weight"] + jacobian - power * np.log1p(z @ z / _DEGREES)
    return result + constant


def _log_shares(charts: list[Chart], x: np.ndarray) -> np.ndarray:
    if len(charts) == 1:
        return np.zeros(1)
    densities = _log_densities(charts, x)
    return densities - np.logaddexp.reduce(densities)


def _pick(log_weights: np.ndarray, rng: np.random.Generator) -> int:
    return int(np.argmax(log_weights + rng.gumbel(size=len(log_weights))))


def hamiltonian(
    space: Space,
    state: State,
    charts: list[Chart],
    rng: np.random.Generator,
    learning_rate: float = 0,
) -> tuple[State, float]:
    """One trajectory in a nearby chart. Returns the state and the chance of acceptance.

    The chart is an auxiliary variable, so its conditional probability enters the ratio.
    """
    charts = matching(charts, state)
    if not charts:
        covariance = np.diag(rough_scale(space, state) ** 2)
        charts = [new_chart(state, covariance, float(np.exp(rng.uniform(-2, 0))))]
        charts[0]["origin"] = np.zeros(len(state.x))
    shares = _log_shares(charts, state.x)
    index = _pick(shares, rng)
    chart = charts[index]
    # Now and then a much smaller step, which gets a chain out of a narrow corner.
    size = chart["step_size"] * (
        rng.uniform(0.8, 1.2) if rng.random() < 0.9 else rng.uniform(0.1, 0.5)
    )
    leapfrogs = min(_MAX_LEAPFROGS, int(np.ceil(rng.uniform(1.2, 2.2) / chart["step_size"])))

    here = there = locate(space, chart, state)
    if here is None:
        return state, 0.0
    momentum = rng.normal(size=len(state.x))
    log_ratio = momentum @ momentum / 2 - here.log_density
    for _ in range(leapfrogs):
        if there is not None:
            momentum += size / 2 * there.gradient
            there = _visit(space, chart, state.slots, there.z + size * momentum)
        if there is not None:
            momentum += size / 2 * there.gradient
    log_ratio += -np.inf if there is None else there.log_density - momentum @ momentum / 2
    log_ratio = np.nan_to_num(log_ratio, nan=-np.inf)
    change = np.exp(learning_rate * (np.exp(np.minimum(0, log_ratio)) - _TARGET_ACCEPTANCE))
    chart["step_size"] = min(max(float(chart["step_size"] * change), 1e-3), 1.5)
    if there is None or not there.state.is_sorted:
        return here.state, 0.0
    chance = float(
        np.exp(min(0, log_ratio + _log_shares(charts, there.state.x)[index] - shares[index]))
    )
    return (there if rng.random() < chance else here).state, chance


def _log_proposal(charts: list[Chart], state: State) -> float:
    """The density of ``jump`` over the model's own values: n! ways to deal the components."""
    densities = _log_densities(matching(charts, state), state.x)
    return float(np.logaddexp.reduce(densities, initial=-np.inf)) - lgamma(state.n + 1)


def jump(space: Space, state: State, charts: list[Chart], rng: np.random.Generator) -> State:
    """An independent proposal from the charts, at any of their state counts."""
    log_back = _log_proposal(charts, state)
    if log_back == -np.inf:
        return state
    chart = charts[_pick(np.array([chart["log_weight"] for chart in charts]), rng)]
    z = rng.normal(size=len(chart["mean"])) * np.sqrt(_DEGREES / rng.chisquare(_DEGREES))
    if (x := _from_chart(chart, z)) is None:
        return state
    new = space.evaluate(State(rng.permutation(chart["n"]), chart["flags"], x))
    if not new.is_sorted:
        return state
    log_ratio = new.log_density - _log_proposal(charts, new) - state.log_density + log_back
    return new if -rng.exponential() < log_ratio else state
