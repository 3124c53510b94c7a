"""Reading the values back out of a `DMatrix`, in batches."""

import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

from aliquot._plumbing import parallel_map
from aliquot._trees import densify
from aliquot_xgboost import _host
from aliquot_xgboost._lazy import sparse

_HELD_VALUES = 1 << 23  # a matrix up to this size is read whole, at 12 bytes for each value
_DENSE_BATCH_VALUES = 1 << 18
_SPARSE_BATCH_VALUES = 1 << 22


class MatrixReader:
    """Reads a matrix pass after pass. What it has to read whole, it holds until `release`."""

    def __init__(self, matrix: xgb.DMatrix) -> None:
        self._matrix = matrix
        self._caller = threading.current_thread()
        self._only_batch: Any = None
        self._all_values: _host.StoredValues | None = None

    def batches(self, width: int, *, is_sparse: bool) -> Iterator[Any]:
        """Yield dense or CSC arrays of `width` columns. Any that the matrix lacks are missing."""
        n_rows = self._matrix.num_row()
        if not n_rows:
            return
        if is_sparse:
            n_values = self._matrix.num_nonmissing()
            batch_values = max(_SPARSE_BATCH_VALUES, 4 * width)
            convert = partial(_as_sparse, width)
        else:
            n_values = n_rows * width
            batch_values = _DENSE_BATCH_VALUES
            convert = partial(_as_dense, width)

        if n_values <= _HELD_VALUES:
            if self._only_batch is None:
                self._only_batch = convert(_host.stored_values(self._matrix))
            yield self._only_batch
            return
        step = batch_values * n_rows // n_values + 1
        starts = range(0, n_rows, step)
        if _host.is_binned(self._matrix):  # XGBoost cannot slice it
            if self._all_values is None:
                self._all_values = _host.stored_values(self._matrix)
            for start in starts:
                yield convert(_slice_rows(self._all_values, start, step))
        else:
            yield from parallel_map(lambda start: convert(self._read_rows(start, step)), starts)

    def release(self) -> None:
        self._only_batch = None
        self._all_values = None

    def _read_rows(self, start: int, count: int) -> _host.StoredValues:
        # XGBoost copies rows on one thread, so each of our threads asks it for some.
        if threading.current_thread() is not self._caller:
            xgb.set_config(nthread=1)
        stop = min(start + count, self._matrix.num_row())
        rows = np.arange(start, stop, dtype=np.int32)
        return _host.stored_values(self._matrix.slice(rows, allow_groups=True))


def _slice_rows(values: _host.StoredValues, start: int, count: int) -> _host.StoredValues:
    indptr = values.indptr[start : start + count + 1]
    stored = slice(indptr[0], indptr[-1])
    return _host.StoredValues(
        indptr=indptr - indptr[0],
        indices=values.indices[stored],
        data=values.data[stored],
        shape=(len(indptr) - 1, values.shape[1]),
    )


def _as_dense(width: int, values: _host.StoredValues) -> NDArray[np.float32]:
    return densify(values._replace(shape=(values.shape[0], width)))


def _as_sparse(width: int, values: _host.StoredValues) -> Any:
    arrays = values.data, values.indices, values.indptr.astype(np.int32)
    return sparse.csr_array(arrays, (values.shape[0], width)).tocsc()
