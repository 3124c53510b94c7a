"""Finding a threshold among the rows' scores, from integer histograms and with no sort.

Floats that are not negative are ordered as their bits are. Three histograms, each of the bucket
that the last one chose, narrow the threshold to one part in 2**22. Scores that close count as tied.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidTypeError, InvalidValueError
from aliquot.backends import Array, Backend
from aliquot.backends._base import UNSUMMED_BITS
from aliquot.rows._protocol import Block, Request

Scores = Callable[[Block], Array]
Floats = NDArray[np.float64]

_SHIFTS = (52, 41, 30)
_LARGEST = 1e280  # leaves room to add up 2**62 of them


class Threshold(NamedTuple):
    """The narrow range `[low, high)` of scores, and what lies around it."""

    low: float
    high: float
    above: int
    """Rows that score `high` or more."""
    tied: int
    below: int
    rest: float
    """The sum of the scores under `high`."""


def find_threshold(
    request: Request, scores: Scores, kept: Callable[[Floats, Floats, Floats], Floats], rate: float
) -> Threshold:
    """Return the highest threshold that keeps the share `rate` of the rows, or else zero.

    `kept(threshold, rows at or above it, sum of the scores below it)` must fall as it rises.
    """
    low, above, below, rest = 0, 0, 0, 0.0
    for shift in _SHIFTS:
        counts, offsets = request.reduce(
            lambda block, low=low, shift=shift: request.backend.tally(scores(block), low, shift)  # type: ignore[misc]
        )
        held = np.union1d([0], np.flatnonzero(counts))
        counts, edges = counts[held], (low + (held << shift)).view(np.float64)
        sums = counts * edges + offsets[held] * np.ldexp(np.spacing(edges), UNSUMMED_BITS)
        at_least = above + np.cumsum(counts[::-1])[::-1]
        under = rest + np.append(0, np.cumsum(sums)[:-1])
        size = rate * (at_least[0] + below)
        with np.errstate(all="ignore"):
            at = np.flatnonzero(kept(edges, at_least, under) >= size).max(initial=0)
        low += int(held[at]) << shift
        above, below = int(at_least[at] - counts[at]), below + int(counts[:at].sum())
        rest = float(under[at])
    ends = np.array([low, low + (1 << shift)]).view(np.float64).tolist()
    return Threshold(ends[0], ends[1], above, int(counts[at]), below, rest + float(sums[at]))


def checked(backend: Backend, name: str, score: Scores) -> Scores:
    """Return `score`, refusing bad values, and computed once where the table is one block."""

    @lru_cache(maxsize=1)
    def scores(block: Block) -> Array:
        values = score(block)
        if len(values) and not (float(values.min()) >= 0 and float(values.max()) <= _LARGEST):
            row = int(backend.xp.flatnonzero(~((values >= 0) & (values <= _LARGEST)))[0])
            raise InvalidValueError(
                f"the {name} of row {block.start + row} is {float(values[row])}; "
                f"it must lie between 0 and {_LARGEST:g}"
            )
        return values

    return scores


def numbers(column: Array, name: str) -> Array:
    """Return a column of real numbers as `(rows, targets)`."""
    if column.dtype.kind not in "fiub" or column.ndim > 2:
        raise InvalidTypeError(
            f"{name} must be numbers in 1 or 2 axes, not {column.dtype} of shape {column.shape}"
        )
    return column[:, None] if column.ndim == 1 else column
