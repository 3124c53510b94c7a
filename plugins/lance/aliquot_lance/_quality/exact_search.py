"""Queries, and the exact search that recall is measured against."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot.backends import Array
from aliquot_lance import _host
from aliquot_lance._tables.index import is_among
from aliquot_lance._tables.reader import VectorReader, Vectors
from aliquot_lance._tables.row_filter import Population
from aliquot_lance._tables.sample_reader import SampleReader

Floats = NDArray[np.float64]
Ids = NDArray[np.uint64]


@dataclass(frozen=True)
class Queries:
    reader: VectorReader
    each: list[NDArray[np.float32]]
    """Each query's vectors, as the reader gives them. Only multivectors have several rows."""
    row_ids: Ids | None
    """The rows that the queries were drawn from, which are no answers to them."""
    filter: Any = None
    """That an answer must pass."""

    @classmethod
    def drawn(cls, reader: VectorReader, count: int, seed: int) -> "Queries":
        column, to_host = reader.column, reader.backend.to_host
        sample_reader = SampleReader(
            reader, Population(column.dataset), aliquot.rows.Uniform(), seed
        )
        if column.multivector:
            rows = aliquot.sample(column.n_rows, min(count, column.n_rows), seed=seed).indices
            batches = list(reader.take(rows))
            values = np.concatenate([to_host(batch.values) for batch in batches])
            row_ids = np.concatenate([batch.row_ids for batch in batches])
        else:
            on_device, row_ids = sample_reader.read(count)
            values = to_host(on_device)
        starts = _starts(row_ids)
        return cls(reader, np.split(values, starts)[1:], row_ids[starts])

    @classmethod
    def given(cls, reader: VectorReader, queries: Any) -> "Queries":
        column = reader.column
        try:
            queries = queries.to_pylist() if hasattr(queries, "to_pylist") else queries
            parts = queries if column.multivector else [queries]
            parts = [np.array(part, np.float64, ndmin=2) for part in parts]
        except (TypeError, ValueError) as error:
            message = f"queries must be an array of numbers: {error}"
            raise aliquot.InvalidTypeError(message) from error
        for shape in {part.shape for part in parts} or {(0,)}:
            if shape[1:] != (column.dim,) or not shape[0]:
                name = "each query" if column.multivector else "queries"
                raise aliquot.InvalidValueError(
                    f"{name} must have shape (n, {column.dim}) with n > 0, not {shape}"
                )
        rows = np.concatenate(parts)
        if column.binary and not np.isin(rows, np.arange(256)).all():
            raise aliquot.InvalidValueError("queries must be bytes, from 0 to 255")
        lengths = [len(part) for part in parts] if column.multivector else [1] * len(rows)
        ends = np.cumsum(lengths)
        stored = rows.astype(np.uint8) if column.binary else rows
        values, faults = reader.keep_usable(stored, np.zeros(len(rows), bool))
        if faults.any():
            raise aliquot.InvalidValueError(
                f"query {np.searchsorted(ends, np.argmax(faults > 0), 'right')} is not finite, "
                "is too long, or is zero under cosine"
            )
        return cls(reader, np.split(reader.backend.to_host(values), ends[:-1]), None)

    def for_lance(self, query: NDArray[np.float32]) -> NDArray[Any]:
        column = self.reader.column
        query = self.reader.as_stored(query) if column.binary else query
        return query if column.multivector else query[0]

    def distances(self, query: NDArray[np.float32], values: NDArray[Any], ids: Ids) -> Floats:
        """Return what the metric ranks by, for each row among these vectors.

        For multivectors it is the sum of the distances from each of the query's to its nearest.
        """
        if not self.reader.column.multivector:
            return np.asarray(_distances(query, values, self.reader.metric))
        wide, asked = values.astype(np.float64, copy=False), query.astype(np.float64)
        squares = (wide * wide).sum(axis=1)[:, None] - 2 * wide @ asked.T + (asked * asked).sum(1)
        return np.asarray(np.minimum.reduceat(squares, _starts(ids)).sum(axis=1))

    def kth_distances(self, k: int, progress: Callable[[float], None]) -> Floats:
        """Return each query's distance to its `k`-th nearest row, in one pass over the column."""
        reader, n = self.reader, len(self.each)
        too_few = aliquot.InvalidValueError(f"k={k} is more than the rows that could be an answer")
        if k > reader.column.n_rows or not n:
            raise too_few
        together = reader.backend.to_device(np.concatenate(self.each))
        passing = None if self.filter is None else _host.row_ids(reader.column.dataset, self.filter)
        if passing is not None and len(passing) < k:
            raise aliquot.InvalidValueError(f"{too_few}: {len(passing):,} pass the filter")

        def search(batch: Vectors) -> tuple[Floats, int]:
            if passing is not None:
                kept = np.flatnonzero(is_among(batch.row_ids, passing))
                values = batch.values[reader.backend.to_device(kept)]
                batch = batch._replace(values=values, row_ids=batch.row_ids[kept])
            if not len(batch.row_ids):
                return np.empty((n, 0)), batch.rows_read
            found, ids = self._likeliest(together, batch, k + 1)
            if self.row_ids is not None:
                found[ids == self.row_ids[:, None]] = np.inf
            return np.sort(found, axis=1)[:, :k].copy(), batch.rows_read

        nearest, done = np.empty((n, 0)), 0
        for found, rows_read in reader.scan(search):
            nearest = np.sort(np.hstack([nearest, found]), axis=1)[:, :k]
            progress((done := done + rows_read) / reader.column.n_rows)
        if nearest.shape[1] < k or np.isinf(nearest).any():
            raise too_few
        return nearest[:, -1]

    def _likeliest(self, together: Array, batch: Vectors, count: int) -> tuple[Floats, Ids]:
        """Return distances and ids of rows of a batch, with each query's nearest among them."""
        backend, metric, ids = self.reader.backend, self.reader.metric, batch.row_ids
        if self.reader.column.multivector:
            values = backend.to_host(batch.values).astype(np.float64)
            return np.stack([self.distances(q, values, ids) for q in self.each]), ids[_starts(ids)]
        ranked = backend.nearest(together, batch.values, min(count, len(ids)), dot=metric == "dot")
        each = [_distances(together, batch.values[rows], metric) for rows in ranked.T]
        return backend.to_host(backend.xp.stack(each, axis=1)), ids[backend.to_host(ranked)]


def _distances(queries: Array, rows: Array, metric: str) -> Array:
    """Work along the last axis. Under cosine both are of unit length."""
    wide = rows.astype(np.float64)
    return (-wide * queries if metric == "dot" else (wide - queries) ** 2).sum(axis=-1)


def _starts(row_ids: Ids) -> NDArray[np.int64]:
    """Return where each row's vectors begin."""
    return np.flatnonzero(np.append(len(row_ids) > 0, row_ids[1:] != row_ids[:-1]))
