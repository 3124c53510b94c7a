"""Choosing, reversing and repairing a graph's links. `GraphKernels` describes each kernel."""

import numpy as np

from aliquot._jit.decorators import helper, kernel
from aliquot._jit.vectors import item, put
from aliquot.backends._cpu.kernels.nodes import PREFETCH_AHEAD, ordered_distance, prefetch_node
from aliquot.backends._reference import graphs as reference
from aliquot.backends._reference.graphs import DOT, NO_KEY, SLACK, Array, Lists, Nodes

# While links are chosen, the low half of a key holds a candidate and two flags.
_NODE_MASK = (1 << 30) - 1
_COVERED = 1 << 30  # a kept node is nearer to the candidate, even by `SLACK`
_KEPT = 1 << 31

_STRICT_PASS, _SLACK_PASS, _FILLING_PASS = range(3)

connect_from_first_node = kernel(reference.connect_from_first_node)
connect_to_first_node = kernel(reference.connect_to_first_node)


@kernel
def select_links(nodes: Nodes, links: Array, batch: Array, keys: Array, degree: int) -> None:
    for i in range(len(batch)):
        _select(nodes, links, batch[i], keys[i].copy(), degree)


@kernel
def reverse_links(links: Array) -> tuple[Array, Array]:
    """Return the members and the edges of the reverse lists, by a counting sort."""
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
def reciprocate_links(
    nodes: Nodes, links: Array, batch: Array, reverse: Lists, degree: int
) -> None:
    for node in batch:
        n_own = links[node, 0]
        start = reverse.edges[node]
        keys = np.empty(n_own + reverse.edges[node + 1] - start, np.int64)
        for i in range(len(keys)):
            keys[i] = links[node, 1 + i] if i < n_own else reverse.members[start + i - n_own]
        if len(keys) <= degree:
            links[node, 0] = len(keys)
            for i in range(n_own, len(keys)):
                links[node, 1 + i] = keys[i]
            continue
        for i in range(len(keys)):
            prefetch_node(nodes, keys[min(i + PREFETCH_AHEAD, len(keys) - 1)])
            keys[i] |= ordered_distance(nodes, node, keys[i]) << 32
        keys.sort()
        _select(nodes, links, node, keys, degree)


@helper
def _select(nodes: Nodes, links: Array, node: int, keys: Array, degree: int) -> None:
    """Write one node's links from its sorted keys, in which the flags are set as it goes."""
    first_link = node * links.shape[1] + 1
    n_kept = 0
    n = len(keys)
    while n and item(keys, n - 1) == NO_KEY:
        n -= 1
    for this_pass in range(_FILLING_PASS + 1):
        for i in range(n):
            if n_kept == degree:
                break
            if this_pass == _STRICT_PASS and i + PREFETCH_AHEAD < n:
                prefetch_node(nodes, item(keys, i + PREFETCH_AHEAD) & _NODE_MASK)
            key = item(keys, i)
            if key & _KEPT or (this_pass == _SLACK_PASS and key & _COVERED):
                continue
            candidate = key & _NODE_MASK
            strict_limit = loose_limit = key >> 32
            if nodes.metric != DOT:
                strict_limit = max(strict_limit, 1)
                loose_limit = max(loose_limit - SLACK, 1)
            limit = strict_limit if this_pass == _STRICT_PASS else loose_limit
            gap = limit
            if this_pass != _FILLING_PASS:
                for j in range(first_link, first_link + n_kept):
                    gap = ordered_distance(nodes, candidate, item(links, j))
                    if gap < limit:
                        break
            # With no branch: a candidate that is not kept is overwritten by the next.
            is_kept = gap >= limit
            put(links, first_link + n_kept, candidate)
            put(keys, i, key | _KEPT * is_kept | _COVERED * (gap < loose_limit))
            n_kept += is_kept
    put(links, first_link - 1, n_kept)
