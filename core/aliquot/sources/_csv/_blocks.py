"""Reading a file's text in blocks of whole rows."""

import re
from collections.abc import Generator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from aliquot._errors import InvalidValueError
from aliquot.sources._file_options import Files
from aliquot.sources._tables import reading

MAX_ROW_BYTES = 1 << 20

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
# All that a blank row may hold. DOS ends a text file with \x1a.
_BLANK = b" \t\r\n,;|\x1a"
# The first cell of a spreadsheet's row of totals: "Total", "Grand total:", "Summe".
_TOTAL = re.compile(rb"\W*((grand|sub)\W?)?(totals?|totale|totaal|sum|summe|gesamt)\W*", re.I)


class Block(NamedTuple):
    """Whole rows of a file, as UTF-8."""

    line: int
    """The number of the block's first line in the file, counted from 1."""
    text: bytes


EMPTY_BLOCK = Block(1, b"")


def read_blocks(
    path: Path,
    options: Files,
    size: int = MAX_ROW_BYTES,
    skip_lines: int = 0,
    delimiter: str | None = None,
) -> Generator[Block, None, None]:
    """Yield the rows between the skipped lines and the footer, about `size` bytes at a time.

    With a `delimiter`, a quoted cell may hold line breaks. Without one, every line is a row.
    """
    with reading(path), pa.input_stream(str(path)) as stored:
        file = pa.transcoding_input_stream(stored, options.encoding, "utf-8")
        pending = file.read(len(_BYTE_ORDER_MARK)).removeprefix(_BYTE_ORDER_MARK)
        line = 1
        is_last = False
        while not is_last:
            chunk = file.read(size)
            is_last = not chunk
            pending += chunk or b"\n"  # the last line may lack its line break
            lines_end = _end_of_lines(pending, options.skip_footer or 0)

            if line <= skip_lines:
                skipped = _first_lines(pending[:lines_end], skip_lines + 1 - line)
                line += _count_lines(skipped)
                pending = pending[len(skipped) :]
                lines_end -= len(skipped)

            rows_end = lines_end
            if delimiter and b'"' in pending:
                rows_end = _end_of_rows(pending, lines_end, delimiter)
            block = Block(line, pending[:rows_end])
            yield block
            line += _count_lines(block.text)
            pending = pending[rows_end:]

            has_open_quote = rows_end < lines_end
            if len(pending) > MAX_ROW_BYTES or (has_open_quote and is_last):
                cause = "a quote that is not closed" if has_open_quote else "over 1 MiB of text"
                raise InvalidValueError(f"the row at line {line:,} of {path} has {cause}")


def refuse_total(path: Path, last_block: Block, delimiter: str) -> None:
    """Raise an error if the last row of a file looks like a spreadsheet's total."""
    text = last_block.text.rstrip(_BLANK)
    row = text[_start_of_last_line(text) :]
    first_cell, _, _ = row.lstrip(_BLANK).partition(delimiter.encode())
    if _TOTAL.fullmatch(first_cell):
        line = last_block.line + _count_lines(text)
        shown = row[:60].decode(errors="replace")
        raise InvalidValueError(
            f"line {line:,} of {path}, {shown!r}, looks like a total; give skip_footer=1 "
            "(--skip-footer 1) to leave it out, or 0 to keep it"
        )


def _end_of_lines(text: bytes, footer_lines: int) -> int:
    """Return where the whole lines end, without the last `footer_lines` that are not blank."""
    # A carriage return at the very end may yet be followed by a line feed.
    end = _start_of_last_line(text.removesuffix(b"\r"))
    while footer_lines and end:
        end = _start_of_last_line(text[:end].rstrip(_BLANK))
        footer_lines -= 1
    return end


def _end_of_rows(text: bytes, lines_end: int, delimiter: str) -> int:
    """Return where the rows end that have all their quotes closed before `lines_end`.

    Arrow takes a quote that is never closed, and all the rows after it, for one cell. So a quoted
    cell must close on its own line, or else just before a delimiter or the end of a line.
    """
    cell_end = rf"{re.escape(delimiter)}\r\n"
    rows = rf"""
        (?:
            (?: [^"\r\n]++                             # text without quotes, as in: 12,nail
              | (?<=[^{cell_end}])"                    # a quote inside a cell, as in: 5" nail
              | "(?:[^"\r\n]++|"")*+"                  # a quoted cell on one line
              | "(?:[^"]++|"")*+"(?=[ ]*+[{cell_end}]) # a quoted cell of several lines
            )*+
            [\r\n]
        )*+
    """
    match = re.compile(rows.encode(), re.VERBOSE).match(text, 0, lines_end)
    assert match is not None  # the pattern also matches no rows at all
    return match.end()


def _first_lines(text: bytes, count: int) -> bytes:
    return b"".join(text.splitlines(keepends=True)[:count])


def _start_of_last_line(text: bytes) -> int:
    return max(text.rfind(b"\n"), text.rfind(b"\r")) + 1


def _count_lines(text: bytes) -> int:
    """Count the line breaks, each of which is LF, CR or CRLF."""
    count = text.count(b"\n")
    if b"\r" in text:
        count += text.count(b"\r") - text.count(b"\r\n")
    return count
