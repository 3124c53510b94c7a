"""What a matrix holds, and how to give one categories and cuts."""

from __future__ import annotations

import ctypes
import json
import types
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

import aliquot
from aliquot_xgboost._host.versions import GARBLES_NAMES, VERSION
from aliquot_xgboost._host.workers import apart_from_workers
from aliquot_xgboost._lazy import pa

DEFAULT_MAX_BIN = 256
FORBIDDEN_IN_NAMES = "[]<"  # XGBoost refuses these characters in a feature's name


def as_frame(columns: Mapping[str, NDArray[Any]], categories: Mapping[str, pa.Array]) -> Any:
    """Return float32 columns as a table from which XGBoost takes the categories' names.

    A categorical column holds codes, with NaN for missing. XGBoost reads Arrow buffers from their
    first byte, so every array is made anew. It takes names other than text only from pandas.
    """
    if all(pa.types.is_string(names.type) for names in categories.values()):
        arrays = {name: pa.array(values) for name, values in columns.items()}
        for name, names in categories.items():
            codes = pa.array(columns[name], from_pandas=True).cast(pa.int32())
            arrays[name] = pa.DictionaryArray.from_arrays(codes, pa.array(names.to_pylist()))
        return pa.table(arrays)
    import pandas

    frame: dict[str, Any] = dict(columns)
    for name, names in categories.items():
        codes = np.nan_to_num(columns[name], nan=-1).astype(np.int32)
        frame[name] = pandas.Categorical.from_codes(codes, names.to_numpy(zero_copy_only=False))
    return pandas.DataFrame(frame, copy=False)


def categories_of(matrix: xgb.DMatrix | xgb.Booster | None) -> dict[str, pa.Array]:
    """Return the names of the categories in each of a matrix's categorical columns."""
    if matrix is None or "c" not in (matrix.feature_types or ()):
        return {}
    by_column = matrix.get_categories(export_to_arrow=True).to_arrow()
    categories = {name: names for name, names in by_column if names is not None}
    for name, names in categories.items():
        try:
            names.validate(full=True)
        except pa.ArrowInvalid:
            raise aliquot.InvalidValueError(
                f"XGBoost has garbled the categories of {name!r}. Before 3.4 it does so to names "
                "from pandas that are not ASCII; train with a newer one"
            ) from None
    return categories


def may_be_garbled(names: pa.Array) -> bool:
    """Return whether XGBoost may have cut these names of categories at the wrong bytes.

    Garbled names can still be valid text. But the first byte that is not ASCII always survives.
    """
    is_text = pa.types.is_string(names.type)
    return GARBLES_NAMES and is_text and not "".join(names.to_pylist()).isascii()


def between_ends(
    cuts: NDArray[np.float32], minimum: np.float32, maximum: np.float32
) -> NDArray[np.float32]:
    """Add a lower and an upper end to ascending cuts in `(minimum, maximum]`, for `reference_rows`.

    A split of the missing values from all the others has twice an end as its threshold. The ends
    are put so far out that a later value beyond the data's range goes the same way whether it is
    binned or raw. With bins to spare, XGBoost makes a cut of the upper end too, which separates no
    rows.
    """
    largest = np.finfo(np.float32).max
    lower = min(minimum, -largest / 4)
    upper = max(np.nextafter(maximum, largest), largest / 4)
    return np.unique(np.array([lower, *cuts, upper], np.float32))


def reference_rows(boundaries: Sequence[NDArray[np.float32]]) -> NDArray[np.float32]:
    """Return rows that XGBoost, sketching them, cuts at exactly these boundaries.

    Each column is `[minimum, *inner cuts, maximum]`, strictly ascending and padded with NaN. With
    any lower maximum, a row above it goes one way in training and another in prediction.
    """
    rows = np.full((max(1, *map(len, boundaries)), len(boundaries)), np.nan, np.float32)
    for column, values in enumerate(boundaries):
        rows[: len(values), column] = values
    return rows


def is_binned(matrix: xgb.DMatrix) -> bool:
    """Return whether a matrix holds only the bins of its values."""
    return isinstance(matrix, xgb.QuantileDMatrix | xgb.ExtMemQuantileDMatrix)


def max_bin_of(binned: Any) -> int:
    """Return the `max_bin` that a binned matrix was built with."""
    return binned.max_bin or DEFAULT_MAX_BIN


@apart_from_workers
def is_paged(matrix: xgb.DMatrix) -> bool:
    """Return whether a plain `DMatrix` was built from an iterator.

    The only sign is that XGBoost refuses to slice such a matrix.
    """
    if is_binned(matrix):
        return False
    try:
        matrix.slice(np.empty(0, np.int32), allow_groups=True)
    except xgb.core.XGBoostError:
        return True
    return False


