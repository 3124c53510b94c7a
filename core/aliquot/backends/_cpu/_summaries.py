"""Sorting, merging and thinning the columns of a quantile summary, a column to a thread.

The sort is a radix sort of each float's bits as a signed magnitude, less the column's minimum, and
reads only the bits that vary. A column of few distinct values is first tallied in a hash table, so
that only those are sorted. Both keep the rows' order, so weights are added in one order throughout.
"""

from typing import Any

import numpy as np

from aliquot.backends._base import Array
from aliquot.backends._cpu._jit import helper, kernel
from aliquot.backends._cpu._simd import item, lowest_bit, put

_DIGIT = 11  # bits to a pass, at most: the counts then fit the L1 cache
_SLOT_BITS = 12
_SLOTS = 2**_SLOT_BITS
_TILE = 16

_wide: Any = np.int64  # which Numba, unlike a type checker, treats as `int`


@kernel
def transpose(rows: Array, out: Array, at: int, first: int, last: int) -> None:
    """Copy the tiles `[first, last)` of sixteen rows to `out[:, at:]`."""
    n, columns = rows.shape
    stride = out.shape[1]
    for low in range(first * _TILE, min(last * _TILE, n), 4 * _TILE):
        high = min(low + 4 * _TILE, last * _TILE, n)
        for column in range(columns):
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
    scale, error, kept = size / ranks[n - 1], 0.0, 0
    while kept < n - 1:
        rank = item(ranks, kept)
        goal, after = np.floor(rank * scale) + 1, kept + 1
        while after + 8 < n and item(ranks, after + 7) * scale < goal:
            after += 8
        while after < n - 1 and item(ranks, after) * scale < goal:
            after += 1
        half = (item(ranks, after - 1) - rank) / 2
        put(out_values, at, item(values, kept))
        put(out_ranks, at, rank + half)
        at, error, kept = at + 1, max(error, half), after
    out_values[at], out_ranks[at] = values[n - 1], ranks[n - 1]
    return at + 1, error


@helper
def _thin_unweighted(
    values: Array, n: int, size: int, out_values: Array, out_ranks: Array, at: int
) -> tuple[int, float]:
    """Do as `_thin` does, for `n` sorted values of weight 1 of which over `size` are distinct.

    A rank is then a place, so this steps from one kept value to the next and reads few others.
    """
    scale, error, rank = size / n, 0.0, 1
    while item(values, rank) == item(values, 0):
        rank += 1
    while rank < n:
        goal = np.floor(rank * scale) + 1
        reached = min(max(int(goal / scale) - 1, rank + 1), n)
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
def _tally(keys: Array, weights: Array, n: int, weighted: bool, slots: Array, sums: Array) -> int:
    """Replace keys and weights by each distinct key and its sum, and return how many there are.

    If there are too many to be worth it, change nothing and return -1.
    """
    free = np.int64(-(2**63))  # no key has this value
    for slot in range(_SLOTS):
        slots[slot], sums[slot] = free, 0
    distinct = 0
    for i in range(n):
        key = _wide(item(keys, i))
        slot = _wide(np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - _SLOT_BITS))
        while item(slots, slot) != key:
            if item(slots, slot) == free:
                put(slots, slot, key)
                distinct += 1
                if distinct > _SLOTS // 2 or (distinct == 512 and i < 544):
                    return -1
            else:
                slot = (slot + 1) % _SLOTS
        put(sums, slot, item(sums, slot) + (item(weights, i) if weighted else 1.0))
    distinct = 0
    for slot in range(_SLOTS):
        if slots[slot] != free:
            keys[distinct], weights[distinct] = slots[slot], sums[slot]
            distinct += 1
    return distinct


