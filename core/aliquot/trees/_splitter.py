"""The search for a tree's splits, level by level.

`aliquot.backends._trees` says what pairs and runs are. A slot is one histogram's place in the pool.
"""

from typing import Any, NamedTuple

import numpy as np

from aliquot.backends import Stream
from aliquot.backends._trees import LEAST_GAIN, Array, Splits
from aliquot.trees._rules import Rules, split_rules
from aliquot.trees._table import Table

_BATCH_BYTES = 32 << 20  # of histograms; a level with more is searched in parts, depth first


class SampledPairs(NamedTuple):
    """The rows that one tree is searched on, which may be all."""

    pairs: Array
    scales: Array
    """What gradients and hessians were multiplied by, to make the pairs."""
    rows: Array
    """The list that runs point into. It has the rows outside the sample too."""
    runs: Array
    """The root's."""

    @property
    def size(self) -> int:
        return int(np.diff(self.runs[:, :, 0]).sum())


class _Batch(NamedTuple):
    """Nodes of one depth, whose histograms are in the pool."""

    depth: int
    nodes: Array
    slots: Array
    runs: Array


class SearchedTree(NamedTuple):
    splits: Splits
    depths: Array
    """Of each node."""
    sums: Array
    """Of each node's pairs."""
    leaves: Array
    runs: Array
    """Of each of the `leaves`."""


class Splitter:
    """Holds what one tree after another needs: the codes by row, and room for histograms."""

    def __init__(self, table: Table) -> None:
        self._table, self._kernels = table, table._backend._trees
        self._codes = table._by_row()
        self._pool = np.empty((0, int(table._bins.sizes.sum() + len(table._bins.sizes))), np.int64)
        self._most = max(_BATCH_BYTES // 8 // self._pool.shape[1], 2)

    def search(self, sample: SampledPairs, rules: Rules, stream: Stream) -> SearchedTree:
        (pairs, scales, rows, runs), kernels, bins = sample, self._kernels, self._table._bins
        free, levels, root = self._slots(rules.max_depth), {}, np.zeros(1, np.int64)
        limits = split_rules(rules, scales)
        of_tree = self._some(np.ones((1, len(bins.sizes)), bool), rules.colsample_bytree, stream, 0)
        stack, inner, leaves, count = [_Batch(0, root, root + free.pop(), runs)], [], [], 1
        drawn = pairs, rows, runs[:, :, 0].copy()
        codes, first = kernels.narrow(self._codes, of_tree[0]), of_tree.argmax()
        kernels.histograms(codes, drawn, self._pool, np.array([[*stack[0].slots, -1]]))
        whole = self._pool[stack[0].slots[0], bins.starts[first] :][: bins.sizes[first] + 1].sum()
        while stack:
            depth, nodes, slots, runs = stack.pop()
            if depth not in levels:
                levels[depth] = self._some(of_tree, rules.colsample_bylevel, stream, 1 + depth)
            allowed = levels[depth].repeat(len(nodes), axis=0)
            allowed = self._some(allowed, rules.colsample_bynode, stream, (1 << 20) + nodes)
            feature, gain, sums, right = kernels.best_splits(
                self._pool, slots, allowed, bins, limits
            )
            if not (grows := (gain > LEAST_GAIN) & (gain >= rules.min_split_loss)).all():
                leaves.append((nodes[~grows], runs[~grows]))
                free.extend(slots[~grows].tolist())
                each = nodes, slots, runs, feature, sums, right
                nodes, slots, runs, feature, sums, right = (part[grows] for part in each)
            inner.append((nodes, feature, right, sums, np.full(n := len(nodes), depth + 1)))
            runs = kernels.partition(self._table._columns, rows, runs, feature, right)
            nodes, count = np.arange(count, count + 2 * n), count + 2 * n
            if depth + 1 == rules.max_depth or not n:
                leaves.append((nodes, runs))
                free.extend(slots.tolist())
                continue
            level = nodes, self._add_up(codes, sample, runs, slots, free), runs
            for low in range(0, 2 * n, self._most):
                stack.append(_Batch(depth + 1, *(part[low : low + self._most] for part in level)))

        parents, feature, right, sums, depths = map(np.concatenate, zip(*inner, strict=True))
        sides = np.zeros((count, right.shape[1]), bool)
        splits = Splits(np.full(count, -1), np.arange(count), sides)
        splits.feature[parents], sides[parents] = feature, right
        splits.left[parents] = 1 + 2 * np.arange(len(parents))
        ends = map(np.concatenate, zip(*leaves, strict=True))
        return SearchedTree(splits, np.append(0, depths.repeat(2)), np.append(whole, sums), *ends)

    def _add_up(
        self, codes: Any, sample: SampledPairs, runs: Array, parents: Array, free: list[int]
    ) -> Array:
        """Return the slots of the children's histograms, given their parents'.

        The smaller child is added up, and the other is what that leaves of the parent.
        """
        runs, slots = runs[:, :, 0], parents.repeat(2)
        sizes = (runs[..., 1] - runs[..., 0]).sum(axis=1)
        small = np.arange(0, len(slots), 2) + (sizes[1::2] < sizes[::2])
        moves = np.column_stack([free[: -len(parents) - 1 : -1], parents])
        del free[-len(parents) :]
        drawn = sample.pairs, sample.rows, runs[small]
        self._kernels.histograms(codes, drawn, self._pool, moves)
        slots[small] = moves[:, 0]
        return slots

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
