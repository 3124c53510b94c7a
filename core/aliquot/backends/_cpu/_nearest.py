"""Exact nearest points, at the speed of 16-bit arithmetic.

A processor multiplies int16 twice as fast as float32. So rows and points are centred, scaled to
one length and rounded to int16, which changes an inner product by no more than a known amount.
That gives each score (`|point|**2 - 2 row . point`) an interval. Nearly always one point's
interval lies below all the others, and it is the answer; if not, the few that overlap are
measured in float64. The distance matrix never leaves the cache.

Two int16 share an int32, and an odd dimension is padded with a zero.
"""

import math

import numpy as np

from aliquot._jit.decorators import helper, kernel
from aliquot._jit.vectors import (
    LANES,
    TILE_PANELS,
    TILE_ROWS,
    convert,
    count_bits,
    fma,
    item,
    least,
    load,
    lowest_bit,
    minimum,
    multiply_tile,
    prefetch,
    put,
    splat,
    store,
    to_line,
    total,
)
from aliquot.backends._base import Array
from aliquot.backends._cpu._top import insert

_LENGTH = 32_000  # of a rounded vector: its values fit int16, and a product of two fits int32
_SHORTEST = 1e-15  # below this length, float32 squares lose their digits
_BLOCK = 48  # rows that are scored against a tile's points while those are in the L1 cache
_WIDTH = TILE_PANELS * LANES  # the points of a tile
_CHUNK = 1024  # points that a search for several holds at once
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
    products: Array, terms: Array, j: int, units: Array, error: int, lows: Array, row: int
) -> None:
    """Store the lower ends of a row's scores in a tile, and the least upper ends after them."""
    size, stride = terms.shape[1], lows.shape[1]
    last = (row + 1) * stride - LANES
    highs = load(lows, last)
    for lane in range(0, _WIDTH, LANES):
        scale = load(terms, _SCALE * size + j + lane) * splat(item(units, row))
        most = convert(load(products, row * _WIDTH + lane) + splat(np.int32(error)), np.float32)
        low = load(terms, _BIAS * size + j + lane) - most * scale
        store(lows, row * stride + j + lane, low)
        slack = load(terms, _SLACK * size + j + lane)
        highs = minimum(highs, fma(scale, splat(np.float32(2 * error)), low + slack))
    store(lows, last, highs)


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
    pairs = -(-dim // 2)
    chunk = choices if count == 1 else min(choices, max(_CHUNK, 32 * count))
    size = -(-chunk // _WIDTH) * _WIDTH
    stride = size + LANES
    # Rounding moves a vector by at most sqrt(dim) / 2. The rest allows for float32 arithmetic.
    error = int(_LENGTH * (1.01 * math.sqrt(dim) + 1) + dim)
    slack = (dim / LANES + 16) * 2.0**-23

    spare = np.zeros(dim + 2 * LANES, np.float32)
    centre = np.empty(dim, np.float32)
    panels = np.empty(size * pairs + LANES, np.int32)
    panels = panels[to_line(panels) :]  # [panel, pair, point of the panel]
    terms = np.zeros((3, size), np.float32)
    block = np.zeros((_BLOCK + LANES, pairs), np.int32)  # a row is written by whole vectors
    units = np.empty(_BLOCK, np.float32)
    products = np.empty(_BLOCK * _WIDTH, np.int32)
    floats = np.empty(_BLOCK * stride + LANES, np.float32)
    lows = floats[to_line(floats) :][: _BLOCK * stride].reshape(_BLOCK, stride)
    # A row's least upper ends, and its best points so far, last from one chunk to the next.
    slots = (count + 1) * (last - first if chunk < choices else 1)
    highs, scores = np.empty(slots, np.float32), np.empty(slots, np.float64)
    best, unused = np.empty(slots, np.int32), np.empty(slots, np.int32)

    for turn in range(len(candidates) * -(-choices // chunk)):
        group, base = divmod(turn, -(-choices // chunk))
        start, stop = max(first, edges[group]), min(last, edges[group + 1])
        if start >= stop:
            continue
        base *= chunk
        held = min(chunk, choices - base)
        # Any centre is right. One amid the points makes vectors short, and so intervals narrow.
        for i in range(dim):
            centre[i] = 0
        if not dot:
            for j in range(8):
                point = candidates[group, choices * j // 8]
                for i in range(dim):
                    centre[i] += item(points, point * dim + i) * np.float32(1 / 8)
        for j in range(held, size):
            terms[_BIAS, j] = np.inf
        for j in range(held):
            length = _round(points, candidates[group, base + j], centre, spare, block, 0)
            bias = 0.0 if dot else length * length
            terms[_BIAS, j] = bias * (1 - slack) - (0.0 if dot else _SHORTEST**2)
            terms[_SLACK, j] = bias * 2 * slack + _SHORTEST**2
            terms[_SCALE, j] = length / _LENGTH
            at = j // LANES * LANES * pairs + j % LANES
            for pair in range(pairs):
                put(panels, at + pair * LANES, item(block, pair))

        for low in range(start, stop, _BLOCK):
            height = min(_BLOCK, stop - low)
            for r in range(height):
                ahead = order[min(low + r + 4, last - 1)] * dim
                for i in range(0, dim, LANES):
                    prefetch(rows, ahead + i)
                length = _round(rows, order[low + r], centre, spare, block, r * pairs)
                units[r] = length * (2 / _LENGTH)
                store(lows, r * stride + size, splat(np.float32(np.inf)))

            for j in range(0, size, _WIDTH):
                for r in range(0, height, TILE_ROWS):
                    multiply_tile(block, panels, products, (r, j // LANES, r))
                for r in range(height):
                    _bound(products, terms, j, units, error, lows, r)

            for r in range(height):
                row, at_row = order[low + r], r * stride
                limit = least(load(lows, at_row + size))  # no score above it is in the answer
                if count == 1:
                    rivals = winner = 0
                    for j in range(0, size, LANES):
                        bits = load(lows, at_row + j) <= splat(limit)
                        rivals += count_bits(bits)
                        winner |= (j << LANES | bits) * (bits != 0)
                    if rivals == 1 and (winner >> LANES) + lowest_bit(winner) < held:
                        found[row, 0] = candidates[group, (winner >> LANES) + lowest_bit(winner)]
                        continue
                slot = (count + 1) * (low + r - first) * (chunk < choices)
                for i in range(count * (base == 0)):
                    highs[slot + i], scores[slot + i], best[slot + i] = np.inf, np.inf, i
                # The first sweep lowers the limit to the `count`-th upper end, and the second
                # measures what lies under it.
                for exactly in range(count == 1, 2):
                    for at_panel in range(0, size, LANES):
                        limit = limit if count == 1 else item(highs, slot + count - 1)
                        bits = load(lows, at_row + at_panel) <= splat(limit)
                        while bits:
                            j = at_panel + lowest_bit(bits)
                            bits &= bits - 1
                            if j >= held:
                                break
                            if exactly:
                                point = candidates[group, base + j]
                                score = _exact(rows, row, points, point, dot)
                                insert(scores, best, slot, count, score, base + j)
                            else:
                                width = terms[_SCALE, j] * units[r] * np.float32(2 * error)
                                high = lows[r, j] + terms[_SLACK, j] + width
                                insert(highs, unused, slot, count, high, j)
                for i in range(count):
                    found[row, i] = candidates[group, best[slot + i]]
