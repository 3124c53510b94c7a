"""A path, with options for reading it."""

import glob
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from aliquot._errors import InvalidTypeError, InvalidValueError, check_choice, check_integer


@dataclass(frozen=True)
class Files:
    """A file, a folder or a pattern such as `"logs/*.csv"`, with options for reading it.

    Each option that is `None` is worked out from the files, or is an error if that is ambiguous.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    format: str | None = None
    """The format: `"parquet"`, `"arrow"`, `"csv"` or `"npy"`.

    The other options, except `order`, are for CSV.
    """
    delimiter: str | None = None
    """The character between the cells of a row."""
    decimal: str | None = None
    """The decimal mark: `"."` or `","`."""
    date_format: str | None = None
    """A `strptime` format, for dates that do not show which is the day and which the month."""
    skip_rows: int | None = None
    """The number of lines above the header."""
    header: bool | None = None
    """Whether the first row holds the columns' names."""
    text_columns: Sequence[str] = ()
    """The columns to read as text, whatever they look like."""
    skip_footer: int | None = None
    """The number of lines below the table, such as a total. Blank lines do not count."""
    encoding: str = "utf-8"
    quoted_rows: bool = False
    """Whether a quoted cell may hold lines that look like rows of the table."""
    order: str | None = None
    """The order of the files: `"name"` reads `part-10` before `part-2`, and `"number"` after it.

    The default is by name, but where the two differ and the order matters, that is an error.
    """

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise InvalidTypeError(f"path must be text or a Path, not {self.path!r}")
        if self.delimiter == "\\t":  # a shell passes a tab as these two characters
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and not _is_one_character(self.delimiter):
            raise InvalidValueError(f"delimiter must be one character, not {self.delimiter!r}")
        if self.decimal is not None:
            check_choice("decimal", self.decimal, [".", ","])
        if self.order is not None:
            order = check_choice("order", self.order, ["name", "number"])  # in any letter case
            object.__setattr__(self, "order", order)
        if self.date_format is not None and "%" not in str(self.date_format):
            raise InvalidValueError(
                f"date_format must be like '%d/%m/%Y', not {self.date_format!r}"
            )
        if "%Z" in (self.date_format or ""):
            raise InvalidValueError(
                "date_format cannot read names of zones (%Z); write offsets such as -05:00, or "
                "put the name itself in the format to read the times as they are written"
            )
        check_integer("skip_rows", self.skip_rows or 0)
        check_integer("skip_footer", self.skip_footer or 0)
        try:
            "".encode(self.encoding)
        except (LookupError, TypeError) as error:
            raise InvalidValueError(f"unknown encoding {self.encoding!r}") from error


def expand_pattern(pattern: str | os.PathLike[str]) -> list[Path]:
    """Return the paths that a pattern matches, in order. A path that exists is not a pattern."""
    if Path(pattern).exists():
        return []
    matches = glob.glob(os.fspath(pattern), recursive=True)  # noqa: PTH207
    return sorted(map(Path, matches))


def _is_one_character(delimiter: object) -> bool:
    return isinstance(delimiter, str) and len(delimiter) == 1 and delimiter not in "\r\n"
