"""The camera block of a model as a density over real vectors, one space for each state count."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from nobias_ppl.inference.model_graph import ModelFactors, Point
from nobias_ppl.tracks.camera.kernels.packed_links import PackedCamera, Value
from nobias_ppl.tracks.camera.likelihood import Setup
from nobias_ppl.tracks.camera.sampler.graph_reuse import reused
from nobias_ppl.tracks.camera.sampler.variables import Block, Packed, n_options
from nobias_ppl.tracks.hdp import dirichlet_rows
from nobias_ppl.tracks.hdp.block import parameters
from nobias_ppl.tracks.likelihood import observed_links

_SMALLEST_LOG = -690.0
"""Below this a probability underflows in the stored point."""

Likelihood = Callable[[int, Value], tuple[float, Value | None]]
"""From a likelihood's number and its parameters to its logarithm, and perhaps the gradient."""


class Rows(NamedTuple):
    """The HDP's log-probabilities: β and each π₀, then each π."""

    vectors: np.ndarray  # (vectors, states)
    matrices: np.ndarray  # (matrices, states, states)


@dataclass(frozen=True)
class State:
    """A value of the block, with its states listed in an order of the sampler's choosing.

    Attributes:
        slots: the model's component for each state.
        choices: the entries of the discrete variables.
        x: the continuous variables as PyMC transforms them, then the HDP's log-ratios.
        log_density, gradient, values, sizes: set by ``Target.evaluate``. ``values`` are each
            likelihood's parameters, and the states are sorted by their ``sizes``.
    """

    slots: tuple[int, ...]
    choices: np.ndarray
    x: np.ndarray
    log_density: float = -np.inf
    gradient: np.ndarray | None = None
    values: tuple[Value, ...] = ()
    sizes: tuple[float, ...] = ()

    @property
    def n(self) -> int:
        return len(self.slots)

    @cached_property
    def order(self) -> list[int]:
        return sorted(range(self.n), key=lambda k: (self.sizes[k], self.slots[k]))

    @property
    def is_sorted(self) -> bool:
        return bool(self.values) and self.order == list(range(self.n))

    def chosen(self, entry: int, option: int) -> "State":
        choices = self.choices.copy()
        choices[entry] = option
        return State(self.slots, choices, self.x)


class _Places(NamedTuple):
    """For one listing of the states, where things lie in the model's own arrays."""

    x: np.ndarray  # each value's place in the buffer
    choices: np.ndarray
    rows: np.ndarray  # (rows, states) in the buffer
    hyper: np.ndarray  # (rows, 2) in the outputs
    vectors: np.ndarray  # (likelihoods, parameters) in the outputs


