"""What a column meant in training, so that later data can be held to it.

Dates, timestamps, durations and times of day all become seconds, whatever their unit, and a
spreadsheet's serial dates are plain numbers. So the values alone do not show a change of kind.
"""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from aliquot._errors import InvalidTypeError
from aliquot.sources._source import Source, Spelling

NUMBERS = "numbers"
CATEGORIES = "categories"
TIMESTAMPS = "dates or timestamps"
_UTC = "UTC", "Etc/UTC", "+00:00", "Z", "GMT"


class Meaning(NamedTuple):
    kind: str
    """`"numbers"`, `"categories"`, `"dates or timestamps"`, `"durations"` or `"times of day"`."""
    zone: str | None = None
    """For timestamps: `"none"`, `"utc"` or `"other"`."""
    delimiter: str | None = None
    """That of the text file which the values were read from."""
    style: str | None = None
    """The decimal mark, the order of a date's parts, or the date format that they were read by."""


def kind_of(arrow_type: Any) -> str:
    """Return what a type holds, for a column that is not taken as categories."""
    from pyarrow import types

    plain = arrow_type.value_type if types.is_dictionary(arrow_type) else arrow_type
    if types.is_timestamp(plain) or types.is_date(plain):
        return TIMESTAMPS
    if types.is_duration(plain):
        return "durations"
    return "times of day" if types.is_time(plain) else NUMBERS


def meanings_of(source: Source, categorical: Collection[str] = ()) -> dict[str, Meaning]:
    """Return the meaning of each column of a table."""
    spellings = source._spellings()
    meanings = {}
    for field in source.schema:
        if field.name in categorical:
            meanings[field.name] = Meaning(CATEGORIES)
        elif spelling := spellings.get(field.name):
            meanings[field.name] = Meaning(kind_of(field.type), **spelling._asdict())
        else:
            meanings[field.name] = Meaning(kind_of(field.type), _zone_of(field.type))
    return meanings


def held_to(source: Source, meanings: Mapping[str, Meaning]) -> Source:
    """Return a source that settles its doubts as training did. Kinds are for `check_kind`."""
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


def check_kind(name: str, column: Any, meaning: Meaning) -> None:
    """Refuse an Arrow array whose values would be misread as those of training."""
    kind = kind_of(column.type)
    if kind != meaning.kind and not is_blank(column):
        raise InvalidTypeError(
            f"column {name!r} holds {kind}, and held {meaning.kind} in training; convert it, or "
            "for dates in a CSV file, give date_format="
        )


def is_blank(column: Any) -> bool:
    """Return whether an Arrow array has no values, in which case its type is only a guess."""
    return not column.is_null(nan_is_null=True).false_count


def _zone_of(arrow_type: Any) -> str | None:
    if not hasattr(arrow_type, "tz"):
        return None
    if arrow_type.tz is None:
        return "none"
    return "utc" if arrow_type.tz in _UTC else "other"


def _check_zones(source: Source, zones: Mapping[str, str]) -> None:
    """A time without a zone is read as UTC, which it hardly is beside times of another zone."""
    for name, meaning in meanings_of(source).items():
        if {meaning.zone, zones.get(name.casefold())} == {"none", "other"}:
            own, theirs = ("no", "one") if meaning.zone == "none" else ("a", "none")
            raise InvalidTypeError(
                f"column {name!r} has {own} time zone, and had {theirs} in training; "
                "give both a zone, or neither"
            )
