"""The kernels of clustering: nearest points, matrix products, and the steps of Lloyd's method."""

from typing import Any, NamedTuple

import numpy as np

from aliquot.backends._kernels import Array, Kernels
from aliquot.backends._ranking import Partitions, RankingGradient, gradient_by_scores
from aliquot.backends._reference import BLOCK_VALUES


class ClusterSums(NamedTuple):
    """What the rows of each of `m x k` clusters add up to, measured from its centroid."""

    count: Array
    """Rows in the cluster: int64 `(m, k)`."""
    offset: Array
    """Sum of `row - centroid`: float32 `(m, k, width)`."""
    error: Array
    """Sum of `|row - centroid|**2`: float64 `(m, k)`."""
    farthest: Array
    """The first of the rows farthest from the centroid, 0 if there is none: int64 `(m, k)`."""


class VectorKernels(Kernels):
    def squared_lengths(self, rows: Array) -> Array:
        """Return each row's squared length, float64 `(n,)`. It is finite only if the row is."""
        wide = rows.astype(self.xp.float64)
        return (wide * wide).sum(axis=1)

    def nearest(
        self,
        rows: Array,
        points: Array,
        count: int = 1,
        *,
        dot: bool = False,
        among: tuple[Array, Array] | None = None,
    ) -> Array:
        """Return the `count` points nearest each row, nearest first: int32 `(n, count)`.

        The answer is exact: points are ranked by float64 squared distance, or by largest inner
        product with `dot`, and then by their number.

        `among=(groups, candidates)` limits row `i` to the points `candidates[groups[i]]`. Both
        are int32, and each list of candidates ascends.
        """
        xp = self.xp
        wide = points.astype(xp.float64)
        found = xp.empty((len(rows), count), xp.int32)
        height = max(1, BLOCK_VALUES // wide.size)
        for low in range(0, len(rows), height):
            block = slice(low, low + height)
            if among is None:
                ids = xp.arange(len(points))[None]
            else:
                groups, candidates = among
                ids = candidates[groups[block]]
            row = rows[block, None, :].astype(xp.float64)
            scores = -row * wide[ids] if dot else (row - wide[ids]) ** 2
            scores = scores.sum(axis=2)
            ranks = xp.argsort(scores, axis=1, kind="stable")[:, :count]
            found[block] = xp.take_along_axis(xp.broadcast_to(ids, scores.shape), ranks, axis=1)
        return found

    def nearest_bits(self, rows: Array, points: Array) -> Array:
        """Return the first point of least Hamming distance from each row: int32 `(n,)`.

        Rows and points are bits packed into uint8.
        """
        xp = self.xp
        found = xp.empty(len(rows), np.int32)
        unpacked_points = _unpack_bits(xp, points)
        height = max(1, BLOCK_VALUES // (8 * rows.shape[1]))
        for low in range(0, len(rows), height):
            block = slice(low, low + height)
            found[block] = self.nearest(_unpack_bits(xp, rows[block]), unpacked_points)[:, 0]
        return found

    def bit_counts(self, rows: Array, labels: Array, k: int) -> Array:
        """Return how many rows of each of `k` labels have each bit set: int32 `(k, 8 * bytes)`.

        Bits are numbered as `numpy.unpackbits` does, from the highest of each byte.
        """
        xp = self.xp
        height = max(1, BLOCK_VALUES // (8 * rows.shape[1]))
        counts = xp.zeros((k, 8 * rows.shape[1]), np.int32)
        for low in range(0, len(rows), height):
            block = slice(low, low + height)
            xp.add.at(counts, labels[block], _unpack_bits(xp, rows[block]).astype(np.int32))
        return counts

    def matmul(self, a: Array, b: Array) -> Array:
        """Return the float32 product of two float32 matrices of any layout.

        It may differ from the exact one by float32's rounding, in the same way on every run.
        """
        return self.xp.matmul(a.astype(np.float64), b.astype(np.float64)).astype(np.float32)

    def residuals(self, rows: Array, picks: Array, labels: Array, centroids: Array) -> Array:
        """Return `rows[picks]`, each sub-vector less its centroid: float32 `(n, m * width)`.

        `picks` is int64 `(n,)`, `labels` is `(n, m)` and `centroids` `(m, k, width)`.
        """
        chosen = centroids[self.xp.arange(len(centroids)), labels]
        return rows[picks] - chosen.reshape(len(picks), rows.shape[1])

    def cluster_sums(self, rows: Array, labels: Array, centroids: Array) -> ClusterSums:
        """Add up the clusters of `m` sub-spaces: `labels` is `(n, m)`, `centroids` `(m, k, width)`.

        Plain k-means is the case `m = 1`. The sums repeat exactly from run to run.
        """
        xp = self.xp
        m, k, width = centroids.shape
        clusters = (labels + xp.arange(m) * k).reshape(-1)  # numbered through all sub-spaces
        offsets = rows.reshape(-1, width) - centroids.reshape(-1, width)[clusters]
        offsets = offsets.astype(xp.float64)
        errors = (offsets * offsets).sum(axis=1)
        count = xp.bincount(clusters, minlength=m * k)
        farthest_first = xp.lexsort(xp.stack([-errors, clusters.astype(xp.float64)]))
        starts = xp.minimum(xp.cumsum(count) - count, len(clusters) - 1)
        offset_sums = _sum_by_cluster(xp, clusters, offsets, m * k)
        error_sums = _sum_by_cluster(xp, clusters, errors[:, None], m * k)
        return ClusterSums(
            count=count.reshape(m, k),
            offset=offset_sums.astype(xp.float32).reshape(m, k, width),
            error=error_sums.reshape(m, k),
            farthest=xp.where(count > 0, farthest_first[starts] // m, 0).reshape(m, k),
        )

    def _squared_errors(self, rows: Array, labels: Array, centroids: Array) -> Array:
        """Return each row's squared distance to the centroid of its label, in float64."""
        errors = [self.xp.zeros(0)]
        height = BLOCK_VALUES // rows.shape[1] + 1
        for low in range(0, len(rows), height):
            block = slice(low, low + height)
            offsets = (rows[block] - centroids[labels[block]]).astype(np.float64)
            errors.append((offsets * offsets).sum(axis=1))
        return self.xp.concatenate(errors)

    def _ranking_gradient(
        self,
        vectors: Array,
        squares: Array,
        partitions: Partitions,
        n_neighbours: int,
        queries_are_rows: bool,
    ) -> RankingGradient:
        """Return the gradient of the ranking loss on one batch of `vectors`, `(groups, n, dim)`.

        `gradient_by_scores` describes the groups and the other arguments.
        """
        n_groups, n, dim = vectors.shape
        rows = vectors.reshape(-1, dim)
        scores = (self.matmul(rows, partitions.points.T) - partitions.bias).reshape(n_groups, n, -1)
        by_scores, shares, prices = gradient_by_scores(
            self.xp, scores, squares, partitions, n_neighbours, queries_are_rows
        )
        by_scores = by_scores.reshape(len(rows), -1)
        by_points = self.matmul(by_scores.T, rows)
        return RankingGradient(by_points, -by_scores.sum(axis=0), shares, prices)


def _sum_by_cluster(xp: Any, clusters: Array, values: Array, n_clusters: int) -> Array:
    """Sum each cluster's values in fixed point, where the order of additions changes nothing."""
    bounds = xp.zeros(n_clusters)
    xp.maximum.at(bounds, clusters, xp.abs(values).max(axis=1))
    exponents = 62 - len(clusters).bit_length() - xp.frexp(bounds)[1]
    scales = xp.ldexp(1.0, exponents)[:, None]
    totals = xp.zeros((n_clusters, values.shape[1]), xp.int64)
    xp.add.at(totals, clusters, xp.rint(values * scales[clusters]).astype(xp.int64))
    return totals / scales


def _unpack_bits(xp: Any, rows: Array) -> Array:
    """Return packed bits as float32 zeros and ones, whose squared distance is Hamming distance."""
    return xp.unpackbits(rows.reshape(-1)).reshape(len(rows), -1).astype(np.float32)
