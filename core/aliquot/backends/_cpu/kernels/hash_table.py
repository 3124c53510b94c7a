"""Tallying a column of few distinct keys in a hash table, so that only those need be sorted."""

from typing import Any, NamedTuple

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.vectors import item, put
from aliquot.backends._kernels import Array

_SLOT_BITS = 14
SLOTS = 2**_SLOT_BITS
MAX_KEYS = SLOTS // 4  # each collision is a mispredicted branch, so the table stays sparse


class HashTable(NamedTuple):
    """An open hash table. Between calls each slot holds the free key, which no real key equals."""

    slots: Array
    """Each slot's key and count, side by side."""
    sums: Array
    """Each slot's sum of weights."""
    taken: Array
    """The slots that are in use."""


@helper
def _first_slot(key: int) -> Any:
    return np.int64(np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - _SLOT_BITS))


@helper
def _add_hits(
    keys: Array, weights: Array, first: int, n: int, is_weighted: bool, table: HashTable
) -> int:
    """Tally from `first` for as long as each key is in its first slot; return where that ends."""
    slots, sums, _ = table
    for i in range(first, n):
        slot = _first_slot(item(keys, i))
        if item(slots, 2 * slot) != item(keys, i):
            return i
        if is_weighted:
            put(sums, slot, item(sums, slot) + item(weights, i))
        else:
            put(slots, 2 * slot + 1, item(slots, 2 * slot + 1) + 1)
    return n


@helper
def tally(
    keys: Array, weights: Array, n: int, is_weighted: bool, table: HashTable, free_key: int
) -> int:
    """Replace keys and weights by each distinct key and its sum, and return how many there are.

    If there are so many that sorting all the keys is quicker, change nothing and return -1.
    """
    slots, sums, taken = table
    max_distinct = min(n // (2 if is_weighted else 12), MAX_KEYS)
    n_distinct = 0
    i = 0
    while i < n:
        key = item(keys, i)
        slot = _first_slot(key)
        while item(slots, 2 * slot) != key and item(slots, 2 * slot) != free_key:
            slot = (slot + 1) % SLOTS
        if item(slots, 2 * slot) == free_key:
            hardly_repeats = n_distinct == 512 and i < 544
            if n_distinct == max_distinct or hardly_repeats:
                break
            slots[2 * slot] = key
            slots[2 * slot + 1] = 0
            sums[slot] = 0
            taken[n_distinct] = slot
            n_distinct += 1
        slots[2 * slot + 1] += 1
        if is_weighted:
            sums[slot] += item(weights, i)
        i = _add_hits(keys, weights, i + 1, n, is_weighted, table)

    is_complete = i == n
    for at, slot in enumerate(taken[:n_distinct]):
        if is_complete:
            keys[at] = slots[2 * slot]
            weights[at] = sums[slot] if is_weighted else slots[2 * slot + 1]
        slots[2 * slot] = free_key
    return n_distinct if is_complete else -1
