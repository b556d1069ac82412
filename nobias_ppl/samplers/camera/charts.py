"""Moves that use Gaussian sketches of the posterior's modes (samplers/camera.md, section 5).

A chart sketches one mode, with its states sorted by D. It gives Hamiltonian Monte Carlo a metric,
and the set of charts is a proposal for jumping between modes and between state counts.
"""

from math import lgamma
from typing import TypedDict

import numpy as np

from nobias_ppl.samplers.camera.space import Space, State

_DEGREES = 30
_TARGET_ACCEPTANCE = 0.8
_MAX_LEAPFROGS = 60


class Chart(TypedDict):
    """A plain dict, so that a checkpoint can hold it."""

    n: int
    flags: tuple[int, ...]
    mean: np.ndarray
    root: np.ndarray  # root @ root.T is the covariance
    whitener: np.ndarray
    log_volume: float
    log_weight: float
    step_size: float


def new_chart(
    state: State, mean: np.ndarray, covariance: np.ndarray, step_size: float = 0.5
) -> Chart:
    root = np.linalg.cholesky(covariance)
    log_volume = float(np.log(np.diag(root)).sum())
    return Chart(
        n=state.n,
        flags=state.flags,
        mean=mean,
        root=root,
        whitener=np.ascontiguousarray(np.linalg.inv(root)),
        log_volume=log_volume,
        log_weight=0.0,
        step_size=step_size,
    )


def rough_scale(space: Space, state: State) -> np.ndarray:
    """A guess at each coordinate's spread that depends on the state only through its count."""
    scale = np.full(len(state.x), (1 + space.n_links / (50 * state.n**2)) ** -0.5)
    scale[space.columns[: state.n]] = (1 + space.n_links / (4 * state.n)) ** -0.5
    scale[space.columns[state.n :]] = 1
    return scale


def matching(charts: list[Chart], state: State) -> list[Chart]:
    return [chart for chart in charts if (chart["n"], chart["flags"]) == (state.n, state.flags)]


def _log_densities(charts: list[Chart], x: np.ndarray) -> np.ndarray:
    """Each chart's weight times its Student-t density."""
    power = (_DEGREES + len(x)) / 2
    constant = lgamma(power) - lgamma(_DEGREES / 2) - len(x) / 2 * np.log(_DEGREES * np.pi)
    result = np.empty(len(charts))
    for index, chart in enumerate(charts):
        white = chart["whitener"] @ (x - chart["mean"])
        result[index] = (
            chart["log_weight"] - chart["log_volume"] - power * np.log1p(white @ white / _DEGREES)
        )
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
    """One trajectory in the metric of a nearby chart. Returns the state and the acceptance chance.

    The chart is an auxiliary variable, so its conditional probability enters the ratio.
    """
    charts = matching(charts, state)
    if not charts:
        covariance = np.diag(rough_scale(space, state) ** 2)
        charts = [new_chart(state, state.x, covariance, float(np.exp(rng.uniform(-2, 0))))]
    shares = _log_shares(charts, state.x)
    index = _pick(shares, rng)
    chart = charts[index]
    # Now and then a much smaller step, which gets a chain out of a narrow corner.
    size = chart["step_size"] * (
        rng.uniform(0.8, 1.2) if rng.random() < 0.9 else rng.uniform(0.1, 0.5)
    )
    leapfrogs = min(_MAX_LEAPFROGS, int(np.ceil(rng.uniform(1.2, 2.4) / chart["step_size"])))
    root = size * chart["root"]

    new = state = state if state.gradient is not None else space.evaluate(state, gradient=True)
    momentum = rng.normal(size=len(state.x))
    start = state.log_density - momentum @ momentum / 2 + shares[index]
    for _ in range(leapfrogs):
        if new.gradient is None:
            break
        momentum += new.gradient @ root / 2
        new = space.evaluate(State(new.slots, new.flags, new.x + root @ momentum), gradient=True)
        if new.gradient is not None:
            momentum += new.gradient @ root / 2
    chance = 0.0
    if new.gradient is not None:
        chance = float(
            np.exp(min(0, new.log_density - momentum @ momentum / 2 - start + shares[index]))
        )
        chart["step_size"] *= float(np.exp(learning_rate * (chance - _TARGET_ACCEPTANCE)))
        end = new.log_density - momentum @ momentum / 2 + _log_shares(charts, new.x)[index]
        chance = float(np.exp(min(0, end - start))) * new.is_sorted
    else:
        chart["step_size"] *= float(np.exp(-learning_rate * _TARGET_ACCEPTANCE))
    chart["step_size"] = min(max(chart["step_size"], 1e-3), 1.5)
    return (new if rng.random() < chance else state), chance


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
    white = rng.normal(size=len(chart["mean"])) * np.sqrt(_DEGREES / rng.chisquare(_DEGREES))
    proposal = State(
        rng.permutation(chart["n"]), chart["flags"], chart["mean"] + chart["root"] @ white
    )
    new = space.evaluate(proposal)
    if not new.is_sorted:
        return state
    log_ratio = new.log_density - _log_proposal(charts, new) - state.log_density + log_back
    return new if -rng.exponential() < log_ratio else state
