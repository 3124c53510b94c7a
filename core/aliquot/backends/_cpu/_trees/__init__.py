"""The tuned kernels that grow trees: each call's work, shared among the threads."""

from functools import partial
from typing import Any

import numpy as np

from aliquot.backends._cpu._jit import frozen
from aliquot.backends._cpu._trees import _codes, _histograms, _lambdas, _pairs, _rows, _splits
from aliquot.backends._threads import spread, thread_count
from aliquot.backends._trees import Array, Bins, SplitRules, Splits, TreeKernels, block_rows


class CpuTreeKernels(TreeKernels):
    def encode(self, values: Array, cuts: Array, bins: Bins, columns: Array, at: int) -> None:
        by_column = not values.flags.c_contiguous
        given = frozen(values.T if by_column else values, np.float32)
        encode = partial(_codes.encode, given, by_column, cuts, bins, columns, at)
        spread(encode, len(values), 8 * values.size)

    def by_row(self, columns: Array) -> Array:
        codes = np.empty(columns.shape[::-1], columns.dtype)
        spread(partial(_codes.transpose, columns, codes), len(codes), 2 * codes.size)
        return codes

    def magnitudes(self, grad: Array, hess: Array) -> Array:
        size, blocks = _blocks(len(grad))
        sums = np.empty((blocks, 2))
        spread(partial(_pairs.magnitudes, grad, hess, size, sums), blocks, len(grad), shares=1)
        return np.asarray(sums.sum(axis=0))

    def quantize(
        self, slopes: tuple[Array, Array], draw: Any, scales: Array, pairs: Array, rows: Array
    ) -> Array:
        size, blocks = _blocks(len(pairs))
        runs = np.empty((1, blocks, 2), np.int64)
        quantize = partial(_pairs.quantize, *slopes, draw, scales, size, pairs, rows, runs)
        spread(quantize, blocks, 4 * len(pairs), shares=2)
        return runs

    def histograms(
        self, codes: Array, bins: Bins, drawn: tuple[Array, Array, Array], pool: Array, slots: Array
    ) -> None:
        # Tasks get like numbers of rows. One that starts inside a node adds it up in a spare.
        runs, (nodes, blocks, _) = drawn[2].reshape(-1, 2), drawn[2].shape
        cycles = 2 * np.cumsum((runs[:, 1] - runs[:, 0]) * codes.shape[1] + pool.shape[1] // blocks)
        tasks = int(min(thread_count(), cycles[-1] // (4 * pool.shape[1] + 200_000) + 1))
        edges = np.unique([0, *cycles.searchsorted(cycles[-1] / tasks * np.arange(1, tasks))])
        edges, spares = np.append(edges, len(runs)), np.empty((len(edges), pool.shape[1]), np.int64)
        add = partial(_histograms.add, codes, bins.starts, *drawn, edges, pool, slots, spares)
        spread(add, len(spares), cycles[-1])
        finish = partial(_histograms.finish, blocks, edges, pool, slots, spares)
        spread(finish, nodes, nodes * pool.shape[1], shares=1)

    def best_splits(
        self,
        pool: Array,
        slots: Array,
        allowed: Array,
        bins: Bins,
        rules: SplitRules,
    ) -> tuple[Array, Array, Array, Array]:
        n = len(slots)
        goes_right = np.zeros((n, bins.sizes.max() + 1), bool)
        found = np.zeros(n, np.int32), np.zeros(n, "f4"), np.zeros((n, 2), np.int64), goes_right
        search = partial(_splits.best_splits, pool, slots, allowed, bins, *rules, *found)
        spread(search, n, 4 * n * pool.shape[1], shares=2)
        return found

    def partition(
        self, columns: Array, rows: Array, runs: Array, feature: Array, goes_right: Array
    ) -> Array:
        middles, size = np.empty(runs.shape[:2], np.int64), block_rows(len(rows))
        move = partial(_rows.partition, columns, rows, runs, feature, goes_right, size, middles)
        spread(move, runs.shape[1], 4 * (runs[..., 1] - runs[..., 0]).sum(), shares=2)
        return middles

    def route(self, columns: Array, splits: Splits, depth: int, leaves: Array) -> None:
        route = partial(_rows.route, columns, *splits, depth, leaves)
        spread(route, len(leaves), 3 * depth * len(leaves), shares=2)

    def leaf_sums(self, leaves: Array, grad: Array, hess: Array, n_nodes: int) -> Array:
        size, blocks = _blocks(len(leaves))
        sums = np.zeros((blocks, n_nodes, 2))
        spread(partial(_rows.leaf_sums, leaves, grad, hess, size, sums), blocks, 3 * len(leaves), 1)
        return np.asarray(sums.sum(axis=0).T)

    def add_leaves(self, leaves: Array, values: Array, margin: Array) -> None:
        spread(partial(_rows.add_leaves, leaves, values, margin), len(leaves), len(leaves), 1)

    def lambdas(
        self, scores: Array, gains: Array, edges: Array, ranks: tuple[Array, int], scaled: bool
    ) -> tuple[Array, Array, Array]:
        (grad, hess), sums = np.empty((2, len(scores)), np.float32), np.empty(len(edges) - 1)
        find = partial(_lambdas.lambdas, scores, gains, edges, *ranks, scaled, grad, hess, sums)
        spread(find, len(sums), 200 * len(scores))
        return grad, hess, sums


def _blocks(n: int) -> tuple[int, int]:
    """Return the rows of a block, and the number of blocks."""
    return (size := block_rows(n)), -(-n // size)
