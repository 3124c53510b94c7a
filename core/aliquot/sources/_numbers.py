"""Converting Arrow columns to NumPy: to floats to compute on, or to ids that lose no digit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidTypeError, InvalidValueError

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def holds_numbers(kind: Any) -> bool:
    """Return whether `as_numbers` can read a column of this Arrow type."""
    from pyarrow import types

    if types.is_dictionary(kind):
        kind = kind.value_type
    is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)
    is_time = types.is_temporal(kind) and not types.is_interval(kind)
    return bool(is_number or is_time or types.is_boolean(kind) or types.is_null(kind))


def as_numbers(column: Any, name: str) -> NDArray[np.floating[Any]]:
    """Return an Arrow array as float32 where that is exact, and else float64, with NaN for null.

    Booleans are 0 and 1, and a dictionary is its values. Times are seconds, from 1970 for dates
    and timestamps, so that files with different units agree. An error calls the column `name`.
    """
    import pyarrow as pa

    if isinstance(column, pa.FloatArray | pa.DoubleArray):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    if not holds_numbers(column.type):
        raise InvalidTypeError(f"column {name!r} holds {column.type}, not numbers")
    if hasattr(column, "chunks"):
        column = column.combine_chunks()
    column = _decoded(column)
    kind = column.type
    if pa.types.is_temporal(kind):
        return _as_seconds(column)
    if pa.types.is_decimal(kind):  # Arrow's own cast is not rounded correctly
        column = column.cast(pa.string())
    fits_float32 = pa.types.is_null(kind) or kind == pa.float32() or kind.bit_width <= 16
    floats = column.cast(pa.float32() if fits_float32 else pa.float64(), safe=False)
    return np.asarray(floats.to_numpy(zero_copy_only=False))


def as_ids(parts: Sequence[Any], name: str) -> NDArray[Any]:
    """Return the Arrow arrays of one column's batches as one array, with every value exact."""
    import pyarrow as pa

    plain = [_decoded(part) for part in parts]
    kind = max((part.type for part in plain), key=_rank_for_ids)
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


def _as_seconds(column: Any) -> NDArray[np.float64]:
    """Return an array of dates, timestamps, times of day or durations as seconds."""
    import pyarrow as pa

    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    per_second = _TICKS_PER_SECOND[column.type.unit]
    integers = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
    ticks = integers.fill_null(0).to_numpy()
    # Where the ticks have more digits than a float, the whole seconds are divided out as integers.
    rest = np.where(abs(ticks.astype(float)) < 2**53, ticks, np.fmod(ticks, per_second))
    seconds = (ticks - rest) // per_second + rest / per_second
    return np.where(integers.is_null().to_numpy(zero_copy_only=False), np.nan, seconds)


def _rank_for_ids(kind: Any) -> tuple[bool, ...]:
    """Rank the types of a column's batches, so that the one with the longest whole numbers wins."""
    from pyarrow import types

    return (
        types.is_decimal(kind),
        types.is_uint64(kind),
        types.is_int64(kind),
        types.is_floating(kind),
        not types.is_null(kind),
    )


def _decoded(column: Any) -> Any:
    return column.dictionary_decode() if hasattr(column, "dictionary") else column
