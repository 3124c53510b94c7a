"""Deciding what a CSV column holds, and how it is spelt.

The evidence is, in this order: the column's *head*, which is its first cells that are not missing;
the file's other columns; and the file that a model was trained on. The patterns are in Arrow's RE2
syntax.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from aliquot._errors import InvalidValueError
from aliquot.sources._csv._column import IN_DOUBT, READERS, USUALLY_POINT, Column
from aliquot.sources._csv._numbers import DECIMAL_MARKS, read_plain_numbers
from aliquot.sources._csv._times import (
    TIMESTAMP,
    are_written_as,
    has_offset,
    has_zone,
    is_format,
    read_times,
)
from aliquot.sources._file_options import Files
from aliquot.sources._source import Spelling

# A *stray* is a cell that cannot be read as a value. A column is text, such as ticket codes, if its
# strays pass both of these limits. With fewer strays, each of them is an error.
_MAX_DISTINCT_STRAYS = 10
_MAX_STRAY_FRACTION = 0.05

# These are values and not text, but it takes the user to say which values.
_PERCENTAGE = r"^[-+]?[\d.,]+ ?%$"  # 4.5%
_TWO_DIGIT_YEAR = (
    r"^(\d\d?/\d\d?/"  # 1/31/24
    r"|[0-3]\d\.[01]\d\."  # 31.01.24
    r"|\d\d?[- ][[:alpha:]]{3}[- ])"  # 31-Jan-24
    r"\d\d( \d\d?:.*)?$"  # the year, and any time
)
_CURRENCY = r"(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|[SND][EOK]K|kr\.?|zł|Kč|Ft|R\$|US\$|[₹₩₽₺])"
_AMOUNT = r"-?\d[\d.,' ]*"
_NAMED_CURRENCY = rf"^{_CURRENCY} ?{_AMOUNT}$|^{_AMOUNT} ?{_CURRENCY}$"  # CHF 4'733 or 4,733 kr
_UNUSUAL_DATE = (
    r"^\d\d?(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\d{4}($|:)"  # 31JAN2024
    r"|^\d{4}(\. \d\d?\. \d\d?\.|[年년] ?\d\d?[月월] ?\d\d?[日일])"  # 2024. 01. 31.
    r"|^[\d/.-]{8,10}[ T]\d\d?:[\d:.]+( [AP]M)? [A-Z]{2,4}T$"  # 2024-01-31 09:30 EST
)
_NEEDS_AN_OPTION = {
    "number": f"{_PERCENTAGE}|{_NAMED_CURRENCY}",
    "time": f"{_TWO_DIGIT_YEAR}|{_UNUSUAL_DATE}",
}

# A point that cannot separate thousands, by the digits before it or by those after it.
_DECIMAL_POINT = (
    r"^-?(0?|\d{4,})\."  # .125 or 0.125 or 1250.125
    r"|\.(\d?\d?|\d{4,})($|\D)"  # 1.5 or 1.2345
)
_POINT_BEFORE_ANOTHER_MARK = r"\..*[.,]"  # 1.250,5 or 1.250.000
_THOUSANDS_POINT_AND_COMMA = r"\.\d{3},"  # 1.250,5
_WHOLE_NUMBER = r"^-?\d+$"  # 950
_THREE_DECIMALS_ENDING_IN_ZERO = r"\.\d\d0$"  # 69.540
_IP_ADDRESS = r"^([12]?\d?\d\.){3}[12]?\d?\d$"  # 192.168.100.200, which is not in thousands

_NUMERIC_DAY_AND_MONTH = r"^\d\d?[-/. ]+\d\d?[-/. ]+\d{4}"  # 01/02/2024, in either order


def infer_column(head: pa.Array, options: Files) -> Column:
    """Return the kind and the spellings that a column's own head suggests."""
    # This comes first, because a date such as 20240304 is a number too.
    if options.date_format and are_written_as(head, options.date_format):
        return Column("time", (options.date_format,), TIMESTAMP, zone=_zone_of(head))
    with suppress(pa.ArrowInvalid):  # most columns hold plain numbers, which are quick to read
        return _infer_plain_numbers(head, options)
    if _fraction_matching(head, _IP_ADDRESS) == 1:
        return Column()
    return (
        _infer_as("number", head, DECIMAL_MARKS, options.decimal)
        or _infer_as("boolean", head, ("",), None)
        or _infer_as("time", head, ("dmy", "mdy"), options.date_format)
        or Column()
    )


