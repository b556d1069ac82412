"""A checksum of all that decides a model's posterior, by which a checkpoint knows its model."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph import Constant, Op, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort


def fingerprint(model: pm.Model) -> str:
    """SHA-256 of the graphs of the log density and the Deterministics, with all their numbers."""
    deterministics = model.replace_rvs_by_values(model.deterministics)
    return _graph_digest([*model.logp(sum=False), *deterministics]).hex()


def _graph_digest(outputs: Sequence[Variable], inputs: Sequence[Variable] = ()) -> bytes:
    """Each variable's digest covers its Op and the digests of that Op's inputs."""
    known = {variable: digest(index) for index, variable in enumerate(inputs)}

    def of(variable: Variable) -> bytes:
        if variable not in known:
            if isinstance(variable, SharedVariable):
                known[variable] = digest(variable.get_value(borrow=True))
            else:
                constant = isinstance(variable, Constant)
                known[variable] = digest(variable.data if constant else variable.name)
        return known[variable]

    for node in toposort(outputs):
        whole = digest([node.op, *map(of, node.inputs)])
        known |= {output: digest([whole, index]) for index, output in enumerate(node.outputs)}
    return digest([of(output) for output in outputs])


def digest(value: Any) -> bytes:
    """SHA-256 of nested arrays, numbers, text, records and Ops. Other objects count by type."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        checksum = hashlib.sha256(f"{value.dtype}{value.shape}".encode())
        checksum.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        return checksum.digest()
    if isinstance(value, bytes | str | int | float | slice | None):
        return hashlib.sha256(repr(value).encode()).digest()
    if isinstance(value, Variable):
        return _graph_digest([value])
    name = type(value).__name__.encode()
    return hashlib.sha256(name + b"".join(map(digest, _parts(value)))).digest()


def _parts(value: Any) -> Sequence[Any]:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, HasInnerGraph):
        return [_graph_digest(value.inner_outputs, value.inner_inputs)]
    if isinstance(value, Op):
        if names := getattr(value, "__props__", None):
            return [getattr(value, name) for name in names]
        if type(value).__module__.startswith("pytensor") and not isinstance(value, FromFunctionOp):
            return [str(value)]
        # A user's own Op may declare nothing, and keep its data and functions as attributes.
        return list(vars(value).values())
    if isinstance(value, FunctionType):
        return [value.__code__, value.__defaults__]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if is_dataclass(value):
        # Text in a record of data names files or takes notes, and a file may move.
        return [part for f in fields(value) if not _is_text(part := getattr(value, f.name))]
    return []


def _is_text(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "OSUT"
    return isinstance(value, str) or (isinstance(value, list | tuple) and all(map(_is_text, value)))
