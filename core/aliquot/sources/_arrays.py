"""Dense and sparse arrays as sources."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from aliquot._errors import InvalidTypeError, InvalidValueError
from aliquot.sources._source import Batch, Source

_DLPACK_MAIN_MEMORY = (1, 3)  # DLPack's codes for ordinary and for pinned main memory


class Dense(Source):
    """An array, read as views, in whatever layout and on whatever device it is.

    The masked entries of a masked array become NaN.
    """

    def __init__(self, array: Any) -> None:
        self._mask: Any = None
        if isinstance(array, np.ma.MaskedArray):
            self._mask = np.ma.getmaskarray(array)
            array = array.data
        array = _as_numpy_unless_on_device(array)
        if len(array.shape) not in (1, 2):
            raise InvalidValueError(f"an array of rows has 1 or 2 axes, not shape {array.shape}")
        if getattr(array.dtype, "kind", "f") not in "fiub":
            raise InvalidTypeError(f"an array must hold real numbers, not {array.dtype}")
        self._array = array if len(array.shape) == 2 else array[:, None]
        self.n_rows, width = self._array.shape
        self.names = [f"f{column}" for column in range(width)]

    def batches(self, rows: int) -> Iterator[Batch]:
        for start in range(0, self._array.shape[0], rows):
            batch = self._array[start : start + rows]
            if self._mask is not None:
                is_masked = self._mask[start : start + rows].reshape(batch.shape)
                batch = np.where(is_masked, np.nan, batch)
            yield batch


class Sparse(Source):
    """A SciPy matrix, as CSR batches. An entry that is absent is missing, as in XGBoost."""

    def __init__(self, matrix: Any) -> None:
        if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
            raise InvalidTypeError("a sparse array must have 2 axes and hold real numbers")
        # Rows of another format cannot be reached without a pass over all of it for each batch.
        self._matrix = matrix.tocsr()
        self.n_rows, width = matrix.shape
        self.names = [f"f{column}" for column in range(width)]

    @property
    def row_bytes(self) -> float:
        # An entry has a value and a column index, and a row has an offset: 8 bytes each.
        return float(16 * self._matrix.nnz / max(self._matrix.shape[0], 1) + 8)

    def batches(self, rows: int) -> Iterator[Batch]:
        for start in range(0, self._matrix.shape[0], rows):
            batch = self._matrix[start : start + rows].copy()
            batch.sum_duplicates()
            yield batch


def _as_numpy_unless_on_device(array: Any) -> Any:
    """Return a NumPy array for data in main memory, and any other DLPack array as it is."""
    if isinstance(array, np.ndarray | list | tuple) or not hasattr(array, "__dlpack__"):
        try:
            return np.asarray(array)
        except ValueError as error:
            raise InvalidValueError(f"a list must hold rows of one length: {error}") from error
    device_type = array.__dlpack_device__()[0]
    return np.from_dlpack(array) if device_type in _DLPACK_MAIN_MEMORY else array
