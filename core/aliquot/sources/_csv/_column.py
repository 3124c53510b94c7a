"""Turning the text of a CSV column into its values.

Arrow would quietly take a column of numbers with one odd cell as text. Here that is an error, which
names the cell. So is a cell that two spellings read differently.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from aliquot._errors import InvalidValueError
from aliquot.sources._csv._numbers import read_numbers, read_plain_numbers
from aliquot.sources._csv._times import has_offset, has_zone, is_format, read_times

# What stands for a missing number, boolean or time, in any letter case.
_MISSING = pa.array(["", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "\\n"])
# What stands for missing text. The list is shorter, since "None" or "Na" may be a name.
_MISSING_TEXT = pa.array(["", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null"])

# Both of these leave the decimal mark open. They differ in which mark comes first, because a batch
# of plain numbers is read without further checks if the first mark is the point.
USUALLY_POINT = ".", ","
"""The spellings of a column that shows no decimal mark, and in which `1.234` is a fraction."""
IN_DOUBT = ",", "."
"""The spellings of a column that shows no decimal mark, and in which `1.234` is an error."""


def _read_booleans(cells: pa.Array, _spelling: str) -> pa.Array:
    position = pc.index_in(pc.ascii_lower(cells), pa.array(["false", "true"]))
    return pc.equal(position, 1)


READERS: dict[str, Callable[[pa.Array, str], pa.Array]] = {
    "number": read_numbers,
    "boolean": _read_booleans,
    "time": read_times,
}
"""For each kind of value, the function that reads cells in a spelling, with null for the rest."""

_ADVICE = {
    "number": "empty it if it is missing, write it without units, give decimal= (--decimal)",
    "boolean": "write true or false",
    "time": "give date_format= (--date-format), such as '%d/%m/%Y'",
}


class Column(NamedTuple):
    """What a CSV column holds, and how its values are written."""

    kind: str = "text"
    """`"text"`, or one of the keys of `READERS`."""
    spellings: tuple[str, ...] = ()
    """The spellings that fit the column's first cells. Text has none."""
    type: pa.DataType = pa.string()
    missing_text: pa.Array = _MISSING_TEXT
    """The cells that are missing values, if the column holds text."""
    zone: str | None = None
    """For times, what the first cells have: `"none"`, `"utc"`, or `"other"` for any offset."""

    @classmethod
    def of_categories(cls, categories: pa.Array) -> "Column":
        """Return a column of text in which no category, not even `"NA"`, counts as missing."""
        is_category = pc.is_in(_MISSING_TEXT, categories)
        return cls(missing_text=_MISSING_TEXT.filter(pc.invert(is_category)))

    def with_spellings(self, *spellings: str) -> "Column":
        return self._replace(spellings=spellings)

    def parse(self, cells: pa.Array, label: str, first_row: int) -> pa.Array:
        """Return the values of some cells.

        An error calls the column `label`. The file has `first_row` rows of data above the cells.
        """
        if self.kind == "text":
            cells = pc.utf8_trim_whitespace(cells.fill_null(""))
            return pc.if_else(pc.is_in(cells, self.missing_text), None, cells)
        values = self._read_plain(cells)
        if values is None:
            cells = cleaned(cells)
            values = self._read_plain(cells)
        if values is None or self.zone == "other":  # Arrow's own cast takes no time with a zone
            self._refuse_mixed_zones(cells, label, first_row)
        if values is None:
            values = self._read_in_best_spelling(cells, label, first_row)
        return self._cast_if_lossless(values)

    def _read_plain(self, cells: pa.Array) -> pa.Array | None:
        """Return the values if Arrow's own cast, which is quick, can read them all."""
        spelling = self.spellings[0]
        with suppress(pa.ArrowInvalid):
            if self.kind == "time" and not is_format(spelling):
                return cells.cast(self.type)
            if self.kind == "number" and (spelling == "." or not _has_points(cells)):
                return read_plain_numbers(cells)
        return None

    def _read_in_best_spelling(self, cells: pa.Array, label: str, first_row: int) -> pa.Array:
        """Read the cells in the spelling that fits most of them.

        Raise an error if a cell does not fit it, or if another that fits gives a different value.
        """
        readings = [READERS[self.kind](cells, spelling) for spelling in self.spellings]
        fewest_nulls = min(reading.null_count for reading in readings)
        values, *rivals = (reading for reading in readings if reading.null_count == fewest_nulls)

        is_faulty = pc.and_not(cells.is_valid(), values.is_valid())
        fault = "cannot be read"
        if rivals and not is_faulty.true_count:
            is_faulty = pc.not_equal(values.cast("string"), rivals[0].cast("string"))
            fault = "can be read in two ways"
        row = pc.index(is_faulty, True).as_py()
        if row >= 0:
            raise InvalidValueError(
                f"{label} has {cells[row].as_py()[:80]!r} in row {first_row + row + 1:,} of the "
                f"data, which {fault} as a {self.kind}; {_ADVICE[self.kind]}, name the column "
                "in text_columns= (--text-column), or leave out a last row with skip_footer= "
                "(--skip-footer)"
            )
        return values

    def _refuse_mixed_zones(self, cells: pa.Array, label: str, first_row: int) -> None:
        """Refuse times without a zone beside local times, since they would be read as UTC."""
        if self.zone == "other":
            is_odd = pc.and_not(pc.match_substring(cells, ":"), has_zone(cells))
        elif self.zone == "none":
            is_odd = has_offset(cells)
        else:
            return
        row = pc.index(is_odd, True).as_py()
        if row >= 0:
            raise InvalidValueError(
                f"{label} has {cells[row].as_py()[:80]!r} in row {first_row + row + 1:,} of the "
                "data, and so has times both with a zone and without; give all a zone, or none"
            )

    def _cast_if_lossless(self, values: pa.Array) -> pa.Array:
        """Give values the column's type, unless they need a wider one, as long ids do."""
        if self.type == pa.float64():
            return values
        try:
            return values.cast(self.type)
        except pa.ArrowInvalid:
            return values


def cleaned(cells: pa.Array) -> pa.Array:
    """Return cells without the spaces around them, and with null for each missing value."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), _MISSING), None, cells)


def _has_points(cells: pa.Array) -> bool:
    return bool(pc.match_substring(cells, ".").true_count)
