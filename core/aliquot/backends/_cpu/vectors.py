"""The CPU's kernels of clustering."""

from functools import partial

import numpy as np

from aliquot._jit.decorators import frozen
from aliquot._jit.threads import parallel_for
from aliquot._jit.vectors import LANES
from aliquot.backends._cpu.kernels import bits, matmul, nearest, ranking, sums
from aliquot.backends._kernels import Array
from aliquot.backends._ranking import TOP, Partitions, RankingGradient, random_row_groups
from aliquot.backends._reference.vectors import ClusterSums, VectorKernels


class CpuVectorKernels(VectorKernels):
    def squared_lengths(self, rows: Array) -> Array:
        squares = np.empty(len(rows))
        task = partial(sums.squared_lengths, frozen(rows, np.float32), squares)
        parallel_for(task, len(rows), rows.size)
        return squares

    def nearest(
        self,
        rows: Array,
        points: Array,
        count: int = 1,
        *,
        dot: bool = False,
        among: tuple[Array, Array] | None = None,
    ) -> Array:
        n = len(rows)
        if among is None:  # all rows are one group, which chooses among all points
            order = np.arange(n)
            edges = np.array([0, n])
            candidates = np.arange(len(points))[None]
        else:
            groups, candidates = among
            order = np.empty(n, np.int64)
            edges = np.zeros(len(candidates) + 2, np.int64)
            sums.group_rows(frozen(groups, np.int32), edges, order)
        rows = frozen(rows, np.float32)
        points = frozen(points, np.float32)
        candidates = frozen(candidates, np.int32)
        found = np.empty((n, count), np.int32)
        search = partial(nearest.nearest, rows, points, dot, order, edges, candidates, found)
        # Each task rounds the points again, which costs about as much as 32 rows do.
        shares = min(max(n // 8192, len(candidates) // 16, 1), 4)
        parallel_for(search, n, rows.size * (2 + count + candidates.shape[1] / 32), shares)
        return found

    def nearest_bits(self, rows: Array, points: Array) -> Array:
        found = np.empty(len(rows), np.int32)
        search = partial(bits.nearest, bits.as_words(rows), bits.as_panels(points), found)
        parallel_for(search, len(rows), rows.size * len(points) / 32, shares=2)
        return found

    def bit_counts(self, rows: Array, labels: Array, k: int) -> Array:
        words = bits.as_words(rows)
        counts = np.zeros((k, 32 * words.shape[1]), np.int32)
        task = partial(bits.bit_counts, words, frozen(labels, np.int32), counts)
        parallel_for(task, k, 2 * rows.size, shares=1)
        return counts[:, : 8 * rows.shape[1]]

    def matmul(self, a: Array, b: Array) -> Array:
        product = np.empty((len(a), b.shape[1]), np.float32)
        task = partial(matmul.matmul, *_in_c_order(a), *_in_c_order(b), product)
        parallel_for(task, len(a), product.size * len(b) / 32, shares=1)
        return product

    def residuals(self, rows: Array, picks: Array, labels: Array, centroids: Array) -> Array:
        residuals = np.empty((len(picks), rows.shape[1]), np.float32)
        task = partial(
            sums.residuals,
            frozen(rows, np.float32),
            frozen(picks, np.int64),
            frozen(labels, np.int32),
            frozen(centroids, np.float32),
            residuals,
        )
        parallel_for(task, len(picks), residuals.size)
        return residuals

    def cluster_sums(self, rows: Array, labels: Array, centroids: Array) -> ClusterSums:
        m, k, width = centroids.shape
        count = np.zeros(m * k, np.int64)
        offset = np.zeros(m * k * width, np.float32)
        error = np.zeros(m * k)
        farthest = np.zeros(m * k, np.int64)
        farthest_square = np.full(m * k, -1, np.float32)
        task = partial(
            sums.cluster_sums,
            frozen(rows, np.float32),
            frozen(labels, np.int32),
            frozen(centroids, np.float32),
            count,
            offset,
            error,
            farthest,
            farthest_square,
        )
        parallel_for(task, m * k, rows.size, shares=1)
        return ClusterSums(
            count.reshape(m, k),
            offset.reshape(m, k, width),
            error.reshape(m, k),
            farthest.reshape(m, k),
        )

    def _squared_errors(self, rows: Array, labels: Array, centroids: Array) -> Array:
        errors = np.empty(len(rows))
        task = partial(
            sums.squared_errors,
            frozen(rows, np.float32),
            frozen(labels, np.int32),
            frozen(centroids, np.float32),
            errors,
        )
        parallel_for(task, len(rows), rows.size)
        return errors

    def _ranking_gradient(
        self,
        vectors: Array,
        squares: Array,
        partitions: Partitions,
        n_neighbours: int,
        queries_are_rows: bool,
    ) -> RankingGradient:
        n_groups, n, dim = vectors.shape
        k = len(partitions.points)
        rows = frozen(vectors.reshape(-1, dim), np.float32)
        scores = self.matmul(rows, partitions.points.T)

        padded_k = k + -k % LANES
        bias, shares, prices = np.zeros((3, padded_k), np.float32)
        bias[:k] = partitions.bias
        shares[:k] = partitions.shares
        prices[:k] = partitions.prices
        labels = np.empty((n_groups, n), np.int32)
        query_prices = np.zeros((n, padded_k), np.float32)
        task = partial(
            ranking.by_scores,
            scores.reshape(n_groups, n, k),
            frozen(squares, np.float64),
            bias,
            shares,
            prices,
            n_neighbours,
            0 if queries_are_rows else 1,
            min(TOP, k),
            labels,
            query_prices,
        )
        parallel_for(task, n, 4 * scores.size, shares=1)

        # The scores have now been replaced by the gradient by them.
        by_points = np.zeros((k, dim), np.float32)
        column_sums = np.zeros(k, np.float32)
        task = partial(ranking.by_points, scores, rows, by_points, column_sums)
        parallel_for(task, k, 4 * rows.size, shares=1)

        row_labels = labels[random_row_groups(n_groups, n_neighbours, queries_are_rows)].reshape(-1)
        new_shares = np.bincount(row_labels, minlength=k) / len(row_labels)
        return RankingGradient(by_points, -column_sums, new_shares, query_prices.mean(axis=0)[:k])


def _in_c_order(matrix: Array) -> tuple[Array, bool]:
    """Return the matrix, or its transpose if that saves a copy, and whether it is transposed."""
    if matrix.flags.f_contiguous:
        return frozen(matrix.T, np.float32), True
    return frozen(matrix, np.float32), False
