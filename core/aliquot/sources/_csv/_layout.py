"""Finding where the table starts in a CSV file, and what separates its cells."""

import csv
import io
import re
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from aliquot._errors import InvalidValueError
from aliquot.sources._csv._blocks import EMPTY_BLOCK, read_blocks
from aliquot.sources._file_options import Files

_DELIMITERS = ",|;\t"
_HEAD_ROWS = 200  # The layout is judged by this many rows at the top of the file.
_EXTRA_HEAD_BYTES = 1 << 16  # This much of the second block is read too.
_LONGEST_MISSING_WORD = len("null")
# A plain number with either decimal mark: "-12", "1,5", ".5e3".
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


class Layout(NamedTuple):
    """How the table of a CSV file is laid out."""

    delimiter: str
    skip_lines: int
    """The number of lines above the first row of data, the header included."""
    names: list[str]
    """The name of each cell of a row. A name may be empty."""


class _Row(NamedTuple):
    """A row near the top of a file. It has several lines if a quoted cell holds line breaks."""

    cells: list[str]
    lines_above: int
    last_line: int


def find_layout(path: Path, options: Files) -> Layout:
    """Read the top of a file, and return its layout, or raise an error that names the doubt."""
    if options.delimiter == '"' or not (options.delimiter or "").isascii():
        raise InvalidValueError(
            f"delimiter must be ASCII, and cannot be a quote; it is {options.delimiter!r}"
        )
    delimiter, rows = _read_head(path, options)
    if not rows:
        raise InvalidValueError(f"{path} has no rows")
    top = rows[0]
    if options.skip_rows is None:
        top = _row_below_title(rows, delimiter, path, has_header=options.header is not False)
    if options.header is False:
        names = [f"f{column}" for column in range(len(top.cells))]
        return Layout(delimiter, top.lines_above, names)
    _check_header(top, path, options)
    return Layout(delimiter, top.last_line, top.cells)


def encoding_error(path: Path) -> InvalidValueError:
    return InvalidValueError(f"{path} is not UTF-8 text; give encoding= (--encoding)")


def _read_head(path: Path, options: Files) -> tuple[str, list[_Row]]:
    """Return the delimiter that fits the top of a file best, and the rows that it gives there."""
    with closing(read_blocks(path, options, skip_lines=options.skip_rows or 0)) as blocks:
        first = next((block for block in blocks if block.text.strip()), EMPTY_BLOCK)
        second = next(blocks, EMPTY_BLOCK)
    text = (first.text + second.text[:_EXTRA_HEAD_BYTES]).decode(errors="replace")
    if "\0" in text[:4]:  # as in UTF-16
        raise encoding_error(path)
    rows_by_delimiter = {
        delimiter: _split_rows(text, delimiter, lines_above=first.line - 1)
        for delimiter in options.delimiter or _DELIMITERS
    }
    best = max(rows_by_delimiter, key=lambda each: _rank_delimiter(each, rows_by_delimiter[each]))
    return best, rows_by_delimiter[best]


