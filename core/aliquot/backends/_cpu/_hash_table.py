"""Tallying a column of few distinct keys in a hash table, so that only those need be sorted.

A table is three arrays: each slot's key and count side by side, each slot's sum of weights, and the
slots that are taken. Between calls every slot's key is `free`, which no real key is.
"""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.vectors import item, put
from aliquot.backends._base import Array

_SLOT_BITS = 14
SLOTS = 2**_SLOT_BITS
MOST_KEYS = SLOTS // 4  # each collision is a mispredicted branch, so the table stays sparse


@helper
def _first_slot(key: int) -> Any:
    return np.int64(np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - _SLOT_BITS))


@helper
def _add_hits(keys: Array, weights: Array, first: int, n: int, weighted: bool, table: Any) -> int:
    """Tally from `first` for as long as each key is in its first slot; return where that ends."""
    slots, sums, _ = table
    for i in range(first, n):
        slot = _first_slot(item(keys, i))
        if item(slots, 2 * slot) != item(keys, i):
            return i
        if weighted:
            put(sums, slot, item(sums, slot) + item(weights, i))
        else:
            put(slots, 2 * slot + 1, item(slots, 2 * slot + 1) + 1)
    return n


@helper
def tally(keys: Array, weights: Array, n: int, weighted: bool, table: Any, free: int) -> int:
    """Replace keys and weights by each distinct key and its sum, and return how many there are.

    If there are so many that sorting all the keys is quicker, change nothing and return -1.
    """
    (slots, sums, taken), distinct, i = table, 0, 0
    most = min(n // (2 if weighted else 12), MOST_KEYS)
    while i < n:
        key = item(keys, i)
        slot = _first_slot(key)
        while item(slots, 2 * slot) != key and item(slots, 2 * slot) != free:
            slot = (slot + 1) % SLOTS
        if item(slots, 2 * slot) == free:
            if distinct == most or (distinct == 512 and i < 544):  # hardly a repeat so far
                break
            slots[2 * slot], slots[2 * slot + 1], sums[slot], taken[distinct] = key, 0, 0, slot
            distinct += 1
        slots[2 * slot + 1] += 1
        if weighted:
            sums[slot] += item(weights, i)
        i = _add_hits(keys, weights, i + 1, n, weighted, table)
    for at, slot in enumerate(taken[:distinct]):
        if i == n:
            keys[at], weights[at] = slots[2 * slot], sums[slot] if weighted else slots[2 * slot + 1]
        slots[2 * slot] = free
    return distinct if i == n else -1
