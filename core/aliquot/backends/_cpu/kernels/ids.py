"""Drawing ids from a table, and sifting them.

Ids are drawn a block at a time, each step for the whole block before the next. So random bits come
in vectors, and the block's cache misses in a large table overlap.

The kernels take their `source` as a plain tuple: the table's kind, its size, its values viewed as
int64, and the stream's step and key.
"""

from typing import NamedTuple

import numpy as np

from aliquot._jit.decorators import helper, kernel
from aliquot._jit.vectors import LANES, high_product, item, load, prefetch, put, splat, store
from aliquot.backends._cpu.kernels.philox import philox
from aliquot.backends._ids import ALIAS, DRAW_BITS, LOG_UNIFORM, UNIFORM
from aliquot.backends._kernels import Array

BLOCK = 256

SourceTuple = tuple[int, int, Array, int, int]

_u64 = np.uint64
_HASH_MULTIPLIER = 0x1E3779B97F4A7C15


class _Source(NamedTuple):
    """A table and a stream, in the types that `_draw` computes with."""

    kind: int
    size: int
    alias_entries: Array
    tree_sums: Array
    """The same memory as `alias_entries`, viewed as float64."""
    step: np.uint64
    key: np.uint64


class _Scratch(NamedTuple):
    """Each array has an element for each pending draw of a block."""

    positions: Array
    x: Array
    y: Array
    """With `x`, the 128 random bits of an attempt."""
    places: Array
    """Where in the output each draw belongs."""
    found: Array
    """The attempt's id, or -1 if it must be repeated."""
    masses: Array
    """How far into its node's weight each descent of a tree is. It shares the memory of `y`."""
    left_sums: Array


@helper
def _bit_length(number: int) -> int:
    bits = 0
    while number >> bits:
        bits += 1
    return bits


# Each attempt fills `found[:n]`, exactly as the one of its name in `_reference/candidates.py` does.


@helper
def _attempt_uniform(size: int, x: Array, n: int, found: Array) -> None:
    """Take `x % size` by Barrett's reduction, since a division costs as much as the bits do."""
    if size & (size - 1) == 0:
        for i in range(n):
            put(found, i, item(x, i) & _u64(size - 1))
        return
    bound = _u64(size)
    reciprocal = _u64(2**64 - 1) // bound
    for i in range(n):
        id = item(x, i) - high_product(item(x, i), reciprocal) * bound
        id = min(id, id - bound)
        is_in_short_run = item(x, i) - id > _u64(0) - bound
        put(found, i, -1 if is_in_short_run else np.int64(id))


@helper
def _attempt_log_uniform(size: int, x: Array, y: Array, n: int, found: Array) -> None:
    n_octaves = _u64(_bit_length(size))
    for i in range(n):
        octave = (y[i] & _u64(0xFFFFFFFF)) * n_octaves >> _u64(32)
        mantissa = x[i] >> _u64(2) | _u64(1 << 62)
        number = np.int64(mantissa >> (_u64(62) - octave))
        is_accepted = np.int64((y[i] >> _u64(32)) * (mantissa >> _u64(31))) >= 0
        found[i] = number * (is_accepted & (number <= size)) - 1  # with no branch


@helper
def _attempt_alias(size: int, entries: Array, x: Array, y: Array, n: int, found: Array) -> None:
    alias_mask = (1 << _bit_length(size - 1)) - 1
    for i in range(n):
        carry = (x[i] & _u64(0xFFFFFFFF)) * _u64(size) >> _u64(32)
        found[i] = ((x[i] >> _u64(32)) * _u64(size) + carry) >> _u64(32)
        prefetch(entries, found[i])
    for i in range(n):
        entry = item(entries, found[i])
        stays = (np.int64(y[i] >> _u64(2)) | alias_mask) < entry
        found[i] = found[i] * stays + (entry & alias_mask) * (1 - stays)  # with no branch


@helper
def _attempt_tree(
    sums: Array, x: Array, masses: Array, left_sums: Array, n: int, found: Array
) -> None:
    n_leaves = len(sums) // 2
    for i in range(n):
        found[i] = 1
        masses[i] = np.int64(x[i] >> _u64(11)) * 2.0**-53 * sums[1]
    for _ in range(_bit_length(n_leaves) - 1):
        for i in range(n):  # these loads have their own loop, so that the next runs in vectors
            put(left_sums, i, item(sums, 2 * item(found, i)))
        for i in range(n):
            goes_right = item(masses, i) >= item(left_sums, i)
            put(found, i, 2 * item(found, i) + goes_right)
            put(masses, i, item(masses, i) - (item(left_sums, i) if goes_right else 0.0))
    for i in range(n):
        node = item(found, i)
        if not item(sums, node) > 0:  # rounding has led into a child of no weight; descend again
            node = 1
            mass = np.int64(x[i] >> _u64(11)) * 2.0**-53 * sums[1]
            while node < n_leaves:
                left = sums[2 * node]
                goes_right = (mass >= left) & (sums[2 * node + 1] > 0)
                node = 2 * node + goes_right
                mass = mass - left * goes_right
        put(found, i, node - n_leaves)


