"""The buffer that holds a sketch's latest rows until they fill a block."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from aliquot.backends import Array, Backend, Segments, Summary
from aliquot.quantiles._levels import UNCOMPACTED, block_rows
from aliquot.sources import Batch
from aliquot.sources._numbers import as_numbers

_GROWTH = 4  # a new dense buffer has room for this many times the rows that it must hold
_PADDING = 16  # spare rows, without which the columns would fall on the same cache sets


class _SparseEntries(NamedTuple):
    """The column, value and weight of each stored entry of a sparse batch."""

    columns: Array
    values: Array
    weights: Array


@dataclass(frozen=True, eq=False)
class Pending:
    """Rows that wait for their block to fill, so that batch boundaries leave no trace.

    The rows are in up to three places: `exact`, `dense` and `sparse`. A missing value is NaN.

    `add` shares its buffers with the value that it returns, but writes only past the rows that this
    value holds. So an older value stays valid, and a failed update can go back to it.
    """

    n_columns: int
    n_rows: int = 0
    """The number of rows in all three places."""
    exact: Summary | None = None
    """The uncompacted summary of the rows that came from a stored or merged sketch."""
    dense: Array = None
    """The rows of arrays and tables: `(n_columns, capacity)`, so that a column is ready to sort."""
    n_dense_rows: int = 0
    dense_weights: Array = None
    """The weight of each row of `dense`, or `None` while no batch has had weights."""
    sparse: tuple[_SparseEntries, ...] = ()
    """The entries of each sparse batch."""

    @property
    def capacity_left(self) -> int:
        """The number of rows that would fill the block."""
        return block_rows(self.n_columns) - self.n_rows

    def add(self, batch: Batch, weights: Array, missing: float, backend: Backend) -> "Pending":
        """Return these rows together with a batch, which has no more than `capacity_left` rows."""
        n_rows = self.n_rows + batch.shape[0]
        if hasattr(batch, "tocsr"):
            entries = _sparse_entries(batch, weights, missing, backend)
            return replace(self, n_rows=n_rows, sparse=(*self.sparse, entries))

        rows = slice(self.n_dense_rows, self.n_dense_rows + batch.shape[0])
        if hasattr(batch, "schema"):
            dense = self._write_table(batch, rows, missing, backend)
        else:
            dense = self._write_array(batch, rows, missing, backend)
        dense_weights = self._write_weights(weights, rows, backend)
        return replace(
            self, n_rows=n_rows, dense=dense, n_dense_rows=rows.stop, dense_weights=dense_weights
        )

    def _write_table(self, table: Batch, rows: slice, missing: float, backend: Backend) -> Array:
        """Return a dense buffer with an Arrow table written at `rows`."""
        columns = list(map(as_numbers, table.columns, table.schema.names))
        dense = self._dense_buffer(rows.stop, [column.dtype for column in columns], backend)
        for position, column in enumerate(columns):
            if not math.isnan(missing):
                column = np.where(_is_missing(column, missing), np.nan, column)
            dense[position, rows] = backend.to_device(column)
        return dense

    def _write_array(self, array: Batch, rows: slice, missing: float, backend: Backend) -> Array:
        """Return a dense buffer with an array of `(rows, n_columns)` written at `rows`."""
        array = backend.to_device(array)
        dense = self._dense_buffer(rows.stop, [array.dtype], backend)
        backend.transpose(array, dense, rows.start)
        if not math.isnan(missing):
            dense[:, rows][_is_missing(array, missing).T] = np.nan
        return dense

    def _write_weights(self, weights: Array, rows: slice, backend: Backend) -> Array:
        """Return the buffer of weights with those of `rows` written, or `None` if all are 1."""
        buffer = self.dense_weights
        if buffer is None:
            if weights is None:
                return None
            buffer = backend.xp.ones(block_rows(self.n_columns))
        buffer[rows] = 1 if weights is None else weights
        return buffer

    def _dense_buffer(self, n_rows: int, dtypes: list[np.dtype], backend: Backend) -> Array:
        """Return a buffer with the dense rows so far, and room for `n_rows` of these types in all.

        It is float32 if that holds every type exactly, and otherwise float64.
        """
        old = self.dense
        all_dtypes = set(dtypes)
        if old is not None:
            all_dtypes.add(old.dtype)
        fits_float32 = np.result_type(np.float32, *all_dtypes) == np.float32
        dtype = np.float32 if fits_float32 else np.float64
        if old is not None and old.dtype == dtype and old.shape[1] >= n_rows:
            return old
        capacity = min(_GROWTH * n_rows, block_rows(self.n_columns)) + _PADDING
        new = backend.xp.empty((self.n_columns, capacity), dtype)
        if old is not None:
            new[:, : self.n_dense_rows] = old[:, : self.n_dense_rows]
        return new

    def summary(self, size: int, backend: Backend) -> Summary:
        """Return the summary of all these rows, compacted to `size` entries for each column."""
        with backend.active():
            xp = backend.xp
            zeros = xp.zeros(self.n_columns, np.int64)
            parts = []
            if self.n_dense_rows:
                parts.append(self._dense_segments(xp, weight_starts=zeros))
            if self.sparse:
                parts.append(self._sparse_segments(xp))
            if len(parts) == 1 and self.exact is None:
                return backend.summarize(parts[0], size)

            empty = backend.summarize(Segments(xp.empty(0), zeros, zeros), size)
            whole = empty if self.exact is None else self.exact
            for part in parts:
                uncompacted = backend.summarize(part, UNCOMPACTED)
                whole = backend.merge_summaries(whole, uncompacted, UNCOMPACTED)
            return backend.merge_summaries(whole, empty, size)  # this merge only compacts

    def _dense_segments(self, xp: Any, weight_starts: Array) -> Segments:
        """Return the dense rows as a segment for each column. All share one array of weights."""
        starts = xp.arange(self.n_columns) * self.dense.shape[1]
        stops = starts + self.n_dense_rows
        return Segments(self.dense.reshape(-1), starts, stops, self.dense_weights, weight_starts)

    def _sparse_segments(self, xp: Any) -> Segments:
        """Return the entries of all the sparse batches, sorted into a segment for each column."""
        columns = xp.concatenate([entries.columns for entries in self.sparse])
        values = xp.concatenate([entries.values for entries in self.sparse])
        weights = xp.concatenate([entries.weights for entries in self.sparse])
        narrow_dtype = np.min_scalar_type(self.n_columns)  # NumPy sorts up to 16 bits by radix
        order = xp.argsort(columns.astype(narrow_dtype), kind="stable")
        edges = xp.searchsorted(columns[order], xp.arange(self.n_columns + 1))
        starts = edges[:-1]
        return Segments(values[order], starts, edges[1:], weights[order], weight_starts=starts)


def _sparse_entries(
    matrix: Batch, row_weights: Array, missing: float, backend: Backend
) -> _SparseEntries:
    """Return a copy, on the device, of the entries of a CSR matrix."""
    rows = backend.to_device(np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr)))
    values = backend.to_device(np.array(matrix.data, np.float64))
    values[backend.to_device(_is_missing(matrix.data, missing))] = np.nan
    weights = backend.xp.ones(len(rows)) if row_weights is None else row_weights[rows]
    return _SparseEntries(backend.to_device(matrix.indices.copy()), values, weights)


def _is_missing(values: Array, missing: float) -> Array:
    """Compare in the values' own type, so that float32 data matches `missing=0.1`."""
    with np.errstate(over="ignore"):
        return values == missing
