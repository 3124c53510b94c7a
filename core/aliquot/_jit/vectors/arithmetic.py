"""Making and converting vectors, functions of each lane, and reductions over the lanes."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types

from aliquot._jit.instructions import instruction
from aliquot._jit.vectors.llvm import (
    INT32,
    LANES,
    PLAIN_FLOATS,
    Vector,
    broadcast,
    call_llvm,
    extremes,
    multiply_add,
    shuffle,
)


@instruction(lambda scalar: Vector(types.unliteral(scalar)))
def splat(context: Any, builder: Any, signature: Any, scalar: Any) -> Any:
    """Return `scalar` in every lane."""
    return broadcast(builder, scalar)


@instruction(lambda first: Vector(types.unliteral(first)))
def counting(context: Any, builder: Any, signature: Any, first: Any) -> Any:
    """Return the integers `first`, `first + 1` and so on."""
    steps = ir.Constant(ir.VectorType(first.type, LANES), list(range(LANES)))
    return builder.add(broadcast(builder, first), steps)


@instruction(lambda vector, dtype: Vector(dtype.instance_type))
def convert(context: Any, builder: Any, signature: Any, vector: Any, dtype: Any) -> Any:
    """Convert each lane to `dtype`. A float becomes the nearest integer, which must fit."""
    source = signature.args[0]
    target = signature.return_type
    is_widening = target.dtype.bitwidth > source.dtype.bitwidth
    if source.is_float and target.is_float:
        cast = builder.fpext if is_widening else builder.fptrunc
    elif source.is_float:
        vector = call_llvm(builder, "rint", vector)
        cast = builder.fptosi
    elif target.is_float:
        cast = builder.sitofp
    elif is_widening:
        cast = builder.sext if source.dtype.signed else builder.zext
    else:
        cast = builder.trunc
    return cast(vector, context.get_value_type(target))


@instruction(lambda vector, dtype: Vector(dtype.instance_type))
def view(context: Any, builder: Any, signature: Any, vector: Any, dtype: Any) -> Any:
    """Read each lane's bits as another type of the same size."""
    return builder.bitcast(vector, context.get_value_type(signature.return_type))


@instruction(lambda scalar, dtype: dtype.instance_type)
def view_scalar(context: Any, builder: Any, signature: Any, scalar: Any, dtype: Any) -> Any:
    """Read a number's bits as another type of the same size."""
    return builder.bitcast(scalar, context.get_value_type(signature.return_type))


@instruction(lambda a, b, c: a)
def fma(context: Any, builder: Any, signature: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c` of vectors or of floats, with one rounding where the processor can."""
    return call_llvm(builder, "fmuladd", a, b, c)


@instruction(lambda sums, a, b: sums)
def add_products(context: Any, builder: Any, signature: Any, sums: Any, a: Any, b: Any) -> Any:
    """Return `sums + a * b`. An int32 lane is read as two int16, whose products are both added."""
    return multiply_add(builder, sums, a, b)


@instruction(lambda a, b: a)
def minimum(context: Any, builder: Any, signature: Any, a: Any, b: Any) -> Any:
    """Return the lesser of each pair of lanes, which are not NaN."""
    return _minimum(builder, signature.args[0], a, b)


def _minimum(builder: Any, vector_type: Vector, a: Any, b: Any) -> Any:
    # LLVM would join a select and a store into a masked store, which is very slow on AMD.
    if vector_type.is_float:
        return call_llvm(builder, "minnum", a, b, fastmath=PLAIN_FLOATS)
    return call_llvm(builder, "smin" if vector_type.dtype.signed else "umin", a, b)


@instruction(lambda a, b: a)
def maximum(context: Any, builder: Any, signature: Any, a: Any, b: Any) -> Any:
    """Return the greater of each pair of lanes, which are floats and not NaN."""
    return call_llvm(builder, "maxnum", a, b, fastmath=PLAIN_FLOATS)


@instruction(lambda vector: vector)
def absolute(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
    """Return the absolute value of each lane of floats."""
    return call_llvm(builder, "fabs", vector)


@instruction(lambda vector: vector)
def sqrt(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
    """Return each lane's square root."""
    return call_llvm(builder, "sqrt", vector)


@instruction(lambda vector: vector)
def floor(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
    """Round each lane down."""
    return call_llvm(builder, "floor", vector)


@instruction(lambda mask, a, b: a)
def where(context: Any, builder: Any, signature: Any, mask: Any, a: Any, b: Any) -> Any:
    """Return `a` in the lanes whose bits are set in `mask`, and `b` in the others."""
    lane_bits = builder.trunc(mask, ir.IntType(LANES))
    conditions = builder.bitcast(lane_bits, ir.VectorType(ir.IntType(1), LANES))
    return builder.select(conditions, a, b)


@instruction(lambda vector: vector.dtype)
def least(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
    """Return the least lane."""
    return _reduce(builder, vector, partial(_minimum, builder, signature.args[0]))


@instruction(lambda vector: vector.dtype)
def greatest(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
    """Return the greatest lane of floats that are not NaN."""

    def greater_of(a: Any, b: Any) -> Any:
        _, greater = extremes(builder, a, b)
        return greater

    return _reduce(builder, vector, greater_of)


@instruction(lambda vector: vector.dtype)
def total(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
    """Return the sum of the lanes, added in a fixed order."""
    add = builder.fadd if signature.args[0].is_float else builder.add
    return _reduce(builder, vector, add)


def _reduce(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Combine the two halves of a vector until one lane is left, and return that lane."""
    while vector.type.count > 1:
        n_lanes = vector.type.count
        low_half = shuffle(builder, vector, range(n_lanes // 2))
        high_half = shuffle(builder, vector, range(n_lanes // 2, n_lanes))
        vector = combine(low_half, high_half)
    return builder.extract_element(vector, INT32(0))
