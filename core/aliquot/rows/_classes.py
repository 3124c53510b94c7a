"""Finding the classes of a whole table's labels, and counting their rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot.backends import Array, Backend
from aliquot.rows._keys import (
    DistinctKeys,
    cache_per_block,
    distinct_keys,
    distinct_labels,
    keys_of,
)
from aliquot.rows._protocol import Block, Request

MAX_RANGES = 16
"""The most classes that a continuous label, which is one with fractions, is cut into."""

_DROPPED_BITS = 40  # of a continuous label's float64, so that there are few distinct keys to count


class Classes(NamedTuple):
    """The classes of a whole table, numbered from 0."""

    counts: NDArray[np.int64]
    """The number of rows in each class."""
    classify: Callable[[Block], Array]
    """A function that gives the class of each row of a block, as int32."""
    are_ranges: bool
    """Whether each class is a range of a continuous label, and not a single value."""


def count_classes(request: Request) -> Classes:
    """Count the rows of each label, or of each of a few ranges if labels have fractions."""
    backend = request.backend
    (is_continuous,) = request.reduce(lambda block: [_has_fractions(backend, block)])
    find_keys = _distinct_rounded_labels if is_continuous else distinct_labels
    keys, counts = _count_keys(request, find_keys)

    are_ranges = bool(is_continuous and len(keys) > MAX_RANGES)
    if are_ranges:
        class_of_key = _cut_into_ranges(counts)
        counts = _sum_by(class_of_key, counts)
    else:
        class_of_key = np.arange(len(keys))

    def classify(block: Block) -> Array:
        in_block = find_keys(backend, block)
        classes = class_of_key[np.searchsorted(keys, backend.to_host(in_block.keys))]
        return backend.to_device(classes, np.int32)[in_block.inverse]

    return Classes(counts, classify, are_ranges)


def _count_keys(
    request: Request, find_keys: Callable[[Backend, Block], DistinctKeys]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the distinct keys of the whole table, ascending, and the number of rows with each."""

    def keys_and_counts(block: Block) -> Array:
        in_block = find_keys(request.backend, block)
        return request.backend.xp.stack([in_block.keys, in_block.counts])

    keys, counts = np.concatenate(request.gather(keys_and_counts), axis=1)
    keys, inverse = np.unique(keys, return_inverse=True)
    return keys, _sum_by(inverse, counts)


def _cut_into_ranges(counts: NDArray[np.int64]) -> NDArray[Any]:
    """Return a range's number for each ascending key, so that ranges have about equal counts."""
    middle_ranks = (np.cumsum(counts) - counts / 2) / counts.sum()
    ranges = (middle_ranks * MAX_RANGES).astype(np.int64)
    _, without_gaps = np.unique(ranges, return_inverse=True)
    return without_gaps


@cache_per_block
def _has_fractions(backend: Backend, block: Block) -> bool:
    label = block.label
    return label.dtype.kind == "f" and bool((label > backend.xp.floor(label)).any())


@cache_per_block
def _distinct_rounded_labels(backend: Backend, block: Block) -> DistinctKeys:
    """Key the label's first column by its leading bits, so that keys ascend as the values do."""
    xp = backend.xp
    keys_of(backend, block.label, "label", block.start)  # refuses NaN
    first_column = block.label
    while first_column.ndim > 1:
        first_column = first_column[:, 0]
    bits = (first_column.astype(xp.float64) + 0.0).view(xp.int64)  # adding 0 turns -0.0 into 0.0
    # The bits of a negative float rise as it falls, so all but the sign are flipped.
    keys = xp.where(bits < 0, bits ^ (2**63 - 1), bits) >> _DROPPED_BITS
    return distinct_keys(xp, keys)


def _sum_by(bins: NDArray[Any], counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the sum of the counts in each bin, as exact integers."""
    totals = np.zeros(bins.max(initial=-1) + 1, np.int64)
    np.add.at(totals, bins, counts)
    return totals
