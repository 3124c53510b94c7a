"""k-means: centroids that make the squared error small."""

from dataclasses import dataclass, replace

import numpy as np

from aliquot.backends import Array, Backend
from aliquot.cluster._clusters import STRIDE, Clusters
from aliquot.cluster._inputs import unit_length
from aliquot.cluster._lloyd import Lloyd
from aliquot.cluster._protocol import Clustering, ClusterRequest
from aliquot.cluster._rows import open_rows

_MOST_COMPARED = 8192  # centroids that are all tried against each other
_BATCHES = (8,) * 12 + (16, 32, 64)  # many, since each splits only one cluster off a group of them
_MARGIN = 0.6  # of what a split should gain, since it takes passes to gain it all


def squared_error_kmeans(request: ClusterRequest) -> Clustering:
    backend, spherical = request.backend, request.metric != "l2"
    metric = "cosine" if spherical else "l2"
    with backend.active(), open_rows(request.rows, backend, request.memory_limit, metric) as rows:
        job = Lloyd.checked(rows, request, request.progress)
        job = replace(job, batches=_BATCHES, stride=1 if spherical else STRIDE)
        return Clustering(*job.run(rows.held(job.seed), _SquaredError(backend, spherical)))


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
