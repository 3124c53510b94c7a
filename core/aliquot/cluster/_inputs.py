"""Checking the vectors that are to be clustered, and putting them in a random order."""

from typing import Any

import numpy as np

from aliquot._errors import InvalidTypeError, InvalidValueError, check_integer
from aliquot.backends import Array, Backend, Stream
from aliquot.sources import as_bytes

_LONGEST = 1e18  # past this length, squared distances overflow float32


def as_matrix(name: str, values: Any) -> Array:
    """Return the argument `name` as a matrix of real numbers, where it is and of its own type."""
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
    """Return the argument `name` as a float32 matrix on the device, every row of it measurable."""
    with np.errstate(over="ignore"):
        rows = backend.xp.ascontiguousarray(backend.to_device(as_matrix(name, values), np.float32))
    if len(bad := backend.xp.flatnonzero(~(backend.squared_lengths(rows) <= _LONGEST**2))):
        raise InvalidValueError(
            f"row {first_row + int(bad[0])} of {name} is not finite, or is longer than {_LONGEST:g}"
        )
    return rows


def room_for(memory_limit: int | str | None, backend: Backend) -> int:
    """Return the bytes that rows may take, which leaves enough for the work on them.

    It goes by a card's whole memory and not by what is free, so that results repeat.
    """
    limits = [2**62] if (memory := backend.memory()) is None else [memory.total]
    return min(limits if memory_limit is None else [*limits, as_bytes(memory_limit)]) // 4


def unit_length(rows: Array, backend: Backend) -> Array:
    """Scale rows to unit length. A row of zeros has no direction, and stays as it is."""
    lengths = backend.xp.sqrt(backend.squared_lengths(rows))
    return rows / backend.xp.where(lengths > 0, lengths, 1).astype(np.float32)[:, None]


def random_order(n_rows: int, seed: int, purpose: str, backend: Backend) -> Array:
    """Return a permutation of the rows, so that any run of it is a fair sample."""
    xp, stream = backend.xp, Stream(check_integer("seed", seed, 0, 2**64 - 1), purpose)
    rows, bits = xp.arange(n_rows), n_rows.bit_length()
    keys = backend.random_integers(stream, rows, 2 ** (62 - bits))
    return xp.sort(keys << bits | rows) & (2**bits - 1)
