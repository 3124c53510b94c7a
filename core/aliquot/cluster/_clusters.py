"""The two steps that move centroids, on `m` sub-spaces at once: taking means, and splitting."""

from typing import NamedTuple

import numpy as np

from aliquot.backends import Array, Backend, ClusterSums

STRIDE = 1.6  # of the way to the mean: over-relaxation, which converges faster
UNEVEN = 3  # a cluster is split with the centroid of one that is this many times smaller
_PARTING = 0.1  # how far each half starts from the cut, as a share of the cluster's radius


class Clusters(NamedTuple):
    """The outcome of one pass. Each field is `(m, k, ...)`."""

    means: Array
    count: Array
    error: Array
    """The sum of squared distances to the mean; 0 where the rows are all alike."""
    farthest: Array
    """A row at the cluster's edge."""


def clusters_of(backend: Backend, centroids: Array, sums: ClusterSums, farthest: Array) -> Clusters:
    """Return the clusters whose rows add up to `sums`, measured from `centroids`."""
    xp = backend.xp
    shift = sums.offset / xp.maximum(sums.count, 1).astype(np.float32)[..., None]
    squares = backend.squared_lengths(shift.reshape(-1, shift.shape[2])).reshape(sums.count.shape)
    error = sums.error - sums.count * squares
    error = xp.where(error > 1e-4 * sums.error, error, 0)  # what is less is rounding
    return Clusters(centroids + shift, sums.count, error, farthest)


def pair_up(backend: Backend, cost: Array, gain: Array) -> tuple[Array, Array, Array]:
    """Pair the centroid that costs least to remove with the cluster that gains most by a split.

    So on, while the gain is the greater. Return each pair's sub-space, donor and parent.
    """
    xp, parts = backend.xp, backend.xp.arange(len(cost))[:, None]
    parents = xp.argsort(-gain, axis=1, kind="stable")
    donors = xp.argsort(cost, axis=1, kind="stable")
    pays = cost[parts, donors] < gain[parts, parents]
    turn = xp.argsort(parents, axis=1, kind="stable")[parts, donors]  # of a donor, as a parent
    part, pair = xp.nonzero(pays & ~pays[parts, turn])
    return part, donors[part, pair], parents[part, pair]


def split(backend: Backend, clusters: Clusters, pairs: tuple[Array, Array, Array]) -> Array:
    """Return the means, with each donor moved so that it and its parent halve the parent's rows."""
    xp, means = backend.xp, clusters.means.copy()
    donor, parent = (pairs[0], pairs[1]), (pairs[0], pairs[2])
    axis = clusters.farthest[parent] - means[parent]  # which leans to the cluster's longest
    variance = clusters.error[parent] / clusters.count[parent]
    scale = _PARTING * xp.sqrt(variance / xp.maximum(backend.squared_lengths(axis), variance))
    axis *= scale.astype(np.float32)[:, None]
    means[donor] = means[parent] + axis
    means[parent] -= axis
    return means


def evenness(squares: Array) -> float:
    """Return 1 if these squared lengths are equal, and towards 0 as a few outweigh the rest."""
    return float(squares.mean()) ** 2 / (float((squares**2).mean()) or 1)
