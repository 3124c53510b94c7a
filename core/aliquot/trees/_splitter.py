"""The search for a tree's splits, level by level."""

from typing import NamedTuple

import numpy as np

from aliquot.backends import Stream
from aliquot.backends._trees import LEAST_GAIN, Array, Splits
from aliquot.trees._rules import Rules, split_rules
from aliquot.trees._table import Table

_BATCH_BYTES = 32 << 20  # of histograms; a level with more is searched in parts, depth first


class _Batch(NamedTuple):
    """Nodes of one depth, whose histograms are in the pool."""

    depth: int
    nodes: Array
    slots: Array
    runs: Array


class Splitter:
    """Holds what one tree after another needs: the codes by row, and room for histograms."""

    def __init__(self, table: Table) -> None:
        self._table, self._kernels = table, table._backend._trees
        self._codes = self._kernels.by_row(table._columns)
        self._pool = np.empty((0, int(table._bins.sizes.sum() + len(table._bins.sizes))), np.int64)
        self._most = max(_BATCH_BYTES // 8 // self._pool.shape[1], 2)

    def search(
        self, drawn: tuple[Array, Array, Array], rules: Rules, scales: Array, stream: Stream
    ) -> tuple[Splits, Array, Array]:
        """Return the splits, each node's depth, and each node's sum of pairs but the root's."""
        (pairs, rows, runs), kernels, bins = drawn, self._kernels, self._table._bins
        free, levels, root = self._slots(rules.max_depth), {}, np.zeros(1, np.int64)
        limits = split_rules(rules, scales)
        of_tree = self._some(np.ones((1, len(bins.sizes)), bool), rules.colsample_bytree, stream, 0)
        stack, found, count = [_Batch(0, root, root + free.pop(), runs)], [], 1
        kernels.histograms(self._codes, bins, drawn, self._pool, np.array([[*stack[0].slots, -1]]))
        while stack:
            depth, nodes, slots, runs = stack.pop()
            if depth not in levels:
                levels[depth] = self._some(of_tree, rules.colsample_bylevel, stream, 1 + depth)
            allowed = levels[depth].repeat(len(nodes), axis=0)
            allowed = self._some(allowed, rules.colsample_bynode, stream, (1 << 20) + nodes)
            feature, gain, sums, right = kernels.best_splits(
                self._pool, slots, allowed, bins, limits
            )
            grows = (gain > LEAST_GAIN) & (gain >= rules.min_split_loss)
            feature, right, n = feature[grows], right[grows], int(grows.sum())
            left, count = count + 2 * np.arange(n), count + 2 * n
            found.append((nodes[grows], feature, right, sums[grows], np.full(n, depth + 1)))
            if depth + 1 == rules.max_depth or not n:
                free.extend(slots)
                continue

            # The smaller child is added up, and the other is what that leaves of the parent.
            free.extend(slots[~grows])
            runs = runs[grows]
            middles = kernels.partition(self._table._columns, rows, runs, feature, right)
            children = np.stack([runs, runs])
            children[0, ..., 1] = children[1, ..., 0] = middles
            small = (children[..., 1] - children[..., 0]).sum(axis=2).argmin(axis=0)
            sides = np.stack([small, 1 - small], axis=1)
            runs = children[sides, np.arange(n)[:, None]]
            slots = np.stack([[free.pop() for _ in range(n)], slots[grows]], axis=1)
            drawn = pairs, rows, np.ascontiguousarray(runs[:, 0])
            kernels.histograms(self._codes, bins, drawn, self._pool, slots)
            level = (left[:, None] + sides).ravel(), slots.ravel(), runs.reshape(2 * n, -1, 2)
            for low in range(0, 2 * n, self._most):
                stack.append(_Batch(depth + 1, *(part[low : low + self._most] for part in level)))

        parents, feature, right, sums, depths = map(np.concatenate, zip(*found, strict=True))
        sides = np.zeros((count, right.shape[1]), bool)
        splits = Splits(np.full(count, -1), np.arange(count), sides)
        splits.feature[parents], sides[parents] = feature, right
        splits.left[parents] = 1 + 2 * np.arange(len(parents))
        return splits, np.append(0, depths.repeat(2)), np.append(0, sums)

    def _slots(self, depth: int) -> list[int]:
        """Return the pool's slots, the lowest last. Those never used take no memory."""
        depth = min(depth, len(self._table))
        if (size := min(2 ** min(depth - 1, 40), (depth + 1) * self._most)) > len(self._pool):
            self._pool = np.empty((size, self._pool.shape[1]), np.int64)
        return list(range(size))[::-1]

    def _some(self, allowed: Array, share: float, stream: Stream, draws: Array | int) -> Array:
        """Return a random `share` of each row's allowed columns, and at least one."""
        if share == 1:
            return allowed
        positions = (np.reshape(draws, (-1, 1)) << 32) + np.arange(allowed.shape[1])
        words = self._table._backend.random_words(stream, positions.ravel())[:, 0]
        order = np.argsort(np.where(allowed, words.reshape(allowed.shape), np.inf), kind="stable")
        count = max(int(np.float32(share) * np.float32(allowed[0].sum())), 1)
        chosen = np.zeros_like(allowed)
        np.put_along_axis(chosen, order[:, :count], True, axis=1)
        return chosen
