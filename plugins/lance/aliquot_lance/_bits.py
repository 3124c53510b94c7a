"""Centroids for the Hamming distance, which must themselves be bits."""

import numpy as np

from aliquot.backends import Array, Backend

_PASSES = 2


def to_majorities(rows: Array, means: Array, backend: Backend) -> Array:
    """Round the means of clusters of 0s and 1s, and let each follow the majority of its rows.

    Between bits, the squared distance is the Hamming distance. Where rounding leaves a centroid
    with no rows, it moves to the farthest row of a large cluster.
    """
    xp, centroids = backend.xp, (means > 0.5).astype(np.float32)
    for _ in range(_PASSES):
        sums = backend.cluster_sums(rows, backend.nearest(rows, centroids), centroids[None])
        count = sums.count[0]
        centroids = xp.where(2 * xp.abs(sums.offset[0]) > count[:, None], 1 - centroids, centroids)
        empty, mixed = xp.flatnonzero(count == 0), xp.flatnonzero(sums.error[0] > 0)
        largest = mixed[xp.argsort(-count[mixed], kind="stable")][: len(empty)]
        centroids[empty[: len(largest)]] = rows[sums.farthest[0][largest]]
    return centroids
