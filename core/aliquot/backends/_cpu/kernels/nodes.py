"""The nodes of a neighbour graph: rounding vectors to int16, and measuring one pair of them.

Rounded vectors take half the memory of float32, multiply twice as fast, and have exact sums.
"""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper, kernel
from aliquot._jit.vectors import (
    LANES,
    add_products,
    count_bits,
    item,
    load,
    prefetch,
    put,
    splat,
    total,
    view_scalar,
)
from aliquot.backends._reference.graphs import HAMMING, ROUNDED_LENGTH, Array, Nodes

PREFETCH_AHEAD = 2  # nodes that are being fetched while one is used


@kernel
def round_nodes(
    rows: Array, origins: Array, labels: Array, values: Array, terms: Array, first: int, last: int
) -> None:
    """Fill rows `[first, last)` of the int16 `values`, and their scales and squared lengths."""
    dim = rows.shape[1]
    offsets = np.zeros(dim + LANES)
    for row in range(first, last):
        for i in range(dim):
            put(offsets, i, item(rows, row * dim + i) - item(origins, labels[row] * dim + i))
        squares = splat(0.0)
        for i in range(0, dim, LANES):
            squares = squares + load(offsets, i) * load(offsets, i)
        scale = np.float32(np.sqrt(total(squares))) / np.float32(ROUNDED_LENGTH)
        rounded_square = 0
        for i in range(dim):
            value = np.int32(np.rint(np.float32(item(offsets, i)) / max(scale, np.float32(1e-37))))
            put(values, row * values.shape[1] + i, value)
            rounded_square += int(np.int32(value * value))
        terms[row, 0] = scale
        terms[row, 1] = np.float64(scale) * np.float64(scale) * rounded_square


@helper
def ordered_bits(distance: Any) -> int:
    """Return a float32 as an integer of the same order, which is the high half of a key."""
    bits: int = view_scalar(distance, np.int32)
    return -(bits & 0x7FFFFFFF) if bits < 0 else bits


@helper
def distance_of_key(key: int) -> Any:
    """Return a key's float32 distance. That of `NO_KEY` is infinite."""
    magnitude = view_scalar(np.int32(min(abs(key >> 32), 0x7F800000)), np.float32)
    return -magnitude if key < 0 else magnitude


@helper
def ordered_distance(nodes: Nodes, a: int, b: int) -> int:
    """Return the distance of two nodes, as `ordered_bits`."""
    values, terms, metric = nodes
    words = values.shape[1]
    if metric == HAMMING:
        bits = 0
        for i in range(words):
            bits += count_bits(np.uint32(item(values, a * words + i) ^ item(values, b * words + i)))
        return ordered_bits(np.float32(bits))
    sums = splat(np.int32(0))
    for i in range(0, words, LANES):
        sums = add_products(sums, load(values, a * words + i), load(values, b * words + i))
    product = 2 * item(terms, 2 * a) * item(terms, 2 * b) * total(sums)
    return ordered_bits(np.float32(item(terms, 2 * a + 1) + item(terms, 2 * b + 1) - product))


@helper
def prefetch_node(nodes: Nodes, node: int) -> None:
    words = nodes.values.shape[1]
    prefetch(nodes.terms, 2 * node)
    for i in range(node * words, (node + 1) * words, LANES):
        prefetch(nodes.values, i)
