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
"""The limit for one worker, within which its lists' places fit an int32."""
MAX_ALL_ROWS = 2**31 - 1
"""The limit for all the workers together. Draws are a hash of a row's number, as an int32."""

PILOT_ROWS = 256
TASK_COLUMNS = 64

_SPARSE_SHARE = 1 / 16  # a column with fewer values takes less room as a list of them


@struct
class Encoding(Struct):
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
    """If it is given, the codes go to disk, and are read in pages of this size."""

    def encode_dense(self, batches: Iterable[Values]) -> BinnedMatrix:
        encoding = self._start(self._columns())
        kernel = load_kernel("_trees.binning.encode_tile", Encoding)
        pilot = _Pilot(encoding.matrix)
        for batch in checked_batches(ValueBatch, batches, self.shard.n_rows, len(self.cuts.n_bins)):
            encoding.batch = batch
            current_team().run(kernel, encoding, batch.n_tiles)
            pilot.end_batch(batch.first_row + batch.n_rows)
        return pilot.finish()

    def encode_sparse(self, read_batches: Callable[[], Iterable[Any]]) -> BinnedMatrix:
        """The batches are CSR or CSC. They are read twice, first for the room that they need."""
        columns = self._columns()
        n_rows = self.shard.n_rows
        n_stored = np.zeros(len(columns), np.int64)
        for values in read_batches():
            if values.format == "csc":
                n_stored += np.diff(values.indptr)
            else:
                n_stored += np.bincount(values.indices, minlength=len(columns))
        columns["n_stored"] = n_stored
        columns["is_sparse"] = (
            self.shard.allreduce(n_stored) < _SPARSE_SHARE * self.shard.n_all_rows
        )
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
        cuts = self.cuts
        if self.shard.n_rows > MAX_ROWS or cuts.n_bins.max() > MAX_BINS:
            raise InvalidValueError(f"the limits are {MAX_ROWS:,} rows and {MAX_BINS:,} bins")
        has_missing = cuts.n_missing > 0
        columns = records(Column, len(cuts.n_bins))
        columns["first_cut"] = cuts.starts
        columns["n_bins"] = cuts.n_bins
        columns["last_cut"] = np.where(has_missing, cuts.last, np.inf)
        columns["is_wide"] = cuts.n_bins + (has_missing if self.is_training else 2) > 256
        columns["is_categorical"] = cuts.is_categorical
        columns["has_missing"] = has_missing
        columns["is_empty"] = cuts.minimum > cuts.maximum
        return columns

    def _start(self, columns: NDArray[Any]) -> Encoding:
        storage = Storage.of(self.page_bytes)
        return Encoding(matrix=BinnedMatrix.blank(columns, self.cuts.inner, self.shard, storage))


class _Pilot:
    """Copies the codes of a few rows after each batch, before its page is released."""

    def __init__(self, matrix: BinnedMatrix) -> None:
        self._matrix = matrix
        self._columns = matrix.column_records[~matrix.column_records["is_sparse"]]
        self._rows = matrix.shard.spread_rows(PILOT_ROWS)
        self._codes = np.empty((len(self._rows), len(self._columns)), np.uint16)
        self._n_copied = 0

    def end_batch(self, stop_row: int) -> None:
        stop = int(np.searchsorted(self._rows, stop_row))
        is_wide = self._columns["is_wide"]
        places = self._columns["offset"] + self._rows[self._n_copied : stop, None] * (1 + is_wide)
        codes = self._matrix.codes
        wide_codes = codes.view(np.uint16)
        self._codes[self._n_copied : stop] = np.where(
            is_wide, wide_codes[places // 2], codes[places]
        )
        self._n_copied = stop
        self._matrix.storage.release()

    def finish(self) -> BinnedMatrix:
        self._matrix.pilot = self._matrix.shard.allgather(self._codes)
        return self._matrix
