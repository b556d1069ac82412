"""Which variables of a model the camera step moves, and where each lies in its vectors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.model_graph import Point, parents
from nobias_ppl.tracks.camera.likelihood import CameraTracksRV
from nobias_ppl.tracks.hdp.block import HDPBlock, is_a, parameters


@dataclass(frozen=True)
class Block:
    """The likelihoods, and the free variables that their parameters are functions of.

    Attributes:
        count: the variable that is the number of states, if that is free.
        inputs: the other variables that the step can move. It may leave any to other steps.
    """

    likelihoods: list[Any]
    hdp: HDPBlock | None
    count: Any
    inputs: list[Any]

    @property
    def needed(self) -> list[Any]:
        return [*([] if self.count is None else [self.count]), *self.rows]

    @property
    def rows(self) -> list[Any]:
        return self.hdp.variables if self.hdp else []

    @property
    def hyper(self) -> list[Any]:
        """For each row of the HDP at full length, its concentration and its stickiness."""
        if not self.hdp:
            return []
        shapes = (variable.type.shape[:-1] for variable in self.rows)
        return [
            pt.stack([x * np.ones(shape) for x in map(pt.as_tensor, pair)], axis=-1).ravel()
            for pair, shape in zip(self.hdp.hyper, shapes, strict=True)
        ]

    @classmethod
    def find(cls, model: pm.Model) -> "Block":
        likelihoods = [rv for rv in model.observed_RVs if is_a(rv, CameraTracksRV)]
        if not likelihoods:
            raise UnsupportedModelError(
                "CameraStep needs a nb.CameraTracks likelihood in the model."
            )
        hdp = HDPBlock.find(model)
        counts = [parameters(rv)[0] for rv in likelihoods] + ([hdp.n_states] if hdp else [])
        count = next((n for n in counts if n in model.free_RVs), None)
        if sources := parents(model, [n for n in counts if n is not count]):
            raise UnsupportedModelError(
                f"The number of states is a function of '{sources[0].name}'. Pass an integer "
                "variable itself, such as a pm.Categorical over 0 to max_states."
            )
        layouts = [rv.owner.op.setup.layout for rv in likelihoods]
        shapes = {(places.slots, places.dims, places.nodes) for places in layouts}
        if len(shapes) > 1 or (count is not None and any(n is not count for n in counts)):
            raise UnsupportedModelError(
                f"{[rv.name for rv in likelihoods]} must agree in their components and dimensions, "
                "and either all or none may use msd or a free number of states."
            )
        block = cls(likelihoods, hdp, count, [])
        read = [*block.hyper, *(x for rv in likelihoods for x in parameters(rv)[1:])]
        block.inputs.extend(
            rv
            for rv in parents(model, read)
            if rv not in block.needed and (rv.dtype.startswith("float") or n_options(rv))
        )
        return block


def n_options(variable: Any) -> int:
    """How many values an entry of a Bernoulli or Categorical variable can take, or else 0."""
    if isinstance(variable.owner.op, pm.Categorical):
        return parameters(variable)[0].type.shape[-1] or 0
    return 2 * isinstance(variable.owner.op, pm.Bernoulli)


class Packed:
    """Some variables' entries in one flat buffer, of which a point holds views.

    Attributes:
        columns: (components, entries) where each component's own entries are.
    """

    def __init__(
        self,
        model: pm.Model,
        variables: list[Any],
        point: Point,
        slots: int,
        slot_dim: Any,
        dtype: type,
    ) -> None:
        self.names = [model.rvs_to_values[variable].name for variable in variables]
        self.shapes = [point[name].shape for name in self.names]
        self.buffer: np.ndarray = np.concatenate(
            [[], *(point[name].ravel() for name in self.names)]
        ).astype(dtype)
        self.offsets = np.cumsum([0, *(point[name].size for name in self.names)])
        columns = [np.empty((slots, 0), int)]
        for variable, shape, start, end in zip(
            variables, self.shapes, self.offsets, self.offsets[1:], strict=False
        ):
            dim = model.named_vars_to_dims.get(variable.name, [None])[0]
            if shape[:1] == (slots,) and (None in (dim, slot_dim) or dim == slot_dim):
                columns.append(np.arange(start, end).reshape(slots, -1))
        self.columns = np.hstack(columns)

    def views(self) -> Point:
        parts = np.split(self.buffer, self.offsets[1:])
        return {n: x.reshape(s) for n, x, s in zip(self.names, parts, self.shapes, strict=False)}

    def read(self, point: Point) -> np.ndarray:
        return np.concatenate([[], *(np.ravel(point[n]) for n in self.names)]).astype(
            self.buffer.dtype
        )

    def each_entry(self, values: list[Any]) -> np.ndarray:
        """A value for each variable, repeated for each of its entries."""
        return np.repeat(values, np.diff(self.offsets))
