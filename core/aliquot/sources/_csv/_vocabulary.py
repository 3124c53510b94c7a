"""Reading the weights of a vocabulary, whose every line is a word and then its weight.

Only the last cell of a line is read. The word is neither split nor decoded, so it may hold
anything but a line break.
"""

import itertools
import re
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from aliquot._errors import InvalidValueError
from aliquot.sources._csv._blocks import Block, read_blocks, refuse_total
from aliquot.sources._csv._inference import infer_column, points_look_like_thousands
from aliquot.sources._csv._numbers import DECIMAL_MARKS, read_numbers
from aliquot.sources._file_options import Files

Lines: TypeAlias = dict[int, bytes]
"""The lines of a file that are not blank, under their numbers."""

# For each delimiter, the ends of lines whose weight seems to have unquoted thousands marks. Only
# the last group of digits would be read as the weight, which was hardly meant.
_UNQUOTED_THOUSANDS = {
    b",": re.compile(rb"(\d,0\d\d|[^\d,],[1-9]\d?\d?(,\d{3})+)$"),  # "1,061" or "the,1,161"
    b" ": re.compile(rb"(\d 0\d\d|\D [1-9]\d?\d?( \d{3}){2,})$"),  # "1 061" or "the 1 161 396"
}
_PANDAS_HEADER = b",0"  # pandas writes this above a series that has no name
_MAX_TITLE_LINES = 20
_SAMPLED_LINES = 1000  # The delimiter is judged by up to this many lines, evenly spaced.
_SAMPLED_WEIGHTS = 10_000  # The decimal mark is judged by up to this many weights.


