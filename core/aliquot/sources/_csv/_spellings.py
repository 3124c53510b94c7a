"""The ways in which numbers and times are written. Each gives null for text that is not its own."""

import re
from contextlib import suppress
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_GROUP = r"'’\x{a0}\x{202f}\x{2009} "  # noqa: RUF001
_NUMBER = (
    r"(?i)^(\(C?N\)|[-+\x{2212}]?C?N|C[-\x{2212}]N|N-)$".replace("N", "(?:N) ?C?")
    .replace("C", "(?:[$€£¥] ?)")
    .replace("N", r"(?:(?:[1-9]\d?\d?(?:[G]\d{3})+|\d+)(?:P\d*)?|P\d+)(?:e[-+]?\d+)?|inf(?:inity)?")
)
_MONTHS = "january february march april may june july august september october november december"
_MONTH = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in _MONTHS.split()) + "|sept"
_PARTS = {"y": r"(?P<y>\d{4})", "m": rf"(?P<m>\d\d?|{_MONTH})", "d": r"(?P<d>\d\d?)(?:st|.d|th)?"}
_CLOCK = (
    r"(?:(?:T|,? +)(?P<H>[01]?\d|2[0-3]):(?P<M>[0-5]\d)(?::(?P<S>[0-5]\d)(?:\.(?P<f>\d{1,6})\d*)?)?"
    r" ?(?P<p>[ap]m)? ?(?:Z|UTC|GMT|(?P<sign>[+-])(?P<zH>0\d|1[0-4]):?(?P<zM>[0-5]\d)?)?)?"
)


def numbers(cells: pa.Array, decimal: str) -> pa.Array:
    """Read numbers with this decimal mark, any thousands marks, and one sign of money."""
    group = _GROUP + {".": ",", ",": "."}[decimal]
    pattern = _NUMBER.replace("G", group).replace("P", f"[{decimal}]")
    cells = pc.if_else(pc.match_substring_regex(cells, pattern), cells, None)
    signs = pc.extract_regex(cells, "(?P<sign>[$€£¥])").flatten()[0]
    if len(used := signs.drop_null()):
        cells = pc.if_else(pc.equal(signs, used[0]).fill_null(True), cells, None)
    cells = pc.replace_substring_regex(cells, rf"[{group}$€£¥)]|^\+", "")
    cells = pc.replace_substring_regex(cells, r"^[(\x{2212}](.*)$|^(.*)-$", r"-\1\2")
    return plain_numbers(pc.replace_substring(cells, ",", "."))


def plain_numbers(cells: pa.Array) -> pa.Array:
    """Read float64, or whole numbers if those would lose digits. Other text is an error."""
    floats = cells.cast(pa.float64())
    if (pc.max(pc.abs(floats)).as_py() or 0) >= 2**53:
        cells = pc.replace_substring_regex(cells, r"\.0*$", "")
        for kind in pa.int64(), pa.uint64(), pa.decimal128(38):
            with suppress(pa.ArrowInvalid):
                if pc.all(pc.match_substring_regex(cells, r"^-?\d{1,38}$")).as_py():
                    return cells.cast(kind)
    return floats


def booleans(cells: pa.Array, _: str) -> pa.Array:
    return pc.equal(pc.index_in(pc.ascii_lower(cells), pa.array(["false", "true"])), 1)


def times(cells: pa.Array, spelling: str) -> pa.Array:
    """Read ISO dates, and those in an order such as `"dmy"` or in a format of `strptime`'s."""
    found = _formatted(cells, spelling) if "%" in spelling else _in_order(cells, spelling)
    return pc.coalesce(found, _in_order(cells, "ymd"))


def _in_order(cells: pa.Array, order: str) -> pa.Array:
    date = r"(?:[-/. ]|[.,] )".join(_PARTS[part] for part in order)
    cells = pc.replace_substring_regex(pc.ascii_lower(cells), r"(\dt\d\d)$", r"\1:00")
    parts = pc.extract_regex(cells, f"(?i)^{date}{_CLOCK}$").flatten()
    text = dict(zip(re.findall(r"<(\w+)>", date + _CLOCK), parts, strict=True))
    names = pa.array([name[:3] for name in _MONTHS.split()])
    named = pc.add(pc.index_in(pc.utf8_slice_codeunits(text["m"], 0, 3), names), 1)
    text["m"], text["f"] = (
        pc.coalesce(named.cast("string"), text["m"]),
        pc.utf8_rpad(text["f"], 6, "0"),
    )
    y, m, d, hours, minutes, seconds, micros, zone_hours, zone_minutes = (
        pc.utf8_lpad(text[name].fill_null(""), 1, "0").cast("int64").to_numpy()
        for name in ("y", "m", "d", "H", "M", "S", "f", "zH", "zM")
    )
    half, sign = (text[name].to_numpy(zero_copy_only=False) for name in ("p", "sign"))
    is_wrong = (m < 1) | (m > 12) | ((half == "am") & (hours > 12))
    hours = np.select([half == "am", half == "pm"], [hours % 12, hours % 12 + 12], hours)
    minutes = 60 * hours + minutes + np.where(sign == "-", 1, -1) * (60 * zone_hours + zone_minutes)
    month = (12 * (y - 1970) + m - 1).astype("M8[M]")
    day = month + (d - 1).astype("m8[D]")
    moment = day + ((60 * minutes + seconds) * 10**6 + micros).astype("m8[us]")
    return pa.array(moment, mask=is_wrong | (day.astype("M8[M]") != month))


def are_written_as(cells: pa.Array, format: str) -> bool:
    """Return whether there are cells, and each is just what this format writes for some time."""
    found = pc.strptime(cells, format, "s", error_is_null=True)
    return not found.null_count and bool(
        pc.all(pc.equal(pc.strftime(found, format), cells)).as_py()
    )


def _formatted(cells: pa.Array, format: str) -> pa.Array:
    if "%f" in format:  # which Arrow lacks
        return pa.array([_parsed(cell, format) for cell in cells.to_pylist()], pa.timestamp("us"))
    found = pc.strptime(cells, format, "us", error_is_null=True).cast(pa.timestamp("us"))
    # Arrow turns 30 February into a day of March.
    early = cells.filter(pc.less_equal(pc.day(found), 3)).unique().to_pylist()
    wrong = pa.array([cell for cell in early if _is_no_day(cell, format)], pa.string())
    return pc.if_else(pc.is_in(cells, wrong), None, found)


def _parsed(cell: str | None, format: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.strptime(cell or "", format)
    return None


def _is_no_day(cell: str, format: str) -> bool:
    try:
        datetime.strptime(cell, format)
    except ValueError as error:
        return "range" in str(error)
    return False
