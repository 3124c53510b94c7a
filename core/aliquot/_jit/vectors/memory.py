"""Reading and writing vectors and single elements, with no check of bounds.

An `array` here is a pointer or a C-ordered array, and `at` counts elements from its start.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from aliquot._jit.instructions import instruction
from aliquot._jit.structs import CACHE_LINE
from aliquot._jit.vectors.llvm import HAS_AVX2, INT32, LANES, Vector, element_address, lane_numbers


@instruction(lambda array, at: Vector(array.dtype))
def load(context: Any, builder: Any, signature: Any, array: Any, at: Any) -> Any:
    """Return the sixteen elements that start at `at`."""
    vector_type = context.get_value_type(signature.return_type)
    address = element_address(context, builder, signature.args[0], array, at, vector_type)
    return builder.load(address, align=1)


@instruction(lambda array, at, vector: types.none)
def store(context: Any, builder: Any, signature: Any, array: Any, at: Any, vector: Any) -> Any:
    """Write a vector's bytes at element `at`."""
    address = element_address(context, builder, signature.args[0], array, at, vector.type)
    builder.store(vector, address, align=1)
    return context.get_dummy_value()


@instruction(lambda array, at: array.dtype)
def item(context: Any, builder: Any, signature: Any, array: Any, at: Any) -> Any:
    """Return the one element at `at`, without Numba's test for a negative index."""
    element_type = context.get_value_type(signature.return_type)
    address = element_address(context, builder, signature.args[0], array, at, element_type)
    return builder.load(address)


@instruction(lambda array, at, value: types.none)
def put(context: Any, builder: Any, signature: Any, array: Any, at: Any, value: Any) -> Any:
    """Write one element at `at`, converted to the array's type."""
    array_type, _, value_type = signature.args
    element = context.cast(builder, value, value_type, array_type.dtype)
    address = element_address(context, builder, array_type, array, at, element.type)
    builder.store(element, address)
    return context.get_dummy_value()


@instruction(lambda array, indices, at: Vector(array.dtype))
def gather(context: Any, builder: Any, signature: Any, array: Any, indices: Any, at: Any) -> Any:
    """Return `array[indices[at + lane]]` in each lane."""
    vector = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
    array_type, indices_type, _ = signature.args
    index_type = context.get_value_type(indices_type.dtype)
    first_index = element_address(context, builder, indices_type, indices, at, index_type)
    for lane in range(LANES):
        index = builder.load(builder.gep(first_index, [INT32(lane)]))
        address = element_address(context, builder, array_type, array, index, vector.type.element)
        vector = builder.insert_element(vector, builder.load(address), INT32(lane))
    return vector


@instruction(lambda source, order, target, other_target: types.none)
def permute_eight(
    context: Any, builder: Any, signature: Any, source: Any, order: Any, *targets: Any
) -> Any:
    """Copy eight 4-byte words to two targets, in the `order` of eight int32. All are pointers."""
    eight_words = ir.VectorType(INT32, 8).as_pointer()
    words = builder.load(builder.bitcast(source, eight_words), align=1)
    indices = builder.load(builder.bitcast(order, eight_words), align=1)
    permuted = _permute(builder, words, indices)
    for target in targets:
        builder.store(permuted, builder.bitcast(target, eight_words), align=1)
    return context.get_dummy_value()


def _permute(builder: Any, words: Any, indices: Any) -> Any:
    if HAS_AVX2:  # LLVM does not find this instruction by itself
        function_type = ir.FunctionType(words.type, [words.type, indices.type])
        permd = cgutils.get_or_insert_function(builder.module, function_type, "llvm.x86.avx2.permd")
        return builder.call(permd, [words, indices])
    permuted = ir.Constant(words.type, ir.Undefined)
    for lane in range(8):
        index = builder.extract_element(indices, INT32(lane))
        word = builder.extract_element(words, index)
        permuted = builder.insert_element(permuted, word, INT32(lane))
    return permuted


@instruction(lambda target, real, imaginary: types.none)
def store_complex(
    context: Any, builder: Any, signature: Any, target: Any, real: Any, imaginary: Any
) -> Any:
    """Write two vectors of float64 to a pointer, as sixteen complex numbers."""
    interleaved = []
    for lane in range(LANES):
        interleaved += [lane, LANES + lane]
    numbers = builder.shuffle_vector(real, imaginary, lane_numbers(interleaved))
    builder.store(numbers, builder.bitcast(target, numbers.type.as_pointer()), align=1)
    return context.get_dummy_value()


@instruction(lambda target, source: types.none)
def add_complex(context: Any, builder: Any, signature: Any, target: Any, source: Any) -> Any:
    """Add the complex number at `source` to the one at `target`, in one instruction."""
    two_doubles = ir.VectorType(ir.DoubleType(), 2).as_pointer()
    target = builder.bitcast(target, two_doubles)
    source = builder.bitcast(source, two_doubles)
    total = builder.fadd(builder.load(target, align=8), builder.load(source, align=8))
    builder.store(total, target, align=8)
    return context.get_dummy_value()


@instruction(lambda array, at: types.none)
def prefetch(context: Any, builder: Any, signature: Any, array: Any, at: Any) -> Any:
    """Start reading the cache line of element `at`."""
    address = element_address(context, builder, signature.args[0], array, at, ir.IntType(8))
    function_type = ir.FunctionType(ir.VoidType(), [address.type, INT32, INT32, INT32])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    is_for_writing = INT32(0)
    locality = INT32(2)  # from 0, for a line that is used once, to 3
    is_data = INT32(1)
    builder.call(function, [address, is_for_writing, locality, is_data])
    return context.get_dummy_value()


@instruction(lambda array: types.intp)
def to_line(context: Any, builder: Any, signature: Any, array: Any) -> Any:
    """Return the index of the first of an array's 4-byte elements that starts a cache line.

    A load that straddles two lines costs double, and arrays are aligned to 32 bytes at best.
    """
    index_type = context.get_value_type(types.intp)
    data = context.make_array(signature.args[0])(context, builder, array).data
    address = builder.ptrtoint(data, index_type)
    bytes_to_line = builder.and_(builder.neg(address), index_type(CACHE_LINE - 1))
    return builder.lshr(bytes_to_line, index_type(2))
