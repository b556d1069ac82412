"""A numba type for 32 float32 numbers that the processor handles as one.

A pass over a hidden Markov model is sequential in time, but tracks are independent. So 32 tracks
lie side by side, one a lane, and a kernel reads like scalar code. Spelling the vectors out, rather
than hoping that LLVM finds them, keeps every loop vectorised on any processor.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from nobias_ppl.inference.jit import inline, inner, kernel
from nobias_ppl.inference.numba_internals import cgutils, populate_array

WIDTH = 32
LOG_FLOOR = -40.0
"""``exp`` stops here, which keeps products clear of slow denormal numbers."""

FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOATS)


def _spread(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == _LANES:
        return value
    scalar = context.cast(builder, value, numba_type, types.float32)
    first = builder.insert_element(FLOATS(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _codegen(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Lower an operation whose arguments are lanes, or scalars to be spread over the lanes."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_spread(context, builder, *pair) for pair in pairs))

    return codegen


def _unary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, x: (_LANES(x), _codegen(emit)))


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, x, y: (_LANES(x, y), _codegen(emit)))


def _define(emit: Callable[..., Any], *operators: Any) -> None:
    def typer(_: Any) -> Any:
        return lambda x, y: _LANES if _LANES in (x, y) else None

    for python_operator in operators:
        type_callable(python_operator)(typer)
        for pair in ((_LANES, _LANES), (_LANES, types.Number), (types.Number, _LANES)):
            lower_builtin(python_operator, *pair)(_codegen(emit))


def call_intrinsic(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{WIDTH}f32")
    return builder.call(function, arguments, **options)


def fill(number: float) -> Any:
    return FLOATS([float(np.float32(number))] * WIDTH)


_FUSE = ("contract",)
_define(lambda b, x, y: b.fadd(x, y, flags=_FUSE), operator.add, operator.iadd)
_define(lambda b, x, y: b.fsub(x, y, flags=_FUSE), operator.sub, operator.isub)
_define(lambda b, x, y: b.fmul(x, y, flags=_FUSE), operator.mul, operator.imul)
_define(lambda b, x, y: b.fdiv(x, y), operator.truediv)

full = _unary(lambda b, x: x)
sqrt = _unary(lambda b, x: call_intrinsic(b, "sqrt", FLOATS, x))
maximum = _binary(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
minimum = _binary(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
greater = _binary(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), fill(1), fill(0)))
"""1 where ``x > y``, and 0 elsewhere."""


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    result = fill(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = call_intrinsic(builder, "fmuladd", FLOATS, result, x, fill(coefficient))
    return result


def emit_exp(builder: Any, x: Any) -> Any:
    """2ⁿ exp(r) with |r| ≤ log(2) / 2, from Taylor's series."""
    x = builder.select(builder.fcmp_ordered("<", x, fill(LOG_FLOOR)), fill(LOG_FLOOR), x)
    # Adding 1.5 × 2²³ rounds to a whole number, and leaves that number in the low bits.
    shifted = call_intrinsic(builder, "fmuladd", FLOATS, x, fill(1 / np.log(2)), fill(1.5 * 2**23))
    power = builder.fsub(shifted, fill(1.5 * 2**23))
    rest = call_intrinsic(builder, "fmuladd", FLOATS, power, fill(-np.log(2)), x)
    series = _polynomial(builder, rest, list(1 / np.cumprod([1, 1, 2, 3, 4, 5, 6])))
    exponent = builder.shl(builder.bitcast(shifted, _INTEGERS), _INTEGERS([23] * WIDTH))
    return builder.bitcast(builder.add(builder.bitcast(series, _INTEGERS), exponent), FLOATS)


def emit_log(builder: Any, x: Any) -> Any:
    """n log(2) + 2 artanh((m - 1) / (m + 1)), where x = 2ⁿ m and √½ ≤ m < √2."""
    bits, shift = builder.bitcast(x, _INTEGERS), _INTEGERS([23] * WIDTH)
    root_half = _INTEGERS([int(np.float32(0.5**0.5).view(np.int32))] * WIDTH)
    power = builder.ashr(builder.sub(bits, root_half), shift)
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(power, shift)), FLOATS)
    ratio = builder.fdiv(builder.fsub(mantissa, fill(1)), builder.fadd(mantissa, fill(1)))
    series = _polynomial(builder, builder.fmul(ratio, ratio), [2, 2 / 3, 2 / 5, 2 / 7])
    whole = builder.fmul(builder.sitofp(power, FLOATS), fill(np.log(2)))
    return call_intrinsic(builder, "fmuladd", FLOATS, ratio, series, whole)


exp = _unary(emit_exp)
"""For arguments up to 80."""
log = _unary(emit_log)
"""For positive, normal numbers."""


