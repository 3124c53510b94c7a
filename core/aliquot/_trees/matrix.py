"""A table whose values are replaced by the codes of their bins."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidValueError
from aliquot._jit.native import load_kernel
from aliquot._jit.structs import (
    CACHE_LINE,
    Bytes,
    Float32,
    Float32s,
    Int32,
    Int32s,
    Int64s,
    Struct,
    UInt16s,
    struct,
)
from aliquot._trees.shard import Shard
from aliquot._trees.storage import Storage


@struct
class Column(Struct):
    """A column's codes. Those below `n_bins` are bins, and `n_bins` is a missing value.

    In an evaluation set, `n_bins + 1` is a category that training lacked, or a number from
    `last_cut` up.
    """

    offset: int
    """The start of the column: a byte of `codes`, or if it is sparse an index of `stored_codes`."""
    first_cut: int
    """The index of the column's first boundary in `inner_cuts`."""
    n_stored: Int32
    """The number of values that a sparse column stores."""
    n_bins: Int32
    last_cut: Float32
    is_wide: bool
    """Whether a code takes two bytes, and not one. That of a sparse column always does."""
    is_sparse: bool
    """Whether only the rows that have a value are stored."""
    is_categorical: bool
    has_missing: bool
    """Whether a value is missing in training."""
    is_empty: bool
    """Whether every value is missing in training."""


@struct
class BinnedMatrix(Struct):
    """The codes of one worker's rows, one column after another. `encoding` makes it."""

    n_rows: int
    n_columns: int
    columns: Column
    codes: Bytes
    stored_rows: Int32s
    """The rows that sparse columns have a value for. They ascend within a column."""
    stored_codes: UInt16s
    inner_cuts: Float32s
    pilot: UInt16s
    """`[row, column]`: the codes of a few rows of the whole table, in the dense columns."""
    shard: Shard
    storage: Storage

    @classmethod
    def blank(
        cls, columns: NDArray[Any], inner_cuts: Any, shard: Shard, storage: Storage
    ) -> "BinnedMatrix":
        """Return a matrix with room for each sparse column's `n_stored` values, and none in it."""
        is_sparse = columns["is_sparse"]
        code_bytes = 1 + columns["is_wide"].astype(np.int64)
        sizes = np.where(is_sparse, 0, padded_rows(shard.n_rows) * code_bytes)
        counts = np.where(is_sparse, columns["n_stored"].astype(np.int64), 0)
        dense_offsets = sizes.cumsum() - sizes
        sparse_offsets = counts.cumsum() - counts
        columns["offset"] = np.where(is_sparse, sparse_offsets, dense_offsets)
        columns["n_stored"] = 0
        return cls(
            n_rows=shard.n_rows,
            n_columns=len(columns),
            columns=columns,
            codes=storage.zeros((int(sizes.sum()),), np.uint8),
            stored_rows=storage.zeros((int(counts.sum()),), np.int32),
            stored_codes=storage.zeros((int(counts.sum()),), np.uint16),
            inner_cuts=inner_cuts,
            shard=shard,
            storage=storage,
        )

    @property
    def column_records(self) -> NDArray[Any]:
        """The field `columns`, with the type that it has in Python: an array of records."""
        return np.asarray(self.columns)

    def take(self, rows: NDArray[np.int64]) -> "BinnedMatrix":
        """Return the rows with these numbers, in this order. No column may be sparse."""
        if len(rows) and not 0 <= rows.min() <= rows.max() < self.n_rows:
            raise InvalidValueError(f"rows must be numbers from 0 to {self.n_rows - 1:,}")
        columns = self.column_records.copy()
        assert not columns["is_sparse"].any()
        taken = self.blank(columns, self.inner_cuts, Shard.alone(len(rows)), Storage.of(None))
        taken.pilot = self.pilot
        taking = Taking(whole=self, taken=taken, rows=np.ascontiguousarray(rows, np.int64))
        self.storage.run(load_kernel("_trees.binning.take_column", Taking), taking, self.n_columns)
        return taken


def padded_rows(n_rows: int) -> int:
    """Return the length of a column: an odd number of cache lines, so that none evicts the next."""
    n_lines = -(-n_rows // CACHE_LINE)
    return (n_lines | 1) * CACHE_LINE


@struct
class Taking(Struct):
    """The argument of `binning.take_column`, which copies these `rows` of `whole` to `taken`."""

    whole: BinnedMatrix
    taken: BinnedMatrix
    rows: Int64s
