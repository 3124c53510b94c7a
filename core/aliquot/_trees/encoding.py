"""Binning a table's batches into a `BinnedMatrix`. `binning` has the kernels."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidValueError
from aliquot._jit.native import load_kernel
from aliquot._jit.structs import Struct, records, struct
from aliquot._jit.team import current_team
from aliquot._trees.cuts import MAX_BINS, Cuts
from aliquot._trees.matrix import BinnedMatrix, Column
from aliquot._trees.shard import Shard
from aliquot._trees.storage import Storage
from aliquot._trees.values import SparseBatch, ValueBatch, Values, checked_batches

MAX_ROWS = 2**28
"""The most rows that one worker may have, so that indices into a grower's lists fit an int32."""
MAX_ALL_ROWS = 2**31 - 1
"""The most rows of all the workers together. Draws hash a row's number, as an int32."""

PILOT_ROWS = 256
"""The number of rows in `BinnedMatrix.pilot`."""
TASK_COLUMNS = 64
"""The number of a sparse batch's columns that one task encodes."""

_SPARSE_SHARE = 1 / 16  # a column with fewer values takes less room as a list of them


@struct
class Encoding(Struct):
    """The argument of the encoding kernels: a dense or a sparse batch, and the matrix to fill."""

    matrix: BinnedMatrix
    batch: ValueBatch
    sparse_batch: SparseBatch


@dataclass(frozen=True)
class Encoder:
    """Bins one worker's rows of a table."""

    cuts: Cuts
    shard: Shard
    is_training: bool
    """Whether these are rows that the cuts were found on."""
    page_bytes: int | None = None
    """The size of the pages in which the codes are read from disk. `None` keeps them in memory."""

    def encode_dense(self, batches: Iterable[Values]) -> BinnedMatrix:
        """Bin batches of dense values."""
        encoding = self._start(self._columns())
        kernel = load_kernel("_trees.binning.encode_tile", Encoding)
        pilot = _Pilot(encoding.matrix)
        for batch in checked_batches(ValueBatch, batches, self.shard.n_rows, len(self.cuts.n_bins)):
            encoding.batch = batch
            current_team().run(kernel, encoding, batch.n_tiles)
            pilot.end_batch(batch.first_row + batch.n_rows)
        return pilot.finish()

    def encode_sparse(self, read_batches: Callable[[], Iterable[Any]]) -> BinnedMatrix:
        """Bin CSR or CSC batches. They are read twice, first to count each column's values."""
        columns = self._columns()
        n_rows = self.shard.n_rows
        n_stored = _count_stored(read_batches(), len(columns))
        n_stored_by_all = self.shard.allreduce(n_stored)
        columns["n_stored"] = n_stored
        columns["is_sparse"] = n_stored_by_all < _SPARSE_SHARE * self.shard.n_all_rows
        columns["is_wide"] |= columns["is_sparse"]
        encoding = self._start(columns)
        kernel = load_kernel("_trees.binning.encode_columns", Encoding)
        pilot = _Pilot(encoding.matrix)
        for batch in checked_batches(SparseBatch, read_batches(), n_rows, len(columns)):
            if (columns["n_stored"] + np.diff(batch.starts) > n_stored).any():
                raise InvalidValueError("the data has changed since it was first read")
            encoding.sparse_batch = batch
            current_team().run(kernel, encoding, -(-len(columns) // TASK_COLUMNS))
            pilot.end_batch(batch.first_row + batch.n_rows)
        return pilot.finish()

    def _columns(self) -> Any:
        """Return a record of `Column` for each column, as if all were dense."""
        cuts = self.cuts
        if self.shard.n_rows > MAX_ROWS or cuts.n_bins.max() > MAX_BINS:
            raise InvalidValueError(f"the limits are {MAX_ROWS:,} rows and {MAX_BINS:,} bins")
        has_missing = cuts.n_missing > 0
        columns = records(Column, len(cuts.n_bins))
        columns["first_cut"] = cuts.starts
        columns["n_bins"] = cuts.n_bins
        columns["last_cut"] = np.where(has_missing, cuts.last, np.inf)
        # An evaluation set may have both missing and unknown values, whatever training had.
        n_extra_codes = has_missing if self.is_training else 2
        columns["is_wide"] = cuts.n_bins + n_extra_codes > 256
        columns["is_categorical"] = cuts.is_categorical
        columns["has_missing"] = has_missing
        columns["is_empty"] = cuts.minimum > cuts.maximum
        return columns

    def _start(self, columns: NDArray[Any]) -> Encoding:
        storage = Storage.of(self.page_bytes)
        return Encoding(matrix=BinnedMatrix.blank(columns, self.cuts.inner, self.shard, storage))


def _count_stored(batches: Iterable[Any], n_columns: int) -> NDArray[np.int64]:
    """Return how many values CSR or CSC batches store in each column."""
    n_stored = np.zeros(n_columns, np.int64)
    for values in batches:
        if values.format == "csc":
            n_stored += np.diff(values.indptr)
        else:
            n_stored += np.bincount(values.indices, minlength=n_columns)
    return n_stored


class _Pilot:
    """Copies the codes of a few rows after each batch, before its page is released."""

    def __init__(self, matrix: BinnedMatrix) -> None:
        self._matrix = matrix
        self._columns = matrix.column_records[~matrix.column_records["is_sparse"]]
        self._rows = matrix.shard.spread_rows(PILOT_ROWS)
        self._codes = np.empty((len(self._rows), len(self._columns)), np.uint16)
        self._n_copied = 0

    def end_batch(self, stop_row: int) -> None:
        """Copy the pilot's rows below `stop_row`, and release the memory of the matrix's files."""
        start = self._n_copied
        stop = int(np.searchsorted(self._rows, stop_row))
        is_wide = self._columns["is_wide"]
        code_bytes = 1 + is_wide
        offsets = self._columns["offset"] + self._rows[start:stop, None] * code_bytes
        codes = self._matrix.codes
        wide_codes = codes.view(np.uint16)
        self._codes[start:stop] = np.where(is_wide, wide_codes[offsets // 2], codes[offsets])
        self._n_copied = stop
        self._matrix.storage.release()

    def finish(self) -> BinnedMatrix:
        self._matrix.pilot = self._matrix.shard.allgather(self._codes)
        return self._matrix
