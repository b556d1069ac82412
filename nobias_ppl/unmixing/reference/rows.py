"""Hamiltonian moves on variables that fall into independent rows, such as samples."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from nobias_ppl.inference.hamiltonian import leapfrog
from nobias_ppl.inference.model_graph import ModelFactors, Point, dependants
from nobias_ppl.inference.pymc_internals import rewrite_pregrad


def is_by_sample(model: pm.Model, variable: Any) -> bool:
    return model.named_vars_to_dims.get(variable.name, (None,))[:1] == ("specimen",)


class Rows:
    """Some variables as a matrix of rows, with each row's log density and its gradient.

    The posterior of an amount is about normal and cut at zero, which in PyMC's logs is a long tail
    and then a steep wall. So amounts move as u, where amount = knee · log(1 + exp(u)). That is
    linear above the knee and logarithmic below it. `knees` is (rows, the amounts' columns).

    Args:
        amounts: those of the `variables` that move so. PyMC must hold them as logs.
        n_rows: the length of the variables' first axis, or 1 to take them whole. It falls to 1 if
            the model turns out to tie the rows together.
    """

    def __init__(
        self, model: pm.Model, variables: list[Any], amounts: list[Any], n_rows: int, point: Point
    ) -> None:
        variables = sorted(variables, key=lambda variable: variable not in amounts)
        values = [model.rvs_to_values[variable] for variable in variables]
        self._shapes = {value.name: point[value.name].shape for value in values}
        factors = list(dict.fromkeys([*variables, *dependants(model, variables)]))
        by_row, rest = pt.zeros(()), pt.zeros(())
        for factor, terms in zip(factors, model.logp(factors, sum=False), strict=True):
            if n_rows > 1 and terms.ndim and is_by_sample(model, factor):
                by_row += terms.sum(axis=tuple(range(1, terms.ndim)))
            else:
                rest += terms.sum()
        by_row, rest = rewrite_pregrad([by_row, rest])
        self._gradient = ModelFactors(model, [], outputs=pytensor.grad(by_row.sum() + rest, values))
        self._density = ModelFactors(model, [], outputs=[by_row, rest])
        self.last: tuple[Point, np.ndarray] | None = None
        self.n_rows = n_rows
        self.n_rows = n_rows if n_rows > 1 and self._independent(point) else 1
        sizes = [point[v.name].size for v in values[: len(set(amounts) & set(variables))]]
        self.n_amounts = sum(sizes) // self.n_rows

    def _independent(self, point: Point) -> bool:
        """Whether moving some rows leaves every other term of the density exactly as it was."""
        rng, (by_row, rest) = np.random.default_rng(0), self._density(point)[1]
        for _ in range(8):
            moved, values = rng.random(self.n_rows) < 0.5, self.values(point)
            values[moved] += rng.normal(0, 0.1, values[moved].shape)
            after, rest_after = self._density(self._with_values(point, values))[1]
            if rest_after != rest or (after != by_row)[~moved].any():
                return False
        return True

    def values(self, point: Point) -> np.ndarray:
        """(rows, columns) as PyMC holds them."""
        return self._joined([point[name] for name in self._shapes])

    def _joined(self, arrays: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([array.reshape(self.n_rows, -1) for array in arrays], axis=1)

    def _with_values(self, point: Point, values: np.ndarray) -> Point:
        point, first = dict(point), 0
        for name, shape in self._shapes.items():
            last = first + point[name].size // self.n_rows
            point[name], first = values[:, first:last].reshape(shape).copy(), last
        return point

    def _position(self, point: Point, knees: np.ndarray) -> np.ndarray:
        position = self.values(point)
        soft = np.exp(position[:, : self.n_amounts]) / knees
        position[:, : self.n_amounts] = soft + np.log(-np.expm1(-soft))
        return position

    def _placed(
        self, point: Point, position: np.ndarray, knees: np.ndarray
    ) -> tuple[Point, np.ndarray, np.ndarray]:
        """The point there and, for each amount, d log(amount) / du and the slope of its log."""
        u, values = position[:, : self.n_amounts], position.copy()
        soft = np.maximum(u, 0) + np.log1p(np.exp(-abs(u)))
        values[:, : self.n_amounts], rise = np.log(knees * soft), np.exp(u - soft)
        return self._with_values(point, values), rise / soft, 1 - rise - rise / soft

    def _model_density(self, point: Point) -> np.ndarray:
        by_row, rest = self._density(point)[1]
        return by_row if self.n_rows > 1 else np.atleast_1d(by_row.sum() + rest)

    def _density_here(self, point: Point) -> np.ndarray:
        """That of the last move's end, unless a variable that it reads has changed since."""
        if self.last and all(
            np.array_equal(point[n], self.last[0][n]) for n in self._density.names
        ):
            return self.last[1]
        return self._model_density(point)

    def gradient(self, point: Point, position: np.ndarray, knees: np.ndarray) -> np.ndarray:
        point, slope, bend = self._placed(point, position, knees)
        gradient = self._joined(self._gradient(point)[1])
        gradient[:, : self.n_amounts] *= slope
        gradient[:, : self.n_amounts] += bend
        return gradient

    def curvature(self, point: Point, knees: np.ndarray) -> np.ndarray:
        """(rows, columns, columns) minus the Hessian, by differences in every row at once."""
        position = self._position(point, knees)
        shifts, here = 1e-5 * np.eye(position.shape[1]), self.gradient(point, position, knees)
        columns = [here - self.gradient(point, position + shift, knees) for shift in shifts]
        return np.nan_to_num(np.stack(columns, axis=-1)) / 1e-5

    def move(
        self,
        rng: np.random.Generator,
        point: Point,
        knees: np.ndarray,
        root: np.ndarray,
        step: np.ndarray,
        leaps: int,
    ) -> tuple[Point, np.ndarray]:
        """One Hamiltonian path in each row, accepted or not by itself.

        `root` (rows, columns, columns) is a factor of the inverse mass matrix, and `step` is
        (rows, 1). Returns the next point, and each row's gain of energy.
        """
        start = self._position(point, knees)
        momentum = rng.normal(size=start.shape)
        here, slope = self._density_here(point), self._placed(point, start, knees)[1]
        before = (momentum**2).sum(axis=1) / 2 - here - np.log(slope).sum(axis=1)

        def force(position: np.ndarray) -> np.ndarray:
            return np.vecmat(self.gradient(point, position, knees), root)

        def fly(position: np.ndarray, momentum: np.ndarray) -> np.ndarray:
            return position + step * np.matvec(root, momentum)

        with np.errstate(all="ignore"):
            position = leapfrog(start, momentum, force(start), force, fly, step, leaps)
            assert position is not None
            # PyMC would give a whole variable no density for one row that has run away.
            lost = ~(np.abs(position - start).max(axis=1) < 300)
            moved, slope, _ = self._placed(point, np.where(lost[:, None], start, position), knees)
            there = self._model_density(moved)
            gain = (momentum**2).sum(axis=1) / 2 - there - np.log(slope).sum(axis=1) - before
        gain[lost | np.isnan(gain)] = np.inf
        accepted = rng.exponential(size=len(gain)) > gain
        values = np.where(accepted[:, None], self.values(moved), self.values(point))
        self.last = self._with_values(point, values), np.where(accepted, there, here)
        return dict(self.last[0]), gain
