"""The values that no state is using, such as the exponent of a Brownian state.

The likelihood does not read them, so they follow their priors. Each gets a *reference*
distribution close to that prior, from which it is proposed (samplers/camera.md, section 5).
"""

from dataclasses import replace
from typing import TypedDict

import numpy as np
from scipy.special import log_softmax

from nobias_ppl.tracks.camera.sampler.target import State, Target


class Reference(TypedDict):
    """Independent normals for the continuous values, and (entries, options) log-probabilities."""

    centre: np.ndarray
    scale: np.ndarray
    log_options: np.ndarray


def find_reference(target: Target, state: State) -> Reference:
    """The priors' mode and curvature, entry by entry, near a state of positive density."""
    n_values, start = target.n_values, state.x[: target.n_values]
    state, scale = target.prior(state, True), np.ones(n_values)
    for _ in range(8 if state.gradient is not None else 0):
        assert state.gradient is not None
        # Every entry moves at once, which is exact for the usual independent priors.
        nudged = state.x + 0.05 * (np.arange(len(state.x)) < n_values)
        if (there := target.prior(replace(state, x=nudged), True).gradient) is None:
            break
        bend = (state.gradient - there)[:n_values] / 0.05
        scale = np.clip(bend, 1 / 9, 1e8) ** -0.5
        step = np.clip(scale**2 * state.gradient[:n_values], -1, 1)
        x = np.append(np.clip(state.x[:n_values] + step, start - 5, start + 5), state.x[n_values:])
        new = target.prior(replace(state, x=x), True)
        if not new.log_density > state.log_density + 1e-6:
            break
        state = new
    log_options = np.full((len(target.options), target.options.max(initial=1)), -np.inf)
    for entry, count in enumerate(target.options):
        for option in range(count):
            log_options[entry, option] = target.log_factors(chosen(state, entry, option))
    return {
        "centre": state.x[:n_values],
        "scale": scale,
        "log_options": log_softmax(log_options, 1),
    }


def chosen(state: State, entry: int, option: int) -> State:
    choices = state.choices.copy()
    choices[entry] = option
    return State(state.slots, choices, state.x)


def draw_choices(reference: Reference, entries: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    logs = reference["log_options"][entries]
    return (logs + rng.gumbel(size=logs.shape)).argmax(axis=1)


def log_choices(reference: Reference, entries: np.ndarray, state: State) -> float:
    return float(reference["log_options"][entries, state.choices[entries]].sum())


def refresh_idle(
    target: Target, state: State, active: np.ndarray, reference: Reference, rng: np.random.Generator
) -> State:
    """Elliptical slice sampling (Murray, Adams and MacKay 2010), then fresh unused choices."""
    idle = np.flatnonzero(~active)
    centre, scale = reference["centre"][idle], reference["scale"][idle]
    z, other = (state.x[idle] - centre) / scale, rng.normal(size=len(idle))
    level = state.log_density + z @ z / 2 - rng.exponential()
    high = angle = rng.uniform(0, 2 * np.pi)
    low = high - 2 * np.pi
    while len(idle) and high - low > 1e-3:
        x, turned = state.x.copy(), z * np.cos(angle) + other * np.sin(angle)
        x[idle] = centre + scale * turned
        new = target.moved(state, x, gradient=False)
        if new.is_sorted and new.log_density + turned @ turned / 2 > level:
            state = new
            break
        low, high = (angle, high) if angle < 0 else (low, angle)
        angle = rng.uniform(low, high)

    entries = target.choice_columns[state.n :].ravel()
    if not len(entries):
        return state
    choices = state.choices.copy()
    choices[entries] = draw_choices(reference, entries, rng)
    new = target.evaluate(replace(state, choices=choices))
    old_weight, new_weight = (
        s.log_density - log_choices(reference, entries, s) for s in (state, new)
    )
    return new if new.is_sorted and -rng.exponential() < new_weight - old_weight else state
