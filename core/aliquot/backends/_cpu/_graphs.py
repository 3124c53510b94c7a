"""Building a neighbour graph: scans and pruning, on vectors rounded to int16.

Those are half the memory of float32 and twice as quick to multiply, and their sums are exact. A
scan is a matrix product, which measures a pair some twenty times as fast as a walk in a graph does.
"""

from functools import partial
from typing import Any

import numpy as np

from aliquot._jit.decorators import frozen, helper, kernel
from aliquot._jit.threads import parallel_for
from aliquot._jit.vectors import (
    LANES,
    TILE_PANELS,
    TILE_ROWS,
    add_products,
    convert,
    count_bits,
    count_bits_by_byte,
    item,
    load,
    lowest_bit,
    minimum,
    multiply_tile,
    prefetch,
    put,
    splat,
    store,
    to_line,
    total,
    transpose_tile,
    view_scalar,
)
from aliquot.backends import _graphs
from aliquot.backends._graphs import (
    DOT,
    HAMMING,
    LENGTH,
    NO_KEY,
    SLACK,
    Array,
    GraphKernels,
    Lists,
    Nodes,
)

_BLOCK = 48  # queries that are measured against a tile's points while those are in the L1 cache
_WIDTH = TILE_PANELS * LANES  # the points of a tile
_PIECE = 256  # points that are laid out at once
_AHEAD = 2  # vectors that are being fetched while one is used
_NODE, _COVERED, _KEPT = (1 << 30) - 1, 1 << 30, 1 << 31  # a key's low bits
_repair = kernel(_graphs.repair)


class CpuGraphKernels(GraphKernels):
    def round(self, rows: Array, origins: Array, labels: Array, values: Array) -> Array:
        given = frozen(rows, np.float32), frozen(origins, np.float32), frozen(labels, np.int32)
        parallel_for(
            partial(_round, *given, values, terms := np.empty((len(rows), 2))), len(rows), rows.size
        )
        return terms

    def scan(
        self, queries: Nodes, points: Nodes, lists: Lists, askers: Lists, ids: Array, keys: Array
    ) -> None:
        _scan(queries, points, lists, askers, ids, keys)

    def select(self, nodes: Nodes, links: Array, batch: Array, keys: Array, degree: int) -> None:
        _select_all(nodes, links, batch, keys, degree)

    def reverse(self, links: Array) -> Lists:
        return Lists(*_reverse(links))

    def reciprocate(
        self, nodes: Nodes, links: Array, batch: Array, reverse: Lists, degree: int
    ) -> None:
        _reciprocate(nodes, links, batch, reverse, degree)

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
            norm += int(np.int32(value * value))
        terms[row, 0], terms[row, 1] = scale, np.float64(scale) * np.float64(scale) * norm


@helper
def _rank(distance: Any) -> int:
    """Return a float32 as an integer of the same order."""
    bits: int = view_scalar(distance, np.int32)
    return -(bits & 0x7FFFFFFF) if bits < 0 else bits


@helper
def _limit(key: int) -> Any:
    """Return a key's distance."""
    size = view_scalar(np.int32(min(abs(key >> 32), 0x7F800000)), np.float32)
    return -size if key < 0 else size


@helper
def _distance(nodes: Nodes, a: int, b: int) -> int:
    values, terms, metric = nodes
    words = values.shape[1]
    if metric == HAMMING:
        bits = 0
        for i in range(words):
            bits += count_bits(np.uint32(item(values, a * words + i) ^ item(values, b * words + i)))
        return _rank(np.float32(bits))
    sums = splat(np.int32(0))
    for i in range(0, words, LANES):
        sums = add_products(sums, load(values, a * words + i), load(values, b * words + i))
    product = 2 * item(terms, 2 * a) * item(terms, 2 * b) * total(sums)
    return _rank(np.float32(item(terms, 2 * a + 1) + item(terms, 2 * b + 1) - product))


@helper
def _fetch(nodes: Nodes, node: int) -> None:
    prefetch(nodes.terms, 2 * node)
    for i in range(node * nodes.values.shape[1], (node + 1) * nodes.values.shape[1], LANES):
        prefetch(nodes.values, i)


