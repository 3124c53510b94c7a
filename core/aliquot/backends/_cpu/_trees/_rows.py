"""Sending rows down a tree. No loop branches on a row, since its side cannot be foreseen.

Vector gathers are no faster where their microcode is patched, as on most Xeons before 2023.
"""

import numpy as np

from aliquot.backends._cpu._jit import helper
from aliquot.backends._cpu._parallel import parallel
from aliquot.backends._cpu._simd import item, put
from aliquot.backends._trees import Array

TILE = 2048  # rows that go down a level together


@helper
def _split(rows: Array, column: Array, side: Array, rights: Array) -> int:
    """Move the rows that go right to the end, and return how many they are."""
    count = 0
    for i in range(len(rows)):
        row = item(rows, i)
        right = item(side, item(column, row))
        put(rows, i - count, row)
        put(rights, count, row)
        count += right
    for i in range(count):
        put(rows, len(rows) - count + i, item(rights, i))
    return count


@parallel
def partition(
    columns: Array, rows: Array, feature: Array, sides: Array, runs: Array, size: int, block: int
) -> None:
    """Each node's runs are given twice, and become its children's."""
    rights = np.empty(size, np.int32)
    for node in range(len(feature)):
        for part in range(runs.shape[2]):
            start, stop = runs[2 * node, block, part, 0], runs[2 * node, block, part, 1]
            middle = stop - _split(rows[start:stop], columns[feature[node]], sides[node], rights)
            runs[2 * node, block, part, 1] = runs[2 * node + 1, block, part, 0] = middle


@parallel
def leaf_sums(rows: Array, runs: Array, grad: Array, hess: Array, sums: Array, block: int) -> None:
    for leaf in range(len(runs)):
        g, h = 0.0, 0.0
        for part in range(runs.shape[2]):
            for i in range(runs[leaf, block, part, 0], runs[leaf, block, part, 1]):
                row = item(rows, i)
                g, h = g + item(grad, row), h + item(hess, row)
        sums[block, 0, leaf], sums[block, 1, leaf] = g, h


@parallel
def add_leaves(rows: Array, runs: Array, values: Array, margin: Array, block: int) -> None:
    for leaf, value in enumerate(values):
        for part in range(runs.shape[2]):
            for i in range(runs[leaf, block, part, 0], runs[leaf, block, part, 1]):
                row = item(rows, i)
                put(margin, row, item(margin, row) + value)


@parallel
def predict(
    columns: Array,
    feature: Array,
    left: Array,
    goes_right: Array,
    depth: int,
    values: Array,
    margin: Array,
    tile: int,
) -> None:
    low, n, width = tile * TILE, len(margin), goes_right.shape[1]
    sides, nodes = goes_right.view(np.uint8), np.zeros(min(TILE, n - low), np.int64)
    for _ in range(depth):
        for i in range(len(nodes)):
            node = item(nodes, i)
            code = item(columns, max(item(feature, node), 0) * n + low + i)
            put(nodes, i, item(left, node) + item(sides, node * width + code))
    for i in range(len(nodes)):
        put(margin, low + i, item(margin, low + i) + item(values, item(nodes, i)))
