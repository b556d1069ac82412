"""Recording a formula as a list of elementary operations, to differentiate and compile it.

A formula is ordinary Python on numbers. Called with ``Value`` objects, it fills a ``Trace``.
The filter's formulas are traced once and become machine code. The formulas that turn parameters
into the filter's coefficients are traced for each set of kinds, and run by ``Tape``.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nobias_ppl.inference.jit import inner, kernel

INPUT, CONSTANT, ADD, SUBTRACT, MULTIPLY, DIVIDE, MAXIMUM, MINIMUM, GREATER = range(9)
EXP, LOG, LOG1P, SQRT, EXPM1, ERF = range(9, 15)


class Operation(NamedTuple):
    """``slopes`` takes the result's adjoint g, the operands and the result, and gives theirs."""

    ufunc: str
    value: Callable[[float, float], float]
    slopes: Callable[[Any, Any, Any, Any], tuple[Any, Any]]


OPERATIONS = {
    MULTIPLY: Operation("multiply", lambda a, b: a * b, lambda g, a, b, y: (g * b, g * a)),
    ADD: Operation("add", lambda a, b: a + b, lambda g, a, b, y: (g, g)),
    SUBTRACT: Operation("subtract", lambda a, b: a - b, lambda g, a, b, y: (g, -g)),
    # Where the formula took a reciprocal, the compiler finds that 1 / b is known already.
    DIVIDE: Operation(
        "divide", lambda a, b: a / b, lambda g, a, b, y: (g * (1 / b), -(g * (1 / b) * y))
    ),
    MAXIMUM: Operation(
        "maximum",
        lambda a, b: a if a > b else b,
        lambda g, a, b, y: (g * np.greater(a, b), g - g * np.greater(a, b)),
    ),
    MINIMUM: Operation(
        "minimum",
        lambda a, b: a if a < b else b,
        lambda g, a, b, y: (g * np.greater(b, a), g - g * np.greater(b, a)),
    ),
    GREATER: Operation("greater", lambda a, b: 1.0 * (a > b), lambda g, a, b, y: (0.0, 0.0)),
    EXP: Operation("exp", lambda a, b: math.exp(a), lambda g, a, b, y: (g * y, 0.0)),
    LOG: Operation("log", lambda a, b: math.log(a), lambda g, a, b, y: (g / a, 0.0)),
    LOG1P: Operation("log1p", lambda a, b: math.log1p(a), lambda g, a, b, y: (g / (1 + a), 0.0)),
    SQRT: Operation("sqrt", lambda a, b: math.sqrt(a), lambda g, a, b, y: (0.5 * g / y, 0.0)),
    EXPM1: Operation("expm1", lambda a, b: math.expm1(a), lambda g, a, b, y: (g * (y + 1), 0.0)),
    ERF: Operation(
        "erf",
        lambda a, b: math.erf(a),
        lambda g, a, b, y: (g * (2 / math.sqrt(math.pi)) * np.exp(-a * a), 0.0),
    ),
}
"""All that a formula may do. The tracer, its derivatives and ``Tape`` read this one table."""
_CODES = {operation.ufunc: code for code, operation in OPERATIONS.items()}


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
        first = first.place if type(first) is Value else self.place(first)
        second = second.place if type(second) is Value else self.place(second)
        self.operations.append((code, first, second))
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
            if place in found and code in OPERATIONS:
                values = (Value(self, index) for index in (first, second, place))
                amounts = OPERATIONS[code].slopes(found[place], *values)
                for operand, amount in zip((first, second), amounts, strict=True):
                    if type(amount) is Value:
                        give(operand, amount)
        return found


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
        if method != "__call__" or ufunc.__name__ not in _CODES:
            raise TypeError(f"A traced formula cannot call {ufunc.__name__}, only {list(_CODES)}.")
        return self.trace.apply(_CODES[ufunc.__name__], operands[0], operands[-1])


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


def _chosen(field: str, codes: Sequence[int]) -> Any:
    """A compiled function of (code, ...) that calls that operation's ``value`` or ``slopes``."""
    code, *rest = codes
    own = inner(getattr(OPERATIONS[code], field))
    if not rest:
        return inner(lambda _, operands: own(*operands))
    others = _chosen(field, rest)
    return inner(lambda x, operands: own(*operands) if x == code else others(x, operands))


_value, _slopes = (_chosen(field, list(OPERATIONS)) for field in ("value", "slopes"))


@kernel
def _forward(operations: np.ndarray, start: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    values = start.copy()
    for place in range(len(inputs)):
        values[place] = inputs[place]
    for place in range(len(inputs), len(values)):
        code, first, second = operations[place, 0], operations[place, 1], operations[place, 2]
        if code > CONSTANT:
            values[place] = _value(code, (values[first], values[second]))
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
        if code > CONSTANT and adjoints[place] != 0:
            slopes = _slopes(code, (adjoints[place], values[first], values[second], values[place]))
            adjoints[first] += slopes[0]
            adjoints[second] += slopes[1]
    return adjoints
