"""RaBitQ's codes. `CodeKernels._rabitq_codes` defines `r`, `c`, `s`, `u` and their products.

Sixteen rows are encoded at a time, one in each lane. So the butterflies, the sums and the search
for each row's scale are all plain arithmetic on vectors, in a block that the L1 cache holds. A
*block* is `[dimension, lane]`.
"""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper, kernel
from aliquot._jit.vectors import (
    LANES,
    floor,
    fma,
    item,
    load,
    minimum,
    put,
    splat,
    store,
    to_line,
    transpose_tile,
    where,
)
from aliquot.backends._kernels import Array
from aliquot.backends._reference.codes import RaBitQModel

N_PRODUCTS = 6

_f32 = np.float32


@kernel
def encode(
    rows: Array,
    labels: Array,
    model: RaBitQModel,
    codes: Array,
    products: Array,
    first: int,
    last: int,
) -> None:
    """Fill `codes`, `(n, dim)`, and `products`, `(n, 6)`, for blocks `[first, last)` of rows."""
    centroids, rotated_centroids, signs, scales, bits = model
    n, dim = rows.shape
    top_level = splat(_f32((1 << (bits - 1)) - 1))
    size = dim * LANES
    space = np.empty(3 * size + LANES, _f32)
    space = space[to_line(space) :]
    spare = space[:size]
    r = space[size : 2 * size]
    c = space[2 * size : 3 * size]
    sums = np.empty((N_PRODUCTS, LANES), _f32)
    for base in range(first * LANES, last * LANES, LANES):
        # The last row fills any lanes that are left over.
        for lane in range(LANES):
            row = min(base + lane, n - 1)
            for i in range(dim):
                residual = item(rows, row * dim + i) - item(centroids, labels[row] * dim + i)
                put(spare, lane * dim + i, residual)
        _rows_to_block(spare, dim, r)
        _rotate(r, signs)
        for lane in range(LANES):
            at = labels[min(base + lane, n - 1)] * dim
            for i in range(dim):
                put(spare, lane * dim + i, item(rotated_centroids, at + i))
        _rows_to_block(spare, dim, c)

        _relative_magnitudes(r, size, spare)
        scale = _best_scales(spare, dim, scales, top_level)
        _round_block(r, c, spare, size, scale, top_level, sums)

        _block_to_rows(r, dim, spare)
        height = min(LANES, n - base)
        for i in range(height * dim):
            put(codes, base * dim + i, np.int32(item(spare, i)))
        for lane in range(height):
            for at in range(N_PRODUCTS):
                products[base + lane, at] = sums[at, lane]


@helper
def _rows_to_block(rows: Array, dim: int, block: Array) -> None:
    for i in range(0, dim, 8):
        for lane in 0, 8:
            transpose_tile(rows, (lane * dim + i, dim), block, (i * LANES + lane, LANES))


@helper
def _block_to_rows(block: Array, dim: int, rows: Array) -> None:
    for i in range(0, dim, 8):
        for lane in 0, 8:
            transpose_tile(block, (i * LANES + lane, LANES), rows, (lane * dim + i, dim))


@helper
def _butterflies(block: Array, start: int, stop: int, gap: int, factor: Any) -> None:
    """Replace dimensions that lie `gap` apart by their sum and difference, times `factor`."""
    for low in range(start * LANES, stop * LANES, 2 * gap * LANES):
        for i in range(low, low + gap * LANES, LANES):
            a = load(block, i)
            b = load(block, i + gap * LANES)
            store(block, i, (a + b) * splat(factor))
            store(block, i + gap * LANES, (a - b) * splat(factor))


@helper
def _rotate(block: Array, signs: Array) -> None:
    """Rotate a block in place, as `CodeKernels._rabitq_rotate` does its rows."""
    dim = signs.shape[1]
    window = 8
    while 2 * window <= dim:
        window *= 2
    for round_number in range(len(signs)):
        for i in range(dim):
            store(block, i * LANES, load(block, i * LANES) * splat(signs[round_number, i]))
        start = dim - window if round_number % 2 else 0
        gap = 1
        while gap < window:
            factor = _f32(window**-0.5 if 2 * gap == window else 1)  # the last stage normalizes
            _butterflies(block, start, start + window, gap, factor)
            gap *= 2
        if window < dim:
            _butterflies(block, 0, dim, dim // 2, _f32(0.5**0.5))


@helper
def _relative_magnitudes(block: Array, size: int, out: Array) -> None:
    """Write each value's magnitude over the greatest in its lane. Both are found negated."""
    zero = splat(_f32(0))
    lowest = splat(_f32(-1e-37))
    for i in range(0, size, LANES):
        store(out, i, minimum(load(block, i), zero - load(block, i)))
        lowest = minimum(lowest, load(out, i))
    for i in range(0, size, LANES):
        store(out, i, load(out, i) / lowest)


@helper
def _best_scales(magnitudes: Array, dim: int, scales: Array, top_level: Array) -> Array:
    """Return each lane's scale of least angle, from the errors of rounding, which are small."""
    best = splat(scales[0])
    if len(scales) == 1:
        return best
    zero = splat(_f32(0))
    half = splat(_f32(0.5))
    squares = zero
    for i in range(0, dim * LANES, LANES):
        squares = fma(load(magnitudes, i), load(magnitudes, i), squares)
    least_sine = splat(_f32(np.inf))
    for scale in scales:
        t = splat(scale)
        errors = zero  # the squared length of the error
        along = zero  # the error's product with the vector
        for i in range(0, dim * LANES, LANES):
            magnitude = load(magnitudes, i)
            error = minimum(floor(magnitude * t), top_level) + half - magnitude * t
            errors = fma(error, error, errors)
            along = fma(error, magnitude, along)
        sine = (errors - along * along / squares) / (t * (t * squares + along + along) + errors)
        is_better = sine <= least_sine
        best = where(is_better, t, best)
        least_sine = where(is_better, sine, least_sine)
    return best


@helper
def _round_block(
    r: Array, c: Array, magnitudes: Array, size: int, scale: Array, top_level: Array, sums: Array
) -> None:
    """Replace the block `r` by its codes, as floats, and write the six products to `sums`."""
    zero = splat(_f32(0))
    half = splat(_f32(0.5))
    rr = rc = rs = cs = ru = cu = zero
    for i in range(0, size, LANES):
        x = load(r, i)
        y = load(c, i)
        s = where(zero <= x, half, zero - half)
        u = (minimum(floor(load(magnitudes, i) * scale), top_level) + half) * (s + s)
        rr = fma(x, x, rr)
        rc = fma(x, y, rc)
        rs = fma(x, s, rs)
        cs = fma(y, s, cs)
        ru = fma(x, u, ru)
        cu = fma(y, u, cu)
        store(r, i, u + top_level + half)
    for at, product in enumerate((rr, rc, rs, cs, ru, cu)):
        store(sums, at * LANES, product)
