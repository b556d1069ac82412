"""The camera block of a model as a density over real vectors, one space for each state count."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.model_graph import ModelFactors, Point, parents
from nobias_ppl.tracks.camera.kernels.moments import Camera
from nobias_ppl.tracks.camera.kernels.packed_links import PackedCamera
from nobias_ppl.tracks.camera.likelihood import CameraTracksRV
from nobias_ppl.tracks.hdp import dirichlet_rows
from nobias_ppl.tracks.hdp.block import HDPBlock, is_a, parameters
from nobias_ppl.tracks.hdp.track_likelihood import observed_links

_N_SCALARS = len(Camera._fields) - 4
_SMALLEST_LOG = -690.0
"""Below this a probability underflows in the stored point."""


class Rows(NamedTuple):
    """The HDP's log-probabilities: β and each π₀, then each π."""

    vectors: np.ndarray  # (vectors, states)
    matrices: np.ndarray  # (matrices, states, states)


@dataclass(frozen=True)
class State:
    """A value of the block, with its states listed in an order of the sampler's choosing.

    Attributes:
        slots: (states,) the model's component for each state.
        flags: the Bernoulli switches.
        x: the continuous variables as PyMC transforms them, then the HDP's log-ratios.
        log_density, gradient, cameras: set by ``Space.evaluate``.
    """

    slots: np.ndarray
    flags: tuple[int, ...]
    x: np.ndarray
    log_density: float = -np.inf
    gradient: np.ndarray | None = None
    cameras: tuple[Camera, ...] = ()

    @property
    def n(self) -> int:
        return len(self.slots)

    @property
    def order(self) -> np.ndarray:
        """The states from slow to fast."""
        return np.lexsort((self.slots, self.cameras[0].variance.sum(axis=1)))

    @property
    def is_sorted(self) -> bool:
        return bool(self.cameras) and bool((self.order == np.arange(self.n)).all())


