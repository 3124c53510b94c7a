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
def _place(column: int) -> int:
    """Return where a column's codes begin in the panels."""
    return column // LANES * _PANEL + column % LANES


@helper
def _add_eight(codes: Array, starts: Array, pairs: Array, sums: Array) -> int:
    """Add to the sums of eight columns that lie side by side, and return 8."""
    a, b, c, d = sums[starts[0] :], sums[starts[1] :], sums[starts[2] :], sums[starts[3] :]
    e, f, g, h = sums[starts[4] :], sums[starts[5] :], sums[starts[6] :], sums[starts[7] :]
    for i in range(len(pairs)):
        at, pair = LANES * i, item(pairs, i)
        _bump(a, item(codes, at), pair)
        _bump(b, item(codes, at + 1), pair)
        _bump(c, item(codes, at + 2), pair)
        _bump(d, item(codes, at + 3), pair)
        _bump(e, item(codes, at + 4), pair)
        _bump(f, item(codes, at + 5), pair)
        _bump(g, item(codes, at + 6), pair)
        _bump(h, item(codes, at + 7), pair)
    return 8


@helper
def _add_few(
    panels: Array, columns: Array, starts: Array, count: int, pairs: Array, sums: Array
) -> int:
    """Add to the sums of any 1, 2 or 4 columns, a constant `count`, and return that.

    The addresses of more would not fit the registers.
    """
    a, p = sums[starts[0] :], panels[_place(columns[0]) :]
    b, q = sums[starts[1 % count] :], panels[_place(columns[1 % count]) :]
    c, r = sums[starts[2 % count] :], panels[_place(columns[2 % count]) :]
    d, s = sums[starts[3 % count] :], panels[_place(columns[3 % count]) :]
    for i in range(len(pairs)):
        at, pair = LANES * i, item(pairs, i)
        _bump(a, item(p, at), pair)
        if count > 1:
            _bump(b, item(q, at), pair)
        if count > 2:
            _bump(c, item(r, at), pair)
            _bump(d, item(s, at), pair)
    return count


@helper
def _add_batch(panels: Array, columns: Array, starts: Array, pairs: Array, sums: Array) -> None:
    while len(columns):
        if len(columns) >= 8 and _place(columns[7]) - _place(columns[0]) == 7:
            done = _add_eight(panels[_place(columns[0]) :], starts, pairs, sums)
        elif len(columns) >= 4:
            done = _add_few(panels, columns, starts, 4, pairs, sums)
        elif len(columns) >= 2:
            done = _add_few(panels, columns, starts, 2, pairs, sums)
        else:
            done = _add_few(panels, columns, starts, 1, pairs, sums)
        columns, starts = columns[done:], starts[done:]


@parallel
def add(
    codes: Array,
    wanted: Array,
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
    panels = np.empty(-(-codes.shape[1] // LANES) * _PANEL, codes.dtype)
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
            if codes.shape[1] <= LANES:  # the constant takes the inner loop away
                _copy(codes, pairs, listed, LANES, panels, own[:count])
            else:
                _copy(codes, pairs, listed, codes.shape[1], panels, own[:count])
            _add_batch(panels, wanted, starts, own[:count], sums)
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
