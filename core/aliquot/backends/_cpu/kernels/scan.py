"""Scanning lists of a graph's nodes for the nearest to each query.

A scan is a matrix product, which measures a pair some twenty times as fast as a walk in a graph.
"""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper, kernel
from aliquot._jit.vectors import (
    LANES,
    TILE_PANELS,
    TILE_ROWS,
    add_products,
    convert,
    count_bits_by_byte,
    item,
    load,
    lowest_bit,
    minimum,
    multiply_tile,
    put,
    splat,
    store,
    to_line,
    transpose_tile,
)
from aliquot.backends._cpu.kernels.nodes import (
    PREFETCH_AHEAD,
    distance_of_key,
    ordered_bits,
    prefetch_node,
)
from aliquot.backends._reference.graphs import HAMMING, Array, Lists, Nodes

_BLOCK = 48  # queries that are measured against a tile's points while those are in the L1 cache
_WIDTH = TILE_PANELS * LANES  # the points of a tile
_PIECE = 256  # points that are laid out at once

# The columns of `searches`:
_QUERY = 0
_POINT_LIMIT = 1


@kernel
def scan_lists(
    queries: Nodes,
    points: Nodes,
    point_lists: Lists,
    search_lists: Lists,
    searches: Array,
    keys: Array,
) -> None:
    """Update each search's least `keys`. `GraphKernels._scan_lists` describes the arguments."""
    words = points.values.shape[1]
    count = keys.shape[1]
    panels = np.zeros(_PIECE * words + LANES, np.int32)
    panels = panels[to_line(panels) :]
    point_terms = np.zeros((2, _PIECE))  # scales, and biases
    block = np.zeros((_BLOCK, words), np.int32)
    products = np.empty(_BLOCK * _WIDTH, np.int32)
    query_terms = np.empty((_BLOCK, 2))  # twice the scale, and the bias
    worst_kept = np.empty(_BLOCK, np.float32)  # the distance of each search's last key
    lane_distances = np.empty(LANES, np.float32)

    for number in range(len(point_lists.edges) - 1):
        visitors = search_lists.members[search_lists.edges[number] : search_lists.edges[number + 1]]
        if not len(visitors):
            continue
        listed = point_lists.members[point_lists.edges[number] : point_lists.edges[number + 1]]
        members = listed[: np.searchsorted(listed, searches[visitors[-1], _POINT_LIMIT])]
        for base in range(0, len(members), _PIECE):
            piece = members[base : base + _PIECE]
            _lay_out(points, piece, block, panels, point_terms)
            for low in range(0, len(visitors), _BLOCK):
                batch = visitors[low : low + _BLOCK]
                n_points = np.searchsorted(piece, searches[batch[-1], _POINT_LIMIT])
                if n_points:
                    for r in range(len(batch)):
                        ahead = batch[min(r + PREFETCH_AHEAD, len(batch) - 1)]
                        prefetch_node(queries, searches[ahead, _QUERY])
                        query = searches[batch[r], _QUERY]
                        _copy_node(queries, query, block, r)
                        query_terms[r, 0] = 2 * queries.terms[query, 0]
                        query_terms[r, 1] = queries.terms[query, 1]
                        worst_kept[r] = distance_of_key(keys[batch[r], count - 1])

                for j in range(0, n_points, LANES):
                    if j % _WIDTH == 0 and points.metric != HAMMING:
                        for r in range(0, len(batch), TILE_ROWS):
                            multiply_tile(block, panels, products, (r, j // LANES, r))
                    scales = load(point_terms, j)
                    biases = load(point_terms, _PIECE + j)
                    used_lanes = (1 << min(n_points - j, LANES)) - 1
                    for r in range(len(batch)):
                        if points.metric == HAMMING:
                            distances = _hamming_distances(block, r, panels, j // LANES)
                        else:
                            sums = convert(load(products, r * _WIDTH + j % _WIDTH), np.float64)
                            product = splat(item(query_terms, 2 * r)) * scales * sums
                            wide = splat(item(query_terms, 2 * r + 1)) + biases - product
                            distances = convert(wide, np.float32)
                        lanes = (distances <= splat(item(worst_kept, r))) & used_lanes
                        if lanes:
                            store(lane_distances, 0, distances)
                            last = (batch[r] + 1) * count - 1
                            point_limit = searches[batch[r], _POINT_LIMIT]
                            while lanes:
                                lane = lowest_bit(lanes)
                                lanes &= lanes - 1
                                point = item(piece, j + lane)
                                key = ordered_bits(item(lane_distances, lane)) << 32 | point
                                if point < point_limit and key < item(keys, last):
                                    _insert(keys, last + 1 - count, last, key)
                            worst_kept[r] = distance_of_key(item(keys, last))


@helper
def _copy_node(nodes: Nodes, node: int, out: Array, row: int) -> None:
    words = nodes.values.shape[1]
    for i in range(0, words, LANES):
        store(out, row * words + i, load(nodes.values, node * words + i))


@helper
def _lay_out(points: Nodes, members: Array, spare: Array, panels: Array, terms: Array) -> None:
    """Write the points as `[panel, word, point of the panel]`, and their scales and biases."""
    words = points.values.shape[1]
    n = len(members)
    for j in range(n):
        prefetch_node(points, members[min(j + PREFETCH_AHEAD + 512 // words, n - 1)])
        _copy_node(points, members[j], spare, j % 8)
        terms[0, j] = points.terms[members[j], 0]
        terms[1, j] = points.terms[members[j], 1]
        if j % 8 == 7 or j == n - 1:  # eight points are transposed together
            at = j // LANES * LANES * words + j % LANES // 8 * 8
            for i in range(0, words, 8):
                transpose_tile(spare, (i, words), panels, (at + i * LANES, LANES))


@helper
def _hamming_distances(block: Array, row: int, panels: Array, panel: int) -> Any:
    """Return the float32 distances from one row of the block to the sixteen points of a panel."""
    words = block.shape[1]
    sums = splat(np.int32(0))
    even_bytes = splat(np.int32(0x00FF00FF))
    for start in range(0, words, LANES):
        counts = splat(np.int32(0))  # a count in each byte, which 16 words cannot overflow
        for i in range(start, start + LANES):
            bits = load(panels, (panel * words + i) * LANES) ^ splat(item(block, row * words + i))
            counts = counts + count_bits_by_byte(bits)
        pairs = (counts & even_bytes) + (counts >> splat(np.int32(8)) & even_bytes)
        sums = add_products(sums, pairs, splat(np.int32(0x00010001)))
    return convert(sums, np.float32)


@helper
def _insert(keys: Array, start: int, at: int, key: int) -> None:
    """Insert a key into the sorted `keys[start : at + 1]`, and drop the last of those."""
    while at - LANES >= start:  # each key becomes the median of itself, the one before, and `key`
        before = load(keys, at - LANES)
        low = minimum(load(keys, at - LANES + 1), splat(key))
        store(keys, at - LANES + 1, before + low - minimum(before, low))  # the greater of the two
        at -= LANES
        if item(keys, at) <= key:
            return
    while at > start and item(keys, at - 1) > key:
        put(keys, at, item(keys, at - 1))
        at -= 1
    put(keys, at, key)
