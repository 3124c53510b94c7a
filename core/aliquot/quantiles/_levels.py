"""The schedule of merges that keeps a sketch small and its error under `eps`.

Rows are summarised in blocks. Two summaries of one level merge into one of the next, as the digits
of a binary counter carry. Each level is compacted, which spends part of the error that is allowed:
a quarter for the blocks, and for level `l` a share of the rest in proportion to `1 / l`. A row
passes through each level once, in any order of merges, so the shares add up to less than `eps`.
Level `l` has `O(l / eps)` entries, and so the sketch has `O(log(n)**2 / eps)`.
"""

import math
from typing import TypeAlias

from aliquot.backends import Backend, Summary

MAX_ROWS = 2**62
UNCOMPACTED = 2**61
"""A size of summary so large that compacting to it drops nothing."""

_MIN_SIZE = 1024  # a column with no more distinct values than this is never compacted
_HARMONIC_SUM = 3.54  # exceeds the sum of 1 / l for l from 2 to 51, which 2**62 rows cannot pass

_BLOCK_VALUES = 2**21
_MIN_BLOCK_ROWS = 2**12
_MAX_BLOCK_ROWS = 2**15

Levels: TypeAlias = tuple[Summary | None, ...]
"""The summary at each level, or `None` where a level is empty. Level 0 summarises one block."""


def block_rows(n_columns: int) -> int:
    """Return the rows in a block: enough to spread the cost of merges, but sorted in the cache."""
    rows = _BLOCK_VALUES >> (n_columns - 1).bit_length()
    return min(max(rows, _MIN_BLOCK_ROWS), _MAX_BLOCK_ROWS)


def size_of(level: int, eps: float) -> int:
    """Return the number of entries that a summary of this level is compacted to."""
    if eps == 0 or level == 1:  # two blocks are no larger than level 2 may be
        return UNCOMPACTED
    error = eps / 4 if level == 0 else 3 / 4 * eps / (_HARMONIC_SUM * level)
    size = math.ceil(min(1 / (2 * error), UNCOMPACTED))
    return max(size, _MIN_SIZE)


def carry(levels: Levels, summary: Summary, level: int, eps: float, backend: Backend) -> Levels:
    """Return the levels with a summary added at `level`, and merged upwards until one is empty."""
    slots = list(levels)
    while level < len(slots) and (occupant := slots[level]) is not None:
        slots[level] = None
        level += 1
        summary = backend.merge_summaries(occupant, summary, size_of(level, eps))
    while len(slots) <= level:
        slots.append(None)
    slots[level] = summary
    return tuple(slots)
