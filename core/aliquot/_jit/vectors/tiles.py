"""Multiplying and transposing *tiles*: parts of a matrix that fit in the vector registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from aliquot._jit.instructions import instruction
from aliquot._jit.vectors.llvm import (
    HAS_AVX512,
    LANES,
    broadcast,
    element_address,
    lane_numbers,
    multiply_add,
)

# A tile has enough accumulators to hide a multiplication's latency, and still fits the registers.
TILE_ROWS = 8 if HAS_AVX512 else 4
TILE_PANELS = 2 if HAS_AVX512 else 1

_SIDE = 8  # the rows, and the columns, that are transposed at once


@instruction(lambda block, panels, out, corner: types.none)
def multiply_tile(
    context: Any, builder: Any, signature: Any, block: Any, panels: Any, out: Any, corner: Any
) -> Any:
    """Write the dot products of `TILE_ROWS` rows with `TILE_PANELS` panels of sixteen points.

    A term is a float32, or two int16 in an int32. `block` is `[row, term]`, `panels` is
    `[panel, term, point]`, and `out` is `[row, point of the tile]`. `corner` is a tuple of the
    tile's first row, its first panel, and its first row in `out`.

    It is fast because all the sums stay in registers, and each load serves several of them.
    """
    block_type, panels_type, out_type, _ = signature.args
    term_type = context.get_value_type(block_type.dtype)
    index_type = context.get_value_type(types.intp)
    vector_type = ir.VectorType(term_type, LANES)
    first_row, first_panel, first_out_row = cgutils.unpack_tuple(builder, corner)
    shape = context.make_array(block_type)(context, builder, block).shape
    n_terms = builder.extract_value(shape, 1)

    def start_of(array_type: Any, array: Any, pointee: Any) -> Any:
        return element_address(context, builder, array_type, array, index_type(0), pointee)

    def row_address(start: Any, first: Any, offset: int, row_length: Any) -> Any:
        row = builder.add(first, index_type(offset))
        return builder.gep(start, [builder.mul(row, row_length)])

    block_start = start_of(block_type, block, term_type)
    rows = [row_address(block_start, first_row, i, n_terms) for i in range(TILE_ROWS)]
    panels_start = start_of(panels_type, panels, vector_type)
    points = [row_address(panels_start, first_panel, i, n_terms) for i in range(TILE_PANELS)]
    accumulators = _sum_products(builder, rows, points, n_terms, vector_type)

    out_start = start_of(out_type, out, vector_type)
    for i, row_accumulators in enumerate(accumulators):
        out_row = row_address(out_start, first_out_row, i, index_type(TILE_PANELS))
        for panel, accumulator in enumerate(row_accumulators):
            sums = builder.load(accumulator)
            builder.store(sums, builder.gep(out_row, [index_type(panel)]), align=1)
    return context.get_dummy_value()


def _sum_products(
    builder: Any, rows: list[Any], panels: list[Any], n_terms: Any, vector_type: Any
) -> list[list[Any]]:
    """Emit the loop over the terms, and return pointers to its sums, as `[row][panel]`."""
    zero = vector_type(None)
    accumulators = [[cgutils.alloca_once_value(builder, zero) for _ in panels] for _ in rows]
    with cgutils.for_range(builder, n_terms) as loop:
        panel_terms = [builder.load(builder.gep(panel, [loop.index]), align=1) for panel in panels]
        for row, row_accumulators in zip(rows, accumulators, strict=True):
            row_term = broadcast(builder, builder.load(builder.gep(row, [loop.index])))
            for panel_term, accumulator in zip(panel_terms, row_accumulators, strict=True):
                sums = multiply_add(builder, builder.load(accumulator), panel_term, row_term)
                builder.store(sums, accumulator)
    return accumulators


@instruction(lambda source, source_layout, target, target_layout: types.none)
def transpose_tile(
    context: Any,
    builder: Any,
    signature: Any,
    source: Any,
    source_layout: Any,
    target: Any,
    target_layout: Any,
) -> Any:
    """Copy 8 x 8 elements, with the rows as columns.

    A layout is a tuple of the index of the tile's first element, and the step from row to row.
    """
    source_type, _, target_type, _ = signature.args
    row_type = ir.VectorType(context.get_value_type(source_type.dtype), _SIDE)

    def row_addresses(array_type: Any, array: Any, layout: Any) -> list[Any]:
        first, step = cgutils.unpack_tuple(builder, layout)
        addresses = []
        for row in range(_SIDE):
            start = builder.add(first, builder.mul(step, step.type(row)))
            addresses.append(element_address(context, builder, array_type, array, start, row_type))
        return addresses

    sources = row_addresses(source_type, source, source_layout)
    rows = [builder.load(address, align=1) for address in sources]
    for bit in 1, 2, 4:
        rows = _swap_index_bit(builder, rows, bit)
    targets = row_addresses(target_type, target, target_layout)
    for row, address in zip(rows, targets, strict=True):
        builder.store(row, address, align=1)
    return context.get_dummy_value()


def _swap_index_bit(builder: Any, rows: list[Any], bit: int) -> list[Any]:
    """Move each element so that this bit of its row number and of its column number are swapped."""
    swapped = []
    for row in range(_SIDE):
        lanes = []
        for column in range(_SIDE):
            source_column = (column & ~bit) | (row & bit)
            # A shuffle numbers the lanes of its second vector after those of its first.
            lanes.append(_SIDE + source_column if column & bit else source_column)
        pair = rows[row & ~bit], rows[row | bit]
        swapped.append(builder.shuffle_vector(*pair, lane_numbers(lanes)))
    return swapped
