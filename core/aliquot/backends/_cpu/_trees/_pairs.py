"""From gradients to pairs in fixed point."""

from typing import Any

import numpy as np

from aliquot.backends._cpu._jit import helper
from aliquot.backends._cpu._parallel import parallel
from aliquot.backends._cpu._simd import (
    LANES,
    convert,
    item,
    least,
    load,
    minimum,
    put,
    splat,
    sqrt,
    store,
    total,
    view,
    where,
)
from aliquot.backends._trees import MIXING, Array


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


@parallel
def magnitudes(grad: Array, hess: Array, sums: Array, size: int, block: int) -> None:
    start, stop = block * size, min(block * size + size, len(grad))
    sums[block, 0], sums[block, 1] = _magnitude(grad, start, stop), _magnitude(hess, start, stop)


@parallel
def subsample(
    grad: Array, hess: Array, words: Array, key: int, bar: int, kept: Array, size: int, block: int
) -> None:
    for row in range(block * size, min(block * size + size, len(grad))):
        word = np.uint32(item(words, row) ^ key)
        for shift, factor in MIXING:
            word = np.uint32((word ^ (word >> shift)) * factor)
        put(kept, row, item(grad, row) * np.float32(word < bar))
        put(kept, len(grad) + row, item(hess, row) * np.float32(word < bar))


@helper
def _pairs(g: Any, h: Any, words: Any, draw: Any, scales: Any) -> Any:
    """Return the pairs of sixteen rows."""
    _, turn, a, b = draw
    words, one = words + splat(turn), splat(np.float32(1))
    if a != 0:
        ag, bh = splat(a) * g, splat(b) * h
        chance = minimum(sqrt(ag * ag + bh * bh), one)
        uniform = convert(words >> splat(np.uint32(8)), np.float32) * splat(np.float32(2**-24))
        weight = where(chance <= uniform, splat(np.float32(0)), one / chance)
    else:
        weight = one
    dither = convert(words & splat(np.uint32(0xFFFF)), np.float32) - splat(np.float32(32767.5))
    dither = dither * splat(np.float32(2**-16))
    high = convert(convert(g * splat(scales[0]) * weight + dither, np.int32), np.int64)
    low = convert(convert(h * splat(scales[1]) * weight + dither, np.int32), np.int64)
    return (high << splat(32)) + low


@parallel
def quantize(
    grad: Array,
    hess: Array,
    draw: Any,
    scales: Array,
    pairs: Array,
    rows: Array,
    runs: Array,
    size: int,
    block: int,
) -> None:
    start, stop = block * size, min(block * size + size, len(grad))
    whole, words, both = stop - (stop - start) % LANES, draw[0], (scales[0], scales[1])
    for row in range(start, whole, LANES):
        store(pairs, row, _pairs(load(grad, row), load(hess, row), load(words, row), draw, both))
    for row in range(whole, stop):
        g, h, word = splat(grad[row]), splat(hess[row]), splat(words[row])
        pairs[row] = least(_pairs(g, h, word, draw, both))
    zeros = 0
    for row in range(start, stop):
        put(rows, row, row)
        zeros += item(pairs, row) == 0
    if zeros:
        front, back = start, stop - 1
        for row in range(start, stop):
            put(rows, front, row)
            put(rows, back, row)
            drawn = item(pairs, row) != 0
            front, back = front + drawn, back + drawn - 1
    runs[0, block, 0, 0], runs[0, block, 1, 1] = start, stop
    runs[0, block, 0, 1] = runs[0, block, 1, 0] = stop - zeros
