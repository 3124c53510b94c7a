"""A stable counting sort on threads: each chunk counts its keys, then moves them to its places."""

import numpy as np

from aliquot._jit.decorators import kernel
from aliquot.backends._kernels import Array


@kernel
def count_keys(keys: Array, counts: Array, first: int, last: int) -> None:
    """Fill rows `[first, last)` of `counts`, `(chunks, parts)`."""
    n = len(keys)
    n_chunks = len(counts)
    for chunk in range(first, last):
        # These counts are on cache lines that no other thread writes.
        own_counts = np.zeros(counts.shape[1], np.int64)
        for key in keys[n * chunk // n_chunks : n * (chunk + 1) // n_chunks]:
            own_counts[np.uint32(key)] += 1
        counts[chunk] = own_counts


@kernel
def move_values(
    values: Array, keys: Array, starts: Array, out: Array, first: int, last: int
) -> None:
    """Move the values of chunks `[first, last)` to `out`, each part from `starts[chunk, part]`."""
    n = len(keys)
    n_chunks = len(starts)
    for chunk in range(first, last):
        next_places = starts[chunk].astype(np.uint64)
        start = np.uint64(n * chunk // n_chunks)
        stop = np.uint64(n * (chunk + 1) // n_chunks)
        for at in range(start, stop):
            key = np.uint32(keys[at])
            out[next_places[key]] = values[at]
            next_places[key] += np.uint64(1)
