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
from aliquot.backends._base import Array

_WIDTH = TILE_PANELS * LANES


@kernel
def matmul(
    a: Array, a_turned: bool, b: Array, b_turned: bool, out: Array, first: int, last: int
) -> None:
    """Fill `out[first:last]`. A matrix that is turned comes as its transpose."""
    depth, columns = (a.shape[0] if a_turned else a.shape[1]), out.shape[1]
    height = -(-(last - first) // TILE_ROWS) * TILE_ROWS
    block = np.zeros((height, depth), np.float32)
    if a_turned:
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

    for j in range(0, columns, _WIDTH):
        for lane in range(0, min(_WIDTH, columns - j), LANES):
            width, at = min(LANES, columns - j - lane), lane * depth
            for i in range(depth):
                if width == LANES and not b_turned:
                    store(panels, at + i * LANES, load(b, i * columns + j + lane))
                    continue
                for c in range(j + lane, j + lane + width):
                    value = item(b, c * depth + i if b_turned else i * columns + c)
                    put(panels, at + i * LANES + c - j - lane, value)
        for r in range(0, height, TILE_ROWS):
            multiply_tile(block, panels, products, (r, np.intp(0), r))
        for r in range(last - first):
            at, width = (first + r) * columns + j, min(_WIDTH, columns - j)
            for c in range(0, width - width % LANES, LANES):
                store(out, at + c, load(products, r * _WIDTH + c))
            for c in range(width - width % LANES, width):
                put(out, at + c, item(products, r * _WIDTH + c))
