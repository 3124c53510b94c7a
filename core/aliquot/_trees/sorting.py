"""Stable sorts of float32, for cuts, categories, queries and AUC."""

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
    """Return a key whose high half orders as the float32 `value`, and whose low half is 32 bits."""
    bits = np.int64(view_scalar(value + np.float32(0), np.int32))  # the sum turns -0 into 0
    return (bits ^ (bits >> 31 | _SIGN)) << 32 | np.int64(payload) & _LOW_HALF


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
    places = local_array(1024, np.int32)
    clear(places, 1024)
    for i in range(count):
        for byte in range(4):
            places[256 * byte + (keys[i] >> 32 + 8 * byte & 255)] += 1
    for byte in range(4 if count else 0):
        own = places + 256 * byte
        shift = 32 + 8 * byte
        if own[keys[0] >> shift & 255] == count:
            continue
        place = 0
        for digit in range(256):
            size = own[digit]
            own[digit] = place
            place += size
        for i in range(count):
            digit = keys[i] >> shift & 255
            spare[own[digit]] = keys[i]
            own[digit] += 1
        keys, spare = spare, keys
    return keys


@routine
def argsort(values: Any, count: int, order: Any, room: Any) -> None:
    """List the places of `values` from the least up. `room` holds two int64 for each value."""
    if count > _MAX_COUNTED:
        for i in range(count):
            room[i] = sort_key(values[i], i)
        keys = radix_sort(room, room + count, count)
        for i in range(count):
            order[i] = keys[i] & _LOW_HALF
        return
    for i in range(count):
        order[i] = i  # NaN would leave places out
    for i in range(count):
        own = splat(values[i])
        rank = 0
        for start in range(0, count, LANES):
            others = load(values, start)
            is_earlier = _lanes_below(i - start)
            precedes = (others <= own) & (is_earlier | ~(own <= others))
            rank += count_bits(precedes & _lanes_below(count - start))
        order[rank] = i


@helper
def _lanes_below(count: int) -> int:
    return (1 << min(max(count, 0), LANES)) - 1
