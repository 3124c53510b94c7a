"""The order of a folder's files. pandas reads `part-10` before `part-2`, and Dask after it."""

import re
from itertools import pairwise
from pathlib import Path
from typing import TypeAlias

from aliquot._errors import InvalidValueError
from aliquot.sources._source import Source

_DIGITS = re.compile(r"([0-9]+)")

_Pieces: TypeAlias = list[str | int]
"""A name's text and numbers in turn, from text to text: `["part-", 10, ".csv"]`."""


def number_order_key(path: Path) -> list[_Pieces]:
    """Return a sort key under which `part-2` comes before `part-10`."""
    return [_split_name(name) for name in path.parts]


def find_disputed_pair(paths: list[Path]) -> tuple[Path, Path] | None:
    """Return two of these files, which are sorted by name, that sorting by number would swap."""
    for earlier, later in pairwise(paths):
        if _numbers_disagree(earlier, later):
            return earlier, later
    return None


def in_known_order(source: Source, needed_for: str) -> Source:
    """Return the source, for matching its rows by position, or raise if their order is in doubt.

    `needed_for` tells the user what the rows are matched with. A later part of a series of batches
    is checked when it is reached, so the returned source is the one to read.
    """

    def checked(part: Source) -> Source:
        if part._disputed_files is not None:
            earlier, later = part._disputed_files
            raise InvalidValueError(
                f"the order of the rows matters for {needed_for}, and it is unclear whether "
                f"{earlier} comes before or after {later}; give "
                "aliquot.sources.Files(path, order='name') for before, or order='number' for after"
            )
        return part

    return source._with_each_part(checked)


def _numbers_disagree(earlier: Path, later: Path) -> bool:
    """Return whether two paths first differ in numbers alone, and those of `earlier` are greater.

    Names that differ in their text too, as random ids do, are not taken for a numbered series.
    """
    for first, second in zip(number_order_key(earlier), number_order_key(later), strict=False):
        if first != second:
            has_same_text = first[::2] == second[::2]
            return has_same_text and first > second
    return False


def _split_name(name: str) -> _Pieces:
    pieces = _DIGITS.split(name)  # the runs of digits are at the odd positions
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)]
