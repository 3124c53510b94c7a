"""Arrow columns as floats."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidTypeError

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def holds_numbers(kind: Any) -> bool:
    """Return whether `as_numbers` can read a column of this Arrow type."""
    from pyarrow import types

    kind = kind.value_type if types.is_dictionary(kind) else kind
    tests = types.is_integer, types.is_floating, types.is_decimal, types.is_boolean, types.is_null
    is_time = types.is_temporal(kind) and not types.is_interval(kind)
    return is_time or any(test(kind) for test in tests)


def as_numbers(column: Any, name: str) -> NDArray[np.floating[Any]]:
    """Return an Arrow array as float32 where that is exact, and else float64, with NaN for null.

    Booleans are 0 and 1, and a dictionary is its values. Times are seconds, from 1970 for dates
    and timestamps, so that files with different units agree. `name` is for the error.
    """
    import pyarrow as pa

    if not holds_numbers(column.type):
        raise InvalidTypeError(f"column {name!r} holds {column.type}, not numbers")
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    kind = column.type
    if pa.types.is_temporal(kind):
        ticks = column.view(pa.int32() if kind.bit_width == 32 else pa.int64())
        return np.asarray(as_numbers(ticks, name) / _PER_SECOND[kind.unit])
    narrow = pa.types.is_null(kind) or kind == pa.float32() or kind.bit_width <= 16
    floats = column.cast(pa.float32() if narrow else pa.float64(), safe=False)
    return np.asarray(floats.to_numpy(zero_copy_only=False))
