"""From what a user holds to a `Source`."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from aliquot._errors import InvalidTypeError
from aliquot._registry import Registry
from aliquot.sources._source import Source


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


def open_source(
    data: Any, columns: Sequence[str | int] | None = None, *, registry: Registry | None = None
) -> Source:
    """Return the `Source` that the first willing plugin makes of `data`, narrowed to `columns`."""
    source = data
    if not isinstance(source, Source):
        plugins = registry or Registry.default()
        source = plugins._first("aliquot_open_source", _checked, data=data, columns=columns)
    if not isinstance(source, Source):
        raise InvalidTypeError(
            f"cannot read rows from a {type(data).__name__}; give an array, a table, a path, "
            "an iterable of batches, or a function that returns one"
        )
    return source if columns is None else source.narrow(source.find(columns))


def _checked(answer: object) -> Source:
    if not isinstance(answer, Source):
        raise TypeError(f"it gave a {type(answer).__name__}, not a Source")
    return answer