def refuse_files_that_disagree(
    name: str, files: Iterable[tuple[Path, pa.Array]], options: Files
) -> None:
    """Refuse a column that has values in every file, and looks like text only across them."""
    examples: dict[tuple[str, ...], str] = {}  # a cell and its file, by the spellings that fit
    for path, head in files:
        column = infer_column(head, options)
        if column.kind == "text":
            return
        examples.setdefault(column.spellings, f"{head[0].as_py()[:80]!r} in {path}")
    if len(examples) > 1:
        raise InvalidValueError(
            f"column {name!r} is written in several ways, such as {' and '.join(examples.values())}"
            "; write it in one, or name it in text_columns= (--text-column)"
        )


def needs_more_cells(column: Column, head: pa.Array) -> bool:
    """Return whether a head is empty, or has dates that do not yet tell days from months."""
    if not len(head):
        return True
    return len(column.spellings) > 1 and _any_matches(head, _NUMERIC_DAY_AND_MONTH)


def follow_other_columns(
    columns: dict[str, Column], heads: dict[str, pa.Array], delimiter: str
) -> dict[str, Column]:
    """Let each column that does not show its own spelling follow the columns that do."""
    settled = {
        name: column.spellings[0] for name, column in columns.items() if len(column.spellings) == 1
    }
    # "4 Mar 2024" says nothing of how the same file orders "01/02/2024".
    shown = {
        spelling
        for name, spelling in settled.items()
        if spelling in DECIMAL_MARKS or _any_matches(heads[name], _NUMERIC_DAY_AND_MONTH)
    }
    comma_heads = [heads[name] for name, spelling in settled.items() if spelling == ","]
    has_decimal_commas = shows_decimal_commas(columns, heads)
    has_thousands_points = any(
        _any_matches(head, _THOUSANDS_POINT_AND_COMMA) for head in comma_heads
    )

    def followed(column: Column, head: pa.Array) -> Column:
        agreed = shown.intersection(column.spellings)
        shows_no_mark = column.spellings == USUALLY_POINT
        if shows_no_mark and agreed == {","} and not has_thousands_points:
            # Even beside decimal commas, a point is too often not a thousands mark.
            is_likely_point = delimiter == "," and not has_decimal_commas
            return column if is_likely_point else column.with_spellings(*IN_DOUBT)
        if len(agreed) == 1:
            return column.with_spellings(*agreed)
        # Semicolons separate the cells where a comma is the decimal mark.
        if shows_no_mark and (delimiter == ";" or points_look_like_thousands(head)):
            return column.with_spellings(*IN_DOUBT)
        return column

    return {name: followed(column, heads[name]) for name, column in columns.items()}


def follow_earlier_file(
    column: Column, head: pa.Array, delimiter: str, earlier: Spelling, has_decimal_commas: bool
) -> Column:
    """Give a column the spelling that it had in an earlier file, if its own file allows that."""
    if earlier.style is None:
        return column
    if earlier.style == "." and (has_decimal_commas or points_look_like_thousands(head)):
        return column
    if delimiter != earlier.delimiter:
        # This file comes from another program, which may spell values in another way.
        may_conflict = earlier.style == "," and column.spellings == USUALLY_POINT
        return column.with_spellings(*IN_DOUBT) if may_conflict else column
    if is_format(earlier.style) and not read_times(head, earlier.style).null_count:
        return Column("time", (earlier.style,), TIMESTAMP, zone=_zone_of(head))
    if earlier.style in column.spellings:
        return column.with_spellings(earlier.style)
    return column


