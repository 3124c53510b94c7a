"""Building a neighbour graph: beam search and pruning, on vectors rounded to int16.

Those are half the memory of float32 and twice as quick to multiply, and their sums are exact. A key
is one int64: a distance's bits in their order, the node, and last whether it has been expanded.
"""

from functools import partial
from typing import Any

import numpy as np

from aliquot.backends import _graphs
from aliquot.backends._cpu._jit import frozen, helper, kernel
from aliquot.backends._cpu._simd import (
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
from aliquot.backends._graphs import (
    DOT,
    HAMMING,
    LENGTH,
    MATES,
    Array,
    GraphKernels,
    Nodes,
    Pruning,
)
from aliquot.backends._threads import parallel_for

_AHEAD = 2  # vectors that are being fetched while one is measured
_repair = kernel(_graphs.repair)


class CpuGraphKernels(GraphKernels):
    def round(self, rows: Array, origins: Array, labels: Array, values: Array) -> Array:
        given = frozen(rows, np.float32), frozen(origins, np.float32), frozen(labels, np.int32)
        parallel_for(
            partial(_round, *given, values, terms := np.empty((len(rows), 2))), len(rows), rows.size
        )
        return terms

    def descend(self, nodes: Nodes, links: Array, first: int, starts: Array) -> None:
        parallel_for(
            partial(_descend, nodes, links, first, starts), len(starts), 2000 * len(starts)
        )

    def connect(
        self, nodes: Nodes, links: Array, batch: Array, starts: Array, ef: int, pruning: Pruning
    ) -> None:
        work = partial(_connect, nodes, links, batch, starts, ef, pruning)
        parallel_for(work, len(batch), 1000 * ef * len(batch), shares=8)

    def reciprocate(
        self, nodes: Nodes, links: Array, batch: Array, chosen: Array, pruning: Pruning
    ) -> None:
        work = partial(_reciprocate, nodes, links, batch, chosen, pruning)
        parallel_for(work, 256, 10_000 * len(batch), shares=1)

    def trim(self, nodes: Nodes, links: Array, pruning: Pruning) -> None:
        parallel_for(partial(_trim, nodes, links, pruning), len(links), 2000 * len(links))

    def repair(self, links: Array, most: int, n_starts: int) -> None:
        _repair(links, most, n_starts)


@kernel
def _round(
    rows: Array, origins: Array, labels: Array, values: Array, terms: Array, first: int, last: int
) -> None:
    dim = rows.shape[1]
    offsets = np.zeros(dim + LANES)
    for row in range(first, last):
        for i in range(dim):
            put(offsets, i, item(rows, row * dim + i) - item(origins, labels[row] * dim + i))
        squares, norm = splat(0.0), 0
        for i in range(0, dim, LANES):
            squares = squares + load(offsets, i) * load(offsets, i)
        scale = np.float32(np.sqrt(total(squares))) / np.float32(LENGTH)
        for i in range(dim):
            value = np.int32(np.rint(np.float32(item(offsets, i)) / max(scale, np.float32(1e-37))))
            put(values, row * values.shape[1] + i, value)
            norm += np.int32(value * value)
        terms[row, 0], terms[row, 1] = scale, np.float64(scale) * np.float64(scale) * norm


@helper
def _distance(nodes: Nodes, a: int, b: int) -> Any:
    values, terms, metric = nodes
    words = values.shape[1]
    if metric == HAMMING:
        bits = 0
        for i in range(words):
            bits += count_bits(np.uint32(item(values, a * words + i) ^ item(values, b * words + i)))
        return np.float32(bits)
    sums = splat(np.int32(0))
    for i in range(0, words, LANES):
        sums = add_products(sums, load(values, a * words + i), load(values, b * words + i))
    product = item(terms, 2 * a) * item(terms, 2 * b) * total(sums)
    return np.float32(item(terms, 2 * a + 1) + item(terms, 2 * b + 1) - 2 * product)


@helper
def _key(nodes: Nodes, node: int, other: int) -> int:
    bits = view_scalar(_distance(nodes, node, other), np.int32)
    return int((-(bits & 0x7FFFFFFF) if bits < 0 else bits) << 32 | other << 1)


@helper
def _node_of(key: int) -> int:
    return key >> 1 & 0x7FFFFFFF


@helper
def _insert(keys: Array, n: int, key: int) -> int:
    """Put a key among `n` that are in order, and return where. The array has room for one more."""
    while n and item(keys, n - 1) > key:
        put(keys, n, item(keys, n - 1))
        n -= 1
    put(keys, n, key)
    return n


@helper
def _fetch(nodes: Nodes, node: int) -> None:
    for i in range(node * nodes.values.shape[1], (node + 1) * nodes.values.shape[1], LANES):
        prefetch(nodes.values, i)


@helper
def _search(nodes: Nodes, links: Array, node: int, start: int, ef: int, scratch: Any) -> int:
    """Leave the keys of the nearest nodes in the beam, and return how many there are."""
    (beam, marks, seen), width = scratch, links.shape[1]
    beam[0], seen[0], size, n_seen, at = _key(nodes, node, start), start, 1, 1, 0
    marks[start >> 6] |= 1 << (start & 63)
    while at < size:
        row, fresh = _node_of(item(beam, at)) * width, n_seen
        put(beam, at, item(beam, at) | 1)
        for i in range(row + 1, row + 1 + item(links, row)):
            other = item(links, i)
            word = item(marks, other >> 6)
            put(marks, other >> 6, word | 1 << (other & 63))
            put(seen, n_seen, other)
            n_seen += ~word >> (other & 63) & 1
        for i in range(fresh, n_seen):
            prefetch(nodes.terms, 2 * item(seen, i))
        for i in range(fresh, min(fresh + _AHEAD, n_seen)):
            _fetch(nodes, item(seen, i))
        for i in range(fresh, n_seen):
            if i + _AHEAD < n_seen:
                _fetch(nodes, item(seen, i + _AHEAD))
            key = _key(nodes, node, item(seen, i))
            if size < ef or key < item(beam, size - 1):
                at, size = min(at, _insert(beam, size, key)), min(size + 1, ef)
                prefetch(links, item(seen, i) * width)
                prefetch(links, item(seen, i) * width + LANES)
        while at < size and item(beam, at) & 1:
            at += 1
    for i in range(n_seen):
        put(marks, item(seen, i) >> 6, 0)
    return size


@helper
def _select(nodes: Nodes, links: Array, node: int, keys: Array, n: int, pruning: Pruning) -> None:
    row, kept, dropped = node * links.shape[1] + 1, 0, 0
    same, slack = -np.inf if nodes.metric == DOT else 0.0, np.float32(pruning.slack)
    for i in range(n):
        bits, other = item(keys, i) >> 32, _node_of(item(keys, i))
        distance = view_scalar(np.int32(abs(bits)), np.float32) * np.float32(-1 if bits < 0 else 1)
        covered = False
        for j in range(row, row + kept):
            gap = _distance(nodes, other, item(links, j))
            covered = gap * slack < distance or gap <= same
            if covered:
                break
        put(links, row + kept, other)
        put(keys, dropped, other)
        kept, dropped = kept + (not covered), dropped + covered
        if kept == pruning.most:
            break
    for i in range(min(dropped, pruning.least - kept)):
        put(links, row + kept, item(keys, i))
        kept += 1
    put(links, row - 1, kept)


@helper
def _prune(nodes: Nodes, links: Array, node: int, keys: Array, pruning: Pruning) -> None:
    n = links[node, 0]
    for i in range(n):
        _fetch(nodes, links[node, min(1 + i + _AHEAD, n)])
        _insert(keys, i, _key(nodes, node, links[node, 1 + i]))
    _select(nodes, links, node, keys, n, pruning)


@kernel
def _descend(nodes: Nodes, links: Array, base: int, starts: Array, first: int, last: int) -> None:
    for i in range(first, last):
        best, here = _key(nodes, base + i, starts[i]), -1
        while _node_of(best) != here:
            here = _node_of(best)
            for other in links[here, 1 : 1 + links[here, 0]]:
                best = min(best, _key(nodes, base + i, other))
        starts[i] = here


@kernel
def _connect(
    nodes: Nodes,
    links: Array,
    batch: Array,
    starts: Array,
    ef: int,
    pruning: Pruning,
    first: int,
    last: int,
) -> None:
    beam, marks = np.empty(ef + 1, np.int64), np.zeros(len(links) // 64 + 1, np.int64)
    scratch = beam, marks, np.empty(len(links) + 1, np.int32)
    for i in range(first, last):
        size = _search(nodes, links, batch[i], starts[i], ef, scratch)
        for mate in batch[max(i - MATES, 0) : i]:
            _insert(beam, size, _key(nodes, batch[i], mate))
            size = min(size + 1, ef)
        _select(nodes, links, batch[i], beam, size, pruning)


@kernel
def _reciprocate(
    nodes: Nodes, links: Array, batch: Array, chosen: Array, pruning: Pruning, first: int, last: int
) -> None:
    """Change only the rows whose numbers end in a byte of `[first, last)`."""
    keys = np.empty(links.shape[1], np.int64)
    for i in range(len(batch)):
        for other in chosen[min(i + 1, len(batch) - 1), 1:]:
            prefetch(links, other * links.shape[1])
        for other in chosen[i, 1 : 1 + chosen[i, 0]]:
            if first <= other & 255 < last:
                links[other, 0] += 1
                links[other, links[other, 0]] = batch[i]
                if links[other, 0] == links.shape[1] - 1:
                    _prune(nodes, links, other, keys, pruning)


@kernel
def _trim(nodes: Nodes, links: Array, pruning: Pruning, first: int, last: int) -> None:
    keys = np.empty(links.shape[1], np.int64)
    for node in range(first, last):
        if links[node, 0] > pruning.most:
            _prune(nodes, links, node, keys, pruning)
