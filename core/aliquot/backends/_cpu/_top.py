"""Keeping the few least of many keys."""

from aliquot._jit.decorators import helper
from aliquot._jit.vectors import item, put
from aliquot.backends._base import Array


@helper
def insert(keys: Array, values: Array, at: int, count: int, key: float, value: int) -> None:
    """Put a value among the `count` from `at`, which are in order of key, after those of its key.

    The greatest falls into one more slot, which the arrays must have.
    """
    slot = at + count
    while slot > at and item(keys, slot - 1) > key:
        put(keys, slot, item(keys, slot - 1))
        put(values, slot, item(values, slot - 1))
        slot -= 1
    put(keys, slot, key)
    put(values, slot, value)
