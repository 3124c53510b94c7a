"""Reading numbers and times that have turned into text.

Values do so on their way through a Hive folder's name, JSON, or a file that pandas reads. Only the
forms that leave no doubt are read here. Each function raises `ArrowInvalid` for any other.
"""

from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from aliquot.sources._csv._column import cleaned
from aliquot.sources._csv._inference import points_look_like_thousands
from aliquot.sources._csv._times import has_offset

_FALSE_AND_TRUE = pa.array(["false", "true", "no", "yes"])  # the true ones are at odd positions


def text_of(column: pa.Array) -> pa.Array:
    """Return a column of text as plain strings, with null for every missing value."""
    if pa.types.is_dictionary(column.type):  # pyarrow cannot decode a dictionary of string views
        column = column.cast(pa.dictionary(column.type.index_type, pa.string()))
    return cleaned(column.cast(pa.string()))


def first_unreadable(read: Callable[[pa.Array], pa.Array], text: pa.Array) -> str:
    """Return the first value that `read` refuses, by bisection. It must refuse the whole column."""
    n_good = 0
    n_bad = len(text)
    while n_bad - n_good > 1:
        middle = (n_good + n_bad) // 2
        try:
            read(text[:middle])
            n_good = middle
        except pa.ArrowInvalid:
            n_bad = middle
    return str(text[n_good].as_py())


def numbers(text: pa.Array, decimal_mark: str | None) -> pa.Array:
    """Read plain numbers or truth values. `decimal_mark` is that of training, if it showed one."""
    positions = pc.index_in(pc.ascii_lower(text), _FALSE_AND_TRUE)
    if positions.null_count == text.null_count:
        return pc.bit_wise_and(positions, 1)
    has_points = pc.match_substring(text, ".").true_count
    if has_points and (decimal_mark == "," or points_look_like_thousands(text)):
        raise pa.ArrowInvalid("a point may separate thousands")
    return text.cast(pa.float64())


def timestamps(text: pa.Array, zone: str | None) -> pa.Array:
    """Read ISO 8601, given the `zone` that `Meaning` recorded in training.

    A time without a zone is read as UTC. So after local times (`"other"`) each time needs a zone,
    and after times without one (`"none"`) it may have only UTC's.
    """
    text = pc.replace_substring_regex(text, r"(\.\d{6})\d+", r"\1")  # drops nanoseconds
    if zone != "other":
        with suppress(pa.ArrowInvalid):
            return text.cast(pa.timestamp("us"))
    if zone == "none" and has_offset(text).true_count:
        raise pa.ArrowInvalid("training had no time zone")
    return text.cast(pa.timestamp("us", "UTC"))


def times_of_day(text: pa.Array) -> pa.Array:
    """Read times such as `09:30` or `09:30:15.5`."""
    on_some_day = pc.binary_join_element_wise("1970-01-01 ", text, "")
    return on_some_day.cast(pa.timestamp("ns")).cast(pa.time64("ns"))
