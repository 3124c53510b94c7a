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
    """`"parquet"`, `"arrow"`, `"csv"` or `"npy"`. The rest of the options are for CSV."""
    delimiter: str | None = None
    decimal: str | None = None
    """`"."` or `","`."""
    date_format: str | None = None
    """As for `strptime`, if the dates do not show which is the day and which the month."""
    skip_rows: int | None = None
    """Lines above the header."""
    header: bool | None = None
    text_columns: Sequence[str] = ()
    """Columns to read as text, whatever they look like."""
    skip_footer: int | None = None
    """Lines below the table that are not blank, such as a total."""
    encoding: str = "utf-8"
    quoted_rows: bool = False
    """Whether a quoted cell may hold lines that look like rows of the table."""
    order: str | None = None
    """For any format: `"name"` reads `part-10` before `part-2`, and `"number"` after it.

    The default is by name, but where the two differ and the order matters, that is an error.
    """

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise InvalidTypeError(f"path must be text or a Path, not {self.path!r}")
        mark = "\t" if self.delimiter == "\\t" else self.delimiter  # as a shell passes it
        object.__setattr__(self, "delimiter", mark)
        if mark is not None and (not isinstance(mark, str) or len(mark) != 1 or mark in "\r\n"):
            raise InvalidValueError(f"delimiter must be one character, not {mark!r}")
        check_choice("decimal", "." if self.decimal is None else self.decimal, ".,")
        check_choice("order", "name" if self.order is None else self.order, ["name", "number"])
        if self.date_format is not None and "%" not in str(self.date_format):
            raise InvalidValueError(
                f"date_format must be like '%d/%m/%Y', not {self.date_format!r}"
            )
        check_integer("skip_rows", self.skip_rows or 0)
        check_integer("skip_footer", self.skip_footer or 0)
        try:
            "".encode(self.encoding)
        except (LookupError, TypeError) as error:
            raise InvalidValueError(f"unknown encoding {self.encoding!r}") from error


def matching(pattern: str | os.PathLike[str]) -> list[Path]:
    """Return the paths that a pattern matches, in order; none if it is a path that exists."""
    found = [] if Path(pattern).exists() else glob.glob(os.fspath(pattern), recursive=True)  # noqa: PTH207
    return sorted(map(Path, found))
