"""Scalar quantization: a byte for each value, and the ranges that its levels are chosen from."""

import numpy as np

from aliquot._jit.decorators import kernel
from aliquot._jit.vectors import LANES, greatest, item, least, load, maximum, minimum, put, splat
from aliquot.backends._kernels import Array


@kernel
def encode(values: Array, low: float, factor: float, codes: Array, first: int, last: int) -> None:
    """Fill `codes[first:last]`. Both arrays are flat."""
    for i in range(first, last):
        level = (item(values, i) - low) * factor
        level = level if level > 0 else 0.0
        put(codes, i, np.int32(level if level < 255 else 255.0))


@kernel
def row_ranges(rows: Array, lows: Array, highs: Array, first: int, last: int) -> None:
    """Fill `lows[first:last]` and `highs[first:last]` with each row's extremes."""
    dim = rows.shape[1]
    whole = dim - dim % LANES
    for row in range(first, last):
        lane_lows = lane_highs = splat(rows[row, 0])
        for i in range(row * dim, row * dim + whole, LANES):
            lane_lows = minimum(lane_lows, load(rows, i))
            lane_highs = maximum(lane_highs, load(rows, i))
        low = least(lane_lows)
        high = greatest(lane_highs)
        for i in range(whole, dim):
            low = min(low, rows[row, i])
            high = max(high, rows[row, i])
        lows[row] = low
        highs[row] = high
