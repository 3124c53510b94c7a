"""The two steps that move centroids: taking means, and splitting clusters.

Both work on `m` sub-spaces of `k` clusters at once. Plain k-means is the case `m = 1`.
"""

from typing import NamedTuple

import numpy as np

from aliquot.backends import Array, Backend, ClusterSums

# Over-relaxation: a centroid moves this many times the way to its mean, which converges faster.
STRIDE = 1.6
# To even out sizes, a centroid moves to split a cluster this many times as large as its own.
UNEVEN = 3
# Each half of a split cluster starts this fraction of the cluster's radius away from the cut.
_SPLIT_OFFSET = 0.1
# An error below this fraction of the sum that it was taken from is only rounding.
_ROUNDING = 1e-4


class Clusters(NamedTuple):
    """The outcome of one pass over the rows. Each field has the shape `(m, k, ...)`."""

    means: Array
    count: Array
    error: Array
    """The sum of squared distances to the mean. It is 0 where the rows are all alike."""
    farthest: Array
    """A row at the cluster's edge."""


class Splits(NamedTuple):
    """Pairs of clusters. Each donor gives up its centroid, to take half of its parent's rows."""

    subspace: Array
    donor: Array
    parent: Array


def clusters_of(backend: Backend, centroids: Array, sums: ClusterSums, farthest: Array) -> Clusters:
    """Return the clusters whose rows add up to `sums`, which are measured from `centroids`."""
    xp = backend.xp
    shift = sums.offset / xp.maximum(sums.count, 1).astype(np.float32)[..., None]
    squared_shift = backend.squared_lengths(shift.reshape(-1, shift.shape[2]))
    error = sums.error - sums.count * squared_shift.reshape(sums.count.shape)
    error = xp.where(error > _ROUNDING * sums.error, error, 0)
    return Clusters(centroids + shift, sums.count, error, farthest)


def choose_splits(backend: Backend, cost: Array, gain: Array) -> Splits:
    """Pair the centroid that costs least to remove with the cluster that gains most by a split.

    The next cheapest is paired with the next best, and so on, while the gain exceeds the cost.
    `cost` and `gain` have the shape `(m, k)`.
    """
    xp = backend.xp
    subspaces = xp.arange(len(cost))[:, None]
    parents = xp.argsort(-gain, axis=1, kind="stable")
    donors = xp.argsort(cost, axis=1, kind="stable")
    pays = cost[subspaces, donors] < gain[subspaces, parents]
    # A cluster that is split cannot also give up its centroid.
    donors_rank_as_parent = xp.argsort(parents, axis=1, kind="stable")[subspaces, donors]
    is_donor_split = pays[subspaces, donors_rank_as_parent]
    subspace, rank = xp.nonzero(pays & ~is_donor_split)
    return Splits(subspace, donors[subspace, rank], parents[subspace, rank])


def split(backend: Backend, clusters: Clusters, splits: Splits) -> Array:
    """Return the means, with each donor moved so that it and its parent halve the parent's rows."""
    xp = backend.xp
    means = clusters.means.copy()
    donor = splits.subspace, splits.donor
    parent = splits.subspace, splits.parent
    # The farthest row tends to lie along the cluster's longest axis.
    axis = clusters.farthest[parent] - means[parent]
    variance = clusters.error[parent] / clusters.count[parent]
    scale = _SPLIT_OFFSET * xp.sqrt(variance / xp.maximum(backend.squared_lengths(axis), variance))
    axis *= scale.astype(np.float32)[:, None]
    means[donor] = means[parent] + axis
    means[parent] -= axis
    return means


def evenness(squares: Array) -> float:
    """Return 1 if these squared lengths are equal, and nearer to 0 as a few outweigh the rest."""
    return float(squares.mean()) ** 2 / (float((squares**2).mean()) or 1)
