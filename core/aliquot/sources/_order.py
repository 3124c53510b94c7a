"""The order of a folder's files. pandas reads `part-10` before `part-2`, and Dask after it."""

import re
from itertools import pairwise
from pathlib import Path

from aliquot._errors import InvalidValueError
from aliquot.sources._source import Source

_NUMBER = re.compile(r"([0-9]+)")


def by_number(path: Path) -> list[list[str | int]]:
    """Return a key under which the numbers in names sort as numbers."""
    return list(map(_pieces, path.parts))


def doubt_of_order(paths: list[Path]) -> str | None:
    """Return two of these files, which are in name order, that their numbers would swap."""
    for earlier, later in pairwise(paths):
        pairs = zip(by_number(earlier), by_number(later), strict=False)
        one, other = next(((a, b) for a, b in pairs if a != b), ([], []))
        differ_in_numbers_alone = one[::2] == other[::2]
        if differ_in_numbers_alone and one > other:
            return f"{earlier} comes before or after {later}"
    return None


def in_known_order(source: Source, needed_for: str) -> Source:
    """Return a source whose rows are to be matched by position, unless their order is in doubt."""

    def checked(part: Source) -> Source:
        if part._doubt_of_order:
            raise InvalidValueError(
                f"the order of the rows matters for {needed_for}, and it is unclear whether "
                f"{part._doubt_of_order}; give aliquot.sources.Files(path, order='name') for "
                "before, or order='number' for after"
            )
        return part

    return source._with_each_part(checked)


def _pieces(name: str) -> list[str | int]:
    """Return the text and the numbers of a name in turn, starting and ending with text."""
    return [int(piece) if place % 2 else piece for place, piece in enumerate(_NUMBER.split(name))]
