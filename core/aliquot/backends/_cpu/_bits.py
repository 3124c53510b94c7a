"""Vectors of packed bits: the nearest by Hamming distance, and a count of each bit."""

import numpy as np

from aliquot._jit.decorators import frozen, helper, kernel
from aliquot._jit.vectors import (
    LANES,
    count_bits_by_byte,
    counting,
    item,
    least,
    load,
    lowest_bit,
    minimum,
    splat,
    store,
)
from aliquot.backends._base import Array

_RUN = 31  # words whose counts fit in a byte


def words(rows: Array) -> Array:
    """Return rows of bytes as rows of int32, padded with zeros."""
    padded = np.pad(rows, [(0, 0), (0, lacking)]) if (lacking := -rows.shape[1] % 4) else rows
    return frozen(np.ascontiguousarray(padded).view(np.int32), np.int32)


def panels(points: Array) -> Array:
    """Return `[panel, word, point of the panel]`. The last point fills the last panel."""
    padded = np.pad(words(points), [(0, -len(points) % (2 * LANES)), (0, 0)], "edge")
    return frozen(padded.reshape(-1, LANES, padded.shape[1]).transpose(0, 2, 1), np.int32)


@helper
def _summed(counts: Array) -> Array:
    """Return the sum of each lane's four bytes."""
    even = splat(np.int32(0x00FF00FF))
    halves = (counts & even) + (counts >> splat(np.int32(8)) & even)
    return (halves & splat(np.int32(0xFFFF))) + (halves >> splat(np.int32(16)))


@kernel
def nearest(rows: Array, panels: Array, found: Array, first: int, last: int) -> None:
    """Fill `found[first:last]`. Two rows meet two panels at a time, so each load serves twice."""
    width, size = rows.shape[1], len(panels) * LANES
    distances = np.empty(2 * size, np.int32)
    for row in range(first, last, 2):
        other = min(row + 1, last - 1)
        best = next_best = splat(np.int32(2**31 - 1))
        for j in range(0, size, 2 * LANES):
            a = b = c = d = splat(np.int32(0))
            for start in range(0, width, _RUN):
                p = q = s = t = splat(np.int32(0))
                for i in range(start, min(start + _RUN, width)):
                    low = load(panels, j * width + i * LANES)
                    high = load(panels, (j + LANES) * width + i * LANES)
                    x, y = splat(item(rows, row * width + i)), splat(item(rows, other * width + i))
                    p, q = p + count_bits_by_byte(low ^ x), q + count_bits_by_byte(high ^ x)
                    s, t = s + count_bits_by_byte(low ^ y), t + count_bits_by_byte(high ^ y)
                a, b, c, d = a + _summed(p), b + _summed(q), c + _summed(s), d + _summed(t)
            store(distances, j, a)
            store(distances, j + LANES, b)
            store(distances, size + j, c)
            store(distances, size + j + LANES, d)
            best, next_best = minimum(best, minimum(a, b)), minimum(next_best, minimum(c, d))
        for r in range(other - row + 1):
            limit = splat(least(next_best) if r else least(best))
            for j in range(0, size, LANES):
                bits = load(distances, r * size + j) <= limit
                if bits != 0:
                    found[row + r] = j + lowest_bit(bits)
                    break


@kernel
def count(rows: Array, labels: Array, counts: Array, first: int, last: int) -> None:
    """Add the bits of the rows whose labels are in `[first, last)` to `counts`."""
    width, one = rows.shape[1], splat(np.int32(1))
    shifts = counting(np.int32(0)) ^ splat(np.int32(7))  # each byte's highest bit first
    for row in range(len(rows)):
        if first <= labels[row] < last:
            for i in range(width):
                word, at = splat(item(rows, row * width + i)), (labels[row] * width + i) * 32
                store(counts, at, load(counts, at) + (word >> shifts & one))
                high = word >> splat(np.int32(LANES)) >> shifts & one
                store(counts, at + LANES, load(counts, at + LANES) + high)
