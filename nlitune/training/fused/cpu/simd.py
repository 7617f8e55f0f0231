"""A vector of LANES floats for Numba, with arithmetic, loads, stores, sigmoid and tanh.

LLVM maps it to whatever registers the processor has. Left to vectorise loops by itself, it
gives up on those as short as a hidden size of 10, and on any that call `exp`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import lower_builtin, models, register_model, type_callable

from nlitune.training.fused.cpu.panels import LANES, PANEL

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
INDEX = ir.IntType(64)
MATRIX = types.float32[:, :, ::1]


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("nlitune.Vector")


_VECTOR = _VectorType()
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def instruction(result: Any, *operands: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn `emit(builder, *values)`, which writes LLVM code, into a function that kernels call."""

    def define(emit: Callable[..., Any]) -> Callable[..., Any]:
        def generate(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> Any:
            unpacked = [
                context.make_array(kind)(context, builder, value) if kind is MATRIX else value
                for kind, value in zip(operands, values, strict=True)
            ]
            return emit(builder, *unpacked) or context.get_dummy_value()

        def stub() -> None:
            raise TypeError(f"{emit.__name__} can be called only from a kernel.")

        class Signature(ConcreteTemplate):
            key, cases = stub, (result(*operands),)

        infer_global(stub, types.Function(Signature))
        lower_builtin(stub, *operands)(generate)
        return stub

    return define


def address(builder: ir.IRBuilder, matrix: Any, row: ir.Value, column: ir.Value) -> ir.Value:
    """A pointer to one element of a matrix that is stored in panels."""
    rows = builder.extract_value(matrix.shape, 1)
    line = builder.add(builder.mul(builder.udiv(column, INDEX(PANEL)), rows), row)
    offset = builder.add(builder.mul(line, INDEX(PANEL)), builder.urem(column, INDEX(PANEL)))
    return builder.gep(matrix.data, [offset])


def read(builder: ir.IRBuilder, pointer: ir.Value, kind: ir.VectorType) -> ir.Value:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=4)


def write(builder: ir.IRBuilder, pointer: ir.Value, value: ir.Value) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=4)


def spread(builder: ir.IRBuilder, scalar: ir.Value, kind: ir.VectorType) -> ir.Value:
    """A vector with `scalar` in every lane."""
    first = builder.insert_element(kind(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), kind.count)(None))


def multiply_add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    """a * b + c, in one instruction where the processor has it."""
    kind = ir.FunctionType(a.type, [a.type] * 3)
    name = f"llvm.fmuladd.v{a.type.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [a, b, c])


@instruction(_VECTOR, MATRIX, types.int64, types.int64)
def load(builder: ir.IRBuilder, matrix: Any, row: ir.Value, column: ir.Value) -> ir.Value:
    """`matrix[row, column : column + LANES]`, where `column` is a multiple of LANES."""
    return read(builder, address(builder, matrix, row, column), _FLOATS)


@instruction(types.void, MATRIX, types.int64, types.int64, _VECTOR)
def store(builder: ir.IRBuilder, matrix: Any, row: ir.Value, column: ir.Value, x: ir.Value) -> None:
    write(builder, address(builder, matrix, row, column), x)


@instruction(types.void, MATRIX, types.int64, types.int64, _VECTOR)
def add(builder: ir.IRBuilder, matrix: Any, row: ir.Value, column: ir.Value, x: ir.Value) -> None:
    pointer = address(builder, matrix, row, column)
    write(builder, pointer, builder.fadd(read(builder, pointer, _FLOATS), x))


@instruction(types.void, MATRIX, types.int64, types.int64)
def prefetch(builder: ir.IRBuilder, matrix: Any, row: ir.Value, column: ir.Value) -> None:
    """Start bringing an element into the cache. It may lie outside the matrix."""
    pointer = builder.bitcast(address(builder, matrix, row, column), cgutils.voidptr_t)
    read_only, keep_close, data = map(cgutils.int32_t, (0, 3, 1))
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [pointer, read_only, keep_close, data])


@instruction(_VECTOR, types.float32)
def splat(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    return spread(builder, scalar, _FLOATS)


def _constant(value: float) -> ir.Constant:
    return _FLOATS([value] * LANES)


def _expm1(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """exp(x) - 1, to a few units in the last place even near zero. NaN stays NaN.

    With x = n ln 2 + r and |r| <= ln 2 / 2, it is 2^n expm1(r) + (2^n - 1), and seven terms of
    the Taylor series give expm1(r).
    """
    for beyond, limit in ((">", _constant(80)), ("<", _constant(-80))):
        x = builder.select(builder.fcmp_ordered(beyond, x, limit), limit, x)
    # Floats near 2^23 have no fraction, so this sum rounds n, and its low bits are 2^n's exponent.
    rounder = _constant(1.5 * 2**23 + 127)
    shifted = multiply_add(builder, x, _constant(1 / math.log(2)), rounder)
    exponent = builder.shl(builder.bitcast(shifted, _INTEGERS), _INTEGERS([23] * LANES))
    power = builder.bitcast(exponent, _FLOATS)
    r = multiply_add(builder, builder.fsub(shifted, rounder), _constant(-math.log(2)), x)
    series = _constant(1 / math.factorial(7))
    for term in range(6, 0, -1):
        series = multiply_add(builder, series, r, _constant(1 / math.factorial(term)))
    return multiply_add(builder, builder.fmul(power, r), series, builder.fsub(power, _constant(1)))


@instruction(_VECTOR, _VECTOR)
def sigmoid(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    return builder.fdiv(_constant(1), builder.fadd(_expm1(builder, builder.fneg(x)), _constant(2)))


@instruction(_VECTOR, _VECTOR)
def tanh(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    grown = _expm1(builder, builder.fadd(x, x))
    return builder.fdiv(grown, builder.fadd(grown, _constant(2)))


def _define_operator(operation: Callable[[Any, Any], Any], opcode: str) -> None:
    type_callable(operation)(lambda _: lambda a, b: _VECTOR if a == b == _VECTOR else None)
    lower_builtin(operation, _VECTOR, _VECTOR)(
        lambda context, builder, signature, values: getattr(builder, opcode)(*values)
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
