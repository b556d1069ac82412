"""The sticky hierarchical Dirichlet process (Fox 2009) in its weak limit, as three distributions.

Their values are probabilities, untransformed, because they hold exact zeros. Only our step methods
can sample them. Components from ``n_states`` on are switched off: they have no weight, and their
rows of the transition matrix are those of the identity.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.ops import NumpyRV, as_float

_TINY = 1e-300


def _draw_dirichlet(rng: np.random.Generator, concentration: np.ndarray) -> np.ndarray:
    """Through log Gamma(a) = log Gamma(a + 1) - Exponential / a, which survives a tiny a."""
    waits = rng.exponential(size=concentration.shape)
    logs = np.log(rng.gamma(concentration + 1)) - waits / np.maximum(concentration, _TINY)
    values = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return values / values.sum(axis=-1, keepdims=True)


def _log_dirichlet(value: Any, concentration: Any, n_states: Any) -> Any:
    """The density on the first ``n_states`` entries of each row.

    Zeros are floored, so that the density stays finite for the step methods of other variables.
    """
    used = pt.arange(value.shape[-1]) < n_states
    floored = pt.maximum(concentration, _TINY)
    terms = (floored - 1) * pt.log(pt.maximum(value, _TINY)) - pt.gammaln(floored)
    density = pt.gammaln(concentration.sum(axis=-1)) + pt.where(used, terms, 0).sum(axis=-1)
    on_simplex = (pt.abs((value * used).sum(axis=-1) - 1) < 1e-8) & (value >= 0).all(axis=-1)
    return pt.where(on_simplex, density, -np.inf)


def _uniform(like: Any, n_states: Any) -> Any:
    return (pt.arange(like.shape[-1]) < n_states) / pt.cast(n_states, "float64")


def states_of(weights: Any) -> Any:
    """The ``n_states`` of a ``StateWeights`` variable."""
    if not isinstance(getattr(getattr(weights, "owner", None), "op", None), StateWeightsRV):
        raise UnsupportedModelError(f"{weights} must be a nb.StateWeights variable.")
    return weights.owner.op.dist_params(weights.owner)[1]


class StateWeightsRV(NumpyRV):
    name = "state_weights"
    signature = "(),(),(k)->(k)"
    _print_name = ("StateWeights", "\\operatorname{StateWeights}")

    def rng_fn(self, rng: Any, concentration: Any, n_states: Any, index: Any, size: Any) -> Any:
        return _draw_dirichlet(rng, (index < n_states) * concentration / n_states)


class StateWeights(pm.Continuous):
    """β ~ Dirichlet(γ / K, ..., γ / K): how popular each component is as a destination.

    Args:
        concentration: γ.
        max_states: the length of β.
        n_states: K, a number or an integer variable from 1 to ``max_states``, its default.
    """

    rv_op = StateWeightsRV()

    @classmethod
    def dist(cls, concentration: Any, max_states: int, n_states: Any = None, **kwargs: Any) -> Any:
        count = pt.as_tensor(max_states if n_states is None else n_states).astype("int64")
        return super().dist(
            [as_float(concentration), count, pt.as_tensor(np.arange(max_states))], **kwargs
        )

    def support_point(rv: Any, *parameters: Any) -> Any:
        return _uniform(parameters[-1], parameters[-2])

    def logp(value: Any, concentration: Any, n_states: Any, index: Any) -> Any:
        density = _log_dirichlet(value, concentration * _uniform(index, n_states), n_states)
        return check_parameters(density, concentration > 0, n_states >= 1, n_states <= index.size)


class InitialStatesRV(NumpyRV):
    name = "initial_states"
    signature = "(k),(),()->(k)"
    _print_name = ("InitialStates", "\\operatorname{InitialStates}")

    def rng_fn(self, rng: Any, weights: Any, n_states: Any, concentration: Any, size: Any) -> Any:
        return _draw_dirichlet(rng, concentration * weights)


class InitialStates(pm.Continuous):
    """π₀ ~ Dirichlet(α β): the state in which a track starts.

    Args:
        weights: β, a ``StateWeights`` variable.
        concentration: α.
    """

    rv_op = InitialStatesRV()

    @classmethod
    def dist(cls, weights: Any, concentration: Any, **kwargs: Any) -> Any:
        return super().dist([weights, states_of(weights), as_float(concentration)], **kwargs)

    def support_point(rv: Any, *parameters: Any) -> Any:
        return _uniform(*parameters[-3:-1])

    def logp(value: Any, weights: Any, n_states: Any, concentration: Any) -> Any:
        density = _log_dirichlet(value, concentration * weights, n_states)
        return check_parameters(density, concentration > 0)


class StickyTransitionsRV(NumpyRV):
    name = "sticky_transitions"
    signature = "(k),(),(),()->(k,k)"
    _print_name = ("StickyTransitions", "\\operatorname{StickyTransitions}")

    def rng_fn(
        self, rng: Any, weights: Any, n_states: Any, concentration: Any, stickiness: Any, size: Any
    ) -> Any:
        rows = np.eye(len(weights))
        rows[:n_states] = _draw_dirichlet(
            rng, concentration * weights + (stickiness * rows)[:n_states]
        )
        return rows


class StickyTransitions(pm.Continuous):
    """Row j is Dirichlet(α β + κⱼ δⱼ): where a molecule in state j is one frame later.

    Args:
        weights: β, a ``StateWeights`` variable.
        concentration: α.
        stickiness: κ, one number or one for each component.
    """

    rv_type = StickyTransitionsRV

    @classmethod
    def rv_op(cls, *parameters: Any, rng: Any = None, **options: Any) -> Any:
        weights, stickiness = parameters[0], parameters[-1]
        if stickiness.type.shape not in ((), (None,), weights.type.shape):
            raise UnsupportedModelError(
                f"The stickiness has the shape {stickiness.type.shape}. Give one number, or one "
                f"for each of the {weights.type.shape[0]} components."
            )
        signature = "(k),(),(),(k)->(k,k)" if stickiness.ndim else None
        rng = pt.random.shared_rng(seed=None) if rng is None else rng
        op = StickyTransitionsRV(signature=signature)
        return op(*parameters, rng=rng, return_next_rng=True, **options)[1]

    @classmethod
    def dist(cls, weights: Any, concentration: Any, stickiness: Any, **kwargs: Any) -> Any:
        parameters = [weights, states_of(weights), as_float(concentration), as_float(stickiness)]
        return super().dist(parameters, **kwargs)

    def support_point(rv: Any, *parameters: Any) -> Any:
        weights, n_states = parameters[-4:-2]
        moving = 0.1 * (pt.arange(weights.size) < n_states)[:, None]
        return moving * weights + (1 - moving) * pt.eye(weights.size)

    def logp(value: Any, weights: Any, n_states: Any, concentration: Any, stickiness: Any) -> Any:
        rows = concentration * weights + stickiness * pt.eye(weights.size)
        used = pt.arange(weights.size) < n_states
        density = pt.where(used, _log_dirichlet(value, rows, n_states), 0).sum()
        return check_parameters(density, concentration > 0, stickiness >= 0)
