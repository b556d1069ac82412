"""A prior on the number of states that charges the same for each."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from nobias_ppl.inference.ops import NumpyRV, as_float


class StateCountRV(NumpyRV):
    name = "state_count"
    signature = "(),()->()"
    dtype = "int64"
    _print_name = ("StateCount", "\\operatorname{StateCount}")

    def rng_fn(self, rng: Any, cost: Any, max_states: Any, size: Any) -> Any:
        odds = np.exp(-cost * np.arange(max_states))
        return 1 + rng.choice(max_states, size, p=odds / odds.sum())


class StateCount(pm.Discrete):
    """P(K) ∝ exp(-cost × K) for K from 1 to ``max_states``.

    It is a truncated geometric distribution that stays finite for a ``cost`` in the thousands.
    """

    rv_op = StateCountRV()

    @classmethod
    def dist(cls, cost: Any, max_states: int, **kwargs: Any) -> Any:
        return super().dist([as_float(cost), pt.as_tensor(max_states)], **kwargs)

    def support_point(rv: Any, *parameters: Any) -> Any:
        return pt.ones_like(rv)

    def logp(value: Any, cost: Any, max_states: Any) -> Any:
        log_first = pt.log1mexp(-cost) - pt.log1mexp(-cost * max_states)
        return pt.where(
            (value >= 1) & (value <= max_states), log_first - cost * (value - 1), -np.inf
        )
