"""Sorting, merging and thinning the columns of a quantile summary, a column to a thread.

Values are sorted as keys: a float's bits as a signed magnitude. A column of few distinct values is
first tallied in a hash table, so that only those are sorted. Weights are added in one order
throughout, which takes a stable sort; without them a sorting network is faster.
"""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper, kernel
from aliquot._jit.vectors import item, prefetch, put, to_line, transpose_tile
from aliquot.backends._base import Array
from aliquot.backends._cpu._bitonic_sort import bitonic_sort, padded_length
from aliquot.backends._cpu._hash_table import MOST_KEYS, SLOTS, tally
from aliquot.backends._cpu._radix_sort import COUNTS, radix_sort

_FEWEST_TO_TALLY = 2048
_TILE = 16

_wide: Any = np.int64  # which Numba, unlike a type checker, treats as `int`


@kernel
def transpose(rows: Array, out: Array, at: int, first: int, last: int) -> None:
    """Copy the tiles `[first, last)` of sixteen rows to `out[:, at:]`."""
    (n, columns), stride = rows.shape, out.shape[1]
    for low in range(first * _TILE, min(last * _TILE, n), 4 * _TILE):
        high = min(low + 4 * _TILE, last * _TILE, n)
        whole = 0 if (high - low) % 8 else columns - columns % 8
        for ahead in range(high * columns, (high + 4 * _TILE) * columns, 16):
            prefetch(rows, ahead)
        for column in range(0, whole, 8):
            for row in range(low, high, 8):
                source, target = row * columns + column, column * stride + at + row
                transpose_tile(rows, (source, columns), out, (target, stride))
        for column in range(whole, columns):
            for row in range(low, high):
                put(out, column * stride + at + row, item(rows, row * columns + column))


@helper
def _thin(
    values: Array, ranks: Array, n: int, size: int, out_values: Array, out_ranks: Array, at: int
) -> tuple[int, float]:
    """Write the entries that are kept, from `at`. Return where they stop, and the error added."""
    if n <= size:
        for i in range(n):
            put(out_values, at + i, item(values, i))
            put(out_ranks, at + i, item(ranks, i))
        return at + n, 0.0
    # Which of eight entries are kept cannot be foreseen, so they are listed without a branch.
    scale, stop, last = size / ranks[n - 1], at + 1, at + min(n - 1, size + 1)
    places, step = out_values.view(np.int64), _wide(ranks[0] * scale)
    for low in range(1, n - 1, 8):
        if _wide(item(ranks, min(low + 7, n - 2)) * scale) != step:
            for i in range(low, min(low + 8, n - 1)):
                before, step = step, _wide(item(ranks, i) * scale)
                put(places, stop, i)
                stop = min(stop + (step != before), last)
    places[stop], kept, error = n - 1, 0, 0.0
    for i in range(at, stop):
        after, rank = item(places, i + 1), item(ranks, kept)
        half = (item(ranks, after - 1) - rank) / 2
        put(out_values, i, item(values, kept))
        put(out_ranks, i, rank + half)
        error, kept = max(error, half), after
    out_values[stop], out_ranks[stop] = values[n - 1], ranks[n - 1]
    return stop + 1, error


@helper
def _thin_unweighted(
    values: Array, n: int, size: int, out_values: Array, out_ranks: Array, at: int
) -> tuple[int, float]:
    """Do as `_thin` does, for `n` sorted values of weight 1 of which over `size` are distinct.

    A rank is then a place, so this steps from one kept value to the next and reads few others.
    """
    scale, stride, error, rank = size / n, n / size, 0.0, 1
    while item(values, rank) == item(values, 0):
        rank += 1
    while rank < n:
        goal = np.floor(rank * scale) + 1
        reached = min(max(int(goal * stride) - 1, rank + 1), n)
        while reached < n and reached * scale < goal:
            reached += 1
        value, below = item(values, reached - 1), reached - 1
        while item(values, below - 1) == value:
            below -= 1
        put(out_values, at, item(values, rank - 1))
        put(out_ranks, at, rank + (below - rank) / 2)
        at, error, rank = at + 1, max(error, (below - rank) / 2), reached
        while rank < n and item(values, rank) == value:
            rank += 1
    out_values[at], out_ranks[at] = values[n - 1], n
    return at + 1, error


@helper
def _drop_missing(keys: Array, weights: Array, n: int, infinity: int) -> int:
    """Close the gaps that the keys of NaN leave, and return how many others there are."""
    kept = 0
    for i in range(n):
        key = _wide(item(keys, i))
        put(keys, kept, key)
        put(weights, kept, item(weights, i))
        kept += abs(key) <= infinity
    return kept


@helper
def _to_floats(keys: Array, magnitude: int) -> None:
    for i in range(len(keys)):
        key = item(keys, i)
        put(keys, i, -key | ~magnitude if key < 0 else key)


