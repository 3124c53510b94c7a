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
    if b"\0" in text[:64]:
        raise InvalidValueError(f"{path} is not UTF-8 text; save it as that")
    numbered = enumerate(text.splitlines()[skip:], skip + 1)
    lines = {number: line.rstrip() for number, line in numbered if line.strip(b" \t,;\x1a")}
    if not lines:
        raise InvalidValueError(f"{path} has no words")
    mark = _delimiter_of(list(lines.values())) if delimiter is None else delimiter.encode()

    weights = np.empty(len(lines))
    for id, (number, line) in enumerate(lines.items()):
        field = line.rpartition(mark)[2].strip()
        try:
            weight = float(field[1:-1] if field[:1] == field[-1:] == b'"' else field)
        except ValueError:
            weight = math.nan
        grouped = delimiter is None and field[:1] == b"0" and _GROUPED.search(line)
        if not 0 <= weight < math.inf or grouped or (id == 0 and line == _PANDAS_HEADER):
            hint = f"; if it is a title or a header, give skip_rows={number}" * (id == 0)
            raise InvalidValueError(
                f"line {number} of {path}, {line[-80:].decode(errors='replace')!r}, must end in "
                f"{mark.decode()!r} and a weight: a finite number that is not negative, with a "
                f"decimal point and no thousands separator{hint}"
            )
        weights[id] = weight
    return weights


def _delimiter_of(lines: list[bytes]) -> bytes:
    """Go by most of the lines, so that a bad one is reported and does not turn the choice."""
    some = lines[:: len(lines) // 1000 + 1]
    for mark in b"\t", b";", b" ":
        ends = [line.rpartition(mark) for line in some]
        if 2 * sum(bool(found and _NUMBER.fullmatch(end)) for _, found, end in ends) > len(some):
            return mark
    return b","
