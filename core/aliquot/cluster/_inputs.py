"""Checking the vectors that are to be clustered, and putting them in a random order."""

from typing import Any

import numpy as np

from aliquot._errors import InvalidTypeError, InvalidValueError
from aliquot.backends import Array, Backend, Stream

_MAX_LENGTH = 1e18  # Past this length, squared distances overflow float32.


def as_matrix(name: str, values: Any) -> Array:
    """Return the argument `name` as a matrix of real numbers, on its own device and of its type."""
    if np.ma.is_masked(values):
        raise InvalidValueError(f"{name} has masked values")
    try:
        rows = values if hasattr(values, "__cuda_array_interface__") else np.asarray(values)
    except ValueError as error:
        raise InvalidValueError(f"{name} must be a matrix: {error}") from error
    if getattr(rows.dtype, "kind", "f") not in "fiub":
        raise InvalidTypeError(f"{name} must hold real numbers, not {rows.dtype}")
    if rows.ndim != 2 or 0 in rows.shape:
        raise InvalidValueError(f"{name} must be a matrix that is not empty, not {rows.shape}")
    return rows


def check_vectors(name: str, values: Any, backend: Backend, first_row: int = 0) -> Array:
    """Return the argument `name` as a float32 matrix on the device.

    A row that is not finite, or is too long, is an error. Rows are numbered from `first_row`.
    """
    with np.errstate(over="ignore"):
        rows = backend.xp.ascontiguousarray(backend.to_device(as_matrix(name, values), np.float32))
    is_usable = backend.squared_lengths(rows) <= _MAX_LENGTH**2  # NaN compares as false
    bad_rows = backend.xp.flatnonzero(~is_usable)
    if len(bad_rows):
        row = first_row + int(bad_rows[0])
        raise InvalidValueError(
            f"row {row} of {name} is not finite, or is longer than {_MAX_LENGTH:g}"
        )
    return rows


def check_bits(name: str, values: Any, backend: Backend) -> Array:
    """Return the argument `name` as a uint8 matrix on the device."""
    rows = as_matrix(name, values)
    if rows.dtype != np.uint8:
        raise InvalidTypeError(f"{name} must be bits packed into uint8, not {rows.dtype}")
    return backend.xp.ascontiguousarray(backend.to_device(rows))


def unit_length(rows: Array, backend: Backend) -> Array:
    """Scale rows to unit length. A row of zeros has no direction, and stays as it is."""
    lengths = backend.xp.sqrt(backend.squared_lengths(rows))
    return rows / backend.xp.where(lengths > 0, lengths, 1).astype(np.float32)[:, None]


def random_rows(n_rows: int, size: int, seed: int, step: int, backend: Backend) -> Array:
    """Return the first `size` row numbers of a random order, so that any slice is a fair sample."""
    xp = backend.xp
    rows = xp.arange(n_rows)
    row_bits = n_rows.bit_length()
    # Each key has random bits above the row's number, so sorting the keys shuffles the numbers.
    keys = backend.random_words(Stream(seed, "cluster", step), rows)[:, 0].astype(np.int64)
    keys >>= max(row_bits - 31, 0)  # the 32 random bits and the number must fit in 63
    keys <<= row_bits
    keys |= rows
    return xp.sort(keys)[:size] & (2**row_bits - 1)