@helper
def _sort_bits(
    keys: Array,
    weights: Array,
    n: int,
    weighted: bool,
    low: int,
    shift: int,
    width: int,
    counts: Array,
) -> int:
    """Sort by `width` bits from `shift`, back and forth between the two halves of the arrays.

    The keys start in the first half. Return the offset of the half that they end in.
    """
    passes = -(-width // _DIGIT)
    digit = -(-width // max(passes, 1))
    mask, source, target, now, later = (1 << digit) - 1, 0, len(keys) // 2, 0, 2**_DIGIT
    for d in range(mask + 1):
        put(counts, d, 0)
    for i in range(n):
        d = (item(keys, i) - low) >> shift & mask
        put(counts, d, item(counts, d) + 1)
    for left in range(passes - 1, -1, -1):
        before = target
        for d in range(mask + 1):
            count = item(counts, now + d)
            put(counts, now + d, before)
            put(counts, later + d, 0)
            before += count
        for i in range(source, source + n):
            key = item(keys, i)
            digits = np.int64(np.uint64(key - low) >> np.uint64(shift))
            place = _wide(item(counts, now + (digits & mask)))
            put(counts, now + (digits & mask), place + 1)
            put(keys, place, key)
            if weighted:
                put(weights, place, item(weights, i))
            if left:
                following = later + (digits >> digit & mask)
                put(counts, following, item(counts, following) + 1)
        source, target, now, later, shift = target, source, later, now, shift + digit
    return source


@helper
def _insert(keys: Array, weights: Array, start: int, n: int) -> bool:
    """Finish a sort that is nearly done, by insertion; or give up, and return `False`."""
    moves = 0
    for i in range(start + 1, start + n):
        key = item(keys, i)
        if key < item(keys, i - 1):
            weight, j = item(weights, i), i
            while j > start and key < item(keys, j - 1):
                put(keys, j, item(keys, j - 1))
                put(weights, j, item(weights, j - 1))
                j, moves = j - 1, moves + 1
            put(keys, j, key)
            put(weights, j, weight)
            if moves > 2 * n:
                return False
    return True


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
    keys, ranks = np.empty(2 * longest, bits.dtype), np.empty(2 * longest, np.float64)
    values, counts = keys.view(like.dtype), np.empty(2 * 2**_DIGIT, np.int64)
    slots, sums = np.empty(_SLOTS, np.int64), np.empty(_SLOTS, np.float64)

    for column in range(first, last):
        start, n, weighted = starts[column], stops[column] - starts[column], len(weights) > 0
        low, high, varying = magnitude, -magnitude, 0
        for i in range(n):
            word = _wide(item(bits, start + i))
            key = -(word & magnitude) if word < 0 else word
            put(keys, i, key)
            low, high, varying = min(low, key), max(high, key), varying | key
        for i in range(n if weighted else 0):
            put(ranks, i, item(weights, weight_starts[column] + i))
        if n and (high > infinity or low < -infinity):  # there is a NaN
            seen, n, low, high, varying = n, 0, magnitude, -magnitude, 0
            for i in range(seen):
                key = _wide(item(keys, i))
                put(keys, n, key)
                put(ranks, n, item(ranks, i))
                if abs(key) <= infinity:
                    n, low, high, varying = n + 1, min(low, key), max(high, key), varying | key
        out_stops[column], error[column], count[column] = out_starts[column], 0, n
        minimum[column], maximum[column] = np.inf, -np.inf
        if n == 0:
            continue
        distinct = _tally(keys, ranks, n, weighted, slots, sums) if n > _SLOTS // 2 else -1
        if distinct >= 0:
            n, weighted = distinct, True

        shift, width = lowest_bit(varying | 1 << 62), 0
        while width < 64 and np.uint64(high - low) >> np.uint64(shift) >> np.uint64(width):
            width += 1
        # The exponent and sixteen bits more nearly always settle the order; insertion ends it.
        deciding = max(shift + width - lowest_bit(infinity), 0) + 16
        unsorted = max(width - -(-deciding // _DIGIT) * _DIGIT, 0)
        at = _sort_bits(keys, ranks, n, weighted, low, shift + unsorted, width - unsorted, counts)
        if unsorted > 0 and not _insert(keys, ranks, at, n):
            for i in range(n):
                keys[i], ranks[i] = keys[at + i], ranks[at + i]
            at = _sort_bits(keys, ranks, n, weighted, low, shift, width, counts)

        for i in range(at, at + (n if low < 0 else 0)):  # back to the bits of floats
            key = _wide(item(keys, i))
            put(keys, i, -key | ~magnitude if key < 0 else key)
        minimum[column], maximum[column] = values[at], values[at + n - 1]
        distinct = 1
        for i in range(at + 1, at + (1 if weighted else n)):
            distinct += item(keys, i) != item(keys, i - 1)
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
        i, j, n, a_rank, b_rank = a_starts[column], b_starts[column], 0, 0.0, 0.0
        i_stop, j_stop = a_stops[column], b_stops[column]
        while i < i_stop and j < j_stop:
            x, y = item(a_values, i), item(b_values, j)
            # Ranks ascend, so a maximum picks the newer one without a branch to mispredict.
            a_rank = max(a_rank, item(a_ranks, i) * (x <= y))
            b_rank = max(b_rank, item(b_ranks, j) * (y <= x))
            put(values, n, min(x, y))
            put(ranks, n, a_rank + b_rank)
            i, j, n = i + (x <= y), j + (y <= x), n + 1
        while i < i_stop:
            values[n], ranks[n] = a_values[i], a_ranks[i] + b_rank
            i, n = i + 1, n + 1
        while j < j_stop:
            values[n], ranks[n] = b_values[j], a_rank + b_ranks[j]
            j, n = j + 1, n + 1
        out_stops[column], added = _thin(
            values, ranks, n, size, out_values, out_ranks, out_starts[column]
        )
        error[column] += added
