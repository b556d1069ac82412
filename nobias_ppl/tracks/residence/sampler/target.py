"""The model's posterior as a function of flat vectors and the numbers of classes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pytensor.graph import graph_replace

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.model_graph import ModelFactors, Point, parents, value_parents
from nobias_ppl.tracks.residence.kernels.survival import log_likelihoods
from nobias_ppl.tracks.residence.model import scaled_scores
from nobias_ppl.tracks.residence.spans import tally_spans

type Counts = tuple[int, ...]
"""The entries of the free variable that counts classes, as a rule one for each condition."""
type Likelihood = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From the cells' counts and parameters to log-likelihoods and gradients, as the kernel gives."""


class Setting(NamedTuple):
    """What a Hamiltonian move holds fixed.

    ``spread`` has the transformed values of the variables that set the spread between cells.
    """

    counts: Counts
    spread: np.ndarray


class Target:
    """Every factor comes from the model's graph, except the likelihood, which is the kernel's.

    Attributes:
        continuous: the variables that a vector ``x`` holds, scores first, and then a ``spread``.
        count: the name of the variable that counts classes, or None if their number is fixed.
        cells_of: for each of its entries, (cells,) whether the entry is that cell's count.
    """

    def __init__(self, model: pm.Model, likelihood: Any, start: Point) -> None:
        n_classes, parameters = likelihood.owner.op.dist_params(likelihood.owner)
        self.slots = (parameters.type.shape[1] - 2) // 3
        counts, continuous = _variables(model, n_classes, parameters)
        scores = scaled_scores(model)
        scales, self._levels = ([pair[i] for pair in scores.values()] for i in (0, 1))
        spreads = value_parents(model, scales)
        if foreign := [v.name for v in spreads if v not in continuous]:
            raise UnsupportedModelError(
                f"{foreign} set the spread between cells, but are discrete. Make them continuous."
            )
        moved = [*scores, *(v for v in continuous if v not in (*scores, *spreads))]
        self.continuous = [*moved, *spreads]
        self._scales = ModelFactors(model, [], outputs=scales, mode="FAST_COMPILE")
        self.count: str | None = counts[0].name if counts else None
        self._factors = ModelFactors(
            model,
            [*self.continuous, *counts],
            skip=[likelihood],
            outputs=[parameters],
            wrt=moved,
        )
        self._names = [model.rvs_to_values[variable].name for variable in self.continuous]
        self._edges = np.cumsum([0, *(start[name].size for name in self._names)])
        self._n_moved = self._edges[len(moved)]
        self._point = {name: np.array(value) for name, value in start.items()}
        observed = model.rvs_to_values[likelihood].eval(mode="FAST_COMPILE")
        self._tally = tally_spans(likelihood.owner.op.stays, observed)
        self._fixed, self.cells_of = self._read_counts(model, n_classes)
        self.evaluations = 0

    def _read_counts(self, model: pm.Model, n_classes: Any) -> tuple[np.ndarray, np.ndarray]:
        """The counts that no entry sets, and ``cells_of``."""
        if self.count is None:
            fixed = n_classes.eval(mode="FAST_COMPILE")
            if fixed.min() < 0 or not 1 <= fixed.max() <= self.slots:
                raise UnsupportedModelError(f"n_classes must be from 1 to {self.slots}.")
            return fixed, np.zeros((0, len(fixed)), bool)
        given, like = model[self.count].type(), self._point[self.count]
        graph = graph_replace(n_classes, {model[self.count]: given})
        # Values that no other arithmetic is likely to give show where each entry goes.
        marks = 1000 + 7 * np.arange(like.size, dtype=like.dtype)
        found, other = (
            graph.eval({given: values.reshape(like.shape)}, mode="FAST_COMPILE")
            for values in (marks, np.ones_like(marks))
        )
        cells_of = found == marks[:, None]
        fixed = found * ~cells_of.any(axis=0)
        if not (cells_of.any(axis=1).all() and np.array_equal(other, fixed + cells_of.sum(axis=0))):
            raise UnsupportedModelError(
                f"n_classes is computed from '{self.count}'. Make it that variable itself, "
                "with values from 1, such as a pm.Categorical or a pm.DiscreteUniform."
            )
        return fixed, cells_of

    def read(self, point: Point) -> tuple[np.ndarray, Setting]:
        """Our part of a point. The other variables keep its values until the next call."""
        self._point |= {name: np.array(value) for name, value in point.items()}
        counts = tuple(point[self.count].ravel().tolist()) if self.count else ()
        values = np.concatenate([point[name].ravel() for name in self._names])
        return values[: self._n_moved], Setting(counts, values[self._n_moved :])

    def point(self, x: np.ndarray, setting: Setting) -> Point:
        """The inverse of ``read``."""
        point, values = dict(self._point), np.concatenate([x, setting.spread])
        for name, first, last in zip(self._names, self._edges, self._edges[1:], strict=False):
            point[name] = values[first:last].reshape(point[name].shape)
        if self.count:
            like = point[self.count]
            point[self.count] = np.array(setting.counts, like.dtype).reshape(like.shape)
        return point

    def likelihood(self, counts: np.ndarray, parameters: np.ndarray) -> tuple[Any, np.ndarray]:
        return log_likelihoods(self._tally, counts, np.ascontiguousarray(parameters))

    def scales(self, spread: np.ndarray) -> np.ndarray:
        """The standard deviation that goes with each score."""
        setting = Setting((1,) * len(self.cells_of), spread)
        sds = self._scales(self.point(np.zeros(self._n_moved), setting))[1]
        # One standard deviation may serve every level.
        pairs = zip(sds, self._levels, strict=True)
        return np.concatenate([[], *(np.take(sd, level, mode="clip") for sd, level in pairs)])

    def parameters(self, x: np.ndarray, setting: Setting) -> np.ndarray:
        """(cells, 3 slots + 2) what the kernel gets."""
        return self._factors(self.point(x, setting))[1][0].copy()

    def allows(self, x: np.ndarray, setting: Setting) -> bool:
        in_range = all(1 <= count <= self.slots for count in setting.counts)
        return in_range and self._factors(self.point(x, setting))[0] > -np.inf

    def density(self, x: np.ndarray, setting: Setting) -> float:
        """The log density alone."""
        return self._evaluate(self.point(x, setting), setting, self.likelihood)[0]

    def __call__(
        self, x: np.ndarray, setting: Setting, likelihood: Likelihood | None = None
    ) -> tuple[float, np.ndarray]:
        """The log density and its gradient in ``x``, with another ``likelihood`` if given."""
        point = self.point(x, setting)
        density, slopes = self._evaluate(point, setting, likelihood or self.likelihood)
        gradient = self._factors.pullback(point, [slopes])
        if not np.isfinite(density + gradient.sum()):
            return -np.inf, np.zeros_like(x)
        return density, gradient

    def _evaluate(
        self, point: Point, setting: Setting, likelihood: Likelihood
    ) -> tuple[float, np.ndarray]:
        self.evaluations += 1
        log_prior, [parameters] = self._factors(point)
        of_cells = self._fixed + np.array(setting.counts, np.int64) @ self.cells_of
        terms, slopes = likelihood(of_cells, parameters)
        density = log_prior + terms.sum()
        return density if np.isfinite(density) else -np.inf, slopes


def _variables(model: pm.Model, n_classes: Any, parameters: Any) -> tuple[list[Any], list[Any]]:
    """The free variable behind the counts, if there is one, and every continuous one."""
    counts = parents(model, [n_classes])
    continuous = [variable for variable in model.free_RVs if variable.dtype.startswith("float")]
    if len(counts) > 1 or set(counts) & set(continuous):
        raise UnsupportedModelError(
            f"n_classes depends on {[variable.name for variable in counts]}. Make it one discrete "
            "variable, or a constant."
        )
    if not set(parents(model, [parameters])) & set(continuous):
        raise UnsupportedModelError("The stays have no free parameter. Give one a prior.")
    return counts, continuous