def _split_rows(text: str, delimiter: str, lines_above: int) -> list[_Row]:
    """Return the first rows that are not blank. The file has `lines_above` lines above `text`."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    rows: list[_Row] = []
    lines_read = lines_above
    with suppress(csv.Error):  # a cell is too long for Python's reader
        for raw_cells in reader:
            last_line = lines_above + reader.line_num
            cells = [cell.strip() for cell in raw_cells]
            if any(cells):
                rows.append(_Row(cells, lines_read, last_line))
            if len(rows) == _HEAD_ROWS:
                break
            lines_read = last_line
    return rows


def _usual_width(rows: list[_Row]) -> int:
    """Return the commonest number of cells in a row. The greater number wins a tie."""
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _rank_delimiter(delimiter: str, rows: list[_Row]) -> tuple[float, bool]:
    """Rank a delimiter by the fraction of the rows that it cuts to one width, and then for ties.

    A comma loses a tie, since it may be a decimal mark. But if no delimiter cuts most of the rows,
    the comma wins.
    """
    width = _usual_width(rows)
    n_cut = sum(len(row.cells) == width for row in rows) if width > 1 else 0
    fraction_cut = n_cut / max(len(rows), 1)
    if fraction_cut > 0.5:
        return fraction_cut, delimiter != ","
    return 0, delimiter == ","


def _row_below_title(rows: list[_Row], delimiter: str, path: Path, has_header: bool) -> _Row:
    """Return the first row of the table, or raise an error if the title may belong to the table."""
    n_title_rows = _count_title_rows(rows, path, has_header)
    table = rows[n_title_rows:]
    if n_title_rows and _may_belong_to_table(rows[n_title_rows - 1], table, delimiter):
        line = table[0].lines_above
        raise InvalidValueError(
            f"cannot tell if line {line} of {path} is a title, or a row that the next ones do "
            f"not fit; if it is a title, give skip_rows={line} (--skip-rows), and otherwise check "
            "the delimiters and quotes"
        )
    return table[0]


def _count_title_rows(rows: list[_Row], path: Path, has_header: bool) -> int:
    """Return how many rows, of a title or of comments, are above the first of the usual width."""
    width = _usual_width(rows)
    for position, row in enumerate(rows):
        next_row = rows[position + 1] if position + 1 < len(rows) else None
        is_title = has_header and next_row is not None and _looks_like_padded_title(row)
        if len(row.cells) == width and not is_title:
            # In a file of one column, a title is as wide as the header.
            if width == 1 and next_row is not None and _may_name_numbers(next_row, rows[-1]):
                break
            return position
        if len(row.cells) > 1 and _is_mostly_numbers(row.cells):
            break  # this row is data, and must not be dropped as a title
    raise InvalidValueError(
        f"cannot tell if line {row.last_line} of {path} is the header: it has {len(row.cells)} "
        f"cells, and most have {width}; give skip_rows= (--skip-rows) or delimiter= (--delimiter)"
    )


def _looks_like_padded_title(row: _Row) -> bool:
    """Return whether a row is like `Sales report,,,`, which is how a spreadsheet saves a title."""
    first, *rest = row.cells
    return bool(first and rest) and not any(rest) and not _is_mostly_numbers(row.cells)


def _may_name_numbers(row: _Row, last_row: _Row) -> bool:
    """Return whether a row may be the header of a file whose one column holds numbers."""
    is_name = len(row.cells[0]) > _LONGEST_MISSING_WORD and not _is_mostly_numbers(row.cells)
    return is_name and _is_mostly_numbers(last_row.cells)


def _may_belong_to_table(title: _Row, table: list[_Row], delimiter: str) -> bool:
    """Return whether a row that was taken for a title could as well be a header, or data."""
    first, *rest = title.cells
    has_gap_below = title.last_line < table[0].lines_above
    if has_gap_below or first.startswith(("#", "sep=")):
        return False
    has_number = [any(map(_NUMBER.fullmatch, row.cells)) for row in table]
    if any(has_number) and not has_number[0]:
        return False  # the table has a header of its own: names above numbers
    if any(rest):
        return True
    # One word may be a name: that of the first column, as in "name,", or that of the only column,
    # whose cells hold what was taken for the delimiter, as in "tags" above "a;b".
    is_one_word = " " not in first
    return is_one_word and (bool(rest) or delimiter != ",")


def _check_header(header: _Row, path: Path, options: Files) -> None:
    """Raise an error if the names cannot be decoded, or may be a row of data."""
    names = header.cells
    if "\ufffd" in "".join(names):
        raise encoding_error(path)
    # pandas writes 0,1,2 above columns that have no names.
    is_numbered = len(names) > 1 and names == [str(column) for column in range(len(names))]
    if options.header is None and not is_numbered and _is_mostly_numbers(names):
        raise InvalidValueError(
            f"line {header.last_line} of {path} has numbers where column names should be; give "
            "header=False (--no-header) if it is data, or header=True (--header) if not"
        )


def _is_mostly_numbers(cells: list[str]) -> bool:
    """Return whether at least half of the cells that are not empty are numbers."""
    filled = [cell for cell in cells if cell]
    n_numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in filled)
    return 2 * n_numbers >= len(filled)
