"""A path, with options for reading it."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class Files:
    """A file or a folder of files, with the options for reading it that a bare path cannot give.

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
    """As for `strptime`, if dates are not ISO 8601."""
    skip_rows: int | None = None
    """Lines above the header."""
    header: bool | None = None
    text_columns: Sequence[str] = ()
    """Columns to read as text, whatever they look like."""
