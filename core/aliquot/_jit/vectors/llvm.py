"""Numba's type for a vector, and the pieces of LLVM IR that several instructions share.

The functions here run while a kernel is compiled. They take llvmlite's builder and LLVM values.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import models, register_model

LANES = 16

_triple, _cpu_name, _features = cpu_target.target_context.codegen().magic_tuple()
HAS_AVX2 = "+avx2" in _features.split(",")
HAS_AVX512 = "+avx512bw" in _features.split(",")
REGISTER_BYTES = 64 if HAS_AVX512 else 32

INT32 = ir.IntType(32)

PLAIN_FLOATS = "nnan", "nsz"
"""LLVM's flags for floats that are never NaN, and whose zeros may lose their sign."""


class Vector(types.Type):  # type: ignore[misc]
    """Numba's type for `LANES` numbers of one type."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.is_float = isinstance(dtype, types.Float)
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector_type: Vector) -> None:
        lane_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(lane_type, LANES))


def lane_numbers(lanes: Sequence[int]) -> Any:
    """Return a constant vector of int32, as a shuffle takes it."""
    return ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes))


def shuffle(builder: Any, vector: Any, lanes: Any) -> Any:
    """Return a vector that has the listed lanes of another."""
    return builder.shuffle_vector(vector, vector, lane_numbers(lanes))


def broadcast(builder: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    in_first_lane = builder.insert_element(empty, scalar, INT32(0))
    return shuffle(builder, in_first_lane, [0] * LANES)


def call_llvm(builder: Any, name: str, *values: Any, fastmath: tuple[str, ...] = ()) -> Any:
    """Call LLVM's own function of this name, whose result has the type of the first value."""
    result_type = values[0].type
    if isinstance(result_type, ir.VectorType):
        suffix = f"v{result_type.count}{result_type.element.intrinsic_name}"
    else:
        suffix = result_type.intrinsic_name
    function_type = ir.FunctionType(result_type, [value.type for value in values])
    full_name = f"llvm.{name}.{suffix}"
    function = cgutils.get_or_insert_function(builder.module, function_type, full_name)
    return builder.call(function, values, fastmath=fastmath)


def element_address(
    context: Any, builder: Any, array_type: Any, array: Any, at: Any, pointee: Any
) -> Any:
    """Return the address of element `at` of an array or a pointer, as a pointer to `pointee`."""
    if isinstance(array_type, types.CPointer):
        data = array
    else:
        data = context.make_array(array_type)(context, builder, array).data
    if at.type.width < 32:  # a narrow index is an unsigned code, which LLVM would read as signed
        at = builder.zext(at, ir.IntType(64))
    return builder.bitcast(builder.gep(data, [at]), pointee.as_pointer())


def extremes(builder: Any, a: Any, b: Any) -> list[Any]:
    """Return the lesser and the greater of each pair of lanes, which are signed and not NaN."""
    if not isinstance(a.type.element, ir.IntType):
        lesser = call_llvm(builder, "minnum", a, b, fastmath=PLAIN_FLOATS)
        greater = call_llvm(builder, "maxnum", a, b, fastmath=PLAIN_FLOATS)
        return [lesser, greater]
    lesser = call_llvm(builder, "smin", a, b)
    if HAS_AVX512:  # Intel has one execution port for a maximum, and two for `a ^ b ^ c`
        greater = builder.xor(builder.xor(a, lesser), b)
    else:
        greater = call_llvm(builder, "smax", a, b)
    return [lesser, greater]


def multiply_add(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    """Return `sums + a * b`. An int32 lane is read as two int16, whose products are both added."""
    if sums.type.element != INT32:
        return call_llvm(builder, "fmuladd", a, b, sums)
    halves_type = ir.VectorType(ir.IntType(16), 2 * LANES)
    widened_type = ir.VectorType(INT32, 2 * LANES)
    a_halves = builder.sext(builder.bitcast(a, halves_type), widened_type)
    b_halves = builder.sext(builder.bitcast(b, halves_type), widened_type)
    products = builder.mul(a_halves, b_halves)
    even_products = shuffle(builder, products, range(0, 2 * LANES, 2))
    odd_products = shuffle(builder, products, range(1, 2 * LANES, 2))
    return builder.add(sums, builder.add(even_products, odd_products))
