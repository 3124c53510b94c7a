"""Sixteen-lane vectors as values in Numba code.

A compiler will not keep a tile of accumulators in registers unless it is told to. These are LLVM's
portable vectors. Sixteen 4-byte lanes become one AVX-512 register, two of AVX2 or four of NEON.

| module | what it has |
|---|---|
| `llvm` | the vector type, and pieces of LLVM IR for writing instructions |
| `operators` | `+ - * / & ^ << >>`, bitwise or, `<=` and `==`, on two vectors of one type |
| `memory` | loads and stores, which check no bounds |
| `arithmetic` | making and converting vectors, functions of each lane, and reductions |
| `bits` | counting and finding bits |
| `tiles` | multiplying and transposing small matrices in registers |

A comparison gives a *mask*: an int64 whose bit `i` says whether it holds in lane `i`.
"""

import aliquot._jit.vectors.operators  # noqa: F401  (importing it registers the operators)
from aliquot._jit.instructions import instruction
from aliquot._jit.vectors.arithmetic import (
    absolute,
    add_products,
    convert,
    counting,
    floor,
    fma,
    greatest,
    least,
    maximum,
    minimum,
    splat,
    sqrt,
    total,
    view,
    view_scalar,
    where,
)
from aliquot._jit.vectors.bits import count_bits, count_bits_by_byte, high_product, lowest_bit
from aliquot._jit.vectors.llvm import LANES, REGISTER_BYTES, element_address, extremes, shuffle
from aliquot._jit.vectors.memory import (
    add_complex,
    gather,
    item,
    load,
    permute_eight,
    prefetch,
    put,
    store,
    store_complex,
    to_line,
)
from aliquot._jit.vectors.tiles import TILE_PANELS, TILE_ROWS, multiply_tile, transpose_tile

__all__ = [
    "LANES",
    "REGISTER_BYTES",
    "TILE_PANELS",
    "TILE_ROWS",
    "absolute",
    "add_complex",
    "add_products",
    "convert",
    "count_bits",
    "count_bits_by_byte",
    "counting",
    "element_address",
    "extremes",
    "floor",
    "fma",
    "gather",
    "greatest",
    "high_product",
    "instruction",
    "item",
    "least",
    "load",
    "lowest_bit",
    "maximum",
    "minimum",
    "multiply_tile",
    "permute_eight",
    "prefetch",
    "put",
    "shuffle",
    "splat",
    "sqrt",
    "store",
    "store_complex",
    "to_line",
    "total",
    "transpose_tile",
    "view",
    "view_scalar",
    "where",
]
