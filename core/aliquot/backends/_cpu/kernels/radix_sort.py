"""A stable radix sort of keys and their weights, which reads only the bits that vary."""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.vectors import item, lowest_bit, put
from aliquot.backends._kernels import Array

_MAX_DIGIT_BITS = 11  # the counts then fit the L1 cache
N_COUNTS = 2 * 2**_MAX_DIGIT_BITS  # a histogram for this pass, and one for the next

_int64: Any = np.int64  # Numba, unlike a type checker, treats this type as `int`


@helper
def _sort_bits(
    keys: Array, weights: Array, n: int, low: int, shift: int, width: int, counts: Array
) -> int:
    """Sort by `width` bits of `key - low` from `shift`, between the two halves of the arrays.

    The keys start in the first half. Return the offset of the half that they end in.
    """
    n_passes = -(-width // _MAX_DIGIT_BITS)
    digit_bits = -(-width // max(n_passes, 1))
    mask = (1 << digit_bits) - 1
    source = 0
    target = len(keys) // 2
    these_counts = 0
    next_counts = 2**_MAX_DIGIT_BITS
    for digit in range(mask + 1):
        put(counts, digit, 0)
    for i in range(n):
        digit = (item(keys, i) - low) >> shift & mask
        put(counts, digit, item(counts, digit) + 1)

    for passes_left in range(n_passes - 1, -1, -1):
        start = target
        for digit in range(mask + 1):  # each count becomes the place of its digit's first key
            count = item(counts, these_counts + digit)
            put(counts, these_counts + digit, start)
            put(counts, next_counts + digit, 0)
            start += count
        for i in range(source, source + n):
            key = item(keys, i)
            digits = np.int64(np.uint64(key - low) >> np.uint64(shift))
            place = _int64(item(counts, these_counts + (digits & mask)))
            put(counts, these_counts + (digits & mask), place + 1)
            put(keys, place, key)
            put(weights, place, item(weights, i))
            if passes_left:
                counter = next_counts + (digits >> digit_bits & mask)
                put(counts, counter, item(counts, counter) + 1)
        source, target = target, source
        these_counts, next_counts = next_counts, these_counts
        shift += digit_bits
    return source


@helper
def _finish_by_insertion(keys: Array, weights: Array, start: int, n: int) -> bool:
    """Sort keys that are nearly in order. Give up, and return `False`, after too many moves."""
    n_moves = 0
    for i in range(start + 1, start + n):
        key = item(keys, i)
        if key < item(keys, i - 1):
            weight = item(weights, i)
            j = i
            while j > start and key < item(keys, j - 1):
                put(keys, j, item(keys, j - 1))
                put(weights, j, item(weights, j - 1))
                j -= 1
                n_moves += 1
            put(keys, j, key)
            put(weights, j, weight)
            if n_moves > 2 * n:
                return False
    return True


@helper
def radix_sort(keys: Array, weights: Array, n: int, counts: Array) -> int:
    """Sort `n` keys that were made of floats. Return the offset of the half that they end in."""
    least = greatest = item(keys, 0)
    set_bits = 0
    for i in range(n):
        key = item(keys, i)
        least = min(least, key)
        greatest = max(greatest, key)
        set_bits |= key

    # Only `width` bits of `key - low` vary, from bit `shift` up.
    low = _int64(least)
    shift = lowest_bit(set_bits | 1 << 62)
    width = 0
    while width < 64 and np.uint64(greatest - low) >> np.uint64(shift) >> np.uint64(width):
        width += 1

    # The exponent and sixteen bits more nearly always settle the order; insertion ends it.
    mantissa_bits = 23 if keys.itemsize == 4 else 52
    deciding_bits = max(shift + width - mantissa_bits, 0) + 16
    sorted_bits = -(-deciding_bits // _MAX_DIGIT_BITS) * _MAX_DIGIT_BITS
    skipped_bits = max(width - sorted_bits, 0)
    at = _sort_bits(keys, weights, n, low, shift + skipped_bits, width - skipped_bits, counts)
    if skipped_bits > 0 and not _finish_by_insertion(keys, weights, at, n):
        for i in range(n):
            keys[i] = keys[at + i]
            weights[i] = weights[at + i]
        at = _sort_bits(keys, weights, n, low, shift, width, counts)
    return int(at)
