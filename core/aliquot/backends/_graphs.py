"""The kernels that build a neighbour graph, each in its plain version.

Nodes are numbered in the order of their insertion. Row `i` of `links` holds how many links node `i`
has, and then those. A *key* is a distance, rounded to float32, and then a node: the order of keys
settles every choice, so every version builds the same graph.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

L2, DOT, HAMMING = range(3)
LENGTH = 32_000  # of a rounded vector: its values fit int16, and a product of two fits int32
MATES = 16  # of a node's batch, which are its candidates although they are not yet linked


class Nodes(NamedTuple):
    """The distance of two is `bias + bias - 2 * scale * scale * product`, or else Hamming's."""

    values: Array
    """int32 `(n, words)`, each word 32 bits, or two int16 and then `words` a multiple of 16."""
    terms: Array
    """float64 `(n, 2)`: scale and bias."""
    metric: int


class Pruning(NamedTuple):
    """A candidate is dropped if one that is kept is `slack` times nearer to it than the node is."""

    most: int
    least: int
    """Up to so many, the nearest of those that were dropped are kept after all."""
    slack: float


class GraphKernels:
    """They are private, run on the host, check nothing, and write to the arguments they name."""

    def round(self, rows: Array, origins: Array, labels: Array, values: Array) -> Array:
        """Write `rows - origins[labels]` to int16 `values`; return scales and squared lengths."""
        offsets = rows - origins[labels]
        scales = np.sqrt((offsets.astype(np.float64) ** 2).sum(axis=1)).astype("f4") / LENGTH
        values[:, : rows.shape[1]] = np.rint(offsets / np.maximum(scales, 1e-37)[:, None])
        wide = scales.astype(np.float64)
        return np.column_stack([wide, wide * wide * (values.astype(np.int64) ** 2).sum(axis=1)])

    def descend(self, nodes: Nodes, links: Array, first: int, starts: Array) -> None:
        """Move each of `starts` along `links`, to where none leads nearer to node `first + i`."""
        for i, start in enumerate(starts):
            starts[i] = _search(nodes, links, first + i, start, 1)[0][1]

    def connect(
        self, nodes: Nodes, links: Array, batch: Array, starts: Array, ef: int, pruning: Pruning
    ) -> None:
        """Write the `links` of the batch's nodes. No other node may have a link to them yet."""
        for i, (node, start) in enumerate(zip(batch, starts, strict=True)):
            keys = _search(nodes, links, node, start, ef)
            keys += [_key(nodes, node, mate) for mate in batch[max(i - MATES, 0) : i]]
            _select(nodes, links, node, sorted(keys)[:ef], pruning)

    def reciprocate(
        self, nodes: Nodes, links: Array, batch: Array, chosen: Array, pruning: Pruning
    ) -> None:
        """Add to `links` the reverse of each that the batch has `chosen`. A full row is pruned."""
        for node, row in zip(batch, chosen, strict=True):
            for other in _own(row):
                links[other, 0] += 1
                links[other, links[other, 0]] = node
                if links[other, 0] == links.shape[1] - 1:
                    _prune(nodes, links, other, pruning)

    def trim(self, nodes: Nodes, links: Array, pruning: Pruning) -> None:
        """Prune each row of `links` that has over `pruning.most`."""
        for node in np.flatnonzero(links[:, 0] > pruning.most):
            _prune(nodes, links, node, pruning)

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
                place = other if place < 0 else place
                parent = other if links[other, 0] < most - 1 else -1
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
    for node in np.flatnonzero(~leads[:n_starts]):
        links[node, 0] += 1
        links[node, links[node, 0]] = 0


def _own(row: Array) -> Array:
    return row[1 : 1 + row[0]]


def _distance(nodes: Nodes, a: int, b: int) -> np.float32:
    values, terms, metric = nodes
    if metric == HAMMING:
        return np.float32(np.bitwise_count((values[a] ^ values[b]).view(np.uint32)).sum())
    product = values[a].view(np.int16).astype(np.int64) @ values[b].view(np.int16)
    return np.float32(terms[a, 1] + terms[b, 1] - 2 * (terms[a, 0] * terms[b, 0] * product))


def _key(nodes: Nodes, node: int, other: int) -> tuple[np.float32, int]:
    return _distance(nodes, node, other), int(other)


def _search(nodes: Nodes, links: Array, node: int, start: int, ef: int) -> list[Any]:
    """Return the keys of the `ef` nearest nodes that a beam search finds."""
    beam, seen, expanded = [_key(nodes, node, start)], {int(start)}, set[int]()
    while waiting := [other for _, other in beam if other not in expanded]:
        fresh = {*_own(links[waiting[0]]).tolist()} - seen
        beam = sorted([*beam, *(_key(nodes, node, other) for other in fresh)])[:ef]
        seen, expanded = seen | fresh, expanded | {waiting[0]}
    return beam


def _prune(nodes: Nodes, links: Array, node: int, pruning: Pruning) -> None:
    keys = sorted(_key(nodes, node, other) for other in _own(links[node]))
    _select(nodes, links, node, keys, pruning)


def _select(nodes: Nodes, links: Array, node: int, keys: list[Any], pruning: Pruning) -> None:
    kept, dropped, same = list[int](), list[int](), -np.inf if nodes.metric == DOT else 0
    for distance, other in keys:
        gaps = (_distance(nodes, other, each) for each in kept)
        covered = any(gap * np.float32(pruning.slack) < distance or gap <= same for gap in gaps)
        if len(kept) < pruning.most:
            (dropped if covered else kept).append(other)
    kept += dropped[: max(pruning.least - len(kept), 0)]
    links[node, : 1 + len(kept)] = len(kept), *kept
