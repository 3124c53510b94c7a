"""Checking what is to be sketched."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from aliquot._errors import AliquotWarning, InvalidTypeError, InvalidValueError
from aliquot.backends import Array
from aliquot.backends._base import on_device_of
from aliquot.sources import Batch, Source, holds_numbers

_LIGHTEST, _HEAVIEST = 1e-280, 1e280  # so that sums and their reciprocals stay finite


def check_weights(weights: Any, first_row: int = 0) -> Array:
    """Return weights as float64, on their own device, or name the first row whose weight is bad."""
    with on_device_of(weights):
        return _checked(weights, first_row)


def _checked(weights: Any, first_row: int) -> Array:
    try:
        if getattr(getattr(weights, "dtype", None), "kind", "f") not in "fiubO":
            raise TypeError(f"these are {weights.dtype}")
        on_device = hasattr(weights, "__cuda_array_interface__")
        values = weights.astype(np.float64) if on_device else np.asarray(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise InvalidTypeError(f"weights must be numbers: {error}") from error
    if values.ndim != 1:
        raise InvalidValueError(f"weights must be one number a row, not of shape {values.shape}")
    if len(bad := (~((values >= 0) & (values <= _HEAVIEST))).nonzero()[0]):
        raise InvalidValueError(
            f"the weight of row {first_row + int(bad[0])} is {float(values[bad[0]])}; "
            f"a weight must lie between 0 and {_HEAVIEST:g}"
        )
    return values * (values >= _LIGHTEST)


def with_weights(batches: Iterator[Batch], weights: Any) -> Iterator[tuple[Batch, Array]]:
    """Yield each batch with its part of `weights`, which must be used up exactly."""
    done = 0
    if isinstance(weights, np.ma.MaskedArray):
        weights = np.ma.filled(weights.astype(np.float64), np.nan)
    weights = weights if weights is None or hasattr(weights, "device") else np.asarray(weights)
    if weights is not None and weights.ndim != 1:
        raise InvalidValueError(f"weights must be one number a row, not of shape {weights.shape}")
    for batch in batches:
        start, done = done, done + batch.shape[0]
        if weights is not None and done > len(weights):
            raise InvalidValueError(f"there are {len(weights):,} weights, but more rows than that")
        yield batch, None if weights is None else check_weights(weights[start:done], start)
    if weights is not None and done < len(weights):
        raise InvalidValueError(f"there are {len(weights):,} weights, but {done:,} rows")


def numeric_columns(source: Source, besides: list[str]) -> list[str]:
    """Return the columns that can be sketched, and warn of those that are left out."""
    names = source.find([name for name in source.names if name not in besides])
    others = {f.name for f in source.schema or () if not holds_numbers(f.type)} - {*besides}
    listed = ", ".join(repr(name) for name in names if name in others)
    if len(others) == len(names):
        raise InvalidValueError(
            f"no column holds numbers{'; these do not: ' * bool(others)}{listed}"
        )
    if others:
        message = f"these columns do not hold numbers, and are left out: {listed}"
        warnings.warn(message, AliquotWarning, stacklevel=3)
    return [name for name in names if name not in others]