@helper
def _attempt(source: _Source, scratch: _Scratch, n: int, key: np.uint64) -> None:
    """Make one attempt at each of the first `n` positions, under this key."""
    half = splat(_u64(32))
    for i in range(0, n, LANES):
        a, b, c, d = philox(load(scratch.positions, i), source.step, key)
        store(scratch.x, i, a | b << half)
        store(scratch.y, i, c | d << half)
    if source.kind == UNIFORM:
        _attempt_uniform(source.size, scratch.x, n, scratch.found)
    elif source.kind == LOG_UNIFORM:
        _attempt_log_uniform(source.size, scratch.x, scratch.y, n, scratch.found)
    elif source.kind == ALIAS:
        _attempt_alias(source.size, source.alias_entries, scratch.x, scratch.y, n, scratch.found)
    else:
        _attempt_tree(
            source.tree_sums, scratch.x, scratch.masses, scratch.left_sums, n, scratch.found
        )


@helper
def _draw(source: _Source, scratch: _Scratch, n: int, out: Array, at: int) -> None:
    """Write to `out`, from `at`, the ids at the first `n` of `scratch.positions`."""
    positions = scratch.positions
    places = scratch.places
    found = scratch.found
    key = source.key
    is_first_attempt = True
    while n:
        _attempt(source, scratch, n, key)
        sign_bits = 0  # negative if any attempt has failed
        if is_first_attempt:
            for i in range(n):
                put(out, at + i, item(found, i))
                put(places, i, at + i)
                sign_bits |= item(found, i)
        else:
            for i in range(n):
                put(out, item(places, i), item(found, i))
                sign_bits |= item(found, i)
        n_failed = 0
        if sign_bits < 0:
            for i in range(n):
                put(positions, n_failed, item(positions, i))
                put(places, n_failed, item(places, i))
                n_failed += item(found, i) < 0
        n = n_failed
        key += _u64(1)
        is_first_attempt = False


@kernel
def prepare(source: SourceTuple) -> tuple[_Source, _Scratch]:
    """Return the arguments of `_draw`. Only the kernels below call this, as it must allocate."""
    kind, size, values, step, key = source
    words = np.empty((6, BLOCK), np.uint64)
    integers = words.view(np.int64)
    floats = words.view(np.float64)
    scratch = _Scratch(
        positions=words[0],
        x=words[1],
        y=words[2],
        places=integers[3],
        found=integers[4],
        masses=floats[2],
        left_sums=floats[5],
    )
    return _Source(kind, size, values, values.view(np.float64), _u64(step), _u64(key)), scratch


@kernel
def draw_ids(
    source: SourceTuple, sets: Array, start: int, out: Array, first: int, last: int
) -> None:
    """Fill blocks `[first, last)` of `out`, which is `(sets, draws)` and is read flat."""
    typed_source, scratch = prepare(source)
    width = out.shape[1]
    for base in range(first * BLOCK, last * BLOCK, BLOCK):
        n = min(BLOCK, out.size - base)
        row, column = divmod(base, width)
        filled = 0
        while filled < n:  # a block may span several sets
            run = min(n - filled, width - column)
            position = sets[row] << DRAW_BITS | (start + column)
            for i in range(run):
                put(scratch.positions, filled + i, position + i)
            filled += run
            row += 1
            column = 0
        _draw(typed_source, scratch, n, out, base)


@kernel
def distinct_ids(source: SourceTuple, max_tries: int, kept: Array) -> bool:
    """Fill `kept` with the first distinct ids of set 0. Return whether `max_tries` were enough."""
    typed_source, scratch = prepare(source)
    ids = np.empty(BLOCK, np.int64)
    seen = np.full(_hash_table_size(len(kept)), -1)
    filled = 0
    tried = 0
    while filled < len(kept) and tried < max_tries:
        wanted = ((len(kept) - filled + 4) | (LANES - 1)) + 1  # a few to spare, in whole vectors
        n = min(BLOCK, max_tries - tried, wanted)
        for i in range(n):
            put(scratch.positions, i, tried + i)
        _draw(typed_source, scratch, n, ids, 0)
        filled = _sift(ids[:n], seen, True, kept, filled)
        tried += n
    return filled == len(kept)


@helper
def _hash_table_size(n_ids: int) -> int:
    """Return a power of two of slots, which so many ids leave under a third full."""
    return 1 << _bit_length(3 * n_ids + 1)


@helper
def _find_slot(seen: Array, id: int) -> int:
    """Return where `id` is in an open hash table, or else the empty slot where it belongs."""
    slot = np.int64(high_product(_u64(id) * _u64(_HASH_MULTIPLIER), _u64(len(seen))))
    while item(seen, slot) != id and item(seen, slot) >= 0:
        slot = (slot + 1) & (len(seen) - 1)
    return int(slot)


@helper
def _sift(ids: Array, seen: Array, unique: bool, kept: Array, filled: int) -> int:
    """Append the good ids to `kept[:filled]`, and return the new number of kept ids."""
    for id in ids:
        if filled == len(kept):
            break
        slot = _find_slot(seen, id)
        held = item(seen, slot)
        put(seen, slot, max(id, held) if unique else held)
        put(kept, filled, id)  # a bad id is overwritten by the next, which saves a branch
        filled += (id >= 0) & (held < 0)
    return filled


@kernel
def sift_ids(ids: Array, banned: Array, unique: bool, kept: Array, first: int, last: int) -> None:
    """Fill rows `[first, last)` of `kept`, through a hash table of the ids that are not good."""
    n_remembered = banned.shape[1] + (kept.shape[1] if unique else 0)
    seen = np.empty(_hash_table_size(n_remembered), np.int64)
    for row in range(first, last):
        seen[:] = -1
        for id in banned[row]:
            if id >= 0:
                put(seen, _find_slot(seen, id), id)
        filled = _sift(ids[row], seen, unique, kept[row], 0)
        for i in range(filled, kept.shape[1]):
            kept[row, i] = -1
