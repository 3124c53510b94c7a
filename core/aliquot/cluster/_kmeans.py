"""k-means: centroids that make the squared error small."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aliquot._errors import check_choice
from aliquot._registry import Registry
from aliquot.backends import Array, Backend
from aliquot.cluster._clusters import STRIDE, Clusters
from aliquot.cluster._inputs import unit_length
from aliquot.cluster._lloyd import Lloyd
from aliquot.cluster._rows import open_rows

_MOST_COMPARED = 8192  # centroids that are all tried against each other
_BATCHES = (8,) * 12 + (16, 32, 64)  # many, since each splits only one cluster off a group of them
_MARGIN = 0.6  # of what a split should gain, since it takes passes to gain it all


@dataclass(frozen=True, eq=False)
class Clustering:
    """What `kmeans` or `train_ivf` found, on the backend's device."""

    centroids: Array
    """`(k, dim)`: float32, or uint8 for packed bits."""
    counts: Array
    """The rows of each cluster in the last pass: int64 `(k,)`."""


def kmeans(
    rows: Any,
    k: int,
    *,
    metric: str = "l2",
    max_iters: int | None = None,
    start: Any = None,
    seed: int = 0,
    memory_limit: int | str | None = None,
    device: str | Backend = "auto",
    registry: Registry | None = None,
    progress: Callable[[float], None] = lambda done: None,
) -> Clustering:
    """Cluster `rows` around `k` centroids. The same arguments give the same bits.

    `rows` is a matrix, or an iterator of matrices. Under `"cosine"` and `"dot"`, rows are clustered
    by direction and centroids have unit length. Centroids start as random rows, or as up to `k`
    given in `start`, and are first trained on small batches. Then there are at most `max_iters`
    passes over all the rows, 4 by default. A centroid that is empty, or lowers the error little,
    moves to split a cluster of large error. `progress` is called with the share of the work done.
    Sizes can be very uneven; for the partitions of an index, use `train_ivf`.

    Above 256 centroids, a row is tried mostly against those near it. Rows that take over a quarter
    of `memory_limit` are read in chunks, and those of an iterator are then spilled to the temporary
    directory. On a GPU the default limit is its memory.
    """
    registry = registry or Registry.default()
    backend = registry.backend(device, None if isinstance(rows, Iterator) else rows)
    spherical = check_choice("metric", metric, ("l2", "cosine", "dot")) != "l2"
    metric = "cosine" if spherical else "l2"
    with backend.active(), open_rows(rows, backend, memory_limit, metric) as opened:
        job = Lloyd.checked(opened, k, max_iters, seed, start, progress)
        job = replace(job, batches=_BATCHES, stride=1 if spherical else STRIDE)
        return Clustering(*job.run(opened.held(job.seed), _SquaredError(backend, spherical)))


@dataclass(frozen=True)
class _SquaredError:
    backend: Backend
    spherical: bool
    dot = False

    def place(self, points: Array, clusters: Clusters | None) -> Array:
        return unit_length(points, self.backend) if self.spherical else points

    def worth(self, clusters: Clusters) -> tuple[Array, Array]:
        """A centroid costs what merging it with the nearest would add to the error (Ward, 1963).

        A split is a merge undone, so it gains the share of a cluster's error that merges cost.
        """
        backend, xp = self.backend, self.backend.xp
        means, count, error = clusters.means[0], clusters.count[0], clusters.error[0]
        if not 1 < len(means) <= _MOST_COMPARED:
            return clusters.error, clusters.error / 4
        own, near = xp.arange(len(means)), backend.nearest(means, means, 2)
        other = xp.where(near[:, 0] == own, near[:, 1], near[:, 0])
        pair = count * count[other] / xp.maximum(count + count[other], 1)
        cost = pair * backend.squared_lengths(means - means[other])
        share = float(xp.median(cost / xp.maximum(error + error[other], 1e-100)))
        stays = (cost[other] < cost) | ((cost[other] == cost) & (other < own))  # as the other goes
        return xp.where(stays, np.inf, cost)[None], _MARGIN * min(share, 0.5) * clusters.error