@apart_from_workers
def one_row_like(matrix: xgb.DMatrix, n_targets: int) -> xgb.DMatrix:
    """Return a matrix of one row, with the same columns and categories, and `n_targets` labels."""
    if matrix.num_row() and not is_binned(matrix):
        row = matrix.slice([0], allow_groups=True)
        row.set_info(weight=np.empty(0), base_margin=np.empty(0))
        return row
    values: Any = np.zeros((1, matrix.num_col()), np.float32)
    categories = categories_of(matrix)
    if categories:
        columns = dict(zip(matrix.feature_names or (), values.T, strict=True))
        values = as_frame(columns, categories)
    label = np.zeros((1, max(n_targets, 1)))
    row = xgb.DMatrix(values, label, enable_categorical=True, nthread=1)
    row.feature_names = matrix.feature_names
    row.feature_types = matrix.feature_types
    return row


class StoredValues(NamedTuple):
    """A matrix's values, under the names that SciPy gives the parts of a CSR matrix."""

    indptr: NDArray[np.int64]
    indices: NDArray[np.int32]
    data: NDArray[np.float32]
    shape: tuple[int, int]


def stored_values(matrix: xgb.DMatrix) -> StoredValues:
    """Return what `get_data` would, without the copies and checks that SciPy makes.

    A `QuantileDMatrix` gives a value in each bin, which is its lower edge except in the first.
    """
    n_stored = matrix.num_nonmissing()
    indptr = np.empty(matrix.num_row() + 1, np.int64)
    indices = np.empty(n_stored, np.int32)
    data = np.empty(n_stored, np.float32)
    addresses = [ctypes.c_void_p(array.ctypes.data) for array in (indptr, indices, data)]
    core: Any = xgb.core
    core._check_call(core._LIB.XGDMatrixGetDataAsCSR(matrix.handle, b"{}", *addresses))
    return StoredValues(indptr, indices, data, (matrix.num_row(), matrix.num_col()))


class InfoWatch:
    """Tells whether one of a matrix's arrays, such as its labels, has changed.

    A getter copies the array and takes 25 microseconds, which is much of a small table's round.
    From 3.5, XGBoost also says where the array lies, so that it can be compared in place.
    """

    def __init__(self, matrix: xgb.DMatrix, field: str) -> None:
        self._matrix = matrix
        self._field = field
        self._interface = b""  # where the array lay when `_view` was made
        self._view: NDArray[Any] = np.empty(0)
        self._seen = self._read().copy()

    def has_changed(self) -> bool:
        """Return whether the array differs from what it was at the last call."""
        current = self._read()
        has_same_shape = current.shape == self._seen.shape
        if has_same_shape and (not current.size or (current == self._seen).all()):
            return False
        self._seen = current.copy()
        return True

    def _read(self) -> NDArray[Any]:
        matrix = self._matrix
        if VERSION < (3, 5):
            read = matrix.get_uint_info if self._field == "group_ptr" else matrix.get_float_info
            return read(self._field)
        core: Any = xgb.core
        answer = ctypes.c_char_p()
        field = self._field.encode()
        core._check_call(core._LIB.XGDMatrixGetInfoRef(matrix.handle, field, ctypes.byref(answer)))
        if answer.value != self._interface:
            self._interface = answer.value or b""
            self._view = _view_of(self._interface)
        return self._view


def _view_of(interface_json: bytes) -> NDArray[Any]:
    """Return the array that an `__array_interface__` in JSON describes, without a copy."""
    interface = json.loads(interface_json)
    if 0 in interface["shape"]:
        return np.empty(0)
    for name in "data", "shape", "strides":
        interface[name] = tuple(interface[name])
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))


@apart_from_workers
def targets_of(matrix: xgb.DMatrix) -> xgb.DMatrix:
    """Return a matrix of one blank feature, with all that a metric reads of this one."""
    n_rows = matrix.num_row()
    copy = xgb.DMatrix(np.full((n_rows, 1), np.nan, np.float32), nthread=1)
    label = matrix.get_label()
    if len(label):
        copy.set_label(label.reshape(n_rows, -1))
    if not n_rows:
        copy.set_label(np.empty(0))
    edges = matrix.get_uint_info("group_ptr")
    if len(edges):
        copy.set_group(np.diff(edges))
    for name in "weight", "label_lower_bound", "label_upper_bound":
        values = matrix.get_float_info(name)
        if len(values):
            copy.set_float_info(name, values)
    return copy


def inner_cuts(matrix: xgb.DMatrix) -> list[NDArray[np.float32]]:
    """Return each column's boundaries between bins. XGBoost lists an end on either side too."""
    edges, values = matrix.get_quantile_cut()
    return [values[start + 1 : stop - 1] for start, stop in pairwise(edges.tolist())]


def last_cuts(matrix: xgb.DMatrix) -> NDArray[np.float32]:
    """Return each column's upper end, which lies above all its values."""
    edges, values = matrix.get_quantile_cut()
    return np.asarray(values[edges[1:] - 1])


def query_weights(weight: NDArray[Any], sizes: NDArray[Any], own: NDArray[Any]) -> NDArray[Any]:
    """Return a weight for each query, from one for each row.

    XGBoost caches the sum of the weights, so they are scaled to the sum of the user's `own`.
    """
    last_rows = np.cumsum(sizes) - 1
    by_query = np.where(sizes > 0, weight[last_rows], 0).astype(np.float64)
    own_sum = own.sum(dtype=np.float64) if len(own) else len(sizes)
    by_query *= own_sum / (by_query.sum() or 1)
    return by_query
