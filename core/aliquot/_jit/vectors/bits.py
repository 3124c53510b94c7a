"""Integer instructions that Numba lacks: finding and counting bits, and a wide product."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from aliquot._jit.instructions import instruction
from aliquot._jit.vectors.llvm import LANES, call_llvm


@instruction(lambda bits: types.int64)
def lowest_bit(context: Any, builder: Any, signature: Any, bits: Any) -> Any:
    """Return the position of the lowest set bit of an int64, such as a mask."""
    return builder.cttz(bits, cgutils.false_bit)


@instruction(lambda bits: bits)
def count_bits(context: Any, builder: Any, signature: Any, bits: Any) -> Any:
    """Return the number of set bits of an integer."""
    return builder.ctpop(bits)


@instruction(lambda vector: vector)
def count_bits_by_byte(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
    """Replace each byte by its number of set bits, which is quicker than counting a whole lane."""
    n_bytes = LANES * signature.args[0].dtype.bitwidth // 8
    as_bytes = builder.bitcast(vector, ir.VectorType(ir.IntType(8), n_bytes))
    counts = call_llvm(builder, "ctpop", as_bytes)
    return builder.bitcast(counts, vector.type)


@instruction(lambda a, b: types.uint64)
def high_product(context: Any, builder: Any, signature: Any, a: Any, b: Any) -> Any:
    """Return the high half of the product of two uint64."""
    int128 = ir.IntType(128)
    product = builder.mul(builder.zext(a, int128), builder.zext(b, int128))
    return builder.trunc(builder.lshr(product, int128(64)), a.type)
