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
from aliquot.backends._kernels import Array

_RUN = 31  # this many words' counts of bits can be added up in a byte


def as_words(rows: Array) -> Array:
    """Return rows of bytes as rows of int32, padded with zeros."""
    padding = -rows.shape[1] % 4
    padded = np.pad(rows, [(0, 0), (0, padding)]) if padding else rows
    return frozen(np.ascontiguousarray(padded).view(np.int32), np.int32)


def as_panels(points: Array) -> Array:
    """Return `[panel, word, point of the panel]`, padded with the last point to even panels."""
    padded = np.pad(as_words(points), [(0, -len(points) % (2 * LANES)), (0, 0)], "edge")
    return frozen(padded.reshape(-1, LANES, padded.shape[1]).transpose(0, 2, 1), np.int32)


@helper
def _sum_bytes(counts: Array) -> Array:
    """Return the sum of each lane's four bytes."""
    even = splat(np.int32(0x00FF00FF))
    halves = (counts & even) + (counts >> splat(np.int32(8)) & even)
    return (halves & splat(np.int32(0xFFFF))) + (halves >> splat(np.int32(16)))


@kernel
def nearest(rows: Array, panels: Array, found: Array, first: int, last: int) -> None:
    """Fill `found[first:last]`. Two rows meet two panels at a time, so each load serves twice.

    In the names of the sums, the first digit is the row and the second is the panel.
    """
    width = rows.shape[1]
    size = len(panels) * LANES
    distances = np.empty(2 * size, np.int32)
    for row in range(first, last, 2):
        next_row = min(row + 1, last - 1)
        least0 = least1 = splat(np.int32(2**31 - 1))
        for j in range(0, size, 2 * LANES):
            sum00 = sum01 = sum10 = sum11 = splat(np.int32(0))
            for start in range(0, width, _RUN):
                bytes00 = bytes01 = bytes10 = bytes11 = splat(np.int32(0))
                for i in range(start, min(start + _RUN, width)):
                    panel0 = load(panels, j * width + i * LANES)
                    panel1 = load(panels, (j + LANES) * width + i * LANES)
                    word0 = splat(item(rows, row * width + i))
                    word1 = splat(item(rows, next_row * width + i))
                    bytes00 = bytes00 + count_bits_by_byte(panel0 ^ word0)
                    bytes01 = bytes01 + count_bits_by_byte(panel1 ^ word0)
                    bytes10 = bytes10 + count_bits_by_byte(panel0 ^ word1)
                    bytes11 = bytes11 + count_bits_by_byte(panel1 ^ word1)
                sum00 = sum00 + _sum_bytes(bytes00)
                sum01 = sum01 + _sum_bytes(bytes01)
                sum10 = sum10 + _sum_bytes(bytes10)
                sum11 = sum11 + _sum_bytes(bytes11)
            store(distances, j, sum00)
            store(distances, j + LANES, sum01)
            store(distances, size + j, sum10)
            store(distances, size + j + LANES, sum11)
            least0 = minimum(least0, minimum(sum00, sum01))
            least1 = minimum(least1, minimum(sum10, sum11))
        for r in range(next_row - row + 1):
            limit = splat(least(least1) if r else least(least0))
            for j in range(0, size, LANES):
                bits = load(distances, r * size + j) <= limit
                if bits != 0:
                    found[row + r] = j + lowest_bit(bits)
                    break


@kernel
def bit_counts(rows: Array, labels: Array, counts: Array, first: int, last: int) -> None:
    """Add the bits of the rows whose labels are in `[first, last)` to `counts`."""
    width = rows.shape[1]
    one = splat(np.int32(1))
    shifts = counting(np.int32(0)) ^ splat(np.int32(7))  # each byte's highest bit first
    for row in range(len(rows)):
        if first <= labels[row] < last:
            for i in range(width):
                word = splat(item(rows, row * width + i))
                at = (labels[row] * width + i) * 32
                store(counts, at, load(counts, at) + (word >> shifts & one))
                high = word >> splat(np.int32(LANES)) >> shifts & one
                store(counts, at + LANES, load(counts, at + LANES) + high)