def shows_decimal_commas(columns: Mapping[str, Column], heads: Mapping[str, pa.Array]) -> bool:
    """Return whether some column of a file has a comma that can only be a decimal mark."""
    return any(
        column.spellings == (",",) and _any_matches(heads[name], ",")
        for name, column in columns.items()
    )


def spelling_of(column: Column, delimiter: str) -> Spelling:
    """Return how a column is written, as far as its head shows, for later files to follow."""
    style = column.spellings[0] if len(column.spellings) == 1 else None
    return Spelling(delimiter, style, column.zone)


def points_look_like_thousands(cells: pa.Array) -> bool:
    """Return whether there are cells like both `950` and `69.540`.

    A program that wrote 69.540 as a fraction would have written 950 as 950.000.
    """
    has_whole_numbers = _any_matches(cells, _WHOLE_NUMBER)
    return has_whole_numbers and _any_matches(cells, _THREE_DECIMALS_ENDING_IN_ZERO)


def _infer_plain_numbers(head: pa.Array, options: Files) -> Column:
    """Return a column of numbers, or raise `ArrowInvalid` unless all the cells are plain ones."""
    column = Column("number", USUALLY_POINT, read_plain_numbers(head).type)
    if options.decimal:
        return column.with_spellings(options.decimal)
    if _any_matches(head, _DECIMAL_POINT):
        return column.with_spellings(".")
    return column


def _infer_as(
    kind: str, head: pa.Array, usual_spellings: tuple[str, ...], given_spelling: str | None
) -> Column | None:
    """Return a column of this kind of value, or `None` if too few cells are such values."""
    readings = {spelling: READERS[kind](head, spelling) for spelling in usual_spellings}
    if given_spelling and given_spelling not in readings:
        readings[given_spelling] = READERS[kind](head, given_spelling)
    best = min(readings.values(), key=lambda values: values.null_count)
    strays = head.filter(best.is_null())
    if not (_are_few(strays, len(head)) or _mostly_needs_an_option(kind, head)):
        return None
    zone = _zone_of(head) if kind == "time" else None
    if given_spelling:
        return Column(kind, (given_spelling,), best.type, zone=zone)

    fitting = tuple(each for each, values in readings.items() if values.null_count == len(strays))
    if fitting == (",",) and _may_mix_decimal_marks(head):
        fitting = (".",)  # so the cells with commas are errors, and 1.234 is not read as 1234
    return Column(kind, fitting, best.type, zone=zone)


def _are_few(strays: pa.Array, n_cells: int) -> bool:
    """Return whether these strays are few enough to be mistakes among `n_cells` values."""
    is_minority = 2 * len(strays) < max(n_cells, 1)
    are_rare = len(strays) < _MAX_STRAY_FRACTION * n_cells
    return is_minority and (are_rare or len(strays.unique()) <= _MAX_DISTINCT_STRAYS)


def _mostly_needs_an_option(kind: str, head: pa.Array) -> bool:
    return kind in _NEEDS_AN_OPTION and _fraction_matching(head, _NEEDS_AN_OPTION[kind]) > 0.5


def _may_mix_decimal_marks(head: pa.Array) -> bool:
    """Return whether cells like `1,5` have others like `1.234` beside them, and no `1.250,5`."""
    return _any_matches(head, r"\.") and not _any_matches(head, _POINT_BEFORE_ANOTHER_MARK)


def _zone_of(times: pa.Array) -> str | None:
    if not len(times):
        return None
    if has_offset(times).true_count:
        return "other"
    return "utc" if has_zone(times).true_count else "none"


def _any_matches(cells: pa.Array, pattern: str) -> bool:
    return _fraction_matching(cells, pattern) > 0


def _fraction_matching(cells: pa.Array, pattern: str) -> float:
    return float(pc.mean(pc.match_substring_regex(cells, pattern)).as_py() or 0)
