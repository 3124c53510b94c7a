"""From the text of a CSV column to its values.

Arrow would fix a column's type from the first rows, and quietly take as text a column of numbers
with one odd cell. Here that is an error, which names the cell.
"""

from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from aliquot.sources._file_options import Files

Kind = Literal["number", "boolean", "time", "text"]

_MISSING = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"])
_MISSING_TEXT = pa.array(["", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null"])
_LOOKS: dict[Kind, str] = {
    "time": r"^(\d{1,4}[-/. ](\d{1,2}|[a-z]{3,9})[-/. ]\d{2,4}|[a-z]{3,9} \d{1,2},? \d{4})(\D.*)?$",
    "number": r"^[(+\x{2212}-]?[$€£]? ?-?[\d.,][\d.,'\x{2019}\x{a0}\x{202f} ]*"
    r"(e[+-]?\d+)? ?[%€)-]?$|^-?inf$",
    "boolean": r"^(true|false)$",
}
_DECIMAL_COMMA = r"^-?(\d+,(\d{1,2}|\d{4,})|(0|\d{4,}),\d+)$"  # 1,234 alone could be a thousand
_DECIMAL_POINT = r"^-?\d*\.\d+$"

ADVICE = {
    "number": "write it without units or thousands marks, give decimal= (--decimal)",
    "boolean": "write true or false",
    "time": "give date_format= (--date-format), such as '%d/%m/%Y'",
}


@dataclass(frozen=True)
class Spelling:
    """How the values of a table's columns are written."""

    kinds: dict[str, Kind]
    decimal: str
    date_format: str | None

    @classmethod
    def of(cls, head: pa.RecordBatch, text: list[str], options: Files) -> "Spelling":
        """Judge each column by what most of its first values look like."""
        kinds: dict[str, Kind] = {}
        commas = points = False
        for name, column in zip(head.schema.names, head.columns, strict=True):
            cells = _cleaned(column).drop_null()
            shares = {kind: _share(cells, look) for kind, look in _LOOKS.items()}
            kinds[name] = next((kind for kind, share in shares.items() if share > 0.5), "text")
            if name in text or not len(cells):
                kinds[name] = "text" if name in text else "number"
            elif kinds[name] == "number":
                commas |= _share(cells, _DECIMAL_COMMA) > 0
                points |= _share(cells, _DECIMAL_POINT) > 0
        decimal = options.decimal or ("," if commas and not points else ".")
        return cls(kinds, decimal, options.date_format)

    def parse(self, name: str, column: pa.Array) -> pa.Array:
        """Return a column's values, or raise `ArrowInvalid`."""
        kind = self.kinds[name]
        if kind == "text":
            column = pc.utf8_trim_whitespace(column)
            return pc.if_else(pc.is_in(column, _MISSING_TEXT), None, column)
        if kind == "boolean":
            return _cleaned(column).cast(pa.bool_())
        if kind == "time":
            return self._times(_cleaned(column))
        if self.decimal == ",":  # a point would then group thousands, which is too easily wrong
            column = pc.replace_substring(pc.replace_substring(column, ".", "?"), ",", ".")
        try:
            return column.cast(pa.float64())
        except pa.ArrowInvalid:
            return _cleaned(column).cast(pa.float64())

    def first_fault(self, name: str, column: pa.Array) -> int:
        """Return the first row that `parse` refuses, by bisection."""
        good, bad = 0, len(column)
        while bad - good > 1:
            middle = (good + bad) // 2
            try:
                self.parse(name, column[:middle])
                good = middle
            except pa.ArrowInvalid:
                bad = middle
        return good

    def _times(self, column: pa.Array) -> pa.Array:
        if self.date_format and _share(column.drop_null(), r"^\d{4}-\d\d-\d\d") < 1:
            return pc.strptime(column, self.date_format, "us").cast(pa.timestamp("us"))
        column = pc.replace_substring_regex(column, r"^(\d{4})[/.](\d\d)[/.](\d\d)", r"\1-\2-\3")
        column = pc.replace_substring_regex(column, r"(\.\d{6})\d+", r"\1")
        zoned = pc.match_substring_regex(column, r":\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)$")
        in_utc = pc.if_else(zoned, column, None).cast(pa.timestamp("us", "UTC"))
        plain = pc.if_else(zoned, None, column).cast(pa.timestamp("us"))
        return pc.coalesce(in_utc.cast(plain.type), plain)


def _cleaned(column: pa.Array) -> pa.Array:
    column = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.is_in(pc.ascii_lower(column), _MISSING), None, column)


def _share(cells: pa.Array, pattern: str) -> Any:
    return pc.mean(pc.match_substring_regex(cells, pattern, ignore_case=True)).as_py() or 0
