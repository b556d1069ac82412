"""A result whose ``posterior`` is fit to read, and from which PyMC still gets whole draws."""

import sys
from typing import Any

import xarray as xr

MODEL_DRAWS = "model_draws"
"""The group that holds every variable of the model, where ``posterior`` does not."""


class ReadableResult(xr.DataTree):
    """InferenceData that gives PyMC's functions the group ``model_draws`` as its posterior.

    ArviZ describes all of ``posterior``, and PyMC takes all that it lacks from the prior. Neither
    PyMC nor a model can be told to read another group, so the result answers by who is asking.
    """

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key == "posterior" and MODEL_DRAWS in self.children:
            caller = sys._getframe(1).f_globals.get("__name__", "")
            key = MODEL_DRAWS if caller.startswith("pymc.") else key
        return super().__getitem__(key)


def readable(idata: xr.DataTree, posterior: xr.Dataset) -> xr.DataTree:
    """The result with this ``posterior``, and with the draws of its model as ``model_draws``."""
    groups = {name: group.to_dataset() for name, group in idata.children.items()}
    if "posterior" in groups:
        groups.setdefault(MODEL_DRAWS, groups["posterior"])
    return ReadableResult.from_dict({"/": idata.to_dataset(), **groups, "posterior": posterior})
