"""A file's text, in blocks of whole rows."""

import re
from collections.abc import Generator
from pathlib import Path

import pyarrow as pa

from aliquot._errors import InvalidValueError
from aliquot.sources._file_options import Files
from aliquot.sources._tables import reading

ROW_BYTES = 1 << 20  # a row must fit

# Arrow takes a quote that is never closed, and all the rows after it, for one cell. So a quoted
# cell must close on its own line, or else just before a delimiter or the end of a line.
_ROWS = rb"""(?:(?:[^"\r\n]++|(?<=[^D\r\n])"|"(?:[^"\r\n]++|"")*+"
    |"(?:[^"]++|"")*+"(?=[ ]*+[D\r\n]))*+[\r\n])*+"""
_TOTAL = re.compile(rb"\W*((grand|sub)\W?)?(totals?|totale|totaal|sum|summe|gesamt)\W*", re.I)
_BLANK = b" \t\r\n,;|\x1a"


def blocks(
    path: Path, options: Files, size: int = ROW_BYTES, skip: int = 0, delimiter: str | None = None
) -> Generator[tuple[int, bytes], None, None]:
    """Yield UTF-8 from below `skip` lines, about `size` bytes at a time, with its line's number.

    With a `delimiter`, a quoted cell may hold line breaks. Without one, every line is a row.
    """
    rows = re.compile(_ROWS.replace(b"D", re.escape(delimiter or ",").encode()), re.X)
    with reading(path), pa.input_stream(str(path)) as stored:
        file = pa.transcoding_input_stream(stored, options.encoding, "utf-8")
        text, line, more = file.read(3).removeprefix(b"\xef\xbb\xbf"), 1, True
        while more:
            text += (more := file.read(size)) or b"\n"
            end = whole = _without_footer(text, options.skip_footer or 0)
            if line <= skip:
                end = sum(map(len, text[:end].splitlines(True)[: skip + 1 - line]))
                line, text = line + _lines(text[:end]), text[end:]
                end = whole = whole - end
            if delimiter and b'"' in text:
                end = rows.match(text, 0, end).end()  # type: ignore[union-attr]
            yield line, text[:end]
            line, text = line + _lines(text[:end]), text[end:]
            if len(text) > ROW_BYTES or (end < whole and not more):
                cause = "a quote that is not closed" if end < whole else "over 1 MiB of text"
                raise InvalidValueError(f"the row at line {line:,} of {path} has {cause}")


def refuse_total(path: Path, line: int, text: bytes, delimiter: str) -> None:
    """Raise an error if the last row of a file's last block looks like a spreadsheet's total."""
    text = text.rstrip(_BLANK)
    row = text[_line_start(text) :]
    if _TOTAL.fullmatch(row.lstrip(_BLANK).partition(delimiter.encode())[0]):
        raise InvalidValueError(
            f"line {line + _lines(text):,} of {path}, {row[:60].decode(errors='replace')!r}, looks "
            "like a total; give skip_footer=1 (--skip-footer 1) to leave it out, or 0 to keep it"
        )


def _without_footer(text: bytes, rows: int) -> int:
    """Return where the whole lines end, less the last `rows` of them that are not blank."""
    end = _line_start(text.removesuffix(b"\r"))  # which a line feed may yet follow
    while rows and end:
        end, rows = _line_start(text[:end].rstrip(_BLANK)), rows - 1
    return end


def _line_start(text: bytes) -> int:
    return max(text.rfind(b"\n"), text.rfind(b"\r")) + 1


def _lines(text: bytes) -> int:
    returns = text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0
    return text.count(b"\n") + returns
