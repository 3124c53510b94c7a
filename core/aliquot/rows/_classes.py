"""Labels and group ids as integers, and the census of a table's classes."""

import functools
import hashlib
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidValueError
from aliquot.backends import Array, Backend
from aliquot.rows._protocol import Block, Request

RANGES = 16  # a label that is a measurement is cut into this many classes, at most

_ODD = 0x2545F4914F6CDD1D  # mixes the columns of a row into one key

Fact = TypeVar("Fact")


class Distinct(NamedTuple):
    """The keys that occur in a column, ascending, how often, and each row's place among them."""

    keys: Array
    counts: Array
    places: Array


class ClassCounts(NamedTuple):
    """The classes of a whole table, numbered from 0."""

    counts: NDArray[np.int64]
    of: Callable[[Block], Array]
    """Gives the class of each row of a block."""
    in_ranges: bool


def count_classes(request: Request) -> ClassCounts:
    """Count the rows of each label, or of each of a few ranges if labels have fractions."""
    backend = request.backend
    measured = request.reduce(lambda block: [_has_fractions(backend, block)])[0]
    find = _measurements if measured else distinct_labels
    found = request.gather(lambda block: backend.xp.stack(find(backend, block)[:2]))
    keys, counts = np.concatenate(found, axis=1)
    keys, places = np.unique(keys, return_inverse=True)
    counts, classes = _sum_by(places, counts), np.arange(len(keys))
    if in_ranges := bool(measured and len(keys) > RANGES):
        middles = (np.cumsum(counts) - counts / 2) / counts.sum()
        classes = np.unique((middles * RANGES).astype(np.int64), return_inverse=True)[1]
        counts = _sum_by(classes, counts)

    def of(block: Block) -> Array:
        local = find(backend, block)
        numbers = classes[np.searchsorted(keys, backend.to_host(local.keys))]
        return backend.to_device(numbers, np.int32)[local.places]

    return ClassCounts(counts, of, in_ranges)


def keys_of(backend: Backend, column: Array, name: str, start: int = 0) -> Array:
    """Return an int64 for each row, which depends on its value alone. 1, 1.0 and True agree."""
    xp = backend.xp
    if column.ndim > 1:
        parts = column.reshape(len(column), int(np.prod(column.shape[1:]))).T
        keys = (keys_of(backend, part, name, start) for part in parts)
        return functools.reduce(lambda mixed, key: mixed * _ODD + key, keys)
    if column.dtype.kind in "biu":
        return column.astype(xp.int64)
    if column.dtype.kind == "M" and not np.isnat(column).any():  # whatever their unit
        micros = column.astype("M8[us]")
        rest = (column - micros).astype("m8[as]").view(np.int64)
        return backend.to_device(micros.view(np.int64) + rest * _ODD)
    if column.dtype.kind != "f":
        seen: dict[Any, int] = {}
        places = [seen.setdefault(value, len(seen)) for value in column.tolist()]
        if missing := [place for value, place in seen.items() if _is_missing(value)]:
            row = start + places.index(missing[0])
            raise InvalidValueError(f"the {name} of row {row} is missing")
        return backend.to_device([_key(value) for value in seen], xp.int64)[places]
    if len(missing := xp.flatnonzero(column != column)):
        raise InvalidValueError(f"the {name} of row {start + int(missing[0])} is missing")
    wide = column.astype(xp.float64)
    whole = (wide == xp.floor(wide)) & (xp.abs(wide) < 2.0**63)
    return xp.where(whole, xp.where(whole, wide, 0).astype(xp.int64), wide.view(xp.int64))


def _is_missing(value: Any) -> bool:
    return value is None or (value == value) is not True


def _key(value: Any) -> int:
    if isinstance(value, int | float) and abs(value) < 2**63 and value == int(value):
        return int(value)
    digest = hashlib.blake2b(str(value).encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def _once_a_block(find: Callable[[Backend, Block], Fact]) -> Callable[[Backend, Block], Fact]:
    """Remember a fact while its block lives, as a host samples one block round after round."""
    known: weakref.WeakKeyDictionary[Block, Fact] = weakref.WeakKeyDictionary()

    @functools.wraps(find)
    def recall(backend: Backend, block: Block) -> Fact:
        if block not in known:
            known[block] = find(backend, block)
        return known[block]

    return recall


@_once_a_block
def distinct_labels(backend: Backend, block: Block) -> Distinct:
    return _distinct(backend.xp, keys_of(backend, block.label, "label", block.start))


@_once_a_block
def distinct_groups(backend: Backend, block: Block) -> Distinct:
    return _distinct(backend.xp, keys_of(backend, block.group, "group", block.start))


@_once_a_block
def _has_fractions(backend: Backend, block: Block) -> bool:
    label = block.label
    return label.dtype.kind == "f" and bool((label > backend.xp.floor(label)).any())


@_once_a_block
def _measurements(backend: Backend, block: Block) -> Distinct:
    """Key the label's first column by its leading bits, in the order of its values."""
    xp = backend.xp
    keys_of(backend, block.label, "label", block.start)  # refuses NaN
    first = block.label[(slice(None),) + (0,) * (block.label.ndim - 1)]
    bits = (first.astype(xp.float64) + 0.0).view(xp.int64)
    return _distinct(xp, xp.where(bits < 0, bits ^ (2**63 - 1), bits) >> 40)


def _distinct(xp: Any, keys: Array) -> Distinct:
    if len(keys) and int(keys.max()) - (least := int(keys.min())) < len(keys):  # needs no sort
        counts = xp.bincount(keys - least)
        held = xp.flatnonzero(counts)
        return Distinct(held + least, counts[held], (xp.cumsum(counts > 0) - 1)[keys - least])
    held, places, counts = xp.unique(keys, return_inverse=True, return_counts=True)
    return Distinct(held, counts, places)


def _sum_by(places: NDArray[Any], counts: NDArray[np.int64]) -> NDArray[np.int64]:
    totals = np.zeros(places.max(initial=-1) + 1, np.int64)
    np.add.at(totals, places, counts)
    return totals
