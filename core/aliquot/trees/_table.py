"""A table whose values are replaced by the codes of their bins."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from aliquot._errors import InvalidValueError
from aliquot.backends import Backend
from aliquot.backends._trees import Array, Bins, padded


class Table:
    """Rows, binned once. A cell takes one byte, or two if some column needs over 256 codes.

    Args:
        batches: Arrays of `(rows, columns)` with NaN for what is missing, `n_rows` in all.
        cuts: For each column, its ascending inner boundaries, or else its number of categories.
            A value that is no category's code counts as missing.
        complete: The columns that have no missing value, and so need no code for one.
    """

    MOST_BINS = 2**16 - 1
    MOST_ROWS = 2**28  # more would leave each too few bits of a pair

    def __init__(
        self,
        batches: Iterable[Any],
        n_rows: int,
        cuts: Sequence[Array | int],
        backend: Backend,
        complete: Iterable[int] = (),
    ) -> None:
        self._backend, self._n_rows = backend, n_rows
        categorical = np.array([isinstance(each, int) for each in cuts])
        sizes = np.array([each if isinstance(each, int) else len(each) + 1 for each in cuts])
        if not 0 < n_rows <= self.MOST_ROWS:
            raise InvalidValueError(f"a table has 1 to {self.MOST_ROWS:,} rows, not {n_rows:,}")
        if not (len(sizes) and 1 <= sizes.min() <= sizes.max() <= self.MOST_BINS):
            raise InvalidValueError(f"a table has columns of 1 to {self.MOST_BINS:,} bins")
        self._bins = Bins(sizes, np.cumsum(sizes + 1) - sizes - 1, categorical)
        greatest = sizes - np.isin(np.arange(len(sizes)), list(complete))
        self._columns = padded((len(sizes), n_rows), np.min_scalar_type(greatest.max()))
        at, self._cuts, self._rows = 0, _in_rows(cuts), None
        for batch in batches:
            values = np.asarray(batch, np.float32)
            if values.shape[1:] != sizes.shape:
                raise InvalidValueError(f"a batch of {len(sizes)} columns cannot be {values.shape}")
            if (at := at + len(values)) <= n_rows:
                start = at - len(values)
                backend._trees.encode(values, self._cuts, self._bins, self._columns, start)
        if at != n_rows:
            raise InvalidValueError(f"the batches have {at:,} rows, not {n_rows:,}")

    def __len__(self) -> int:
        return self._n_rows

    def take(self, rows: Array) -> "Table":
        """Return the table of the rows with these numbers, on the same cuts."""
        if rows.ndim != 1 or not len(rows) or not 0 <= rows.min() <= rows.max() < len(self):
            raise InvalidValueError(f"rows must be one or more numbers below {len(self):,}")
        taken = copy.copy(self)
        taken._n_rows, taken._rows = len(rows), None
        taken._columns = padded((len(self._columns), len(rows)), self._columns.dtype)

        def fill(column: int) -> None:
            self._columns[column].take(rows, out=taken._columns[column], mode="clip")

        for _ in self._backend.map(fill, range(len(self._columns))):
            pass
        return taken

    def _by_row(self) -> Any:
        """Return the codes as histograms are added up from them, which is worked out once."""
        if self._rows is None:
            self._rows = self._backend._trees.by_row(self._columns, self._bins)
        return self._rows

    def _check(self, name: str, values: Array) -> Array:
        """Return one float32 for each row, as the kernels take it."""
        if np.shape(values) != (len(self),):
            raise InvalidValueError(
                f"{name} must be of shape ({len(self)},), not {np.shape(values)}"
            )
        return np.require(values, np.float32, ["C", "W", "A"])


def _in_rows(cuts: Sequence[Array | int]) -> Array:
    """Return the cuts as the kernel takes them."""
    numeric = {f: each for f, each in enumerate(cuts) if not isinstance(each, int)}
    width = 16 * (max(map(len, numeric.values()), default=0) // 16 + 1)
    rows = np.full((len(cuts), width), np.nan, np.float32)
    for f, each in numeric.items():
        if not (np.diff(np.append(-np.inf, each)) > 0).all():
            raise InvalidValueError(f"the cuts of column {f} must ascend")
        rows[f, : len(each)] = each
    return rows
