"""A result whose ``posterior`` is fit to read, and from which PyMC still gets whole draws."""

import sys
from typing import Any

import xarray as xr

VARIABLES = "variables"
"""The group that holds every variable of the model, where ``posterior`` does not."""


class ReadableResult(xr.DataTree):
    """InferenceData that gives PyMC's functions the group ``variables`` as its posterior.

    ArviZ describes all of ``posterior``, and PyMC takes all that it lacks from the prior. Neither
    PyMC nor a model can be told to read another group, so the result answers by who is asking.
    """

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key == "posterior" and VARIABLES in self.children:
            caller = sys._getframe(1).f_globals.get("__name__", "")
            key = VARIABLES if caller.startswith("pymc.") else key
        return super().__getitem__(key)


def readable(idata: xr.DataTree, posterior: xr.Dataset) -> xr.DataTree:
    """The result with this ``posterior``, and with the draws of its model as ``variables``."""
    groups = {name: group.to_dataset() for name, group in idata.children.items()}
    if "posterior" in groups:
        groups.setdefault(VARIABLES, groups["posterior"])
    return ReadableResult.from_dict({"/": idata.to_dataset(), **groups, "posterior": posterior})
