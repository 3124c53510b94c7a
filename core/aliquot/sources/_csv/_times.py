"""Reading dates and timestamps from text. The patterns are in Arrow's RE2 syntax."""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

TIMESTAMP = pa.timestamp("us")

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NAME = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in _MONTHS.split()) + "|sept"
_MONTH_ABBREVIATIONS = [name[:3] for name in _MONTHS.split()]
# The parts of a date, under the letters that stand for them in an order such as "dmy".
_DATE_PARTS = {
    "y": r"(?P<year>\d{4})",
    "m": rf"(?P<month>\d\d?|{_MONTH_NAME})",  # 3, 03, mar or march
    "d": r"(?P<day>\d\d?)(?:st|.d|th)?",  # 2, 02 or 2nd
}
_DATE_SEPARATOR = r"(?:[-/. ]|[.,] )"  # as in 31/01/2024 or "Jan. 31, 2024"
_CLOCK = (
    r"(?:T|,? +)"  # what follows the date
    r"(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"  # 9:30
    r"(?::(?P<second>[0-5]\d)(?:\.(?P<microsecond>\d{1,6})\d*)?)?"  # :15 or :15.25
    r" ?(?P<half_of_day>[ap]m)?"
)
# Z, UTC, GMT, +01, -0130 or -01:30
_ZONE = r"Z|UTC|GMT|(?P<zone_sign>[+-])(?P<zone_hours>0\d|1[0-4]):?(?P<zone_minutes>[0-5]\d)?"
_BARE_HOUR = r"(\dt\d\d)$"  # the end of "2020-01-01t05"

_WITH_ZONE = r"(?i):\d\d(\.\d+)? ?([ap]m )?(Z|UTC|GMT|[+-][\d:]+)$"  # 9:30Z or 9:30+00:00
_WITH_OFFSET = r":\d\d(\.\d+)? ?([apAP][mM] )?[+-][0:]*[1-9][\d:]*$"  # 9:30+01:00


def has_zone(cells: pa.Array) -> pa.Array:
    """Return whether each time is written with a zone."""
    return pc.match_substring_regex(cells, _WITH_ZONE)


def has_offset(cells: pa.Array) -> pa.Array:
    """Return whether each time is written with a zone other than UTC."""
    return pc.match_substring_regex(cells, _WITH_OFFSET)


def first_offset(cells: pa.Array) -> str | None:
    """Return the first zone other than UTC among these times, in the form `"-05:00"`."""
    local_times = cells.filter(has_offset(cells))
    if not len(local_times):
        return None
    parts = pc.extract_regex(local_times[:1], f"(?:{_ZONE})$")[0].as_py()
    return parts and f"{parts['zone_sign']}{parts['zone_hours']}:{parts['zone_minutes'] or '00'}"


def is_format(spelling: str) -> bool:
    """Return whether a spelling is a `strptime` format, and not an order such as `"dmy"`."""
    return "%" in spelling


def read_times(cells: pa.Array, spelling: str) -> pa.Array:
    """Read the dates that have this spelling, and ISO dates. Any other text becomes null.

    A time with a zone is converted to UTC.
    """
    read = _read_in_format if is_format(spelling) else _read_in_order
    return pc.coalesce(read(cells, spelling), _read_in_order(cells, "ymd"))


def are_written_as(cells: pa.Array, format: str) -> bool:
    """Return whether there are cells, and each is exactly what this format writes for some time."""
    times = pc.strptime(cells, format, "s", error_is_null=True)
    if times.null_count:
        return False
    rewritten = pc.strftime(times, format)
    return bool(pc.all(pc.equal(rewritten, cells)).as_py())