@kernel
def summarize(
    bits: Array,
    starts: Array,
    stops: Array,
    weights: Array,
    weight_starts: Array,
    size: int,
    like: Array,
    out: tuple[Array, ...],
    first: int,
    last: int,
) -> None:
    """Fill the columns `[first, last)` of the summary `out`.

    `bits` is the values, viewed as signed integers, and `like` is an array of their float type.
    `weights` is empty if there are none.
    """
    out_values, out_ranks, out_starts, out_stops, error, count, minimum, maximum = out
    magnitude, infinity = (
        (2**31 - 1, 0xFF << 23) if bits.itemsize == 4 else (2**63 - 1, 0x7FF << 52)
    )
    longest = 1
    for column in range(first, last):
        longest = max(longest, stops[column] - starts[column])
    half = padded_length(longest)
    keys, ranks = np.empty(2 * half + 16, bits.dtype), np.empty(2 * half, np.float64)
    keys = keys[to_line(keys) * 4 // keys.itemsize :][: 2 * half]
    values, counts = keys.view(like.dtype), np.empty(COUNTS, np.int64)
    free = ~magnitude
    slots = np.full(2 * SLOTS * (longest > _FEWEST_TO_TALLY), free, bits.dtype)
    table = slots, np.empty(SLOTS, np.float64), np.empty(MOST_KEYS, np.int32)

    for column in range(first, last):
        start, n, weighted = starts[column], stops[column] - starts[column], len(weights) > 0
        missing = 0
        for i in range(n):
            word = item(bits, start + i)
            absolute = bits.dtype.type(word & magnitude)
            put(keys, i, -absolute if word < 0 else absolute)
            missing += absolute > bits.dtype.type(infinity)
        for i in range(n if weighted else 0):
            put(ranks, i, item(weights, weight_starts[column] + i))
        out_stops[column], error[column], count[column] = out_starts[column], 0, n - missing
        minimum[column], maximum[column] = np.inf, -np.inf
        if n == missing:
            continue
        if _FEWEST_TO_TALLY < n < 2**31:  # so that a count fits where a key does
            distinct = tally(keys, ranks, n, weighted, table, free)
            if distinct >= 0:
                n, weighted = distinct, True
        if missing:
            n = _drop_missing(keys, ranks, n, infinity)

        if weighted:
            at = radix_sort(keys, ranks, n, counts)
            _to_floats(keys[at : at + n], magnitude)
        elif bits.itemsize == 4:
            at = bitonic_sort(keys, n, magnitude)
            _to_floats(keys[at : at + n * (keys[at] < 0)], magnitude)
        else:  # few processors have a minimum of int64
            _to_floats(keys[:n], magnitude)
            at = bitonic_sort(values, n, np.inf)
        minimum[column], maximum[column], distinct = values[at], values[at + n - 1], 1
        for i in range(at + 1, at + (1 if weighted else n)):
            distinct += item(keys, i) != item(keys, i - 1)
            if distinct > size:
                break
        if distinct > size:
            out_stops[column], error[column] = _thin_unweighted(
                values[at:], n, size, out_values, out_ranks, out_starts[column]
            )
            continue
        # Each run of equal values leaves one entry, written over and over until the run ends.
        distinct, previous, before, run = 0, magnitude, 0.0, 0.0
        for i in range(n):
            key = _wide(item(keys, at + i))
            if weighted:
                weight = item(ranks, at + i)
                if weight == 0:
                    continue
                before, run = (before + run, weight) if key != previous else (before, run + weight)
            distinct, previous = distinct + (key != previous), key
            put(keys, distinct - 1, key)
            put(ranks, distinct - 1, before + run if weighted else i + 1.0)
        out_stops[column], error[column] = _thin(
            values, ranks, distinct, size, out_values, out_ranks, out_starts[column]
        )


@kernel
def merge(
    a: tuple[Array, ...],
    b: tuple[Array, ...],
    size: int,
    out: tuple[Array, ...],
    first: int,
    last: int,
) -> None:
    """Fill the entries of the columns `[first, last)` of `out`, and add to their error."""
    a_values, a_ranks, a_starts, a_stops = a
    b_values, b_ranks, b_starts, b_stops = b
    out_values, out_ranks, out_starts, out_stops, error = out
    longest = 0
    for column in range(first, last):
        length = a_stops[column] - a_starts[column] + b_stops[column] - b_starts[column]
        longest = max(longest, length)
    values, ranks = np.empty(longest, np.float64), np.empty(longest, np.float64)
    for column in range(first, last):
        # From the greatest down, a value's rank is the sum of the two that are next.
        i, j, at = a_stops[column] - 1, b_stops[column] - 1, longest
        i_first, j_first = a_starts[column], b_starts[column]
        while i >= i_first and j >= j_first:
            x, y, at = item(a_values, i), item(b_values, j), at - 1
            put(values, at, max(x, y))
            put(ranks, at, item(a_ranks, i) + item(b_ranks, j))
            i, j = i - (not x < y), j - (not y < x)
        while i >= i_first:
            values[at - 1], ranks[at - 1], i, at = a_values[i], a_ranks[i], i - 1, at - 1
        while j >= j_first:
            values[at - 1], ranks[at - 1], j, at = b_values[j], b_ranks[j], j - 1, at - 1
        out_stops[column], added = _thin(
            values[at:], ranks[at:], longest - at, size, out_values, out_ranks, out_starts[column]
        )
        error[column] += added
