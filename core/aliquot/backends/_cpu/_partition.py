"""A stable counting sort on threads: each chunk counts its keys, then moves them to its places."""

import numpy as np

from aliquot._jit.decorators import kernel
from aliquot.backends._base import Array


@kernel
def count(keys: Array, counts: Array, first: int, last: int) -> None:
    """Fill rows `[first, last)` of `counts`, `(chunks, parts)`."""
    n, chunks = len(keys), len(counts)
    for chunk in range(first, last):
        mine = np.zeros(counts.shape[1], np.int64)  # on cache lines that no other thread writes
        for key in keys[n * chunk // chunks : n * (chunk + 1) // chunks]:
            mine[np.uint32(key)] += 1
        counts[chunk] = mine


@kernel
def move(values: Array, keys: Array, places: Array, out: Array, first: int, last: int) -> None:
    """Move the values of chunks `[first, last)`. `places` has where each one's parts begin."""
    n, chunks = len(keys), len(places)
    for chunk in range(first, last):
        mine = places[chunk].astype(np.uint64)
        for at in range(np.uint64(n * chunk // chunks), np.uint64(n * (chunk + 1) // chunks)):
            key = np.uint32(keys[at])
            out[mine[key]] = values[at]
            mine[key] += np.uint64(1)
