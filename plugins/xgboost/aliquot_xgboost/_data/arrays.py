"""Turning the user's labels, weights and ids into checked NumPy or Arrow arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot_xgboost._lazy import pa

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def to_numpy(values: Any) -> NDArray[Any]:
    """Return an array of any library or device as NumPy's, with NaN where it is masked."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return np.asarray(np.ma.filled(values.astype(np.float64), np.nan))
    return aliquot.backends.Backend().to_host(values)


def is_one_column(values: NDArray[Any]) -> bool:
    """Return whether an array has the shape `(rows,)` or `(rows, 1)`."""
    return values.ndim > 0 and values.shape[1:] in ((), (1,))


def checked_numbers(role: str, given: Any) -> NDArray[np.float32]:
    """Return the argument called `role`, such as `"label"` or `"weight"`, as finite float32."""
    values = _as_real_numbers(role, given)
    if values.shape[1:] == (1,):
        values = values[:, 0]
    max_ndim = 1 if role == "weight" else 2
    if not 1 <= values.ndim <= max_ndim:
        raise aliquot.InvalidValueError(
            f"{role} must be a column's name, or a value for each row, not of shape {values.shape}"
        )
    if role == "weight":
        _check_range(role, values, 0, "finite and not negative")
        if not values.any():
            raise aliquot.InvalidValueError("every weight is 0")
    else:
        _check_range(role, values, -_FLOAT32_MAX, "finite")
    return values.astype(np.float32)


def _as_real_numbers(role: str, given: Any) -> NDArray[Any]:
    try:
        values = to_numpy(given)
        if values.dtype.kind in "cmM":  # NumPy would convert complex numbers and times
            raise TypeError(f"these are {values.dtype}")
        return values if values.dtype.kind in "biuf" else values.astype(np.float64)
    except (TypeError, ValueError) as error:
        message = f"{role} must be numbers or a column's name: {error}"
        raise aliquot.InvalidTypeError(message) from error


def _check_range(role: str, values: NDArray[Any], minimum: float, requirement: str) -> None:
    """Refuse NaN, and values under `minimum` or too large for float32."""
    if not values.size or minimum <= float(values.min()) <= float(values.max()) <= _FLOAT32_MAX:
        return
    as_float64 = values.astype(np.float64)
    is_valid = (as_float64 >= minimum) & (as_float64 <= _FLOAT32_MAX)
    position = tuple(np.argwhere(~is_valid)[0])
    raise aliquot.InvalidValueError(
        f"the {role} of row {position[0]} is {values[position]}; it must be {requirement}"
    )


def arrow_ids(given: Any, role: str) -> pa.Array:
    """Return ids of any type as an Arrow array, with null where one is missing."""
    if isinstance(given, list | tuple) and any(map(_is_altered_by_numpy, given)):
        given = np.array(given, object)
    ids = to_numpy(given).reshape(-1)
    try:
        in_native_order = ids.astype(ids.dtype.newbyteorder("="), copy=False)
        return pa.array(in_native_order, from_pandas=True)
    except OverflowError:  # whole numbers of over 64 bits, such as UUIDs
        return pa.array([None if value is None else str(value) for value in ids])
    except pa.ArrowException as error:
        raise aliquot.InvalidTypeError(f"{role} must be numbers or text: {error}") from error


def _is_altered_by_numpy(value: Any) -> bool:
    """NumPy may round an integer beyond int64 to a float, and turns NaN among text into "nan"."""
    if type(value) is int:
        return value >= 2**63
    return type(value) is float and value != value
