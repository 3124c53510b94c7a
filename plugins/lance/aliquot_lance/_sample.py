"""Reading the sample that a model is trained on."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot.backends import Array, Backend
from aliquot.rows import RowSampler
from aliquot_lance._column import VectorColumn

_MARGIN = 1.2  # over the rows that should fill the sample, so that one more round is enough
_MOST_GROWTH = 16  # a round that found next to nothing says little about the next


def read_sample(
    column: VectorColumn,
    size: int,
    sampler: RowSampler,
    *,
    metric: str,
    seed: int,
    backend: Backend,
    progress: Callable[[float], None] = lambda done: None,
) -> tuple[Array, NDArray[np.uint64]]:
    """Return `size` usable vectors, or all that there are, and their row ids.

    Rows that turn out unusable are made up for by further rounds of the sampler. A union of
    samples in which rows are equally likely is such a sample too. A sampler that gives more rows
    than were asked for has them thinned, evenly.
    """
    xp, size = backend.xp, min(size, column.n_rows)
    values, row_ids = xp.empty((size, column.dim), np.float32), np.empty(size, np.uint64)
    read = np.empty(0, np.int64)
    found = 0  # usable rows so far
    asked, step = size, 0
    while True:
        drawn = aliquot.sample(column.n_rows, asked, sampler, seed, step, device=backend)
        rows = backend.to_host(drawn.indices)
        rows = np.setdiff1d(rows, read, assume_unique=True) if step else rows
        before, room = found, size - found
        for batch in column.take(rows, backend, metric):
            slots, kept = _slots(found - before, len(batch.row_ids), room, seed, step, backend)
            values[before:][slots] = batch.values[kept]
            row_ids[before:][slots] = batch.row_ids[kept]
            found += len(batch.row_ids)
            progress(found / size)
        read = np.concatenate([read, rows])
        if found >= size or found == len(read) or asked == column.n_rows:
            return values[:found], row_ids[:found]
        fresh = (1 - len(read) / column.n_rows) * found / len(read)
        needed = _MARGIN * (size - found) / fresh + 16 if fresh else math.inf
        asked, step = int(min(needed, _MOST_GROWTH * len(read), column.n_rows)), step + 1


def _slots(
    seen: int, count: int, room: int, seed: int, step: int, backend: Backend
) -> tuple[Array, Array]:
    """Return where in a reservoir of `room` rows to put which of the next `count` rows."""
    if seen + count <= room:
        return slice(seen, seen + count), slice(None)
    turns = np.arange(seen, seen + count)
    stream = aliquot.backends.Stream(seed, "lance/reservoir", step)
    draws = backend.random_integers(stream, backend.to_device(turns), backend.to_device(turns + 1))
    slots = np.where(turns < room, turns, backend.to_host(draws))
    slots, last = np.unique(slots[::-1], return_index=True)  # the last row to draw a slot has it
    return slots[slots < room], (count - 1 - last)[slots < room]
