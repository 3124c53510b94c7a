"""Drawing ids from a table, and sifting them.

Ids are drawn a block at a time, each step for the whole block before the next. So random bits come
in vectors, and the block's cache misses in a large table overlap.
"""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper, kernel
from aliquot._jit.vectors import LANES, high_product, item, load, prefetch, put, splat, store
from aliquot.backends._base import Array
from aliquot.backends._cpu._words import philox
from aliquot.backends._ids import TRY_BITS

BLOCK = 256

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
    """Take `x % size` by Barrett's reduction, since a division costs as much as the bits do."""
    if size & (size - 1) == 0:
        for i in range(n):
            put(found, i, item(x, i) & _U(size - 1))
        return
    bound, reciprocal = _U(size), _U(2**64 - 1) // _U(size)
    for i in range(n):
        id = item(x, i) - high_product(item(x, i), reciprocal) * bound
        id = min(id, id - bound)
        put(found, i, -1 if item(x, i) - id > _U(0) - bound else np.int64(id))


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
def _tree(sums: Array, x: Array, rest: Array, lefts: Array, n: int, found: Array) -> None:
    leaves = len(sums) // 2
    for i in range(n):
        found[i], rest[i] = 1, np.int64(x[i] >> _U(11)) * 2.0**-53 * sums[1]
    for _ in range(_bit_length(leaves) - 1):
        for i in range(n):  # apart from the arithmetic, which then runs in vectors
            put(lefts, i, item(sums, 2 * item(found, i)))
        for i in range(n):
            rightward = item(rest, i) >= item(lefts, i)
            put(found, i, 2 * item(found, i) + rightward)
            put(rest, i, item(rest, i) - (item(lefts, i) if rightward else 0.0))
    for i in range(n):
        node = item(found, i)
        if not item(sums, node) > 0:  # rounding has led into a child of no weight
            node, weight = 1, np.int64(x[i] >> _U(11)) * 2.0**-53 * sums[1]
            while node < leaves:
                left = sums[2 * node]
                rightward = (weight >= left) & (sums[2 * node + 1] > 0)
                node, weight = 2 * node + rightward, weight - left * rightward
        put(found, i, node - leaves)


@helper
def _draw(source: tuple[Any, ...], scratch: Array, n: int, out: Array, at: int) -> None:
    """Write to `out`, from `at`, the ids at the `n` positions in the first row of `scratch`."""
    (kind, size, values, sums, step, key), half = source, splat(_U(32))
    positions, x, y, places, found, rest, lefts = scratch
    is_first = True
    while n:
        for i in range(0, n, LANES):
            a, b, c, d = philox(load(positions, i), step, key)
            store(x, i, a | b << half)
            store(y, i, c | d << half)
        if kind == 0:
            _uniform(size, x, n, found)
        elif kind == 1:
            _log_uniform(size, x, y, n, found)
        elif kind == 2:
            _alias(size, values, x, y, n, found)
        else:
            _tree(sums, x, rest, lefts, n, found)
        signs = again = 0
        for i in range(n if is_first else 0):
            put(out, at + i, item(found, i))
            put(places, i, at + i)
            signs |= item(found, i)
        for i in range(0 if is_first else n):
            put(out, item(places, i), item(found, i))
            signs |= item(found, i)
        for i in range(n if signs < 0 else 0):
            put(positions, again, item(positions, i))
            put(places, again, item(places, i))
            again += item(found, i) < 0
        n, key, is_first = again, key + _U(1), False


@kernel
def _prepared(table: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the source and the scratch that `_draw` takes. The table's values come as int64."""
    (kind, size, values, step, key), words = table, np.empty((6, BLOCK), np.uint64)
    source = kind, size, values, values.view(np.float64), _U(step), _U(key)
    whole, floats = words.view(np.int64), words.view(np.float64)
    return source, (words[0], words[1], words[2], whole[3], whole[4], floats[2], floats[5])


@kernel
def draw_ids(
    table: tuple[Any, ...], sets: Array, start: int, out: Array, first: int, last: int
) -> None:
    """Fill blocks `[first, last)` of `out`, read flat."""
    (source, scratch), width = _prepared(table), out.shape[1]
    for base in range(first * BLOCK, last * BLOCK, BLOCK):
        n, done = min(BLOCK, out.size - base), 0
        row, column = divmod(base, width)
        while done < n:
            run, position = min(n - done, width - column), sets[row] << TRY_BITS | start + column
            for i in range(run):
                put(scratch[0], done + i, position + i)
            done, row, column = done + run, row + 1, 0
        _draw(source, scratch, n, out, base)


@kernel
def distinct_ids(table: tuple[Any, ...], tries: int, kept: Array) -> bool:
    """Fill `kept` with the first distinct ids of set 0, unless that takes over `tries` draws."""
    (source, scratch), ids = _prepared(table), np.empty(BLOCK, np.int64)
    seen, filled, tried = np.full(1 << _bit_length(3 * len(kept) + 1), -1), 0, 0
    while filled < len(kept) and tried < tries:
        n = min(BLOCK, tries - tried, (len(kept) - filled + 4 | LANES - 1) + 1)
        for i in range(n):
            put(scratch[0], i, tried + i)
        _draw(source, scratch, n, ids, 0)
        filled, tried = _sift(ids[:n], seen, True, kept, filled), tried + n
    return filled == len(kept)


@helper
def _slot(seen: Array, id: int) -> int:
    """Return where `id` is in an open hash table, or else the empty slot where it belongs."""
    slot = np.int64(high_product(_U(id) * _U(_GOLDEN), _U(len(seen))))
    while item(seen, slot) != id and item(seen, slot) >= 0:
        slot = (slot + 1) & (len(seen) - 1)
    return int(slot)


@helper
def _sift(ids: Array, seen: Array, unique: bool, kept: Array, filled: int) -> int:
    """Add the good ids to the `filled` that are kept, and return how many there are then."""
    for id in ids:
        if filled == len(kept):
            break
        slot = _slot(seen, id)
        held = item(seen, slot)
        put(seen, slot, max(id, held) if unique else held)
        put(kept, filled, id)
        filled += (id >= 0) & (held < 0)
    return filled


@kernel
def sift_ids(ids: Array, banned: Array, unique: bool, kept: Array, first: int, last: int) -> None:
    """Fill rows `[first, last)` of `kept`, through a hash table that is under a third full."""
    seen = np.empty(1 << _bit_length(3 * (banned.shape[1] + unique * kept.shape[1]) + 1), np.int64)
    for row in range(first, last):
        seen[:] = -1
        for id in banned[row]:
            if id >= 0:
                put(seen, _slot(seen, id), id)
        for i in range(_sift(ids[row], seen, unique, kept[row], 0), kept.shape[1]):
            kept[row, i] = -1
