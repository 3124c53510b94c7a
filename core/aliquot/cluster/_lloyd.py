"""The steps that k-means and codebook training share, on `m` sub-spaces at once.

Centroids are seeded by splitting. One becomes two, and each round the worst clusters are cut in
half, on a sample that grows with their number. That costs a fraction of one pass over the rows,
and puts centroids where the rows are, not on outliers. The same cut repairs empty and oversized
clusters later on.
"""

import math
from typing import NamedTuple

import numpy as np

from aliquot.backends import Array, Backend

_GROWTH = 1.5
_FEWEST_ROWS = 512
_PARTING = 0.4  # how far each half starts from the cut, as a share of the cluster's radius


class Clusters(NamedTuple):
    """The outcome of one pass. Each field is `(m, k, ...)`."""

    centroids: Array
    count: Array
    error: Array
    """The sum of squared distances to the mean; 0 where the rows are all alike."""
    farthest: Array


def seeding_passes(k: int, rows_each: int, n_rows: int, first: int = 1) -> list[tuple[int, int]]:
    """Return the centroids and the rows of each pass, from `first` centroids up to `k`."""
    sizes = [k]
    while sizes[-1] > first:
        sizes.append(max(min(sizes[-1] - 1, math.ceil(sizes[-1] / _GROWTH)), first))
    passes = [(size, min(max(rows_each * size, _FEWEST_ROWS), n_rows)) for size in sizes[::-1]]
    return [each for each in passes for _ in range(2)]


def move(backend: Backend, rows: Array, labels: Array, centroids: Array, stride: float) -> Clusters:
    """Move each centroid `stride` times the way to the mean of its rows."""
    xp, sums = backend.xp, backend.cluster_sums(rows, labels, centroids)
    shift = sums.offset / xp.maximum(sums.count, 1).astype(np.float32)[..., None]
    squares = backend.squared_lengths(shift.reshape(-1, shift.shape[2])).reshape(sums.count.shape)
    error = sums.error - sums.count * squares
    error = xp.where(error > 1e-4 * sums.error, error, 0)  # what is less is rounding
    # Rows that are all alike have found their place, and a longer step would only leave it.
    strides = xp.where(error > 0, stride, min(stride, 1)).astype(np.float32)[..., None]
    return Clusters(centroids + strides * shift, sums.count, error, sums.farthest)


def split(
    backend: Backend, rows: Array, clusters: Clusters, k: int, need: Array, spare: Array = None
) -> Array:
    """Return `k` centroids, with the new and the empty ones spent on halving needy clusters.

    The cluster with the `i`-th greatest `need` is paired with the `i`-th smallest, and takes its
    centroid if that one has at most `spare` rows; `spare` is given by cluster in need.
    """
    xp, (m, have, width) = backend.xp, clusters.centroids.shape
    centroids = xp.concatenate([clusters.centroids, clusters.centroids[:, [0] * (k - have)]], 1)
    count = xp.concatenate([clusters.count, xp.zeros((m, k - have), np.int64)], 1)
    if spare is None and count.all():
        return centroids
    parts = xp.arange(m)[:, None]
    needy = xp.argsort(xp.where(clusters.error > 0, -need, 0), axis=1, kind="stable")
    small = xp.argsort(count, axis=1, kind="stable")[:, :have]
    most = 0 if spare is None else spare[parts, needy]
    part, pair = xp.nonzero((clusters.error[parts, needy] > 0) & (count[parts, small] <= most))
    parent, child = (part, needy[part, pair]), (part, small[part, pair])

    # Cut across the line to the farthest row, which leans to the cluster's longest axis.
    axis = rows.reshape(-1, m, width)[clusters.farthest[parent], part] - centroids[parent]
    variance = clusters.error[parent] / clusters.count[parent]
    scale = _PARTING * xp.sqrt(variance / xp.maximum(backend.squared_lengths(axis), variance))
    axis *= scale.astype(np.float32)[:, None]
    centroids[child] = centroids[parent] + axis
    centroids[parent] -= axis
    return centroids
