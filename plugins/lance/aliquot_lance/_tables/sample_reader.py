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

_MARGIN = 1.2  # A round asks for this many times the rows that should do, so that it is the last.
_MAX_GROWTH = 16  # This caps a round, as one that found next to nothing says little of the next.
_MAX_ROUNDS = 16  # These reach any size, unless the sampler ignores what it is asked for.
_OVERSAMPLING = 2  # More multivector rows are drawn than needed, as a row's vectors are alike.


@dataclass(frozen=True)
class SampleReader:
    """Draws rows of a population with a sampler, and reads their usable vectors."""

    reader: VectorReader
    population: Population
    sampler: RowSampler
    seed: int

    @classmethod
    def in_chunks(cls, reader: VectorReader, seed: int) -> "SampleReader":
        """Return a reader of the cheapest sample of the whole table."""
        return cls(reader, Population(reader.column.dataset), aliquot.rows.Chunked(), seed)

    def batches(self, size: int) -> Iterator[tuple[int, Vectors]]:
        """Yield `size` usable vectors or somewhat more, or all there are, as `(round, batch)`.

        Rows that turn out unusable are made up for by further rounds of the sampler. A union of
        samples in which rows are equally likely is such a sample too.
        """
        column = self.reader.column
        n_rows = self.population.n_rows
        rows_read = np.empty(0, np.int64)
        n_found = 0
        n_asked = min(size, math.ceil(_OVERSAMPLING * size / column.vectors_per_row), n_rows)
        for round_number in range(_MAX_ROUNDS + 1):
            rows = self._draw(n_asked, round_number)
            if round_number:
                rows = np.setdiff1d(rows, rows_read, assume_unique=True)
            for batch in self.reader.take(self.population.positions(rows)):
                n_found += len(batch.row_ids)
                yield round_number, batch
            rows_read = np.concatenate([rows_read, rows])
            # If no row was lost, a short sample is what the sampler meant to give.
            were_all_usable = n_found == len(rows_read) and not column.multivector
            if n_found >= size or n_asked == n_rows or were_all_usable:
                return
            n_asked = self._next_round_size(size, n_found, len(rows_read))

    def _draw(self, size: int, round_number: int) -> Array:
        """Return the ascending numbers, within the population, of the rows of one round."""
        column = self.reader.column
        row_bytes = column.dim * column.dtype.itemsize * column.vectors_per_row
        sampler = sampler_for(self.sampler, column.dataset, size, row_bytes)
        n_rows = self.population.n_rows
        return aliquot.sample(n_rows, size, sampler, self.seed, round_number, device="cpu").indices

    def _next_round_size(self, size: int, n_found: int, n_read: int) -> int:
        """Return how many rows to draw next, when `n_read` rows have given `n_found` vectors."""
        n_rows = self.population.n_rows
        unread_share = 1 - n_read / n_rows
        new_vectors_per_row = unread_share * n_found / max(n_read, 1)
        needed = math.inf
        if new_vectors_per_row:
            needed = _MARGIN * (size - n_found) / new_vectors_per_row + 16
        return int(min(needed, _MAX_GROWTH * max(n_read, 1), n_rows))

    def read(
        self, size: int, progress: Callable[[float], None] = lambda done: None
    ) -> tuple[Array, NDArray[np.uint64]]:
        """Return `size` usable vectors, or all there are, and their row ids.

        The vectors of earlier rounds are all kept. If the last round gives more than are still
        needed, reservoir sampling thins them evenly.
        """
        if not self.reader.column.multivector:
            size = min(size, self.population.n_rows)
        row_type = self.reader.row_type
        values = self.reader.backend.xp.empty((size, *row_type.shape), row_type.base)
        row_ids = np.empty(size, np.uint64)
        n_found = 0
        current_round = 0
        round_start = 0  # The current round's reservoir is `values[round_start:]`.
        for round_number, batch in self.batches(size):
            if round_number > current_round:
                current_round = round_number
                round_start = n_found
            slots, kept = self._reservoir_slots(
                seen=n_found - round_start,
                count=len(batch.row_ids),
                capacity=size - round_start,
                round_number=round_number,
            )
            values[round_start:][slots] = batch.values[kept]
            row_ids[round_start:][slots] = batch.row_ids[kept]
            n_found += len(batch.row_ids)
            progress(n_found / size)
        return values[:n_found], row_ids[:n_found]

    def _reservoir_slots(
        self, seen: int, count: int, capacity: int, round_number: int
    ) -> tuple[Array, Array]:
        """Place `count` more vectors in a reservoir of `capacity`, which has been offered `seen`.

        Returns the slots to fill, and for each the position of its vector among the `count`.
        """
        if seen + count <= capacity:
            return slice(seen, seen + count), slice(None)
        backend = self.reader.backend
        stream = Stream(self.seed, "lance/reservoir", round_number)
        arrivals = np.arange(seen, seen + count)
        draws = backend.random_integers(
            stream, backend.to_device(arrivals), backend.to_device(arrivals + 1)
        )
        slots = np.where(arrivals < capacity, arrivals, backend.to_host(draws))
        # The last vector to draw a slot keeps it, and `unique` finds first occurrences.
        slots, from_end = np.unique(slots[::-1], return_index=True)
        positions = count - 1 - from_end
        is_kept = slots < capacity
        return slots[is_kept], positions[is_kept]
