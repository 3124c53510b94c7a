"""Batches of feature values, described so that kernels read them where they lie."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidValueError
from aliquot._jit.native import load_kernel
from aliquot._jit.structs import Float32s, Int32s, Int64s, Struct, records, struct
from aliquot._jit.team import current_team

Values: TypeAlias = NDArray[Any] | Sequence[NDArray[Any]]
"""Some rows, as an array of `(rows, columns)` or as a list of columns. NaN is a missing value.

The batches of a sparse table are SciPy's matrices instead. What they do not store is missing.
"""

TILE_ROWS = 256
"""The number of rows in one task. Their cache lines stay loaded from one column to the next."""


@struct
class ValueColumn(Struct):
    """Where one column of a batch has its values, which are float32 or float64."""

    address: int
    stride: int
    """The distance from one row's value to the next, in bytes."""
    is_double: bool


@struct
class ValueBatch(Struct):
    """Some rows of a dense table."""

    columns: ValueColumn
    n_columns: int
    n_rows: int
    first_row: int
    """The number of the batch's first row in the whole table."""

    @classmethod
    def of(cls, values: Values, first_row: int) -> "ValueBatch":
        given = [values] if hasattr(values, "ndim") else values
        arrays = [_readable_floats(array) for array in given]
        is_matrix = arrays[0].ndim == 2
        columns = records(ValueColumn, arrays[0].shape[1] if is_matrix else len(arrays))
        columns["address"] = [array.ctypes.data for array in arrays]
        columns["stride"] = [array.strides[0] for array in arrays]
        columns["is_double"] = [array.dtype == np.float64 for array in arrays]
        if is_matrix:
            columns["address"] += arrays[0].strides[1] * np.arange(len(columns))
        batch = cls(
            columns=columns, n_columns=len(columns), n_rows=len(arrays[0]), first_row=first_row
        )
        vars(batch)["arrays"] = arrays  # they must outlive the addresses
        return batch

    @property
    def n_tiles(self) -> int:
        return -(-self.n_rows // TILE_ROWS)


def _readable_floats(values: Any) -> NDArray[Any]:
    """Return an array as it is if kernels can read it, and otherwise a float32 copy."""
    is_readable = values.dtype in (np.float32, np.float64) and values.flags.aligned
    return np.asarray(values if is_readable else values.astype(np.float32))


@struct
class SparseBatch(Struct):
    """Some rows of a sparse table, by column. None of their values is NaN, or is stored twice."""

    starts: Int64s
    """Where each column's values start, and last their count."""
    rows: Int32s
    """Each value's row, counted from the batch's first. The rows ascend within a column."""
    values: Float32s
    n_columns: int
    n_rows: int
    first_row: int

    @classmethod
    def of(cls, values: Any, first_row: int) -> "SparseBatch":
        by_column = values.tocsc()
        starts = by_column.indptr.astype(np.int64)
        rows = by_column.indices.astype(np.int32, copy=False)
        with np.errstate(over="ignore"):
            numbers = by_column.data.astype(np.float32, copy=False)
        is_dropped = np.isnan(numbers)
        if not by_column.has_canonical_format:  # XGBoost predicts from the last of two entries
            columns = np.arange(values.shape[1]).repeat(np.diff(starts))
            is_dropped[:-1] |= (np.diff(rows) == 0) & (np.diff(columns) == 0)
        if is_dropped.any():
            starts -= np.searchsorted(np.flatnonzero(is_dropped), starts)
            rows = rows[~is_dropped]
            numbers = numbers[~is_dropped]
        batch = cls(starts=starts, rows=rows, values=numbers, first_row=first_row)
        batch.n_rows, batch.n_columns = values.shape
        return batch


Batch = TypeVar("Batch", ValueBatch, SparseBatch)


def checked_batches(
    kind: type[Batch], batches: Iterable[Values], n_rows: int, n_columns: int
) -> Iterator[Batch]:
    """Yield the batches of a table, and refuse any that would not fit its shape."""
    first_row = 0
    for values in batches:
        batch = kind.of(values, first_row)
        if batch.n_columns != n_columns:
            raise InvalidValueError(f"a batch has {batch.n_columns} columns, not {n_columns}")
        first_row += batch.n_rows
        if first_row <= n_rows:
            yield batch
    if first_row != n_rows:
        raise InvalidValueError(f"label has {n_rows:,} rows, the data {first_row:,}")


@struct
class Densifying(Struct):
    """A CSR matrix, and the array of `(rows, columns)` that it is written into."""

    row_starts: Int64s
    indices: Int32s
    stored: Float32s
    dense: Float32s
    n_rows: int
    n_columns: int


def densify(sparse: Any) -> NDArray[np.float32]:
    """Return a CSR matrix as an array, with NaN for what it does not store."""
    n_rows, n_columns = sparse.shape
    dense = np.empty((n_rows, n_columns), np.float32)
    work = Densifying(
        row_starts=np.ascontiguousarray(sparse.indptr, np.int64),
        indices=np.ascontiguousarray(sparse.indices, np.int32),
        stored=np.ascontiguousarray(sparse.data, np.float32),
        dense=dense,
        n_rows=n_rows,
        n_columns=n_columns,
    )
    kernel = load_kernel("_trees.binning.densify_tile", Densifying)
    current_team().run(kernel, work, -(-n_rows // TILE_ROWS))
    return dense
