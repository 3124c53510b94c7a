"""Mending the centroids that outliers have dragged away, or that have no rows."""

import numpy as np

from aliquot.backends import Array, Backend
from aliquot.cluster._inputs import unit_length

_OUTLIER_FACTOR = 64  # an outlier's squared distance is this many times its cluster's mean
_MAX_ROUNDS = 8
_CHECKED_PER_CENTROID = 32  # in a sample of this rate, nearly every partition has a row


def without_outliers(backend: Backend, rows: Array, centroids: Array) -> Array:
    """Move each centroid that has outliers to the mean of its other rows.

    One extreme value can take a mean far from all its rows, and codes then describe only that gap.
    """
    xp = backend.xp
    k = len(centroids)
    labels = backend.nearest(rows, centroids)[:, 0]
    for _ in range(_MAX_ROUNDS):
        squares = backend._squared_errors(rows, labels, centroids)
        sums = backend.cluster_sums(rows, labels[:, None], centroids[None])
        is_outlier = squares * sums.count[0][labels] > _OUTLIER_FACTOR * sums.error[0][labels]
        if not is_outlier.any():
            break
        has_outliers = xp.bincount(labels[is_outlier], minlength=k) > 0
        kept = xp.flatnonzero(has_outliers[labels] & ~is_outlier)
        rows = rows[kept]
        labels = labels[kept]
        sums = backend.cluster_sums(rows, labels[:, None], centroids[None])
        counts = xp.maximum(sums.count[0], 1).astype(np.float32)
        centroids = centroids + sums.offset[0] / counts[:, None]
    return centroids


def without_empty(backend: Backend, rows: Array, centroids: Array, dot: bool) -> Array:
    """Move each centroid that has no row onto one, as long as there are distinct rows to spare."""
    xp = backend.xp
    k = len(centroids)
    sample = xp.ascontiguousarray(rows[:: len(rows) // (_CHECKED_PER_CENTROID * k) + 1])
    sample_labels = backend.nearest(sample, centroids, dot=dot)[:, 0]
    if xp.bincount(sample_labels, minlength=k).all():
        return centroids
    centroids = centroids.copy()
    for _ in range(_MAX_ROUNDS):
        labels = backend.nearest(rows, centroids, dot=dot)[:, 0]
        empty = xp.flatnonzero(xp.bincount(labels, minlength=k) == 0)
        if not len(empty):
            break
        places = unit_length(rows, backend) if dot else rows
        gaps = backend._squared_errors(places, labels, centroids)
        if dot:
            gaps = gaps * places.any(axis=1)  # a row of zeros has no direction to offer
        gaps, firsts = xp.unique(gaps, return_index=True)
        farthest = firsts[gaps > 0][::-1][: len(empty)]  # rows of unequal gaps are distinct
        if not len(farthest):
            break
        centroids[empty[: len(farthest)]] = places[farthest]
    return centroids
