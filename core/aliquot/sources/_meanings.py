"""What each column meant in training, so that later data can be held to the same meaning.

Dates, timestamps, durations and times of day all become seconds, whatever their unit, and a
spreadsheet's serial dates are plain numbers. So the values alone do not show that a column now
holds another kind of thing. Nor does a file for scoring always show whether `01/02/2024` is in
January, or `1,250` above a thousand, though the file for training did.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from aliquot._errors import InvalidTypeError
from aliquot.sources._source import Source, Spelling

# The kinds of column. Saved models hold these words, and error messages show them.
NUMBERS = "numbers"
CATEGORIES = "categories"
TIMESTAMPS = "dates or timestamps"
DURATIONS = "durations"
TIMES_OF_DAY = "times of day"

_ADVICE = {
    NUMBERS: ", since only true, false and numbers with an unmistakable decimal point are read",
    TIMESTAMPS: ", write ISO 8601 with a zone as in training, or for a CSV file give date_format=",
}

_NAMES_OF_UTC = "UTC", "Etc/UTC", "+00:00", "Z", "GMT"


class Meaning(NamedTuple):
    """What a column holds, and how it was written. Saved models hold the fields in this order."""

    kind: str
    """`NUMBERS`, `CATEGORIES`, `TIMESTAMPS`, `DURATIONS` or `TIMES_OF_DAY`."""
    zone: str | None = None
    """The time zone of timestamps: `"none"`, `"utc"` or `"other"`. Other columns have `None`."""
    delimiter: str | None = None
    """The delimiter of the CSV file that the column was read from, or `None` for other data."""
    style: str | None = None
    """The decimal mark, the order of a date's parts or the date format, if the file showed one."""


def meanings_of(source: Source) -> dict[str, Meaning]:
    """Return the meaning of each column of a table.

    No column comes out as `CATEGORIES`. The caller decides which columns are categorical.
    """
    spellings = source._spellings()
    meanings = {}
    for field in source.schema:
        kind = kind_of(field.type)
        spelling = spellings.get(field.name)
        if spelling is None:
            meanings[field.name] = Meaning(kind, _zone_of(field.type))
        else:
            meanings[field.name] = Meaning(kind, spelling.zone, spelling.delimiter, spelling.style)
    return meanings


def read_as_trained(source: Source, meanings: Mapping[str, Meaning]) -> Source:
    """Return a source that reads doubtful text as training did, and refuses a clash of time zones.

    The kinds are not compared here, since a column without values has only a guess of a type. Call
    `as_in_training` on each batch for that.
    """
    spellings = {
        name: Spelling(meaning.delimiter, meaning.style, meaning.zone)
        for name, meaning in meanings.items()
        if meaning.delimiter is not None
    }
    zones = {name.casefold(): meaning.zone for name, meaning in meanings.items() if meaning.zone}

    def held(part: Source) -> Source:
        part = part._with_spellings(spellings)
        if zones and part.schema is not None:
            _check_zones(part, zones)
        return part

    return source._with_each_part(held)


def as_in_training(name: str, column: Any, meaning: Meaning) -> Any:
    """Return an Arrow array as the kind of value that training had, or else raise an error."""
    if holds_text(column.type):
        return _values_of_text(name, column, meaning)
    kind = kind_of(column.type)
    if kind != meaning.kind and not is_blank(column):
        check_kind(name, kind, meaning.kind)
    return column


def _values_of_text(name: str, column: Any, meaning: Meaning) -> Any:
    import pyarrow as pa

    from aliquot.sources import _text_values  # it loads the CSV readers, which few tables need

    text = _text_values.text_of(column)
    if text.null_count == len(text):
        return pa.nulls(len(text))
    readers: dict[str, Callable[[Any], Any]] = {
        NUMBERS: partial(_text_values.numbers, decimal_mark=meaning.style),
        TIMESTAMPS: partial(_text_values.timestamps, zone=meaning.zone),
        TIMES_OF_DAY: _text_values.times_of_day,
    }
    example = text.drop_null()[0].as_py()
    read = readers.get(meaning.kind)
    if read:
        with suppress(pa.ArrowInvalid):
            return read(text)
        example = _text_values.first_unreadable(read, text)
    raise InvalidTypeError(
        f"column {name!r} holds text such as {example[:80]!r}, and held {meaning.kind} in "
        f"training; convert the column{_ADVICE.get(meaning.kind, '')}"
    )


def check_kind(name: str, kind: str, trained_kind: str) -> None:
    """Refuse a column that holds another kind of value than it did in training."""
    if kind != trained_kind:
        raise InvalidTypeError(
            f"column {name!r} holds {kind}, and held {trained_kind} in training; convert it"
        )


def is_blank(column: Any) -> bool:
    """Return whether an Arrow array has no values, in which case its type is only a guess."""
    n_values = column.is_null(nan_is_null=True).false_count
    return not n_values


def holds_text(arrow_type: Any) -> bool:
    """Return whether an Arrow type is text of any layout, or a dictionary of text."""
    from pyarrow import types

    if types.is_dictionary(arrow_type):
        arrow_type = arrow_type.value_type
    tests = types.is_string, types.is_large_string, types.is_string_view
    return any(is_type(arrow_type) for is_type in tests)


def kind_of(arrow_type: Any) -> str:
    """Return the kind of time that an Arrow type holds, or `NUMBERS` for every other type."""
    from pyarrow import types

    if types.is_dictionary(arrow_type):
        arrow_type = arrow_type.value_type
    if types.is_timestamp(arrow_type) or types.is_date(arrow_type):
        return TIMESTAMPS
    if types.is_duration(arrow_type):
        return DURATIONS
    if types.is_time(arrow_type):
        return TIMES_OF_DAY
    return NUMBERS


def _zone_of(arrow_type: Any) -> str | None:
    if not hasattr(arrow_type, "tz"):
        return None
    if arrow_type.tz is None:
        return "none"
    return "utc" if arrow_type.tz in _NAMES_OF_UTC else "other"


def _check_zones(source: Source, trained_zones: Mapping[str, str]) -> None:
    """Refuse timestamps that have no zone on one side, and a zone other than UTC on the other.

    A time without a zone is read as UTC. But if the other side has local times, it is probably a
    local time too, and would be hours off. The keys of `trained_zones` are case-folded names.
    """
    for name, meaning in meanings_of(source).items():
        trained_zone = trained_zones.get(name.casefold())
        if meaning.zone == "none" and trained_zone == "other":
            clash = "has no time zone, and had one in training"
        elif meaning.zone == "other" and trained_zone == "none":
            clash = "has a time zone, and had none in training"
        else:
            continue
        raise InvalidTypeError(f"column {name!r} {clash}; give both a zone, or neither")
