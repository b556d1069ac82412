"""Recording a formula as a list of elementary operations, to differentiate and compile it.

A formula is ordinary Python on numbers. Called with ``Value`` objects, it fills a ``Trace``.
The filter's formulas are traced once and become machine code. The formulas that turn parameters
into the filter's coefficients are traced for each set of kinds, and run by ``Tape``.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nobias_ppl.inference.jit import kernel

INPUT, CONSTANT, ADD, SUBTRACT, MULTIPLY, DIVIDE, MAXIMUM, MINIMUM, GREATER = range(9)
EXP, LOG, LOG1P, SQRT, EXPM1, ERF = range(9, 15)
_UFUNCS = {
    "add": ADD,
    "subtract": SUBTRACT,
    "multiply": MULTIPLY,
    "divide": DIVIDE,
    "maximum": MAXIMUM,
    "minimum": MINIMUM,
    "greater": GREATER,
    "exp": EXP,
    "log": LOG,
    "log1p": LOG1P,
    "sqrt": SQRT,
    "expm1": EXPM1,
    "erf": ERF,
}


class Trace:
    """Operations in order. Each is (code, first operand, second operand), by their places."""

    def __init__(self) -> None:
        self.operations: list[tuple[int, int, int]] = []
        self.constants: dict[float, int] = {}

    def input(self) -> "Value":
        self.operations.append((INPUT, 0, 0))
        return Value(self, len(self.operations) - 1)

    def place(self, value: Any) -> int:
        if type(value) is Value:
            return value.place
        if value not in self.constants:
            self.constants[value] = len(self.operations)
            self.operations.append((CONSTANT, 0, 0))
        return self.constants[value]

    def apply(self, code: int, first: Any, second: Any) -> "Value":
        self.operations.append((code, self.place(first), self.place(second)))
        return Value(self, len(self.operations) - 1)

    def pullback(self, outputs: Sequence[Any], adjoints: Sequence["Value"]) -> dict[int, Any]:
        """Extend the trace by reverse-mode differentiation. Returns each place's adjoint."""
        found: dict[int, Any] = {}

        def give(place: int, amount: Any) -> None:
            found[place] = found.get(place, 0) + amount

        for output, adjoint in zip(outputs, adjoints, strict=True):
            give(self.place(output), adjoint)
        for place in range(max(found), -1, -1):
            code, first, second = self.operations[place]
            if place in found and code in _RULES:
                values = (Value(self, index) for index in (first, second, place))
                amounts = _RULES[code](found[place], *values)
                for operand, amount in zip((first, second), amounts, strict=False):
                    give(operand, amount)
        return found


def _pick(adjoint: Any, first_wins: Any) -> tuple[Any, Any]:
    return (part := adjoint * first_wins), adjoint - part


_RULES: dict[int, Callable[..., tuple[Any, ...]]] = {
    ADD: lambda g, a, b, out: (g, g),
    SUBTRACT: lambda g, a, b, out: (g, -g),
    MULTIPLY: lambda g, a, b, out: (g * b, g * a),
    # Where the formula took a reciprocal, the compiler finds that 1 / b is known already.
    DIVIDE: lambda g, a, b, out: ((part := g * (1 / b)), -(part * out)),
    MAXIMUM: lambda g, a, b, out: _pick(g, np.greater(a, b)),
    MINIMUM: lambda g, a, b, out: _pick(g, np.greater(b, a)),
    EXP: lambda g, a, b, out: (g * out,),
    LOG: lambda g, a, b, out: (g / a,),
    LOG1P: lambda g, a, b, out: (g / (1 + a),),
    SQRT: lambda g, a, b, out: (0.5 * g / out,),
}


