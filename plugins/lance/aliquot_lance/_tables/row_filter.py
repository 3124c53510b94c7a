"""The rows that a sample is drawn from, and a sampler to suit where they are stored."""

import math
from typing import Any

import lance
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import aliquot
from aliquot.rows import Chunked, RowSampler
from aliquot_lance import _host

# The windows of a chunked sample on an object store. A window is a run of neighbouring rows.
_REQUEST_BYTES = 128 << 10  # A request for less than this takes just as long.
_MIN_WINDOWS = 256  # With fewer windows, a sample of sorted rows misses whole regions.
_MAX_WINDOWS = 8192
_SPACED_WINDOWS = 2048  # With fewer, rows are spaced out: twice the bytes, but no more requests.

# The windows of a chunked sample on a local disk.
_LOCAL_WINDOW_ROWS = 4  # Even on a disk, a read costs more than many rows do.
_MIN_LOCAL_SAMPLE = 4096  # A smaller sample is read row by row.

_CHUNK_BYTES = 1 << 17  # This much of a filter's bitmap is unpacked at once.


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
    """Return the sampler to draw `size` rows with.

    A `Chunked` sampler at its defaults gets windows that take few reads of the dataset's storage.
    Any other sampler is returned as it is.
    """
    if sampler != Chunked():
        return sampler
    if not _host.is_remote(dataset):
        if _MIN_LOCAL_SAMPLE <= size < _LOCAL_WINDOW_ROWS * _MAX_WINDOWS:
            return Chunked(_LOCAL_WINDOW_ROWS)
        return sampler
    n_windows = int(np.clip(size * row_bytes / _REQUEST_BYTES, _MIN_WINDOWS, _MAX_WINDOWS))
    window_rows = max(math.ceil(size / n_windows), 1)
    spacing = 2 if n_windows < _SPACED_WINDOWS else 1
    return Chunked(window_rows, spacing=spacing)


class Population:
    """The live rows that pass a filter, numbered from 0.

    With a filter it holds a bitmap of the live rows, in the bit order of `np.unpackbits`.
    """

    def __init__(self, dataset: lance.LanceDataset, filter: Any = None) -> None:
        self.n_rows: int = dataset.count_rows()
        self._bitmap: NDArray[np.uint8] | None = None
        if filter is not None:
            self._bitmap = np.zeros((self.n_rows + 7) // 8, np.uint8)
            for rows in _host.passing_rows(dataset, filter):
                masks = (128 >> (rows & 7)).astype(np.uint8)
                np.bitwise_or.at(self._bitmap, rows >> 3, masks)
            self.n_rows = int(np.bitwise_count(self._bitmap).sum())

    def positions(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        """Turn ascending numbers of rows that pass into their positions among all live rows."""
        if self._bitmap is None:
            return numbers
        positions = np.empty_like(numbers)
        passed_before = 0
        for start in range(0, len(self._bitmap), _CHUNK_BYTES):
            passing = np.flatnonzero(np.unpackbits(self._bitmap[start : start + _CHUNK_BYTES]))
            low, high = np.searchsorted(numbers, [passed_before, passed_before + len(passing)])
            positions[low:high] = passing[numbers[low:high] - passed_before] + 8 * start
            passed_before += len(passing)
        return positions
