"""From gradients to pairs in fixed point. The compiler vectorises these loops."""

from typing import Any

import numpy as np

from aliquot.backends._cpu._jit import helper, kernel
from aliquot.backends._cpu._simd import LANES, convert, item, load, put, splat, total, view
from aliquot.backends._trees import Array


@helper
def _magnitude(values: Array, start: int, stop: int) -> float:
    sums, whole, unsigned = splat(0.0), stop - (stop - start) % LANES, splat(np.int32(2**31 - 1))
    for row in range(start, whole, LANES):
        sizes = view(view(load(values, row), np.int32) & unsigned, np.float32)
        sums = sums + convert(sizes, np.float64)
    found: float = total(sums)
    for row in range(whole, stop):
        found += abs(values[row])
    return found


@kernel
def magnitudes(grad: Array, hess: Array, size: int, sums: Array, first: int, last: int) -> None:
    for block in range(first, last):
        start, stop = block * size, min(block * size + size, len(grad))
        sums[block, 0], sums[block, 1] = (
            _magnitude(grad, start, stop),
            _magnitude(hess, start, stop),
        )


@helper
def _rounded(value: np.float32, dither: np.float32) -> np.int64:
    below = np.floor(value)
    return np.int64(np.int32(below) + (value - below > dither))


@kernel
def quantize(
    grad: Array,
    hess: Array,
    draw: Any,
    scales: Array,
    size: int,
    pairs: Array,
    rows: Array,
    runs: Array,
    first: int,
    last: int,
) -> None:
    words, turn, a, b = draw
    zero, one, certain = np.float32(0), np.float32(1), np.float32(a == 0)
    grad_scale, hess_scale = scales[0], scales[1]
    for block in range(first, last):
        start, stop = block * size, min(block * size + size, len(grad))
        for row in range(start, stop):
            g, h, word = item(grad, row), item(hess, row), np.uint32(item(words, row) + turn)
            chance = min(np.sqrt((a * g) * (a * g) + (b * h) * (b * h)) + certain, one)
            drawn = np.float32(np.int32(word >> 8)) * np.float32(2**-24) < chance
            weight = one / chance if drawn else zero
            dither = (np.float32(np.int32(word & 0xFFFF)) + np.float32(0.5)) * np.float32(2**-16)
            high = _rounded(g * grad_scale * weight, dither)
            put(pairs, row, (high << 32) + _rounded(h * hess_scale * weight, dither))
        end = start
        for row in range(start, stop):
            put(rows, end, row)
            end += item(pairs, row) != 0
        runs[0, block, 0], runs[0, block, 1] = start, end
