"""The kernels that build a neighbour graph, each in its plain version.

Nodes are numbered in the order of their insertion. Row `i` of `links` holds how many links node `i`
has, and then those. A *key* is an int64: a distance, rounded to float32, and then a node. The order
of keys settles every choice, so every version builds the same graph.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

L2, DOT, HAMMING = range(3)
LENGTH = 32_000  # of a rounded vector: its values fit int16, and a product of two fits int32
NO_KEY = 2**63 - 1
SLACK = 1 << 18  # off a distance's bits, which makes it 2 to 3% less


class Nodes(NamedTuple):
    """The distance of two is `bias + bias - 2 * scale * scale * product`, or else Hamming's."""

    values: Array
    """int32 `(n, words)`, each word 32 bits or two int16. `words` is a multiple of 16."""
    terms: Array
    """float64 `(n, 2)`: scale and bias."""
    metric: int


class Lists(NamedTuple):
    """List `i` is `members[edges[i] : edges[i + 1]]`."""

    members: Array
    """int32"""
    edges: Array
    """int64"""


class GraphKernels:
    """They are private, run on the host, check nothing, and write to the arguments they name."""

    def round(self, rows: Array, origins: Array, labels: Array, values: Array) -> Array:
        """Write `rows - origins[labels]` to int16 `values`; return scales and squared lengths."""
        offsets = rows - origins[labels]
        scales = np.sqrt((offsets.astype(np.float64) ** 2).sum(axis=1)).astype("f4") / LENGTH
        values[:, : rows.shape[1]] = np.rint(offsets / np.maximum(scales, 1e-37)[:, None])
        wide = scales.astype(np.float64)
        return np.column_stack([wide, wide * wide * (values.astype(np.int64) ** 2).sum(axis=1)])

    def scan(
        self, queries: Nodes, points: Nodes, lists: Lists, askers: Lists, ids: Array, keys: Array
    ) -> None:
        """Offer the points of each of `lists` to the queries of the same one of `askers`.

        Asker `i` is query `ids[i, 0]`, takes only points under `ids[i, 1]`, and keeps its least
        keys in order in `keys[i]`. All lists ascend, and so do those limits.
        """
        for members, asking in zip(_split(lists), _split(askers), strict=True):
            for i in asking:
                found = _keys(queries, ids[i, 0], points, members[members < ids[i, 1]])
                keys[i] = np.sort(np.append(keys[i], found))[: keys.shape[1]]

    def select(self, nodes: Nodes, links: Array, batch: Array, keys: Array, degree: int) -> None:
        """Write the `links` of each node of the batch: `degree` of those in its row of `keys`.

        A candidate is passed over if one that is kept is nearer to it than the node is, or is the
        same. Room that is left goes to those for which none is nearer by `SLACK`, since links
        between clusters would else be lost by chance; and then to the nearest.
        """
        for node, row in zip(batch, keys, strict=True):
            _select(nodes, links, node, row[row != NO_KEY], degree)

    def reverse(self, links: Array) -> Lists:
        """Return the nodes that have a link to each node."""
        targets = links[:, 1:][np.arange(links.shape[1] - 1) < links[:, :1]]
        sources = np.repeat(np.arange(len(links), dtype=np.int32), links[:, 0])
        edges = np.append(0, np.bincount(targets, minlength=len(links)).cumsum())
        return Lists(sources[np.argsort(targets, kind="stable")], edges)

    def reciprocate(
        self, nodes: Nodes, links: Array, batch: Array, reverse: Lists, degree: int
    ) -> None:
        """Add the `reverse` to the `links` of the batch. Over `degree`, choose as `select` does."""
        for node in batch:
            both = np.append(_own(links[node]), reverse.members[slice(*reverse.edges[node:][:2])])
            if len(both) > degree:
                _select(nodes, links, node, np.sort(_keys(nodes, node, nodes, both)), degree)
            else:
                links[node, : 1 + len(both)] = len(both), *both

    def repair(self, links: Array, most: int, n_starts: int) -> None:
        """Add `links` so that each of the first `n_starts` nodes leads to every node.

        Each row must have room for two more, within `most`.
        """
        repair(links, most, n_starts)


def repair(links: Array, most: int, n_starts: int) -> None:
    """See `GraphKernels.repair`. The CPU backend compiles this very function."""
    n = len(links)
    reached, stack, heirs = np.zeros(n, np.bool_), np.empty(n, np.int32), np.full(n, -1, np.int32)
    latest = 0
    for node in range(n):
        if reached[node]:
            continue
        # Its nearest neighbour with room adopts it. Failing that, the last to have been adopted in
        # the same place does, which has adopted none yet; so duplicates form a chain.
        parent = place = -1
        for other in links[node, 1 : 1 + links[node, 0]]:
            if reached[other] and parent < 0:
                place = int(other) if place < 0 else place
                parent = int(other) if links[other, 0] < most - 1 else -1
        if parent < 0 and place >= 0 and heirs[place] >= 0 and links[heirs[place], 0] < most - 1:
            parent = heirs[place]
        if node:
            parent = latest if parent < 0 else parent
            links[parent, 0] += 1
            links[parent, links[parent, 0]] = node
        heirs[max(place, 0)] = latest = stack[0] = node
        reached[node], depth = True, 1
        while depth:
            top, depth = stack[depth - 1], depth - 1
            for other in links[top, 1 : 1 + links[top, 0]]:
                if not reached[other]:
                    reached[other], stack[depth], depth = True, other, depth + 1

    # Now node 0 leads everywhere. A start that does not lead to node 0 gets a link to it.
    leads, grew = np.arange(n) == 0, True
    while grew and not leads[:n_starts].all():
        grew = False
        for node in range(1, n):
            for other in links[node, 1 : 1 + links[node, 0]]:
                if leads[node] or leads[other]:
                    grew, leads[node] = grew or not leads[node], True
                    break
    for start in np.flatnonzero(~leads[:n_starts]):
        links[start, 0] += 1
        links[start, links[start, 0]] = 0


def _own(row: Array) -> Array:
    return row[1 : 1 + row[0]]


def _split(lists: Lists) -> list[Array]:
    return np.split(lists.members[: lists.edges[-1]], lists.edges[1:-1])


def _keys(queries: Nodes, query: int, points: Nodes, some: Array) -> Array:
    a, b = queries.values[query], points.values[some]
    if queries.metric == HAMMING:
        distances = np.bitwise_count((a ^ b).view(np.uint32)).sum(axis=1)
    else:
        (scale, bias), (scales, biases) = queries.terms[query], points.terms[some].T
        products = b.view(np.int16).astype(np.int64) @ a.view(np.int16)
        distances = bias + biases - 2 * scale * scales * products
    bits = distances.astype(np.float32).view(np.int32).astype(np.int64)
    return np.asarray(np.where(bits < 0, -(bits & 0x7FFFFFFF), bits) << 32 | some)


def _select(nodes: Nodes, links: Array, node: int, keys: Array, degree: int) -> None:
    kept = list[int]()
    for slack in 0, SLACK, None:
        for distance, other in (divmod(key, 2**32) for key in keys.tolist()):
            gaps = _keys(nodes, other, nodes, np.array(kept, int)) >> 32
            limit = distance if nodes.metric == DOT else max(distance - (slack or 0), 1)
            if (
                len(kept) < degree
                and other not in kept
                and (slack is None or (gaps >= limit).all())
            ):
                kept.append(other)
    links[node, : 1 + len(kept)] = len(kept), *kept
