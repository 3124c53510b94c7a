"""Where the table is in a CSV file, and what separates its cells."""

import csv
import io
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from aliquot._errors import InvalidValueError, check_integer
from aliquot.sources._file_options import Files

_HEAD_BYTES = 1 << 20
_HEAD_ROWS = 200
_DELIMITERS = "\t;|,"
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


class Layout(NamedTuple):
    delimiter: str
    skip_lines: int
    """Lines above the first row of data."""
    names: list[str]
    """One for each cell of a row."""


class _Row(NamedTuple):
    cells: list[str]
    lines_before: int
    lines_through: int


def find_layout(path: Path, options: Files) -> Layout:
    """Read the top of a file, and return its layout, or raise an error that names the doubt."""
    with pa.input_stream(str(path)) as file:
        head = file.read(_HEAD_BYTES)
    try:
        text = (head if len(head) < _HEAD_BYTES else head[: head.rfind(b"\n")]).decode("utf-8-sig")
    except UnicodeError as error:
        raise InvalidValueError(f"{path} is not UTF-8 text; save it as that") from error
    skip = check_integer("skip_rows", options.skip_rows or 0)
    given = {"\\t": "\t"}.get(options.delimiter or "", options.delimiter)
    if given is not None and not (len(given) == 1 and given.isascii() and given not in '"\r\n'):
        raise InvalidValueError(f"delimiter must be one character, not {given!r}")
    try:
        tables = {each: _rows(text, each, skip) for each in given or _DELIMITERS}
    except csv.Error as error:
        raise InvalidValueError(f"cannot read {path}: {error}") from error
    delimiter = max(reversed(tables), key=lambda each: _fit(tables[each], each))
    if not (rows := tables[delimiter]):
        raise InvalidValueError(f"{path} has no rows")

    width = _width(rows)
    top = rows[0] if options.skip_rows is not None else _top(rows, width, path)
    cells = top.cells
    if options.header is False:
        return Layout(delimiter, top.lines_before, [f"f{i}" for i in range(len(cells))])
    numbered = cells == [str(i) for i in range(len(cells))] and len(cells) > 1  # as pandas does
    if options.header is None and not numbered and _has_numbers(cells):
        raise InvalidValueError(
            f"line {top.lines_through} of {path} has numbers where column names should be; give "
            "header=False (--no-header) if it is data, or header=True (--header) if not"
        )
    return Layout(delimiter, top.lines_through, cells)


def _rows(text: str, delimiter: str, skip: int) -> list[_Row]:
    """Return the first rows that are not blank."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    rows, before = [], 0
    for row in reader:
        if before >= skip and any(cells := [cell.strip() for cell in row]):
            rows.append(_Row(cells, before, reader.line_num))
        if len(rows) == _HEAD_ROWS:
            break
        before = reader.line_num
    return rows


def _width(rows: list[_Row]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _fit(rows: list[_Row], delimiter: str) -> tuple[int, bool]:
    """Rank a delimiter by the rows, the header among them, that it cuts to one width.

    A comma loses a tie, since it may be a decimal mark, unless neither cuts anything.
    """
    width = _width(rows)
    cut = sum(len(row.cells) == width > 1 for row in rows)
    return (cut, delimiter != ",") if 2 * cut > len(rows) else (0, delimiter == ",")


def _top(rows: list[_Row], width: int, path: Path) -> _Row:
    """Return the first row of the table: what is above it is a title, or a comment."""
    for row, following in zip(rows, [*rows[1:], None], strict=True):
        filled = sum(map(bool, row.cells))
        # A spreadsheet pads a title with empty cells; pandas leaves the first name empty.
        is_title = width > 1 and filled == 1 and bool(row.cells[0]) and following is not None
        if len(row.cells) == width and not is_title:
            if width == 1 and following and _is_late_header(rows, following):
                raise InvalidValueError(
                    f"cannot tell which line of {path} is the header; give skip_rows= (--skip-rows)"
                )
            return row
        if len(row.cells) > 1 and _has_numbers(row.cells):
            break
    raise InvalidValueError(
        f"line {row.lines_through} of {path} has {len(row.cells)} cells, but most have {width}; "
        "mend it, or give skip_rows= (--skip-rows) or delimiter= (--delimiter)"
    )


def _is_late_header(rows: list[_Row], second: _Row) -> bool:
    return (
        not _has_numbers(second.cells) and _has_numbers(rows[-1].cells) and len(second.cells[0]) > 4
    )


def _has_numbers(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in filled) >= len(filled)
