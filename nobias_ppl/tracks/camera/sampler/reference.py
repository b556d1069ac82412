"""The priors as tables, entry by entry, for the values that the likelihood does not read.

They are exact where the priors are independent. Elsewhere they only make a poorer proposal.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import make_interp_spline
from scipy.special import log_softmax

from nobias_ppl.tracks.camera.sampler.target import State, Target

_CELLS, _REACH = 256, 3.0
"""A value is centre + scale × reach × tan(angle), and the angles are cut into equal cells."""
_KNOTS = np.sinh(np.linspace(-3.2, 3.2, 41))
_LOG_FLOOR = -25.0


class Reference(NamedTuple):
    """Each continuous value's mode, width and (values, cells) table, and each choice's chances.

    ``ends`` is the running sum of the flattened table, so value k has the range from k to k + 1.
    """

    centre: np.ndarray
    scale: np.ndarray
    log_cells: np.ndarray
    ends: np.ndarray
    log_options: np.ndarray

    def log_densities(self, x: np.ndarray) -> np.ndarray:
        """For each continuous value. They are the first along the last axis of ``x``."""
        width = _REACH * self.scale
        tangent = (x[..., : len(width)] - self.centre) / width
        cell = np.minimum(np.arctan(tangent) * (_CELLS / np.pi) + _CELLS / 2, _CELLS - 1)
        logs = self.log_cells[np.arange(len(width)), cell.astype(int)]
        return logs - np.log(np.pi / _CELLS * width * (1 + tangent * tangent))

    def log_choices(self, state: State, entries: np.ndarray) -> float:
        return self.log_options[entries, state.choices[entries]].sum()

    def draw(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        chance, within = rng.random((2, len(values)))
        cell = self.ends.searchsorted(values + chance) % _CELLS + within
        return self.centre[values] + _REACH * self.scale[values] * _tangent(cell)


def _tangent(cell: np.ndarray) -> np.ndarray:
    return np.tan(np.pi * (cell / _CELLS - 0.5))


def find_reference(target: Target, state: State) -> Reference:
    """The priors near a state of positive density. Every entry moves at once."""
    n_values, start = target.n_values, state.x[: target.n_values]
    state, scale = target.prior(state, True), np.ones(n_values)
    for _ in range(8 if state.gradient is not None else 0):
        assert state.gradient is not None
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
            log_options[entry, option] = target.log_factors(state.chosen(entry, option))
    cells = _log_cells(target, state, scale)
    ends = np.exp(cells).cumsum()
    return Reference(state.x[:n_values], scale, cells, ends, log_softmax(log_options, 1))


def _log_cells(target: Target, state: State, scale: np.ndarray) -> np.ndarray:
    """By integrating the priors' gradient. Where that fails, a normal stands in."""
    steps = np.pad(np.outer(_KNOTS, scale), [(0, 0), (0, len(state.x) - len(scale))])
    slopes = np.array([target.factor_slopes(replace(state, x=state.x + x)) for x in steps]) * scale
    slopes = np.where(np.abs(slopes) < 1e3, slopes, -_KNOTS[:, None])
    tangent = _tangent(np.arange(_CELLS) + 0.5)
    z = _REACH * tangent
    slopes = make_interp_spline(_KNOTS, slopes, 1)(z.clip(_KNOTS[0], _KNOTS[-1]))
    logs = log_softmax(cumulative_trapezoid(slopes.T, z, initial=0) + np.log1p(tangent**2), 1)
    return log_softmax(np.maximum(logs, _LOG_FLOOR), 1)


def pick(log_weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An index along the last axis, drawn in proportion to the weights."""
    return (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=-1)
