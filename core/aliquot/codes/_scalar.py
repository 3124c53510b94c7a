"""Scalar quantization: a byte for each value."""

import math

from aliquot._errors import InvalidValueError
from aliquot.backends import Array, Backend


def scalar_codes(backend: Backend, rows: Array, low: float, high: float) -> Array:
    """Return `floor(255 * (rows - low) / (high - low))` as uint8. Values outside are clipped."""
    if not (math.isfinite(high - low) and low <= high):
        raise InvalidValueError(f"a range must be finite and ascend, not {low} to {high}")
    with backend.active():
        rows = backend.to_device(rows, "f4")
        factor = 255 / (high - low) if high > low else 0.0
        return backend._scalar_codes(rows, float(low), factor)
