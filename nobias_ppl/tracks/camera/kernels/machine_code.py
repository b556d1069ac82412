"""Compiling the traced formulas, and their adjoints, to vector instructions inside numba kernels.

Each intrinsic here runs one call of a ``Program``. Its first argument is a tuple with an item for
each axis of each group, whose type tells the compiler which catalogue of formulas to build.
"""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nobias_ppl.tracks.camera.kernels import tracing as t
from nobias_ppl.tracks.camera.kernels.wiring import Formula, catalogue
from nobias_ppl.tracks.vectors.lanes import FLOATS, call_intrinsic, emit_exp, emit_log, fill

_FUSE = ("contract",)
_INDEX = ir.IntType(64)


def _emit_log1p(builder: Any, x: Any) -> Any:
    """The logarithm of the rounded sum, less what the rounding added."""
    whole = builder.fadd(fill(1), x)
    rounding = builder.fsub(builder.fsub(whole, fill(1)), x)
    return builder.fsub(emit_log(builder, whole), builder.fdiv(rounding, whole))


_EMIT: dict[int, Callable[[Any, Any, Any], Any]] = {
    t.ADD: lambda b, x, y: b.fadd(x, y, flags=_FUSE),
    t.SUBTRACT: lambda b, x, y: b.fsub(x, y, flags=_FUSE),
    t.MULTIPLY: lambda b, x, y: b.fmul(x, y, flags=_FUSE),
    t.DIVIDE: lambda b, x, y: b.fdiv(x, y),
    t.MAXIMUM: lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y),
    t.MINIMUM: lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y),
    t.GREATER: lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), fill(1), fill(0)),
    t.EXP: lambda b, x, _: emit_exp(b, x),
    t.LOG: lambda b, x, _: emit_log(b, x),
    t.LOG1P: lambda b, x, _: _emit_log1p(b, x),
    t.SQRT: lambda b, x, _: call_intrinsic(b, "sqrt", FLOATS, x),
}


class _Call:
    """The code of one formula. An operation is emitted when it is first needed."""

    def __init__(self, builder: Any, trace: t.Trace, operands: Any, registers: Any) -> None:
        self.builder = builder
        self.trace = trace
        self.operands = operands
        self.registers = registers
        self.known = {place: fill(value) for value, place in trace.constants.items()}

    def address(self, array: Any, operand: int) -> Any:
        builder = self.builder
        register = builder.load(builder.gep(self.operands, [_INDEX(operand)]))
        return builder.gep(array, [builder.zext(register, _INDEX)])

    def load(self, address: Any) -> Any:
        return self.builder.load(address, align=4)

    def store(self, value: Any, address: Any) -> None:
        self.builder.store(value, address, align=4)

    def value(self, item: Any) -> Any:
        return self._at(item.place) if isinstance(item, t.Value) else fill(item)

    def _at(self, place: int) -> Any:
        if place not in self.known:
            code, first, second = self.trace.operations[place]
            self.known[place] = (
                self.load(self.address(self.registers, place))
                if code == t.INPUT
                else _EMIT[code](self.builder, self._at(first), self._at(second))
            )
        return self.known[place]

    def write(self, items: Iterable[Any], first_operand: int) -> None:
        for operand, item in enumerate(items, first_operand):
            self.store(self.value(item), self.address(self.registers, operand))


def _forward(builder: Any, formula: Formula, operands: Any, registers: Any, _: Any) -> _Call:
    call = _Call(builder, formula.trace, operands, registers)
    call.write(t.leaves(formula.outputs), len(formula.varies))
    return call


def _probe(builder: Any, formula: Formula, operands: Any, registers: Any, terms: Any) -> None:
    call = _forward(builder, formula, operands, registers, None)
    for index, item in enumerate(t.leaves(formula.terms)):
        call.store(call.value(item), builder.gep(terms, [_INDEX(index)]))


def _backward(builder: Any, formula: Formula, operands: Any, registers: Any, adjoints: Any) -> None:
    trace, outputs = deepcopy((formula.trace, t.leaves(formula.outputs)))
    given = [trace.input() for _ in outputs]
    found = trace.pullback(outputs, given)
    amounts = {k: found[k] for k, varies in enumerate(formula.varies) if varies and k in found}
    call = _Call(builder, trace, operands, registers)
    for operand, adjoint in enumerate(given, len(formula.varies)):
        address = call.address(adjoints, operand)
        call.known[adjoint.place] = call.load(address)
        call.store(fill(0), address)
    for operand, amount in reversed(amounts.items()):
        value, address = call.value(amount), call.address(adjoints, operand)
        call.store(builder.fadd(call.load(address), value, flags=_FUSE), address)


def _dispatch(emit: Callable[..., Any]) -> Any:
    """An intrinsic of (axes, formula, operands, first operand, registers, other, first other)."""

    def typer(
        _: Any,
        axes: Any,
        number: Any,
        operands: Any,
        first: Any,
        registers: Any,
        other: Any,
        at: Any,
    ) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def pointer(index: int) -> Any:
                return context.make_array(signature.args[index])(
                    context, builder, values[index]
                ).data

            pointers = (
                builder.gep(pointer(2), [values[3]]),
                pointer(4),
                builder.gep(pointer(5), [values[6]]),
            )
            done = builder.append_basic_block()
            choice = builder.switch(values[1], done)
            for formula in catalogue(tuple(len(group) for group in axes)).values():
                block = builder.append_basic_block()
                choice.add_case(_INDEX(formula.number), block)
                builder.position_at_end(block)
                emit(builder, formula, *pointers)
                builder.branch(done)
            builder.position_at_end(done)
            return context.get_dummy_value()

        whole = types.int64
        return types.none(axes, whole, operands, whole, registers, other, whole), codegen

    return intrinsic(typer)


forward = _dispatch(_forward)
"""Compute a call's outputs."""
probe = _dispatch(_probe)
"""Also write the fields of its terms into the other array."""
backward = _dispatch(_backward)
"""In the other array, move the adjoints of its outputs on to its inputs."""
