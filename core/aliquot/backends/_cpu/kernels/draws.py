"""Random words, and the rows that they choose.

Rows are drawn in two passes. The first marks them, a bit each, and counts the marks; the second
turns marks into row numbers, written straight to their place in an array of the right size.
"""

import numpy as np

from aliquot._jit.decorators import helper, kernel
from aliquot._jit.vectors import (
    LANES,
    convert,
    count_bits,
    counting,
    load,
    lowest_bit,
    splat,
    store,
)
from aliquot.backends._cpu.kernels.philox import philox
from aliquot.backends._kernels import Array

SPAN = 4 * LANES  # rows whose marks share an int64


@helper
def _spread_bits(bits: int) -> int:
    """Move bit `i` of sixteen to bit `4 * i`."""
    bits = (bits | bits << 24) & 0x000000FF000000FF
    bits = (bits | bits << 12) & 0x000F000F000F000F
    bits = (bits | bits << 6) & 0x0303030303030303
    return (bits | bits << 3) & 0x1111111111111111


@kernel
def random_words(
    positions: Array, step: np.uint64, key: np.uint64, words: Array, first: int, last: int
) -> None:
    """Fill the columns of `words`, `(4, n)`, for vectors `[first, last)` of positions."""
    n = len(positions)
    for at in range(first * LANES, last * LANES, LANES):
        a, b, c, d = philox(load(positions, at), step, key)
        store(words, at, convert(a, np.uint32))
        store(words, at + n, convert(b, np.uint32))
        store(words, at + 2 * n, convert(c, np.uint32))
        store(words, at + 3 * n, convert(d, np.uint32))


@kernel
def mark_rows(
    step: np.uint64,
    key: np.uint64,
    start: int,
    stop: int,
    probabilities: Array,
    marks: Array,
    counts: Array,
    first: int,
    last: int,
) -> None:
    """Fill `marks[first:last]` and their `counts`, for the rows `[start, stop)`.

    Spans start at multiples of `SPAN`, and span 0 is the one that holds `start`. `probabilities`
    has one element for all rows, or one for each.
    """
    words = np.empty(SPAN, np.int64)
    for span in range(first, last):
        base = (start // SPAN + span) * SPAN
        a, b, c, d = philox(counting(np.uint64(base // 4)), step, key)
        bits = 0
        if len(probabilities) == 1 and probabilities[0] > 0 and start <= base <= stop - SPAN:
            # A whole span with one probability is compared in vectors.
            max_word = splat(np.uint32(np.ceil(min(probabilities[0], 1.0) * 2.0**32) - 1))
            bits = (
                _spread_bits(convert(a, np.uint32) <= max_word)
                | _spread_bits(convert(b, np.uint32) <= max_word) << 1
                | _spread_bits(convert(c, np.uint32) <= max_word) << 2
                | _spread_bits(convert(d, np.uint32) <= max_word) << 3
            )
        else:
            store(words, 0, a)
            store(words, LANES, b)
            store(words, 2 * LANES, c)
            store(words, 3 * LANES, d)
            for i in range(max(start - base, 0), min(stop - base, SPAN)):
                probability = probabilities[min(base + i - start, len(probabilities) - 1)]
                bits |= (words[(i & 3) * LANES + (i >> 2)] * 2.0**-32 < probability) << i
        marks[span] = bits
        counts[span] = count_bits(bits)


@kernel
def list_rows(start: int, marks: Array, ends: Array, rows: Array, first: int, last: int) -> None:
    """Write the rows that `marks[first:last]` hold. `ends` is the running count of marks."""
    for span in range(first, last):
        base = (start // SPAN + span) * SPAN
        bits = marks[span]
        for at in range(ends[span] - count_bits(bits), ends[span]):
            rows[np.uint64(at)] = base + lowest_bit(bits)
            bits &= bits - 1
