"""Reading the weights of a vocabulary file. Its words are never decoded, so any script will do."""

import codecs
import math
import os
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidValueError, check_integer

_NUMBER = re.compile(rb' *"?[-+]?[\d.,]*\d([eE][-+]?\d+)?"?')
# Lines that could be read, but were hardly meant as they would be.
_GROUPED = re.compile(rb'\d,0\d\d"?$')
_PANDAS_HEADER = b",0"


def read_weights(
    path: str | os.PathLike[str], delimiter: str | None, skip_rows: int
) -> NDArray[np.float64]:
    """Return the last field of each line that is not blank."""
    skip = check_integer("skip_rows", skip_rows)
    if not (delimiter is None or (isinstance(delimiter, str) and len(delimiter) == 1)):
        raise InvalidValueError(f"delimiter must be one character, not {delimiter!r}")
    try:
        text = Path(path).read_bytes().removeprefix(codecs.BOM_UTF8)
    except (OSError, TypeError) as error:
        raise InvalidValueError(f"cannot read the vocabulary {path!r}: {error}") from error
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InvalidValueError(f"{path} is not UTF-8 text; save it as that")
    numbered = enumerate(text.splitlines()[skip:], skip + 1)
    lines = {number: line.strip(b" \x1a") for number, line in numbered if line.strip()}
    for end in b",", b";", b"\t":  # a spreadsheet's empty columns
        if all(line.endswith(end) for line in lines.values()):
            lines = {number: line.rstrip(end) for number, line in lines.items()}
    some = list(lines.values())[:: len(lines) // 1000 + 1]
    mark = _delimiter_of(some) if delimiter is None else delimiter.encode()
    # A spreadsheet saves an empty row as its delimiters.
    lines = {number: line for number, line in lines.items() if line.strip(mark + b" ")}
    if not lines:
        raise InvalidValueError(f"{path} has no words")
    has_words = 2 * sum(mark in line for line in some) >= len(some)

    weights = np.empty(len(lines))
    for id, (number, line) in enumerate(lines.items()):
        field = line.rpartition(mark)[2].strip() if mark in line or not has_words else b""
        try:
            weight = float(field[1:-1] if field[:1] == field[-1:] == b'"' else field)
        except ValueError:
            weight = math.nan
        grouped = delimiter is None and field[:1] == b"0" and _GROUPED.search(line)
        if not 0 <= weight < math.inf or grouped or (id == 0 and line == _PANDAS_HEADER):
            hint = (
                f"; if it is a title or a header, give skip_rows={number}; or give delimiter="
                * (id == 0)
            )
            raise InvalidValueError(
                f"line {number} of {path}, {line[-80:].decode(errors='replace')!r}, must end in "
                f"{mark.decode()!r} and a weight: a finite number that is not negative, with a "
                f"decimal point and no thousands separator{hint}"
            )
        weights[id] = weight
    return weights


def _delimiter_of(lines: list[bytes]) -> bytes:
    """Go by most of the lines, so that a bad one is reported and does not turn the choice."""
    for mark in b"\t", b";", b" ":
        cuts = [line.rpartition(mark) for line in lines if line.strip(mark)]
        # After a space, a comma more likely ends a word such as "route 66" than lies in a number.
        ends = [end for _, found, end in cuts if found and (mark != b" " or b"," not in end)]
        if 2 * sum(bool(_NUMBER.fullmatch(end)) for end in ends) > len(cuts):
            return mark
    return b","
