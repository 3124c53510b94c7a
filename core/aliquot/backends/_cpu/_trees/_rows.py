"""Sending rows down a tree. No loop branches on a row, since its side cannot be foreseen."""

import numpy as np

from aliquot.backends._cpu._jit import kernel
from aliquot.backends._cpu._simd import item, put
from aliquot.backends._trees import Array

_TILE = 2048  # rows that go down a level together


@kernel
def partition(
    columns: Array,
    rows: Array,
    runs: Array,
    feature: Array,
    goes_right: Array,
    size: int,
    middles: Array,
    first: int,
    last: int,
) -> None:
    rights = np.empty(size, np.int32)
    for block in range(first, last):
        for node in range(len(runs)):
            column, side = columns[feature[node]], goes_right[node].view(np.uint8)
            middle, count = runs[node, block, 0], 0
            for i in range(middle, runs[node, block, 1]):
                row = item(rows, i)
                right = item(side, item(column, row))
                put(rows, i - count, row)
                put(rights, count, row)
                count += right
            middles[node, block] = middle = runs[node, block, 1] - count
            for i in range(count):
                put(rows, middle + i, item(rights, i))


@kernel
def route(
    columns: Array,
    feature: Array,
    left: Array,
    goes_right: Array,
    depth: int,
    leaves: Array,
    first: int,
    last: int,
) -> None:
    starts = np.maximum(feature, 0) * np.int64(columns.shape[1])
    sides, width = goes_right.view(np.uint8), goes_right.shape[1]
    for low in range(first, last, _TILE):
        high = min(low + _TILE, last)
        leaves[low:high] = 0
        for _ in range(depth):
            for row in range(low, high):
                node = item(leaves, row)
                code = item(columns, item(starts, node) + row)
                put(leaves, row, item(left, node) + item(sides, node * width + code))


@kernel
def leaf_sums(
    leaves: Array, grad: Array, hess: Array, size: int, sums: Array, first: int, last: int
) -> None:
    for block in range(first, last):
        own = sums[block]
        for row in range(block * size, min(block * size + size, len(leaves))):
            at, g, h = 2 * item(leaves, row), item(grad, row), item(hess, row)
            g, h = item(own, at) + g, item(own, at + 1) + h
            put(own, at, g)
            put(own, at + 1, h)


@kernel
def add_leaves(leaves: Array, values: Array, margin: Array, first: int, last: int) -> None:
    for row in range(first, last):
        put(margin, row, item(margin, row) + item(values, item(leaves, row)))
