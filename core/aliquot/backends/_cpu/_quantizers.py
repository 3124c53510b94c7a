"""Scalar quantization and RaBitQ.

RaBitQ takes sixteen rows at a time, one in each lane. So its butterflies, its sums and its search
for each row's scale are all plain arithmetic on vectors, in a block that the L1 cache holds.
"""

from functools import partial
from typing import Any

import numpy as np

from aliquot._jit.decorators import frozen, helper, kernel
from aliquot._jit.threads import parallel_for
from aliquot._jit.vectors import (
    LANES,
    convert,
    floor,
    fma,
    greatest,
    item,
    least,
    load,
    maximum,
    minimum,
    put,
    splat,
    store,
    to_line,
    total,
    transpose_tile,
    where,
)
from aliquot.backends._quantizers import Array, QuantizerKernels

_F = np.float32


class CpuQuantizerKernels(QuantizerKernels):
    def scalar_codes(self, xp: Any, rows: Array, low: float, factor: float) -> Array:
        codes = np.empty(rows.shape, np.uint8)
        values = frozen(rows, _F).reshape(-1)
        encode = partial(_scalar, values, float(low), float(factor), codes.reshape(-1))
        parallel_for(encode, rows.size, rows.size)
        return codes

    def row_ranges(self, xp: Any, rows: Array) -> tuple[Array, Array]:
        lows, highs = np.empty((2, len(rows)), _F)
        parallel_for(partial(_row_ranges, frozen(rows, _F), lows, highs), len(rows), rows.size)
        return lows, highs

    def squared_errors(self, xp: Any, rows: Array, labels: Array, centroids: Array) -> Array:
        errors = np.empty(len(rows))
        inputs = frozen(rows, _F), frozen(labels, np.int32), frozen(centroids, _F)
        parallel_for(partial(_squared_errors, *inputs, errors), len(rows), rows.size)
        return errors

    def rabitq(
        self,
        xp: Any,
        rows: Array,
        origins: tuple[Array, ...],
        signs: Array,
        scales: Array,
        bits: int,
    ) -> tuple[Array, Array]:
        codes, products = np.empty(rows.shape, np.uint16), np.empty((len(rows), 6), _F)
        floats = tuple(frozen(each, _F) for each in (rows, *origins[:2], signs))
        given = floats, frozen(origins[2], np.int32), frozen(scales, _F), 2 ** (bits - 1)
        parallel_for(
            partial(_rabitq, *given, codes, products), -(-len(rows) // LANES), 10 * rows.size
        )
        return codes, products


@kernel
def _scalar(rows: Array, low: float, factor: float, codes: Array, first: int, last: int) -> None:
    for i in range(first, last):
        level = (item(rows, i) - low) * factor
        level = level if level > 0 else 0.0
        put(codes, i, np.int32(level if level < 255 else 255.0))


@kernel
def _row_ranges(rows: Array, lows: Array, highs: Array, first: int, last: int) -> None:
    dim = rows.shape[1]
    whole = dim - dim % LANES
    for row in range(first, last):
        some_lows = some_highs = splat(rows[row, 0])
        for i in range(row * dim, row * dim + whole, LANES):
            some_lows = minimum(some_lows, load(rows, i))
            some_highs = maximum(some_highs, load(rows, i))
        low = least(some_lows)
        high = greatest(some_highs)
        for i in range(whole, dim):
            low = min(low, rows[row, i])
            high = max(high, rows[row, i])
        lows[row] = low
        highs[row] = high


@kernel
def _squared_errors(
    rows: Array, labels: Array, centroids: Array, errors: Array, first: int, last: int
) -> None:
    dim = rows.shape[1]
    whole = dim - dim % LANES
    for row in range(first, last):
        sums = splat(0.0)
        for i in range(0, whole, LANES):
            offsets = load(rows, row * dim + i) - load(centroids, labels[row] * dim + i)
            sums = fma(convert(offsets, np.float64), convert(offsets, np.float64), sums)
        error = total(sums)
        for i in range(whole, dim):
            error += np.float64(rows[row, i] - centroids[labels[row], i]) ** 2
        errors[row] = error


@helper
def _to_lanes(rows: Array, dim: int, block: Array) -> None:
    for i in range(0, dim, 8):
        for lane in 0, 8:
            transpose_tile(rows, (lane * dim + i, dim), block, (i * LANES + lane, LANES))


@helper
def _butterflies(block: Array, start: int, stop: int, gap: int, factor: Any) -> None:
    for low in range(start * LANES, stop * LANES, 2 * gap * LANES):
        for i in range(low, low + gap * LANES, LANES):
            a, b = load(block, i), load(block, i + gap * LANES)
            store(block, i, (a + b) * splat(factor))
            store(block, i + gap * LANES, (a - b) * splat(factor))


@helper
def _rotate(block: Array, signs: Array) -> None:
    dim, size = signs.shape[1], 8
    while 2 * size <= dim:
        size *= 2
    for turn in range(len(signs)):
        for i in range(dim):
            store(block, i * LANES, load(block, i * LANES) * splat(signs[turn, i]))
        start, gap = turn % 2 * (dim - size), 1
        while gap < size:
            _butterflies(block, start, start + size, gap, _F(size**-0.5 if 2 * gap == size else 1))
            gap *= 2
        if size < dim:
            _butterflies(block, 0, dim, dim // 2, _F(0.5**0.5))


@helper
def _best_scales(units: Array, dim: int, scales: Array, top: Array) -> Array:
    """Return each lane's scale of least angle, from the errors of rounding, which are small."""
    zero, half = splat(_F(0)), splat(_F(0.5))
    squares, best, least = zero, splat(scales[0]), splat(_F(np.inf))
    for i in range(0, dim * LANES, LANES):
        squares = fma(load(units, i), load(units, i), squares)
    for scale in scales[: len(scales) * (len(scales) > 1)]:
        t, errors, along = splat(scale), zero, zero
        for i in range(0, dim * LANES, LANES):
            unit = load(units, i)
            error = minimum(floor(unit * t), top) + half - unit * t
            errors, along = fma(error, error, errors), fma(error, unit, along)
        sine = (errors - along * along / squares) / (t * (t * squares + along + along) + errors)
        best, least = where(sine <= least, t, best), where(sine <= least, sine, least)
    return best


@kernel
def _rabitq(
    floats: tuple[Array, ...],
    labels: Array,
    scales: Array,
    levels: int,
    codes: Array,
    products: Array,
    first: int,
    last: int,
) -> None:
    """Encode the blocks `[first, last)`. A code's size has `levels` values, and its sign two."""
    rows, centroids, rotated, signs = floats
    (n, dim), zero, half, top = rows.shape, splat(_F(0)), splat(_F(0.5)), splat(_F(levels - 1))
    space, size = np.empty(3 * dim * LANES + LANES, _F), dim * LANES
    space, sums = space[to_line(space) :], np.empty((6, LANES), _F)
    spare, r, c = space[:size], space[size : 2 * size], space[2 * size : 3 * size]
    for base in range(first * LANES, last * LANES, LANES):
        for lane in range(LANES):
            row = min(base + lane, n - 1)
            for i in range(dim):
                put(
                    spare,
                    lane * dim + i,
                    item(rows, row * dim + i) - item(centroids, labels[row] * dim + i),
                )
        _to_lanes(spare, dim, r)
        _rotate(r, signs)
        for lane in range(LANES):
            at = labels[min(base + lane, n - 1)] * dim
            for i in range(dim):
                put(spare, lane * dim + i, item(rotated, at + i))
        _to_lanes(spare, dim, c)

        lowest = splat(_F(-1e-37))  # minus the greatest size
        for i in range(0, size, LANES):
            store(spare, i, minimum(load(r, i), zero - load(r, i)))
            lowest = minimum(lowest, load(spare, i))
        for i in range(0, size, LANES):
            store(spare, i, load(spare, i) / lowest)
        scale, rr, rc, rs, cs, ru, cu = (
            _best_scales(spare, dim, scales, top),
            zero,
            zero,
            zero,
            zero,
            zero,
            zero,
        )
        for i in range(0, size, LANES):
            x, y = load(r, i), load(c, i)
            s = where(zero <= x, half, zero - half)
            u = (minimum(floor(load(spare, i) * scale), top) + half) * (s + s)
            rr, rc, rs = fma(x, x, rr), fma(x, y, rc), fma(x, s, rs)
            cs, ru, cu = fma(y, s, cs), fma(x, u, ru), fma(y, u, cu)
            store(r, i, u + top + half)
        for at, each in enumerate((rr, rc, rs, cs, ru, cu)):
            store(sums, at * LANES, each)
        for i in range(0, dim, 8):
            for lane in 0, 8:
                transpose_tile(r, (i * LANES + lane, LANES), spare, (lane * dim + i, dim))
        for i in range(min(LANES, n - base) * dim):
            put(codes, base * dim + i, np.int32(item(spare, i)))
        for lane in range(min(LANES, n - base)):
            for at in range(6):
                products[base + lane, at] = sums[at, lane]
