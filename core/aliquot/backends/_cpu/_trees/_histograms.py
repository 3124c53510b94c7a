"""Sums of pairs by code, which is where most of a tree's time goes.

The histograms of eight columns fit the first-level cache. So a batch of a node's rows is listed,
and then read once for each eight columns, from the second-level cache after the first time.
"""

import numpy as np

from aliquot.backends._cpu._jit import helper, kernel
from aliquot.backends._cpu._simd import item, prefetch, put
from aliquot.backends._trees import Array

_BATCH, _AHEAD, _GROUP = 512, 24, 8  # rows, rows, and columns


@helper
def _bump(sums: Array, code: int, pair: int) -> None:
    put(sums, code, item(sums, code) + pair)


@helper
def _add_group(
    codes: Array, starts: Array, f: int, places: Array, pairs: Array, count: int, sums: Array
) -> None:
    end, own = len(starts) - 1, codes[0, f:]
    a, b = sums[starts[f] :], sums[starts[min(f + 1, end)] :]
    c, d = sums[starts[min(f + 2, end)] :], sums[starts[min(f + 3, end)] :]
    if f + _GROUP <= len(starts):
        e, g = sums[starts[f + 4] :], sums[starts[f + 5] :]
        h, j = sums[starts[f + 6] :], sums[starts[f + 7] :]
        for i in range(count):
            at, pair = item(places, i), item(pairs, i)
            prefetch(own, item(places, i + _AHEAD))
            _bump(a, item(own, at), pair)
            _bump(b, item(own, at + 1), pair)
            _bump(c, item(own, at + 2), pair)
            _bump(d, item(own, at + 3), pair)
            _bump(e, item(own, at + 4), pair)
            _bump(g, item(own, at + 5), pair)
            _bump(h, item(own, at + 6), pair)
            _bump(j, item(own, at + 7), pair)
        return
    for i in range(count):
        at, pair = item(places, i), item(pairs, i)
        prefetch(own, item(places, i + _AHEAD))
        _bump(a, item(own, at), pair)
        if f + 1 <= end:
            _bump(b, item(own, at + 1), pair)
        if f + 2 <= end:
            _bump(c, item(own, at + 2), pair)
        if f + 3 <= end:
            _bump(d, item(own, at + 3), pair)
        for rest in range(4, end + 1 - f):
            _bump(sums, item(starts, f + rest) + item(own, at + rest), pair)


@kernel
def add(
    codes: Array,
    starts: Array,
    pairs: Array,
    rows: Array,
    runs: Array,
    edges: Array,
    pool: Array,
    slots: Array,
    spares: Array,
    first: int,
    last: int,
) -> None:
    """Do tasks `[first, last)`. A task's runs lie between two `edges`, counted node by node."""
    places, own = np.zeros(_BATCH + _AHEAD, np.int64), np.empty(_BATCH, np.int64)
    blocks, width = runs.shape[1], codes.shape[1]
    for task in range(first, last):
        for node in range(edges[task] // blocks, (edges[task + 1] - 1) // blocks + 1):
            block = max(edges[task] - node * blocks, 0)
            stop = min(edges[task + 1] - node * blocks, blocks)
            sums, at = spares[task] if block else pool[slots[node, 0]], runs[node, block, 0]
            sums[:] = 0
            while block < stop:
                count = 0
                while block < stop and count < _BATCH:
                    taken = min(runs[node, block, 1] - at, _BATCH - count)
                    for i in range(taken):
                        row = item(rows, at + i)
                        put(places, count + i, row * width)
                        put(own, count + i, item(pairs, row))
                    count, at = count + taken, at + taken
                    if at == runs[node, block, 1]:
                        block += 1
                        at = runs[node, min(block, blocks - 1), 0]
                for f in range(0, width, _GROUP):
                    _add_group(codes, starts, f, places, own, count, sums)


@kernel
def finish(
    blocks: int, edges: Array, pool: Array, slots: Array, spares: Array, first: int, last: int
) -> None:
    """Add the spares to their nodes, and take each node from its parent."""
    for node in range(first, last):
        sums = pool[slots[node, 0]]
        for task in range(len(spares)):
            if node * blocks < edges[task] < (node + 1) * blocks:
                spare = spares[task]
                for i in range(len(sums)):
                    _bump(sums, i, item(spare, i))
        if slots[node, 1] >= 0:
            parent = pool[slots[node, 1]]
            for i in range(len(sums)):
                _bump(parent, i, -item(sums, i))
