"""Exact nearest points, at the speed of 16-bit arithmetic.

A processor multiplies int16 twice as fast as float32. So rows and points are centred, scaled to
one length and rounded to int16, which changes an inner product by no more than a known amount.
That gives each score (`|point|**2 - 2 row . point`) an interval. Nearly always one point's
interval lies below all the others, and it is the answer; if not, the few that overlap are
measured in float64. The distance matrix never leaves the cache.

Two int16 share an int32, and the dimension is padded with zeros to a multiple of sixteen.
"""

import math

import numpy as np

from aliquot.backends._base import Array
from aliquot.backends._cpu._jit import helper, kernel
from aliquot.backends._cpu._simd import (
    LANES,
    convert,
    count_bits,
    dot_pairs,
    fma,
    item,
    least,
    load,
    lowest_bit,
    minimum,
    prefetch,
    splat,
    store,
    total,
)

_LENGTH = 32_000  # of a rounded vector: its values fit int16, and a product of two fits int32
_SHORTEST = 1e-15  # below this length, float32 squares lose their digits
_TILE = 4  # rows whose accumulators stay in registers
_BLOCK = 32  # rows that are scored against a panel of points while it is in the L1 cache
_BIAS, _SCALE, _SLACK = 0, 1, 2


@helper
def _round(vectors: Array, row: int, centre: Array, spare: Array, out: Array, at: int) -> float:
    """Write `vectors[row] - centre` to `out` as int16, and return its length."""
    dim = vectors.shape[1]
    whole = dim - dim % LANES
    for i in range(whole, dim):
        spare[i] = vectors[row, i] - centre[i]
    squares = load(spare, whole) * load(spare, whole)
    for i in range(0, whole, LANES):
        values = load(vectors, row * dim + i) - load(centre, i)
        store(spare, i, values)
        squares = fma(values, values, squares)
    length = math.sqrt(total(squares) + np.float32(_SHORTEST**2))
    factor = splat(np.float32(_LENGTH / length))
    for i in range(0, dim, LANES):
        store(out, at + i // 2, convert(convert(load(spare, i) * factor, np.int32), np.int16))
    return length


@helper
def _exact(rows: Array, row: int, points: Array, point: int, dot: bool) -> float:
    """Return the squared distance, or minus the inner product, in float64."""
    dim = rows.shape[1]
    whole = dim - dim % LANES
    sums = splat(0.0)
    for i in range(0, whole, LANES):
        x = convert(load(rows, row * dim + i), np.float64)
        y = convert(load(points, point * dim + i), np.float64)
        sums = sums - x * y if dot else sums + (x - y) * (x - y)
    score: float = total(sums)
    for i in range(whole, dim):
        a, b = np.float64(rows[row, i]), np.float64(points[point, i])
        score += -a * b if dot else (a - b) * (a - b)
    return score


@helper
def _bound(
    products: Array,
    unit: np.float32,
    error: np.float32,
    terms: Array,
    at: int,
    lows: Array,
    row: int,
) -> None:
    """Store the lower ends of sixteen scores. The row's last lanes keep the least upper ends."""
    size, stride = terms.shape[1], lows.shape[1]
    scale = load(terms, _SCALE * size + at) * splat(unit)
    low = load(terms, _BIAS * size + at) - convert(products, np.float32) * scale
    store(lows, row * stride + at, low)
    high = fma(scale, splat(error), low + load(terms, _SLACK * size + at))
    last = (row + 1) * stride - LANES
    store(lows, last, minimum(load(lows, last), high))


@kernel
def nearest(
    rows: Array,
    points: Array,
    dot: bool,
    order: Array,
    edges: Array,
    candidates: Array,
    found: Array,
    first: int,
    last: int,
) -> None:
    """Fill `found[row]` for the rows `order[first:last]`.

    The rows `order[edges[g]:edges[g + 1]]` choose among the points `candidates[g]`.
    """
    dim, choices, count = rows.shape[1], candidates.shape[1], found.shape[1]
    pairs = -(-dim // LANES) * LANES // 2
    size = -(-choices // LANES) * LANES
    # Rounding moves a vector by at most sqrt(dim) / 2. The rest allows for float32 arithmetic.
    error = np.int32(_LENGTH * (1.01 * math.sqrt(dim) + 1) + dim)
    width = np.float32(2 * error)
    slack = (dim / LANES + 16) * 2.0**-23

    spare = np.empty(2 * pairs + LANES, np.float32)
    centre = np.empty(dim, np.float32)
    panels = np.empty(size * pairs, np.int32)  # [panel, pair, point of the panel]
    terms = np.empty((3, size), np.float32)
    block = np.empty(_BLOCK * pairs, np.int32)
    units = np.empty(_BLOCK, np.float32)
    lows = np.empty((_BLOCK, size + LANES), np.float32)
    scores, best = np.empty(count + 1, np.float64), np.empty(count + 1, np.int32)
    for i in range(len(spare)):
        spare[i] = 0
    for j in range(choices, size):
        terms[_BIAS, j], terms[_SCALE, j], terms[_SLACK, j] = np.inf, 0, 0

    for group in range(len(candidates)):
        start, stop = max(first, edges[group]), min(last, edges[group + 1])
        if start >= stop:
            continue
        # Any centre is right. One amid the points makes vectors short, and so intervals narrow.
        for i in range(dim):
            centre[i] = 0
        if not dot:
            for j in range(8):
                point = candidates[group, choices * j // 8]
                for i in range(dim):
                    centre[i] += item(points, point * dim + i) * np.float32(1 / 8)
        for j in range(choices):
            length = _round(points, candidates[group, j], centre, spare, block, 0)
            bias = 0.0 if dot else length * length
            terms[_BIAS, j] = bias * (1 - slack) - (0.0 if dot else _SHORTEST**2)
            terms[_SLACK, j] = bias * 2 * slack + _SHORTEST**2
            terms[_SCALE, j] = length / _LENGTH
            at = np.uint64(j // LANES * LANES * pairs + j % LANES)
            for pair in range(pairs):
                panels[at + np.uint64(pair * LANES)] = item(block, pair)

        for low in range(start, stop, _BLOCK):
            height = min(_BLOCK, stop - low)
            for r in range(height):
                ahead = order[min(low + r + 4, last - 1)] * dim
                for i in range(0, dim, LANES):
                    prefetch(rows, ahead + i)
                length = _round(rows, order[low + r], centre, spare, block, r * pairs)
                units[r] = length * (2 / _LENGTH)
                store(lows, r * (size + LANES) + size, splat(np.float32(np.inf)))
            for r in range(height, _BLOCK):
                units[r] = 0

            for j in range(0, size, LANES):
                for r in range(0, height, _TILE):
                    a = b = c = d = splat(error)
                    for pair in range(pairs):
                        panel = load(panels, j * pairs + pair * LANES)
                        at_row = r * pairs + pair
                        a = a + dot_pairs(panel, splat(item(block, at_row)))
                        b = b + dot_pairs(panel, splat(item(block, at_row + pairs)))
                        c = c + dot_pairs(panel, splat(item(block, at_row + 2 * pairs)))
                        d = d + dot_pairs(panel, splat(item(block, at_row + 3 * pairs)))
                    _bound(a, item(units, r), width, terms, j, lows, r)
                    _bound(b, item(units, r + 1), width, terms, j, lows, r + 1)
                    _bound(c, item(units, r + 2), width, terms, j, lows, r + 2)
                    _bound(d, item(units, r + 3), width, terms, j, lows, r + 3)

            for r in range(height):
                row, at_row = order[low + r], r * (size + LANES)
                limit = np.float32(3.4e38)  # no score above this can be in the answer
                if count == 1:
                    limit = least(load(lows, at_row + size))
                    rivals = winner = 0
                    for j in range(0, size, LANES):
                        bits = load(lows, at_row + j) <= splat(limit)
                        rivals += count_bits(bits)
                        winner |= (j << LANES | bits) * (bits != 0)
                    if rivals == 1 and (winner >> LANES) + lowest_bit(winner) < choices:
                        found[row, 0] = candidates[group, (winner >> LANES) + lowest_bit(winner)]
                        continue
                kept = 0
                for at_panel in range(0, size, LANES):
                    bits = load(lows, at_row + at_panel) <= splat(limit)
                    while bits:
                        j = at_panel + lowest_bit(bits)
                        bits &= bits - 1
                        if j >= choices:  # padding, which only an infinite row can reach
                            break
                        score = _exact(rows, row, points, candidates[group, j], dot)
                        i = kept
                        while i > 0 and scores[i - 1] > score:
                            scores[i], best[i] = scores[i - 1], best[i - 1]
                            i -= 1
                        scores[i], best[i] = score, j
                        kept = min(kept + 1, count)
                    if kept == count:
                        j = best[count - 1]
                        spread = terms[_SLACK, j] + terms[_SCALE, j] * units[r] * width
                        limit = min(limit, lows[r, j] + spread)
                for i in range(count):
                    found[row, i] = candidates[group, best[i] if i < kept else i]  # NaN keeps none