@helper
def _gather(nodes: Nodes, node: int, out: Array, row: int) -> None:
    words = nodes.values.shape[1]
    for i in range(0, words, LANES):
        store(out, row * words + i, load(nodes.values, node * words + i))


@helper
def _lay_out(points: Nodes, members: Array, spare: Array, panels: Array, terms: Array) -> None:
    """Write the points as `[panel, word, point of the panel]`, and their scales and biases."""
    words, n = points.values.shape[1], len(members)
    for j in range(n):
        _fetch(points, members[min(j + _AHEAD + 512 // words, n - 1)])
        _gather(points, members[j], spare, j % 8)
        terms[0, j], terms[1, j] = points.terms[members[j], 0], points.terms[members[j], 1]
        if j % 8 == 7 or j == n - 1:
            at = j // LANES * LANES * words + j % LANES // 8 * 8
            for i in range(0, words, 8):
                transpose_tile(spare, (i, words), panels, (at + i * LANES, LANES))


@helper
def _differing_bits(block: Array, row: int, panels: Array, panel: int) -> Any:
    words, sums, low = block.shape[1], splat(np.int32(0)), splat(np.int32(0x00FF00FF))
    for start in range(0, words, LANES):
        counts = splat(np.int32(0))  # a byte for each byte, which 16 words cannot fill
        for i in range(start, start + LANES):
            bits = load(panels, (panel * words + i) * LANES) ^ splat(item(block, row * words + i))
            counts = counts + count_bits_by_byte(bits)
        pairs = (counts & low) + (counts >> splat(np.int32(8)) & low)
        sums = add_products(sums, pairs, splat(np.int32(0x00010001)))
    return convert(sums, np.float32)


@helper
def _insert(keys: Array, start: int, at: int, key: int) -> None:
    """Put a key in order among those from `start` to `at`, whose last is lost."""
    while at - LANES >= start:
        before, low = load(keys, at - LANES), minimum(load(keys, at - LANES + 1), splat(key))
        store(keys, at - LANES + 1, before + low - minimum(before, low))  # the greater
        at -= LANES
        if item(keys, at) <= key:
            return
    while at > start and item(keys, at - 1) > key:
        put(keys, at, item(keys, at - 1))
        at -= 1
    put(keys, at, key)


@kernel
def _scan(
    queries: Nodes, points: Nodes, lists: Lists, askers: Lists, ids: Array, keys: Array
) -> None:
    words, count = points.values.shape[1], keys.shape[1]
    panels = np.zeros(_PIECE * words + LANES, np.int32)
    panels, terms = panels[to_line(panels) :], np.zeros((2, _PIECE))
    block, products = np.zeros((_BLOCK, words), np.int32), np.empty(_BLOCK * _WIDTH, np.int32)
    own, limits = np.empty((_BLOCK, 2)), np.empty(_BLOCK, np.float32)
    distances = np.empty(LANES, np.float32)

    for each in range(len(lists.edges) - 1):
        asking = askers.members[askers.edges[each] : askers.edges[each + 1]]
        if not len(asking):
            continue
        listed = lists.members[lists.edges[each] : lists.edges[each + 1]]
        members = listed[: np.searchsorted(listed, ids[asking[-1], 1])]
        for base in range(0, len(members), _PIECE):
            piece = members[base : base + _PIECE]
            _lay_out(points, piece, block, panels, terms)
            for low in range(0, len(asking), _BLOCK):
                some = asking[low : low + _BLOCK]
                size = np.searchsorted(piece, ids[some[-1], 1])
                for r in range(len(some) if size else 0):
                    _fetch(queries, ids[some[min(r + _AHEAD, len(some) - 1)], 0])
                    query = ids[some[r], 0]
                    _gather(queries, query, block, r)
                    own[r, 0], own[r, 1] = 2 * queries.terms[query, 0], queries.terms[query, 1]
                    limits[r] = _limit(keys[some[r], count - 1])
                for j in range(0, size, LANES):
                    if j % _WIDTH == 0 and points.metric != HAMMING:
                        for r in range(0, len(some), TILE_ROWS):
                            multiply_tile(block, panels, products, (r, j // LANES, r))
                    scales, biases = load(terms, j), load(terms, _PIECE + j)
                    for r in range(len(some)):
                        if points.metric == HAMMING:
                            found = _differing_bits(block, r, panels, j // LANES)
                        else:
                            sums = convert(load(products, r * _WIDTH + j % _WIDTH), np.float64)
                            product = splat(item(own, 2 * r)) * scales * sums
                            wide = splat(item(own, 2 * r + 1)) + biases - product
                            found = convert(wide, np.float32)
                        near = (found <= splat(item(limits, r))) & (1 << min(size - j, LANES)) - 1
                        if near:
                            store(distances, 0, found)
                            last, before = (some[r] + 1) * count - 1, ids[some[r], 1]
                            while near:
                                lane, near = lowest_bit(near), near & near - 1
                                point = item(piece, j + lane)
                                key = _rank(item(distances, lane)) << 32 | point
                                if point < before and key < item(keys, last):
                                    _insert(keys, last + 1 - count, last, key)
                            limits[r] = _limit(item(keys, last))


@helper
def _select(nodes: Nodes, links: Array, node: int, keys: Array, degree: int) -> None:
    """The keys are overwritten: a node is marked once it is kept, or covered even with slack."""
    row, kept, n = node * links.shape[1] + 1, 0, len(keys)
    while n and item(keys, n - 1) == NO_KEY:
        n -= 1
    for turn in range(3):
        for i in range(n):
            if kept == degree:
                break
            if turn == 0 and i + _AHEAD < n:
                _fetch(nodes, item(keys, i + _AHEAD) & _NODE)
            key = item(keys, i)
            if key & _KEPT or (turn == 1 and key & _COVERED):
                continue
            strict = loose = key >> 32
            if nodes.metric != DOT:
                strict, loose = max(strict, 1), max(loose - SLACK, 1)
            limit = gap = loose if turn else strict
            for j in range(row, row + kept * (turn < 2)):
                gap = _distance(nodes, key & _NODE, item(links, j))
                if gap < limit:
                    break
            put(links, row + kept, key & _NODE)
            put(keys, i, key | _KEPT * (gap >= limit) | _COVERED * (gap < loose))
            kept += gap >= limit
    put(links, row - 1, kept)


@kernel
def _select_all(nodes: Nodes, links: Array, batch: Array, keys: Array, degree: int) -> None:
    for i in range(len(batch)):
        _select(nodes, links, batch[i], keys[i].copy(), degree)


@kernel
def _reverse(links: Array) -> tuple[Array, Array]:
    edges = np.zeros(len(links) + 2, np.int64)
    for node in range(len(links)):
        for i in range(1, 1 + links[node, 0]):
            edges[links[node, i] + 2] += 1
    edges = edges.cumsum()
    members = np.empty(edges[-1], np.int32)
    for node in range(len(links)):
        for i in range(1, 1 + links[node, 0]):
            members[edges[links[node, i] + 1]] = node
            edges[links[node, i] + 1] += 1
    return members, edges[:-1]


@kernel
def _reciprocate(nodes: Nodes, links: Array, batch: Array, reverse: Lists, degree: int) -> None:
    for node in batch:
        own, start = links[node, 0], reverse.edges[node]
        keys = np.empty(own + reverse.edges[node + 1] - start, np.int64)
        for i in range(len(keys)):
            keys[i] = links[node, 1 + i] if i < own else reverse.members[start + i - own]
        if len(keys) <= degree:
            links[node, 0] = len(keys)
            for i in range(own, len(keys)):
                links[node, 1 + i] = keys[i]
            continue
        for i in range(len(keys)):
            _fetch(nodes, keys[min(i + _AHEAD, len(keys) - 1)])
            keys[i] |= _distance(nodes, node, keys[i]) << 32
        keys.sort()
        _select(nodes, links, node, keys, degree)
