"""The rows that a sample is drawn from, and a sampler to suit where they are stored."""

from typing import Any

import lance
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import aliquot
from aliquot.rows import Chunked, RowSampler
from aliquot_lance import _host

_REQUEST_BYTES = 128 << 10  # a request for less than this takes as long
_WINDOWS = (256, 8192)  # with fewer, a sample of sorted rows misses whole regions
_FEW_WINDOWS = 2048  # under this, rows are spaced out: twice the bytes, and no more requests
_LOCAL_WINDOW = 4  # rows; even on a disk, a read costs more than many rows do
_FEW_ROWS = 4096  # a smaller sample is read row by row
_CHUNK_BYTES = 1 << 17


def check_filter(dataset: lance.LanceDataset, filter: Any) -> Any:
    """Return `filter`, which is SQL or a pyarrow expression, if Lance can apply it."""
    try:
        if filter is not None:
            dataset.scanner(columns=[], with_row_id=True, filter=filter).explain_plan()
    except (OSError, TypeError, ValueError, pa.ArrowException) as error:
        raise aliquot.InvalidValueError(f"bad filter: {error}") from error
    return filter


def sampler_for(
    sampler: RowSampler, dataset: lance.LanceDataset, size: int, row_bytes: float
) -> RowSampler:
    """Return the sampler, with windows that take few reads if it leaves them open."""
    if sampler != Chunked():
        return sampler
    if not _host.is_remote(dataset):
        return (
            Chunked(_LOCAL_WINDOW) if _FEW_ROWS <= size < _LOCAL_WINDOW * _WINDOWS[1] else sampler
        )
    windows = int(np.clip(size * row_bytes / _REQUEST_BYTES, *_WINDOWS))
    return Chunked(max(-(-size // windows), 1), spacing=2 if windows < _FEW_WINDOWS else 1)


class Population:
    """The live rows that pass a filter, numbered from 0. It holds a bit for each row."""

    def __init__(self, dataset: lance.LanceDataset, filter: Any = None) -> None:
        self.n_rows: int = dataset.count_rows()
        self._bits: NDArray[np.uint8] | None = None
        if filter is not None:
            self._bits = np.zeros(-(-self.n_rows // 8), np.uint8)
            for rows in _host.passing_rows(dataset, filter):
                np.bitwise_or.at(self._bits, rows >> 3, (128 >> (rows & 7)).astype(np.uint8))
            self.n_rows = int(np.bitwise_count(self._bits).sum())

    def positions(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return where the rows of these ascending numbers are among all the live rows."""
        if self._bits is None:
            return numbers
        found, before = np.empty_like(numbers), 0
        for start in range(0, len(self._bits), _CHUNK_BYTES):
            rows = np.flatnonzero(np.unpackbits(self._bits[start : start + _CHUNK_BYTES]))
            low, high = np.searchsorted(numbers, [before, before + len(rows)])
            found[low:high] = rows[numbers[low:high] - before] + 8 * start
            before += len(rows)
        return found
