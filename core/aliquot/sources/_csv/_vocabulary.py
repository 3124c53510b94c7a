"""A vocabulary: CSV whose last cell is a weight. Its word is neither split nor decoded."""

import itertools
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from aliquot._errors import InvalidValueError
from aliquot.sources._csv._blocks import blocks, refuse_total
from aliquot.sources._csv._spellings import numbers
from aliquot.sources._csv._values import Column, look_like_thousands
from aliquot.sources._file_options import Files

# Lines that could be read, but were hardly meant so: thousands that are not quoted.
_GROUPED = {
    b",": re.compile(rb"(\d,0\d\d|[^\d,],[1-9]\d?\d?(,\d{3})+)$"),
    b" ": re.compile(rb"(\d 0\d\d|\D [1-9]\d?\d?( \d{3}){2,})$"),
}
_MOST_TITLE_LINES = 20
_PANDAS_HEADER = b",0"


def read_weights(options: Files) -> NDArray[np.float64]:
    """Return the last cell of each line that is not blank."""
    path, lines = Path(options.path), dict[int, bytes]()
    for first, text in blocks(path, options, skip=options.skip_rows or 0):
        numbered = enumerate(text.splitlines(), first)
        lines |= {number: line.strip(b" \x1a") for number, line in numbered if line.strip()}
    for end in b",", b";", b"\t":  # a spreadsheet's empty columns
        if all(line.endswith(end) for line in lines.values()):
            lines = {number: line.rstrip(end) for number, line in lines.items()}
    some = list(lines.values())[:: len(lines) // 1000 + 1]
    mark = options.delimiter.encode() if options.delimiter else _delimiter_of(some)
    lines = {number: line for number, line in lines.items() if line.strip(mark + b" ")}
    lines = _below_title(lines, mark)
    if not lines:
        raise InvalidValueError(f"{path} has no words")
    if b"\0" in some[0][:4]:
        raise InvalidValueError(f"{path} is not UTF-8 text; give encoding=")
    has_words, places = 2 * sum(mark in line for line in some) >= len(some), list(lines)
    cells = _text([_last(line, mark) * (mark in line or not has_words) for line in lines.values()])

    spellings = Column.of(cells[:: len(cells) // 10_000 + 1], options).spellings
    marks = [each for each in spellings if each in (".", ",")] or ["."]
    weights, *rival = (numbers(cells, each).cast("double", safe=False) for each in marks)
    weights = weights.to_numpy(zero_copy_only=False)
    bad = ~((weights >= 0) & (weights < np.inf))
    if rival:
        doubtful = "[.,]" if mark == b";" or look_like_thousands(cells) else ","
        bad |= pc.match_substring_regex(cells, doubtful).to_numpy(zero_copy_only=False)
    if mark in _GROUPED and not options.delimiter:
        bad |= [bool(_GROUPED[mark].search(line)) for line in lines.values()]
        bad[0] |= lines[places[0]] == _PANDAS_HEADER
    if bad.any():
        number = places[bad.argmax()]
        raise InvalidValueError(
            f"line {number:,} of {path}, {lines[number][-80:].decode(errors='replace')!r}, must "
            f"end in {mark.decode()!r} and a weight that is finite and not negative; for a title "
            f"or a header give skip_rows={number}, and for marks of thousands or of cells that "
            "are in doubt, decimal= or delimiter="
        )
    # "sum" is a word too, but a vocabulary would not end with its commonest one.
    if options.skip_footer is None and weights[-1] >= weights.max():
        refuse_total(path, places[-1], lines[places[-1]], mark.decode())
    return np.asarray(weights)


def _below_title(lines: dict[int, bytes], mark: bytes) -> dict[int, bytes]:
    """Drop lines at the top that have no weight, and are comments or end at a blank line.

    Any other could be a word that has lost its weight, and so is an error.
    """
    top = list(itertools.islice(lines.items(), _MOST_TITLE_LINES))
    weighted = numbers(_text([_last(line, mark) for _, line in top]), ".").is_valid().to_pylist()
    title = top[: weighted.index(True)] if any(weighted) else []
    comments = all(line.startswith((b"# ", b"sep=")) for _, line in title)
    if title and (comments or title[-1][0] + 1 not in lines):
        return {number: line for number, line in lines.items() if number > title[-1][0]}
    return lines


def _last(line: bytes, mark: bytes) -> bytes:
    if line.endswith(b'"') and line.count(b'"') > 1:
        return line.rsplit(b'"', 2)[1]
    return line.rpartition(mark)[2]


def _text(cells: list[bytes]) -> pa.Array:
    return pa.array([cell.decode(errors="replace").strip() for cell in cells], pa.string())


def _delimiter_of(lines: list[bytes]) -> bytes:
    """Go by most of the lines, so that a bad one is reported and does not turn the choice."""
    for mark in b"\t", b";", b" ":
        ends = [line.rpartition(mark)[2].strip(b'"') for line in lines if mark in line.strip(mark)]
        # After a space, a comma more likely ends a word such as "route 66" than lies in a number.
        cells = _text([end for end in ends if mark != b" " or b"," not in end])
        read = pc.or_(*(numbers(cells, decimal).is_valid() for decimal in ".,"))
        if 2 * read.true_count > sum(bool(line.strip(mark)) for line in lines):
            return mark
    return b","
