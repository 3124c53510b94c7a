"""Turning labels and group ids of any type into int64 keys, and finding a block's distinct keys."""

import functools
import hashlib
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from aliquot._errors import InvalidValueError
from aliquot.backends import Array, Backend
from aliquot.rows._protocol import Block

_MIXER = 0x2545F4914F6CDD1D  # an odd multiplier, which mixes several integers into one key

Result = TypeVar("Result")


class DistinctKeys(NamedTuple):
    """The keys that occur in a column of one block."""

    keys: Array
    """The distinct keys, ascending."""
    counts: Array
    """The number of rows that have each key."""
    inverse: Array
    """For each row, the position of its key in `keys`."""


def cache_per_block(
    compute: Callable[[Backend, Block], Result],
) -> Callable[[Backend, Block], Result]:
    """Keep a function's result while its block lives, since boosting samples one block often."""
    cache: weakref.WeakKeyDictionary[Block, Result] = weakref.WeakKeyDictionary()

    @functools.wraps(compute)
    def cached(backend: Backend, block: Block) -> Result:
        if block not in cache:
            cache[block] = compute(backend, block)
        return cache[block]

    return cached


@cache_per_block
def distinct_labels(backend: Backend, block: Block) -> DistinctKeys:
    """Return the distinct keys of a block's labels."""
    return distinct_keys(backend.xp, keys_of(backend, block.label, "label", block.start))


@cache_per_block
def distinct_groups(backend: Backend, block: Block) -> DistinctKeys:
    """Return the distinct keys of a block's group ids."""
    return distinct_keys(backend.xp, keys_of(backend, block.group, "group", block.start))


def distinct_keys(xp: Any, keys: Array) -> DistinctKeys:
    """Return the distinct keys. They are counted with no sort if their range is narrow."""
    if len(keys):
        least = int(keys.min())
        if int(keys.max()) - least < len(keys):
            counts = xp.bincount(keys - least)
            present = xp.flatnonzero(counts)
            positions = xp.cumsum(counts > 0) - 1
            return DistinctKeys(present + least, counts[present], positions[keys - least])
    distinct, inverse, counts = xp.unique(keys, return_inverse=True, return_counts=True)
    return DistinctKeys(distinct, counts, inverse)


def keys_of(backend: Backend, column: Array, name: str, first_row: int = 0) -> Array:
    """Return an int64 for each row, which depends on its value alone. 1, 1.0 and True agree.

    A missing value is an error, which gives the column's `name` and counts rows from `first_row`.
    """
    if column.ndim > 1:
        return _mixed_keys(backend, column, name, first_row)
    kind = column.dtype.kind
    if kind in "biu":
        return column.astype(np.int64)
    if kind == "f":
        return _float_keys(backend.xp, column, name, first_row)
    if kind == "M" and not np.isnat(column).any():
        return backend.to_device(_datetime_keys(column))
    return _object_keys(backend, column, name, first_row)


def _mixed_keys(backend: Backend, column: Array, name: str, first_row: int) -> Array:
    """Return one key for each row of a column that has several values in a row."""
    width = int(np.prod(column.shape[1:]))
    if width == 0:
        raise InvalidValueError(f"{name} has shape {column.shape}; give a value for each row")
    parts = column.reshape(len(column), width).T
    keys = (keys_of(backend, part, name, first_row) for part in parts)
    return functools.reduce(lambda mixed, key: mixed * _MIXER + key, keys)


def _float_keys(xp: Any, column: Array, name: str, first_row: int) -> Array:
    """Return each whole number as itself, and any other float as its bits."""
    nan_rows = xp.flatnonzero(column != column)
    if len(nan_rows):
        raise InvalidValueError(f"the {name} of row {first_row + int(nan_rows[0])} is missing")
    values = column.astype(xp.float64)
    is_whole = (values == xp.floor(values)) & (xp.abs(values) < 2.0**63)
    integers = xp.where(is_whole, values, 0).astype(xp.int64)
    return xp.where(is_whole, integers, values.view(xp.int64))


def _datetime_keys(column: Array) -> Array:
    """Return keys that are equal for equal times, whatever their unit."""
    microseconds = column.astype("M8[us]")
    remainder_in_attoseconds = (column - microseconds).astype("m8[as]").view(np.int64)
    return microseconds.view(np.int64) + remainder_in_attoseconds * _MIXER


def _object_keys(backend: Backend, column: Array, name: str, first_row: int) -> Array:
    """Return the keys of text or other Python objects. Each distinct value is hashed once."""
    codes: dict[Any, int] = {}
    row_codes = [codes.setdefault(value, len(codes)) for value in column.tolist()]
    for value, code in codes.items():
        if _is_missing(value):
            row = first_row + row_codes.index(code)
            raise InvalidValueError(f"the {name} of row {row} is missing")
    return backend.to_device([_object_key(value) for value in codes], np.int64)[row_codes]


def _is_missing(value: Any) -> bool:
    """Return whether a value is `None`, or does not equal itself, as NaN and pandas' NA do not."""
    return value is None or (value == value) is not True


def _object_key(value: Any) -> int:
    """Return a whole number as itself, and for any other value a hash of its text."""
    if isinstance(value, int | float) and abs(value) < 2**63 and value == int(value):
        return int(value)
    text = str(value).encode(errors="surrogatepass")
    digest = hashlib.blake2b(text, digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)