def read_weights(options: Files) -> NDArray[np.float64]:
    """Return the last cell of each line that is not blank, as a number."""
    path = Path(options.path)
    lines = _read_lines(path, options)
    sample = list(lines.values())[:: len(lines) // _SAMPLED_LINES + 1]
    delimiter = options.delimiter.encode() if options.delimiter else _find_delimiter(sample)
    lines = {number: line for number, line in lines.items() if line.strip(delimiter + b" ")}
    lines = _without_title(lines, delimiter)
    if not lines:
        raise InvalidValueError(f"{path} has no words")
    if b"\0" in sample[0][:4]:  # as in UTF-16
        raise InvalidValueError(f"{path} is not UTF-8 text; give encoding=")

    cells = _weight_cells(lines, delimiter, sample)
    weights, is_bad = _parse_weights(cells, delimiter, options)
    if delimiter in _UNQUOTED_THOUSANDS and not options.delimiter:
        is_bad |= _are_hardly_meant(lines, delimiter)
    numbers = list(lines)
    if is_bad.any():
        number = numbers[is_bad.argmax()]
        shown = lines[number][-80:].decode(errors="replace")
        raise InvalidValueError(
            f"line {number:,} of {path}, {shown!r}, must end in {delimiter.decode()!r} and a "
            f"weight that is finite and not negative; if it is a title or a header, give "
            f"skip_rows={number}, and if the mark for thousands or between cells is in doubt, "
            "give decimal= or delimiter="
        )
    # "sum" is a word too, but a vocabulary would not end with its commonest word.
    if options.skip_footer is None and weights[-1] >= weights.max():
        refuse_total(path, Block(numbers[-1], lines[numbers[-1]]), delimiter.decode())
    return weights


def _read_lines(path: Path, options: Files) -> Lines:
    lines: Lines = {}
    for block in read_blocks(path, options, skip_lines=options.skip_rows or 0):
        numbered = enumerate(block.text.splitlines(), block.line)
        lines |= {number: line.strip(b" \x1a") for number, line in numbered if line.strip()}
    # A spreadsheet's empty columns leave delimiters at the end of every line.
    for delimiter in b",", b";", b"\t":
        if all(line.endswith(delimiter) for line in lines.values()):
            lines = {number: line.rstrip(delimiter) for number, line in lines.items()}
    return lines


def _find_delimiter(lines: list[bytes]) -> bytes:
    """Return the tab, semicolon or space that a number follows in most lines, or else the comma.

    The majority decides, so that a bad line is reported and does not change the choice.
    """
    for delimiter in b"\t", b";", b" ":
        split_lines = [line for line in lines if delimiter in line.strip(delimiter)]
        ends = [line.rpartition(delimiter)[2].strip(b'"') for line in split_lines]
        if delimiter == b" ":
            # In "route 66,5" the comma more likely ends the word than lies in a number.
            ends = [end for end in ends if b"," not in end]
        cells = _as_text(ends)
        is_number = pc.or_(read_numbers(cells, ".").is_valid(), read_numbers(cells, ",").is_valid())
        n_lines = sum(bool(line.strip(delimiter)) for line in lines)
        if 2 * is_number.true_count > n_lines:
            return delimiter
    return b","


def _without_title(lines: Lines, delimiter: bytes) -> Lines:
    """Drop the lines at the top that have no weight, if they are comments or a blank line follows.

    Any other such line could be a word that has lost its weight, and so stays to be an error.
    """
    top = list(itertools.islice(lines, _MAX_TITLE_LINES))
    cells = _as_text([_last_cell(lines[number], delimiter) for number in top])
    has_weight = read_numbers(cells, ".").is_valid().to_pylist()
    title = top[: has_weight.index(True)] if any(has_weight) else []
    if not title:
        return lines
    is_comment = all(lines[number].startswith((b"# ", b"sep=")) for number in title)
    has_gap_below = title[-1] + 1 not in lines
    if is_comment or has_gap_below:
        return {number: line for number, line in lines.items() if number > title[-1]}
    return lines


def _weight_cells(lines: Lines, delimiter: bytes, sample: list[bytes]) -> pa.Array:
    """Return the text of each line's weight, which is empty if the line has only a word."""
    has_words = 2 * sum(delimiter in line for line in sample) >= len(sample)
    if not has_words:  # the file is a list of weights alone
        return _as_text([_last_cell(line, delimiter) for line in lines.values()])
    return _as_text(
        [_last_cell(line, delimiter) if delimiter in line else b"" for line in lines.values()]
    )


def _parse_weights(
    cells: pa.Array, delimiter: bytes, options: Files
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Return the weights, and whether each is unusable or could be read in two ways."""
    column = infer_column(cells[:: len(cells) // _SAMPLED_WEIGHTS + 1], options)
    marks = column.spellings if column.kind == "number" else (".",)
    numbers = read_numbers(cells, marks[0]).cast("double", safe=False)
    weights = numbers.to_numpy(zero_copy_only=False)
    is_bad = ~((weights >= 0) & (weights < np.inf))
    if marks == DECIMAL_MARKS:  # the sample does not show which of them is the decimal mark
        points_are_doubtful = delimiter == b";" or points_look_like_thousands(cells)
        doubtful_mark = "[.,]" if points_are_doubtful else ","
        is_bad |= pc.match_substring_regex(cells, doubtful_mark).to_numpy(zero_copy_only=False)
    return weights, is_bad


def _are_hardly_meant(lines: Lines, delimiter: bytes) -> list[bool]:
    """Return whether each line has unquoted thousands marks, or is the header of pandas."""
    pattern = _UNQUOTED_THOUSANDS[delimiter]
    is_suspect = [bool(pattern.search(line)) for line in lines.values()]
    is_suspect[0] |= next(iter(lines.values())) == _PANDAS_HEADER
    return is_suspect


def _last_cell(line: bytes, delimiter: bytes) -> bytes:
    is_quoted = line.endswith(b'"') and line.count(b'"') > 1
    if is_quoted:
        return line.rsplit(b'"', 2)[1]
    return line.rpartition(delimiter)[2]


def _as_text(cells: list[bytes]) -> pa.Array:
    return pa.array([cell.decode(errors="replace").strip() for cell in cells], pa.string())
