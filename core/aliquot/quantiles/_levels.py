"""The schedule of merges that keeps a sketch small and its error under `eps`.

Rows are summarised in blocks. Two summaries of one level merge into one of the next, as the digits
of a binary counter carry. Each level is compacted, which spends part of the error that is allowed:
a quarter for the blocks, and for level `l` a share of the rest in proportion to `1 / l`. A row
passes through each level once, in any order of merges, so the shares add up to less than `eps`.
Level `l` has `O(l / eps)` entries, and so the sketch `O(log(n)**2 / eps)`.
"""

import math

from aliquot.backends import Backend, Summary

MOST_ROWS = 2**62
EVERYTHING = 2**61
"""A size that compacts nothing."""

_EXACT = 1024  # a column with no more distinct values than this is never compacted
_HARMONIC = 3.54  # over the sum of 1 / l for l from 2 to 51, which 2**62 rows cannot pass

Levels = tuple[Summary | None, ...]


def block_rows(n_columns: int) -> int:
    """Return the rows of a block: many, to spread the cost of merging, but sorted in the cache."""
    return min(max(2**21 >> (n_columns - 1).bit_length(), 2**12), 2**15)


def size_of(level: int, eps: float) -> int:
    """Return the entries that a summary of this level is compacted to."""
    if eps == 0 or level == 1:  # two blocks are no larger than level 2 may be
        return EVERYTHING
    error = eps / 4 if level == 0 else 3 / 4 * eps / (_HARMONIC * level)
    return max(math.ceil(min(1 / (2 * error), EVERYTHING)), _EXACT)


def carry(levels: Levels, summary: Summary, level: int, eps: float, backend: Backend) -> Levels:
    """Return the levels with a summary added at `level`."""
    slots = [*levels, *[None] * (level - len(levels))]
    while level < len(slots) and (held := slots[level]) is not None:
        slots[level], level = None, level + 1
        summary = backend.merge_summaries(held, summary, size_of(level, eps))
    slots[level : level + 1] = [summary]
    return tuple(slots)
