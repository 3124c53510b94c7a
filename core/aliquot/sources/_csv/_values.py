"""From the text of a CSV column to its values.

Arrow would quietly take as text a column of numbers with one odd cell. Here that is an error, which
names the cell, and so is a cell that two spellings read differently.
"""

from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from aliquot._errors import InvalidValueError
from aliquot.sources._csv._spellings import are_written_as, booleans, numbers, plain_numbers, times
from aliquot.sources._file_options import Files
from aliquot.sources._source import Spelling

_MISSING = pa.array(["", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "\\n"])
_MISSING_TEXT = pa.array(["", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null"])
_READERS = {"number": numbers, "boolean": booleans, "time": times}
_ADVICE = {
    "number": "write it without units, give decimal= (--decimal)",
    "boolean": "write true or false",
    "time": "give date_format= (--date-format), such as '%d/%m/%Y'",
}
# Percentages and years of two digits are values, but it takes the user to say which.
_DOUBTFUL = {
    "number": r"^[-+]?[\d.,]+ ?%$",
    "time": r"^(\d\d?/\d\d?/|[0-3]\d\.[01]\d\.|\d\d?[- ][[:alpha:]]{3}[- ])\d\d( \d\d?:.*)?$",
}
_DECIMAL_POINT = r"^-?(0?|\d{4,})\.|\.(\d?\d?|\d{4,})($|\D)"  # and no mark of thousands
_DAY_AND_MONTH = r"^\d\d?[-/. ]+\d\d?[-/. ]+\d{4}"
_ZONE = r"(?i):\d\d(\.\d+)? ?([ap]m )?(Z|UTC|GMT|[+-][\d:]+)$"
_OFFSET = r":\d\d(\.\d+)? ?([apAP][mM] )?[+-][0:]*[1-9][\d:]*$"
_IP_ADDRESS = r"^([12]?\d?\d\.){3}[12]?\d?\d$"
# A column is text, such as ticket codes, if the cells that are not values pass both of these.
_DISTINCT_STRAYS, _SHARE_OF_STRAYS = 10, 0.05

USUALLY_POINT = ".", ","
"""The spellings of numbers that show no decimal mark, if `1.234` is to be read as a fraction."""
IN_DOUBT = ",", "."
"""Their spellings if `1.234` is to be an error."""


class Column(NamedTuple):
    """How a column's values are written."""

    kind: str = "text"
    spellings: tuple[str, ...] = ()
    """Those that its first values leave open."""
    type: pa.DataType = pa.string()
    missing_text: pa.Array = _MISSING_TEXT

    @classmethod
    def of_names(cls, names: pa.Array) -> "Column":
        """Return a column of text, in which none of these stands for a missing value."""
        return cls(missing_text=_MISSING_TEXT.filter(pc.invert(pc.is_in(_MISSING_TEXT, names))))

    @classmethod
    def of(cls, cells: pa.Array, options: Files) -> "Column":
        """Judge a column by cells of which none is missing."""
        given = {"number": options.decimal, "time": options.date_format}
        spellings = {
            "number": ".,",
            "boolean": [""],
            "time": ["dmy", "mdy", given["time"] or "dmy"],
        }
        if options.date_format and are_written_as(cells, options.date_format):  # as 20240304 is
            return cls("time", (options.date_format,), pa.timestamp("us"))
        with suppress(pa.ArrowInvalid):  # most columns, and quickly
            plain, marks = plain_numbers(cells), "." if share(cells, _DECIMAL_POINT) else ".,"
            return cls("number", tuple(options.decimal or marks), plain.type)
        for kind, reader in _READERS.items() if share(cells, _IP_ADDRESS) < 1 else ():
            read = {each: reader(cells, each) for each in spellings[kind]}
            best = min(read.values(), key=lambda values: values.null_count)
            odd = cells.filter(best.is_null())
            few = len(odd.unique()) <= _DISTINCT_STRAYS or len(odd) < _SHARE_OF_STRAYS * len(cells)
            fits = few and 2 * len(odd) < max(len(cells), 1)
            if fits or (kind in _DOUBTFUL and share(cells, _DOUBTFUL[kind]) > 0.5):
                left = tuple(each for each in read if read[each].null_count == len(odd))
                if left == (",",) and share(cells, r"\.") and not share(cells, r"\..*[.,]"):
                    left = (".",)  # 1,5 beside 1.234 may be two ways of writing a decimal mark
                return cls(kind, (chosen,) if (chosen := given.get(kind)) else left, best.type)
        return cls()

    def is_open(self, cells: pa.Array) -> bool:
        """Return whether its cells so far are none, or do not tell days from months."""
        return not len(cells) or (len(self.spellings) > 1 and share(cells, _DAY_AND_MONTH) > 0)

    def spelling(self, cells: pa.Array, delimiter: str) -> Spelling:
        """Return how it is written, as far as its first cells show."""
        style = self.spellings[0] if len(self.spellings) == 1 else None
        if self.kind != "time" or not len(cells):
            return Spelling(delimiter, style, None)
        zone = "utc" if share(cells, _ZONE) else "none"
        return Spelling(delimiter, style, "other" if share(cells, _OFFSET) else zone)

    def following(self, known: Spelling, cells: pa.Array, delimiter: str) -> "Column":
        """Return it with an earlier file's spelling, where its own cells leave room for that.

        A file with another delimiter comes from another program, and so may spell otherwise.
        """
        if known.style is None:
            return self
        if delimiter != known.delimiter:
            is_at_odds = known.style == "," and self.spellings == USUALLY_POINT
            return self._replace(spellings=IN_DOUBT) if is_at_odds else self
        if "%" in known.style and not times(cells, known.style).null_count:
            return Column("time", (known.style,), pa.timestamp("us"))
        return self._replace(spellings=(known.style,)) if known.style in self.spellings else self

    def parse(self, cells: pa.Array, place: str, first: int) -> pa.Array:
        """Return the values of some cells. An error names their `place`, and rows from `first`."""
        if self.kind == "text":
            cells = pc.utf8_trim_whitespace(cells)
            return pc.if_else(pc.is_in(cells, self.missing_text), None, cells)
        values = self._plain(cells)
        if values is None and (values := self._plain(cells := cleaned(cells))) is None:
            read = [_READERS[self.kind](cells, each) for each in self.spellings]
            least = min(each.null_count for each in read)
            values, *rivals = (each for each in read if each.null_count == least)
            faults, cause = pc.and_not(cells.is_valid(), values.is_valid()), "cannot be read"
            if rivals and not faults.true_count:
                faults = pc.not_equal(values.cast("string"), rivals[0].cast("string"))
                cause = "can be read in two ways"
            if (row := pc.index(faults, True).as_py()) >= 0:
                raise InvalidValueError(
                    f"{place} has {cells[row].as_py()[:80]!r} in row {first + row + 1:,} of the "
                    f"data, which {cause} as a {self.kind}; {_ADVICE[self.kind]}, name the column "
                    "in text_columns= (--text-column), or leave out a last row with skip_footer= "
                    "(--skip-footer)"
                )
        with suppress(pa.ArrowInvalid):  # else the batch has a wider type than the first had
            return values if self.type == pa.float64() else values.cast(self.type)
        return values

    def _plain(self, cells: pa.Array) -> pa.Array | None:
        """Return the values if they are all written as Arrow would write them, which is quick."""
        with suppress(pa.ArrowInvalid):
            if self.kind == "time" and "%" not in self.spellings[0]:
                return cells.cast(self.type)
            if self.spellings[0] == "." or (self.kind == "number" and not _has_points(cells)):
                return plain_numbers(cells)
        return None


def settled(columns: dict[str, Column], head: dict[str, pa.Array], mark: str) -> dict[str, Column]:
    """Let a column that does not show its own spelling follow the others."""
    sure = {name: c.spellings[0] for name, c in columns.items() if len(c.spellings) == 1}
    shown = {s for name, s in sure.items() if s in ".," or share(head[name], _DAY_AND_MONTH)}
    commas = [head[name] for name in sure if sure[name] == ","]
    has_commas = any(share(cells, ",") for cells in commas)
    is_grouped = any(share(cells, r"\.\d{3},") for cells in commas)
    for name, column in columns.items():
        left = tuple(shown & {*column.spellings})
        is_open = column.spellings == USUALLY_POINT
        # Points beside decimal commas are too often not thousands.
        is_doubtful = is_open and left == (",",) and not is_grouped
        if is_doubtful:
            is_likely_point = mark == "," and not has_commas
            columns[name] = column if is_likely_point else column._replace(spellings=IN_DOUBT)
        elif len(left) == 1:
            columns[name] = column._replace(spellings=left)
        elif is_open and (mark == ";" or look_like_thousands(head[name])):
            columns[name] = column._replace(spellings=IN_DOUBT)
    return columns


def look_like_thousands(cells: pa.Array) -> bool:
    """A program that wrote 69.540 as a fraction would have written 950 as 950.000."""
    return share(cells, r"^-?\d+$") > 0 and share(cells, r"\.\d\d0$") > 0


def _has_points(cells: pa.Array) -> bool:
    return bool(pc.match_substring(cells, ".").true_count)


def cleaned(cells: pa.Array) -> pa.Array:
    """Return cells without the spaces around them, and with null for what stands for no value."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), _MISSING), None, cells)


def share(cells: pa.Array, pattern: str) -> float:
    return float(pc.mean(pc.match_substring_regex(cells, pattern)).as_py() or 0)
