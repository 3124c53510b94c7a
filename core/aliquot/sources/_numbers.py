"""Arrow columns as NumPy's: as floats to compute on, or as ids, which lose no digit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidTypeError, InvalidValueError

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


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

    if isinstance(column, pa.FloatArray | pa.DoubleArray):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    if not holds_numbers(column.type):
        raise InvalidTypeError(f"column {name!r} holds {column.type}, not numbers")
    column = _decoded(column.combine_chunks() if hasattr(column, "chunks") else column)
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    kind = column.type
    if pa.types.is_temporal(kind):
        ticks = column.view(pa.int32() if kind.bit_width == 32 else pa.int64())
        # Whole seconds apart from the rest, since the ticks may have more digits than a float.
        counts, per_second = ticks.fill_null(0).to_numpy(), _PER_SECOND[kind.unit]
        rest = np.where(abs(counts.astype(float)) < 2**53, counts, np.fmod(counts, per_second))
        seconds = (counts - rest) // per_second + rest / per_second
        return np.where(ticks.is_null().to_numpy(zero_copy_only=False), np.nan, seconds)
    if pa.types.is_decimal(kind):  # Arrow's own cast is not rounded correctly
        column = column.cast(pa.string())
    narrow = pa.types.is_null(kind) or kind == pa.float32() or kind.bit_width <= 16
    floats = column.cast(pa.float32() if narrow else pa.float64(), safe=False)
    return np.asarray(floats.to_numpy(zero_copy_only=False))


def as_ids(parts: Sequence[Any], name: str) -> NDArray[Any]:
    """Return the Arrow arrays of one column's batches as one array, with every value exact."""
    import pyarrow as pa

    # Where batches differ in type, the one that holds the longest whole numbers is taken.
    ranks = pa.types.is_decimal, pa.types.is_uint64, pa.types.is_int64, pa.types.is_floating
    plain = [_decoded(part) for part in parts]
    kinds = [part.type for part in plain]
    kind = max(kinds, key=lambda kind: [*(test(kind) for test in ranks), kind != pa.null()])
    if pa.types.is_nested(kind):
        raise InvalidTypeError(f"column {name!r} holds {kind}, not ids")
    try:
        joined = pa.chunked_array([part.cast(kind) for part in plain], kind)
    except pa.ArrowException as error:
        raise InvalidValueError(f"column {name!r} has ids of different types: {error}") from error
    if joined.null_count:
        row = joined.is_null().index(True)
        raise InvalidValueError(f"column {name!r} is missing in row {row}: it is null, empty or NA")
    return np.asarray(joined.to_numpy())


def _decoded(column: Any) -> Any:
    return column.dictionary_decode() if hasattr(column, "dictionary") else column
