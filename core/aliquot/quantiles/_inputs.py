"""Checking the weights and choosing the columns that are to be sketched."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from aliquot._errors import AliquotWarning, InvalidTypeError, InvalidValueError
from aliquot.backends import Array
from aliquot.backends._base import on_device_of
from aliquot.sources import Batch, Source
from aliquot.sources._numbers import holds_numbers

# Within these limits, sums of weights and their reciprocals stay finite.
MIN_WEIGHT = 1e-280
MAX_WEIGHT = 1e280


def check_weights(weights: Any, first_row: int = 0) -> Array:
    """Return weights as float64, on their own device, or name the first row whose weight is bad.

    A weight under `MIN_WEIGHT` becomes 0.
    """
    with on_device_of(weights):
        values = _as_float64(weights)
        _check_one_axis(values)
        invalid = (~((values >= 0) & (values <= MAX_WEIGHT))).nonzero()[0]
        if len(invalid):
            row = int(invalid[0])
            raise InvalidValueError(
                f"the weight of row {first_row + row} is {float(values[row])}; "
                f"a weight must lie between 0 and {MAX_WEIGHT:g}"
            )
        return values * (values >= MIN_WEIGHT)


def _as_float64(weights: Any) -> Array:
    dtype = getattr(weights, "dtype", None)
    if getattr(dtype, "kind", "f") not in "fiubO":
        raise InvalidTypeError(f"weights must be numbers, not {dtype}")
    try:
        if hasattr(weights, "__cuda_array_interface__"):
            return weights.astype(np.float64)
        return np.asarray(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise InvalidTypeError(f"weights must be numbers: {error}") from error


def _check_one_axis(weights: Array) -> None:
    if weights.ndim != 1:
        raise InvalidValueError(f"weights must be one number a row, not of shape {weights.shape}")


def with_weights(batches: Iterator[Batch], weights: Any) -> Iterator[tuple[Batch, Array]]:
    """Yield each batch with its part of `weights`, which are `None` or else one for each row."""
    if weights is None:
        for batch in batches:
            yield batch, None
        return

    if isinstance(weights, np.ma.MaskedArray):  # a masked weight is refused, as NaN is
        weights = np.ma.filled(weights.astype(np.float64), np.nan)
    if not hasattr(weights, "device"):
        weights = np.asarray(weights)
    _check_one_axis(weights)
    start = 0
    for batch in batches:
        stop = start + batch.shape[0]
        if stop > len(weights):
            raise InvalidValueError(f"there are {len(weights):,} weights, but more rows than that")
        yield batch, check_weights(weights[start:stop], start)
        start = stop
    if start < len(weights):
        raise InvalidValueError(f"there are {len(weights):,} weights, but {start:,} rows")


def numeric_columns(source: Source, besides: list[str], *, stacklevel: int) -> list[str]:
    """Return the columns, other than `besides`, that hold numbers, and warn of those that don't.

    `stacklevel` is that of the user's call, as `warnings.warn` counts it from this function.
    """
    names = source.find([name for name in source.names if name not in besides])
    non_numeric = {field.name for field in source.schema or () if not holds_numbers(field.type)}
    kept = [name for name in names if name not in non_numeric]
    left_out = ", ".join(repr(name) for name in names if name in non_numeric)
    if not kept:
        message = "no column holds numbers"
        if left_out:
            message += f"; these do not: {left_out}"
        raise InvalidValueError(message)
    if left_out:
        message = f"these columns do not hold numbers, and are left out: {left_out}"
        warnings.warn(message, AliquotWarning, stacklevel=stacklevel)
    return kept
