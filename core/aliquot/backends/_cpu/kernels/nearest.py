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
from aliquot.backends._cpu.kernels.top import insert
from aliquot.backends._kernels import Array

_LENGTH = 32_000  # of a rounded vector: its values fit int16, and a product of two fits int32
_SHORTEST = 1e-15  # below this length, float32 squares lose their digits
_BLOCK = 48  # rows that are scored against a tile's points while those are in the L1 cache
_WIDTH = TILE_PANELS * LANES  # the points of a tile
_CHUNK = 1024  # points that a search for several holds at once

# The rows of `terms`, which turn a point's integer products into intervals of its score:
_BIAS = 0  # a lower bound on the point's squared length
_SCALE = 1  # the point's length over `_LENGTH`
_SLACK = 2  # the uncertainty of the bias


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
    """Fill `found[row]`, which is `(n, count)`, for the rows `order[first:last]`.

    The rows `order[edges[g]:edges[g + 1]]` choose among the points `candidates[g]`.
    """
    dim = rows.shape[1]
    n_pairs = -(-dim // 2)
    n_choices = candidates.shape[1]
    count = found.shape[1]
    chunk = n_choices if count == 1 else min(n_choices, max(_CHUNK, 32 * count))
    n_chunks = -(-n_choices // chunk)
    padded_chunk = -(-chunk // _WIDTH) * _WIDTH
    # Rounding moves a vector by at most sqrt(dim) / 2. The rest allows for float32 arithmetic.
    error = int(_LENGTH * (1.01 * math.sqrt(dim) + 1) + dim)
    bias_error = (dim / LANES + 16) * 2.0**-23

    spare = np.zeros(dim + 2 * LANES, np.float32)
    centre = np.empty(dim, np.float32)
    panels = np.empty(padded_chunk * n_pairs + LANES, np.int32)
    panels = panels[to_line(panels) :]  # [panel, pair, point of the panel]
    terms = np.zeros((3, padded_chunk), np.float32)
    block = np.zeros((_BLOCK + LANES, n_pairs), np.int32)  # a row is written by whole vectors
    row_scales = np.empty(_BLOCK, np.float32)
    products = np.empty(_BLOCK * _WIDTH, np.int32)
    # A row of `lows` has the lower end of each score, and then a vector of the least upper ends.
    stride = padded_chunk + LANES
    floats = np.empty(_BLOCK * stride + LANES, np.float32)
    lows = floats[to_line(floats) :][: _BLOCK * stride].reshape(_BLOCK, stride)
    # A row's least upper ends, and its best points so far, last from one chunk to the next.
    n_slots = (count + 1) * (last - first if chunk < n_choices else 1)
    highs = np.empty(n_slots, np.float32)
    high_points = np.empty(n_slots, np.int32)  # never read, but `insert` needs it
    best_scores = np.empty(n_slots, np.float64)
    best_points = np.empty(n_slots, np.int32)

    for task in range(len(candidates) * n_chunks):
        group, chunk_number = divmod(task, n_chunks)
        start = max(first, edges[group])
        stop = min(last, edges[group + 1])
        if start >= stop:
            continue
        base = chunk_number * chunk
        n_points = min(chunk, n_choices - base)

        # Round the chunk's points into panels.
        _choose_centre(points, candidates, group, dot, centre)
        for j in range(n_points, padded_chunk):
            terms[_BIAS, j] = np.inf
        for j in range(n_points):
            length = _round(points, candidates[group, base + j], centre, spare, block, 0)
            bias = 0.0 if dot else length * length
            terms[_BIAS, j] = bias * (1 - bias_error) - (0.0 if dot else _SHORTEST**2)
            terms[_SLACK, j] = bias * 2 * bias_error + _SHORTEST**2
            terms[_SCALE, j] = length / _LENGTH
            at = j // LANES * LANES * n_pairs + j % LANES
            for pair in range(n_pairs):
                put(panels, at + pair * LANES, item(block, pair))

        for low in range(start, stop, _BLOCK):
            # Round a block of rows.
            height = min(_BLOCK, stop - low)
            for r in range(height):
                ahead = order[min(low + r + 4, last - 1)] * dim
                for i in range(0, dim, LANES):
                    prefetch(rows, ahead + i)
                length = _round(rows, order[low + r], centre, spare, block, r * n_pairs)
                row_scales[r] = length * (2 / _LENGTH)
                store(lows, r * stride + padded_chunk, splat(np.float32(np.inf)))

            # Bound each of the block's scores.
            for j in range(0, padded_chunk, _WIDTH):
                for r in range(0, height, TILE_ROWS):
                    multiply_tile(block, panels, products, (r, j // LANES, r))
                for r in range(height):
                    _bound(products, terms, j, row_scales, error, lows, r)

            # Choose each row's points.
            for r in range(height):
                row = order[low + r]
                at_row = r * stride
                limit = least(load(lows, at_row + padded_chunk))  # the least score is not above it
                if count == 1:
                    winner = _only_point_below(lows, at_row, padded_chunk, limit)
                    if winner < n_points:
                        found[row, 0] = candidates[group, winner]
                        continue
                slot = (count + 1) * (low + r - first) if chunk < n_choices else 0
                if base == 0:
                    for i in range(count):
                        highs[slot + i] = np.inf
                        best_scores[slot + i] = np.inf
                        best_points[slot + i] = i
                # Sweep 0 lowers the limit to the `count`-th upper end, which for one point it is
                # already. Sweep 1 measures exactly what lies under the limit.
                for sweep in range(1 if count == 1 else 0, 2):
                    for at_panel in range(0, padded_chunk, LANES):
                        if count != 1:
                            limit = item(highs, slot + count - 1)
                        lanes = load(lows, at_row + at_panel) <= splat(limit)
                        while lanes:
                            j = at_panel + lowest_bit(lanes)
                            lanes &= lanes - 1
                            if j >= n_points:
                                break
                            if sweep:
                                point = candidates[group, base + j]
                                score = _exact_score(rows, row, points, point, dot)
                                insert(best_scores, best_points, slot, count, score, base + j)
                            else:
                                width = terms[_SCALE, j] * row_scales[r] * np.float32(2 * error)
                                high = lows[r, j] + terms[_SLACK, j] + width
                                insert(highs, high_points, slot, count, high, j)
                for i in range(count):
                    found[row, i] = candidates[group, best_points[slot + i]]


@helper
def _choose_centre(points: Array, candidates: Array, group: int, dot: bool, centre: Array) -> None:
    """Write the mean of eight of a group's points to `centre`, or zero for inner products.

    Any centre gives right distances. One amid the points makes vectors short, so intervals narrow.
    """
    dim = points.shape[1]
    for i in range(dim):
        centre[i] = 0
    if not dot:
        for j in range(8):
            point = candidates[group, candidates.shape[1] * j // 8]
            for i in range(dim):
                centre[i] += item(points, point * dim + i) * np.float32(1 / 8)


@helper
def _round(vectors: Array, row: int, centre: Array, spare: Array, out: Array, at: int) -> float:
    """Write `vectors[row] - centre` to `out`, rounded to int16, and return its length."""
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
def _bound(
    products: Array, terms: Array, j: int, row_scales: Array, error: int, lows: Array, row: int
) -> None:
    """Store the lower ends of a row's scores in tile `j`, and update its least upper ends."""
    size = terms.shape[1]
    stride = lows.shape[1]
    at_highs = (row + 1) * stride - LANES
    highs = load(lows, at_highs)
    for lane in range(0, _WIDTH, LANES):
        scale = load(terms, _SCALE * size + j + lane) * splat(item(row_scales, row))
        max_product = load(products, row * _WIDTH + lane) + splat(np.int32(error))
        low = load(terms, _BIAS * size + j + lane) - convert(max_product, np.float32) * scale
        store(lows, row * stride + j + lane, low)
        slack = load(terms, _SLACK * size + j + lane)
        highs = minimum(highs, fma(scale, splat(np.float32(2 * error)), low + slack))
    store(lows, at_highs, highs)


@helper
def _only_point_below(lows: Array, at: int, size: int, limit: float) -> int:
    """Return which of `size` lower ends is at most `limit`, if just one is. Else return `size`."""
    n_below = 0
    marked = 0  # the first point of a panel, above a bit for each of the panel's lanes
    for j in range(0, size, LANES):
        lanes = load(lows, at + j) <= splat(limit)
        n_below += count_bits(lanes)
        marked |= (j << LANES | lanes) * (lanes != 0)  # with no branch
    if n_below != 1:
        return size
    point: int = (marked >> LANES) + lowest_bit(marked)
    return point


@helper
def _exact_score(rows: Array, row: int, points: Array, point: int, dot: bool) -> float:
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
        a = np.float64(rows[row, i])
        b = np.float64(points[point, i])
        score += -a * b if dot else (a - b) * (a - b)
    return score