class Target:
    """The variables that feed the ``CameraTracks`` likelihoods, and their joint log density.

    Priors, Potentials and the way in which variables become parameters all come from the model's
    graph. Only the HDP's density and the likelihood are computed by kernels directly. Without an
    HDP the states keep the model's order, since nothing says how to permute its variables.
    """

    def __init__(
        self, model: pm.Model, block: Block, owned: list[Any], reuse: Hashable = None
    ) -> None:
        self.block, self.count = block, block.count
        self.setups: list[Setup] = [rv.owner.op.setup for rv in block.likelihoods]
        self.data: list[PackedCamera] = [
            setup.observing(observed_links(model, rv))
            for rv, setup in zip(block.likelihoods, self.setups, strict=True)
        ]
        self.layout = self.setups[0].layout
        self.max_states = length = self.layout.slots
        continuous = [rv for rv in block.inputs if rv in owned and not n_options(rv)]
        discrete = [rv for rv in block.inputs if rv in owned and n_options(rv)]
        flat = [*block.hyper, *(parameters(rv)[1] for rv in block.likelihoods)]
        self._n_hyper = sum(2 * (length if rv.ndim == 2 else 1) for rv in block.rows)
        size = self._n_hyper + self.layout.size * len(self.setups)
        factors = [
            pt.specify_shape(parameters(rv)[2], (len(setup.links.point), length, length))
            for rv, setup in zip(block.likelihoods, self.setups, strict=True)
            if setup.by_link
        ]
        compile_factors = partial(
            ModelFactors,
            model,
            owned,
            skip=[*block.rows, *block.likelihoods],
            outputs=[pt.specify_shape(pt.concatenate(flat), size), *factors],
            wrt=[*continuous, *block.rows],
        )
        self._factors = reused(model, reuse, compile_factors) if reuse else compile_factors()
        owned_names = {model.rvs_to_values[rv].name for rv in owned}
        self._others = [name for name in self._factors.names if name not in owned_names]

        self._point = point = _blank_point(model)
        slot_dim = (
            model.named_vars_to_dims.get(block.rows[0].name, [None])[0] if block.hdp else None
        )
        self._values = Packed(model, [*continuous, *block.rows], point, length, slot_dim, float)
        self._choices = Packed(model, discrete, point, length, slot_dim, np.int64)
        self.names = [variable.name for variable in continuous]
        self.n_values = int(self._values.offsets[len(continuous)])
        own = self._values.columns
        self.columns = own[:, own[0] < self.n_values]
        """(components, entries) where each component's own values are in ``x``."""
        self.choice_columns = self._choices.columns
        self.options = self._choices.each_entry([n_options(rv) for rv in discrete]).astype(int)
        bounded = [_is_bounded(model, rv) for rv in (*continuous, *block.rows)]
        self._bounded = self._values.each_entry(bounded)[: self.n_values].astype(bool)
        self._n_vectors = sum(rv.ndim == 1 for rv in block.rows)
        self._n_matrices = len(block.rows) - self._n_vectors
        self._owns = [
            np.array([-1] * self._n_vectors + [*range(n)] * self._n_matrices, np.int64)
            for n in range(length + 1)
        ]
        unused = [np.eye(length).ravel() if rv.ndim == 2 else np.zeros(length) for rv in block.rows]
        self._unused_rows = np.concatenate([[], *unused])
        self.counts = range(1, length + 1)
        if self.count is None:
            fixed = int(parameters(block.likelihoods[0])[0].eval(mode="FAST_COMPILE"))
            self.counts = range(fixed, fixed + 1)
        self._used = {
            n: (
                np.delete(np.arange(self.length(n)), self.columns[n:].ravel()),
                np.delete(np.arange(len(self.options)), self.choice_columns[n:].ravel()),
            )
            for n in self.counts
        }
        self._places: dict[tuple[int, ...], _Places] = {}
        self._point |= self._values.views() | self._choices.views()
        self.evaluations = 0
        self.tether: tuple[int, float, float] | None = None
        """A coordinate, a centre and a width: a normal factor by which the search holds it."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        for packed in (self._values, self._choices):  # Pickling turns views into copies.
            packed.buffer = packed.buffer.copy()
            self._point |= packed.views()

    @property
    def n_links(self) -> int:
        return sum(data.n_links for data in self.data)

    @property
    def reads_others(self) -> bool:
        return bool(self._others)

    def rows(self, state: State) -> Rows:
        logs = dirichlet_rows.log_probabilities(
            state.x[self.n_values :], self._owns[state.n], state.n
        )
        return Rows(logs[: self._n_vectors], logs[self._n_vectors :].reshape(-1, state.n, state.n))

    def build(self, slots: Any, choices: np.ndarray, values: np.ndarray, rows: Rows) -> State:
        """A state, not yet evaluated. ``rows`` need not be normalised."""
        logs = np.concatenate([rows.vectors, *rows.matrices])
        pivot = np.arange(len(slots)) == np.maximum(self._owns[len(slots)], 0)[:, None]
        ratios = (logs - logs[pivot][:, None])[~pivot]
        x = np.concatenate([values[: self.n_values], ratios])
        return State(tuple(map(int, slots)), choices, x)

    def even_rows(self, n: int) -> Rows:
        sticky = np.tile(np.log(0.05 / n + 0.95 * np.eye(n)), (self._n_matrices, 1, 1))
        return Rows(np.zeros((self._n_vectors, n)), sticky)

    def key(self, state: State) -> tuple[int, ...]:
        """The count, and the discrete values that are in use."""
        choices = state.choices.copy()
        choices[self.choice_columns[state.n :]] = -1
        return state.n, *choices.tolist()

    def reorder(self, state: State, order: Any) -> State:
        """The same value of the model, with its states listed in another order."""
        values = state.x.copy()
        choices = state.choices.copy()
        vectors, matrices = self.rows(state)
        values[self.columns[: state.n]] = state.x[self.columns[order]]
        choices[self.choice_columns[: state.n]] = state.choices[self.choice_columns[order]]
        rows = Rows(vectors[:, order], matrices[:, order][:, :, order])
        return self.build([state.slots[k] for k in order], choices, values, rows)

    def sort(self, state: State) -> State:
        """An evaluated state, listed from slow to fast."""
        if state.is_sorted or not state.values:
            return state
        return self.evaluate(self.reorder(state, state.order))

    def _places_of(self, slots: tuple[int, ...]) -> _Places:
        if slots not in self._places:
            listed, n, length = list(slots), len(slots), self.max_states
            x, choices = np.arange(self.n_values), np.arange(len(self.options))
            x[self.columns[:n]] = self.columns[listed]
            choices[self.choice_columns[:n]] = self.choice_columns[listed]
            starts = self._n_vectors + length * np.arange(self._n_matrices)[:, None]
            rows = np.concatenate([np.arange(self._n_vectors), (starts + listed).ravel()])[:, None]
            vectors = self._n_hyper + self.layout.size * np.arange(len(self.data))[:, None]
            self._places[slots] = _Places(
                x,
                choices,
                self.n_values + length * rows + listed,
                2 * rows + [0, 1],
                vectors + self.layout.select(slots),
            )
        return self._places[slots]

    def _load(self, state: State) -> tuple[_Places, np.ndarray]:
        """Write the state into the point. Returns its places, and the HDP's log-probabilities."""
        places, buffer, n = self._places_of(state.slots), self._values.buffer, state.n
        logs = dirichlet_rows.log_probabilities(state.x[self.n_values :], self._owns[n], n)
        buffer[places.x] = state.x[: self.n_values]
        buffer[self.n_values :] = self._unused_rows
        buffer[places.rows] = np.exp(logs)
        self._choices.buffer[places.choices] = state.choices
        if self.count is not None:
            self._point[self.count.name] = np.array(n)
        return places, logs

    def parameters(self, state: State) -> np.ndarray:
        """(likelihoods, parameters) the full-length vectors, in the model's own order."""
        self._load(state)
        return self._factors(self._point)[1][0][self._n_hyper :].reshape(len(self.data), -1).copy()

    def evaluate(
        self, state: State, gradient: bool = False, likelihood: Likelihood | None = None
    ) -> State:
        """The state with its log density, which is -inf outside the support.

        A ``likelihood`` stands in for the true ones.
        """
        failed = State(state.slots, state.choices, state.x)
        if not np.isfinite(state.x.sum()):
            return failed
        (places, logs), n = self._load(state), state.n
        log_density, [outputs, *by_link] = self._factors(self._point)
        if not (log_density > -np.inf and logs.min(initial=0) > _SMALLEST_LOG):
            return failed
        self.evaluations += likelihood is None
        cotangents = [np.zeros(len(outputs)), *(np.zeros(x.shape) for x in by_link)]
        pairs = (slice(None), *np.ix_(state.slots, state.slots)) if by_link else ()
        factors, on_factors, values = iter(by_link), iter(cotangents[1:]), []
        for index, (data, setup) in enumerate(zip(self.data, self.setups, strict=True)):
            value = Value(
                n, outputs[places.vectors[index]], next(factors)[pairs] if setup.by_link else None
            )
            if not data.allows(value):
                return failed
            if likelihood:
                log_likelihood, found = likelihood(index, value)
            else:
                log_likelihood, found = (
                    data.with_gradient(value) if gradient else (data.total(value), None)
                )
            log_density += log_likelihood
            values.append(value)
            if found:
                cotangents[0][places.vectors[index]] = found.vector
                if found.factors is not None:
                    next(on_factors)[pairs] = found.factors
        hyper, on_logs = outputs[places.hyper], np.zeros(logs.shape)
        log_prior, on_hyper = dirichlet_rows.log_prior(logs, self._owns[n], hyper, on_logs)
        log_density, on_x = log_density + log_prior, None
        if gradient:
            cotangents[0][places.hyper] = on_hyper
            on_buffer = self._factors.pullback(self._point, cotangents)
            on_logs += on_buffer[places.rows] * self._values.buffer[places.rows]
            on_ratios = dirichlet_rows.on_ratios(logs, self._owns[n], on_logs)
            on_x = np.concatenate([on_buffer[places.x], on_ratios])
        if self.tether:
            index, centre, width = self.tether
            log_density -= ((state.x[index] - centre) / width) ** 2 / 2
            if on_x is not None:
                on_x[index] -= (state.x[index] - centre) / width**2
        if not np.isfinite(log_density + (0 if on_x is None else on_x.sum())):
            return failed
        sizes = self.data[0].sizes(values[0]) if self.block.hdp else tuple(range(n))
        return State(state.slots, state.choices, state.x, log_density, on_x, tuple(values), sizes)

    def log_factors(self, state: State) -> float:
        """The part of the log density that is read from the model's graph."""
        self._load(state)
        return self._factors(self._point)[0]

    def factor_slopes(self, state: State) -> np.ndarray:
        """Its gradient for the continuous values."""
        places = self._load(state)[0]
        return self._factors.pullback(self._point, None)[places.x]

    def prior(self, state: State, gradient: bool = False) -> State:
        """The state, evaluated without the likelihoods."""
        return self.evaluate(state, gradient, lambda index, value: (0.0, None))

    def length(self, n: int) -> int:
        """That of ``x``, with ``n`` states."""
        return self.n_values + len(self._owns[n]) * (n - 1)

    def used(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """The places in ``x`` and in the choices that belong to no unused slot."""
        return self._used[n]

    def unused(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        return self.columns[n:].ravel(), self.choice_columns[n:].ravel()

    def logits(self, n: int) -> np.ndarray:
        """Which coordinates are the logit of a variable's place between two bounds."""
        return np.append(self._bounded, np.zeros(self.length(n) - self.n_values, bool))

    def active(self, state: State) -> np.ndarray:
        """Which coordinates the likelihoods or the HDP read. The others have only their priors."""
        places, rng = self._places_of(state.slots), np.random.default_rng(0)
        values = self.prior(state).values
        outputs = self._factors(self._point)[1]
        cotangents = [np.zeros(outputs[0].shape), *(rng.normal(size=x.shape) for x in outputs[1:])]
        cotangents[0][places.hyper] = 1 + rng.random(places.hyper.shape)
        for data, value, at in zip(self.data, values, places.vectors, strict=True):
            slope = rng.normal(size=len(data.coefficients(value))) * data.read(value)
            cotangents[0][at] = data.linearized(value, slope)[1]
        moved = self._factors.pullback(self._point, cotangents).copy()
        still = self._factors.pullback(self._point, None)
        read = ~np.isclose(moved, still, rtol=1e-12, atol=0)[places.x]
        return np.append(read, np.ones(len(state.x) - self.n_values, bool))

    def take_in(self, point: Point) -> None:
        """Condition on the variables that other step methods own."""
        self._point.update({name: np.asarray(point[name]) for name in self._others})

    def from_point(self, point: Point) -> State:
        n = self.counts[0] if self.count is None else int(point[self.count.name])
        n, buffer = min(max(n, 1), self.max_states), self._values.read(point)
        slots = tuple(range(n))
        logs = np.log(np.maximum(buffer[self._places_of(slots).rows], np.exp(_SMALLEST_LOG + 1)))
        rows = Rows(logs[: self._n_vectors], logs[self._n_vectors :].reshape(-1, n, n))
        return self.build(slots, self._choices.read(point), buffer, rows)

    def to_point(self, state: State) -> Point:
        self._load(state)
        names = [*self._values.names, *self._choices.names]
        names += [] if self.count is None else [self.count.name]
        return {name: self._point[name].copy() for name in names}

    def moved(self, state: State, x: np.ndarray, gradient: bool = True) -> State:
        return self.evaluate(replace(state, x=x), gradient)


def _blank_point(model: pm.Model) -> Point:
    """Zeros of each value variable's shape, which is all that is needed before the first point."""
    shapes = {value.name: value.type.shape for value in model.value_vars}
    if any(None in shape for shape in shapes.values()):
        shapes |= {name: shape for name, shape in model.eval_rv_shapes().items() if name in shapes}
    return {value.name: np.zeros(shapes[value.name], value.dtype) for value in model.value_vars}


def _is_bounded(model: pm.Model, variable: Any) -> bool:
    return isinstance(variable.owner.op, pm.Uniform | pm.Beta) and bool(
        model.rvs_to_transforms[variable]
    )
