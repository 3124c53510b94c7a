"""Keeping the few least of many keys."""

from aliquot._jit.decorators import helper
from aliquot._jit.vectors import item, put
from aliquot.backends._kernels import Array


@helper
def insert(keys: Array, values: Array, at: int, count: int, key: float, value: int) -> None:
    """Insert a key and its value into the sorted `keys[at : at + count]`, after any equal keys.

    The greatest key is pushed into slot `at + count`, which both arrays must have.
    """
    slot = at + count
    while slot > at and item(keys, slot - 1) > key:
        put(keys, slot, item(keys, slot - 1))
        put(values, slot, item(values, slot - 1))
        slot -= 1
    put(keys, slot, key)
    put(values, slot, value)
