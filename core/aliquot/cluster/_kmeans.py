"""k-means: centroids that make the squared error small."""

from dataclasses import dataclass, replace

import numpy as np

from aliquot.backends import Array, Backend
from aliquot.cluster._clusters import STRIDE, Clusters
from aliquot.cluster._inputs import unit_length
from aliquot.cluster._lloyd import Lloyd
from aliquot.cluster._protocol import Clustering, ClusterRequest
from aliquot.cluster._rows import open_rows

# Up to this many centroids are all compared with each other, to find what merging them costs.
_MAX_COMPARED = 8192
# The rows for each centroid in each warm-up batch. There are many batches, because each splits only
# one cluster off a group of clusters that share a centroid.
_BATCHES = (8,) * 12 + (16, 32, 64)
# A split is credited with this fraction of its expected gain, since it takes passes to gain it all.
_GAIN_DISCOUNT = 0.6


def squared_error_kmeans(request: ClusterRequest) -> Clustering:
    """Run k-means, which is spherical under every metric but `"l2"`."""
    backend = request.backend
    spherical = request.metric != "l2"
    metric = "cosine" if spherical else "l2"
    with backend.active(), open_rows(request.rows, backend, request.memory_limit, metric) as rows:
        job = Lloyd.from_request(rows, request, request.progress)
        job = replace(job, batches=_BATCHES, stride=1 if spherical else STRIDE)
        centroids, counts = job.run(rows.held(job.seed), _SquaredError(backend, spherical))
    return Clustering(centroids, counts)


@dataclass(frozen=True)
class _SquaredError:
    """The `Objective` under which a centroid moves to where it lowers the squared error most."""

    backend: Backend
    spherical: bool
    dot = False

    def place(self, points: Array, clusters: Clusters | None) -> Array:
        return unit_length(points, self.backend) if self.spherical else points

    def cost_and_gain(self, clusters: Clusters) -> tuple[Array, Array]:
        """A centroid costs what merging it with the nearest would add to the error (Ward, 1963).

        A split is a merge undone, so it gains the fraction of a cluster's error that merges cost.
        """
        backend = self.backend
        xp = backend.xp
        means = clusters.means[0]
        count = clusters.count[0]
        error = clusters.error[0]
        if not 1 < len(means) <= _MAX_COMPARED:
            return clusters.error, clusters.error / 4
        own = xp.arange(len(means))
        nearest = backend.nearest(means, means, 2)
        other = xp.where(nearest[:, 0] == own, nearest[:, 1], nearest[:, 0])
        pair_weight = count * count[other] / xp.maximum(count + count[other], 1)
        cost = pair_weight * backend.squared_lengths(means - means[other])
        error_fraction = float(xp.median(cost / xp.maximum(error + error[other], 1e-100)))
        gain = _GAIN_DISCOUNT * min(error_fraction, 0.5) * clusters.error
        # Of two neighbours, only the cheaper may go. The other must stay to take its rows.
        must_stay = (cost[other] < cost) | ((cost[other] == cost) & (other < own))
        return xp.where(must_stay, np.inf, cost)[None], gain
