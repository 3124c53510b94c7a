"""The kernels that build a neighbour graph.

Nodes are numbered in the order of their insertion. Row `i` of `links` holds how many links node `i`
has, and then the links. A *key* is an int64: a distance, rounded to float32, in the high half, and
a node in the low half. The order of keys settles every choice, so every backend builds one graph.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot.backends._kernels import Kernels

Array = NDArray[Any]

L2, DOT, HAMMING = range(3)

ROUNDED_LENGTH = 32_000
"""The length of a rounded vector. Its values fit int16, and a product of two vectors fits int32."""

NO_KEY = 2**63 - 1
"""The key of an empty slot, which sorts last."""

SLACK = 1 << 18
"""Taking this from the bits of a float32 distance makes the distance 2 to 3% less."""


class Nodes(NamedTuple):
    """The vectors of a graph, rounded to int16 or given as bits.

    The distance of rounded vectors `a` and `b` is `bias_a + bias_b - 2 * scale_a * scale_b * a.b`.
    """

    values: Array
    """int32 `(n, words)`, each word 32 bits or two int16. `words` is a multiple of 16."""
    terms: Array
    """float64 `(n, 2)`: each node's scale and bias."""
    metric: int


class Lists(NamedTuple):
    """List `i` is `members[edges[i] : edges[i + 1]]`. Members are int32, and edges int64."""

    members: Array
    edges: Array


class GraphKernels(Kernels):
    """These kernels take NumPy arrays on every backend, and write to the arguments they name."""

    def _round_nodes(self, rows: Array, origins: Array, labels: Array, values: Array) -> Array:
        """Write `rows - origins[labels]` to int16 `values`; return scales and squared lengths."""
        offsets = rows - origins[labels]
        lengths = np.sqrt((offsets.astype(np.float64) ** 2).sum(axis=1))
        scales = lengths.astype(np.float32) / ROUNDED_LENGTH
        values[:, : rows.shape[1]] = np.rint(offsets / np.maximum(scales, 1e-37)[:, None])
        wide_scales = scales.astype(np.float64)
        squares = wide_scales * wide_scales * (values.astype(np.int64) ** 2).sum(axis=1)
        return np.column_stack([wide_scales, squares])

    def _scan_lists(
        self,
        queries: Nodes,
        points: Nodes,
        point_lists: Lists,
        search_lists: Lists,
        searches: Array,
        keys: Array,
    ) -> None:
        """Offer the points of each list to the searches in the search list of the same number.

        Search `i` is for the query `searches[i, 0]`, takes only points under `searches[i, 1]`, and
        keeps its least keys, in order, in `keys[i]`. All lists ascend, and so do those limits.
        """
        for members, visitors in zip(_split(point_lists), _split(search_lists), strict=True):
            for i in visitors:
                query, limit = searches[i]
                found = _keys(queries, query, points, members[members < limit])
                keys[i] = np.sort(np.append(keys[i], found))[: keys.shape[1]]

    def _select_links(
        self, nodes: Nodes, links: Array, batch: Array, keys: Array, degree: int
    ) -> None:
        """Write the `links` of each node of the batch: `degree` of the nodes in its row of `keys`.

        A candidate is passed over if a kept one equals it, or is nearer to it than the node is.
        Room that is left goes to candidates to which no kept one is nearer by `SLACK`, since links
        between clusters would else be lost by chance. Any room after that goes to the nearest.
        """
        for node, row in zip(batch, keys, strict=True):
            _select(nodes, links, node, row[row != NO_KEY], degree)

    def _reverse_links(self, links: Array) -> Lists:
        """Return the nodes that have a link to each node."""
        targets = all_links(links)
        sources = np.repeat(np.arange(len(links), dtype=np.int32), links[:, 0])
        edges = np.append(0, np.bincount(targets, minlength=len(links)).cumsum())
        return Lists(sources[np.argsort(targets, kind="stable")], edges)

    def _reciprocate_links(
        self, nodes: Nodes, links: Array, batch: Array, reverse: Lists, degree: int
    ) -> None:
        """Add the `reverse` links to the `links` of each node of the batch.

        A node that would then have more than `degree` chooses among them as `_select_links` does.
        """
        for node in batch:
            outgoing = links[node, 1 : 1 + links[node, 0]]
            incoming = reverse.members[reverse.edges[node] : reverse.edges[node + 1]]
            both = np.append(outgoing, incoming)
            if len(both) > degree:
                _select(nodes, links, node, np.sort(_keys(nodes, node, nodes, both)), degree)
            else:
                _set_links(links, node, both)

    def _repair_links(self, links: Array, max_links: int, n_starts: int) -> None:
        """Add `links` so that each of the first `n_starts` nodes leads to every node.

        Each node must have room for two more links, within `max_links`.
        """
        connect_from_first_node(links, max_links)
        connect_to_first_node(links, n_starts)


