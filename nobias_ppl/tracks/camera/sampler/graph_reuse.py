"""One compiled graph for successive fits whose models differ only in their data."""

import threading
from collections.abc import Callable, Hashable
from copy import deepcopy

import pymc as pm

from nobias_ppl.inference.model_graph import ModelFactors

_THIS_THREAD = threading.local()


def reused(model: pm.Model, key: Hashable, build: Callable[[], ModelFactors]) -> ModelFactors:
    """The factors of an earlier model with this key and these variables, given this one's data."""
    known = vars(_THIS_THREAD).setdefault("factors", {})
    lengths = tuple((name, len(values or ())) for name, values in model.coords.items())
    key = key, tuple(model.named_vars), lengths
    if key not in known:
        known[key] = build(), [variable.clone() for variable in model.data_vars]
        # The clones share the storage that the graph reads, and the model gets a copy of its own.
        for variable in model.data_vars:
            variable.container = deepcopy(variable.container)
    factors, data = known[key]
    for old, new in zip(data, model.data_vars, strict=True):
        old.set_value(new.get_value())
    return factors
