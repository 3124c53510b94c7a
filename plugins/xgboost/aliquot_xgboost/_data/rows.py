"""The plugin's own sources: the rows of an array, and some rows of another source."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot.sources import Batch, Source
from aliquot_xgboost._data.categories import without_views
from aliquot_xgboost._lazy import pa, sparse


class ArrayRows(Source):
    """An array of floats as a source. `open_source` would import every plugin, and pyarrow."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array
        self.names = tuple(f"f{column}" for column in range(array.shape[1]))
        self.n_rows = len(array)

    @property
    def row_bytes(self) -> float:
        return self._array.itemsize * len(self.names)

    def batches(self, rows: int) -> Iterator[Batch]:
        for start in range(0, len(self._array), rows):
            yield self._array[start : start + rows]


class TakenRows(Source):
    """The rows of `whole` that have these numbers, in this order. Each pass reads all of `whole`.

    If the numbers do not ascend, the rows are gathered in memory first.
    """

    def __init__(self, whole: Source, numbers: NDArray[np.int64]) -> None:
        self._whole = whole
        self._numbers = numbers
        self.names = whole.names
        self.schema = whole.schema
        self.n_rows = len(numbers)

    @property
    def row_bytes(self) -> float:
        return self._whole.row_bytes

    def batches(self, rows: int) -> Iterator[Batch]:
        if (np.diff(self._numbers) >= 0).all():
            yield from self._in_source_order(self._numbers, rows)
            return
        distinct, positions = np.unique(self._numbers, return_inverse=True)
        held = _joined(list(self._in_source_order(distinct, rows)))
        for start in range(0, len(positions), rows):
            yield _pick(held, positions[start : start + rows])

    def _in_source_order(self, numbers: NDArray[np.int64], rows: int) -> Iterator[Batch]:
        start = 0
        for batch in self._whole.batches(rows):
            first, last = np.searchsorted(numbers, (start, start + batch.shape[0]))
            yield _pick(batch, numbers[first:last] - start)
            start += batch.shape[0]


def _pick(batch: Batch, rows: NDArray[np.int64]) -> Batch:
    if not isinstance(batch, pa.RecordBatch):
        return batch[rows]
    columns = [without_views(column) for column in batch.columns]
    return pa.record_batch(columns, batch.schema.names).take(rows)


def _joined(batches: list[Batch]) -> Batch:
    if isinstance(batches[0], pa.RecordBatch):
        joined = pa.concat_tables(map(pa.table, batches), promote_options="permissive")
        return joined.combine_chunks().to_batches()[0]
    if sparse.issparse(batches[0]):
        return sparse.vstack(batches, "csr")
    return np.concatenate(batches)
