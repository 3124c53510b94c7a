"""Drawing ids from a table, and sifting them.

Ids are drawn a block at a time, each step for the whole block before the next. So random bits come
in vectors, and the block's cache misses in a large table overlap.
"""

import numpy as np

from aliquot.backends._base import Array
from aliquot.backends._cpu._jit import helper, kernel
from aliquot.backends._cpu._simd import LANES, item, load, prefetch, put, splat, store
from aliquot.backends._cpu._words import philox
from aliquot.backends._ids import TRY_BITS

BLOCK = 256

_AHEAD = 32
_U = np.uint64
_GOLDEN = 0x1E3779B97F4A7C15


@helper
def _bit_length(number: int) -> int:
    bits = 0
    while number >> bits:
        bits += 1
    return bits


@helper
def _uniform(size: int, x: Array, n: int, found: Array) -> None:
    for i in range(n):
        id = x[i] % _U(size)
        found[i] = -1 if x[i] - id > _U(0) - _U(size) else np.int64(id)


@helper
def _log_uniform(size: int, x: Array, y: Array, n: int, found: Array) -> None:
    octaves = _U(_bit_length(size))
    for i in range(n):
        octave = (y[i] & _U(0xFFFFFFFF)) * octaves >> _U(32)
        mantissa = x[i] >> _U(2) | _U(1 << 62)
        number = np.int64(mantissa >> (_U(62) - octave))
        kept = np.int64((y[i] >> _U(32)) * (mantissa >> _U(31))) >= 0
        found[i] = number * (kept & (number <= size)) - 1


@helper
def _alias(size: int, entries: Array, x: Array, y: Array, n: int, found: Array) -> None:
    mask = (1 << _bit_length(size - 1)) - 1
    for i in range(n):
        low = (x[i] & _U(0xFFFFFFFF)) * _U(size) >> _U(32)
        found[i] = ((x[i] >> _U(32)) * _U(size) + low) >> _U(32)
        prefetch(entries, found[i])
    for i in range(n):
        entry = item(entries, found[i])
        stays = (np.int64(y[i] >> _U(2)) | mask) < entry
        found[i] = found[i] * stays + (entry & mask) * (1 - stays)


@helper
def _tree(sums: Array, x: Array, rest: Array, n: int, found: Array) -> None:
    leaves = len(sums) // 2
    for i in range(n):
        found[i], rest[i] = 1, np.int64(x[i] >> _U(11)) * 2.0**-53 * sums[1]
    for _ in range(_bit_length(leaves) - 1):
        for i in range(n):
            left = item(sums, 2 * found[i])
            rightward = (rest[i] >= left) & (item(sums, 2 * found[i] + 1) > 0)
            found[i], rest[i] = 2 * found[i] + rightward, rest[i] - left * rightward
    for i in range(n):
        found[i] -= leaves


@kernel
def draw_ids(
    kind: int,
    size: int,
    values: Array,
    step: np.uint64,
    key: np.uint64,
    sets: Array,
    start: int,
    out: Array,
    first: int,
    last: int,
) -> None:
    """Fill blocks `[first, last)` of `out`, read flat. `values` are the table's, seen as int64."""
    scratch = np.zeros((5, BLOCK), np.uint64)
    positions, x, y, half = scratch[0], scratch[1], scratch[2], splat(_U(32))
    places, found = scratch[3].view(np.int64), scratch[4].view(np.int64)
    sums, rest, width = values.view(np.float64), y.view(np.float64), out.shape[1]
    for base in range(first * BLOCK, last * BLOCK, BLOCK):
        n, attempt_key = min(BLOCK, out.size - base), key
        row, column = divmod(base, width)
        for i in range(n):
            positions[i], places[i] = sets[row] << TRY_BITS | start + column, base + i
            row, column = (row, column + 1) if column + 1 < width else (row + 1, 0)
        while n:
            for at in range(0, n, LANES):
                a, b, c, d = philox(load(positions, at), step, attempt_key)
                store(x, at, a | b << half)
                store(y, at, c | d << half)
            if kind == 0:
                _uniform(size, x, n, found)
            elif kind == 1:
                _log_uniform(size, x, y, n, found)
            elif kind == 2:
                _alias(size, values, x, y, n, found)
            else:
                _tree(sums, x, rest, n, found)
            again = 0
            for i in range(n):
                put(out, places[i], found[i])
                put(positions, again, positions[i])
                put(places, again, places[i])
                again += found[i] < 0
            n, attempt_key = again, attempt_key + _U(1)


@kernel
def look_up(values: Array, ids: Array, scale: float, out: Array, first: int, last: int) -> None:
    """Fill `out[first:last]`, read flat, asking early for each value. No read leaves `values`."""
    for i in range(first, last):
        prefetch(values, item(ids, min(i + _AHEAD, last - 1)))
        put(out, i, item(values, min(max(item(ids, i), 0), len(values) - 1)) * scale)


@helper
def _slot(seen: Array, shift: int, id: int) -> int:
    """Return where `id` is in an open hash table, or else the empty slot where it belongs."""
    slot = np.int64(_U(id) * _U(_GOLDEN) >> _U(shift))
    while item(seen, slot) != id and item(seen, slot) >= 0:
        slot = (slot + 1) & (len(seen) - 1)
    return int(slot)


@kernel
def sift_ids(ids: Array, banned: Array, unique: bool, kept: Array, first: int, last: int) -> None:
    """Fill rows `[first, last)` of `kept`, through a hash table that is under a third full."""
    count = kept.shape[1]
    bits = _bit_length(3 * (banned.shape[1] + unique * count) + 1)
    seen = np.empty(1 << bits, np.int64)
    for row in range(first, last):
        seen[:] = -1
        for id in banned[row]:
            if id >= 0:
                put(seen, _slot(seen, 64 - bits, id), id)
        filled = 0
        for id in ids[row]:
            if filled == count:
                break
            slot = _slot(seen, 64 - bits, id)
            good = (id >= 0) & (item(seen, slot) < 0)
            if good & unique:
                put(seen, slot, id)
            put(kept, row * count + filled, id)
            filled += good
        kept[row, filled:] = -1
