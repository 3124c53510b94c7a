"""The rows of the block that is not yet full."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from aliquot.backends import Array, Backend, Segments, Summary
from aliquot.quantiles._levels import EVERYTHING, block_rows
from aliquot.sources import Batch, as_numbers


@dataclass(frozen=True, eq=False)
class Pending:
    """Rows that wait for their block to fill, so that batch boundaries leave no trace.

    `add` writes only past the rows that this value holds, so an older value stays valid, and a
    failed update can go back to it.
    """

    n_columns: int
    rows: int = 0
    exact: Summary | None = None
    """Rows that came from a stored or merged sketch."""
    dense: Array = None
    """`(n_columns, capacity)`, so that a column is ready to sort."""
    dense_rows: int = 0
    weights: Array = None
    sparse: tuple[tuple[Array, Array, Array], ...] = ()
    """The column, value and weight of each entry of each sparse batch."""

    @property
    def capacity_left(self) -> int:
        return block_rows(self.n_columns) - self.rows

    def add(self, batch: Batch, weights: Array, missing: float, backend: Backend) -> "Pending":
        """Return these rows and a batch of no more than `capacity_left` rows."""
        xp, n = backend.xp, batch.shape[0]
        if hasattr(batch, "tocsr"):
            rows = backend.to_device(np.repeat(np.arange(n), np.diff(batch.indptr)))
            values = backend.to_device(np.array(batch.data, np.float64))
            values[backend.to_device(_is_missing(batch.data, missing))] = np.nan
            each = xp.ones(len(rows)) if weights is None else weights[rows]
            entries = backend.to_device(batch.indices.copy()), values, each
            return replace(self, rows=self.rows + n, sparse=(*self.sparse, entries))

        start, stop = self.dense_rows, self.dense_rows + n
        if hasattr(batch, "schema"):
            columns = list(map(as_numbers, batch.columns, batch.schema.names))
            dense = self._dense_for(stop, [column.dtype for column in columns], backend)
            for place, column in enumerate(columns):
                if missing == missing:
                    column = np.where(_is_missing(column, missing), np.nan, column)
                dense[place, start:stop] = backend.to_device(column)
        else:
            batch = backend.to_device(batch)
            dense = self._dense_for(stop, [batch.dtype], backend)
            backend.transpose(batch, dense, start)
            if missing == missing:
                dense[:, start:stop][_is_missing(batch, missing).T] = np.nan
        held = self.weights
        if held is None and weights is not None:
            held = xp.ones(block_rows(self.n_columns))
        if held is not None:
            held[start:stop] = 1 if weights is None else weights
        return replace(self, rows=self.rows + n, dense=dense, dense_rows=stop, weights=held)

    def _dense_for(self, rows: int, dtypes: list[np.dtype], backend: Backend) -> Array:
        """Return a buffer with the rows so far, and room for `rows` of these types."""
        held = [] if self.dense is None else [self.dense.dtype]
        dtype = np.float32 if np.result_type(np.float32, *{*dtypes, *held}) == "f4" else np.float64
        if held == [dtype] and self.dense.shape[1] >= rows:
            return self.dense
        # Sixteen spare, or the columns would fall on the same cache sets.
        capacity = min(4 * rows, block_rows(self.n_columns)) + 16
        dense = backend.xp.empty((self.n_columns, capacity), dtype)
        if held:
            dense[:, : self.dense_rows] = self.dense[:, : self.dense_rows]
        return dense

    def summary(self, size: int, backend: Backend) -> Summary:
        """Return the summary of all these rows, compacted to `size`."""
        with backend.active():
            return self._summary(size, backend)

    def _summary(self, size: int, backend: Backend) -> Summary:
        xp, nowhere = backend.xp, backend.xp.zeros(self.n_columns, np.int64)
        parts = []
        if self.dense_rows:
            starts = xp.arange(self.n_columns) * self.dense.shape[1]
            values = self.dense.reshape(-1)
            parts.append(Segments(values, starts, starts + self.dense_rows, self.weights, nowhere))
        if self.sparse:
            columns, values, weights = map(xp.concatenate, zip(*self.sparse, strict=True))
            narrow = np.min_scalar_type(self.n_columns)  # NumPy sorts up to 16 bits by radix
            order = xp.argsort(columns.astype(narrow), kind="stable")
            edges = xp.searchsorted(columns[order], xp.arange(self.n_columns + 1))
            parts.append(Segments(values[order], edges[:-1], edges[1:], weights[order], edges[:-1]))
        if len(parts) == 1 and self.exact is None:
            return backend.summarize(parts[0], size)
        nothing = backend.summarize(Segments(xp.empty(0), nowhere, nowhere), size)
        exact = [self.exact or nothing, *(backend.summarize(part, EVERYTHING) for part in parts)]
        whole = functools.reduce(lambda a, b: backend.merge_summaries(a, b, EVERYTHING), exact)
        return backend.merge_summaries(whole, nothing, size)


def _is_missing(values: Array, missing: float) -> Array:
    """Compare in the values' own type, so that float32 data matches `missing=0.1`."""
    with np.errstate(over="ignore"):
        return values == missing