class Space:
    """The variables that feed the ``CameraTracks`` likelihoods, and their joint log density.

    Priors, Potentials and the way in which variables become parameters all come from the model's
    graph. Only the HDP's density and the likelihood are computed by kernels directly.
    """

    def __init__(self, model: pm.Model) -> None:
        self.likelihoods = [rv for rv in model.observed_RVs if is_a(rv, CameraTracksRV)]
        if not self.likelihoods:
            raise UnsupportedModelError(
                "CameraStep needs a nb.CameraTracks likelihood in the model."
            )
        uses = {rv: (parameters(rv)[1], parameters(rv)[2]) for rv in self.likelihoods}
        emission = [tensor for rv in self.likelihoods for tensor in parameters(rv)[3:]]
        self.hdp = hdp = HDPBlock.find(model, uses, emission)
        self.max_states = hdp.max_states
        self._uses = [
            (1 + hdp.initials.index(a), hdp.transitions.index(b)) for a, b in uses.values()
        ]
        self.data = [
            PackedCamera(
                observed_links(model, rv), links.starts, links.span, links.noise, links.floor
            )
            for rv in self.likelihoods
            for links in [rv.owner.op.links]
        ]
        self.n_links = sum(data.n_links for data in self.data)
        self.dims = self.likelihoods[0].owner.op.links.tracks.dims

        hyper = [pt.as_tensor(x).astype("float64") for pair in hdp.hyper for x in pair]
        self.count = self._find_count(model)
        inputs = [rv for rv in parents(model, hyper + emission) if rv is not self.count]
        self.switches = [
            rv for rv in inputs if isinstance(rv.owner.op, pm.Bernoulli) and not rv.ndim
        ]
        self.continuous = [rv for rv in inputs if rv.dtype.startswith("float")]
        free = [*self.continuous, *self.switches, *([self.count] if self.count is not None else [])]
        self.variables = [*free, *hdp.variables]
        outputs = pt.concatenate([pt.stack(hyper), *(tensor.ravel() for tensor in emission)])
        length = self.max_states * (self.dims + 1) + _N_SCALARS
        self._factors = ModelFactors(
            model,
            free,
            skip=[*hdp.variables, *self.likelihoods],
            outputs=[pt.specify_shape(outputs, len(hyper) + length * len(self.likelihoods))],
            wrt=self.continuous,
        )
        owned = {model.rvs_to_values[rv].name for rv in self.variables}
        self.reads_others = not owned.issuperset(self._factors.names)
        self._lay_out(model)
        self.evaluations = 0

    def _find_count(self, model: pm.Model) -> Any:
        """The free variable that is the number of states, or None if that is fixed."""
        n_states = self.hdp.n_states
        if n_states in model.free_RVs:
            return n_states
        if sources := parents(model, [n_states]):
            raise UnsupportedModelError(
                f"n_states of '{self.hdp.weights.name}' is a function of '{sources[0].name}'. "
                "Pass an integer variable itself, such as a pm.Categorical over 0 to max_states."
            )
        self._fixed_count = int(n_states.eval(mode="FAST_COMPILE"))
        return None

    def _lay_out(self, model: pm.Model) -> None:
        """Find where each variable, and each component's own entries, lie in ``x``."""
        self._point = dict(model.initial_point(random_seed=0))
        self._names = [model.rvs_to_values[rv].name for rv in self.continuous]
        self._buffer = np.concatenate([[], *(self._point[name].ravel() for name in self._names)])
        self.n_values = len(self._buffer)
        component = model.named_vars_to_dims.get(self.hdp.weights.name, [None])[0]
        columns, offset = [np.empty((self.max_states, 0), int)], 0
        for variable, name in zip(self.continuous, self._names, strict=True):
            shape, size = self._point[name].shape, self._point[name].size
            dim = model.named_vars_to_dims.get(variable.name, [None])[0]
            if shape[:1] == (self.max_states,) and (None in (dim, component) or dim == component):
                columns.append(np.arange(offset, offset + size).reshape(self.max_states, -1))
            offset += size
        self._make_views()
        self.columns = np.hstack(columns)
        """(components, entries) where each component's own values are in ``x``."""

        n_vectors, n_matrices = 1 + len(self.hdp.initials), len(self.hdp.transitions)
        self._n_vectors, self._n_hyper = n_vectors, 2 * (n_vectors + n_matrices)
        self._layouts = [
            np.array(
                [(v, -1) for v in range(n_vectors)]
                + [(n_vectors + m, j) for m in range(n_matrices) for j in range(n)]
            )
            for n in range(self.max_states + 1)
        ]
        self.centre = self._prior_mode()

    def _make_views(self) -> None:
        """Make the point's continuous values views into one buffer, so that loading is one copy."""
        self._buffer, offset = self._buffer.copy(), 0
        for name in self._names:
            shape, size = self._point[name].shape, self._point[name].size
            self._point[name] = self._buffer[offset : offset + size].reshape(shape)
            offset += size

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        self._make_views()  # Pickling turns views into copies.

    def _prior_mode(self) -> np.ndarray:
        zeros = [np.zeros_like(self._factors(self._point)[1][0])]

        def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
            self._buffer[:] = values
            return -self._factors(self._point)[0], -self._factors.pullback(self._point, zeros)

        start = self._buffer.copy()
        if not len(start):
            return start
        # Bounded, since a flat prior has no mode.
        with threadpool_limits(1, "blas"):
            return minimize(cost, start, jac=True, bounds=np.add.outer(start, [-5, 5])).x

    def rows(self, state: State) -> Rows:
        logs = dirichlet_rows.log_probabilities(
            state.x[self.n_values :], self._layouts[state.n], state.n
        )
        return Rows(logs[: self._n_vectors], logs[self._n_vectors :].reshape(-1, state.n, state.n))

    def build(
        self, slots: np.ndarray, flags: tuple[int, ...], values: np.ndarray, rows: Rows
    ) -> State:
        """A state, not yet evaluated. ``rows`` need not be normalised."""
        logs = np.concatenate([rows.vectors, *rows.matrices])
        pivot = np.arange(len(slots)) == np.maximum(self._layouts[len(slots)][:, 1:], 0)
        ratios = (logs - logs[pivot][:, None])[~pivot]
        return State(slots, flags, np.concatenate([values[: self.n_values], ratios]))

    def even_rows(self, n: int) -> Rows:
        sticky = np.tile(np.log(0.1 / n + 0.9 * np.eye(n)), (len(self.hdp.transitions), 1, 1))
        return Rows(np.zeros((self._n_vectors, n)), sticky)

    def reorder(self, state: State, order: np.ndarray) -> State:
        """The same value of the model, with its states listed in another order."""
        values, (vectors, matrices) = state.x.copy(), self.rows(state)
        values[self.columns[: state.n]] = state.x[self.columns[order]]
        rows = Rows(vectors[:, order], matrices[:, order][:, :, order])
        return self.build(state.slots[order], state.flags, values, rows)

    def sort(self, state: State) -> State:
        """An evaluated state, listed from slow to fast."""
        if state.is_sorted or not state.cameras:
            return state
        order = state.order
        return replace(
            self.reorder(state, order),
            log_density=state.log_density,
            cameras=tuple(
                camera._replace(
                    initial=camera.initial[order],
                    transition=camera.transition[np.ix_(order, order)],
                    variance=camera.variance[order],
                    correlation=camera.correlation[order],
                )
                for camera in state.cameras
            ),
        )

    def _load(self, state: State) -> None:
        self._buffer[:] = state.x[: self.n_values]
        self._buffer[self.columns[state.slots]] = state.x[self.columns[: state.n]]
        for variable, flag in zip(self.switches, state.flags, strict=True):
            self._point[variable.name] = np.array(flag)
        if self.count is not None:
            self._point[self.count.name] = np.array(state.n)

    def evaluate(self, state: State, gradient: bool = False) -> State:
        """The state with its log density, which is -inf outside the support."""
        self._load(state)
        n, slots, layout = state.n, state.slots, self._layouts[state.n]
        failed = State(slots, state.flags, state.x)
        log_density, [outputs] = self._factors(self._point)
        logs = dirichlet_rows.log_probabilities(state.x[self.n_values :], layout, n)
        if not (np.isfinite(log_density) and logs.min() > _SMALLEST_LOG):
            return failed
        self.evaluations += 1
        probabilities, on_logs, on_outputs = (
            np.exp(logs),
            np.zeros(logs.shape),
            np.zeros(len(outputs)),
        )
        cameras, start = [], self._n_hyper
        for data, (vector, matrix) in zip(self.data, self._uses, strict=True):
            middle, end = (
                start + self.max_states * self.dims,
                start + self.max_states * (self.dims + 1),
            )
            rows = slice(self._n_vectors + matrix * n, self._n_vectors + (matrix + 1) * n)
            camera = Camera(
                probabilities[vector],
                probabilities[rows],
                outputs[start:middle].reshape(-1, self.dims)[slots],
                outputs[middle:end][slots],
                *outputs[end : end + _N_SCALARS].tolist(),
            )
            shares = camera.exposure, camera.switch_time, camera.wrong_share
            if camera.variance.min() < 0 or min(shares) < 0 or max(shares) > 1:
                return failed
            cameras.append(camera)
            if gradient:
                log_likelihood, found = data.with_gradient(camera)
                on_logs[vector] += found.initial
                on_logs[rows] += found.transition
                on_outputs[start:middle].reshape(-1, self.dims)[slots] = found.variance
                on_outputs[middle:end][slots] = found.correlation
                on_outputs[end : end + _N_SCALARS] = found[4:]
            else:
                log_likelihood = data.total(camera)
            log_density += log_likelihood
            start = end + _N_SCALARS
        hyper = outputs[: self._n_hyper].reshape(-1, 2)
        log_prior, on_ratios, on_hyper = dirichlet_rows.log_prior(logs, layout, hyper, on_logs)
        log_density += log_prior
        on_x = None
        if gradient:
            on_outputs[: self._n_hyper] = on_hyper.ravel()
            on_x = np.concatenate([self._factors.pullback(self._point, [on_outputs]), on_ratios])
            on_x[self.columns[:n]] = on_x[self.columns[slots]]
        if not np.isfinite(log_density + (0 if on_x is None else on_x.sum())):
            return failed
        return State(slots, state.flags, state.x, log_density, on_x, tuple(cameras))

    def take_in(self, point: Point) -> None:
        """Condition on the variables that other step methods own."""
        self._point.update({k: np.asarray(v) for k, v in point.items() if k not in self._names})

    def from_point(self, point: Point) -> State:
        n = self._fixed_count if self.count is None else int(point[self.count.name])
        values = np.concatenate([[], *(np.ravel(point[name]) for name in self._names)])
        vectors = np.array([point[rv.name][:n] for rv in (self.hdp.weights, *self.hdp.initials)])
        matrices = np.array([point[rv.name][:n, :n] for rv in self.hdp.transitions])
        rows = Rows(
            *(np.log(np.maximum(x, np.exp(_SMALLEST_LOG + 1))) for x in (vectors, matrices))
        )
        flags = tuple(int(point[rv.name]) for rv in self.switches)
        return self.build(np.arange(n), flags, values, rows)

    def to_point(self, state: State) -> Point:
        self._load(state)
        discrete = [rv.name for rv in (*self.switches, self.count) if rv is not None]
        point = {name: self._point[name].copy() for name in (*self._names, *discrete)}
        vectors, matrices = self.rows(state)
        for variable, logs in zip((self.hdp.weights, *self.hdp.initials), vectors, strict=True):
            point[variable.name] = np.zeros(self.max_states)
            point[variable.name][state.slots] = np.exp(logs)
        for variable, logs in zip(self.hdp.transitions, matrices, strict=True):
            point[variable.name] = np.eye(self.max_states)
            point[variable.name][np.ix_(state.slots, state.slots)] = np.exp(logs)
        return point
