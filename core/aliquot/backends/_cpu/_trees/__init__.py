"""The tuned kernels that grow trees: each call's work, cut into tasks for the threads."""

from typing import Any

import numpy as np

from aliquot.backends._cpu._jit import frozen
from aliquot.backends._cpu._trees import (
    _bundles,
    _codes,
    _histograms,
    _lambdas,
    _logistic,
    _pairs,
    _rows,
    _splits,
)
from aliquot.backends._threads import thread_count
from aliquot.backends._trees import Array, Bins, SplitRules, Splits, TreeKernels, block_rows

_TASKS_A_THREAD = 4
_LEAST_TASK = 20_000  # additions to a histogram


class CpuTreeKernels(TreeKernels):
    def encode(self, values: Array, cuts: Array, bins: Bins, columns: Array, at: int) -> None:
        by_column = not values.flags.c_contiguous
        given, size = frozen(values.T if by_column else values, np.float32), _codes.TASK_ROWS
        _codes.encode(-(-len(values) // size), given, by_column, cuts, bins, columns, at)

    def by_row(self, columns: Array, bins: Bins) -> _bundles.Bundled:
        return _bundles.bundled(columns, bins)

    def narrow(self, codes: Any, allowed: Array) -> Any:
        return codes if allowed.all() else codes.narrow(allowed)

    def subsample(self, gpair: tuple[Array, Array], draw: Any, kept: Array) -> None:
        size, blocks = _blocks(kept.shape[1])
        _pairs.subsample(blocks, *gpair, *draw, kept, size)

    def magnitudes(self, grad: Array, hess: Array) -> Array:
        size, blocks = _blocks(len(grad))
        _pairs.magnitudes(blocks, grad, hess, sums := np.empty((blocks, 2)), size)
        return np.asarray(sums.sum(axis=0))

    def quantize(
        self, gpair: tuple[Array, Array], draw: Any, scales: Array, pairs: Array, rows: Array
    ) -> Array:
        size, blocks = _blocks(len(pairs))
        runs = np.empty((1, blocks, 2, 2), np.int32)
        _pairs.quantize(blocks, *gpair, draw, scales, pairs, rows, runs, size)
        return runs

    def histograms(
        self, codes: Any, drawn: tuple[Array, Array, Array], pool: Array, slots: Array
    ) -> None:
        # Tasks get like numbers of rows. One that starts inside a node adds it up in a spare.
        (nodes, blocks, _), width = drawn[2].shape, pool.shape[1]
        sizes = (drawn[2][..., 1] - drawn[2][..., 0]).astype(np.int64)
        work = (sizes * len(codes.wanted) + width // blocks + 1).cumsum()
        tasks = min(
            _TASKS_A_THREAD * thread_count(), int(work[-1]) // (8 * width + _LEAST_TASK) + 1
        )
        edges = work.searchsorted(work[-1] * np.arange(tasks + 1) // tasks, "right")
        spares = np.empty((tasks, width), np.int64)
        layout = codes.codes, codes.wanted, codes.starts, codes.folds, codes.width
        _histograms.add(tasks, *layout, *drawn, edges, pool, slots, spares)
        _histograms.finish(nodes, blocks, edges, pool, slots, spares)

    def best_splits(
        self, pool: Array, slots: Array, allowed: Array, bins: Bins, rules: SplitRules
    ) -> tuple[Array, Array, Array, Array]:
        n = len(slots)
        goes_right = np.zeros((n, bins.sizes.max() + 1), bool)
        found = np.zeros(n, np.int32), np.zeros(n, "f4"), np.zeros((n, 2), np.int64), goes_right
        _splits.best_splits(n, pool, slots, allowed, bins, *rules, *found)
        return found

    def partition(
        self, columns: Array, rows: Array, runs: Array, feature: Array, goes_right: Array
    ) -> Array:
        children, (size, blocks) = runs.repeat(2, axis=0), _blocks(len(rows))
        _rows.partition(blocks, columns, rows, feature, goes_right.view(np.uint8), children, size)
        return children

    def leaf_sums(self, rows: Array, runs: Array, grad: Array, hess: Array) -> Array:
        sums = np.empty((runs.shape[1], 2, len(runs)))
        _rows.leaf_sums(len(sums), rows, runs, grad, hess, sums)
        return np.asarray(sums.sum(axis=0))

    def add_leaves(self, rows: Array, runs: Array, values: Array, margin: Array) -> None:
        _rows.add_leaves(runs.shape[1], rows, runs, values, margin)

    def predict(
        self, columns: Array, splits: Splits, depth: int, values: Array, margin: Array
    ) -> None:
        _rows.predict(-(-len(margin) // _rows.TILE), columns, *splits, depth, values, margin)

    def logistic(self, margin: Array, label: Array) -> tuple[Array, Array]:
        (grad, hess), (size, blocks) = np.empty((2, len(margin)), np.float32), _blocks(len(margin))
        _logistic.logistic(blocks, margin, label, grad, hess, size)
        return grad, hess

    def lambdas(
        self, scores: Array, gains: Array, edges: Array, ranks: tuple[Array, int], scaled: bool
    ) -> tuple[Array, Array, Array]:
        (grad, hess), sums = np.empty((2, len(scores)), np.float32), np.empty(len(edges) - 1)
        tasks = min(len(sums), _blocks(len(scores))[1])
        _lambdas.lambdas(tasks, scores, gains, edges, *ranks, scaled, grad, hess, sums, tasks)
        return grad, hess, sums


def _blocks(n: int) -> tuple[int, int]:
    """Return the rows of a block, and the number of blocks."""
    return (size := block_rows(n)), -(-n // size)
