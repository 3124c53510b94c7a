"""Exact search, which recall is measured against."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot.backends import Array, Backend
from aliquot_lance._column import VectorColumn, Vectors


class Queries(NamedTuple):
    values: Array
    row_ids: NDArray[np.uint64] | None
    """The rows that the queries were drawn from, which are no answers to them."""
    metric: str


def distances(queries: Array, rows: Array, metric: str) -> Array:
    """Return what `metric` ranks by, along the last axis. Under cosine both are of unit length."""
    wide = rows.astype(np.float64)
    return (-wide * queries if metric == "dot" else (wide - queries) ** 2).sum(axis=-1)


def kth_distances(
    column: VectorColumn,
    queries: Queries,
    k: int,
    backend: Backend,
    progress: Callable[[float], None],
) -> NDArray[np.float64]:
    """Return each query's distance to its `k`-th nearest row, in one pass over the column."""
    too_few = aliquot.InvalidValueError(f"k={k} is more than the rows that could be an answer")
    if k > column.n_rows:
        raise too_few
    metric, n = queries.metric, len(queries.values)

    def search(batch: Vectors) -> tuple[NDArray[np.float64], int]:
        if not (count := min(k + 1, len(batch.row_ids))):
            return np.empty((n, 0)), batch.rows_read
        ranked = backend.nearest(queries.values, batch.values, count, dot=metric == "dot")
        each = [distances(queries.values, batch.values[rows], metric) for rows in ranked.T]
        found = backend.to_host(backend.xp.stack(each, axis=1))
        if queries.row_ids is not None:
            found[batch.row_ids[backend.to_host(ranked)] == queries.row_ids[:, None]] = np.inf
        return found, batch.rows_read

    nearest, done = np.empty((n, 0)), 0
    for found, rows_read in column.scan(backend, metric, search):
        nearest = np.sort(np.hstack([nearest, found]), axis=1)[:, :k]
        progress((done := done + rows_read) / column.n_rows)
    if not n or nearest.shape[1] < k or np.isinf(nearest).any():
        raise too_few
    return nearest[:, -1]
