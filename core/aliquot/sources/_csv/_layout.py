"""Where the table is in a CSV file, and what separates its cells."""

import csv
import io
import re
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from aliquot._errors import InvalidValueError
from aliquot.sources._csv._blocks import blocks
from aliquot.sources._file_options import Files

_HEAD_ROWS = 200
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
    if options.delimiter == '"' or not (options.delimiter or "").isascii():
        raise InvalidValueError(f"delimiter must be ASCII, and no quote: {options.delimiter!r}")
    with closing(blocks(path, options, skip=options.skip_rows or 0)) as parts:
        line, head = next(((line, text) for line, text in parts if text.strip()), (1, b""))
        text = (head + next(parts, (0, b""))[1][: 1 << 16]).decode(errors="replace")
    if "\0" in text[:4]:
        raise InvalidValueError(f"{path} is not UTF-8 text; give encoding= (--encoding)")
    tables = {each: _rows(text, each, line - 1) for each in options.delimiter or ",|;\t"}
    delimiter = max(tables, key=lambda each: _fit(tables[each], each))
    if not (rows := tables[delimiter]):
        raise InvalidValueError(f"{path} has no rows")
    top = 0 if options.skip_rows is not None else _top(rows, path, options.header is not False)
    cells, before, through = rows[top]
    if top and _may_be_of_the_table(rows[top - 1], rows[top:], delimiter):
        raise InvalidValueError(
            f"cannot tell if line {before} of {path} is a title, or a row that the next ones do "
            f"not fit; if a title, give skip_rows={before} (--skip-rows), and else check the "
            "delimiters and quotes"
        )
    if options.header is False:
        return Layout(delimiter, before, [f"f{i}" for i in range(len(cells))])
    if "\ufffd" in "".join(cells):
        raise InvalidValueError(f"{path} is not UTF-8 text; give encoding= (--encoding)")
    numbered = cells == [str(i) for i in range(len(cells))] and len(cells) > 1  # as pandas does
    if options.header is None and not numbered and _has_numbers(cells):
        raise InvalidValueError(
            f"line {through} of {path} has numbers where column names should be; give "
            "header=False (--no-header) if it is data, or header=True (--header) if not"
        )
    return Layout(delimiter, through, cells)


def _rows(text: str, delimiter: str, above: int) -> list[_Row]:
    """Return the first rows that are not blank."""
    reader, rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter), list[_Row]()
    with suppress(csv.Error):  # a cell that is too long for this module
        while len(rows) < _HEAD_ROWS:
            before, row = reader.line_num, next(reader, None)
            if row is None:
                break
            if any(cells := [cell.strip() for cell in row]):
                rows.append(_Row(cells, above + before, above + reader.line_num))
    return rows


def _width(rows: list[_Row]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _fit(rows: list[_Row], delimiter: str) -> tuple[float, bool]:
    """Rank a delimiter by the share of the rows, the header among them, that it cuts to one width.

    A comma loses a tie, since it may be a decimal mark, unless neither cuts anything.
    """
    width = _width(rows)
    cut = sum(len(row.cells) == width > 1 for row in rows) / max(len(rows), 1)
    return (cut, delimiter != ",") if cut > 0.5 else (0, delimiter == ",")


def _top(rows: list[_Row], path: Path, has_header: bool) -> int:
    """Return the place of the first row of the table: what is above it is a title, or a comment."""
    width = _width(rows)
    for place, (row, following) in enumerate(zip(rows, [*rows[1:], None], strict=True)):
        # A spreadsheet pads a title with empty cells; pandas leaves the first name empty.
        is_padded = width > 1 and row.cells[0] and not any(row.cells[1:])
        is_title = is_padded and has_header and following and not _has_numbers(row.cells)
        if len(row.cells) == width and not is_title:
            is_name = following and len(following.cells[0]) > 4 and not _has_numbers(following[0])
            if width == 1 and is_name and _has_numbers(rows[-1].cells):
                break
            return place
        if len(row.cells) > 1 and _has_numbers(row.cells):
            break
    raise InvalidValueError(
        f"cannot tell if line {row.lines_through} of {path} is the header: it has {len(row.cells)} "
        f"cells, and most have {width}; give skip_rows= (--skip-rows) or delimiter= (--delimiter)"
    )


def _may_be_of_the_table(title: _Row, table: list[_Row], delimiter: str) -> bool:
    """Return whether what was taken for a title could as well be a header, or data."""
    words, *rest = title.cells
    if title.lines_through < table[0].lines_before or words.startswith(("#", "sep=")):
        return False
    numeric = [any(map(_NUMBER.fullmatch, row.cells)) for row in table]
    if any(numeric) and not numeric[0]:  # names above numbers
        return False
    return any(rest) or (" " not in words and (bool(rest) or delimiter != ","))


def _has_numbers(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in filled) >= len(filled)
