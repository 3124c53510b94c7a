"""Checking the vectors that are to be clustered, and putting them in a random order."""

from typing import Any

import numpy as np

from aliquot._errors import InvalidTypeError, InvalidValueError, check_integer
from aliquot.backends import Array, Backend, Stream

_LONGEST = 1e18  # past this length, squared distances overflow float32


def check_vectors(name: str, values: Any, backend: Backend) -> Array:
    """Return the argument `name` as a float32 matrix on the device, every row of it measurable."""
    try:
        rows = backend.to_device(values)
    except ValueError as error:
        raise InvalidValueError(f"{name} must be a matrix: {error}") from error
    if rows.dtype.kind not in "fiub":
        raise InvalidTypeError(f"{name} must hold real numbers, not {rows.dtype}")
    if rows.ndim != 2 or 0 in rows.shape:
        raise InvalidValueError(f"{name} must be a matrix that is not empty, not {rows.shape}")
    with np.errstate(over="ignore"):
        rows = backend.xp.ascontiguousarray(rows, np.float32)
    if len(bad := backend.xp.flatnonzero(~(backend.squared_lengths(rows) <= _LONGEST**2))):
        raise InvalidValueError(
            f"row {int(bad[0])} of {name} is not finite, or is longer than {_LONGEST:g}"
        )
    return rows


def random_order(n_rows: int, seed: int, purpose: str, backend: Backend) -> Array:
    """Return a permutation of the rows, so that any run of it is a fair sample."""
    xp, stream = backend.xp, Stream(check_integer("seed", seed, 0, 2**64 - 1), purpose)
    rows, bits = xp.arange(n_rows), n_rows.bit_length()
    keys = backend.random_integers(stream, rows, 2 ** (62 - bits))
    return xp.sort(keys << bits | rows) & (2**bits - 1)
