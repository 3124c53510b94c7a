"""The exact search that recall is measured against.

A distance here is whatever the metric ranks rows by: the negated product under dot, and otherwise
the squared Euclidean distance. Under cosine the reader has scaled all vectors to unit length.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot.backends import Array
from aliquot_lance import _host
from aliquot_lance._quality.queries import Queries, RowIds, row_starts
from aliquot_lance._tables.index import is_among
from aliquot_lance._tables.reader import VectorReader, Vectors

Distances = NDArray[np.float64]


def kth_distances(queries: Queries, k: int, progress: Callable[[float], None]) -> Distances:
    """Return each query's distance to its `k`-th nearest row, in one pass over the column."""
    reader = queries.reader
    n_queries = len(queries.vectors)
    if k > reader.column.n_rows or n_queries == 0:
        raise too_few_rows(k)
    query_matrix = reader.backend.to_device(np.concatenate(queries.vectors))
    passing_ids = None
    if queries.filter is not None:
        passing_ids = _host.row_ids(reader.column.dataset, queries.filter)
        if len(passing_ids) < k:
            message = f"{too_few_rows(k)}: {len(passing_ids):,} pass the filter"
            raise aliquot.InvalidValueError(message)

    def search(batch: Vectors) -> tuple[Distances, int]:
        """Return each query's `k` smallest distances in a batch, and the number of rows read."""
        if passing_ids is not None:
            kept = np.flatnonzero(is_among(batch.row_ids, passing_ids))
            values = batch.values[reader.backend.to_device(kept)]
            batch = batch._replace(values=values, row_ids=batch.row_ids[kept])
        if len(batch.row_ids) == 0:
            return np.empty((n_queries, 0)), batch.rows_read
        # One more than `k` is asked for, since a query's own row may be among them.
        distances, row_ids = _shortlist(queries, query_matrix, batch, k + 1)
        if queries.row_ids is not None:
            distances[row_ids == queries.row_ids[:, None]] = np.inf
        return np.sort(distances, axis=1)[:, :k].copy(), batch.rows_read

    smallest = np.empty((n_queries, 0))
    n_read = 0
    for smallest_in_batch, rows_read in reader.scan(search):
        smallest = np.sort(np.hstack([smallest, smallest_in_batch]), axis=1)[:, :k]
        n_read += rows_read
        progress(n_read / reader.column.n_rows)
    if smallest.shape[1] < k or np.isinf(smallest).any():
        raise too_few_rows(k)
    return smallest[:, -1]


def row_distances(
    reader: VectorReader, query: NDArray[np.float32], values: NDArray[Any], row_ids: RowIds
) -> Distances:
    """Return the distance from one query to each row, given the rows' vectors and each one's id.

    For multivectors, it is the sum over the query's vectors of the distance to the row's nearest.
    """
    if not reader.column.multivector:
        return np.asarray(_vector_distances(query, values, reader.metric))
    values64 = values.astype(np.float64, copy=False)
    query64 = query.astype(np.float64)
    value_squares = (values64 * values64).sum(axis=1)
    query_squares = (query64 * query64).sum(axis=1)
    pair_distances = value_squares[:, None] - 2 * values64 @ query64.T + query_squares
    nearest_in_row = np.minimum.reduceat(pair_distances, row_starts(row_ids))
    return np.asarray(nearest_in_row.sum(axis=1))


def too_few_rows(k: int) -> aliquot.InvalidValueError:
    """Return the error for a table that cannot give a query `k` answers."""
    return aliquot.InvalidValueError(f"k={k} is more than the rows that could be an answer")


def _shortlist(
    queries: Queries, query_matrix: Array, batch: Vectors, count: int
) -> tuple[Distances, RowIds]:
    """Return the distances and ids of rows of a batch that include each query's `count` nearest.

    The distances have a row for each query, and the ids broadcast to their shape.
    """
    reader = queries.reader
    backend = reader.backend
    row_ids = batch.row_ids
    if reader.column.multivector:
        values = backend.to_host(batch.values).astype(np.float64)
        by_query = [row_distances(reader, query, values, row_ids) for query in queries.vectors]
        return np.stack(by_query), row_ids[row_starts(row_ids)]

    count = min(count, len(row_ids))
    nearest = backend.nearest(query_matrix, batch.values, count, dot=reader.metric == "dot")
    by_rank = [
        _vector_distances(query_matrix, batch.values[positions], reader.metric)
        for positions in nearest.T
    ]
    distances = backend.xp.stack(by_rank, axis=1)
    return backend.to_host(distances), row_ids[backend.to_host(nearest)]


def _vector_distances(queries: Array, vectors: Array, metric: str) -> Array:
    """Return float64 distances along the last axis. The other axes are broadcast."""
    vectors = vectors.astype(np.float64)
    if metric == "dot":
        return (-vectors * queries).sum(axis=-1)
    return ((vectors - queries) ** 2).sum(axis=-1)
