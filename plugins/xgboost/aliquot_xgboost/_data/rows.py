"""Some of a source's rows."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from aliquot.sources import Batch, Source


class TakenRows(Source):
    """The rows of these numbers, which are sorted. Each pass reads the whole source."""

    def __init__(self, whole: Source, numbers: NDArray[np.int64]) -> None:
        self._whole, self._numbers = whole, numbers
        self.names, self.schema, self.n_rows = whole.names, whole.schema, len(numbers)

    @property
    def row_bytes(self) -> float:
        return self._whole.row_bytes

    def batches(self, rows: int) -> Iterator[Batch]:
        start = 0
        for batch in self._whole.batches(rows):
            yield take(batch, start, self._numbers)
            start += batch.shape[0]


def take(batch: Batch, start: int, numbers: NDArray[np.int64]) -> Batch:
    """Return those of the sorted rows that lie in a batch, whose first row is `start`."""
    rows = numbers[slice(*np.searchsorted(numbers, (start, start + batch.shape[0])))] - start
    if isinstance(batch, np.ndarray) and batch.flags.c_contiguous:
        return batch.take(rows, axis=0, mode="clip")  # copies whole rows, and checks nothing
    return batch.take(rows) if isinstance(batch, pa.RecordBatch) else batch[rows]