class Value:
    """A number in a ``Trace``. Adding 0, or multiplying by 0 or 1, records nothing."""

    __slots__ = ("place", "trace")

    def __init__(self, trace: Trace, place: int) -> None:
        self.trace, self.place = trace, place

    def __add__(self, other: Any) -> Any:
        return self if other == 0 else self.trace.apply(ADD, self, other)

    def __sub__(self, other: Any) -> Any:
        return self if other == 0 else self.trace.apply(SUBTRACT, self, other)

    def __rsub__(self, other: Any) -> Any:
        return self.trace.apply(SUBTRACT, other, self)

    def __neg__(self) -> Any:
        return self.trace.apply(SUBTRACT, 0, self)

    def __mul__(self, other: Any) -> Any:
        return self if other == 1 else 0 if other == 0 else self.trace.apply(MULTIPLY, self, other)

    def __truediv__(self, other: Any) -> Any:
        return self.trace.apply(DIVIDE, self, other) if type(other) is Value else self * (1 / other)

    def __rtruediv__(self, other: Any) -> Any:
        return self.trace.apply(DIVIDE, other, self)

    __radd__, __rmul__ = __add__, __mul__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> "Value":
        return self.trace.apply(_UFUNCS[ufunc.__name__], operands[0], operands[-1])


def leaves(tree: Any) -> list[Any]:
    """The items of nested tuples, in order. None is no item."""
    if isinstance(tree, tuple):
        return [leaf for branch in tree for leaf in leaves(branch)]
    return [] if tree is None else [tree]


def refill(tree: Any, items: Iterator[Any]) -> Any:
    """Nested tuples shaped like ``tree``, named ones included, with ``items`` as their leaves."""
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)([refill(branch, items) for branch in tree])
    return None if tree is None else next(items)


class Tape:
    """A trace whose inputs come first, run in float64."""

    def __init__(self, trace: Trace, outputs: Sequence[Any]) -> None:
        self._outputs = np.array([trace.place(output) for output in outputs])
        self._operations = np.array(trace.operations)
        self._start = np.zeros(len(self._operations))
        self._start[list(trace.constants.values())] = list(trace.constants)

    def __call__(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The outputs, and every intermediate value for ``pullback``."""
        values = _forward(self._operations, self._start, inputs)
        return values[self._outputs], values

    def pullback(self, values: np.ndarray, adjoints: np.ndarray) -> np.ndarray:
        """The adjoint of every place, the inputs first, given those of the first outputs."""
        return _backward(self._operations, values, self._outputs, adjoints)


@kernel
def _forward(operations: np.ndarray, start: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    values = start.copy()
    for place in range(len(inputs)):
        values[place] = inputs[place]
    for place in range(len(inputs), len(values)):
        code, a, b = (
            operations[place, 0],
            values[operations[place, 1]],
            values[operations[place, 2]],
        )
        if code == MULTIPLY:
            values[place] = a * b
        elif code == ADD:
            values[place] = a + b
        elif code == SUBTRACT:
            values[place] = a - b
        elif code == DIVIDE:
            values[place] = a / b
        elif code == MAXIMUM:
            values[place] = a if a > b else b
        elif code == MINIMUM:
            values[place] = a if a < b else b
        elif code == EXP:
            values[place] = math.exp(a)
        elif code == LOG:
            values[place] = math.log(a)
        elif code == SQRT:
            values[place] = math.sqrt(a)
        elif code == EXPM1:
            values[place] = math.expm1(a)
        elif code == ERF:
            values[place] = math.erf(a)
    return values


@kernel
def _backward(
    operations: np.ndarray, values: np.ndarray, outputs: np.ndarray, given: np.ndarray
) -> np.ndarray:
    adjoints = np.zeros(len(values))
    for index in range(len(given)):
        adjoints[outputs[index]] += given[index]
    for place in range(len(values) - 1, -1, -1):
        code, first, second = operations[place, 0], operations[place, 1], operations[place, 2]
        g, a, b, out = adjoints[place], values[first], values[second], values[place]
        if g == 0:
            continue
        if code == MULTIPLY:
            adjoints[first] += g * b
            adjoints[second] += g * a
        elif code in (ADD, SUBTRACT):
            adjoints[first] += g
            adjoints[second] += g if code == ADD else -g
        elif code == DIVIDE:
            adjoints[first] += g / b
            adjoints[second] -= g * out / b
        elif code in (MAXIMUM, MINIMUM):
            adjoints[second if out == b else first] += g
        elif code == EXP:
            adjoints[first] += g * out
        elif code == LOG:
            adjoints[first] += g / a
        elif code == SQRT:
            adjoints[first] += g / (2 * out)
        elif code == EXPM1:
            adjoints[first] += g * (out + 1)
        elif code == ERF:
            adjoints[first] += g * 2 / math.sqrt(math.pi) * math.exp(-a * a)
    return adjoints
