"""Sums of pairs by code, which is where most of a tree's time goes.

The histograms of eight columns fit the first-level cache. So a batch of a node's rows is copied
side by side, and then read once for each eight columns.
"""

import numpy as np

from aliquot.backends._cpu._jit import helper
from aliquot.backends._cpu._parallel import parallel
from aliquot.backends._cpu._simd import LANES, item, load, prefetch, put, store
from aliquot.backends._trees import Array

_BATCH, _AHEAD = 512, 32  # rows
_PANEL = LANES * (_BATCH + 4)  # a batch's codes of sixteen columns; the rest shifts its cache sets


@helper
def _bump(sums: Array, code: int, pair: int) -> None:
    put(sums, code, item(sums, code) + pair)


@helper
def _copy(codes: Array, pairs: Array, rows: Array, width: int, panels: Array, own: Array) -> None:
    """Copy the rows' pairs, and `width` of their codes."""
    stride = codes.shape[1]
    for i in range(len(own)):
        row, ahead = item(rows, i), item(rows, i + _AHEAD)
        put(own, i, item(pairs, row))
        prefetch(pairs, ahead)
        for panel in range(-(-width // LANES)):
            prefetch(codes, ahead * stride + LANES * panel + LANES - 1)
            store(panels, panel * _PANEL + LANES * i, load(codes, row * stride + LANES * panel))


@helper
def _add_group(codes: Array, starts: Array, columns: int, pairs: Array, sums: Array) -> int:
    """Add to the sums of 1, 2, 4 or 8 `columns`, a constant, and return that."""
    a, b = sums[starts[0] :], sums[starts[1 % columns] :]
    c, d = sums[starts[2 % columns] :], sums[starts[3 % columns] :]
    e, f = sums[starts[4 % columns] :], sums[starts[5 % columns] :]
    g, h = sums[starts[6 % columns] :], sums[starts[7 % columns] :]
    for i in range(len(pairs)):
        at, pair = LANES * i, item(pairs, i)
        _bump(a, item(codes, at), pair)
        if columns > 1:
            _bump(b, item(codes, at + 1), pair)
        if columns > 2:
            _bump(c, item(codes, at + 2), pair)
            _bump(d, item(codes, at + 3), pair)
        if columns > 4:
            _bump(e, item(codes, at + 4), pair)
            _bump(f, item(codes, at + 5), pair)
            _bump(g, item(codes, at + 6), pair)
            _bump(h, item(codes, at + 7), pair)
    return columns


@helper
def _add_batch(panels: Array, starts: Array, pairs: Array, sums: Array) -> None:
    f = 0
    while f < len(starts):
        codes, rest = panels[f // LANES * _PANEL + f % LANES :], starts[f:]
        if len(rest) >= 8:
            f += _add_group(codes, rest, 8, pairs, sums)
        elif len(rest) >= 4:
            f += _add_group(codes, rest, 4, pairs, sums)
        elif len(rest) >= 2:
            f += _add_group(codes, rest, 2, pairs, sums)
        else:
            f += _add_group(codes, rest, 1, pairs, sums)


@parallel
def add(
    codes: Array,
    starts: Array,
    folds: Array,
    width: int,
    pairs: Array,
    rows: Array,
    runs: Array,
    edges: Array,
    pool: Array,
    slots: Array,
    spares: Array,
    task: int,
) -> None:
    """A task's runs lie between two `edges`, counted node by node."""
    listed, own = np.zeros(_BATCH + _AHEAD, np.int32), np.empty(_BATCH, np.int64)
    panels = np.empty(-(-len(starts) // LANES) * _PANEL, codes.dtype)
    sums, blocks, run = np.empty(width, np.int64), runs.shape[1], edges[task]
    while run < edges[task + 1]:
        node, block = divmod(run, blocks)
        out, at = spares[task] if block else pool[slots[node, 0]], runs[node, block, 0]
        run = min(edges[task + 1], (node + 1) * blocks)
        stop, sums[:] = run - node * blocks, 0
        while block < stop:
            count = 0
            while block < stop and count < _BATCH:
                taken = min(runs[node, block, 1] - at, _BATCH - count)
                for i in range(taken):
                    put(listed, count + i, item(rows, at + i))
                count, at = count + taken, at + taken
                if at == runs[node, block, 1]:
                    block += 1
                    at = runs[node, min(block, blocks - 1), 0]
            if len(starts) <= LANES:  # the constant takes the inner loop away
                _copy(codes, pairs, listed, LANES, panels, own[:count])
            else:
                _copy(codes, pairs, listed, len(starts), panels, own[:count])
            _add_batch(panels, starts, own[:count], sums)
        for i in range(len(folds)):
            _bump(sums, item(folds, 2 * i + 1), item(sums, item(folds, 2 * i)))
        for i in range(len(out)):
            put(out, i, item(sums, i))


@parallel
def finish(blocks: int, edges: Array, pool: Array, slots: Array, spares: Array, node: int) -> None:
    """Add the node's spares to it, and take it from its parent."""
    sums = pool[slots[node, 0]]
    for task in range(len(spares)):
        if node * blocks < edges[task] < min((node + 1) * blocks, edges[task + 1]):
            spare = spares[task]
            for i in range(len(sums)):
                _bump(sums, i, item(spare, i))
    if slots[node, 1] >= 0:
        parent = pool[slots[node, 1]]
        for i in range(len(sums)):
            _bump(parent, i, -item(sums, i))
