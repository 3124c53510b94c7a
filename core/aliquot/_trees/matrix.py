"""A table whose values are replaced by the codes of their bins."""

from collections.abc import Iterable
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
    Int64s,
    Struct,
    aligned,
    records,
    struct,
)
from aliquot._jit.team import current_team
from aliquot._trees.cuts import MAX_BINS, Cuts, checked_batches
from aliquot._trees.values import ValueBatch, Values

MAX_ROWS = 2**28
"""With more, each row would have too few bits of a fixed-point sum."""


@struct
class Column(Struct):
    """A column's codes. Those below `n_bins` are bins, and `n_bins` is a missing value.

    In an evaluation set, `n_bins + 1` is a category that training lacked, or a number from
    `last_cut` up.
    """

    offset: int
    """Where its codes start, in bytes."""
    n_bins: Int32
    last_cut: Float32
    is_wide: bool
    """Whether a code takes two bytes, and not one."""
    is_categorical: bool
    has_missing: bool
    """Whether a value is missing in training."""


@struct
class BinnedMatrix(Struct):
    """The codes of a table, one column after another."""

    n_rows: int
    n_columns: int
    columns: Column
    codes: Bytes
    inner_cuts: Float32s
    """`[column, cut]`, as in `Cuts.inner`."""
    cuts_width: int

    @classmethod
    def encode(
        cls, batches: Iterable[Values], n_rows: int, cuts: Cuts, *, is_training: bool
    ) -> "BinnedMatrix":
        """Bin a table. `is_training` says that these are the rows that the cuts were found on."""
        if n_rows > MAX_ROWS or cuts.n_bins.max() > MAX_BINS:
            raise InvalidValueError(f"the limits are {MAX_ROWS:,} rows and {MAX_BINS:,} bins")
        has_missing = cuts.n_missing > 0
        columns = records(Column, len(cuts.n_bins))
        columns["n_bins"] = cuts.n_bins
        columns["last_cut"] = np.where(has_missing, cuts.last, np.inf)
        columns["is_wide"] = cuts.n_bins + (has_missing if is_training else 2) > 256
        columns["is_categorical"] = cuts.is_categorical
        columns["has_missing"] = has_missing
        encoding = Encoding(matrix=cls._blank(columns, n_rows, cuts.inner))
        kernel = load_kernel("_trees.binning.encode_tile", Encoding)
        for batch in checked_batches(batches, n_rows, len(columns)):
            encoding.batch = batch
            current_team().run(kernel, encoding, batch.n_tiles)
        return encoding.matrix

    def take(self, rows: NDArray[np.int64]) -> "BinnedMatrix":
        """Return the rows with these numbers, in this order, on the same cuts."""
        if len(rows) and not 0 <= rows.min() <= rows.max() < self.n_rows:
            raise InvalidValueError(f"rows must be numbers from 0 to {self.n_rows - 1:,}")
        taken = self._blank(self.column_records.copy(), len(rows), self.inner_cuts)
        taking = Taking(whole=self, taken=taken, rows=np.ascontiguousarray(rows, np.int64))
        kernel = load_kernel("_trees.binning.take_column", Taking)
        current_team().run(kernel, taking, self.n_columns)
        return taken

    @property
    def column_records(self) -> NDArray[Any]:
        """`columns`, typed as Python sees it."""
        return np.asarray(self.columns)

    @classmethod
    def _blank(cls, columns: NDArray[Any], n_rows: int, inner_cuts: Any) -> "BinnedMatrix":
        sizes = padded_rows(n_rows) * (1 + columns["is_wide"].astype(np.int64))
        columns["offset"] = np.cumsum(sizes) - sizes
        return cls(
            n_rows=n_rows,
            n_columns=len(columns),
            columns=columns,
            codes=aligned(int(sizes.sum()), np.uint8),
            inner_cuts=inner_cuts,
            cuts_width=inner_cuts.shape[1],
        )


def padded_rows(n_rows: int) -> int:
    """Return the length of a column: an odd number of cache lines, so that none evicts the next."""
    return (-(-n_rows // CACHE_LINE) | 1) * CACHE_LINE


@struct
class Encoding(Struct):
    batch: ValueBatch
    matrix: BinnedMatrix


@struct
class Taking(Struct):
    whole: BinnedMatrix
    taken: BinnedMatrix
    rows: Int64s