@intrinsic
def total(_: Any, x: Any) -> Any:
    """The sum over the lanes, in float64."""

    def emit(builder: Any, lanes: Any) -> Any:
        doubles = builder.fpext(lanes, ir.VectorType(ir.DoubleType(), WIDTH))
        for half in (2**power for power in reversed(range(WIDTH.bit_length() - 1))):
            partner = _INTEGERS([lane ^ half for lane in range(WIDTH)])
            doubles = builder.fadd(doubles, builder.shuffle_vector(doubles, doubles, partner))
        return builder.extract_element(doubles, ir.IntType(32)(0))

    return types.float64(x), _codegen(emit)


@intrinsic
def bits(_: Any, x: Any) -> Any:
    """A uint32 with one bit for each lane, which is set where ``x`` is positive."""

    def emit(builder: Any, lanes: Any) -> Any:
        return builder.bitcast(builder.fcmp_ordered(">", lanes, fill(0)), ir.IntType(WIDTH))

    return types.uint32(x), _codegen(emit)


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, values: builder.ctpop(values[0])


@intrinsic
def from_array(_: Any, array: Any) -> Any:
    """A C-contiguous float32 array of shape (..., WIDTH), seen as an array of lanes."""
    if array.dtype != types.float32 or array.layout != "C":
        return None
    result = types.Array(_LANES, array.ndim - 1, "C", aligned=False)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        target = context.make_array(result)(context, builder)
        populate_array(
            target,
            data=builder.bitcast(source.data, target.data.type),
            shape=cgutils.unpack_tuple(builder, source.shape)[:-1],
            strides=cgutils.unpack_tuple(builder, source.strides)[:-1],
            itemsize=4 * WIDTH,
            meminfo=source.meminfo,
        )
        context.nrt.incref(builder, array, values[0])
        return target._getvalue()

    return result(array), codegen


@kernel
def aligned_zeros(count: int) -> np.ndarray:
    """Flat float32 room for ``count`` lanes. One that straddles cache lines loads at half speed."""
    padded = np.zeros((count + 1) * WIDTH, np.float32)
    skip = (64 - np.int64(padded.ctypes.data) % 64) % 64 // 4
    return padded[skip : skip + count * WIDTH]


@inner
def zeros(shape: tuple[int, ...]) -> Any:
    """An array of lanes, each on one cache line."""
    count = 1
    for length in shape:
        count *= length
    return from_array(aligned_zeros(count).reshape((*shape, WIDTH)))


@inline
def choose(weights: Any, uniform: Any) -> None:
    """Replace ``weights`` with a draw in proportion to them: 1 for the chosen, 0 for the rest."""
    running = full(0)
    for index in range(len(weights)):
        running += weights[index]
        weights[index] = running
    threshold, passed = uniform * running, full(0)
    for index in range(len(weights)):
        reached = greater(weights[index], threshold)
        weights[index] = reached - passed
        passed = reached


@inner
def in_tiles(matrix: np.ndarray) -> np.ndarray:
    """A matrix as ``multiply`` takes it: float32 (tiles, rows, 4), four columns to a tile."""
    rows, columns = matrix.shape
    tiles = np.zeros(((columns + 3) // 4, rows, 4), np.float32)
    for j in range(rows):
        for k in range(columns):
            tiles[k // 4, j, k % 4] = matrix[j, k]
    return tiles


@inline
def multiply(vector: Any, tiles: np.ndarray, start: Any, out: Any) -> None:
    """out = start + vector @ matrix. ``out`` needs room for four entries a tile.

    Four sums at a time keep the processor busy, where one would wait on its own last term.
    """
    for tile in range(len(tiles)):
        a = b = c = d = start
        for j in range(tiles.shape[1]):
            a += tiles[tile, j, 0] * vector[j]
            b += tiles[tile, j, 1] * vector[j]
            c += tiles[tile, j, 2] * vector[j]
            d += tiles[tile, j, 3] * vector[j]
        out[4 * tile], out[4 * tile + 1], out[4 * tile + 2], out[4 * tile + 3] = a, b, c, d


@inner
def uniforms(rng: Any, count: int) -> Any:
    """``count`` lanes on [0, 1), from SplitMix64 (Steele, Lea and Flood 2014), seeded by ``rng``.

    Each of its words depends only on a counter, so many are made at once. A word gives two numbers.
    """
    out = aligned_zeros(count)
    upper, lower = out[: len(out) // 2], out[len(out) // 2 :]
    seed, unit = np.uint64(rng.random() * 2.0**53), np.float32(2.0**-24)
    for index in range(len(upper)):
        word = seed + np.uint64(index + 1) * np.uint64(0x9E3779B97F4A7C15)
        word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        word ^= word >> np.uint64(31)
        upper[index] = np.float32(word >> np.uint64(40)) * unit
        lower[index] = np.float32(word & np.uint64(2**24 - 1)) * unit
    return from_array(out.reshape((count, WIDTH)))
