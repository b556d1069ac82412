"""The variables of an unmixing model that the reversible-jump step moves, read from its graph."""

from typing import Any

import numpy as np
import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph import Constant
from pytensor.graph.traversal import ancestors

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.model_graph import dependants, parents
from nobias_ppl.unmixing.distributions import LinearMixtureRV, ScoresRV, VerticesRV
from nobias_ppl.unmixing.integrated_mixture import Discount, IntegratedMixtureRV
from nobias_ppl.unmixing.subspace.record import Subspace


class Block:
    """A likelihood and what it is made of. A model that the step cannot sample is refused here.

    Attributes:
        arrays: the vertices and, under ``LinearMixture``, the scores.
        count: the free variable that is the number of factors, or None if that is a constant.
        counts: the numbers that it may take.
        scalars: the continuous free scalars that the likelihood descends from.
        yields: under ``IntegratedMixture``, the free vectors that only its yields come from.
        weight: of each sample's term there, as the Potential for replicates leaves it.
        parameters: the tensors that the kernels need the values of.
        readers: the user's own likelihoods, priors and Potentials that read the arrays.
        exchangeable: whether a draw with its factors reordered has the same density.
        derived: the names of the Deterministics that read the arrays.
    """

    def __init__(self, model: pm.Model) -> None:
        self.mixture = _only_mixture(model)
        self.integrated = isinstance(self.mixture.owner.op, IntegratedMixtureRV)
        self.subspace: Subspace = self.mixture.owner.op.subspace
        count, self.vertices, *self.parameters = self.mixture.owner.inputs[2:]
        _require_own(model, self.vertices, VerticesRV, self.mixture)
        self.arrays = [self.vertices]
        self.scores: Any = None
        by_factor = False if self.integrated else self._read_scores(model, count)
        self.count = _count_variable(model, count, self.arrays)
        self.counts = (
            [int(value_of(count))] if self.count is None else list(self.subspace.candidates)
        )
        if self.counts[0] not in self.subspace.candidates:
            raise UnsupportedModelError(
                f"The model has {self.counts[0]} factors, which its subspace does not allow. "
                "Give that number to project()."
            )

        self.own_factors, self.weight = [*self.arrays, self.mixture], 1.0
        for potential in model.potentials:
            op = potential.owner and potential.owner.op
            if isinstance(op, Discount) and potential.owner.inputs[0] is self.mixture:
                self.own_factors.append(potential)
                self.weight += op.weight - 1
        self.readers = [f for f in dependants(model, self.arrays) if f not in self.own_factors]
        self._refuse_readers(model)
        self.exchangeable = not (self.readers or by_factor or self.subspace.types)
        self.derived = [
            d.name for d in model.deterministics if {*parents(model, [d])} & {*self.arrays}
        ]
        above = set(ancestors([self.mixture]))
        continuous = [rv for rv in model.free_RVs if rv.dtype.startswith("float")]
        self.scalars = [rv for rv in continuous if rv.ndim == 0 and rv in above]
        behind = set(parents(model, self.parameters[5:])) - set(ancestors(self.parameters[:5]))
        self.yields = [rv for rv in continuous if rv.ndim == 1 and rv in behind]

    @property
    def needed(self) -> list[Any]:
        """What no other step can move."""
        return self.arrays + ([] if self.count is None else [self.count])

    def _read_scores(self, model: pm.Model, count: Any) -> bool:
        """Returns whether the concentration may differ between factors."""
        self.scores, variance = self.parameters
        self.arrays.append(self.scores)
        if self.scores in model.free_RVs and isinstance(self.scores.owner.op, pm.Dirichlet):
            _check_dirichlet(model, self.scores, self.subspace, count)
            alpha = self.scores.owner.inputs[2] * np.ones(self.subspace.observed.shape)
            self.parameters = [variance, alpha]
            return bool(parents(model, [alpha]) or np.ptp(value_of(alpha), axis=1).any())
        _require_own(model, self.scores, ScoresRV, self.mixture)
        self.parameters = [variance, self.scores.owner.inputs[3]]
        return self.scores.owner.op.by_factor

    def _refuse_readers(self, model: pm.Model) -> None:
        for array in self.arrays:
            if array in parents(model, self.parameters):
                raise UnsupportedModelError(
                    f"The noise or the concentration depends on {array.name!r}, which the step "
                    "cannot follow. Make them depend on covariates instead."
                )
            readers = [f.name for f in dependants(model, [array]) if f in self.readers]
            if readers and self.integrated:
                raise UnsupportedModelError(
                    f"{readers} depend on {array.name!r}, which the step cannot follow in this "
                    "model. Use nb.LinearMixture, and relate them to its scores or vertices."
                )


def value_of(tensor: Any) -> np.ndarray:
    if isinstance(tensor, SharedVariable):
        return tensor.get_value()
    return tensor.data if isinstance(tensor, Constant) else tensor.eval(mode="FAST_COMPILE")


def _only_mixture(model: pm.Model) -> Any:
    kinds = LinearMixtureRV | IntegratedMixtureRV
    found = [rv for rv in model.basic_RVs if isinstance(rv.owner.op, kinds)]
    if len(found) != 1 or found[0] not in model.observed_RVs:
        raise UnsupportedModelError(
            f"The model needs one LinearMixture, with observed data, and it has {found}. "
            "Join the matrices into one, and pass observed=subspace.observed."
        )
    return found[0]


def _require_own(model: pm.Model, variable: Any, kind: Any, mixture: Any) -> None:
    wanted = kind.__name__.removesuffix("RV")
    if variable not in model.free_RVs or type(variable.owner.op) is not kind:
        names = [rv.name for rv in parents(model, [variable])] or variable.name or "a constant"
        raise UnsupportedModelError(
            f"The {wanted.lower()} of {mixture.name!r} come from {names}, which the step "
            f"cannot move. Pass nb.{wanted}(...) as it is, and add what you know as a likelihood "
            "or a Potential on it."
        )
    if variable.owner.op.subspace is not mixture.owner.op.subspace:
        raise UnsupportedModelError(
            f"{variable.name!r} and {mixture.name!r} are on different subspaces. Use one."
        )


def _check_dirichlet(model: pm.Model, scores: Any, subspace: Subspace, count: Any) -> None:
    shape = tuple(value_of(scores.shape))
    standard = model.rvs_to_transforms[scores] is pm.distributions.transforms.simplex
    fixed = not parents(model, [count]) and value_of(count) == subspace.max_factors
    if not fixed or shape != subspace.observed.shape or not standard:
        raise UnsupportedModelError(
            f"The Dirichlet {scores.name!r} must be samples × factors, with its usual transform, "
            "and project() must be given that number of factors. Otherwise use nb.Scores."
        )


def _count_variable(model: pm.Model, count: Any, arrays: list[Any]) -> Any:
    sources = parents(model, [count])
    if sources and count not in model.free_RVs:
        raise UnsupportedModelError(
            f"The number of factors is computed from {[rv.name for rv in sources]}. Make it a "
            "discrete variable itself, such as pm.Categorical or pm.Truncated, or a constant."
        )
    for array in arrays:
        own = array.owner.inputs[2]
        if own is count or isinstance(array.owner.op, pm.Dirichlet):
            continue
        if sources or parents(model, [own]) or value_of(own) != value_of(count):
            raise UnsupportedModelError(
                f"{array.name!r} has another number of factors than the likelihood. Use one."
            )
    return count if sources else None