def all_links(links: Array) -> Array:
    """Return the targets of every node's links, end to end."""
    is_link = np.arange(links.shape[1] - 1) < links[:, :1]
    targets: Array = links[:, 1:][is_link]
    return targets


def connect_from_first_node(links: Array, max_links: int) -> None:
    """Add links until node 0 leads to every node. The CPU backend compiles this very function."""
    n = len(links)
    is_reached = np.zeros(n, np.bool_)
    stack = np.empty(n, np.int32)
    last_adopted_at = np.full(n, -1, np.int32)
    last_adopted = 0
    for node in range(n):
        if is_reached[node]:
            continue

        # The nearest neighbour that is reached and has room adopts the node.
        nearest = -1
        parent = -1
        for other in links[node, 1 : 1 + links[node, 0]]:
            if is_reached[other] and parent < 0:
                if nearest < 0:
                    nearest = int(other)
                if links[other, 0] < max_links - 1:
                    parent = int(other)
        # Failing that, the last node to be adopted near the same neighbour does. It has adopted
        # none yet, so duplicates form a chain.
        if parent < 0 and nearest >= 0:
            sibling = last_adopted_at[nearest]
            if sibling >= 0 and links[sibling, 0] < max_links - 1:
                parent = sibling
        if parent < 0:
            parent = last_adopted
        if node:
            links[parent, 0] += 1
            links[parent, links[parent, 0]] = node
        last_adopted_at[max(nearest, 0)] = node
        last_adopted = node

        # A depth-first search marks all that the node leads to.
        is_reached[node] = True
        stack[0] = node
        depth = 1
        while depth:
            depth -= 1
            top = stack[depth]
            for other in links[top, 1 : 1 + links[top, 0]]:
                if not is_reached[other]:
                    is_reached[other] = True
                    stack[depth] = other
                    depth += 1


def connect_to_first_node(links: Array, n_starts: int) -> None:
    """Link to node 0 each of the first `n_starts` nodes that does not lead to it.

    The CPU backend compiles this very function.
    """
    n = len(links)
    leads_to_first = np.arange(n) == 0
    has_grown = True
    while has_grown and not leads_to_first[:n_starts].all():
        has_grown = False
        for node in range(1, n):
            if leads_to_first[node]:
                continue
            for other in links[node, 1 : 1 + links[node, 0]]:
                if leads_to_first[other]:
                    leads_to_first[node] = True
                    has_grown = True
                    break
    for start in np.flatnonzero(~leads_to_first[:n_starts]):
        links[start, 0] += 1
        links[start, links[start, 0]] = 0


def _set_links(links: Array, node: int, targets: Array | list[int]) -> None:
    links[node, 0] = len(targets)
    links[node, 1 : 1 + len(targets)] = targets


def _split(lists: Lists) -> list[Array]:
    return np.split(lists.members[: lists.edges[-1]], lists.edges[1:-1])


def _keys(queries: Nodes, query: int, points: Nodes, members: Array) -> Array:
    """Return the key of each of the points `members`, by its distance from one query."""
    a = queries.values[query]
    b = points.values[members]
    if queries.metric == HAMMING:
        distances = np.bitwise_count((a ^ b).view(np.uint32)).sum(axis=1)
    else:
        scale, bias = queries.terms[query]
        scales, biases = points.terms[members].T
        products = b.view(np.int16).astype(np.int64) @ a.view(np.int16)
        distances = bias + biases - 2 * scale * scales * products
    bits = distances.astype(np.float32).view(np.int32).astype(np.int64)
    ordered_bits = np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
    return np.asarray(ordered_bits << 32 | members)


def _select(nodes: Nodes, links: Array, node: int, keys: Array, degree: int) -> None:
    """Write one node's links, in the three passes that `GraphKernels._select_links` describes."""
    kept: list[int] = []
    for slack in 0, SLACK, None:
        for key in keys.tolist():
            distance, candidate = divmod(key, 2**32)
            if len(kept) == degree or candidate in kept:
                continue
            if slack is not None:
                limit = distance if nodes.metric == DOT else max(distance - slack, 1)
                gaps = _keys(nodes, candidate, nodes, np.array(kept, int)) >> 32
                if (gaps < limit).any():
                    continue
            kept.append(candidate)
    _set_links(links, node, kept)
