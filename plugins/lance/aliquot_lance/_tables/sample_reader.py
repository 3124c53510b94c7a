"""Reading a given number of usable vectors, drawn by a sampler."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot.backends import Array, Stream
from aliquot.rows import RowSampler
from aliquot_lance._tables.reader import VectorReader, Vectors
from aliquot_lance._tables.row_filter import Population, sampler_for

_MARGIN = 1.2  # over the rows that should fill the sample, so that one more round is enough
_MOST_GROWTH = 16  # a round that found next to nothing says little about the next
_MOST_ROUNDS = 16  # enough to reach any size, unless the sampler ignores what it is asked for
_OVERSAMPLING = 2  # times the rows that would hold enough vectors, as those of one row are alike


@dataclass(frozen=True)
class SampleReader:
    reader: VectorReader
    population: Population
    sampler: RowSampler
    seed: int

    @classmethod
    def in_chunks(cls, reader: VectorReader, seed: int) -> "SampleReader":
        """Return a reader of the cheapest sample of the whole table."""
        return cls(reader, Population(reader.column.dataset), aliquot.rows.Chunked(), seed)

    def batches(self, size: int) -> Iterator[tuple[int, Vectors]]:
        """Yield `size` usable vectors or somewhat more, or all there are, by round and batch.

        Rows that turn out unusable are made up for by further rounds of the sampler. A union of
        samples in which rows are equally likely is such a sample too.
        """
        column, n_rows = self.reader.column, self.population.n_rows
        row_bytes = column.dim * column.dtype.itemsize * column.vectors_per_row
        read, found, step = np.empty(0, np.int64), 0, 0
        asked = min(size, math.ceil(_OVERSAMPLING * size / column.vectors_per_row), n_rows)
        while True:
            sampler = sampler_for(self.sampler, column.dataset, asked, row_bytes)
            rows = aliquot.sample(n_rows, asked, sampler, self.seed, step, device="cpu").indices
            rows = np.setdiff1d(rows, read, assume_unique=True) if step else rows
            for batch in self.reader.take(self.population.positions(rows)):
                found += len(batch.row_ids)
                yield step, batch
            read = np.concatenate([read, rows])
            is_whole = found == len(read) and not column.multivector
            if found >= size or asked == n_rows or is_whole or step == _MOST_ROUNDS:
                return
            fresh = (1 - len(read) / n_rows) * found / max(len(read), 1)
            needed = _MARGIN * (size - found) / fresh + 16 if fresh else math.inf
            asked, step = int(min(needed, _MOST_GROWTH * max(len(read), 1), n_rows)), step + 1

    def read(
        self, size: int, progress: Callable[[float], None] = lambda done: None
    ) -> tuple[Array, NDArray[np.uint64]]:
        """Return `size` usable vectors, or all there are, and their row ids.

        Any more that the last round gives are thinned, evenly.
        """
        column, xp = self.reader.column, self.reader.backend.xp
        size = size if column.multivector else min(size, self.population.n_rows)
        kind = self.reader.row_type
        values, row_ids = xp.empty((size, *kind.shape), kind.base), np.empty(size, np.uint64)
        found = before = last_step = 0
        for step, batch in self.batches(size):
            before, last_step = found if step > last_step else before, step
            slots, kept = self._slots(found - before, len(batch.row_ids), size - before, step)
            values[before:][slots] = batch.values[kept]
            row_ids[before:][slots] = batch.row_ids[kept]
            found += len(batch.row_ids)
            progress(found / size)
        return values[:found], row_ids[:found]

    def _slots(self, seen: int, count: int, capacity: int, step: int) -> tuple[Array, Array]:
        """Return where in a reservoir of `capacity` rows to put which of the next `count` rows."""
        if seen + count <= capacity:
            return slice(seen, seen + count), slice(None)
        backend, turns = self.reader.backend, np.arange(seen, seen + count)
        stream = Stream(self.seed, "lance/reservoir", step)
        draws = backend.random_integers(stream, *map(backend.to_device, (turns, turns + 1)))
        slots = np.where(turns < capacity, turns, backend.to_host(draws))
        slots, last = np.unique(slots[::-1], return_index=True)  # the last to draw a slot has it
        return slots[slots < capacity], (count - 1 - last)[slots < capacity]
