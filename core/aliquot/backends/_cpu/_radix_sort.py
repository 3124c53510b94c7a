"""A stable radix sort of keys and their weights, which reads only the bits that vary."""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.vectors import item, lowest_bit, put
from aliquot.backends._base import Array

_DIGIT = 11  # bits to a pass, at most: the counts then fit the L1 cache
COUNTS = 2 * 2**_DIGIT

_wide: Any = np.int64  # which Numba, unlike a type checker, treats as `int`


@helper
def _sort_bits(
    keys: Array, weights: Array, n: int, low: int, shift: int, width: int, counts: Array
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


@helper
def radix_sort(keys: Array, weights: Array, n: int, counts: Array) -> int:
    """Sort `n` keys that were made of floats. Return the offset of the half that they end in."""
    least = greatest = item(keys, 0)
    varying = 0
    for i in range(n):
        key = item(keys, i)
        least, greatest, varying = min(least, key), max(greatest, key), varying | key
    low, shift, width = _wide(least), lowest_bit(varying | 1 << 62), 0
    while width < 64 and np.uint64(greatest - low) >> np.uint64(shift) >> np.uint64(width):
        width += 1
    # The exponent and sixteen bits more nearly always settle the order; insertion ends it.
    deciding = max(shift + width - (23 if keys.itemsize == 4 else 52), 0) + 16
    unsorted = max(width - -(-deciding // _DIGIT) * _DIGIT, 0)
    at = _sort_bits(keys, weights, n, low, shift + unsorted, width - unsorted, counts)
    if unsorted > 0 and not _insert(keys, weights, at, n):
        for i in range(n):
            keys[i], weights[i] = keys[at + i], weights[at + i]
        at = _sort_bits(keys, weights, n, low, shift, width, counts)
    return int(at)