def _read_in_order(cells: pa.Array, order: str) -> pa.Array:
    """Read dates whose parts come in an order such as `"dmy"`, each with or without a time."""
    parts = _split_into_parts(cells, order)
    month = _as_integers(_with_numbered_months(parts["month"]))
    months_from_1970 = 12 * (_as_integers(parts["year"]) - 1970) + month - 1
    month_start = months_from_1970.astype("datetime64[M]")
    day = month_start + (_as_integers(parts["day"]) - 1).astype("timedelta64[D]")

    hour = _as_integers(parts["hour"])
    half_of_day = parts["half_of_day"].to_numpy(zero_copy_only=False)
    is_am = half_of_day == "am"
    is_pm = half_of_day == "pm"
    hour_of_day = np.select([is_am, is_pm], [hour % 12, hour % 12 + 12], hour)
    minutes = 60 * hour_of_day + _as_integers(parts["minute"]) - _minutes_ahead_of_utc(parts)
    seconds = 60 * minutes + _as_integers(parts["second"])
    microseconds = seconds * 10**6 + _as_integers(pc.utf8_rpad(parts["microsecond"], 6, "0"))

    # A cell that does not match has month 0. The date 30 February falls outside its month.
    is_invalid = (month < 1) | (month > 12) | (day.astype("datetime64[M]") != month_start)
    is_invalid |= is_am & (hour > 12)
    return pa.array(day + microseconds.astype("timedelta64[us]"), mask=is_invalid)


def _split_into_parts(cells: pa.Array, order: str) -> dict[str, pa.Array]:
    """Return the text of each named group. It is null where a cell does not match."""
    date = _DATE_SEPARATOR.join(_DATE_PARTS[letter] for letter in order)
    pattern = f"(?i)^{date}(?:{_CLOCK} ?(?:{_ZONE})?)?$"
    cells = pc.replace_substring_regex(pc.ascii_lower(cells), _BARE_HOUR, r"\1:00")
    matches = pc.extract_regex(cells, pattern)
    names = [field.name for field in matches.type]
    return dict(zip(names, matches.flatten(), strict=True))


def _with_numbered_months(months: pa.Array) -> pa.Array:
    """Replace each name of a month by its number, still as text."""
    abbreviated = pc.utf8_slice_codeunits(months, 0, 3)
    numbers = pc.add(pc.index_in(abbreviated, pa.array(_MONTH_ABBREVIATIONS)), 1)
    return pc.coalesce(numbers.cast("string"), months)


def _minutes_ahead_of_utc(parts: dict[str, pa.Array]) -> NDArray[np.int64]:
    minutes = 60 * _as_integers(parts["zone_hours"]) + _as_integers(parts["zone_minutes"])
    is_behind = parts["zone_sign"].to_numpy(zero_copy_only=False) == "-"
    return np.where(is_behind, -minutes, minutes)


def _as_integers(digits: pa.Array) -> NDArray[np.int64]:
    """Return the value of each string of digits, and 0 where it is empty or null."""
    padded = pc.utf8_lpad(digits.fill_null(""), 1, "0")
    return np.asarray(padded.cast("int64").to_numpy())


def _read_in_format(cells: pa.Array, format: str) -> pa.Array:
    if "%f" in format:  # Arrow cannot read fractions of a second
        return pa.array([_read_in_python(cell, format) for cell in cells.to_pylist()], TIMESTAMP)
    times = pc.strptime(cells, format, "us", error_is_null=True).cast(TIMESTAMP)
    # Arrow turns 30 February into a day of March, so Python checks the first days of each month.
    suspects = cells.filter(pc.less_equal(pc.day(times), 3)).unique().to_pylist()
    impossible = [cell for cell in suspects if _is_impossible_date(cell, format)]
    return pc.if_else(pc.is_in(cells, pa.array(impossible, pa.string())), None, times)


def _read_in_python(cell: str | None, format: str) -> datetime | None:
    try:
        return datetime.strptime(cell or "", format)
    except ValueError:
        return None


def _is_impossible_date(cell: str, format: str) -> bool:
    try:
        datetime.strptime(cell, format)
    except ValueError as error:
        return "range" in str(error)  # as in "day is out of range for month"
    return False
