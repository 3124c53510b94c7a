"""Stable sorts of float32, for cuts, categories, queries and AUC.

A *key* is an int64. Its high half, read as unsigned, is in the order of a float32 value. Its low
half is a *payload* that goes along with the value, such as a weight or an index.
"""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper, routine
from aliquot._jit.pointers import clear, local_array
from aliquot._jit.vectors import LANES, count_bits, load, splat, view_scalar

_MAX_COUNTED = 128  # with more values, a radix sort is faster than comparing every pair
_SIGN = 1 << 31
_LOW_HALF = (1 << 32) - 1


@helper
def sort_key(value: Any, payload: Any) -> Any:
    """Return the key of a float32 `value`, with the low 32 bits of the integer `payload`."""
    bits = np.int64(view_scalar(value + np.float32(0), np.int32))  # the sum turns -0 into 0
    ordered = bits ^ (bits >> 31 | _SIGN)  # flip all the bits if negative, and else only the sign
    return (ordered << 32) | (np.int64(payload) & _LOW_HALF)


@helper
def value_of(key: Any) -> Any:
    """Return the float32 that `sort_key` was given."""
    bits = key >> 32
    return view_scalar(np.int32(bits ^ (~bits >> 31 | _SIGN)), np.float32)


@helper
def weight_of(key: Any) -> Any:
    """Return a key's payload, read as a float32."""
    return view_scalar(np.int32(key), np.float32)


@routine
def radix_sort(keys: Any, spare: Any, count: int) -> Any:
    """Sort keys by their high halves, and return whichever of the two arrays then holds them."""
    positions = local_array(1024, np.int32)
    clear(positions, 1024)
    for i in range(count):
        for byte in range(4):
            digit = (keys[i] >> (32 + 8 * byte)) & 255
            positions[256 * byte + digit] += 1
    for byte in range(4 if count else 0):
        digit_positions = positions + 256 * byte
        shift = 32 + 8 * byte
        first_digit = (keys[0] >> shift) & 255
        if digit_positions[first_digit] == count:  # all the keys have the same byte here
            continue
        position = 0
        for digit in range(256):
            size = digit_positions[digit]
            digit_positions[digit] = position
            position += size
        for i in range(count):
            digit = (keys[i] >> shift) & 255
            spare[digit_positions[digit]] = keys[i]
            digit_positions[digit] += 1
        keys, spare = spare, keys
    return keys


@routine
def argsort(values: Any, count: int, order: Any, scratch: Any) -> None:
    """Write the indices of `values` to `order`, from the least value up.

    `scratch` holds two int64 for each value. A few values are ranked by counting those that precede
    each, which takes no branch.
    """
    if count > _MAX_COUNTED:
        for i in range(count):
            scratch[i] = sort_key(values[i], i)
        keys = radix_sort(scratch, scratch + count, count)
        for i in range(count):
            order[i] = keys[i] & _LOW_HALF
        return
    for i in range(count):
        order[i] = i  # with NaN among the values, the ranks below leave some entries unset
    for i in range(count):
        value = splat(values[i])
        rank = 0
        for start in range(0, count, LANES):
            others = load(values, start)
            is_earlier = _lanes_below(i - start)
            precedes = (others <= value) & (is_earlier | ~(value <= others))
            rank += count_bits(precedes & _lanes_below(count - start))
        order[rank] = i


@helper
def _lanes_below(count: int) -> int:
    """Return a mask of the first `count` lanes."""
    return (1 << min(max(count, 0), LANES)) - 1
