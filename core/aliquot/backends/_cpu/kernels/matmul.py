"""A float32 matrix product in which each sum is added in one order, whatever the threads."""

import numpy as np

from aliquot._jit.decorators import kernel
from aliquot._jit.vectors import (
    LANES,
    TILE_PANELS,
    TILE_ROWS,
    item,
    load,
    multiply_tile,
    put,
    store,
    to_line,
)
from aliquot.backends._kernels import Array

_WIDTH = TILE_PANELS * LANES  # the columns of a tile


@kernel
def matmul(
    a: Array, transpose_a: bool, b: Array, transpose_b: bool, out: Array, first: int, last: int
) -> None:
    """Fill `out[first:last]`. With its `transpose_` flag, a matrix is given as its transpose.

    The rows of `a` are copied into one block. The columns of `b` are copied a tile at a time into
    panels, `[panel, term, column of the panel]`, and each tile is multiplied in registers.
    """
    depth = a.shape[0] if transpose_a else a.shape[1]
    n_columns = out.shape[1]
    height = -(-(last - first) // TILE_ROWS) * TILE_ROWS

    block = np.zeros((height, depth), np.float32)
    if transpose_a:
        for low in range(0, last - first, LANES):  # a cache line of `a` at a time
            for i in range(depth):
                for r in range(low, min(low + LANES, last - first)):
                    put(block, r * depth + i, item(a, i * len(out) + first + r))
    else:
        for i in range((last - first) * depth):
            put(block, i, item(a, first * depth + i))

    panels = np.zeros(_WIDTH * depth + LANES, np.float32)
    panels = panels[to_line(panels) :]
    products = np.empty(height * _WIDTH, np.float32)

    for j in range(0, n_columns, _WIDTH):
        for lane in range(0, min(_WIDTH, n_columns - j), LANES):
            width = min(LANES, n_columns - j - lane)
            at = lane * depth
            for i in range(depth):
                if width == LANES and not transpose_b:
                    store(panels, at + i * LANES, load(b, i * n_columns + j + lane))
                    continue
                for c in range(j + lane, j + lane + width):
                    value = item(b, c * depth + i if transpose_b else i * n_columns + c)
                    put(panels, at + i * LANES + c - j - lane, value)

        for r in range(0, height, TILE_ROWS):
            multiply_tile(block, panels, products, (r, np.intp(0), r))

        for r in range(last - first):
            at = (first + r) * n_columns + j
            width = min(_WIDTH, n_columns - j)
            for c in range(0, width - width % LANES, LANES):
                store(out, at + c, load(products, r * _WIDTH + c))
            for c in range(width - width % LANES, width):
                put(out, at + c, item(products, r * _WIDTH + c))
