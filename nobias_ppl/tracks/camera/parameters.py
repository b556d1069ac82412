"""The camera likelihood's parameters, in one table. Everything else finds them here by name."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from nobias_ppl.tracks.motion import SHAPES

Camera = dict[str, np.ndarray]
"""A value for each parameter, in µm and seconds."""


class Parameter(NamedTuple):
    """``dims`` name its axes. A value outside ``low`` to ``high`` has no density."""

    dims: tuple[str, ...]
    default: float = 0.0
    low: float = 0.0
    high: float = np.inf


NO_RADIUS = 1e9
"""The search radius of a tracker that has none."""
SLOT_DIMS = ("slot", "next_slot")
PARAMETERS = {
    "initial": Parameter(("slot",), high=1 + 1e-9),
    "transition": Parameter(SLOT_DIMS, high=1 + 1e-9),
    "kind": Parameter(("slot",)),
    "D": Parameter(("slot", "axis")),
    **{name: Parameter(("slot",), 1.0, high=shape.high) for name, shape in SHAPES.items()},
    "speed": Parameter(("slot",), low=-np.inf),  # A model may give it a sign, which is not read.
    "speed_spread": Parameter((), default=1e3),
    "msd": Parameter(("slot", "node")),
    "spread": Parameter(("slot",)),
    "exponent_spread": Parameter(("slot",)),
    "localization_error": Parameter(("slot", "axis"), low=-np.inf),
    "error_spread": Parameter(()),
    "error_persistence": Parameter((), default=1.0, high=1.0),
    "dimming": Parameter((), low=-np.inf),
    "exposure": Parameter(()),
    "on_boundary": Parameter((), high=1.0),
    "outlier_share": Parameter((), high=1.0),
    "clutter_share": Parameter((), high=1 - 1e-6),
    "crowding": Parameter((), low=-np.inf),
    "outlier_scale": Parameter((), default=1.0),
    "search_radius": Parameter((), default=NO_RADIUS),
    "stray_share": Parameter((), high=1.0),
    "bleaching_rate": Parameter(()),
    "early_loss": Parameter((), low=-np.inf),
    "focal_depth": Parameter(()),
}


class Layout:
    """Where each parameter lies in one flat vector. ``layout`` makes and keeps them."""

    def __init__(self, slots: int, dims: int, nodes: int) -> None:
        self.slots, self.dims, self.nodes = slots, dims, nodes
        sizes = {"slot": slots, "next_slot": slots, "axis": dims, "node": nodes}
        self.places: dict[str, np.ndarray] = {}
        self._selections: dict[tuple[int, ...], np.ndarray] = {}
        self.size = 0
        for name, parameter in PARAMETERS.items():
            shape = tuple(sizes[dim] for dim in parameter.dims)
            count = int(np.prod(shape))
            self.places[name] = self.size + np.arange(count).reshape(shape)
            self.size += count
        self.low = self.pack({name: parameter.low for name, parameter in PARAMETERS.items()})
        self.high = self.pack({name: parameter.high for name, parameter in PARAMETERS.items()})

    def pack(self, values: Mapping[str, np.typing.ArrayLike]) -> np.ndarray:
        """The vector of these values, broadcast, with defaults for the others."""
        vector = np.empty(self.size)
        for name, places in self.places.items():
            vector[places] = values.get(name, PARAMETERS[name].default)
        return vector

    def unpack(self, vector: np.ndarray) -> Camera:
        """Each parameter by name. Leading axes of ``vector`` are kept."""
        return {name: vector[..., places] for name, places in self.places.items()}

    def select(self, slots: tuple[int, ...]) -> np.ndarray:
        """The places that make the vector of only these slots, in this order."""
        if slots in self._selections:
            return self._selections[slots]
        parts = []
        for name, places in self.places.items():
            for axis, dim in enumerate(PARAMETERS[name].dims):
                if dim in SLOT_DIMS:
                    places = places.take(slots, axis)
            parts.append(places.ravel())
        return self._selections.setdefault(slots, np.concatenate(parts))


layout = cache(Layout)
